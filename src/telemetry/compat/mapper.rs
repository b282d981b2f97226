//! Turns dotted names into Prometheus series, by a mapping file in statsd_exporter's format.

use std::collections::BTreeMap;
use std::error::Error;

use regex::Regex;
use serde::Deserialize;

use super::mogrifier::{expand, template};
use crate::telemetry::exposition::{Page, Sample};
use crate::telemetry::instruments::Distribution;

const HELP: &str = "A statistic of envoyproxy/ratelimit.";
const QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];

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
}

#[derive(Clone, Deserialize)]
struct HistogramOptions {
    buckets: Option<Vec<f64>>,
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
            Sample::Summary(
                QUANTILES.map(|share| (share, seconds.quantile(share) * scale)).into(),
                seconds.rebucket(scale, &[]),
            )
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
                let labels = labels.iter().map(|(label, value)| (label.as_str(), value.as_str()));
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
        self.histogram_options.as_ref().and_then(|options| options.buckets.as_deref()).or(self.buckets.as_deref())
    }
}

/// A valid name for a metric or a label. Like statsd_exporter, it takes `--` for one dash.
fn escape(name: &str) -> String {
    let safe = name.replace("--", "-").replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    if safe.starts_with(|letter: char| letter.is_ascii_digit()) { format!("_{safe}") } else { safe }
}
