//! Keeps this replica's clock on Redis's time, so that all replicas count by one clock.
//!
//! The probe reads it. In a cluster, only the node that holds the probe's key answers.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::model::{Clock, Millis};

/// How often it is read. Clocks drift apart by well under a millisecond in that time.
pub const PERIOD: Duration = Duration::from_secs(10);

/// Redis versions differ by a millisecond on when a key has expired.
const PRECISION: Millis = 1;

const NOTABLE_SHIFT: i64 = 1_000;

pub struct TimeKeeper {
    clock: Clock,
    last_set: Mutex<Option<Instant>>,
}

impl TimeKeeper {
    /// `None` for a clock that cannot be set.
    pub fn new(clock: &Clock) -> Option<Self> {
        clock.is_settable().then(|| Self { clock: clock.clone(), last_set: Mutex::default() })
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        self.last_set.lock().is_none_or(|last_set| last_set.elapsed() >= age)
    }

    /// Redis's clock showed `time` at some moment since `asked_at`. The clock moves as little as makes that true,
    /// so a slow answer never moves it wrongly.
    pub fn set(&self, time: Millis, asked_at: Instant) {
        let mut last_set = self.last_set.lock();
        let latest = self.clock.now() + PRECISION;
        let earliest = latest.saturating_sub(asked_at.elapsed().as_millis() as Millis + 1 + 2 * PRECISION);
        let shift = time as i64 - time.clamp(earliest, latest) as i64;
        self.clock.shift(shift);
        *last_set = Some(Instant::now());
        if shift.abs() >= NOTABLE_SHIFT {
            let side = if shift > 0 { "behind" } else { "ahead of" };
            warn!("this replica's clock was {:.1} s {side} Redis's, which limits follow", shift.abs() as f64 / 1_000.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_clock_moves_only_as_far_as_an_answer_proves() {
        for (redis_ahead_by, round_trip, shift) in
            [(60_000, 0, 60_000), (-60_000, 0, -60_000), (-60_000, 90_000, 0), (-60_000, 20_000, -40_000)]
        {
            let clock = Clock::default().settable();
            let asked_at = Instant::now();
            tokio::time::advance(Duration::from_millis(round_trip)).await;
            TimeKeeper::new(&clock).unwrap().set(clock.now().strict_add_signed(redis_ahead_by), asked_at);
            let moved = clock.now() as i64 - Clock::default().now() as i64;
            assert!((moved - shift).abs() < 5_000, "{moved} for {shift}");
        }
    }
}
