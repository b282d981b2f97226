//! Token and leaky buckets: units in use drain smoothly at the limit's rate.
//!
//! Fractions of a unit are kept as a remainder over the window's length, so no rate drifts.

use super::{MAX_WINDOW, add_units, narrow, wide_product};
use crate::clock::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BucketTerms {
    /// Units drained per window.
    pub rate: u64,
    pub window: Millis,
    /// Units beyond this are overshoot, forgotten one window after the last charge.
    pub size: u64,
    /// For a leaky bucket, how long this call may wait for the units ahead of it to drain.
    pub patience: Option<Millis>,
}

impl BucketTerms {
    pub fn token(rate: u64, window: Millis, burst: u64) -> Self {
        Self { rate, window, size: if rate == 0 { 0 } else { burst }, patience: None }
    }

    pub fn leaky(rate: u64, window: Millis, max_delay: Millis, patience: Millis) -> Self {
        let longest_queue = narrow(wide_product(rate, max_delay).div_ceil(window.into()) + 1);
        Self { patience: Some(patience.min(max_delay)), ..Self::token(rate, window, longest_queue) }
    }

    /// What drains in `elapsed`: whole units, and a remainder over the window's length.
    pub fn drained_in(&self, elapsed: Millis) -> (u64, u64) {
        let (parts, window) = (wide_product(self.rate, elapsed), u128::from(self.window));
        (narrow(parts / window), (parts % window) as u64)
    }
}

/// It held `used - part / window` units at `stamp`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    /// The time of the last charge.
    pub stamp: Millis,
    pub used: u64,
    pub part: u64,
    /// How many windows the state lasts. Stored, so that a lowered rate cannot outlive the key.
    pub life: u64,
}

impl Bucket {
    fn without_overshoot(self, terms: &BucketTerms) -> Self {
        if self.used > terms.size { Self { used: terms.size, part: 0, ..self } } else { self }
    }

    /// The state at `stamp`, as it counts at `now`.
    fn remembered(self, terms: &BucketTerms, now: Millis) -> Self {
        if now >= self.stamp + terms.window { self.without_overshoot(terms) } else { self }
    }

    /// The state at `now`. Time never runs backwards for a counter.
    fn at(self, terms: &BucketTerms, now: Millis) -> Self {
        let stamp = now.max(self.stamp);
        let empty = Self { stamp, ..Self::default() };
        if now >= self.end(terms) {
            return empty;
        }
        let before = self.remembered(terms, now);
        let (whole, part) = terms.drained_in(stamp - self.stamp);
        let parts = before.part + part;
        match before.used.saturating_sub(whole + parts / terms.window) {
            0 => empty,
            used => Self { stamp, used, part: parts % terms.window, life: self.life },
        }
    }

    pub fn end(self, terms: &BucketTerms) -> Millis {
        self.stamp + self.life * terms.window
    }

    /// The level and capacity. A leaky bucket holds what drains within the call's patience, and the call.
    pub fn measure(self, terms: &BucketTerms, now: Millis) -> (u64, u64) {
        let state = self.at(terms, now);
        let capacity = match terms.patience {
            Some(patience) if terms.rate > 0 => {
                let (whole, part) = terms.drained_in(patience);
                add_units(whole, (part + state.part) / terms.window + 1)
            }
            _ => terms.size,
        };
        (state.used, capacity)
    }

    pub fn charge(&mut self, terms: &BucketTerms, now: Millis, cost: u64) {
        *self = self.at(terms, now);
        self.used = add_units(self.used, cost);
        let windows_to_drain = self.used.min(terms.size).div_ceil(terms.rate.max(1));
        self.life = windows_to_drain.clamp(1, MAX_WINDOW / terms.window);
    }

    /// Leaves the stamp alone, so that refunds do not put off forgetting an overshoot.
    pub fn refund(&mut self, terms: &BucketTerms, now: Millis, cost: u64) {
        *self = self.remembered(terms, now);
        self.used = self.used.saturating_sub(cost);
        if self.used == 0 {
            self.part = 0;
        }
    }

    /// The first moment at which `demand` more units fit, if they ever do.
    pub fn fits_at(self, terms: &BucketTerms, demand: u64) -> Option<Millis> {
        let parts = match terms.patience {
            _ if terms.rate == 0 => None,
            Some(patience) => wide_product(terms.rate, patience).checked_sub(wide_product(demand - 1, terms.window)),
            None => terms.size.checked_sub(demand).map(|room| wide_product(room, terms.window)),
        };
        parts.map(|parts| self.drains_to(terms, parts))
    }

    pub fn empty_at(self, terms: &BucketTerms) -> Millis {
        self.drains_to(terms, 0)
    }

    /// How long after the stamp the units ahead of the last `cost` have drained.
    pub fn wait_ahead_of(self, terms: &BucketTerms, cost: u64) -> Millis {
        self.time_to_drain(terms, wide_product(cost, terms.window))
    }

    fn drains_to(self, terms: &BucketTerms, parts: u128) -> Millis {
        let forgetting = self.without_overshoot(terms).time_to_drain(terms, parts).max(terms.window);
        (self.stamp + self.time_to_drain(terms, parts).min(forgetting)).min(self.end(terms))
    }

    fn time_to_drain(self, terms: &BucketTerms, down_to_parts: u128) -> Millis {
        let excess = wide_product(self.used, terms.window).saturating_sub(u128::from(self.part) + down_to_parts);
        if terms.rate == 0 && excess > 0 { MAX_WINDOW } else { narrow(excess.div_ceil(terms.rate.max(1).into())) }
    }
}
