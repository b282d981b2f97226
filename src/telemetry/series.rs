//! The counters of each rule, which outlive reloads, and the capped set that is named after request values.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;
use parking_lot::{Mutex, RwLock};

use super::counts::{Descriptors, Hits};
use crate::instruments::Counter;
use crate::model::Rules;
use crate::model::rules::{Domain, Rule, dotted_name};

/// A longer name goes to the overflow series, so that the cap on series also bounds their memory.
const LONGEST_VALUE_NAME: usize = 512;

#[derive(Debug, Default)]
pub struct Series {
    pub domain: Arc<str>,
    /// The rule's path, as in `plan=pro,user`.
    pub rule: Box<str>,
    /// Its name in envoyproxy/ratelimit's statistics.
    pub dotted: Box<[u8]>,
    /// Whether the sinks get its hits under names made from request values instead.
    pub names_values: bool,
    /// Whether a caller chose part of `dotted`.
    pub from_request: bool,
    pub descriptors: Descriptors,
    pub hits: Hits,
}

#[derive(Debug, Default)]
pub struct DomainSeries {
    pub unmatched: Counter,
    /// For Envoy's overrides, with the rule label `(override)`.
    pub overrides: Arc<Series>,
    pub overflow: Arc<Series>,
}

/// The series of one set of rules, by the ids of its rules and domains.
#[derive(Debug)]
pub struct SeriesIndex {
    /// A rule that only leads to others has none.
    rules: Vec<Option<Arc<Series>>>,
    domains: Vec<Arc<DomainSeries>>,
}

#[derive(Debug)]
pub struct Registry {
    attached: Mutex<Attached>,
    hasher: RandomState,
    pub unknown_domains: DomainSeries,
    /// Absent unless a sink shows them.
    pub by_value: Option<ValueSeries>,
}

#[derive(Debug, Default)]
struct Attached {
    /// By `Series::identity`.
    rules: HashTable<Arc<Series>>,
    domains: HashMap<Arc<str>, Arc<DomainSeries>>,
}

#[derive(Debug)]
pub struct ValueSeries {
    series: RwLock<HashMap<Box<[u8]>, Arc<Series>>>,
    cap: usize,
}

impl Series {
    fn identity(&self) -> (&str, &str, bool) {
        (&self.domain, &self.rule, self.names_values)
    }
}

impl SeriesIndex {
    pub fn of_rule(&self, rule: &Rule) -> Option<&Series> {
        self.rules[rule.id].as_deref()
    }

    pub fn of_domain(&self, domain: &Domain) -> &DomainSeries {
        &self.domains[domain.id]
    }
}

impl DomainSeries {
    fn new(domain: &Arc<str>) -> Self {
        let named = |name: &str| format!("{domain}.{name}").into_bytes().into();
        let rule = "(override)".into();
        let dotted = named("override");
        let overrides = Series { domain: domain.clone(), rule, dotted, names_values: true, ..Series::default() };
        let overflow = Series { dotted: named("overflow"), ..Series::default() };
        Self { unmatched: Counter::default(), overrides: overrides.into(), overflow: overflow.into() }
    }
}

impl Registry {
    pub fn new(max_value_series: usize) -> Self {
        let overflow = Arc::new(Series { dotted: (*b"overflow").into(), ..Series::default() });
        Self {
            attached: Mutex::default(),
            hasher: RandomState::new(),
            unknown_domains: DomainSeries { overflow, ..DomainSeries::default() },
            by_value: (max_value_series > 0).then(|| ValueSeries { series: RwLock::default(), cap: max_value_series }),
        }
    }

    /// Gives each rule the counters that it had under the last rules, or new ones.
    pub fn attach(&self, rules: &Rules) -> SeriesIndex {
        let mut attached = self.attached.lock();
        let earlier = std::mem::take(&mut *attached);
        let mut index = SeriesIndex { rules: vec![None; rules.count], domains: Vec::new() };
        for domain in rules.domains_by_name() {
            let kept = earlier.domains.get(&domain.name).cloned();
            let series = kept.unwrap_or_else(|| DomainSeries::new(&domain.name).into());
            attached.domains.insert(domain.name.clone(), series.clone());
            index.domains.push(series);
        }
        let hash_of = |series: &Arc<Series>| self.hasher.hash_one(series.identity());
        attached.rules.reserve(rules.count, hash_of);
        rules.walk(|domain, path, rule| {
            if !rule.has_limit() {
                return;
            }
            let label = rule_label(path);
            let names_values = rule.detailed_metric || path.iter().any(|rule| rule.value_to_metric);
            let identity = (&*domain.name, label.as_str(), names_values);
            let hash = self.hasher.hash_one(identity);
            let is_same = |series: &Arc<Series>| series.identity() == identity;
            let new = || {
                let dotted = dotted_name(&domain.name, path).as_bytes().into();
                let rule = label.as_str().into();
                Arc::new(Series { domain: domain.name.clone(), rule, dotted, names_values, ..Series::default() })
            };
            let kept_or_new = || earlier.rules.find(hash, is_same).cloned().unwrap_or_else(new);
            let series = attached.rules.entry(hash, is_same, hash_of).or_insert_with(kept_or_new);
            index.rules[rule.id] = Some(series.get().clone());
        });
        index
    }

    pub fn domains(&self) -> Vec<(Arc<str>, Arc<DomainSeries>)> {
        self.attached.lock().domains.iter().map(|(name, series)| (name.clone(), series.clone())).collect()
    }

    /// The series of rules and of overrides, none of which is named after a request's values.
    pub fn configured(&self) -> Vec<Arc<Series>> {
        let attached = self.attached.lock();
        attached.rules.iter().chain(attached.domains.values().map(|domain| &domain.overrides)).cloned().collect()
    }

    /// What StatsD and the Prometheus port show.
    pub fn for_sinks(&self) -> Vec<Arc<Series>> {
        let mut all = self.configured();
        all.retain(|series| !series.names_values);
        all.extend(self.domains().iter().map(|(_, domain)| domain.overflow.clone()));
        all.push(self.unknown_domains.overflow.clone());
        if let Some(by_value) = &self.by_value {
            all.extend(by_value.series.read().values().cloned());
        }
        all
    }
}

fn rule_label(path: &[&Rule]) -> String {
    path.iter().map(|rule| rule.label('=')).collect::<Vec<_>>().join(",")
}

impl ValueSeries {
    pub fn count(&self) -> usize {
        self.series.read().len()
    }

    /// Adds to the series of this name, or to `overflow` if there is no room for one more.
    pub fn add(&self, dotted: &[u8], overflow: &Series, hits: &Hits<u64>) {
        let add = |series: &Series| series.hits.add(hits);
        let known = self.series.read();
        match known.get(dotted) {
            Some(series) => add(series),
            None if known.len() >= self.cap || dotted.len() > LONGEST_VALUE_NAME => add(overflow),
            None => {
                drop(known);
                let mut known = self.series.write();
                // Another worker may have taken the last place in between.
                if known.len() >= self.cap && !known.contains_key(dotted) {
                    return add(overflow);
                }
                let new = || Arc::new(Series { dotted: dotted.into(), from_request: true, ..Series::default() });
                add(known.entry(dotted.into()).or_insert_with(new));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn workers_that_race_for_the_last_place_keep_to_the_cap() {
        let registries: Vec<_> = (0..2_000).map(|_| Registry::new(1)).collect();
        let start = Barrier::new(4);
        let race = |name: u8| {
            for Registry { by_value, unknown_domains, .. } in &registries {
                start.wait();
                by_value.as_ref().unwrap().add(
                    &[name],
                    &unknown_domains.overflow,
                    &Hits { total: 1, ..Hits::default() },
                );
            }
        };
        thread::scope(|scope| (0..4).for_each(|name| drop(scope.spawn(move || race(name)))));
        for Registry { by_value, unknown_domains, .. } in &registries {
            assert_eq!((by_value.as_ref().unwrap().count(), unknown_domains.overflow.hits.total.get()), (1, 3));
        }
    }
}
