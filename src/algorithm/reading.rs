//! What a store reports for one charge, and the figures of a status that follow from it.

use super::counter::mismatch;
use super::{Bucket, BucketTerms, LogSummary, SlidingWindow, Terms};
use crate::clock::Millis;

/// A counter's state, small enough to send back for every charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Snapshot {
    FixedWindow(u64),
    SlidingWindow(SlidingWindow),
    SlidingLog(LogSummary),
    Bucket {
        bucket: Bucket,
        /// All units ever charged, wrapping. Only a store that can undo keeps it.
        total: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub room: bool,
    /// Whether the cost was charged or refunded.
    pub applied: bool,
    /// When the store decided.
    pub now: Millis,
    /// The state after this charge.
    pub state: Snapshot,
    pub tally: Option<Tallied>,
}

/// What became of the tally that rides on a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tallied {
    pub moved: bool,
    /// Whether the total is the one that all further values share.
    pub overflowed: bool,
    pub total: u64,
}

impl Reading {
    /// The level and the capacity.
    pub fn measure(&self, terms: &Terms) -> (u64, u64) {
        match (self.state, *terms) {
            (Snapshot::FixedWindow(used), Terms::FixedWindow { limit, .. }) => (used, limit),
            (Snapshot::SlidingWindow(state), Terms::SlidingWindow { limit, window }) => {
                (state.level(window, self.now), limit)
            }
            (Snapshot::SlidingLog(log), Terms::SlidingLog { limit, .. }) => (log.level, limit),
            (Snapshot::Bucket { bucket, .. }, Terms::Bucket(terms)) => bucket.measure(&terms, self.now),
            _ => mismatch(),
        }
    }

    /// The time until the counter is unused. A fixed window reports its end even if it already is.
    pub fn until_unused(&self, terms: &Terms) -> Millis {
        let unused_at = match (self.state, *terms) {
            (_, Terms::FixedWindow { end, .. }) => self.after_now(end),
            _ if self.measure(terms).0 == 0 => 0,
            (Snapshot::SlidingWindow(state), Terms::SlidingWindow { window, .. }) => state.falls_to(0, window),
            (Snapshot::SlidingLog(log), Terms::SlidingLog { window, .. }) => log.newest + window,
            (Snapshot::Bucket { bucket, .. }, Terms::Bucket(terms)) => bucket.empty_at(&terms),
            _ => mismatch(),
        };
        unused_at.saturating_sub(self.now)
    }

    /// The time until `demand` units fit, or one window if they never can.
    pub fn until_room(&self, terms: &Terms, demand: u64) -> Millis {
        let (fits_at, window) = match (self.state, *terms) {
            (_, Terms::FixedWindow { end, .. }) => (Some(self.after_now(end)), 0),
            (Snapshot::SlidingWindow(state), Terms::SlidingWindow { limit, window }) => {
                (limit.checked_sub(demand).map(|level| state.falls_to(level, window)), window)
            }
            (Snapshot::SlidingLog(log), Terms::SlidingLog { limit, window }) => {
                ((demand <= limit).then_some(log.blocking + window), window)
            }
            (Snapshot::Bucket { bucket, .. }, Terms::Bucket(terms)) => (bucket.fits_at(&terms, demand), terms.window),
            _ => mismatch(),
        };
        fits_at.map_or(window, |at| at.saturating_sub(self.now))
    }

    /// A call can reach the store just after the window it was planned in, and its reset must still not be 0.
    fn after_now(&self, end: Millis) -> Millis {
        end.max(self.now + 1)
    }

    /// How long a leaky bucket holds the call that it has just admitted.
    pub fn delay(&self, terms: &Terms, cost: u64) -> Millis {
        match (self.state, terms) {
            (Snapshot::Bucket { bucket, .. }, Terms::Bucket(terms @ BucketTerms { patience: Some(patience), .. }))
                if self.room && self.applied =>
            {
                bucket.wait_ahead_of(terms, cost).min(*patience)
            }
            _ => 0,
        }
    }

    /// Shows the counter as it is without `units` that were just charged and are being undone.
    pub fn deduct(&mut self, units: u64) {
        let held = match &mut self.state {
            Snapshot::FixedWindow(used) => used,
            Snapshot::SlidingWindow(state) => &mut state.current,
            Snapshot::SlidingLog(log) => &mut log.level,
            Snapshot::Bucket { bucket, .. } => &mut bucket.used,
        };
        *held = held.saturating_sub(units);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_ended_on_the_way_to_the_store_still_has_a_reset() {
        let late = Reading { state: Snapshot::FixedWindow(1), now: 1_002, room: false, applied: false, tally: None };
        let terms = Terms::FixedWindow { limit: 1, end: 1_000 };
        assert_eq!((late.until_unused(&terms), late.until_room(&terms, 1)), (1, 1));
    }
}
