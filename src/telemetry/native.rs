//! Weir's own metrics, with real labels and no request values.

use std::time::UNIX_EPOCH;

use super::exposition::{Page, Sample};
use super::{CallResult, Counter, Ruling};
use crate::config::ConfigState;
use crate::limiter::Limiter;
use crate::rules::Rules;

/// Takes a while with many rules, so not for a worker's thread.
pub fn render(limiter: &Limiter, config: &ConfigState) -> String {
    let mut page = Page::default();
    add_calls(&mut page, limiter);
    add_rules(&mut page, limiter);
    limiter.rules().inspect(|rules| add_limits(&mut page, rules));
    add_state(&mut page, limiter, config);
    page.add("weir_build_info", "Always 1", [("version", env!("CARGO_PKG_VERSION"))], Sample::Gauge(1.0));
    page.render()
}

fn counted(counter: &Counter) -> Sample {
    Sample::Counter(counter.get() as f64)
}

fn add_calls(page: &mut Page, limiter: &Limiter) {
    let metrics = limiter.metrics();
    for (result, label) in CallResult::ALL {
        page.add(
            "weir_calls_total",
            "Calls, by what they were told",
            [("result", label)],
            counted(&metrics.calls[result as usize]),
        );
    }
    for (interface, durations) in ["grpc", "json"].into_iter().zip(&metrics.call_durations) {
        let help = "The time to decide a call, less any hold";
        page.add("weir_call_duration_seconds", help, [("interface", interface)], Sample::Histogram(durations.read()));
    }
    for (name, help, histogram) in [
        ("weir_store_duration_seconds", "The time from sending scripts to their replies", &metrics.store_duration),
        ("weir_store_batch_size", "Calls that shared one EVAL", &metrics.run_size),
    ] {
        page.add(name, help, [], Sample::Histogram(histogram.read()));
    }
    for (name, help, counter) in [
        ("weir_shadowed_calls_total", "Calls that only SHADOW_MODE admitted", &metrics.shadowed_calls),
        ("weir_ignored_refunds_total", "Refunds of 1 on limits that do not set charge", &metrics.ignored_refunds),
        (
            "weir_absorbed_calls_total",
            "Calls refused without asking the store, during a flood",
            &metrics.absorbed_calls,
        ),
        ("weir_unreadable_values_total", "Stored values that were not counters", &metrics.unreadable_values),
        ("weir_evictions_total", "Live counters that the embedded store gave up at its memory cap", &metrics.evictions),
        (
            "weir_tally_overflows_total",
            "Hits that went to the overflow total of a full tally",
            &metrics.tally_overflows,
        ),
        ("weir_store_failures_total", "Calls for which the store did not answer", &metrics.store_failures),
    ] {
        page.add(name, help, [], counted(counter));
    }
}

fn add_rules(page: &mut Page, limiter: &Limiter) {
    let registry = &limiter.metrics().series;
    for series in registry.configured().iter().filter(|series| series.rulings.iter().any(|count| count.get() > 0)) {
        for (ruling, outcome) in Ruling::ALL {
            // A series that first appears above zero hides its first increase, so the main ones start with the rule's first call.
            let count = &series.rulings[ruling as usize];
            if count.get() > 0 || matches!(ruling, Ruling::Within | Ruling::Near | Ruling::Over) {
                let labels = [("domain", &*series.domain), ("rule", &series.rule), ("outcome", outcome)];
                page.add("weir_decisions_total", "Descriptors decided, by rule", labels, counted(count));
            }
        }
    }
    let domains = registry.domains();
    for (domain, series) in
        domains.iter().map(|(name, series)| (&**name, &**series)).chain([("", &registry.unknown_domains)])
    {
        let help = "Descriptors that matched no limit; the domain is empty if it is unknown";
        page.add("weir_unmatched_descriptors_total", help, [("domain", domain)], counted(&series.unmatched));
    }
}

fn add_limits(page: &mut Page, rules: &Rules) {
    rules.walk(|domain, path| {
        let Some((rule, series)) = path.last().and_then(|rule| Some((rule, rule.series.get()?))) else { return };
        for limit in &rule.limits {
            let window = limit.window.to_string();
            let labels = [
                ("domain", &**domain),
                ("rule", &series.rule),
                ("algorithm", limit.method.name()),
                ("window", &window),
            ];
            page.add(
                "weir_limit",
                "The units that a limit allows in each window",
                labels,
                Sample::Gauge(limit.requests as f64),
            );
        }
    });
}

fn add_state(page: &mut Page, limiter: &Limiter, config: &ConfigState) {
    let loaded_at = config.loaded_at.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    let value_series = limiter.metrics().series.by_value.as_ref().map_or(0, |series| series.count());
    for (name, help, value) in [
        ("weir_store_up", "1 unless a connection to the store is down", u64::from(limiter.is_store_up())),
        ("weir_embedded_store_bytes", "The memory that counters take in this process", limiter.embedded_bytes() as u64),
        ("weir_value_series", "Statistics that are named after request values", value_series as u64),
        ("weir_config_domains", "Domains in force", limiter.rules().map_or(0, |rules| rules.domains.len() as u64)),
        ("weir_config_faults", "Faults that keep the latest limits out of force", config.faults.len() as u64),
        ("weir_config_loaded_timestamp_seconds", "When limits were last loaded, or 0", loaded_at.as_secs()),
    ] {
        page.add(name, help, [], Sample::Gauge(value as f64));
    }
    for (result, count) in [("loaded", config.loads), ("rejected", config.rejections)] {
        page.add("weir_config_loads_total", "Changes of limits", [("result", result)], Sample::Counter(count as f64));
    }
}
