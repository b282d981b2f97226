//! The embedded store: counters in this process, atomic over a call, within a memory cap.

mod shard;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use siphasher::sip128::SipHasher13;
use smallvec::SmallVec;

use self::shard::{Budget, Id, Shard};
use super::KeyedCharge;
use crate::algorithm::{Counter, Reading, decide};
use crate::clock::Millis;
use crate::telemetry;

/// A shard's share of the cap. Sweeping one this size holds its lock for about a tenth of a millisecond.
const SHARD_BYTES: usize = 256 << 10;

pub struct MemoryStore {
    /// Keyed at random, so that callers can neither make two subjects collide nor aim at a shard.
    hasher: SipHasher13,
    shards: Box<[Mutex<Shard>]>,
    budget: Budget,
    next_to_sweep: AtomicUsize,
}

impl MemoryStore {
    pub fn new(max_bytes: usize, evictions: Arc<telemetry::Counter>) -> Self {
        let random = RandomState::new();
        Self {
            hasher: SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)),
            shards: (0..(max_bytes / SHARD_BYTES).clamp(1, 1 << 16)).map(|_| Mutex::default()).collect(),
            budget: Budget { max_bytes, bytes: AtomicUsize::new(0), evictions },
            next_to_sweep: AtomicUsize::new(0),
        }
    }

    /// `vetoed` says that the call is already refused elsewhere.
    pub fn charge(&self, charges: &[KeyedCharge], now: Millis, vetoed: bool) -> Vec<Reading> {
        // Sorted, so that every call takes its locks in the same order.
        let mut places: SmallVec<[(usize, Id, usize); 8]> =
            charges.iter().enumerate().map(|(index, keyed)| self.place(keyed, index)).collect();
        places.sort_unstable();

        let mut locked = SmallVec::<[_; 8]>::new();
        let mut counters = SmallVec::<[Counter; 8]>::new();
        let mut homes = SmallVec::<[Home; 8]>::new();
        let mut counter_of = SmallVec::<[usize; 8]>::from_elem(0, charges.len());
        for in_shard in places.chunk_by(|a, b| a.0 == b.0) {
            let mut shard = self.shards[in_shard[0].0].lock();
            for mentions in in_shard.chunk_by(|a, b| a.1 == b.1) {
                let (_, id, first) = mentions[0];
                let terms = &charges[first].charge.terms;
                let mut counter = shard.check_out(id).unwrap_or_else(|| Counter::unused(terms));
                let changed = counter.disown_future(terms, now);
                mentions.iter().for_each(|&(_, _, index)| counter_of[index] = counters.len());
                homes.push(Home { lock: locked.len(), id, charge: first, changed });
                counters.push(counter);
            }
            locked.push(shard);
        }

        let indexed = counter_of.iter().copied().zip(charges.iter().map(|keyed| &keyed.charge));
        let readings = decide(indexed, &mut counters, now, vetoed);
        for (reading, &counter) in readings.iter().zip(&counter_of) {
            homes[counter].changed |= reading.applied;
        }
        for (home, counter) in homes.iter().zip(counters) {
            let terms = home.changed.then_some(&charges[home.charge].charge.terms);
            locked[home.lock].check_in(home.id, counter, terms, now);
        }
        // Only now, so that no counter of this call is missing from its table.
        locked.iter_mut().for_each(|shard| shard.settle(now, &self.budget));
        readings
    }

    /// Frees the expired counters of the next few shards. A few hundred calls cover the store.
    pub fn sweep(&self, now: Millis) {
        for _ in 0..self.shards.len().div_ceil(256) {
            let index = self.next_to_sweep.fetch_add(1, Ordering::Relaxed) % self.shards.len();
            self.shards[index].lock().sweep(now, &self.budget);
        }
    }

    pub fn bytes(&self) -> usize {
        self.budget.bytes.load(Ordering::Relaxed)
    }

    fn place(&self, keyed: &KeyedCharge, index: usize) -> (usize, Id, usize) {
        let (low, high) = self.hasher.hash(keyed.key.as_bytes()).as_u64();
        let shard = ((high >> 32) * self.shards.len() as u64) >> 32;
        (shard as usize, Id([low as u32, (low >> 32) as u32, high as u32]), index)
    }
}

/// Where a counter goes back to.
struct Home {
    lock: usize,
    id: Id,
    /// A charge that names it.
    charge: usize,
    changed: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::{Charge, Operation, Role, Terms, Unit, Window};
    use crate::rules::ShardBy;
    use crate::store::{KeyPrefix, Part};

    const HOUR: Millis = 3_600_000;

    fn admits(store: &MemoryStore, user: u32, terms: Terms, now: Millis) -> bool {
        let part = Part { key: b"user", value: &user.to_be_bytes(), group: false };
        let window = Window { unit: Unit::Hour, multiplier: 1, calendar: None };
        let key = KeyPrefix::new("").stem(b"d", [part].into_iter(), &ShardBy::Domain).counter(&window, &terms);
        let (operation, role) = (Operation::IfAdmitted, Role::Enforced);
        let charge = Charge { terms, operation, role, cost: 1, demand: 1, repeated: false };
        store.charge(&[KeyedCharge { key, charge, tally: None }], now, false)[0].room
    }

    #[test]
    fn a_fixed_window_takes_under_100_bytes_until_it_expires() {
        let store = MemoryStore::new(8 << 20, Arc::default());
        for user in 1..=70_000 {
            admits(&store, user, Terms::FixedWindow { limit: 10, end: HOUR }, 0);
            assert!(user < 1_000 || store.bytes() <= 100 * user as usize, "{} bytes for {user}", store.bytes());
        }
        (0..32).for_each(|_| store.sweep(HOUR + 4_999));
        assert!(store.bytes() > 32 * 70_000);
        (0..32).for_each(|_| store.sweep(HOUR + 5_000));
        assert_eq!((store.bytes(), store.budget.evictions.get()), (0, 0));
    }

    #[test]
    fn a_flood_of_new_subjects_stays_within_the_cap_and_resets_no_exhausted_limit() {
        let fixed = |limit| Terms::FixedWindow { limit, end: HOUR };
        let log = |limit| Terms::SlidingLog { limit, window: HOUR };
        // With a limit of 1, every newcomer is exhausted too.
        for (victim, flood) in [(fixed(3), fixed(3)), (fixed(3), fixed(1)), (log(3), log(1)), (fixed(3), log(5))] {
            let store = MemoryStore::new(512 << 10, Arc::default());
            (0..3).for_each(|_| assert!(admits(&store, 0, victim, 0)));
            for user in 1..40_000 {
                assert!(admits(&store, user, flood, 0));
                assert!(store.bytes() <= 512 << 10, "{} bytes", store.bytes());
            }
            assert!(store.budget.evictions.get() > 0);
            assert!(!admits(&store, 0, victim, 0));
            assert_eq!((0..9).filter(|_| admits(&store, u32::MAX, fixed(3), 0)).count(), 3);

            // Nor one that is exhausted while the store is full.
            (0..20).for_each(|_| assert!(admits(&store, u32::MAX - 1, fixed(20), 0)));
            (40_000..60_000).for_each(|user| assert!(admits(&store, user, flood, 0)));
            assert!(!admits(&store, u32::MAX - 1, fixed(20), 0));
        }
    }
}
