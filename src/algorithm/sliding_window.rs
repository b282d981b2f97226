//! This window's count plus the share of the last one still in view.

use super::{add_units, narrow, wide_product};
use crate::clock::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlidingWindow {
    /// The time of the last change. `current` counts the window that holds it.
    pub stamp: Millis,
    pub current: u64,
    pub previous: u64,
}

impl SlidingWindow {
    /// The state at `now`. Time never runs backwards for a counter.
    fn at(self, window: Millis, now: Millis) -> Self {
        let stamp = now.max(self.stamp);
        match stamp / window - self.stamp / window {
            0 => Self { stamp, ..self },
            1 => Self { stamp, current: 0, previous: self.current },
            _ => Self { stamp, current: 0, previous: 0 },
        }
    }

    /// How much of the previous window is still in view, in milliseconds.
    fn overlap(self, window: Millis) -> Millis {
        window - self.stamp % window
    }

    /// Rounded up, so that a fraction of a unit is never given away.
    fn previous_in_view(self, window: Millis) -> u64 {
        narrow(wide_product(self.previous, self.overlap(window)).div_ceil(window.into()))
    }

    pub fn level(self, window: Millis, now: Millis) -> u64 {
        let state = self.at(window, now);
        add_units(state.current, state.previous_in_view(window))
    }

    pub fn charge(&mut self, window: Millis, now: Millis, cost: u64) {
        *self = self.at(window, now);
        self.current = add_units(self.current, cost);
    }

    /// Lowers the level by `cost`, taking from the current window first.
    pub fn refund(&mut self, window: Millis, now: Millis, cost: u64) {
        *self = self.at(window, now);
        if cost > self.current {
            let in_view = self.previous_in_view(window).saturating_sub(cost - self.current);
            self.previous = narrow(wide_product(in_view, window) / u128::from(self.overlap(window)));
        }
        self.current = self.current.saturating_sub(cost);
    }

    /// The first moment at which the level is at most `level`.
    pub fn falls_to(self, level: u64, window: Millis) -> Millis {
        let end = self.stamp + self.overlap(window);
        let (fading, allowed, gone) = match level.checked_sub(self.current) {
            Some(allowed) => (self.previous, allowed, end),
            None => (self.current, level, end + window),
        };
        if fading <= allowed {
            return 0;
        }
        gone - narrow(wide_product(allowed, window) / u128::from(fading))
    }
}
