//! Verdicts and figures where two features meet.

use serde_json::{Value, json};
use weir::{Decision, Request};

use crate::support::calls::{each_algorithm, limits, request, reset, summary, user_rule};
use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::http;
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

/// The embedded store and Redis, with these rules.
fn on_both_stores(redis: &Redis, rules: &str) -> [Replica; 2] {
    redis.run::<()>("FLUSHALL");
    let replicas = [Replica::new(None), Replica::new(Some(redis.server()))];
    replicas.iter().for_each(|weir| weir.rules(rules));
    replicas
}

fn except(weir: &Replica, descriptor: &str, mut exception: Value) {
    exception["domain"] = json!("d");
    exception["descriptor"] = json!(descriptor);
    weir.limiter.set_exception(serde_json::from_value(exception).unwrap()).unwrap();
}

fn limit_of(requests: u64, unit: &str) -> Value {
    json!({"action": "limit", "limits": [{"requests_per_unit": requests, "unit": unit}]})
}

fn quota(key: &str, requests: u64, unit: &str) -> String {
    format!("{{key: {key}, quota_mode: true, rate_limit: {{requests_per_unit: {requests}, unit: {unit}}}}}")
}

fn retry_after(decision: &Decision) -> u64 {
    decision.retry_after().unwrap().as_secs()
}

#[tokio::test]
async fn an_exempt_quota_passes() {
    let redis = Redis::start();
    for weir in on_both_stores(&redis, &[quota("a", 0, "hour"), quota("b", 100, "hour")].join(",")) {
        assert_eq!(weir.call("a=1; b=1").await, "ok ! 99");
        except(&weir, "b=1", json!({"action": "exempt"}));
        assert_eq!(weir.call("a=1; b=1").await, "ok ! unlimited");
        assert_eq!(weir.call("a=1").await, "over !");
    }
}

#[tokio::test]
async fn exempt_traffic_is_tallied_but_touches_no_counter() {
    let redis = Redis::start();
    for sharing in ["", "group_by_prefix: {v4: 24},"] {
        redis.run::<()>("FLUSHALL");
        let weir = Replica::new(Some(redis.server()));
        weir.rules(&format!(
            "{{key: ip, {sharing} tally: {{name: t}}, rate_limit: {{requests_per_unit: 5, unit: day}}}}"
        ));
        except(&weir, "ip=10.0.0.1", json!({"action": "exempt"}));
        assert_eq!(weir.admitted("ip=10.0.0.1", 8).await, 8);
        assert_eq!(redis.keys(), ["w1:{d}tally:t:changed", "w1:{d}tally:t:totals"]);
        weir.limiter.remove_exception("d", "ip=10.0.0.1").unwrap();
        assert_eq!(weir.admitted("ip=10.0.0.1", 8).await, 5);
        assert_eq!(redis.run::<Vec<u64>>("HVALS w1:{d}tally:t:totals"), [13]);
    }
}

#[tokio::test]
async fn a_block_touches_no_counter_and_lasts_until_its_end() {
    let redis = Redis::start();
    for weir in on_both_stores(&redis, &user_rule("requests_per_unit: 5, unit: minute")) {
        assert_eq!(weir.call("user=a +4").await, "ok 1");
        except(&weir, "user=a", json!({"action": "block", "expires_at": "2026-08-20T00:00:42Z"}));
        assert_eq!(weir.call("user=a -3").await, "ok 0");
        assert_eq!(retry_after(&weir.decide("user=a +2").await), 42);
        weir.advance(42_000);
        assert_eq!(weir.admitted("user=a", 5).await, 1);
    }
}

#[tokio::test]
async fn resizing_one_member_of_a_group_changes_nothing_for_the_others() {
    let redis = Redis::start();
    let limit = "rate_limit: {requests_per_unit: 4, unit: hour, algorithm: token_bucket}";
    for (sharing, group) in [
        ("group_by_prefix: {v4: 24}", "ip=10.0.0.0/24"),
        ("cidr: 10.0.0.0/16, share_threshold: true", "ip=10.0.0.0/16"),
        ("value: '10.*', share_threshold: true", "ip=10.*"),
    ] {
        for weir in on_both_stores(&redis, &format!("{{key: ip, {sharing}, {limit}}}")) {
            assert_eq!(weir.admitted("ip=10.0.0.2", 9).await, 4);
            except(&weir, "ip=10.0.0.1", limit_of(100_000, "hour"));
            weir.advance(1_000);
            assert_eq!(weir.call("ip=10.0.0.1").await, "ok 99999");
            assert_eq!(weir.admitted("ip=10.0.0.2", 9).await, 0, "{sharing}");

            except(&weir, group, limit_of(7, "hour"));
            assert_eq!(weir.admitted("ip=10.0.0.2", 2).await + weir.admitted("ip=10.0.0.3", 9).await, 3, "{sharing}");
        }
    }
}

#[tokio::test]
async fn retry_after_counts_a_spent_quota_only_if_quotas_refused() {
    let redis = Redis::start();
    let each_second = user_rule("requests_per_unit: 1, unit: second");
    let rules = [each_second, quota("spent", 1, "month"), quota("ample", 99, "month"), quota("hourly", 1, "hour")];
    for weir in on_both_stores(&redis, &rules.join(",")) {
        assert!(weir.decide("user=a; spent=a; ample=a; hourly=a").await.admitted);
        assert_eq!(retry_after(&weir.decide("user=a; spent=a; ample=a").await), 1);
        assert_eq!(retry_after(&weir.decide("spent=a; hourly=a").await), 3_600);
        assert_eq!(retry_after(&weir.decide("user=a; spent=a").await), 12 * 86_400);
    }
}

#[tokio::test]
async fn a_cost_of_one_that_is_reported_after_the_response_is_recorded() {
    let redis = Redis::start();
    let rules = "{key: a, rate_limit: {requests_per_unit: 10, unit: hour}},
                 {key: b, rate_limit: {requests_per_unit: 2, unit: hour}}";
    for weir in on_both_stores(&redis, rules) {
        let mut served = 0;
        for user in 0..8 {
            if weir.decide(&format!("a={user} +0; b=all +0")).await.admitted {
                served += 1;
                weir.decide(&format!("a={user} +50; b=all +1")).await;
            }
        }
        assert_eq!(served, 2);
    }
}

#[tokio::test]
async fn a_cost_of_one_for_the_whole_request_is_not_recorded_when_it_is_refused() {
    let weir = Replica::new(None);
    weir.rules(&user_rule("requests_per_unit: 2, unit: hour"));
    let mut refused: Request = request("user=a; user=b @0/hour");
    refused.cost = Some(1);
    assert_eq!(summary(&weir.limiter.check(&refused).await.unwrap()), "over 2 !");
}

#[tokio::test]
async fn a_sliding_window_never_refuses_calls_that_keep_under_its_rate() {
    let redis = Redis::start();
    for (limit, spacing) in [(2, 35_000), (2, 30_001), (1, 60_001), (3, 20_001), (7, 8_572), (60, 1_001)] {
        let rule = user_rule(&format!("requests_per_unit: {limit}, unit: minute, algorithm: sliding_window"));
        for weir in on_both_stores(&redis, &rule) {
            for call in 0..150 {
                assert!(weir.decide("user=a").await.admitted, "call {call} of {limit} a minute, every {spacing} ms");
                weir.advance(spacing);
            }
        }
    }
}

#[tokio::test]
async fn a_sliding_window_of_one_is_exact() {
    let redis = Redis::start();
    for weir in on_both_stores(&redis, &user_rule("requests_per_unit: 1, unit: minute, algorithm: sliding_window")) {
        for pause in [0, 1, 29_000, 30_998, 777] {
            weir.advance(pause);
            assert_eq!(weir.call("user=a").await, "ok 0");
            weir.advance(59_999);
            assert_eq!(reset(&weir.decide("user=a").await), 1);
            assert_eq!(weir.call("user=a").await, "over !");
            weir.advance(1);
        }
    }
}

#[tokio::test]
async fn remaining_is_never_above_the_limit() {
    let redis = Redis::start();
    for bucket in ["token_bucket, burst: 300", "leaky_bucket, max_delay: 3s"] {
        for weir in
            on_both_stores(&redis, &user_rule(&format!("requests_per_unit: 100, unit: second, algorithm: {bucket}")))
        {
            assert_eq!(weir.call("user=a").await, "ok 100");
            assert!(weir.admitted("user=a", 310).await >= 299);
        }
    }
}

#[tokio::test]
async fn when_nothing_remains_the_reset_is_the_wait_for_one_more() {
    let redis = Redis::start();
    for weir in on_both_stores(&redis, &user_rule("requests_per_unit: 60, unit: hour, algorithm: token_bucket")) {
        assert_eq!(weir.admitted("user=a", 59).await, 59);
        let last = weir.decide("user=a").await;
        assert_eq!((&*summary(&last), reset(&last)), ("ok 0", 60_000));
    }
    for limit in each_algorithm(3) {
        for weir in on_both_stores(&redis, &user_rule(&limit)) {
            weir.decide("user=a").await;
            weir.advance(7);
            let last = weir.decide("user=a; user=a").await.statuses.remove(1).limit.unwrap();
            weir.advance(last.reset.as_millis() as i64 - 1);
            assert_eq!((last.remaining, weir.admitted("user=a", 1).await), (0, 0), "{limit}");
            weir.advance(1);
            assert_eq!(weir.admitted("user=a", 1).await, 1, "{limit}");
        }
    }
}

#[tokio::test]
async fn one_item_of_rate_limits_can_be_a_shadow_or_have_a_message() {
    let redis = Redis::start();
    let rule = "{key: user, message: rule, rate_limits: [
        {requests_per_unit: 1, unit: minute, shadow_mode: true},
        {requests_per_unit: 3, unit: minute},
        {requests_per_unit: 4, unit: day, message: daily}]}";
    for weir in on_both_stores(&redis, rule) {
        for expected in ["ok 2", "ok 1", "ok 0"] {
            assert_eq!(weir.call("user=a").await, expected);
        }
        assert_eq!(weir.decide("user=a").await.message.as_deref(), Some("rule"));
        weir.advance(60_000);
        assert_eq!(weir.call("user=a").await, "ok 0");
        assert_eq!(weir.decide("user=a").await.message.as_deref(), Some("daily"));
    }
}

#[tokio::test]
async fn what_a_shadow_limit_would_refuse_shows_in_metrics_and_in_no_header() {
    let rule = "{key: user, rate_limits: [{requests_per_unit: 0, unit: year, shadow_mode: true}]}";
    let weir = Weir::serve(&limits(rule), &[("LIMIT_RESPONSE_HEADERS_ENABLED", "true")]);
    let reply = weir.client().await.call("user=a").await;
    assert!(reply.statuses[0].current_limit.is_none() && reply.response_headers_to_add.is_empty(), "{reply:?}");
    let series = r#"weir_decisions_total{domain="d",rule="user",outcome="shadow_over_limit"}"#;
    assert_eq!(weir.metric(series).await, 1.0);
}

#[test]
fn a_misplaced_key_under_one_of_weirs_own_is_a_fault() {
    let limit = "requests_per_unit: 1, unit: day";
    for (rule, cause) in [
        (format!("rate_limits: [{{{limit}, quota_mode: true}}]"), "`quota_mode` has no effect here"),
        (format!("rate_limits: [{{{limit}, descriptors: []}}]"), "`descriptors` has no effect here"),
        (format!("rate_limits: [{{{limit}, replaces: [{{name: x, unit: day}}]}}]"), "`unit` has no effect here"),
        (format!("rate_limit: {{{limit}}}, tally: {{name: t, shadow_mode: true}}"), "`shadow_mode` has no effect"),
        ("group_by_prefix: {v4: 24, rate_limit: {}}".to_owned(), "`rate_limit` has no effect here"),
        (format!("rate_limit: {{{limit}, message: x}}"), "`message` belongs beside `rate_limit`"),
        ("rate_limits: [{unlimited: true, shadow_mode: true}]".to_owned(), "takes no `shadow_mode`"),
        (format!("rate_limits: [{{{limit}, shadow_mode: true, replaces: [{{name: x}}]}}]"), "cannot replace"),
    ] {
        let fault = weir::Rules::from_yaml(&limits(&format!("{{key: a, {rule}}}"))).unwrap_err().to_string();
        assert!(fault.contains(cause), "{fault}");
    }
}

#[tokio::test]
async fn under_rate_limit_a_misplaced_shadow_mode_is_ignored_as_in_envoyproxy_ratelimit() {
    let weir = Replica::new(None);
    weir.rules(&user_rule("requests_per_unit: 0, unit: day, shadow_mode: true"));
    assert_eq!(weir.call("user=a").await, "over !");
}

#[tokio::test]
async fn quotas_of_one_backend_and_model_are_spent_together() {
    let rules = "{key: backend_name, descriptors: [{key: model_name_override, descriptors: [
        {key: small, quota_mode: true, rate_limit: {requests_per_unit: 1, unit: year}},
        {key: large, quota_mode: true, metadata: {from: large}, rate_limit: {requests_per_unit: 99, unit: year}}]}]}";
    let weir = Weir::serve(&limits(rules), &[("RESPONSE_DYNAMIC_METADATA", "true")]);
    let call = async |quotas: &[(&str, &str)]| {
        let descriptor = |&(backend, key): &(&str, &str)| {
            let entries = [("backend_name", backend), ("model_name_override", "m"), (key, "x")];
            json!({"entries": entries.map(|(key, value)| json!({"key": key, "value": value}))})
        };
        let body = json!({"domain": "d", "descriptors": quotas.iter().map(descriptor).collect::<Vec<_>>()});
        let reply = http::send(weir.http_port, "POST", "/json", &[], &body.to_string()).await;
        let mut metadata = serde_json::from_str::<Value>(&reply.body).unwrap()["dynamicMetadata"].take();
        (reply.status, metadata["passedBackends"].take(), metadata["metadata"].take())
    };
    let passed = |backend| json!([{"backend_name": backend, "model_name_override": "m"}]);
    let first = [("first", "small"), ("first", "large")];
    assert_eq!(call(&first).await, (200, passed("first"), json!({"from": "large"})));
    assert_eq!(call(&first).await, (429, Value::Null, Value::Null));
    assert_eq!(call(&[first[0], ("second", "small"), first[1]]).await, (200, passed("second"), Value::Null));
}

#[tokio::test]
async fn no_wait_outlasts_the_exception_that_causes_it() {
    let redis = Redis::start();
    let rules = [quota("a", 9, "day"), quota("spent", 0, "hour"), user_rule("requests_per_unit: 2, unit: hour")];
    for weir in on_both_stores(&redis, &rules.join(",")) {
        let for_3_seconds = |mut exception: Value| {
            exception["expires_at"] = json!("2026-08-20T00:00:03Z");
            exception
        };
        except(&weir, "a=1", for_3_seconds(json!({"action": "block"})));
        except(&weir, "user=added", for_3_seconds(limit_of(0, "day")));
        except(&weir, "user=lowered", for_3_seconds(limit_of(1, "hour")));
        except(&weir, "user=raised", for_3_seconds(limit_of(3, "hour")));
        for (call, wait) in [("a=1; spent=1", 3), ("user=added", 3), ("user=lowered", 3), ("user=raised", 3_600)] {
            weir.admitted(call, 3).await;
            assert_eq!(retry_after(&weir.decide(call).await), wait, "{call}");
        }
    }
}

#[tokio::test]
async fn a_block_on_an_address_holds_for_all_its_spellings() {
    let weir = Replica::new(None);
    weir.rules("{key: ip, group_by_prefix: {v4: 24}, rate_limit: {requests_per_unit: 9, unit: hour}}");
    for (blocked, spelling) in [("10.9.9.9", "::ffff:10.9.9.9"), ("2001:db8::1", "2001:DB8:0::1")] {
        except(&weir, &format!("ip={blocked}"), json!({"action": "block"}));
        assert_eq!(weir.call(&format!("ip={spelling}")).await, "over !");
    }
}

#[tokio::test]
async fn envoy_gives_the_wait_after_which_the_call_passes() {
    let limit = |unit| format!("rate_limit: {{requests_per_unit: 1, unit: {unit}, algorithm: sliding_log}}");
    let rules = format!(
        "{{key: user, {}}}, {{key: spent, quota_mode: true, {}}}, {}",
        limit("hour"),
        limit("month"),
        quota("ample", 99, "month")
    );
    let weir = Weir::serve(&format!("{{domain: demo, descriptors: [{rules}]}}"), &[]);
    let of_user = "- request_headers: {header_name: x-user, descriptor_key: user}";
    let more = |key| format!("\n{:24}- actions: [generic_key: {{descriptor_key: {key}, descriptor_value: a}}]", "");
    let actions = [of_user, &more("spent"), &more("ample")].concat();
    let with_header = "domain: demo\n                      enable_retry_after_header: true";
    let envoy = Envoy::demo(weir.grpc_port, &[FAIL_CLOSED, (of_user, &actions), ("domain: demo", with_header)]);
    assert_eq!(envoy.get_as("ann").await.status, 200);
    let wait: u64 = envoy.get_as("ann").await.header("retry-after").parse().unwrap();
    assert!((3_500..=3_600).contains(&wait), "{wait}");
}
