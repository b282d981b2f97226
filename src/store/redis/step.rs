//! A run's charges as the script reads them.

use serde::Serialize;

use crate::algorithm::{Charge, Operation, Reading, Role, Snapshot, Terms};
use crate::clock::Millis;

/// What an undo must know of the charge that it takes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Receipt {
    charged_at: Millis,
    charged_total: u64,
}

impl From<&Reading> for Receipt {
    fn from(reading: &Reading) -> Self {
        let (charged_at, charged_total) = match reading.state {
            Snapshot::FixedWindow(_) => (reading.now, 0),
            Snapshot::SlidingWindow(state) => (state.stamp, 0),
            Snapshot::SlidingLog(log) => (log.stamp, 0),
            Snapshot::Bucket { bucket, total } => (bucket.stamp, total),
        };
        Self { charged_at, charged_total }
    }
}

/// A charge as the script reads it. Absent fields cost Redis nothing to parse.
#[derive(Serialize)]
pub struct Step {
    algorithm: &'static str,
    operation: StepOperation,
    role: Role,
    cost: u64,
    need: u64,
    limit: u64,
    window: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    demand: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_units: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_part: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    repeated: bool,
    #[serde(flatten)]
    receipt: Option<Receipt>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum StepOperation {
    Undo,
    #[serde(untagged)]
    Charge(Operation),
}

impl Step {
    pub fn new(charge: &Charge, receipt: Option<Receipt>) -> Self {
        let (algorithm, limit, window, bucket) = match charge.terms {
            Terms::FixedWindow { limit, end } => ("fixed_window", limit, end, None),
            Terms::SlidingWindow { limit, window } => ("sliding_window", limit, window, None),
            Terms::SlidingLog { limit, window } => ("sliding_log", limit, window, None),
            Terms::Bucket(bucket) => ("bucket", bucket.rate, bucket.window, Some(bucket)),
        };
        let wait = bucket.filter(|bucket| bucket.rate > 0).and_then(|bucket| Some(bucket.drained_in(bucket.patience?)));
        Self {
            algorithm,
            operation: if receipt.is_some() { StepOperation::Undo } else { StepOperation::Charge(charge.operation) },
            role: charge.role,
            cost: charge.cost,
            need: charge.terms.room_needed(charge.cost),
            limit,
            window,
            demand: matches!(charge.terms, Terms::SlidingLog { .. }).then_some(charge.demand),
            size: bucket.map(|bucket| bucket.size),
            wait_units: wait.map(|(units, _)| units),
            wait_part: wait.map(|(_, part)| part),
            repeated: charge.repeated,
            receipt,
        }
    }
}

/// `TallyMove` in `lua/tally.lua` describes the fields.
#[derive(Serialize)]
pub struct TallyStep<'a> {
    pub at: usize,
    pub span: usize,
    pub totals: usize,
    pub changed: usize,
    pub value: &'a str,
    pub max_values: u64,
}
