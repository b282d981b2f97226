//! One counter's state, whichever algorithm keeps it.

use super::sliding_log::SlidingLog;
use super::{Bucket, CLOCK_TOLERANCE, Charge, SlidingWindow, Snapshot, Terms, add_units};
use crate::clock::Millis;

#[derive(Clone, Debug)]
pub enum Counter {
    FixedWindow(u64),
    SlidingWindow(SlidingWindow),
    SlidingLog(SlidingLog),
    Bucket(Bucket),
}

/// A key names its algorithm, so a counter only ever meets terms of its own kind.
pub(super) fn mismatch() -> ! {
    unreachable!("a counter was given another algorithm's terms")
}

impl Counter {
    pub fn unused(terms: &Terms) -> Self {
        match terms {
            Terms::FixedWindow { .. } => Self::FixedWindow(0),
            Terms::SlidingWindow { .. } => Self::SlidingWindow(SlidingWindow::default()),
            Terms::SlidingLog { .. } => Self::SlidingLog(SlidingLog::default()),
            Terms::Bucket(_) => Self::Bucket(Bucket::default()),
        }
    }

    /// Takes state stamped by a clock far ahead as written just now, or it would freeze the counter.
    /// Returns whether it did.
    pub fn disown_future(&mut self, terms: &Terms, now: Millis) -> bool {
        let horizon = now + CLOCK_TOLERANCE;
        match (self, *terms) {
            (Self::SlidingWindow(SlidingWindow { stamp, .. }) | Self::Bucket(Bucket { stamp, .. }), _)
                if *stamp > horizon =>
            {
                *stamp = now;
            }
            (Self::SlidingLog(log), Terms::SlidingLog { window, .. }) if log.stamp > horizon => {
                log.restamp(window, now)
            }
            _ => return false,
        }
        true
    }

    /// The level and the capacity.
    pub fn measure(&self, terms: &Terms, now: Millis) -> (u64, u64) {
        match (self, *terms) {
            (Self::FixedWindow(used), Terms::FixedWindow { limit, .. }) => (*used, limit),
            (Self::SlidingWindow(state), Terms::SlidingWindow { limit, window }) => (state.level(window, now), limit),
            (Self::SlidingLog(log), Terms::SlidingLog { limit, window }) => (log.level(window, now), limit),
            (Self::Bucket(bucket), Terms::Bucket(terms)) => bucket.measure(&terms, now),
            _ => mismatch(),
        }
    }

    pub fn charge(&mut self, terms: &Terms, now: Millis, cost: u64) {
        match (self, *terms) {
            (Self::FixedWindow(used), _) => *used = add_units(*used, cost),
            (Self::SlidingWindow(state), Terms::SlidingWindow { window, .. }) => state.charge(window, now, cost),
            (Self::SlidingLog(log), Terms::SlidingLog { window, .. }) => log.charge(window, now, cost),
            (Self::Bucket(bucket), Terms::Bucket(terms)) => bucket.charge(&terms, now, cost),
            _ => mismatch(),
        }
    }

    pub fn refund(&mut self, terms: &Terms, now: Millis, cost: u64) {
        match (self, *terms) {
            (Self::FixedWindow(used), _) => *used = used.saturating_sub(cost),
            (Self::SlidingWindow(state), Terms::SlidingWindow { window, .. }) => state.refund(window, now, cost),
            (Self::SlidingLog(log), Terms::SlidingLog { window, .. }) => log.refund(window, now, cost),
            (Self::Bucket(bucket), Terms::Bucket(terms)) => bucket.refund(&terms, now, cost),
            _ => mismatch(),
        }
    }

    /// A moment from which the state means nothing, whatever the limit becomes.
    pub fn end(&self, terms: &Terms) -> Millis {
        match (self, *terms) {
            (_, Terms::FixedWindow { end, .. }) => end,
            (Self::SlidingWindow(state), Terms::SlidingWindow { window, .. }) => (state.stamp / window + 2) * window,
            (Self::SlidingLog(log), Terms::SlidingLog { window, .. }) => log.stamp + window,
            (Self::Bucket(bucket), Terms::Bucket(terms)) => bucket.end(&terms),
            _ => mismatch(),
        }
    }

    pub fn snapshot(&self, charge: &Charge, now: Millis) -> Snapshot {
        match (self, charge.terms) {
            (Self::FixedWindow(used), _) => Snapshot::FixedWindow(*used),
            (Self::SlidingWindow(state), _) => Snapshot::SlidingWindow(*state),
            (Self::SlidingLog(log), Terms::SlidingLog { limit, window }) => {
                Snapshot::SlidingLog(log.summary(limit, window, now, charge.demand))
            }
            (Self::Bucket(bucket), _) => Snapshot::Bucket { bucket: *bucket, total: 0 },
            _ => mismatch(),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::SlidingLog(log) => log.heap_bytes(),
            _ => 0,
        }
    }
}
