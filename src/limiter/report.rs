//! Counts what became of each descriptor of a call.

use smallvec::SmallVec;

use super::plan::{Plan, Planned};
use super::sightings::{Grouping, Sightings};
use super::{Descriptor, Request, Status};
use crate::clock::Millis;
use crate::rules::{Domain, Selector};
use crate::store::OVERFLOW;
use crate::telemetry::{DomainSeries, Hit, Metrics, Ruling, Series};

/// Where the counter behind a status stood before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub level: u64,
    pub capacity: u64,
    pub room: bool,
}

/// How statistics are kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatisticsOptions {
    /// The share of a limit above which it counts as near.
    pub near_limit_ratio: f32,
    /// How many statistics may be named after request values. At 0 there are none.
    pub max_value_series: usize,
    /// Whether dots in request values become `_` in those names.
    pub replace_dots: bool,
}

impl Default for StatisticsOptions {
    fn default() -> Self {
        Self { near_limit_ratio: 0.8, max_value_series: 0, replace_dots: false }
    }
}

type Name = SmallVec<[u8; 128]>;

pub struct Reporter<'a> {
    pub metrics: &'a Metrics,
    pub sightings: &'a Sightings,
    pub now: Millis,
    pub options: &'a StatisticsOptions,
    pub request: &'a Request,
}

impl Reporter<'_> {
    /// `statuses` is empty if the call failed.
    pub fn count(&self, plan: &Plan<'_>, statuses: &[Status]) {
        let Some((domain, domain_series)) = plan.domain.and_then(|domain| Some((domain, domain.series.get()?))) else {
            return self.count_unknown_domain();
        };
        for (index, (descriptor, planned)) in self.request.descriptors.iter().zip(&plan.descriptors).enumerate() {
            let series = match planned.ruling().and_then(|rule| rule.series.get()) {
                Some(series) => series,
                None if planned.overridden || planned.excepted.is_some() => &domain_series.overrides,
                None => {
                    domain_series.unmatched.inc();
                    self.sightings.unmatched.see(&self.request.domain, &descriptor.entries, Grouping::Keys, self.now);
                    continue;
                }
            };
            if statuses
                .get(index)
                .and_then(|status| status.tally.as_ref())
                .is_some_and(|tally| tally.counted && tally.value == OVERFLOW)
            {
                self.metrics.tally_overflows.inc();
            }
            let usage = statuses.get(index).and_then(|status| status.usage);
            let (ruling, hits) = self.judge(planned, usage, self.request.cost_of(descriptor));
            self.sightings.busiest.see(&self.request.domain, &descriptor.entries, Grouping::Subject, self.now);
            if ruling == Ruling::Over {
                self.sightings.refused.see(&self.request.domain, &descriptor.entries, Grouping::Subject, self.now);
            }
            series.rulings[ruling as usize].inc();
            let add_hits =
                |series: &Series| series.hits.iter().zip(hits).for_each(|(counter, count)| counter.inc_by(count));
            add_hits(series);
            if let Some(by_value) =
                self.metrics.series.by_value.as_ref().filter(|_| series.names_values && hits != [0; 6])
            {
                by_value.add(&self.name_with_values(domain, descriptor, planned), &domain_series.overflow, add_hits);
            }
        }
    }

    fn count_unknown_domain(&self) {
        let DomainSeries { unmatched, overflow, .. } = &self.metrics.series.unknown_domains;
        let count = self.request.descriptors.len() as u64;
        unmatched.inc_by(count);
        for descriptor in &self.request.descriptors {
            self.sightings.unmatched.see(&self.request.domain, &descriptor.entries, Grouping::Keys, self.now);
        }
        if let Some(by_value) = &self.metrics.series.by_value {
            by_value
                .add(&self.request.domain, overflow, |series| series.hits[Hit::DomainNotFound as usize].inc_by(count));
        }
    }

    /// The hits follow envoyproxy/ratelimit: a cost that crosses the near threshold or the limit is split there.
    fn judge(&self, planned: &Planned<'_>, usage: Option<Usage>, cost: u64) -> (Ruling, [u64; 6]) {
        let mut hits = [0; 6];
        if planned.charges.is_empty() {
            return (if planned.is_unlimited() { Ruling::Within } else { Ruling::Uncounted }, hits);
        }
        if planned.refund {
            hits[Hit::Negative as usize] = cost;
            return (Ruling::Refunded, hits);
        }
        hits[Hit::Total as usize] = cost;
        let Some(Usage { level, capacity, room }) = usage else { return (Ruling::Uncounted, hits) };
        let (near, after) = (((capacity as f32 * self.options.near_limit_ratio) as u64).min(capacity), level + cost);
        let ruling = if room {
            (hits[Hit::Within as usize], hits[Hit::Near as usize]) = (cost, after.saturating_sub(near.max(level)));
            if after > near { Ruling::Near } else { Ruling::Within }
        } else {
            // A cost that fits by itself was refused for an earlier mention of its counter.
            let below_limit = if after > capacity { capacity.saturating_sub(level) } else { 0 };
            (hits[Hit::Over as usize], hits[Hit::Near as usize]) =
                (cost - below_limit, below_limit.min(capacity - near));
            hits[Hit::Shadow as usize] = if planned.is_shadow() { cost - below_limit } else { 0 };
            if planned.is_shadow() { Ruling::ShadowOver } else { Ruling::Over }
        };
        (ruling, hits)
    }

    /// `domain.key_value.key_value`, with the values that the rules ask for, or all of an override's.
    fn name_with_values(&self, domain: &Domain, descriptor: &Descriptor, planned: &Planned<'_>) -> Name {
        let path: SmallVec<[_; 4]> =
            domain.trail(&descriptor.entries).map(|(rule, _)| rule).filter(|_| planned.ruling().is_some()).collect();
        let detailed = path.last().is_none_or(|rule| rule.detailed_metric);
        let marks_empty_values = detailed && !planned.overridden && !path.iter().any(|rule| rule.share_threshold);
        let mut name = Name::from_slice(domain.name.as_bytes());
        for (index, entry) in descriptor.entries.iter().enumerate() {
            name.push(b'.');
            match path.get(index) {
                Some(rule)
                    if rule.share_threshold
                        || !(detailed || rule.value_to_metric)
                        || matches!(rule.selector, Selector::Value(ref value) if value.as_bytes() == entry.value) =>
                {
                    name.extend_from_slice(rule.label('_').as_bytes());
                }
                _ => {
                    name.extend_from_slice(&entry.key);
                    name.extend((marks_empty_values || !entry.value.is_empty()).then_some(b'_'));
                    name.extend(
                        entry
                            .value
                            .iter()
                            .map(|&byte| if byte == b'.' && self.options.replace_dots { b'_' } else { byte }),
                    );
                }
            }
        }
        name
    }
}
