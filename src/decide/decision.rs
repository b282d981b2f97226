//! Turns a call's plan and readings into what the caller is told.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::reading::Wait;
use super::{Bill, OVERFLOW, Plan, Planned, Reading, Readings, Treatment};
use crate::model::{Decision, LimitStatus, Millis, Status, TallyStatus, Unit, Usage};

/// What a block with no end advertises.
const BLOCKED_WAIT: Wait = Wait { in_vain: true, millis: Unit::Minute.length() };

pub fn decision(plan: &Plan<'_>, bill: &Bill, readings: &Readings) -> Decision {
    let call = Call::new(plan, bill, readings);
    let mut statuses: Vec<Status> = plan.descriptors.iter().map(|planned| call.status(planned)).collect();
    call.mark_spent_groups(&mut statuses);
    if bill.is_admitted(readings) {
        let delay = Duration::from_millis(call.delay());
        Decision { admitted: true, statuses, message: None, delay, wait: Duration::ZERO }
    } else {
        let message = call.message(&statuses);
        let wait = Duration::from_millis(call.wait());
        Decision { admitted: false, statuses, message, delay: Duration::ZERO, wait }
    }
}

struct Call<'a, 'r> {
    plan: &'a Plan<'r>,
    bill: &'a Bill,
    readings: &'a Readings,
    /// Where each repeated counter stands once the call is done.
    last_readings: HashMap<&'a [u8], &'a Reading>,
}

impl<'a, 'r> Call<'a, 'r> {
    fn new(plan: &'a Plan<'r>, bill: &'a Bill, readings: &'a Readings) -> Self {
        let mut last_readings = HashMap::new();
        for (charge, reading) in bill.charges.iter().zip(&readings.charges) {
            if charge.repeated && reading.snapshot.is_some() {
                last_readings.insert(charge.key.as_bytes(), reading);
            }
        }
        Self { plan, bill, readings, last_readings }
    }

    fn status(&self, planned: &Planned<'_>) -> Status {
        let mut status = Status {
            tally: self.tally(planned),
            quota: planned.quota_group.is_some(),
            quota_group_passes: planned.quota_group.is_some(),
            ..Status::default()
        };
        match planned.treatment {
            Treatment::Unmatched => {}
            Treatment::Unlimited | Treatment::Exempt => status.unlimited = true,
            Treatment::Blocked { until } => {
                status.over_limit = !planned.refund;
                status.limit = Some(nothing_allowed(self.blocked_wait(until)));
                status.usage = Some(Usage { level: 0, capacity: 0, room: false });
            }
            Treatment::Limited => self.describe_limits(planned, &mut status),
        }
        // An exempt quota passes like any other, so a gateway that routes by metadata must see it.
        let is_counted = planned.treatment == Treatment::Limited;
        if !status.over_limit && (is_counted || (planned.treatment == Treatment::Exempt && status.quota)) {
            status.metadata = planned.rule_in_force().and_then(|rule| rule.metadata.clone());
        }
        status
    }

    /// Shows the refusing limit with the longest wait, else the one with least remaining.
    fn describe_limits(&self, planned: &Planned<'_>, status: &mut Status) {
        let shown = self.plan.shown(planned);
        let hidden = shown.end..planned.charges.end;
        let described = if let Some(refusing) = self.longest_refusing(shown.clone()) {
            status.over_limit = !planned.shadow;
            // A recorded cost may have filled a limit that had room, and the same call must wait for that one too.
            let reset = shown.map(|index| self.wait_for(index).millis).max().unwrap_or(0);
            status.limit = Some(self.limit_status(refusing, 0, reset));
            Some(refusing)
        } else {
            let answered = shown.filter(|&index| self.readings.charges[index].snapshot.is_some());
            let figures = answered.map(|index| (index, self.remaining_and_reset(index)));
            // One more unit fits only once it fits every limit that is full.
            let tightest =
                figures.min_by_key(|&(_, (remaining, reset))| (remaining, Reverse(reset * u64::from(remaining == 0))));
            status.limit = tightest.map(|(index, (remaining, reset))| self.limit_status(index, remaining, reset));
            let tightest = tightest.map(|(index, _)| index);
            self.longest_refusing(hidden.clone()).or(tightest).or(hidden.min())
        };
        status.usage = described.and_then(|index| self.usage(index));
    }

    fn longest_refusing(&self, charges: Range<usize>) -> Option<usize> {
        let refusing = charges.filter(|&index| !self.readings.charges[index].room);
        refusing.min_by_key(|&index| Reverse(self.wait_for(index).millis))
    }

    fn remaining_and_reset(&self, index: usize) -> (u64, Millis) {
        let terms = &self.bill.charges[index].terms;
        match self.readings.charges[index].remaining_and_reset(terms, self.plan.limits[index].requests) {
            (0, millis) => (0, self.unless_it_lapses(index, Wait { in_vain: false, millis }).millis),
            figures => figures,
        }
    }

    fn limit_status(&self, index: usize, remaining: u64, reset: Millis) -> LimitStatus {
        let limit = &self.plan.limits[index];
        LimitStatus {
            requests_per_unit: limit.requests,
            unit: limit.window.unit,
            unit_multiplier: limit.window.multiplier,
            name: limit.name.clone(),
            remaining,
            reset: Duration::from_millis(reset),
        }
    }

    fn usage(&self, index: usize) -> Option<Usage> {
        let charge = &self.bill.charges[index];
        let reading = &self.readings.charges[index];
        let Some(measure) = reading.measure(&charge.terms) else {
            let limit = self.plan.limits[index].requests;
            return (!reading.room).then_some(Usage { level: limit, capacity: limit, room: false });
        };
        let charged = if reading.applied { charge.cost } else { 0 };
        Some(Usage { level: measure.level.saturating_sub(charged), capacity: measure.capacity, room: reading.room })
    }

    fn tally(&self, planned: &Planned<'_>) -> Option<Box<TallyStatus>> {
        let index = planned.tally_move?;
        let total = self.readings.totals[index];
        let overflowed = total.is_some_and(|total| total.overflowed);
        Some(Box::new(TallyStatus {
            name: planned.rule?.tally.as_ref()?.name.clone(),
            value: if overflowed { OVERFLOW } else { &self.bill.tally_moves[index].value }.to_owned(),
            counted: total.is_some_and(|total| total.moved),
            total: total.map(|total| total.units),
        }))
    }

    /// The members of a spent quota group add no metadata, even those that had room.
    fn mark_spent_groups(&self, statuses: &mut [Status]) {
        let groups = self.plan.descriptors.iter().map(|planned| planned.quota_group);
        let over = groups.clone().zip(&*statuses).filter(|(_, status)| status.over_limit);
        let mut spent: Vec<u16> = over.filter_map(|(group, _)| group).collect();
        spent.sort_unstable();
        for (group, status) in groups.zip(statuses) {
            if group.is_some_and(|group| spent.binary_search(&group).is_ok()) {
                status.quota_group_passes = false;
                status.metadata = None;
            }
        }
    }

    fn delay(&self) -> Millis {
        let delay = |index: usize| {
            let charge = &self.bill.charges[index];
            let reading = &self.readings.charges[index];
            let snapshot = reading.snapshot.as_ref().filter(|_| reading.room && reading.applied)?;
            Some(charge.terms.delay(snapshot, charge.cost))
        };
        self.plan.holding().filter_map(delay).max().unwrap_or(0)
    }

    fn message(&self, statuses: &[Status]) -> Option<Arc<str>> {
        // A spent quota is not the reason, if a limit refuses by itself.
        let by_quotas = !statuses.iter().any(|status| status.over_limit && !status.quota);
        let descriptors = self.plan.descriptors.iter().zip(statuses);
        let mut refusing = descriptors.filter(|(_, status)| status.over_limit && status.quota == by_quotas);
        refusing.find_map(|(planned, _)| {
            let of_rule = planned.rule.and_then(|rule| rule.message.as_ref());
            let with_message = self.plan.binding(planned).filter_map(|index| {
                let message = self.plan.limits[index].message.as_ref().or(of_rule)?;
                (!self.readings.charges[index].room).then_some((index, message))
            });
            let longest = with_message.min_by_key(|&(index, _)| Reverse(self.wait_for(index).millis));
            longest.map(|(_, message)| message).or(of_rule).cloned()
        })
    }

    /// The wait after which the same call passes: every ordinary limit has room, and so has one quota group.
    fn wait(&self) -> Millis {
        let mut ordinary = 0;
        let mut by_group: HashMap<u16, Wait> = HashMap::new();
        for planned in &self.plan.descriptors {
            let waits = self.plan.binding(planned).map(|index| self.wait_for(index));
            let wait = match planned.treatment {
                Treatment::Blocked { until } if !planned.refund => self.blocked_wait(until),
                _ => waits.fold(Wait::default(), longer),
            };
            match planned.quota_group {
                Some(group) => {
                    let of_group = by_group.entry(group).or_default();
                    *of_group = longer(*of_group, wait);
                }
                None => ordinary = ordinary.max(wait.millis),
            }
        }
        // Its counter was not asked, so it may well pass once its block ends.
        if self.plan.descriptors.iter().any(|planned| planned.is_blocked_quota && !planned.refund) {
            return ordinary;
        }
        ordinary.max(by_group.into_values().min().unwrap_or_default().millis)
    }

    /// How long the same call would find no room on one counter.
    fn wait_for(&self, index: usize) -> Wait {
        let charge = &self.bill.charges[index];
        let own = &self.readings.charges[index];
        let last = self.last_readings.get(charge.key.as_bytes()).copied().unwrap_or(own);
        let is_full = || last.measure(&charge.terms).is_some_and(|measure| measure.remaining() < charge.demand);
        if own.room && !is_full() {
            return Wait::default();
        }
        self.unless_it_lapses(index, last.until_room(&charge.terms, charge.demand))
    }

    /// Nobody should wait for a limit past the end of the exception that made it.
    fn unless_it_lapses(&self, index: usize, wait: Wait) -> Wait {
        let Ok(place) = self.plan.lapses.binary_search_by_key(&index, |&(index, _)| index) else { return wait };
        let millis = self.plan.lapses[place].1 - self.plan.now;
        if millis < wait.millis { Wait { in_vain: false, millis } } else { wait }
    }

    fn blocked_wait(&self, until: Option<Millis>) -> Wait {
        until.map_or(BLOCKED_WAIT, |until| Wait { in_vain: false, millis: until - self.plan.now })
    }
}

/// The wait for both.
fn longer(a: Wait, b: Wait) -> Wait {
    Wait { in_vain: a.in_vain || b.in_vain, millis: a.millis.max(b.millis) }
}

/// Envoy's headers describe the status with least remaining, and skip one that has no limit.
fn nothing_allowed(wait: Wait) -> LimitStatus {
    LimitStatus {
        requests_per_unit: 0,
        unit: Unit::Minute,
        unit_multiplier: 1,
        name: None,
        remaining: 0,
        reset: Duration::from_millis(wait.millis),
    }
}
