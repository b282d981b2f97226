//! Chooses which connections to close at a cap.
//!
//! The address that has most pays first, so that a peer gains nothing by spreading itself over many connections.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use super::{Peer, Roster, SWEEPS_A_SECOND};

/// Until then, a connection's first call may be on its way.
const SWEEPS_AS_NEWCOMER: u64 = 2 * SWEEPS_A_SECOND;

/// The connection that will be missed least.
pub fn for_seats(roster: &Roster) -> Option<Arc<Peer>> {
    let mut seats = HashMap::<IpAddr, usize>::new();
    for peer in roster.values() {
        *seats.entry(peer.address).or_default() += 1;
    }
    let rank = |peer: &&Arc<Peer>| {
        let is_unused = !peer.has_called();
        let is_squatting = is_unused && peer.silent_sweeps() > SWEEPS_AS_NEWCOMER;
        (is_squatting, seats[&peer.address], is_unused, peer.silent_sweeps(), Reverse(peer.number))
    };
    roster.values().max_by_key(rank).cloned()
}

/// What the connections from one address hold.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    bytes: usize,
    /// The bytes and the number of each.
    connections: Vec<(usize, u64)>,
}

/// Enough connections to free `excess` bytes.
pub fn for_memory(roster: &Roster, mut excess: usize) -> Vec<Arc<Peer>> {
    let mut chosen = Vec::new();
    if excess == 0 {
        return chosen;
    }
    let mut shares = shares(roster);
    while excess > 0
        && let Some(mut largest) = shares.peek_mut()
        && let Some((bytes, number)) = largest.connections.pop()
    {
        largest.bytes -= bytes;
        excess = excess.saturating_sub(bytes);
        chosen.push(roster[&number].clone());
    }
    chosen
}

/// Each has its largest connection last.
fn shares(roster: &Roster) -> BinaryHeap<Share> {
    let mut shares = HashMap::<IpAddr, Share>::new();
    for peer in roster.values() {
        let bytes = peer.held_bytes();
        if bytes > 0 {
            let share = shares.entry(peer.address).or_default();
            share.bytes += bytes;
            share.connections.push((bytes, peer.number));
        }
    }
    shares.values_mut().for_each(|share| share.connections.sort_unstable());
    shares.into_values().collect()
}
