//! One lock's worth of counters, and which of them to give up when memory runs out.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hashbrown::HashTable;

use crate::algorithm::{CLOCK_TOLERANCE, Counter, Measure, Terms};
use crate::model::Millis;
use crate::store::StoreMeters;

/// One sweep frees this share of a table, so that its cost is spread over many insertions.
const EVICTED_SHARE: usize = 8;

/// Ranks from here up are for exhausted counters.
const EXHAUSTED: u32 = 1 << 31;

/// 96 bits of a keyed hash of the key, which is not kept. Among ten million
/// counters the chance of any two colliding is about 10^-15.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub [u32; 3]);

impl Id {
    fn hash(self) -> u64 {
        u64::from(self.0[0]) | u64::from(self.0[1]) << 32
    }
}

/// The memory that all shards share.
pub struct Budget {
    pub max_bytes: usize,
    pub bytes: AtomicUsize,
    pub meters: Arc<StoreMeters>,
}

struct Entry {
    id: Id,
    /// In seconds since the epoch.
    expires: u32,
    value: Value,
}

/// The lowest `rank` is given up first. It sits in each variant to fit beside the tag.
enum Value {
    Count { used: u64, rank: u32 },
    Boxed { counter: Box<Counter>, rank: u32 },
}

const _: () = assert!(size_of::<Entry>() == 32);

impl Entry {
    fn rank(&self) -> u32 {
        let (Value::Count { rank, .. } | Value::Boxed { rank, .. }) = self.value;
        rank
    }

    fn heap_bytes(&self) -> usize {
        match &self.value {
            Value::Count { .. } => 0,
            Value::Boxed { counter, .. } => size_of::<Counter>() + counter.heap_bytes(),
        }
    }
}

#[derive(Default)]
pub struct Shard {
    table: HashTable<Entry>,
    /// New counters of the call in progress.
    arrivals: Vec<Entry>,
    heap_bytes: usize,
    /// This shard's part of the budget's figure.
    booked_bytes: usize,
    exhaustions: u32,
}

impl Shard {
    /// Lends a counter out. It must come back through `check_in` before the lock is released.
    pub fn check_out(&mut self, id: Id) -> Option<Counter> {
        Some(match &mut self.table.find_mut(id.hash(), |entry| entry.id == id)?.value {
            Value::Count { used, .. } => Counter::FixedWindow(*used),
            Value::Boxed { counter, .. } => {
                self.heap_bytes -= counter.heap_bytes();
                mem::replace(counter, Counter::FixedWindow(0))
            }
        })
    }

    /// `changed` holds the terms under which the counter changed, if it did.
    pub fn check_in(&mut self, id: Id, counter: Counter, changed: Option<&Terms>, now: Millis) {
        let entry = self.table.find_mut(id.hash(), |entry| entry.id == id);
        let (expires, rank) = match (changed, &entry) {
            (None, None) => return,
            (None, Some(entry)) => (entry.expires, entry.rank()),
            (Some(terms), _) => {
                let expires = (terms.end(&counter) + CLOCK_TOLERANCE).div_ceil(1_000);
                let earlier_rank = entry.as_ref().map_or(0, |entry| entry.rank());
                let rank = rank(terms.measure(&counter, now), earlier_rank, &mut self.exhaustions);
                (expires.try_into().unwrap_or(u32::MAX), rank)
            }
        };
        self.heap_bytes += counter.heap_bytes();
        if let Some(Entry { expires: kept_expires, value: Value::Boxed { counter: home, rank: kept_rank }, .. }) = entry
        {
            **home = counter;
            *kept_expires = expires;
            *kept_rank = rank;
            return;
        }
        let value = match counter {
            Counter::FixedWindow(used) => Value::Count { used, rank },
            counter => {
                self.heap_bytes += size_of::<Counter>();
                Value::Boxed { counter: Box::new(counter), rank }
            }
        };
        match entry {
            Some(entry) => *entry = Entry { id, expires, value },
            None => self.arrivals.push(Entry { id, expires, value }),
        }
    }

    /// Files the call's new counters and brings the store back within its budget.
    pub fn settle(&mut self, now: Millis, budget: &Budget) {
        while let Some(entry) = self.arrivals.pop() {
            if self.table.len() == self.table.capacity() {
                self.make_room(now, budget);
            }
            self.table.insert_unique(entry.id.hash(), entry, |entry| entry.id.hash());
        }
        if self.book(budget) > 0 && budget.bytes.load(Ordering::Relaxed) > budget.max_bytes {
            self.drop_expired(now);
            self.book(budget);
            if budget.bytes.load(Ordering::Relaxed) + self.booked_bytes / (2 * EVICTED_SHARE) > budget.max_bytes {
                self.evict(budget);
            }
            self.rebuild(self.table.len());
            self.book(budget);
        }
    }

    pub fn sweep(&mut self, now: Millis, budget: &Budget) {
        self.drop_expired(now);
        if self.table.len() * 4 * size_of::<Entry>() < self.table.allocation_size() {
            self.rebuild(self.table.len());
        }
        self.book(budget);
    }

    fn make_room(&mut self, now: Millis, budget: &Budget) {
        self.drop_expired(now);
        let doubled = budget.bytes.load(Ordering::Relaxed) + self.table.allocation_size();
        let buckets = self.table.num_buckets();
        let crowded = self.table.len() * 4 > buckets * 3 || self.table.len() + 1 >= buckets;
        let mut capacity = self.table.len() + 1;
        if crowded && doubled > budget.max_bytes && buckets > 2 * EVICTED_SHARE {
            self.evict(budget);
            capacity = self.table.len() + 1;
        } else if crowded {
            capacity = capacity.max(buckets);
        }
        self.rebuild(capacity);
    }

    fn drop_expired(&mut self, now: Millis) {
        self.remove_if(|entry| Millis::from(entry.expires) * 1_000 <= now);
    }

    fn evict(&mut self, budget: &Budget) {
        let mut ranks: Vec<u32> = self.table.iter().map(Entry::rank).collect();
        let count = ranks.len().div_ceil(EVICTED_SHARE);
        let Some(last) = count.checked_sub(1) else { return };
        let (lower, &mut cutoff, _) = ranks.select_nth_unstable(last);
        let mut ties = 1 + lower.iter().filter(|&&rank| rank == cutoff).count();
        self.remove_if(|entry| {
            let tied = entry.rank() == cutoff && ties > 0;
            ties -= usize::from(tied);
            tied || entry.rank() < cutoff
        });
        budget.meters.evictions.inc_by(count as u64);
    }

    fn remove_if(&mut self, mut doomed: impl FnMut(&Entry) -> bool) {
        self.heap_bytes -= self.table.extract_if(|entry| doomed(entry)).map(|entry| entry.heap_bytes()).sum::<usize>();
    }

    /// Removals leave markers that use up a table's capacity, so a swept table is filled afresh.
    fn rebuild(&mut self, capacity: usize) {
        for entry in mem::replace(&mut self.table, HashTable::with_capacity(capacity)) {
            self.table.insert_unique(entry.id.hash(), entry, |entry| entry.id.hash());
        }
    }

    /// Tells the budget this shard's size, and returns by how much it grew.
    fn book(&mut self, budget: &Budget) -> isize {
        let bytes = self.table.allocation_size() + self.heap_bytes;
        let growth = bytes.wrapping_sub(mem::replace(&mut self.booked_bytes, bytes));
        if growth != 0 {
            budget.bytes.fetch_add(growth, Ordering::Relaxed);
        }
        growth as isize
    }
}

/// The share of the limit used. Among exhausted counters a larger limit ranks higher, as it took more
/// to exhaust, and then an earlier one. So a flood of subjects that each exhaust a limit displaces only itself.
fn rank(Measure { level, capacity }: Measure, earlier: u32, exhaustions: &mut u32) -> u32 {
    const ORDER_BITS: u32 = 25;
    if level < capacity {
        (level as f64 / capacity as f64 * f64::from(EXHAUSTED - 1)) as u32
    } else if earlier >= EXHAUSTED {
        earlier
    } else {
        *exhaustions = exhaustions.wrapping_add(1);
        EXHAUSTED | (u64::BITS - capacity.leading_zeros()) << ORDER_BITS | !*exhaustions & ((1 << ORDER_BITS) - 1)
    }
}
