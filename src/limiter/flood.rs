//! Keeps floods off Redis: a counter that keeps refusing is answered for by this replica, briefly.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::verdict::Outcome;
use crate::algorithm::{Charge, Operation, Reading, Role, Snapshot};
use crate::clock::Millis;
use crate::store::KeyedCharge;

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
    refusals: Cache<Vec<u8>, Arc<Mutex<Refusal>>>,
    /// Until then some counter may be flooded. After it, calls skip the lookup.
    active_until: AtomicU64,
    /// Counts the starts and ends of refunds. A refusal is void if its key has seen one since its call began.
    refunds: AtomicU64,
    last_refund: Box<[AtomicU64]>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Refusal {
    charge: Charge,
    reading: Reading,
    ticket: Ticket,
    room_at: Millis,
    streak: u32,
    renewing: bool,
}

impl Refusal {
    /// Whether that charge would be refused too. One under a changed limit is never answered for.
    fn covers(&self, charge: &Charge) -> bool {
        charge.terms.is_at_most(&self.charge.terms) && charge.demand >= self.charge.demand
    }

    fn room_at(&self, charge: &Charge) -> Millis {
        let mut reading = self.reading;
        // A log's summary knows when only one demand fits. A larger one surely does once all has lapsed.
        if let Snapshot::SlidingLog(log) = &mut reading.state
            && charge.demand > self.charge.demand
        {
            log.blocking = log.newest;
        }
        reading.now + reading.until_room(&charge.terms, charge.demand)
    }
}

/// When a call began.
#[derive(Clone, Copy)]
pub struct Ticket {
    now: Millis,
    refunds: u64,
}

impl Default for Floods {
    fn default() -> Self {
        Self {
            refusals: Cache::new(TRACKED_COUNTERS),
            active_until: AtomicU64::new(0),
            refunds: AtomicU64::new(0),
            last_refund: (0..REFUND_STRIPES).map(|_| AtomicU64::new(0)).collect(),
            hasher: RandomState::new(),
        }
    }
}

impl Floods {
    /// The outcomes of a call that need not go to Redis. Otherwise the ticket to `observe` it with.
    pub fn absorb(&self, charges: &[KeyedCharge], now: Millis) -> Result<Vec<Outcome>, Ticket> {
        let ticket = Ticket { now, refunds: self.refunds.load(Ordering::SeqCst) };
        if charges.iter().any(|keyed| keyed.charge.is_unconditional()) {
            self.void_refunded(charges);
            return Err(ticket);
        }
        if now >= self.active_until.load(Ordering::Relaxed) {
            return Err(ticket);
        }
        let mut renew = false;
        let known = |keyed: &KeyedCharge| {
            is_absorbable(keyed, charges)
                .then(|| self.known_wait(keyed, now, &mut renew))
                .flatten()
                .map_or(Outcome::Unknown, Outcome::Refused)
        };
        let outcomes: Vec<_> = charges.iter().map(known).collect();
        if renew || outcomes.iter().all(|outcome| matches!(outcome, Outcome::Unknown)) {
            Err(ticket)
        } else {
            Ok(outcomes)
        }
    }

    pub fn observe(&self, charges: &[KeyedCharge], outcomes: &[Outcome], ticket: Ticket) {
        self.void_refunded(charges);
        for (keyed, outcome) in charges.iter().zip(outcomes) {
            match *outcome {
                Outcome::Read(reading) if !reading.room && is_absorbable(keyed, charges) => {
                    let room_at = reading.now + reading.until_room(&keyed.charge.terms, keyed.charge.demand);
                    self.record(
                        keyed,
                        Refusal { charge: keyed.charge, reading, ticket, room_at, streak: 1, renewing: false },
                    );
                }
                // Room has come early, as after a refund elsewhere.
                Outcome::Read(reading)
                    if reading.room
                        && !keyed.charge.repeated
                        && ticket.now < self.active_until.load(Ordering::Relaxed) =>
                {
                    if let Some(known) = self.refusals.peek(keyed.key.as_bytes()) {
                        let mut known = known.lock();
                        if known.covers(&keyed.charge) && known.ticket.now <= ticket.now {
                            known.room_at = 0;
                        }
                    }
                }
                _ => {}
            }
        }
    }

    fn known_wait(&self, keyed: &KeyedCharge, now: Millis, renew: &mut bool) -> Option<Millis> {
        let known = self.refusals.get(keyed.key.as_bytes())?;
        let mut known = known.lock();
        // Another worker's call may have begun a moment after this one.
        let age = now.abs_diff(known.ticket.now);
        let holds =
            known.streak >= FLOOD_STREAK && known.covers(&keyed.charge) && age < TRUSTED_FOR && now < known.room_at;
        if !holds || self.stripe(keyed).load(Ordering::SeqCst) > known.ticket.refunds {
            return None;
        }
        if age >= RENEWED_AFTER && !known.renewing {
            (known.renewing, *renew) = (true, true);
        }
        Some(known.room_at(&keyed.charge).max(known.room_at) - now)
    }

    fn record(&self, keyed: &KeyedCharge, mut refusal: Refusal) {
        let Some(known) = self.refusals.get(keyed.key.as_bytes()) else {
            return self.refusals.insert(keyed.key.as_bytes().to_vec(), Arc::new(Mutex::new(refusal)));
        };
        let mut known = known.lock();
        // Twice as long, so that a flood that has been absorbed for the whole time keeps its streak.
        if refusal.ticket.now.abs_diff(known.ticket.now) < 2 * TRUSTED_FOR {
            refusal.streak = known.streak.saturating_add(1);
        }
        // The smallest demand answers for the most calls, so it stays while it is fresh.
        let is_fresh = refusal.ticket.now < known.room_at.min(known.ticket.now + RENEWED_AFTER)
            && refusal.ticket.refunds == known.ticket.refunds;
        if is_fresh && known.covers(&refusal.charge) && !refusal.covers(&known.charge) {
            refusal = Refusal { streak: refusal.streak, ..*known };
        }
        *known = refusal;
        if refusal.streak >= FLOOD_STREAK {
            self.active_until.fetch_max(refusal.ticket.now + TRUSTED_FOR, Ordering::Relaxed);
        }
    }

    pub fn void_refunded(&self, charges: &[KeyedCharge]) {
        for keyed in charges.iter().filter(|keyed| keyed.charge.operation == Operation::Refund && keyed.charge.cost > 0)
        {
            self.stripe(keyed).fetch_max(self.refunds.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        }
    }

    fn stripe(&self, keyed: &KeyedCharge) -> &AtomicU64 {
        &self.last_refund[self.hasher.hash_one(keyed.key.as_bytes()) as usize % REFUND_STRIPES]
    }
}

/// Mentions of one counter must be alike, so that their total demand alone decides.
fn is_absorbable(keyed: &KeyedCharge, call: &[KeyedCharge]) -> bool {
    let is_plain = |charge: &Charge| charge.role == Role::Enforced && !charge.is_unconditional();
    let is_alike = |other: &KeyedCharge| {
        other.key != keyed.key || (is_plain(&other.charge) && other.charge.terms == keyed.charge.terms)
    };
    is_plain(&keyed.charge) && (!keyed.charge.repeated || (call.len() <= MAX_COMPARED && call.iter().all(is_alike)))
}
