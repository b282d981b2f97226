//! The counters of each rule, which outlive reloads, and the capped set that is named after request values.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::instruments::Counter;
use crate::rules::{Rule, Rules, dotted_name};

/// A longer name goes to the overflow series, so that the cap on series also bounds their memory.
const LONGEST_VALUE_NAME: usize = 512;

/// What became of one descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Within,
    Near,
    Over,
    ShadowOver,
    Refunded,
    /// The store gave no answer, or a flood made asking needless.
    Uncounted,
}

impl Ruling {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Within, "within_limit"),
        (Self::Near, "near_limit"),
        (Self::Over, "over_limit"),
        (Self::ShadowOver, "shadow_over_limit"),
        (Self::Refunded, "refunded"),
        (Self::Uncounted, "uncounted"),
    ];
}

/// envoyproxy/ratelimit's statistics, which count units of cost.
#[derive(Clone, Copy, Debug)]
pub enum Hit {
    Total,
    Within,
    Near,
    Over,
    Shadow,
    Negative,
    DomainNotFound,
}

impl Hit {
    pub const NAMES: [&str; 7] = [
        "total_hits",
        "within_limit",
        "near_limit",
        "over_limit",
        "shadow_mode",
        "total_negative_hits",
        "domain_not_found",
    ];
}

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
    /// By `Ruling`.
    pub rulings: [Counter; 6],
    /// By `Hit`.
    pub hits: [Counter; 7],
}

#[derive(Debug, Default)]
pub struct DomainSeries {
    pub unmatched: Counter,
    /// For Envoy's overrides, with the rule label `(override)`.
    pub overrides: Arc<Series>,
    pub overflow: Arc<Series>,
}

#[derive(Debug)]
pub struct Registry {
    attached: Mutex<Attached>,
    pub unknown_domains: DomainSeries,
    /// Absent unless a sink shows them.
    pub by_value: Option<ValueSeries>,
}

#[derive(Debug, Default)]
struct Attached {
    rules: HashMap<(Arc<str>, Box<str>, bool), Arc<Series>>,
    domains: HashMap<Arc<str>, Arc<DomainSeries>>,
}

#[derive(Debug)]
pub struct ValueSeries {
    series: RwLock<HashMap<Box<[u8]>, Arc<Series>>>,
    cap: usize,
}

impl DomainSeries {
    fn new(domain: &Arc<str>) -> Self {
        let named = |name: &str| format!("{domain}.{name}").into_bytes().into();
        let (rule, dotted) = ("(override)".into(), named("override"));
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
            unknown_domains: DomainSeries { overflow, ..DomainSeries::default() },
            by_value: (max_value_series > 0).then(|| ValueSeries { series: RwLock::default(), cap: max_value_series }),
        }
    }

    /// Gives each rule the counters that it had under the last rules, or new ones.
    pub fn attach(&self, rules: &Rules) {
        let mut attached = self.attached.lock();
        let earlier = std::mem::take(&mut *attached);
        for domain in rules.domains.values() {
            let series =
                earlier.domains.get(&domain.name).cloned().unwrap_or_else(|| DomainSeries::new(&domain.name).into());
            attached.domains.insert(domain.name.clone(), domain.series.get_or_init(|| series).clone());
        }
        rules.walk(|domain, path| {
            let Some(rule) = path.last().filter(|rule| rule.unlimited || !rule.limits.is_empty()) else { return };
            let names_values = rule.detailed_metric || path.iter().any(|rule| rule.value_to_metric);
            let key = (domain.clone(), rule_label(path).into_boxed_str(), names_values);
            let series = earlier.rules.get(&key).cloned().unwrap_or_else(|| {
                let dotted = dotted_name(domain, path).into_bytes().into();
                Arc::new(Series {
                    domain: domain.clone(),
                    rule: key.1.clone(),
                    dotted,
                    names_values,
                    ..Series::default()
                })
            });
            rule.series.get_or_init(|| attached.rules.entry(key).or_insert(series).clone());
        });
    }

    pub fn domains(&self) -> Vec<(Arc<str>, Arc<DomainSeries>)> {
        self.attached.lock().domains.iter().map(|(name, series)| (name.clone(), series.clone())).collect()
    }

    /// The series of rules and of overrides, none of which is named after a request's values.
    pub fn configured(&self) -> Vec<Arc<Series>> {
        let attached = self.attached.lock();
        attached.rules.values().chain(attached.domains.values().map(|domain| &domain.overrides)).cloned().collect()
    }

    /// What StatsD and the Prometheus port show.
    pub fn for_sinks(&self) -> Vec<Arc<Series>> {
        let mut all = self.configured();
        all.retain(|series| !series.names_values);
        all.extend(
            self.domains()
                .iter()
                .map(|(_, domain)| &**domain)
                .chain([&self.unknown_domains])
                .map(|domain| domain.overflow.clone()),
        );
        all.extend(
            self.by_value.iter().flat_map(|by_value| by_value.series.read().values().cloned().collect::<Vec<_>>()),
        );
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
    pub fn add(&self, dotted: &[u8], overflow: &Series, add: impl FnOnce(&Series)) {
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
                by_value.as_ref().unwrap().add(&[name], &unknown_domains.overflow, |series| series.hits[0].inc());
            }
        };
        thread::scope(|scope| (0..4).for_each(|name| drop(scope.spawn(move || race(name)))));
        for Registry { by_value, unknown_domains, .. } in &registries {
            assert_eq!((by_value.as_ref().unwrap().count(), unknown_domains.overflow.hits[0].get()), (1, 3));
        }
    }
}
