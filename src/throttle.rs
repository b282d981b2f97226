//! Keeps a message that calls can trigger from flooding the log.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Throttle {
    last: Mutex<Option<Instant>>,
}

impl Throttle {
    const PAUSE: Duration = Duration::from_secs(60);

    /// Whether to log now: the first time, and then once a minute.
    pub fn allows(&self) -> bool {
        let mut last = self.last.lock();
        let due = last.is_none_or(|last| last.elapsed() >= Self::PAUSE);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}

/// Picks the first few events of each second.
#[derive(Debug)]
pub struct Sampler {
    /// The second, times `PER_SECOND`, plus the events picked in it.
    picked: AtomicU64,
}

impl Sampler {
    const PER_SECOND: u64 = 20;

    pub const fn new() -> Self {
        Self { picked: AtomicU64::new(0) }
    }

    pub fn picks(&self, unix_millis: u64) -> bool {
        let first = unix_millis / 1_000 * Self::PER_SECOND;
        // A clock that has stepped back starts afresh.
        let next = |picked: u64| match picked.checked_sub(first) {
            Some(count) if (Self::PER_SECOND..=2 * Self::PER_SECOND).contains(&count) => None,
            Some(..Self::PER_SECOND) => Some(picked + 1),
            _ => Some(first + 1),
        };
        self.picked.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sampler_picks_twenty_a_second_however_the_clock_moves() {
        let sampler = Sampler::new();
        let picked =
            [60_000, 60_999, 61_000, 60_999, 90_000, 5_000].map(|now| (0..50).filter(|_| sampler.picks(now)).count());
        assert_eq!(picked, [20, 0, 20, 0, 20, 20]);
    }
}
