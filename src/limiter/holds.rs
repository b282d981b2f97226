//! Places for the calls that leaky buckets hold.
//!
//! Envoy allows itself 1,024 calls in flight by default, and past that lets every request through unchecked.
//! So each client has only a few places, and no bucket can take them all.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};

use crate::decide::Key;

pub struct Holds {
    max_in_all: usize,
    max_per_client: usize,
    taken: Mutex<HashMap<Holder, usize>>,
    hasher: RandomState,
}

/// Whose places are counted. A bucket goes by a hash of its key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Everyone,
    Bucket(u64),
    Client(IpAddr),
    BucketOfClient(u64, IpAddr),
}

/// Dropping it frees the place.
pub struct Place<'a> {
    holds: &'a Holds,
    holders: SmallVec<[Holder; 4]>,
}

/// What is left to do for a call once it is decided.
pub struct Hold<'a>(Option<Box<(Instant, Place<'a>)>>);

impl Holds {
    pub fn new(max_in_all: usize, max_per_client: usize) -> Self {
        Self { max_in_all, max_per_client, taken: Mutex::default(), hasher: RandomState::new() }
    }

    /// A bucket gets a place only while it has fewer than are free. So one takes at most
    /// half of them, a second half of the rest, and a newcomer nearly always finds one.
    pub fn take_place<'k>(&self, client: Option<IpAddr>, buckets: impl Iterator<Item = &'k Key>) -> Option<Place<'_>> {
        let mut holders = SmallVec::from_iter([Holder::Everyone].into_iter().chain(client.map(Holder::Client)));
        for bucket in buckets.map(|key| self.hasher.hash_one(key.as_bytes())) {
            holders.push(Holder::Bucket(bucket));
            holders.extend(client.map(|client| Holder::BucketOfClient(bucket, client)));
        }
        let mut taken = self.taken.lock();
        let count = |holder| taken.get(&holder).copied().unwrap_or(0);
        let has_its_share = |&holder: &Holder| match holder {
            Holder::Bucket(_) => count(holder) + count(Holder::Everyone) >= self.max_in_all,
            Holder::BucketOfClient(_, client) => count(holder) + count(Holder::Client(client)) >= self.max_per_client,
            Holder::Everyone | Holder::Client(_) => false,
        };
        if holders.iter().any(has_its_share) {
            return None;
        }
        holders.iter().for_each(|&holder| *taken.entry(holder).or_default() += 1);
        Some(Place { holds: self, holders })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut taken = self.holds.taken.lock();
        for &holder in &self.holders {
            taken.entry(holder).and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
        }
    }
}

impl<'a> Hold<'a> {
    /// A call is never held past its deadline, since a late answer is a free pass.
    pub fn new(place: Option<Place<'a>>, delay: Duration, deadline: Option<Instant>) -> Self {
        Self(place.filter(|_| !delay.is_zero()).map(|place| {
            let turn = Instant::now() + delay;
            Box::new((deadline.map_or(turn, |deadline| deadline.min(turn)), place))
        }))
    }

    /// Ends when the call's turn has come.
    pub async fn wait(self) {
        if let Some(held) = self.0 {
            Box::pin(sleep_until(held.0)).await;
        }
    }
}
