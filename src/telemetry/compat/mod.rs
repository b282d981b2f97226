//! envoyproxy/ratelimit's statistics, under its names, for StatsD, DogStatsD, Prometheus and `/stats`.

mod mapper;
mod mogrifier;
mod outbox;
mod statsd;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

pub use mapper::Mapper;
pub use mogrifier::Mogrifier;
use regex::{Captures, Regex};
pub use statsd::{Dialect, StatsdExporter, StatsdOptions};

use super::exposition::Page;
use super::{Hits, Metrics, Series};
use crate::instruments::Distribution;

const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";

/// Where the figures come from.
pub struct Statistics {
    pub metrics: Arc<Metrics>,
    /// `EXTRA_TAGS`, by name.
    pub tags: BTreeMap<String, String>,
}

impl Statistics {
    /// The counters that belong to no rule.
    fn service_counters(&self) -> [(&'static str, u64); 6] {
        let metrics = &self.metrics;
        let service_errors = metrics.calls.invalid.get() + metrics.calls.no_rules.get();
        [
            ("ratelimit.service.config_load_success", metrics.config_loads.get()),
            ("ratelimit.service.config_load_error", metrics.config_rejections.get()),
            ("ratelimit.service.global_shadow_mode", metrics.engine.shadowed_calls.get()),
            ("ratelimit.service.call.should_rate_limit.redis_error", metrics.engine.store_failures.get()),
            ("ratelimit.service.call.should_rate_limit.service_error", service_errors),
            ("ratelimit_server.ShouldRateLimit.total_requests", self.response_times().count),
        ]
    }

    /// In seconds.
    fn response_times(&self) -> Distribution {
        self.metrics.grpc_durations.read()
    }

    /// Those that are not zero. Rules whose names come out the same add up.
    fn counters(&self, series: &[Arc<Series>]) -> BTreeMap<String, u64> {
        let of_rules = series.iter().flat_map(|series| named_hits(series, series.hits.read(), &[]));
        let of_service = self.service_counters().into_iter().map(|(name, count)| (name.to_owned(), count));
        let mut counters = BTreeMap::new();
        for (name, count) in of_rules.chain(of_service).filter(|(_, count)| *count > 0) {
            let total: &mut u64 = counters.entry(name).or_default();
            *total = total.wrapping_add(count);
        }
        counters
    }

    /// Tags as a suffix of the name, the way gostats writes them.
    fn tagged(&self, name: &str) -> String {
        self.tags.iter().fold(name.to_owned(), |name, (tag, value)| {
            format!("{name}.__{tag}={}", value.replace(['.', ':', '|'], "_"))
        })
    }

    /// The `/stats` page. It shows no request values.
    pub fn plain_page(&self) -> String {
        let counters = self.counters(&self.metrics.series.configured());
        counters.iter().map(|(name, count)| format!("{}: {count}\n", self.tagged(name))).collect()
    }

    pub fn prometheus_page(&self, mapper: &Mapper) -> String {
        let mut page = Page::default();
        for (name, count) in self.counters(&self.metrics.series.for_sinks()) {
            mapper.add_counter(&mut page, &self.tagged(&name), count);
        }
        mapper.add_timer(&mut page, &self.tagged(RESPONSE_TIME), &self.response_times());
        page.render()
    }
}

/// Each of these counts that is not zero, with its full name, in which `marks` are replaced.
fn named_hits(series: &Series, counts: Hits<u64>, marks: &[char]) -> impl Iterator<Item = (String, u64)> + use<> {
    let path = if counts == Hits::default() { String::new() } else { prefix(series, marks) };
    let counted = counts.labelled().filter(|(_, count)| *count > 0);
    counted.map(move |(hit, count)| (format!("{path}.{hit}"), count))
}

/// What the names of a series start with. Beyond envoyproxy/ratelimit's rules, no value may end a line or start a tag.
fn prefix(series: &Series, marks: &[char]) -> String {
    static IPV4: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]{1,3}(\.[0-9]{1,3}){3}").expect("a valid pattern"));
    static TAG_START: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(^|\.)__+").expect("a valid pattern"));
    let text = String::from_utf8_lossy(&series.dotted)
        .replace(|letter: char| letter.is_control() || ":|".contains(letter) || marks.contains(&letter), "_");
    let text = IPV4.replace_all(&text, |address: &Captures<'_>| address[0].replace('.', "_"));
    let text = if series.from_request { TAG_START.replace_all(&text, "${1}_") } else { text };
    format!("ratelimit.service.rate_limit.{text}")
}
