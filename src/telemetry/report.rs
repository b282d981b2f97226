//! Counts what became of each descriptor of a call.

use std::sync::Once;

use smallvec::SmallVec;
use tracing::warn;

use super::counts::Descriptors;
use super::{Hits, Metrics, SeriesIndex};
use crate::decide::{OVERFLOW, Plan, Planned, Treatment};
use crate::instruments::Counter;
use crate::model::rules::{Asker, Domain, Rule, Selector};
use crate::model::{Descriptor, Entry, Request, Status, Usage};

type Name = SmallVec<[u8; 128]>;

pub struct Reporter<'a> {
    pub metrics: &'a Metrics,
    pub index: &'a SeriesIndex,
    pub request: &'a Request,
}

impl Reporter<'_> {
    /// `statuses` is empty if the call failed.
    pub fn count(&self, plan: &Plan<'_>, statuses: &[Status]) {
        let Some(domain) = plan.domain else { return self.count_unknown_domain() };
        if plan.ignored_refunds > 0 {
            self.count_ignored_refunds(plan.ignored_refunds);
        }
        for (index, (descriptor, planned)) in self.request.descriptors.iter().zip(&plan.descriptors).enumerate() {
            self.count_descriptor(domain, descriptor, planned, statuses.get(index));
        }
    }

    fn count_descriptor(
        &self,
        domain: &Domain,
        descriptor: &Descriptor,
        planned: &Planned<'_>,
        status: Option<&Status>,
    ) {
        let of_domain = self.index.of_domain(domain);
        let series = match planned.rule_in_force().and_then(|rule| self.index.of_rule(rule)) {
            Some(series) => series,
            None if planned.treatment == Treatment::Unmatched => return of_domain.unmatched.inc(),
            None => &of_domain.overrides,
        };
        let tally = status.and_then(|status| status.tally.as_ref());
        if tally.is_some_and(|tally| tally.counted && tally.value == OVERFLOW) {
            self.metrics.tally_overflows.inc();
        }
        let (kind, hits) = self.judge(&series.descriptors, planned, status, self.request.cost_of(descriptor));
        kind.inc();
        series.hits.add(&hits);
        if let Some(by_value) = &self.metrics.series.by_value
            && series.names_values
            && hits != Hits::default()
        {
            by_value.add(&self.name_with_values(domain, descriptor, planned), &of_domain.overflow, &hits);
        }
    }

    fn count_unknown_domain(&self) {
        let series = &self.metrics.series.unknown_domains;
        let count = self.request.descriptors.len() as u64;
        series.unmatched.inc_by(count);
        if let Some(by_value) = &self.metrics.series.by_value {
            by_value.add(&self.request.domain, &series.overflow, &Hits { domain_not_found: count, ..Hits::default() });
        }
    }

    fn count_ignored_refunds(&self, count: u64) {
        static EXPLAINED: Once = Once::new();
        self.metrics.ignored_refunds.inc_by(count);
        EXPLAINED.call_once(|| {
            warn!(
                "ignoring refunds of 1 on limits that do not set `charge`, \
                 because Envoy also refunds refused requests, which paid nothing"
            );
        });
    }

    /// Which of the `kinds` the descriptor is, and its hits.
    fn judge<'k>(
        &self,
        kinds: &'k Descriptors,
        planned: &Planned<'_>,
        status: Option<&Status>,
        cost: u64,
    ) -> (&'k Counter, Hits<u64>) {
        let none = Hits::default();
        match planned.treatment {
            Treatment::Unlimited | Treatment::Exempt => return (&kinds.within, none),
            Treatment::Unmatched => return (&kinds.uncounted, none),
            _ if planned.refund => return (&kinds.refunded, Hits { negative: cost, ..none }),
            Treatment::Blocked { .. } | Treatment::Limited => {}
        }
        let charged = Hits { total: cost, ..none };
        let Some((status, usage)) = status.and_then(|status| Some((status, status.usage?))) else {
            return (&kinds.uncounted, charged);
        };
        // As in envoyproxy/ratelimit, a cost that crosses the near threshold or the limit is split there.
        let Usage { level, capacity, room } = usage;
        let threshold = ((capacity as f32 * self.metrics.options.near_limit_ratio) as u64).min(capacity);
        let after = level + cost;
        if room {
            let hits = Hits { within: cost, near: after.saturating_sub(threshold.max(level)), ..charged };
            return (if after > threshold { &kinds.near } else { &kinds.within }, hits);
        }
        // A cost that fits by itself was refused for an earlier mention of its counter.
        let below_limit = if after > capacity { capacity.saturating_sub(level) } else { 0 };
        let hits = Hits { over: cost - below_limit, near: below_limit.min(capacity - threshold), ..charged };
        if status.over_limit { (&kinds.over, hits) } else { (&kinds.shadow_over, Hits { shadow: hits.over, ..hits }) }
    }

    /// `domain.key_value.key_value`, with the values that the rules ask for, or all of an override's.
    fn name_with_values(&self, domain: &Domain, descriptor: &Descriptor, planned: &Planned<'_>) -> Name {
        let mut path: SmallVec<[&Rule; 4]> = SmallVec::new();
        if planned.rule_in_force().is_some() {
            path.extend(domain.trail(&descriptor.entries, Asker::Caller).map(|step| step.rule));
        }
        let is_detailed = path.last().is_none_or(|rule| rule.detailed_metric);
        let marks_empty_values = is_detailed && !planned.overridden && !path.iter().any(|rule| rule.share_threshold);
        let mut name = Name::from_slice(domain.name.as_bytes());
        for (index, entry) in descriptor.entries.iter().enumerate() {
            name.push(b'.');
            match path.get(index).filter(|rule| !shows_value(rule, entry, is_detailed)) {
                Some(rule) => name.extend_from_slice(rule.label('_').as_bytes()),
                None => self.push_entry(&mut name, entry, marks_empty_values),
            }
        }
        name
    }

    fn push_entry(&self, name: &mut Name, entry: &Entry, marks_empty_value: bool) {
        name.extend_from_slice(&entry.key);
        if marks_empty_value || !entry.value.is_empty() {
            name.push(b'_');
        }
        let replaces_dots = self.metrics.options.replace_dots;
        name.extend(entry.value.iter().map(|&byte| if byte == b'.' && replaces_dots { b'_' } else { byte }));
    }
}

/// Whether the name shows the request's value, and not the rule's own.
fn shows_value(rule: &Rule, entry: &Entry, is_detailed: bool) -> bool {
    let is_the_rules_own = matches!(&rule.selector, Selector::Value(value) if value.as_bytes() == entry.value);
    (is_detailed || rule.value_to_metric) && !rule.share_threshold && !is_the_rules_own
}
