//! This window's count plus the share of the last one still in view.
//!
//! The share is rounded down, or calls that keep just under the rate would be refused. It ends when the
//! last charge leaves the view. A limit of 1 rounds up instead, which with that end makes it exact.

use super::{Counting, KeySuffix, Measure, Receipt, add_units, narrow, wide_product};
use crate::model::{Limit, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlidingWindow {
    limit: u64,
    window: Millis,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// The time of the last change. `current` counts the window that holds it.
    stamp: Millis,
    current: u64,
    previous: u64,
}

impl SlidingWindow {
    fn rounds_up(&self) -> bool {
        self.limit == 1
    }

    /// The counts at `now`. Time never runs backwards for a counter.
    fn advanced(&self, counts: &Counts, now: Millis) -> Counts {
        let stamp = now.max(counts.stamp);
        if stamp >= counts.stamp + self.window {
            Counts { stamp, current: 0, previous: 0 }
        } else if stamp / self.window > counts.stamp / self.window {
            Counts { stamp, current: 0, previous: counts.current }
        } else {
            Counts { stamp, ..*counts }
        }
    }

    /// How much of the previous window is still in view, in milliseconds.
    fn overlap(&self, counts: &Counts) -> Millis {
        self.window - counts.stamp % self.window
    }

    fn previous_in_view(&self, counts: &Counts) -> u64 {
        let scaled = wide_product(counts.previous, self.overlap(counts));
        divide(scaled, self.window, self.rounds_up())
    }

    /// The longest overlap at which at most `allowed` of the `fading` units are in view.
    fn longest_overlap(&self, fading: u64, allowed: u64) -> Millis {
        let most = if self.rounds_up() {
            wide_product(allowed, self.window)
        } else {
            wide_product(allowed + 1, self.window) - 1
        };
        narrow(most / u128::from(fading))
    }

    /// The first moment at which the level is at most `level`.
    fn falls_to(&self, counts: &Counts, level: u64) -> Millis {
        let window_end = counts.stamp + self.overlap(counts);
        match level.checked_sub(counts.current) {
            Some(allowed) if counts.previous <= allowed => 0,
            Some(allowed) => window_end - self.longest_overlap(counts.previous, allowed),
            None => {
                let faded = window_end + self.window - self.longest_overlap(counts.current, level);
                faded.min(counts.stamp + self.window)
            }
        }
    }
}

fn divide(dividend: u128, divisor: u64, rounds_up: bool) -> u64 {
    narrow(if rounds_up { dividend.div_ceil(divisor.into()) } else { dividend / u128::from(divisor) })
}

impl Counting for SlidingWindow {
    type State = Counts;
    type Snapshot = Counts;

    const LUA: &str = include_str!("sliding_window.lua");
    const WEIGHT: usize = 2;

    fn new(limit: &Limit, _: Millis, _: Millis) -> Self {
        Self { limit: limit.requests, window: limit.window.length() }
    }

    fn key_suffix(&self) -> KeySuffix {
        KeySuffix::Letters("sw")
    }

    fn measure(&self, counts: &Counts, now: Millis) -> Measure {
        let counts = self.advanced(counts, now);
        Measure { level: add_units(counts.current, self.previous_in_view(&counts)), capacity: self.limit }
    }

    fn charge(&self, counts: &mut Counts, now: Millis, cost: u64) {
        *counts = self.advanced(counts, now);
        counts.current = add_units(counts.current, cost);
    }

    /// Lowers the level by `cost`, taking from the current window first.
    fn refund(&self, counts: &mut Counts, now: Millis, cost: u64) {
        *counts = self.advanced(counts, now);
        if cost > counts.current {
            let in_view = self.previous_in_view(counts).saturating_sub(cost - counts.current);
            // Rounded the other way, so that exactly this many are in view.
            counts.previous = divide(wide_product(in_view, self.window), self.overlap(counts), !self.rounds_up());
        }
        counts.current = counts.current.saturating_sub(cost);
    }

    fn stamp(&self, counts: &Counts) -> Option<Millis> {
        Some(counts.stamp)
    }

    fn rewind(&self, counts: &mut Counts, now: Millis) {
        counts.stamp = now;
    }

    fn end(&self, counts: &Counts) -> Millis {
        counts.stamp + self.window
    }

    fn snapshot(&self, counts: &Counts, _: Millis, _: u64) -> Counts {
        *counts
    }

    fn read(&self, counts: &Counts, now: Millis) -> Measure {
        self.measure(counts, now)
    }

    fn unused_at(&self, counts: &Counts, now: Millis) -> Millis {
        if self.measure(counts, now).level == 0 { now } else { self.falls_to(counts, 0) }
    }

    fn fits_at(&self, counts: &Counts, demand: u64) -> Option<Millis> {
        Some(self.falls_to(counts, self.limit.checked_sub(demand)?))
    }

    fn retry_at(&self, now: Millis) -> Millis {
        now + self.window
    }

    fn receipt(&self, counts: &Counts, _: Millis) -> Receipt {
        Receipt { charged_at: counts.stamp, ..Receipt::default() }
    }

    fn deduct(&self, counts: &mut Counts, units: u64) {
        counts.current = counts.current.saturating_sub(units);
    }

    fn write_terms(&self, _: u64, write: &mut impl FnMut(u64)) {
        write(self.limit);
        write(self.window);
    }

    fn read_snapshot(&self, _: u64, next: &mut impl FnMut() -> Option<u64>) -> Option<Counts> {
        Some(Counts { stamp: next()?, current: next()?, previous: next()? })
    }
}
