//! Keeps floods off Redis: a counter that keeps refusing is answered for by this replica, briefly.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::algorithm::Terms;
use crate::decide::{Bill, Charge, Operation, Reading, Readings, Role};
use crate::model::Millis;

/// How long a refusal is trusted, and so how late a refund on another replica can be noticed.
const TRUSTED_FOR: Millis = 100;
/// At this age one call goes to Redis to renew the refusal. The rest would all go at once if it lapsed.
const RENEWED_AFTER: Millis = 80;
/// Refusals in quick succession that make a flood. Below it callers get full replies.
const FLOOD_STREAK: u32 = 50;
/// About 5 MB.
const TRACKED_COUNTERS: usize = 16_384;
const REFUND_STRIPES: usize = 1_024;
/// In a larger call, comparing each charge with every other would cost more than it saves.
const MAX_COMPARED: usize = 64;

pub struct Floods {
    shortages: Cache<Vec<u8>, Arc<Mutex<Shortage>>>,
    /// Until then some counter may be flooded. After it, calls skip the lookup.
    active_until: AtomicU64,
    /// Counts the starts and ends of refunds. A refusal is void if its key has seen one since its call began.
    refunds: AtomicU64,
    last_refund: Box<[AtomicU64]>,
    hasher: RandomState,
}

/// The latest time that the store had no room on one counter.
#[derive(Clone, Copy)]
struct Shortage {
    terms: Terms,
    demand: u64,
    reading: Reading,
    onset: Onset,
    room_at: Millis,
    streak: u32,
    renewing: bool,
}

impl Shortage {
    /// Whether that would be refused too. A charge under a changed limit is never answered for.
    fn covers(&self, terms: &Terms, demand: u64) -> bool {
        terms.is_at_most(&self.terms) && demand >= self.demand
    }
}

/// When a call began.
#[derive(Clone, Copy)]
pub struct Onset {
    now: Millis,
    refunds: u64,
}

impl Default for Floods {
    fn default() -> Self {
        Self {
            shortages: Cache::new(TRACKED_COUNTERS),
            active_until: AtomicU64::new(0),
            refunds: AtomicU64::new(0),
            last_refund: (0..REFUND_STRIPES).map(|_| AtomicU64::new(0)).collect(),
            hasher: RandomState::new(),
        }
    }
}

impl Floods {
    /// Call it before a bill is sent, and give the result to `observe`.
    pub fn onset(&self, bill: &Bill, now: Millis) -> Onset {
        let onset = Onset { now, refunds: self.refunds.load(Ordering::SeqCst) };
        self.void_refunded(bill);
        onset
    }

    /// The readings of a call that need not go to the store.
    pub fn absorb(&self, bill: &Bill, now: Millis) -> Option<Readings> {
        if now >= self.active_until.load(Ordering::Relaxed) || bill.is_unconditional() {
            return None;
        }
        let mut readings = Readings::missing(bill);
        let mut must_renew = false;
        for (charge, reading) in bill.charges.iter().zip(&mut readings.charges) {
            if is_absorbable(charge, bill) {
                *reading = self.recall(charge, now, &mut must_renew).unwrap_or(Reading::MISSING);
            }
        }
        let is_refused = readings.charges.iter().any(|reading| !reading.room);
        (is_refused && !must_renew).then_some(readings)
    }

    pub fn observe(&self, bill: &Bill, readings: &Readings, onset: Onset) {
        self.void_refunded(bill);
        // Some of the readings would then be this replica's own.
        if readings.failure.is_some() {
            return;
        }
        let is_active = onset.now < self.active_until.load(Ordering::Relaxed);
        for (charge, reading) in bill.charges.iter().zip(&readings.charges) {
            if !reading.room && is_absorbable(charge, bill) {
                self.record(charge, *reading, onset);
            } else if reading.room && is_active && !charge.repeated {
                self.forget(charge, onset);
            }
        }
    }

    fn recall(&self, charge: &Charge, now: Millis, must_renew: &mut bool) -> Option<Reading> {
        let known = self.shortages.get(charge.key.as_bytes())?;
        let mut known = known.lock();
        // Another worker's call may have begun a moment after this one.
        let age = now.abs_diff(known.onset.now);
        let is_flood = known.streak >= FLOOD_STREAK && known.covers(&charge.terms, charge.demand);
        let is_current = age < TRUSTED_FOR && now < known.room_at;
        if !is_flood || !is_current || self.stripe(charge).load(Ordering::SeqCst) > known.onset.refunds {
            return None;
        }
        if age >= RENEWED_AFTER && !known.renewing {
            known.renewing = true;
            *must_renew = true;
        }
        Some(Reading { now, ..known.reading })
    }

    fn record(&self, charge: &Charge, reading: Reading, onset: Onset) {
        let Charge { terms, demand, .. } = *charge;
        let room_at = reading.now + reading.until_room(&terms, demand).millis;
        let mut latest = Shortage { terms, demand, reading, onset, room_at, streak: 1, renewing: false };
        let Some(known) = self.shortages.get(charge.key.as_bytes()) else {
            return self.shortages.insert(charge.key.as_bytes().to_vec(), Arc::new(Mutex::new(latest)));
        };
        let mut known = known.lock();
        // Twice as long, so that a flood that has been absorbed for the whole time keeps its streak.
        if onset.now.abs_diff(known.onset.now) < 2 * TRUSTED_FOR {
            latest.streak = known.streak.saturating_add(1);
        }
        // The smallest demand answers for the most calls, so it stays while it is fresh.
        let is_fresh =
            onset.now < known.room_at.min(known.onset.now + RENEWED_AFTER) && onset.refunds == known.onset.refunds;
        if is_fresh && known.covers(&terms, demand) && !latest.covers(&known.terms, known.demand) {
            latest = Shortage { streak: latest.streak, ..*known };
        }
        *known = latest;
        if latest.streak >= FLOOD_STREAK {
            self.active_until.fetch_max(latest.onset.now + TRUSTED_FOR, Ordering::Relaxed);
        }
    }

    /// Room has come early, as after a refund elsewhere.
    fn forget(&self, charge: &Charge, onset: Onset) {
        if let Some(known) = self.shortages.peek(charge.key.as_bytes()) {
            let mut known = known.lock();
            if known.covers(&charge.terms, charge.demand) && known.onset.now <= onset.now {
                known.room_at = 0;
            }
        }
    }

    pub fn void_refunded(&self, bill: &Bill) {
        for charge in bill.charges.iter().filter(|charge| charge.operation == Operation::Refund && charge.cost > 0) {
            self.stripe(charge).fetch_max(self.refunds.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        }
    }

    fn stripe(&self, charge: &Charge) -> &AtomicU64 {
        &self.last_refund[self.hasher.hash_one(charge.key.as_bytes()) as usize % REFUND_STRIPES]
    }
}

/// Mentions of one counter must be alike, so that their total demand alone decides.
fn is_absorbable(charge: &Charge, bill: &Bill) -> bool {
    let is_plain = |charge: &Charge| charge.role == Role::Enforced && !charge.is_unconditional();
    let is_alike = |other: &Charge| other.key != charge.key || (is_plain(other) && other.terms == charge.terms);
    let mentions_are_alike = || bill.charges.len() <= MAX_COMPARED && bill.charges.iter().all(is_alike);
    is_plain(charge) && (!charge.repeated || mentions_are_alike())
}
