//! Series that are named after request values: where they show, and that they level off.

use std::ops::Range;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use futures_util::{StreamExt, stream};

use super::page::Page;
use super::sinks::Sink;
use super::{Exporting, allowing, stats};
use crate::support::calls::limits;
use crate::support::grpc::{Client, RateLimitRequest, message};
use crate::support::weir::Weir;

const HITS: &str = "ratelimit_service_rate_limit_total_hits";

fn rules() -> String {
    limits(&format!(
        "{{key: user, detailed_metric: true, {0}}}, {{key: plan, value_to_metric: true, descriptors: [{{key: user, {0}}}]}}",
        allowing(10)
    ))
}

/// A call of each kind that names a series: `detailed_metric`, `value_to_metric`, an override and an unknown domain.
fn calls_with(value: &str) -> [RateLimitRequest; 4] {
    let mut overridden = message(&format!("other={value}"));
    overridden.descriptors[0].limit =
        Some(RateLimitOverride { requests_per_unit: 1_000, unit: RateLimitUnit::Minute.into() });
    let unknown = RateLimitRequest { domain: value.into(), ..message("user=a") };
    [message(&format!("user={value}")), message(&format!("plan={value},user=a")), overridden, unknown]
}

async fn send_each_kind(client: &Client, value: &str) {
    for call in calls_with(value) {
        client.send(call, None).await.unwrap();
    }
}

#[tokio::test]
async fn past_the_cap_hits_go_to_an_overflow_series() {
    let sink = Sink::statsd().await;
    let exporting = Exporting::serve(&rules(), &sink.env(&[("WEIR_MAX_VALUE_SERIES", "4")]));
    let client = exporting.weir.client().await;
    for value in [&*"long".repeat(200), "first", "second", "first"] {
        send_each_kind(&client, value).await;
    }
    let page = exporting.page().await;
    assert_eq!(
        page.samples(HITS),
        [
            format!(r#"{HITS}{{domain="d",key1="other_first"}} 2"#),
            format!(r#"{HITS}{{domain="d",key1="overflow"}} 6"#),
            format!(r#"{HITS}{{domain="d",key1="plan_first",key2="user"}} 2"#),
            format!(r#"{HITS}{{domain="d",key1="user_first"}} 2"#),
        ]
    );
    page.assert_has(&[
        "ratelimit_service_rate_limit_first_domain_not_found 2",
        "ratelimit_service_rate_limit_overflow_domain_not_found 2",
    ]);
    sink.reaches("ratelimit.service.rate_limit.d.user_first.total_hits", 2).await;
    sink.reaches("ratelimit.service.rate_limit.d.overflow.total_hits", 6).await;

    let own = Page::of(&exporting.weir).await;
    own.assert_has(&["weir_value_series 4"]);
    assert!(!own.0.contains("first") && !stats(&exporting.weir).await.contains("first"));
}

#[tokio::test]
async fn with_no_sink_no_value_is_kept() {
    let weir = Weir::serve(&rules(), &[]);
    send_each_kind(&weir.client().await, "first").await;
    assert_eq!(weir.metric("weir_value_series").await, 0.0);
    assert!(stats(&weir).await.contains("ratelimit.service.rate_limit.d.user.total_hits: 1\n"));
}

#[tokio::test]
async fn series_and_memory_level_off_under_distinct_values() {
    let env = [("WEIR_MAX_VALUE_SERIES", "200"), ("WEIR_MAX_MEMORY", "64KiB"), ("WEIR_WORKERS", "1")];
    let exporting = Exporting::serve(&rules(), &env);
    let client = exporting.weir.client().await;
    let after = async |values: Range<u32>| {
        // Long values, so that keeping each of them would show within so few calls.
        let send = async |value| send_each_kind(&client, &format!("{value:0400}")).await;
        stream::iter(values).for_each_concurrent(16, send).await;
        let series = exporting.page().await.samples("").len() + Page::of(&exporting.weir).await.samples("").len();
        (series, exporting.weir.process.resident_bytes())
    };
    // The allocator takes about 20,000 calls to settle.
    let (first, second) = (after(0..6_000).await, after(6_000..10_000).await);
    assert_eq!(second.0, first.0);
    assert!(second.1 < first.1 + first.1 / 20, "from {} to {} bytes", first.1, second.1);
    assert_eq!(exporting.page().await.sum(HITS), 30_000.0);
    assert!(exporting.weir.metric("weir_evictions_total").await > 0.0);
}
