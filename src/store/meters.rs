//! What the stores count about their own work.

use crate::instruments::{Counter, Histogram};
use crate::throttle::Throttle;

#[derive(Debug)]
pub struct StoreMeters {
    /// From sending commands to their replies.
    pub duration: Histogram,
    /// Calls that shared one script run.
    pub run_size: Histogram,
    pub unreadable_values: Counter,
    pub evictions: Counter,
    /// Calls whose caller's deadline was too near for the store to answer in time.
    pub late_calls: Counter,
    pub(super) lateness_reports: Throttle,
    /// Recorded costs, refunds and undos that never reached the store.
    pub lost_changes: Counter,
}

impl Default for StoreMeters {
    fn default() -> Self {
        Self {
            duration: Histogram::of_durations(),
            run_size: Histogram::of_sizes(),
            unreadable_values: Counter::default(),
            evictions: Counter::default(),
            late_calls: Counter::default(),
            lateness_reports: Throttle::default(),
            lost_changes: Counter::default(),
        }
    }
}
