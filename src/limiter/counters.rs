//! Reads and resets one subject's counters, for operators. Neither counts as a call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::explain::CountedLimit;
use super::plan::{Plan, Planner};
use super::subject::Subject;
use super::{CallError, Limiter, Override};
use crate::algorithm::{MAX_UNITS, Reading, Unit};
use crate::store::{Answer, KeyedCharge};

/// The windows of Envoy's overrides, whose counters no rule tells of.
const OVERRIDE_UNITS: [Unit; 6] = [Unit::Second, Unit::Minute, Unit::Hour, Unit::Day, Unit::Month, Unit::Year];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CounterView {
    #[serde(flatten)]
    pub counted: CountedLimit,
    pub used: u64,
    pub remaining: u64,
    /// If nothing remains, the time until something does. Otherwise the time until it is unused.
    pub reset_ms: u64,
}

impl Limiter {
    pub(crate) async fn counters(
        &self,
        subject: &Subject,
        imposed: Option<Override>,
    ) -> Result<Vec<CounterView>, CallError> {
        let rules = self.rules().ok_or(CallError::NoRules)?;
        let plan = self.shared.planner(&rules, self.shared.clock.now()).plan_counters(subject, 0, imposed);
        let readings = self.apply(plan.charges.clone()).await?;
        let view = |((counted, keyed), reading): ((CountedLimit, &KeyedCharge), Reading)| {
            let terms = &keyed.charge.terms;
            let (used, capacity) = reading.measure(terms);
            let reset_ms = if used < capacity { reading.until_unused(terms) } else { reading.until_room(terms, 1) };
            CounterView { counted, used, remaining: capacity.saturating_sub(used), reset_ms }
        };
        Ok(plan.counted_limits().into_iter().zip(&plan.charges).zip(readings).map(view).collect())
    }

    /// Returns how many counters were in use.
    pub(crate) async fn reset(&self, subject: &Subject, imposed: Option<Override>) -> Result<usize, CallError> {
        let (rules, now) = (self.rules().ok_or(CallError::NoRules)?, self.shared.clock.now());
        let planner = self.shared.planner(&rules, now);
        let overrides = OVERRIDE_UNITS.map(|unit| Some(Override { requests_per_unit: 1, unit, unit_multiplier: 1 }));
        let plans = [None, imposed]
            .into_iter()
            .chain(overrides)
            .map(|imposed| planner.plan_counters(subject, MAX_UNITS, imposed));
        let mut charges: Vec<_> = plans.flat_map(|plan| plan.charges).collect();
        charges.sort_by(|a, b| a.key.as_bytes().cmp(b.key.as_bytes()));
        charges.dedup_by(|a, b| a.key == b.key);
        Ok(self.apply(charges).await?.iter().filter(|reading| reading.applied).count())
    }

    async fn apply(&self, charges: Vec<KeyedCharge>) -> Result<Vec<Reading>, CallError> {
        // Beside a remote store, this clears what `on_store_failure: local` has counted.
        let embedded = self.shared.memory.charge(&charges, self.shared.clock.now(), false);
        let Some(remote) = self.remote().filter(|_| !charges.is_empty()) else { return Ok(embedded) };
        let charges = charges.into();
        let answer = remote.charge(&charges, Instant::now(), None).await;
        self.shared.floods.void_refunded(&charges);
        match answer {
            Answer::Whole(readings) => Ok(readings),
            Answer::Partial(_, error) => Err(error.into()),
        }
    }
}

impl<'r> Planner<'r, '_> {
    /// A refund, which changes nothing at 0, on the counters that the subject has when it is neither blocked nor exempt.
    fn plan_counters(&self, subject: &Subject, refund: u64, imposed: Option<Override>) -> Plan<'r> {
        Planner { for_operator: true, ..*self }.plan(&subject.request(refund, true, imposed))
    }
}
