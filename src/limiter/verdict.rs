//! Turns what the store said of each charge into the call's decision.

use std::cmp::Reverse;
use std::time::Duration;

use hashbrown::HashMap;

use super::plan::{Plan, Planned};
use super::report::Usage;
use super::{Decision, LimitStatus, Status, TallyStatus};
use crate::algorithm::{Operation, Reading, admits};
use crate::clock::Millis;
use crate::store::{KeyedCharge, OVERFLOW};

/// What is known of one charge.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Read(Reading),
    /// Refused without a reading, with the wait to advertise.
    Refused(Millis),
    /// Not counted, and in nobody's way.
    Unknown,
}

impl Outcome {
    fn has_room(&self) -> bool {
        match self {
            Self::Read(reading) => reading.room,
            Self::Refused(_) => false,
            Self::Unknown => true,
        }
    }
}

pub fn is_admitted(charges: &[KeyedCharge], outcomes: &[Outcome]) -> bool {
    admits(charges.iter().zip(outcomes).map(|(keyed, outcome)| (keyed.charge.role, outcome.has_room())))
}

pub struct Verdict<'a> {
    plan: &'a Plan<'a>,
    charges: &'a [KeyedCharge],
    outcomes: &'a [Outcome],
    /// Where each repeated counter stands once the call is done.
    last_readings: HashMap<&'a [u8], &'a Reading>,
}

impl<'a> Verdict<'a> {
    pub fn new(plan: &'a Plan<'a>, charges: &'a [KeyedCharge], outcomes: &'a [Outcome]) -> Self {
        let mut last_readings = HashMap::new();
        for (keyed, outcome) in charges.iter().zip(outcomes).filter(|(keyed, _)| keyed.charge.repeated) {
            if let Outcome::Read(reading) = outcome {
                last_readings.insert(keyed.key.as_bytes(), reading);
            }
        }
        Self { plan, charges, outcomes, last_readings }
    }

    pub fn decision(&self) -> Decision {
        let admitted = is_admitted(self.charges, self.outcomes);
        let descriptors = &self.plan.descriptors;
        let statuses: Vec<Status> = descriptors.iter().map(|planned| self.status(planned)).collect();
        let (message, delay) = if admitted {
            let enforced = descriptors.iter().filter(|planned| !planned.is_shadow());
            (
                None,
                enforced.flat_map(|planned| planned.charges.clone()).map(|index| self.delay(index)).max().unwrap_or(0),
            )
        } else {
            // A spent quota is not the reason, if a limit refuses by itself.
            let by_quota = !statuses.iter().any(|status| status.over_limit && !status.quota);
            let mut refusing =
                descriptors.iter().zip(&statuses).filter(|(_, status)| status.over_limit && status.quota == by_quota);
            (refusing.find_map(|(planned, _)| planned.rule?.message.clone()), 0)
        };
        let enforced = descriptors.iter().filter(|planned| !admitted && !planned.is_shadow() && !planned.quota);
        let filled_for = enforced.map(|planned| self.wait_for_filled(planned)).max().unwrap_or_default();
        Decision { admitted, statuses, message, delay: Duration::from_millis(delay), filled_for }
    }

    fn status(&self, planned: &Planned<'_>) -> Status {
        let refuses = planned.charges.clone().any(|index| !self.outcomes[index].has_room());
        let standing = planned.charges.clone().filter(|&index| self.outcomes[index].has_room() != refuses);
        let limits = standing.filter_map(|index| self.limit_status(index));
        let reported = if refuses {
            limits.min_by_key(|(limit, _)| Reverse(limit.reset))
        } else {
            limits.min_by_key(|(limit, _)| limit.remaining)
        };
        let (mut limit, usage) = reported.unzip();
        if let Some(limit) = limit.as_mut().filter(|_| refuses) {
            limit.reset = limit.reset.max(self.wait_for_filled(planned));
        }
        let over_limit = refuses && !planned.is_shadow();
        let passed = planned.ruling().filter(|_| !over_limit && !planned.charges.is_empty());
        Status {
            over_limit,
            unlimited: planned.is_unlimited(),
            limit,
            usage,
            tally: self.tally(planned),
            quota: planned.quota,
            metadata: passed.and_then(|rule| rule.metadata.clone()),
        }
    }

    fn tally(&self, planned: &Planned<'_>) -> Option<Box<TallyStatus>> {
        let (name, last) = (planned.rule?.tally.as_ref()?.name.clone(), planned.charges.clone().next_back()?);
        let tallied = if let Outcome::Read(reading) = &self.outcomes[last] { reading.tally } else { None };
        let value = if tallied.is_some_and(|tallied| tallied.overflowed) {
            OVERFLOW
        } else {
            &self.charges[last].tally.as_ref()?.value
        };
        let (counted, total) = (tallied.is_some_and(|tallied| tallied.moved), tallied.map(|tallied| tallied.total));
        Some(Box::new(TallyStatus { name, value: value.to_owned(), counted, total }))
    }

    fn limit_status(&self, index: usize) -> Option<(LimitStatus, Usage)> {
        let (KeyedCharge { key, charge, .. }, limit) = (&self.charges[index], &self.plan.limits[index]);
        let (usage, remaining, reset) = match &self.outcomes[index] {
            Outcome::Unknown => return None,
            Outcome::Refused(wait) => {
                (Usage { level: limit.requests, capacity: limit.requests, room: false }, 0, *wait)
            }
            Outcome::Read(reading) => {
                let (level, capacity) = reading.measure(&charge.terms);
                let before = level.saturating_sub(if reading.applied { charge.cost } else { 0 });
                let usage = Usage { level: before, capacity, room: reading.room };
                if reading.room {
                    (usage, capacity.saturating_sub(level), reading.until_unused(&charge.terms))
                } else {
                    let last = self.last_readings.get(key.as_bytes()).unwrap_or(&reading);
                    (usage, 0, last.until_room(&charge.terms, charge.demand).max(1))
                }
            }
        };
        let status = LimitStatus {
            requests_per_unit: limit.requests,
            unit: limit.window.unit,
            unit_multiplier: limit.window.multiplier,
            name: limit.name.clone(),
            remaining,
            reset: Duration::from_millis(reset),
        };
        Some((status, usage))
    }

    /// A refused call's recorded cost may fill a limit that had room. The same call must then wait for that one too.
    fn wait_for_filled(&self, planned: &Planned<'_>) -> Duration {
        let wait = |index: usize| {
            let KeyedCharge { key, charge, .. } = &self.charges[index];
            let Outcome::Read(reading) = &self.outcomes[index] else { return None };
            let last = self.last_readings.get(key.as_bytes()).unwrap_or(&reading);
            let (level, capacity) = last.measure(&charge.terms);
            (!planned.refund && level + charge.demand > capacity).then(|| last.until_room(&charge.terms, charge.demand))
        };
        Duration::from_millis(planned.charges.clone().filter_map(wait).max().unwrap_or(0))
    }

    fn delay(&self, index: usize) -> Millis {
        let charge = &self.charges[index].charge;
        match &self.outcomes[index] {
            Outcome::Read(reading) if charge.operation != Operation::Refund => {
                reading.delay(&charge.terms, charge.cost)
            }
            _ => 0,
        }
    }
}
