//! Token and leaky buckets: units in use drain smoothly at the limit's rate.
//!
//! Fractions of a unit are kept as a remainder over the window's length, so no rate drifts.

use super::{Counting, KeySuffix, Measure, Receipt, add_units, narrow, wide_product};
use crate::model::{Limit, MAX_WINDOW, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// Units drained per window.
    rate: u64,
    window: Millis,
    /// Units beyond this are overshoot, forgotten one window after the last charge.
    size: u64,
    /// For a leaky bucket, how long this call may wait for the units ahead of it to drain.
    patience: Option<Millis>,
}

/// The bucket held `used - part / window` units at `stamp`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    /// The time of the last charge.
    stamp: Millis,
    used: u64,
    part: u64,
    /// How many windows the state lasts. Stored, so that a lowered rate cannot outlive the key.
    life: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    contents: Contents,
    /// All units ever charged, wrapping. Only a store that can undo keeps it.
    total: u64,
}

/// Whole units, and a remainder over the window's length.
#[derive(Default)]
struct Drained {
    units: u64,
    part: u64,
}

impl Bucket {
    /// Whether more drains in a millisecond than it can hold, so that it admits less than its rate.
    pub fn is_too_small(&self) -> bool {
        self.size < self.drained_in(1).units
    }

    fn drained_in(&self, elapsed: Millis) -> Drained {
        let parts = wide_product(self.rate, elapsed);
        let window = u128::from(self.window);
        Drained { units: narrow(parts / window), part: (parts % window) as u64 }
    }

    /// For a leaky bucket that drains at all, what it drains while this call may wait.
    fn drained_while_waiting(&self) -> Option<Drained> {
        self.patience.filter(|_| self.rate > 0).map(|patience| self.drained_in(patience))
    }

    fn without_overshoot(&self, contents: Contents) -> Contents {
        if contents.used > self.size { Contents { used: self.size, part: 0, ..contents } } else { contents }
    }

    /// The contents at their stamp, as they count at `now`.
    fn remembered(&self, contents: Contents, now: Millis) -> Contents {
        if now >= contents.stamp + self.window { self.without_overshoot(contents) } else { contents }
    }

    /// The contents at `now`. Time never runs backwards for a counter.
    fn advanced(&self, contents: Contents, now: Millis) -> Contents {
        let stamp = now.max(contents.stamp);
        let empty = Contents { stamp, ..Contents::default() };
        if now >= self.end(&contents) {
            return empty;
        }
        let before = self.remembered(contents, now);
        let drained = self.drained_in(stamp - contents.stamp);
        let parts = before.part + drained.part;
        match before.used.saturating_sub(drained.units + parts / self.window) {
            0 => empty,
            used => Contents { stamp, used, part: parts % self.window, life: contents.life },
        }
    }

    /// The first moment at which it holds at most so many parts of a unit.
    fn drains_to(&self, contents: Contents, parts: u128) -> Millis {
        let by_draining = self.time_to_drain(contents, parts);
        let by_forgetting = self.time_to_drain(self.without_overshoot(contents), parts).max(self.window);
        (contents.stamp + by_draining.min(by_forgetting)).min(self.end(&contents))
    }

    fn time_to_drain(&self, contents: Contents, down_to_parts: u128) -> Millis {
        let excess = wide_product(contents.used, self.window).saturating_sub(u128::from(contents.part) + down_to_parts);
        match self.rate {
            _ if excess == 0 => 0,
            0 => MAX_WINDOW,
            rate => narrow(excess.div_ceil(rate.into())),
        }
    }
}

impl Counting for Bucket {
    type State = Contents;
    type Snapshot = Summary;

    const LUA: &str = include_str!("bucket.lua");
    const WEIGHT: usize = 2;

    fn new(limit: &Limit, _: Millis, patience: Millis) -> Self {
        let rate = limit.requests;
        let window = limit.window.length();
        let longest_queue = |max_delay| narrow(wide_product(rate, max_delay).div_ceil(window.into()) + 1);
        let size = limit.max_delay.map(longest_queue).or(limit.burst).filter(|_| rate > 0).unwrap_or(0);
        Self { rate, window, size, patience: limit.max_delay.map(|max_delay| max_delay.min(patience)) }
    }

    fn key_suffix(&self) -> KeySuffix {
        KeySuffix::Letters(if self.patience.is_some() { "lb" } else { "tb" })
    }

    /// A turn in a leaky bucket needs one, since the cost delays only the calls behind.
    fn room_needed(&self, cost: u64) -> u64 {
        if self.patience.is_some() { 1 } else { cost.max(1) }
    }

    /// A call that can wait less long has no more room.
    fn is_at_most(&self, other: &Self) -> bool {
        self.patience <= other.patience && *self == Self { patience: self.patience, ..*other }
    }

    /// A leaky bucket has room for what drains within the call's patience, and for the call.
    fn measure(&self, contents: &Contents, now: Millis) -> Measure {
        let contents = self.advanced(*contents, now);
        let capacity = match self.drained_while_waiting() {
            Some(drained) => add_units(drained.units, (drained.part + contents.part) / self.window + 1),
            None => self.size,
        };
        Measure { level: contents.used, capacity }
    }

    fn charge(&self, contents: &mut Contents, now: Millis, cost: u64) {
        *contents = self.advanced(*contents, now);
        contents.used = add_units(contents.used, cost);
        let windows_to_drain = contents.used.min(self.size).div_ceil(self.rate.max(1));
        contents.life = windows_to_drain.clamp(1, MAX_WINDOW / self.window);
    }

    /// Leaves the stamp alone, so that refunds do not put off forgetting an overshoot.
    fn refund(&self, contents: &mut Contents, now: Millis, cost: u64) {
        *contents = self.remembered(*contents, now);
        contents.used = contents.used.saturating_sub(cost);
        if contents.used == 0 {
            contents.part = 0;
        }
    }

    fn stamp(&self, contents: &Contents) -> Option<Millis> {
        Some(contents.stamp)
    }

    fn rewind(&self, contents: &mut Contents, now: Millis) {
        contents.stamp = now;
    }

    fn end(&self, contents: &Contents) -> Millis {
        contents.stamp + contents.life * self.window
    }

    fn snapshot(&self, contents: &Contents, _: Millis, _: u64) -> Summary {
        Summary { contents: *contents, total: 0 }
    }

    fn read(&self, summary: &Summary, now: Millis) -> Measure {
        self.measure(&summary.contents, now)
    }

    fn unused_at(&self, summary: &Summary, now: Millis) -> Millis {
        if self.read(summary, now).level == 0 { now } else { self.drains_to(summary.contents, 0) }
    }

    fn fits_at(&self, summary: &Summary, demand: u64) -> Option<Millis> {
        let parts = match self.patience {
            _ if self.rate == 0 => return None,
            Some(patience) => wide_product(self.rate, patience).checked_sub(wide_product(demand - 1, self.window))?,
            None => wide_product(self.size.checked_sub(demand)?, self.window),
        };
        Some(self.drains_to(summary.contents, parts))
    }

    fn retry_at(&self, now: Millis) -> Millis {
        now + self.window
    }

    /// The time that the units ahead of the call take to drain.
    fn delay(&self, summary: &Summary, cost: u64) -> Millis {
        let Some(patience) = self.patience else { return 0 };
        self.time_to_drain(summary.contents, wide_product(cost, self.window)).min(patience)
    }

    fn receipt(&self, summary: &Summary, _: Millis) -> Receipt {
        Receipt { charged_at: summary.contents.stamp, charged_total: summary.total }
    }

    fn deduct(&self, summary: &mut Summary, units: u64) {
        summary.contents.used = summary.contents.used.saturating_sub(units);
    }

    fn write_terms(&self, _: u64, write: &mut impl FnMut(u64)) {
        let while_waiting = self.drained_while_waiting();
        write(self.rate);
        write(self.window);
        write(self.size);
        write(while_waiting.is_some().into());
        let Drained { units, part } = while_waiting.unwrap_or_default();
        write(units);
        write(part);
    }

    fn read_snapshot(&self, _: u64, next: &mut impl FnMut() -> Option<u64>) -> Option<Summary> {
        let contents = Contents { stamp: next()?, used: next()?, part: next()?, life: next()? };
        let is_possible = contents.part < self.window && contents.life <= MAX_WINDOW / self.window;
        is_possible.then_some(Summary { contents, total: next()? })
    }
}
