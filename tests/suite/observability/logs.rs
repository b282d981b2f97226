//! The log's formats and levels.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{allowing, repeat};
use crate::support::calls::limits;
use crate::support::weir::Weir;

/// The log after so many calls and an ignored refund, which draws a warning.
async fn log_of(calls: usize, env: &[(&str, &str)]) -> String {
    let env = [&[("WEIR_DRAIN", "0s")], env].concat();
    let mut weir = Weir::serve(&limits(&format!("{{key: user, {}}}", allowing(1))), &env);
    let client = weir.client().await;
    repeat(&client, "user=ann", calls).await;
    client.call("user=ann -1").await;
    // The exit flushes the log.
    weir.process.signal(Signal::SIGTERM);
    weir.process.exit().await;
    weir.process.log()
}

#[tokio::test]
async fn json_lines_have_the_fields_of_envoyproxy_ratelimit() {
    let log = log_of(1, &[("LOG_FORMAT", "JSON"), ("LOG_LEVEL", "DEBUG")]).await;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for line in &lines {
        line["@timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
    let has = |level: &str, start: &str| {
        lines.iter().any(|line| line["level"] == level && line["@message"].as_str().unwrap().starts_with(start))
    };
    assert!(has("info", "loaded 1 domain") && has("warning", "ignoring refunds"), "{log}");
    assert!(has("debug", "d [user=ann]: admitted (0 of 1 left)"), "{log}");
}

#[tokio::test]
async fn debug_shows_at_most_twenty_decisions_a_second() {
    let log = log_of(500, &[("LOG_LEVEL", "debug")]).await;
    assert!(log.contains("DEBUG d [user=ann]: refused (over 1)"), "{log}");
    let mut by_second = BTreeMap::new();
    for line in log.lines().filter(|line| line.contains("DEBUG")) {
        *by_second.entry(line.split_once('.').unwrap().0).or_insert(0) += 1;
    }
    // A line picked at the end of one second may be stamped in the next.
    assert!(by_second.values().all(|&count| count <= 21), "{by_second:?}");
}

#[tokio::test]
async fn other_levels_show_no_request_values() {
    let (info, error) = (log_of(2, &[]).await, log_of(2, &[("LOG_LEVEL", "error")]).await);
    assert!(info.contains("loaded 1 domain") && !info.contains("user=ann"), "{info}");
    assert_eq!(error, "");
}
