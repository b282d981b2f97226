//! Keeps a message that calls can trigger from flooding the log.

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
