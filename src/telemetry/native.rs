//! Weir's own metrics, with real labels and no request values.

use super::exposition::{Page, Sample};
use super::{Metrics, SeriesIndex, logs};
use crate::instruments::Counter;
use crate::model::{Choice, Millis, Rules};

/// What is so at the moment of a scrape.
pub struct Gauges<'a> {
    pub rules: Option<(&'a Rules, &'a SeriesIndex)>,
    pub store_is_up: bool,
    pub embedded_bytes: usize,
    pub config_faults: usize,
    pub config_loaded_at: Option<Millis>,
}

/// Takes a while with many rules, so not for a worker's thread.
pub fn render(metrics: &Metrics, gauges: &Gauges<'_>) -> String {
    let mut page = Page::default();
    add_calls(&mut page, metrics);
    add_events(&mut page, metrics);
    add_rules(&mut page, metrics);
    if let Some((rules, index)) = gauges.rules {
        add_limits(&mut page, rules, index);
    }
    add_state(&mut page, metrics, gauges);
    let dropped_lines = Sample::Counter(logs::dropped_lines() as f64);
    page.add("weir_log_lines_dropped_total", "Log lines that standard error did not take", [], dropped_lines);
    page.add("weir_build_info", "Always 1", [("version", env!("CARGO_PKG_VERSION"))], Sample::Gauge(1.0));
    page.render()
}

fn counted(counter: &Counter) -> Sample {
    Sample::Counter(counter.get() as f64)
}

fn add_calls(page: &mut Page, metrics: &Metrics) {
    for (result, count) in metrics.calls.read().labelled() {
        page.add(
            "weir_calls_total",
            "Calls, by what they were told",
            [("result", result)],
            Sample::Counter(count as f64),
        );
    }
    for (interface, durations) in [("grpc", &metrics.grpc_durations), ("json", &metrics.json_durations)] {
        let help = "The time to decide a call, less any hold";
        page.add("weir_call_duration_seconds", help, [("interface", interface)], Sample::Histogram(durations.read()));
    }
    let store = &metrics.engine.store;
    for (name, help, histogram) in [
        ("weir_store_duration_seconds", "The time from sending scripts to their replies", &store.duration),
        ("weir_store_batch_size", "Calls that shared one EVAL", &store.run_size),
    ] {
        page.add(name, help, [], Sample::Histogram(histogram.read()));
    }
}

fn add_events(page: &mut Page, metrics: &Metrics) {
    let mut add = |name, counter, help| page.add(name, help, [], counted(counter));
    let engine = &metrics.engine;
    let store = &engine.store;
    add("weir_shadowed_calls_total", &engine.shadowed_calls, "Calls that only SHADOW_MODE admitted");
    add("weir_ignored_refunds_total", &metrics.ignored_refunds, "Refunds of 1 on limits that do not set charge");
    add("weir_absorbed_calls_total", &engine.absorbed_calls, "Calls refused without asking the store, during a flood");
    add(
        "weir_shed_calls_total",
        &metrics.shed_calls,
        "Calls turned away because Weir lacked the CPU to answer in time",
    );
    add("weir_unreadable_values_total", &store.unreadable_values, "Stored values that were not counters");
    add("weir_evictions_total", &store.evictions, "Live counters that the embedded store gave up at its memory cap");
    add("weir_tally_overflows_total", &metrics.tally_overflows, "Hits that went to the overflow total of a full tally");
    add("weir_store_failures_total", &engine.store_failures, "Calls for which the store did not answer");
    add("weir_store_late_calls_total", &store.late_calls, "Calls that the store could not answer by their deadline");
    add("weir_store_lost_changes_total", &store.lost_changes, "Recorded costs, refunds and undos that were given up");
}

fn add_rules(page: &mut Page, metrics: &Metrics) {
    let registry = &metrics.series;
    for series in registry.configured() {
        let counts = series.descriptors.read();
        if counts == Default::default() {
            continue;
        }
        for (outcome, count) in counts.labelled() {
            // A series that first appears above zero hides its first increase, so the main ones start together.
            if count > 0 || matches!(outcome, "within_limit" | "near_limit" | "over_limit") {
                let labels = [("domain", &*series.domain), ("rule", &series.rule), ("outcome", outcome)];
                page.add("weir_decisions_total", "Descriptors decided, by rule", labels, Sample::Counter(count as f64));
            }
        }
    }
    let domains = registry.domains();
    let known = domains.iter().map(|(name, series)| (&**name, &**series));
    for (domain, series) in known.chain([("", &registry.unknown_domains)]) {
        let help = "Descriptors that matched no limit; the domain is empty if it is unknown";
        page.add("weir_unmatched_descriptors_total", help, [("domain", domain)], counted(&series.unmatched));
    }
}

fn add_limits(page: &mut Page, rules: &Rules, index: &SeriesIndex) {
    rules.walk(|domain, _, rule| {
        let Some(series) = index.of_rule(rule) else { return };
        // A twin would have the labels of the limit that it shadows.
        for limit in rule.limits.iter().filter(|limit| !limit.twin) {
            let window = limit.window.to_string();
            let labels = [
                ("domain", &*domain.name),
                ("rule", &series.rule),
                ("algorithm", limit.algorithm.name()),
                ("window", &window),
            ];
            let help = "The units that a limit allows in each window";
            page.add("weir_limit", help, labels, Sample::Gauge(limit.requests as f64));
        }
    });
}

fn add_state(page: &mut Page, metrics: &Metrics, gauges: &Gauges<'_>) {
    let mut add = |name, value: usize, help| page.add(name, help, [], Sample::Gauge(value as f64));
    let value_series = metrics.series.by_value.as_ref().map_or(0, |series| series.count());
    let domains = gauges.rules.map_or(0, |(rules, _)| rules.domains.len());
    let loaded_at = gauges.config_loaded_at.unwrap_or(0) / 1_000;
    add("weir_store_up", gauges.store_is_up.into(), "1 unless a connection to the store is down");
    add("weir_embedded_store_bytes", gauges.embedded_bytes, "The memory that counters take in this process");
    add("weir_value_series", value_series, "Statistics that are named after request values");
    add("weir_config_domains", domains, "Domains in force");
    add("weir_config_faults", gauges.config_faults, "Faults that keep the latest limits out of force");
    add("weir_config_loaded_timestamp_seconds", loaded_at as usize, "When limits were last loaded, or 0");
    for (result, count) in [("loaded", &metrics.config_loads), ("rejected", &metrics.config_rejections)] {
        page.add("weir_config_loads_total", "Changes of limits", [("result", result)], counted(count));
    }
}
