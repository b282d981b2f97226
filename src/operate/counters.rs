//! Reads and resets one subject's counters. Neither counts as a call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::explain::{CountedLimit, counted_limits};
use crate::decide::{Bill, Plan, Planner};
use crate::limiter::Engine;
use crate::model::rules::Asker;
use crate::model::{MAX_UNITS, Override, Rules, StoreError, Subject, Unit};

/// The windows of Envoy's overrides, whose counters no rule tells of.
const OVERRIDE_UNITS: [Unit; 6] = [Unit::Second, Unit::Minute, Unit::Hour, Unit::Day, Unit::Month, Unit::Year];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CounterView {
    #[serde(flatten)]
    pub counted: CountedLimit,
    pub used: u64,
    /// What the counter can hold. For a bucket that may be more than `requests_per_unit`.
    #[serde(default)]
    pub capacity: u64,
    /// At most `requests_per_unit`, as in a reply.
    pub remaining: u64,
    /// If nothing remains, the time until something does. Otherwise the time until it is unused.
    pub reset_ms: u64,
}

pub async fn read(
    engine: &Engine,
    rules: &Rules,
    subject: &Subject,
    imposed: Option<Override>,
) -> Result<Vec<CounterView>, StoreError> {
    let (plan, bill) = plan_refund(engine, rules, subject, imposed, 0);
    let readings = engine.operate(bill.clone()).await?;
    let mut views = Vec::new();
    for ((counted, charge), reading) in counted_limits(&plan, &bill).zip(&bill.charges).zip(&readings.charges) {
        let measure = reading.measure(&charge.terms).ok_or(StoreError::Refused)?;
        let (remaining, reset_ms) = reading.remaining_and_reset(&charge.terms, counted.limit.requests_per_unit);
        views.push(CounterView { counted, used: measure.level, capacity: measure.capacity, remaining, reset_ms });
    }
    Ok(views)
}

/// Returns how many counters were in use.
pub async fn reset(
    engine: &Engine,
    rules: &Rules,
    subject: &Subject,
    imposed: Option<Override>,
) -> Result<usize, StoreError> {
    let overrides = OVERRIDE_UNITS.map(|unit| Some(Override { requests_per_unit: 1, unit, unit_multiplier: 1 }));
    let mut charges = Vec::new();
    for imposed in [None, imposed].into_iter().chain(overrides) {
        let (_, bill) = plan_refund(engine, rules, subject, imposed, MAX_UNITS);
        charges.extend(bill.charges);
    }
    charges.sort_by(|a, b| a.key.as_bytes().cmp(b.key.as_bytes()));
    charges.dedup_by(|a, b| a.key == b.key);
    let readings = engine.operate(Bill { charges, ..Bill::default() }).await?;
    Ok(readings.charges.iter().filter(|reading| reading.applied).count())
}

/// A refund, which changes nothing at 0, on the counters that the subject has when it is neither blocked nor exempt.
fn plan_refund<'r>(
    engine: &Engine,
    rules: &'r Rules,
    subject: &Subject,
    imposed: Option<Override>,
    units: u64,
) -> (Plan<'r>, Bill) {
    let mut request = subject.request(imposed);
    request.cost = Some(units);
    request.descriptors[0].refund = true;
    Planner { counters_only: true, ..engine.planner(rules, Asker::Operator) }.plan(&request)
}
