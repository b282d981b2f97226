//! The embedded store: counters in this process, atomic over a call, within a memory cap.

mod shard;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use siphasher::sip128::SipHasher13;
use smallvec::SmallVec;

use self::shard::{Budget, Id, Shard};
use super::StoreMeters;
use crate::algorithm::{CLOCK_TOLERANCE, Counter, Terms};
use crate::decide::{Bill, Key, Part, Readings, apply};
use crate::model::{Clock, Millis};

/// A shard's share of the cap. Sweeping one this size holds its lock for about a tenth of a millisecond.
const SHARD_BYTES: usize = 256 << 10;

pub struct MemoryStore {
    /// Keyed at random, so that callers can neither make two subjects collide nor aim at a shard.
    hasher: SipHasher13,
    shards: Box<[Mutex<Shard>]>,
    budget: Budget,
    next_to_sweep: AtomicUsize,
    clock: Clock,
}

/// Where one mention of a counter belongs. In this order, every call takes its locks alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    shard: usize,
    id: Id,
    /// The mention's place in its part.
    mention: usize,
}

/// A counter that is out of its shard for the length of a call.
struct Loan<'a> {
    /// An index into the locked shards.
    lock: usize,
    id: Id,
    terms: &'a Terms,
    changed: bool,
}

impl MemoryStore {
    pub fn new(max_bytes: usize, clock: Clock, meters: Arc<StoreMeters>) -> Self {
        let random = RandomState::new();
        Self {
            hasher: SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)),
            shards: (0..(max_bytes / SHARD_BYTES).clamp(1, 1 << 16)).map(|_| Mutex::default()).collect(),
            budget: Budget { max_bytes, bytes: AtomicUsize::new(0), meters },
            next_to_sweep: AtomicUsize::new(0),
            clock,
        }
    }

    /// Decides a part of a call, and puts in the readings of its charges.
    pub fn decide(&self, bill: &Bill, part: &Part, now: Millis, readings: &mut Readings) {
        let keys = part.charges(bill).map(|(_, charge)| &charge.key);
        let mut places: SmallVec<[Place; 8]> =
            keys.enumerate().map(|(mention, key)| self.place(key, mention)).collect();
        places.sort_unstable();

        let mut locked = SmallVec::<[_; 8]>::new();
        let mut counters = SmallVec::<[Counter; 8]>::new();
        let mut loans = SmallVec::<[Loan<'_>; 8]>::new();
        let mut counter_of = SmallVec::<[usize; 8]>::from_elem(0, places.len());
        for in_shard in places.chunk_by(|a, b| a.shard == b.shard) {
            let mut shard = self.shards[in_shard[0].shard].lock();
            for mentions in in_shard.chunk_by(|a, b| a.id == b.id) {
                let Place { id, mention, .. } = mentions[0];
                let terms = &bill.charges[part.charges[mention] as usize].terms;
                let mut counter = shard.check_out(id).unwrap_or_else(|| terms.unused_counter());
                let changed = self.rewind_if_ahead(terms, &mut counter, now);
                mentions.iter().for_each(|place| counter_of[place.mention] = counters.len());
                loans.push(Loan { lock: locked.len(), id, terms, changed });
                counters.push(counter);
            }
            locked.push(shard);
        }

        apply(bill, part, &counter_of, &mut counters, now, |index, reading| readings.charges[index] = reading);
        for ((index, _), &counter) in part.charges(bill).zip(&counter_of) {
            loans[counter].changed |= readings.charges[index].applied;
        }
        for (loan, counter) in loans.iter().zip(counters) {
            locked[loan.lock].check_in(loan.id, counter, loan.changed.then_some(loan.terms), now);
        }
        // Only now, so that no counter of this call is missing from its table.
        locked.iter_mut().for_each(|shard| shard.settle(now, &self.budget));
    }

    /// After the clock has been set back, a counter would stay frozen until the time that it last saw.
    fn rewind_if_ahead(&self, terms: &Terms, counter: &mut Counter, now: Millis) -> bool {
        let Some(stamp) = terms.stamp(counter).filter(|&stamp| stamp > now + CLOCK_TOLERANCE) else { return false };
        // It may be this call that is late.
        let present = self.clock.now();
        let is_ahead = stamp > present + CLOCK_TOLERANCE;
        if is_ahead {
            terms.rewind(counter, present);
        }
        is_ahead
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

    fn place(&self, key: &Key, mention: usize) -> Place {
        let (low, high) = self.hasher.hash(key.as_bytes()).as_u64();
        let shard = ((high >> 32) * self.shards.len() as u64) >> 32;
        Place { shard: shard as usize, id: Id([low as u32, (low >> 32) as u32, high as u32]), mention }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::{Charge, KeyPrefix, KeyedEntry, Operation, Role};
    use crate::model::{Algorithm, Limit, ShardBy, Unit, Window};

    const HOUR: Millis = 3_600_000;

    fn fixed(requests: u64) -> Limit {
        Limit::fixed(requests, Window { unit: Unit::Hour, multiplier: 1, calendar: None })
    }

    fn log(requests: u64) -> Limit {
        Limit { algorithm: Algorithm::SlidingLog, ..fixed(requests) }
    }

    fn admits(store: &MemoryStore, user: u32, limit: &Limit) -> bool {
        let entry = KeyedEntry { key: b"user", value: user.to_be_bytes().to_vec().into(), names_group: false };
        let terms = Terms::new(limit, 0, 0);
        let key = KeyPrefix::new("").stem(b"d", [entry].into_iter(), &ShardBy::Domain).counter(limit, &terms);
        let operation = Operation::IfAdmitted;
        let charge = Charge { key, terms, operation, role: Role::Enforced, cost: 1, demand: 1, repeated: false };
        let bill = Bill { charges: vec![charge], ..Bill::default() };
        let mut readings = Readings::missing(&bill);
        store.decide(&bill, &Part::whole(&bill), 0, &mut readings);
        readings.charges[0].room
    }

    #[test]
    fn a_fixed_window_takes_under_100_bytes_until_it_expires() {
        let store = MemoryStore::new(8 << 20, Clock::default(), Arc::default());
        for user in 1..=70_000 {
            admits(&store, user, &fixed(10));
            assert!(user < 1_000 || store.bytes() <= 100 * user as usize, "{} bytes for {user}", store.bytes());
        }
        (0..32).for_each(|_| store.sweep(HOUR + 4_999));
        assert!(store.bytes() > 32 * 70_000);
        (0..32).for_each(|_| store.sweep(HOUR + 5_000));
        assert_eq!((store.bytes(), store.budget.meters.evictions.get()), (0, 0));
    }

    #[test]
    fn a_flood_of_new_subjects_stays_within_the_cap_and_resets_no_exhausted_limit() {
        // With a limit of 1, every newcomer is exhausted too.
        for (victim, flood) in [(fixed(3), fixed(3)), (fixed(3), fixed(1)), (log(3), log(1)), (fixed(3), log(5))] {
            let store = MemoryStore::new(512 << 10, Clock::default(), Arc::default());
            (0..3).for_each(|_| assert!(admits(&store, 0, &victim)));
            for user in 1..40_000 {
                assert!(admits(&store, user, &flood));
                assert!(store.bytes() <= 512 << 10, "{} bytes", store.bytes());
            }
            assert!(store.budget.meters.evictions.get() > 0);
            assert!(!admits(&store, 0, &victim));
            assert_eq!((0..9).filter(|_| admits(&store, u32::MAX, &fixed(3))).count(), 3);

            // Nor one that is exhausted while the store is full.
            (0..20).for_each(|_| assert!(admits(&store, u32::MAX - 1, &fixed(20))));
            (40_000..60_000).for_each(|user| assert!(admits(&store, user, &flood)));
            assert!(!admits(&store, u32::MAX - 1, &fixed(20)));
        }
    }
}
