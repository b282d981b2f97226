//! What the stores count about their own work.

use std::sync::Arc;

use tracing::warn;

use super::Job;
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
    loss_reports: Throttle,
    /// Each change that is still to be made holds a clone.
    pub(super) unsettled: Arc<()>,
}

impl StoreMeters {
    /// How many calls have a recorded cost, a refund or an undo that is still to be made.
    pub fn unsettled_calls(&self) -> usize {
        Arc::strong_count(&self.unsettled) - 1
    }

    pub(super) fn note_lost(&self, job: &Job) {
        if !job.is_unconditional() {
            return;
        }
        let changes = job.part.charges(job.bill()).filter(|(_, charge)| charge.is_unconditional()).count();
        self.lost_changes.inc_by(changes.max(1) as u64);
        if self.loss_reports.allows() {
            warn!(
                "giving up recorded costs, refunds or undos that Redis did not take; see weir_store_lost_changes_total"
            );
        }
    }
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
            loss_reports: Throttle::default(),
            unsettled: Arc::default(),
        }
    }
}
