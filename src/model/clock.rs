//! The one source of wall-clock time for verdicts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

/// Milliseconds: a span, or a moment counted from the Unix epoch.
pub type Millis = u64;

/// In the year 6429. Sums of moments and windows then stay exact, in Lua too.
const LATEST: Millis = 1 << 47;

/// The time that every store decides by. The default is Redis's where there is one, and otherwise the system's.
#[derive(Clone, Debug, Default)]
pub struct Clock(Source);

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    System,
    Manual(Arc<AtomicU64>),
    Settable(Arc<Settable>),
}

/// Once set, it runs on the monotonic clock, so that a step of the system's does not move it.
#[derive(Debug)]
struct Settable {
    origin: Instant,
    /// In microseconds. 0 until it is set.
    time_at_origin: AtomicU64,
}

impl Clock {
    /// A clock for tests that shows whatever `unix_millis` holds.
    pub fn manual(unix_millis: Arc<AtomicU64>) -> Self {
        Self(Source::Manual(unix_millis))
    }

    /// For tests: the clock of a machine that is so far ahead.
    #[doc(hidden)]
    pub fn skewed(millis: i64) -> Self {
        let clock = Self::default().settable();
        clock.shift(millis);
        clock
    }

    /// One that `shift` can move, unless this one is manual.
    pub(crate) fn settable(self) -> Self {
        match self.0 {
            Source::System => {
                Self(Source::Settable(Arc::new(Settable { origin: Instant::now(), time_at_origin: AtomicU64::new(0) })))
            }
            _ => self,
        }
    }

    pub(crate) fn is_settable(&self) -> bool {
        matches!(self.0, Source::Settable(_))
    }

    /// Only one thread may shift it at a time.
    pub(crate) fn shift(&self, millis: i64) {
        if let Source::Settable(clock) = &self.0 {
            let at_origin = match clock.time_at_origin.load(Ordering::Relaxed) {
                0 => system_micros().saturating_sub(clock.micros_since_origin()),
                set => set,
            };
            clock.time_at_origin.store(at_origin.saturating_add_signed(millis * 1_000).max(1), Ordering::Relaxed);
        }
    }

    pub(crate) fn now(&self) -> Millis {
        let millis = match &self.0 {
            Source::System => system_micros() / 1_000,
            Source::Manual(millis) => millis.load(Ordering::SeqCst),
            Source::Settable(clock) => match clock.time_at_origin.load(Ordering::Relaxed) {
                0 => system_micros() / 1_000,
                at_origin => (at_origin + clock.micros_since_origin()) / 1_000,
            },
        };
        millis.min(LATEST)
    }
}

impl Settable {
    fn micros_since_origin(&self) -> u64 {
        self.origin.elapsed().as_micros() as u64
    }
}

fn system_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}
