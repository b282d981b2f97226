//! Through a real Envoy, with the demo's own files.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::http;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const LIMITS: &str = include_str!("../../envoy/limits.yaml");

fn minute() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / 60
}

/// Ten-year windows, so that none ends during a test.
fn two_for_each_user() -> &'static str {
    "{domain: demo, descriptors: [{key: user, rate_limit: {unit: year, unit_multiplier: 10, requests_per_unit: 2}}]}"
}

async fn demo_limits_users_and_addresses(start: impl Fn() -> Weir) {
    // The binary runs on the real clock, so a run during which a minute ends is made again.
    let (user, first, refusal, anonymous) = loop {
        let weir = start();
        let envoy = Envoy::demo(weir.grpc_port, &[FAIL_CLOSED]);
        let began = minute();
        let (first, user, refusal) =
            (envoy.get_as("ann").await, envoy.statuses("ann", 19).await, envoy.get_as("ann").await);
        let mut anonymous = Vec::new();
        for _ in 0..81 {
            anonymous.push(http::get(envoy.port, "/", &[]).await.status);
        }
        if minute() == began {
            break (user, first, refusal, anonymous);
        }
    };
    assert_eq!((first.status, &*first.body, user), (200, "Hello.\n", vec![200; 19]));
    assert_eq!(
        (first.header("x-ratelimit-limit"), first.header("x-ratelimit-remaining")),
        ("20, 20;w=60, 100;w=60", "19")
    );
    assert_eq!((refusal.status, &*refusal.body), (429, "Too many requests. Try again in a minute.\n"));
    assert!((1..=60).contains(&refusal.header("x-ratelimit-reset").parse::<u32>().unwrap()));
    assert_eq!(anonymous, [vec![200; 80], vec![429]].concat());
}

#[tokio::test]
async fn the_demo_works_on_the_embedded_store() {
    demo_limits_users_and_addresses(|| Weir::serve(LIMITS, &[])).await;
}

#[tokio::test]
async fn the_demo_works_on_redis() {
    let redis = Redis::start();
    demo_limits_users_and_addresses(|| {
        redis.run::<()>("FLUSHALL");
        Weir::serve_on(&redis, LIMITS, &[])
    })
    .await;
}

#[tokio::test]
async fn a_header_that_is_not_utf8_is_limited_with_dynamic_metadata_on() {
    let weir = Weir::serve(two_for_each_user(), &[("RESPONSE_DYNAMIC_METADATA", "true")]);
    let echo = "domains: [\"*\"]
                      response_headers_to_add:
                        - header: {key: x-seen, value: '%DYNAMIC_METADATA(envoy.filters.http.ratelimit:domain)%'}";
    let envoy = Envoy::demo(weir.grpc_port, &[FAIL_CLOSED, ("domains: [\"*\"]", echo)]);
    assert_eq!(envoy.statuses(b"a\xff\xfeb", 3).await, [200, 200, 429]);
    assert_eq!(envoy.statuses(vec![b'{'; 50_000], 3).await, [200, 200, 429]);
    let other = envoy.get_as(b"a\xfe\xffb").await;
    assert_eq!((other.status, other.header("x-seen")), (200, "demo"));
}

#[tokio::test]
async fn a_refund_at_the_end_of_the_stream_lets_nothing_extra_through_after_a_429() {
    let weir = Weir::serve(two_for_each_user(), &[]);
    let route = "route: {cluster: application}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]
                                - actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]
                                  hits_addend: {number: 1, is_negative_hits: true}
                                  apply_on_stream_done: true";
    let envoy = Envoy::demo(weir.grpc_port, &[FAIL_CLOSED, ("route: {cluster: application}", route)]);
    for (sent, expected) in (1..).zip([200, 200, 429, 429, 429]) {
        assert_eq!(envoy.get_as("ann").await.status, expected);
        eventually("the refund arrives", async || weir.metric("weir_ignored_refunds_total").await == f64::from(sent))
            .await;
    }
}

#[tokio::test]
async fn a_window_of_several_units_never_shows_a_false_length() {
    let rules = "{domain: demo, descriptors: [{key: user, rate_limit: {unit: minute, unit_multiplier: 10, requests_per_unit: 50}}]}";
    for (send_multiplier, expected) in [("false", "50"), ("true", "50, 50;w=600")] {
        let weir = Weir::serve(rules, &[("WEIR_SEND_UNIT_MULTIPLIER", send_multiplier)]);
        assert_eq!(
            Envoy::demo(weir.grpc_port, &[FAIL_CLOSED]).get_as("ann").await.header("x-ratelimit-limit"),
            expected
        );
    }
}

#[tokio::test]
async fn a_leaky_bucket_refuses_a_turn_that_is_past_envoys_timeout() {
    let limit = "algorithm: leaky_bucket, unit: minute, requests_per_unit: 1, max_delay: 5m";
    let weir = Weir::serve(&format!("{{domain: demo, descriptors: [{{key: user, rate_limit: {{{limit}}}}}]}}"), &[]);
    let envoy = Envoy::demo(weir.grpc_port, &[FAIL_CLOSED]);
    let statuses = tokio::time::timeout(Duration::from_secs(15), envoy.statuses("ann", 2)).await;
    assert_eq!(statuses.unwrap(), [200, 429]);
}
