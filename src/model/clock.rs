//! The one source of wall-clock time for verdicts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds: a span, or a moment counted from the Unix epoch.
pub type Millis = u64;

/// In the year 6429. Sums of moments and windows then stay exact, in Lua too.
const LATEST: Millis = 1 << 47;

/// The time that every store decides by. The default is the system's.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    /// A clock for tests that shows whatever `unix_millis` holds.
    pub fn manual(unix_millis: Arc<AtomicU64>) -> Self {
        Self(Some(unix_millis))
    }

    pub(crate) fn now(&self) -> Millis {
        match &self.0 {
            Some(manual) => manual.load(Ordering::SeqCst).min(LATEST),
            None => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis),
        }
    }
}
