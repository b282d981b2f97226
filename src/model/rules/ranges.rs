//! Address ranges, matched by longest prefix.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

/// An IPv4 address mapped into IPv6 is that IPv4 address.
pub fn parse_address(value: &[u8]) -> Option<IpAddr> {
    Some(str::from_utf8(value).ok()?.parse::<IpAddr>().ok()?.to_canonical())
}

/// Reads `address/length`, or an address as a range of one.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?.trunc();
    match range.addr().to_canonical() {
        mapped @ IpAddr::V4(_) if range.addr().is_ipv6() => {
            IpNet::new(mapped, range.prefix_len().checked_sub(96)?).ok()
        }
        _ => Some(range),
    }
}

/// The prefix lengths of the subnets that share a counter.
#[derive(Clone, Copy, Debug)]
pub struct Subnets {
    pub v4: Option<u8>,
    pub v6: Option<u8>,
}

impl Subnets {
    pub fn of(self, address: IpAddr) -> Option<IpNet> {
        Some(IpNet::new(address, if address.is_ipv4() { self.v4? } else { self.v6? }).ok()?.trunc())
    }
}

/// Ranges nest or are disjoint. So the longest that holds an address is the last one that
/// starts at or before it, or else one of the ranges around that one.
#[derive(Debug, Default)]
pub struct Ranges {
    unsorted: BTreeMap<IpNet, usize>,
    sorted: Vec<Range>,
}

#[derive(Debug)]
struct Range {
    network: IpNet,
    rule: usize,
    enclosing: Option<usize>,
}

impl Ranges {
    /// Returns false if another rule has the same range.
    pub fn insert(&mut self, range: IpNet, rule: usize) -> bool {
        *self.unsorted.entry(range).or_insert(rule) == rule
    }

    pub fn finish(&mut self) {
        for (network, rule) in std::mem::take(&mut self.unsorted) {
            let enclosing = self.innermost(self.sorted.len(), network.addr());
            self.sorted.push(Range { network, rule, enclosing });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub fn find(&self, address: IpAddr) -> Option<(IpNet, usize)> {
        let started = self.sorted.partition_point(|range| range.network.addr() <= address);
        self.innermost(started, address).map(|at| (self.sorted[at].network, self.sorted[at].rule))
    }

    /// The longest that holds all of the given range.
    pub fn find_around(&self, inner: IpNet) -> Option<(IpNet, usize)> {
        let started = self.sorted.partition_point(|range| range.network.addr() <= inner.addr());
        let mut outwards = std::iter::successors(started.checked_sub(1), |&at| self.sorted[at].enclosing);
        let found = outwards.find(|&at| self.sorted[at].network.contains(&inner))?;
        Some((self.sorted[found].network, self.sorted[found].rule))
    }

    /// Searches the first `count` ranges, none of which may start after the address.
    fn innermost(&self, count: usize, address: IpAddr) -> Option<usize> {
        std::iter::successors(count.checked_sub(1), |&at| self.sorted[at].enclosing)
            .find(|&at| self.sorted[at].network.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_longest_prefix_wins_as_in_a_search_of_every_range() {
        let mut random = StdRng::seed_from_u64(4);
        let address = |random: &mut StdRng| match random.random::<u32>() & 0x8181_8181 {
            bits if random.random() => IpAddr::from(bits.to_be_bytes()),
            bits => IpAddr::from((u128::from(bits) << 96).to_be_bytes()),
        };
        for _ in 0..100 {
            let range = |_| IpNet::new(address(&mut random), random.random_range(0..=32)).unwrap().trunc();
            let all: Vec<IpNet> = (0..60).map(range).collect();
            let mut ranges = Ranges::default();
            all.iter().for_each(|&range| assert!(ranges.insert(range, 0)));
            ranges.finish();
            for _ in 0..100 {
                let address = address(&mut random);
                let longest =
                    all.iter().filter(|range| range.contains(&address)).max_by_key(|range| range.prefix_len());
                assert_eq!(ranges.find(address).map(|(range, _)| range), longest.copied());
            }
        }
    }
}
