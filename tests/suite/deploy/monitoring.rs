//! The alert rules and the dashboard.

use regex::Regex;
use serde_json::Value;

use super::{items, read, run, text, yaml};
use crate::observability::allowing;
use crate::observability::prometheus::Prometheus;
use crate::support::calls::limits;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

#[test]
fn each_alert_passes_its_promtool_cases() {
    run("promtool", &["check", "rules", "prometheus/alerts.yaml"]).unwrap();
    run("promtool", &["test", "rules", "prometheus/alerts_test.yaml"]).unwrap();
    let cases = yaml("prometheus/alerts_test.yaml");
    for rule in items(&yaml("prometheus/alerts.yaml")["groups"][0]["rules"]) {
        let mut cases = items(&cases["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
        assert!(cases.any(|case| case["alertname"] == rule["alert"] && case["exp_alerts"].is_array()), "{rule}");
    }
}

#[tokio::test]
async fn a_real_prometheus_has_every_series_and_label_that_the_alerts_and_the_dashboard_name() {
    let redis = Redis::start();
    let rules = format!("{{key: user, {}}}, {{key: trial, shadow_mode: true, {}}}", allowing(5), allowing(0));
    let weir = Weir::serve_on(&redis, &limits(&rules), &[]);
    weir.client().await.call("user=a; trial=a").await;
    let prometheus = Prometheus::scraping(&[weir.http_port]).await;

    let dashboard = read("grafana/dashboard.json").replace("$__rate_interval", "5m");
    let dashboard = dashboard.replace("$job", "weir").replace("$domain", "d");
    let alerts = read("prometheus/alerts.yaml");
    let selector = Regex::new(r"\b(weir|ratelimit)_\w+(\{[^}]*\})?").unwrap();
    for series in selector.find_iter(&format!("{alerts}{}", dashboard.replace(r#"\""#, "\""))) {
        assert!(!prometheus.query(series.as_str()).await.is_empty(), "no {}", series.as_str());
    }

    let label = Regex::new(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}").unwrap();
    let assert_fills = async |query: &str, template: &str| {
        let found = prometheus.query(query).await;
        for name in label.captures_iter(template) {
            assert!(found.iter().any(|(labels, _)| labels[&name[1]].is_string()), "no {} in {query}", &name[1]);
        }
        found.len()
    };
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        assert!(assert_fills(text(&target["expr"]), legend).await > 0, "nothing for {target}");
    }
    for rule in items(&yaml("prometheus/alerts.yaml")["groups"][0]["rules"]) {
        let query = text(&rule["expr"]);
        assert!(prometheus.query(query).await.is_empty(), "{query} holds for a healthy Weir");
        assert_fills(query.split(" > ").next().unwrap(), text(&rule["annotations"]["summary"])).await;
    }
}
