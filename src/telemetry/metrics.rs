//! The counters behind `/metrics`.

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

#[derive(Debug, Default)]
pub struct Metrics {
    pub ignored_refunds: Counter,
    pub absorbed_calls: Counter,
    pub unreadable_values: Counter,
    pub evictions: Counter,
    pub store_failures: Counter,
}

impl Metrics {
    pub fn render(&self) -> String {
        let mut registry = Registry::with_prefix("weir");
        for (name, help, counter) in [
            ("ignored_refunds", "Refunds of 1 on limits that do not set `charge`", &self.ignored_refunds),
            ("absorbed_calls", "Calls refused without asking Redis, during a flood", &self.absorbed_calls),
            ("unreadable_values", "Values in Redis that were not counters", &self.unreadable_values),
            ("evictions", "Live counters that the embedded store gave up at its memory cap", &self.evictions),
            ("store_failures", "Calls for which the store did not answer", &self.store_failures),
        ] {
            registry.register(name, help, counter.clone());
        }
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}
