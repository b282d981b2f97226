//! Weir's own metrics.

use super::page::Page;
use super::{allowing, repeat, replace_limits, stats};
use crate::support::calls::limits;
use crate::support::grpc::{RateLimitRequest, message};
use crate::support::http;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

fn users(count: u64) -> String {
    limits(&format!("{{key: user, {}}}", allowing(count)))
}

#[tokio::test]
async fn decisions_limits_and_calls_have_real_labels() {
    let rules = format!(
        "{{key: plan, value: pro, descriptors: [{{key: user, {}}}]}}, {{key: trial, shadow_mode: true, {}}},
         {{key: api, rate_limits: [{{unit: second, requests_per_unit: 7, algorithm: token_bucket}}, {{unit: day, requests_per_unit: 30000000000}}]}}",
        allowing(10),
        allowing(0)
    );
    let weir = Weir::serve(&limits(&rules), &[]);
    let client = weir.client().await;
    repeat(&client, "plan=pro,user=a", 11).await;
    for call in ["plan=pro,user=a -2", "plan=pro,user=a -1", "trial=a; other=a"] {
        client.call(call).await;
    }
    client.send(RateLimitRequest { domain: "unknown".into(), ..message("a=1; b=2") }, None).await.unwrap();
    client.send(Default::default(), None).await.unwrap_err();
    let overridden = r#"{"domain": "d", "descriptors": [{"entries": [{"key": "k"}], "limit": {"requestsPerUnit": 5, "unit": "DAY"}}]}"#;
    assert_eq!(http::send(weir.http_port, "POST", "/json", &[], overridden).await.status, 200);

    Page::of(&weir).await.assert_has(&[
        r#"weir_decisions_total{domain="d",rule="plan=pro,user",outcome="within_limit"} 8"#,
        r#"weir_decisions_total{domain="d",rule="plan=pro,user",outcome="near_limit"} 2"#,
        r#"weir_decisions_total{domain="d",rule="plan=pro,user",outcome="over_limit"} 1"#,
        r#"weir_decisions_total{domain="d",rule="trial",outcome="shadow_over_limit"} 1"#,
        r#"weir_decisions_total{domain="d",rule="trial",outcome="over_limit"} 0"#,
        r#"weir_decisions_total{domain="d",rule="(override)",outcome="within_limit"} 1"#,
        r#"weir_limit{domain="d",rule="plan=pro,user",algorithm="fixed_window",window="10 years"} 10"#,
        r#"weir_limit{domain="d",rule="api",algorithm="token_bucket",window="second"} 7"#,
        r#"weir_limit{domain="d",rule="api",algorithm="fixed_window",window="day"} 30000000000"#,
        r#"weir_unmatched_descriptors_total{domain="d"} 1"#,
        r#"weir_unmatched_descriptors_total{domain=""} 2"#,
        r#"weir_calls_total{result="admitted"} 15"#,
        r#"weir_calls_total{result="refused"} 1"#,
        r#"weir_calls_total{result="invalid"} 1"#,
        r#"weir_call_duration_seconds_count{interface="grpc"} 16"#,
        r#"weir_call_duration_seconds_count{interface="json"} 1"#,
        "weir_ignored_refunds_total 1",
    ]);
}

#[tokio::test]
async fn shadow_mode_shows_what_it_would_have_refused() {
    let weir = Weir::serve(&users(1), &[("SHADOW_MODE", "true")]);
    repeat(&weir.client().await, "user=a", 3).await;
    Page::of(&weir).await.assert_has(&[r#"weir_calls_total{result="admitted"} 3"#, "weir_shadowed_calls_total 2"]);
    assert!(stats(&weir).await.contains("ratelimit.service.global_shadow_mode: 2\n"));
}

#[tokio::test]
async fn a_rejected_reload_shows_until_it_is_mended() {
    let weir = Weir::serve(&users(1), &[]);
    replace_limits(&weir, "domain: [");
    eventually("the fault shows", async || weir.metric("weir_config_faults").await == 1.0).await;
    let page = Page::of(&weir).await;
    page.assert_has(&[r#"weir_config_loads_total{result="rejected"} 1"#, "weir_config_domains 1"]);
    assert_eq!(page.sum("weir_limit{"), 1.0);
    assert!(page.sum("weir_config_loaded_timestamp_seconds") > 1e9);
    assert!(stats(&weir).await.contains("ratelimit.service.config_load_error: 1\n"));

    replace_limits(&weir, &users(5));
    eventually("the new limit shows, and no fault", async || {
        let page = Page::of(&weir).await;
        (page.sum("weir_limit{"), page.sum("weir_config_faults")) == (5.0, 0.0)
    })
    .await;
}

#[tokio::test]
async fn a_flood_and_an_outage_of_redis_show() {
    let mut redis = Redis::start();
    let weir = Weir::serve_on(&redis, &users(1), &[]);
    let client = weir.client().await;
    eventually("a flood is absorbed", async || {
        futures_util::future::join_all((0..100).map(|_| client.call("user=a"))).await;
        weir.metric("weir_absorbed_calls_total").await > 0.0
    })
    .await;
    let page = Page::of(&weir).await;
    let over = page.sum(r#"weir_decisions_total{domain="d",rule="user",outcome="over_limit"}"#);
    assert_eq!((over, page.sum("weir_store_up")), (page.sum(r#"weir_calls_total{result="refused"}"#), 1.0));

    redis.process.kill();
    eventually("the store is down", async || weir.metric("weir_store_up").await == 0.0).await;
    client.admits("user=b").await.unwrap_err();
    Page::of(&weir).await.assert_has(&[
        r#"weir_calls_total{result="store_error"} 1"#,
        r#"weir_decisions_total{domain="d",rule="user",outcome="uncounted"} 1"#,
        "weir_store_failures_total 1",
    ]);
    assert!(stats(&weir).await.contains("ratelimit.service.call.should_rate_limit.redis_error: 1\n"));
}

#[tokio::test]
async fn the_docs_list_every_metric() {
    let docs = include_str!("../../../docs/observability.md");
    let mut listed: Vec<_> = docs.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    listed.retain(|name| name.starts_with("weir_"));
    listed.sort_unstable();
    let weir = Weir::serve(&users(1), &[]);
    weir.client().await.call("user=a").await;
    assert_eq!(Page::of(&weir).await.families(), listed);
}
