//! The one set of counters that every view reads.

use std::sync::Arc;

use super::instruments::{Counter, Histogram};
use super::series::Registry;
use crate::limiter::{CallError, Decision};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    Grpc,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    Admitted,
    Refused,
    Invalid,
    NoRules,
    StoreError,
}

impl CallResult {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Admitted, "admitted"),
        (Self::Refused, "refused"),
        (Self::Invalid, "invalid"),
        (Self::NoRules, "no_config"),
        (Self::StoreError, "store_error"),
    ];

    pub fn of(result: &Result<Decision, CallError>) -> Self {
        match result {
            Ok(decision) if decision.admitted => Self::Admitted,
            Ok(_) => Self::Refused,
            Err(CallError::Invalid(_)) => Self::Invalid,
            Err(CallError::NoRules) => Self::NoRules,
            Err(CallError::Store(_)) => Self::StoreError,
        }
    }
}

#[derive(Debug)]
pub struct Metrics {
    pub series: Registry,
    /// By `CallResult`.
    pub calls: [Counter; 5],
    /// By `Interface`.
    pub call_durations: [Histogram; 2],
    pub store_duration: Histogram,
    pub run_size: Histogram,
    pub shadowed_calls: Counter,
    pub ignored_refunds: Counter,
    pub absorbed_calls: Counter,
    pub unreadable_values: Counter,
    pub evictions: Arc<Counter>,
    pub store_failures: Counter,
    pub tally_overflows: Counter,
}

impl Metrics {
    pub fn new(max_value_series: usize) -> Self {
        Self {
            series: Registry::new(max_value_series),
            calls: Default::default(),
            call_durations: [Histogram::of_durations(), Histogram::of_durations()],
            store_duration: Histogram::of_durations(),
            run_size: Histogram::of_sizes(),
            shadowed_calls: Counter::default(),
            ignored_refunds: Counter::default(),
            absorbed_calls: Counter::default(),
            unreadable_values: Counter::default(),
            evictions: Arc::default(),
            store_failures: Counter::default(),
            tally_overflows: Counter::default(),
        }
    }

    pub fn calls_with(&self, result: CallResult) -> u64 {
        self.calls[result as usize].get()
    }
}
