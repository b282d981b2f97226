//! The one set of counters that every view reads.

use std::sync::Arc;
use std::time::Duration;

use super::counts::Calls;
use super::series::Registry;
use crate::instruments::{Counter, Histogram};
use crate::limiter::EngineMeters;
use crate::model::{CallError, Decision};
use crate::throttle::Throttle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    Grpc,
    Json,
}

#[derive(Clone, Debug)]
pub struct StatisticsOptions {
    /// The share of a limit above which it counts as near.
    pub near_limit_ratio: f32,
    /// How many statistics may be named after request values. At 0 there are none.
    pub max_value_series: usize,
    /// Whether dots in request values become `_` in those names.
    pub replace_dots: bool,
}

#[derive(Debug)]
pub struct Metrics {
    pub options: StatisticsOptions,
    pub engine: Arc<EngineMeters>,
    pub series: Registry,
    pub calls: Calls,
    pub grpc_durations: Histogram,
    pub json_durations: Histogram,
    pub shed_calls: Counter,
    pub shed_reports: Throttle,
    pub ignored_refunds: Counter,
    pub tally_overflows: Counter,
    pub config_loads: Counter,
    pub config_rejections: Counter,
}

impl Default for StatisticsOptions {
    fn default() -> Self {
        Self { near_limit_ratio: 0.8, max_value_series: 0, replace_dots: false }
    }
}

impl Metrics {
    pub fn new(options: StatisticsOptions, engine: Arc<EngineMeters>) -> Self {
        Self {
            series: Registry::new(options.max_value_series),
            options,
            engine,
            calls: Calls::default(),
            grpc_durations: Histogram::of_durations(),
            json_durations: Histogram::of_durations(),
            shed_calls: Counter::default(),
            shed_reports: Throttle::default(),
            ignored_refunds: Counter::default(),
            tally_overflows: Counter::default(),
            config_loads: Counter::default(),
            config_rejections: Counter::default(),
        }
    }

    pub fn count_call(&self, interface: Interface, result: Result<&Decision, CallError>, duration: Duration) {
        let durations = match interface {
            Interface::Grpc => &self.grpc_durations,
            Interface::Json => &self.json_durations,
        };
        durations.observe_duration(duration);
        let calls = match result {
            Ok(decision) if decision.admitted => &self.calls.admitted,
            Ok(_) => &self.calls.refused,
            Err(CallError::Invalid(_)) => &self.calls.invalid,
            Err(CallError::NoRules) => &self.calls.no_rules,
            Err(CallError::Store(_)) => &self.calls.store_error,
        };
        calls.inc();
    }
}
