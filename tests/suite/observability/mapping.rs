//! envoyproxy/ratelimit's statistics on the Prometheus port.

use std::fs;
use std::process::Command;

use super::page::Page;
use super::{Exporting, allowing, repeat};
use crate::support::calls::limits;
use crate::support::grpc::{RateLimitRequest, message};
use crate::support::http;
use crate::support::weir::BINARY;

/// The page after calls to rules of one, two and three levels.
async fn page_with(env: &[(&str, &str)]) -> Page {
    let rules = format!(
        "{{key: user, {0}}}, {{key: plan, value: pro, descriptors: [{{key: user, {0}, descriptors: [{{key: path, {0}}}]}}]}}",
        allowing(2)
    );
    let exporting = Exporting::serve(&limits(&rules), env);
    let client = exporting.weir.client().await;
    repeat(&client, "user=a", 3).await;
    client.call("plan=pro,user=a; plan=pro,user=a,path=/").await;
    client.send(RateLimitRequest { domain: "no---such".into(), ..message("user=a") }, None).await.unwrap();
    client.send(Default::default(), None).await.unwrap_err();
    exporting.page().await
}

async fn mapped_by(mapping: &str) -> Page {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, mapping).unwrap();
    page_with(&[("PROMETHEUS_MAPPER_YAML", file.path().to_str().unwrap())]).await
}

#[tokio::test]
async fn the_standard_mapping_applies_with_no_file_or_a_missing_one() {
    for env in [&[][..], &[("PROMETHEUS_MAPPER_YAML", "missing.yaml")]] {
        page_with(env).await.assert_has(&[
            r#"ratelimit_service_rate_limit_total_hits{domain="d",key1="user"} 3"#,
            r#"ratelimit_service_rate_limit_within_limit{domain="d",key1="user"} 2"#,
            r#"ratelimit_service_rate_limit_near_limit{domain="d",key1="user"} 1"#,
            r#"ratelimit_service_rate_limit_over_limit{domain="d",key1="user"} 1"#,
            r#"ratelimit_service_rate_limit_total_hits{domain="d",key1="plan_pro",key2="user"} 2"#,
            "ratelimit_service_rate_limit_no_such_domain_not_found 1",
            r#"ratelimit_service_should_rate_limit_error{err_type="service_error"} 1"#,
            r#"ratelimit_service_total_requests{grpc_method="ShouldRateLimit"} 6"#,
            r#"ratelimit_service_response_time_seconds_bucket{grpc_method="ShouldRateLimit",le="10"} 6"#,
            "ratelimit_service_config_load_success 1",
        ]);
    }
}

#[tokio::test]
async fn response_times_are_in_seconds_unless_milliseconds_are_asked_for() {
    for (in_milliseconds, scale) in [("false", 1.0), ("true", 1e3)] {
        let env = [("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", in_milliseconds), ("PROMETHEUS_PATH", "/{my}/stats")];
        let Exporting { weir, port } = Exporting::serve(&limits(&format!("{{key: user, {}}}", allowing(2))), &env);
        repeat(&weir.client().await, "user=a", 3).await;
        assert_eq!(http::get(port, "/metrics", &[]).await.status, 404);
        let sum =
            Page(http::get(port, "/{my}/stats", &[]).await.body).sum("ratelimit_service_response_time_seconds_sum");
        let seconds = weir.metric(r#"weir_call_duration_seconds_sum{interface="grpc"}"#).await;
        assert!((sum / seconds / scale - 1.0).abs() < 1e-9, "{sum} for {seconds} s");
    }
}

#[tokio::test]
async fn a_file_maps_by_glob_first_then_by_regex_and_can_drop() {
    let page = mapped_by(
        r#"
mappings:
  - match: 'rate_limit\.(?P<domain>\w+)\.(.+)\.total_hits'
    match_type: regex
    name: deep_hits
    labels: {domain: "${domain}", path: "$2"}
  - {match: "ratelimit.service.rate_limit.*.*.total_hits", name: "${1}_hits", labels: {rule: "$2", tier: 1}, ttl: 1m}
  - {match: "ratelimit_server.*.*", match_metric_type: counter, name: "server_$2", labels: {method: "$1"}}
  - match: "ratelimit_server.*.*"
    name: latency
    timer_type: histogram
    scale: 0.001
    histogram_options: {buckets: [10, 20]}
  - {match: ".", match_type: regex, action: drop, name: dropped}
"#,
    )
    .await;
    page.assert_has(&[
        r#"d_hits{rule="user",tier="1"} 3"#,
        r#"deep_hits{domain="d",path="plan_pro.user"} 1"#,
        r#"deep_hits{domain="d",path="plan_pro.user.path"} 1"#,
        r#"server_total_requests{method="ShouldRateLimit"} 6"#,
        r#"latency_bucket{le="20"} 6"#,
    ]);
    assert_eq!(page.families(), ["d_hits", "deep_hits", "latency", "server_total_requests"]);
}

#[tokio::test]
async fn a_timer_is_a_summary_with_the_files_quantiles() {
    let page = mapped_by("mappings: [{match: '*.*.response_time', name: time, summary_options: {quantiles: [{quantile: 0.95, error: 0.01}]}}]").await;
    assert_eq!((page.samples("time{").len(), page.samples(r#"time{quantile="0.95"}"#).len()), (1, 1));
    page.assert_has(&["time_count 6"]);
}

#[tokio::test]
async fn the_forms_that_envoy_gateway_writes_give_its_labels() {
    let page = mapped_by(
        r#"
mappings:
  - {match: "ratelimit.service.rate_limit.*.*.total_hits", name: hits, timer_type: histogram, labels: {domain: "$1", key1: "$2"}}
  - match: 'ratelimit\.service\.rate_limit\.([^\.]*)\.([^\.]*)\.([^\.]*)(\..*)?\.total_hits'
    match_type: regex
    name: hits
    timer_type: histogram
    labels: {domain: "$1", key1: "$2", key2: "$3"}
"#,
    )
    .await;
    page.assert_has(&[r#"hits{domain="d",key1="user"} 3"#, r#"hits{domain="d",key1="plan_pro",key2="user"} 2"#]);
}

#[tokio::test]
async fn an_empty_file_maps_nothing() {
    mapped_by("").await.assert_has(&["ratelimit_service_rate_limit_d_user_total_hits 3"]);
}

#[test]
fn a_faulty_mapping_or_mogrifier_stops_the_start() {
    let error_with = |mapping: &str, env: &[(&str, &str)]| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("limits.yaml"), "domain: d").unwrap();
        fs::write(folder.path().join("map.yaml"), mapping).unwrap();
        let mut command = Command::new(BINARY);
        command.current_dir(&folder).env_clear().envs(env.iter().copied());
        let output = command.args(["serve", "limits.yaml", "--prometheus-mapper-yaml=map.yaml"]).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    for (mapping, cause) in [
        ("mappings: [{match: a.b}]", "has no name"),
        ("mappings: [{match: '(', match_type: regex, name: a}]", "unclosed group"),
        ("mappings: [{match: a, name: a, buckets: [2, 1]}]", "rising order"),
    ] {
        let error = error_with(mapping, &[("USE_PROMETHEUS", "true")]);
        assert!(error.contains("map.yaml: ") && error.contains(cause), "{error}");
    }
    let error = error_with("", &[("USE_DOG_STATSD", "true"), ("USE_DOG_STATSD_MOGRIFIERS", "a")]);
    assert!(error.contains("DOG_STATSD_MOGRIFIER_A_PATTERN is not set"), "{error}");
}
