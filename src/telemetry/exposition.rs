//! Gathers samples into a page in Prometheus's text format.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, Bucket, LabelPair, Metric, MetricFamily, MetricType, Quantile};

use crate::instruments::Distribution;

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

pub enum Sample {
    Counter(f64),
    Gauge(f64),
    Histogram(Distribution),
    /// Each share with its value, and the totals.
    Summary(Vec<(f64, f64)>, Distribution),
}

type Labels = Vec<(String, String)>;

#[derive(Default)]
pub struct Page(BTreeMap<String, (String, BTreeMap<Labels, Sample>)>);

impl Page {
    /// Counters with the same name and labels add up, as several rules may map to one series.
    pub fn add<'a>(
        &mut self,
        name: &str,
        help: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
        sample: Sample,
    ) {
        if !self.0.contains_key(name) {
            self.0.insert(name.to_owned(), (help.to_owned(), BTreeMap::new()));
        }
        let Some((_, samples)) = self.0.get_mut(name) else { return };
        let labels: Labels = labels.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        // A mapping may give one name to samples of two types, which a page cannot hold.
        if samples.values().next().is_some_and(|first| first.kind() != sample.kind()) {
            return;
        }
        match (samples.get_mut(&labels), sample) {
            (Some(Sample::Counter(total)), Sample::Counter(more)) => *total += more,
            (_, sample) => drop(samples.insert(labels, sample)),
        }
    }

    pub fn render(self) -> String {
        let mut text = String::new();
        for (name, (help, samples)) in self.0 {
            let mut family = MetricFamily::default();
            family.set_name(name);
            family.set_help(help);
            family.set_field_type(samples.values().next().map_or(MetricType::COUNTER, Sample::kind));
            family.set_metric(samples.into_iter().map(|(labels, sample)| sample.into_metric(labels)).collect());
            // It fails only for a family with no name, which a mapping can make. That one is left out.
            let _ = TextEncoder::new().encode_utf8(&[family], &mut text);
        }
        text
    }
}

/// The library's types have only setters.
fn built<T: Default>(set: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    set(&mut value);
    value
}

impl Sample {
    fn kind(&self) -> MetricType {
        match self {
            Self::Counter(_) => MetricType::COUNTER,
            Self::Gauge(_) => MetricType::GAUGE,
            Self::Histogram(_) => MetricType::HISTOGRAM,
            Self::Summary(..) => MetricType::SUMMARY,
        }
    }

    fn into_metric(self, labels: Labels) -> Metric {
        let label = |(name, value)| {
            built(|pair: &mut LabelPair| {
                pair.set_name(name);
                pair.set_value(value);
            })
        };
        let bucket = |(bound, count)| {
            built(|bucket: &mut Bucket| {
                bucket.set_upper_bound(bound);
                bucket.set_cumulative_count(count);
            })
        };
        let quantile = |(share, value)| {
            built(|quantile: &mut Quantile| {
                quantile.set_quantile(share);
                quantile.set_value(value);
            })
        };
        let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
        match self {
            Self::Counter(value) => metric.set_counter(built(|counter: &mut proto::Counter| counter.set_value(value))),
            Self::Gauge(value) => metric.set_gauge(built(|gauge: &mut proto::Gauge| gauge.set_value(value))),
            Self::Histogram(Distribution { buckets, count, sum }) => {
                metric.set_histogram(built(|histogram: &mut proto::Histogram| {
                    histogram.set_bucket(buckets.into_iter().map(bucket).collect());
                    histogram.set_sample_count(count);
                    histogram.set_sample_sum(sum);
                }))
            }
            Self::Summary(quantiles, Distribution { count, sum, .. }) => {
                metric.set_summary(built(|summary: &mut proto::Summary| {
                    summary.set_quantile(quantiles.into_iter().map(quantile).collect());
                    summary.set_sample_count(count);
                    summary.set_sample_sum(sum);
                }))
            }
        }
        metric
    }
}
