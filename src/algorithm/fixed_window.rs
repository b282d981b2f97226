//! A count for each window, under a key that names the window.

use super::{Counting, KeySuffix, Measure, Receipt, add_units};
use crate::model::{Limit, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedWindow {
    pub limit: u64,
    /// The first moment after the window.
    pub end: Millis,
}

impl Counting for FixedWindow {
    type State = u64;
    type Snapshot = u64;

    const LUA: &str = include_str!("fixed_window.lua");
    const WEIGHT: usize = 1;

    fn new(limit: &Limit, now: Millis, _: Millis) -> Self {
        Self { limit: limit.requests, end: limit.window.end(now) }
    }

    /// Replicas whose clocks differ then never reset one another's counts.
    fn key_suffix(&self) -> KeySuffix {
        KeySuffix::WindowEnd(self.end)
    }

    fn measure(&self, used: &u64, _: Millis) -> Measure {
        Measure { level: *used, capacity: self.limit }
    }

    fn charge(&self, used: &mut u64, _: Millis, cost: u64) {
        *used = add_units(*used, cost);
    }

    fn refund(&self, used: &mut u64, _: Millis, cost: u64) {
        self.deduct(used, cost);
    }

    fn stamp(&self, _: &u64) -> Option<Millis> {
        None
    }

    fn rewind(&self, _: &mut u64, _: Millis) {}

    fn end(&self, _: &u64) -> Millis {
        self.end
    }

    fn snapshot(&self, used: &u64, _: Millis, _: u64) -> u64 {
        *used
    }

    fn read(&self, used: &u64, now: Millis) -> Measure {
        self.measure(used, now)
    }

    /// The window's end, even if it is unused already.
    fn unused_at(&self, _: &u64, now: Millis) -> Millis {
        self.retry_at(now)
    }

    fn fits_at(&self, _: &u64, demand: u64) -> Option<Millis> {
        (demand <= self.limit).then_some(self.end)
    }

    /// A call can reach the store just after the window it was planned in, and its reset must still not be 0.
    fn retry_at(&self, now: Millis) -> Millis {
        self.end.max(now + 1)
    }

    fn receipt(&self, _: &u64, now: Millis) -> Receipt {
        Receipt { charged_at: now, ..Receipt::default() }
    }

    fn deduct(&self, used: &mut u64, units: u64) {
        *used = used.saturating_sub(units);
    }

    fn write_terms(&self, _: u64, write: &mut impl FnMut(u64)) {
        write(self.limit);
        write(self.end);
    }

    fn read_snapshot(&self, _: u64, next: &mut impl FnMut() -> Option<u64>) -> Option<u64> {
        next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_ended_on_the_way_to_the_store_still_has_a_reset() {
        assert_eq!(FixedWindow { limit: 1, end: 1_000 }.unused_at(&1, 1_002), 1_003);
    }
}
