//! What a store reports for a bill, and the figures that follow from it.

use super::Bill;
use crate::algorithm::{Measure, Snapshot, Terms};
use crate::model::{Millis, StoreError};

/// What `on_store_failure: deny` advertises: the store is tried again several times a second.
const DENIED_WAIT: Millis = 1_000;

#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// One for each charge.
    pub charges: Vec<Reading>,
    /// One for each tally move, if the store answered for it.
    pub totals: Vec<Option<Total>>,
    /// Why some are missing.
    pub failure: Option<StoreError>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub room: bool,
    /// Whether the cost was charged or refunded.
    pub applied: bool,
    /// When the store decided.
    pub now: Millis,
    /// The counter after this charge, if the store answered.
    pub snapshot: Option<Snapshot>,
}

/// A tally's total after a move.
#[derive(Clone, Copy, Debug)]
pub struct Total {
    pub units: u64,
    pub moved: bool,
    /// Whether it is the total that all further values share.
    pub overflowed: bool,
}

/// How long a call must wait. Of two, the greater is the worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// Whether no wait is long enough, so that `millis` only says when to ask again.
    pub in_vain: bool,
    pub millis: Millis,
}

impl Readings {
    pub fn missing(bill: &Bill) -> Self {
        Self {
            charges: vec![Reading::MISSING; bill.charges.len()],
            totals: vec![None; bill.tally_moves.len()],
            failure: None,
        }
    }
}

impl Reading {
    /// Not counted, and in nobody's way.
    pub const MISSING: Self = Self { room: true, applied: false, now: 0, snapshot: None };
    /// Refused because the store did not answer.
    pub const DENIED: Self = Self { room: false, ..Self::MISSING };

    pub fn measure(&self, terms: &Terms) -> Option<Measure> {
        Some(terms.read(self.snapshot.as_ref()?, self.now))
    }

    pub fn until_unused(&self, terms: &Terms) -> Millis {
        let unused_at = self.snapshot.as_ref().map_or(0, |snapshot| terms.unused_at(snapshot, self.now));
        unused_at.saturating_sub(self.now)
    }

    /// For units that do not fit now, the time until they do. It is never 0.
    pub fn until_room(&self, terms: &Terms, demand: u64) -> Wait {
        let Some(snapshot) = &self.snapshot else { return Wait { in_vain: false, millis: DENIED_WAIT } };
        let fits_at = terms.fits_at(snapshot, demand);
        let moment = fits_at.unwrap_or_else(|| terms.retry_at(self.now));
        Wait { in_vain: fits_at.is_none(), millis: moment.saturating_sub(self.now).max(1) }
    }

    /// What is left, and when that changes: when one more unit fits if nothing is left, else when it is unused.
    pub fn remaining_and_reset(&self, terms: &Terms, limit: u64) -> (u64, Millis) {
        // A bucket can hold more than its rate, but clients take "remaining" for a share of the limit beside it.
        match self.measure(terms).map_or(0, Measure::remaining).min(limit) {
            0 => (0, self.until_room(terms, 1).millis),
            remaining => (remaining, self.until_unused(terms)),
        }
    }
}
