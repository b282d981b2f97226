//! Turns dotted names into Prometheus series, by a mapping file in statsd_exporter's format.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::mogrifier::{expand, template};
use crate::instruments::Distribution;
use crate::telemetry::exposition::{Page, Sample};

const HELP: &str = "A statistic of envoyproxy/ratelimit.";
const QUANTILES: &[Quantile] = &[Quantile { quantile: 0.5 }, Quantile { quantile: 0.9 }, Quantile { quantile: 0.99 }];

#[derive(Deserialize)]
struct File {
    defaults: Option<Entry>,
    mappings: Option<Vec<Entry>>,
}

/// One mapping, or the defaults. Keys that only tune statsd_exporter, such as `ttl`, are ignored.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "match")]
    pattern: String,
    match_type: Option<MatchType>,
    match_metric_type: Option<MetricType>,
    action: Option<Action>,
    name: String,
    help: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    scale: Option<f64>,
    #[serde(alias = "timer_type")]
    observer_type: Option<ObserverType>,
    buckets: Option<Vec<f64>>,
    histogram_options: Option<HistogramOptions>,
    quantiles: Option<Vec<Quantile>>,
    summary_options: Option<SummaryOptions>,
}

#[derive(Clone, Deserialize)]
struct HistogramOptions {
    buckets: Option<Vec<f64>>,
}

#[derive(Clone, Deserialize)]
struct SummaryOptions {
    quantiles: Option<Vec<Quantile>>,
}

#[derive(Clone, Deserialize)]
struct Quantile {
    quantile: f64,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MatchType {
    Glob,
    Regex,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MetricType {
    Counter,
    Gauge,
    #[serde(alias = "timer")]
    Observer,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Map,
    Drop,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ObserverType {
    Histogram,
    Summary,
}

pub struct Mapper {
    defaults: Entry,
    /// Globs come before regular expressions, as in statsd_exporter.
    mappings: Vec<(Regex, Entry)>,
}

impl Mapper {
    pub fn parse(yaml: &str) -> Result<Self, Box<dyn Error>> {
        let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins, coerce_quoted_scalars: true };
        let File { defaults, mappings } = serde_saphyr::from_str_with_options(yaml, options)?;
        let (defaults, mut entries) = (defaults.unwrap_or_default(), mappings.unwrap_or_default());
        let rising = |bounds: &[f64]| bounds.is_sorted_by(|lower, higher| lower < higher);
        if let Some(bounds) = entries.iter().chain([&defaults]).filter_map(Entry::bounds).find(|bounds| !rising(bounds))
        {
            return Err(format!("the buckets {bounds:?} are not in rising order").into());
        }
        let is_regex = |entry: &Entry| entry.match_type.or(defaults.match_type) == Some(MatchType::Regex);
        entries.sort_by_key(is_regex);
        let mut mappings = Vec::new();
        for mut entry in entries {
            if entry.name.is_empty() && entry.action != Some(Action::Drop) {
                return Err(format!("the mapping for {:?} has no name", entry.pattern).into());
            }
            let glob = || format!("^{}$", regex::escape(&entry.pattern).replace(r"\*", "([^.]*)"));
            let pattern = Regex::new(&if is_regex(&entry) { entry.pattern.clone() } else { glob() })?;
            entry.name = template(&entry.name);
            entry.labels =
                entry.labels.map(|labels| labels.iter().map(|(name, value)| (escape(name), template(value))).collect());
            mappings.push((pattern, entry));
        }
        Ok(Self { defaults, mappings })
    }

    /// The names that envoyproxy/ratelimit gives without a mapping file.
    pub fn standard(response_time_in_milliseconds: bool) -> Result<Self, Box<dyn Error>> {
        let scale = if response_time_in_milliseconds { 1.0 } else { 0.001 };
        Self::parse(&include_str!("standard_mapping.yaml").replace("SCALE", &scale.to_string()))
    }

    pub(super) fn add_counter(&self, page: &mut Page, name: &str, count: u64) {
        self.add(page, name, MetricType::Counter, |entry| Sample::Counter(count as f64 * entry.scale.unwrap_or(1.0)));
    }

    /// StatsD's timers are in milliseconds before a mapping scales them.
    pub(super) fn add_timer(&self, page: &mut Page, name: &str, seconds: &Distribution) {
        self.add(page, name, MetricType::Observer, |entry| {
            let scale = 1e3 * entry.scale.unwrap_or(1.0);
            if entry.observer_type.or(self.defaults.observer_type) == Some(ObserverType::Histogram) {
                let bounds = entry.bounds().or(self.defaults.bounds()).unwrap_or(prometheus::DEFAULT_BUCKETS);
                return Sample::Histogram(seconds.rebucket(scale, bounds));
            }
            let shares = entry.quantiles().or(self.defaults.quantiles()).unwrap_or(QUANTILES);
            let values = shares.iter().map(|&Quantile { quantile }| (quantile, seconds.quantile(quantile) * scale));
            Sample::Summary(values.collect(), seconds.rebucket(scale, &[]))
        });
    }

    fn add(&self, page: &mut Page, name: &str, kind: MetricType, sample: impl FnOnce(&Entry) -> Sample) {
        let mut fitting =
            self.mappings.iter().filter(|(_, entry)| entry.match_metric_type.is_none_or(|only| only == kind));
        match fitting.find_map(|(pattern, entry)| Some((pattern.captures(name)?, entry))) {
            None => page.add(&escape(name), HELP, [], sample(&Entry::default())),
            Some((_, entry)) if entry.action == Some(Action::Drop) => {}
            Some((groups, entry)) => {
                let labels: Vec<_> =
                    entry.labels.iter().flatten().map(|(label, value)| (label, expand(&groups, value))).collect();
                // To Prometheus an empty label is an absent one, and it rejects a series that comes twice.
                let labels = labels
                    .iter()
                    .filter(|(_, value)| !value.is_empty())
                    .map(|(label, value)| (label.as_str(), value.as_str()));
                page.add(
                    &escape(&expand(&groups, &entry.name)),
                    entry.help.as_deref().unwrap_or(HELP),
                    labels,
                    sample(entry),
                );
            }
        }
    }
}

impl Entry {
    fn bounds(&self) -> Option<&[f64]> {
        let bounds = self.histogram_options.as_ref().and_then(|options| options.buckets.as_deref());
        bounds.or(self.buckets.as_deref()).filter(|bounds| !bounds.is_empty())
    }

    fn quantiles(&self) -> Option<&[Quantile]> {
        let quantiles = self.summary_options.as_ref().and_then(|options| options.quantiles.as_deref());
        quantiles.or(self.quantiles.as_deref()).filter(|quantiles| !quantiles.is_empty())
    }
}

/// A valid name for a metric or a label. Like statsd_exporter, it takes a run of dashes for one.
fn escape(name: &str) -> String {
    static UNSAFE: LazyLock<Regex> = LazyLock::new(|| Regex::new("-+|[^a-zA-Z0-9_]").expect("a valid pattern"));
    let safe = UNSAFE.replace_all(name, "_").into_owned();
    if safe.starts_with(|letter: char| letter.is_ascii_digit()) { format!("_{safe}") } else { safe }
}
