//! The charts, the rules, the box to try a descriptor, and health.

use std::fs;

use regex::Regex;
use serde_json::json;

use super::browser::Browser;
use super::{LIMITS, admin_get, call_as};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

#[tokio::test]
async fn traffic_shows_in_the_charts_and_on_rules_which_can_be_paged_searched_and_tried() {
    let tenants = (0..1_000).map(|n| format!("  - {{key: tenant, value: t{n}, descriptors: [{{key: path}}]}}\n"));
    let weir = Weir::serve(&format!("{LIMITS}{}", tenants.collect::<String>()), &[]);
    let browser = Browser::open(weir.admin_port).await;

    browser.shows("#rules", "user 2 per 10 years").await;
    browser.fill("#trial-descriptor", "user=ann").await;
    browser.click("#trial [type=submit]").await;
    browser.shows("#trial-result", "user=ann takes the rule user by key, at limits.yaml:3 2 left").await;
    assert_eq!(admin_get(&weir, "/api/status").await["calls"]["admitted"], 0);
    for verdict in ["Admitted 1 left after", "Admitted 0 left after", "Refused Retry in"] {
        browser.click("#trial-call").await;
        browser.shows("#trial-verdict", verdict).await;
    }
    browser.shows("#trial-result", "2 used, room again in").await;
    browser.fill("#trial-descriptor", "ann").await;
    browser.click("#trial [type=submit]").await;
    browser.shows("#trial-result", "expected a descriptor such as").await;

    for (selector, pattern) in [
        ("#calls-chart", r"Admitted 0/s Refused [1-9]"),
        ("#latency-chart", r"p50 [\d.]+ .?s p99 [\d.]+ .?s"),
        ("#rules .domain + tr", r"^user 2 per 10 years in UTC [1-9]\S*/s [1-9]\S*/s limits.yaml:3$"),
    ] {
        let pattern = Regex::new(pattern).unwrap();
        eventually(&format!("{selector} shows {pattern}"), async || {
            call_as(&weir, "user", "ann", 5).await;
            pattern.is_match(&browser.text(selector).await)
        })
        .await;
    }

    // The second page starts below a rule on the first, so it names that rule too.
    browser.click("#rules-pages button:last-child").await;
    browser.shows("#rules-pages", "51–100 of 2,001").await;
    assert_eq!(browser.text("#rules .domain + tr").await, "tenant=t24 › path limits.yaml:29");
    browser.fill("#rules-search", "t999").await;
    browser.shows("#rules tbody", "d tenant=t999 limits.yaml:1004 path limits.yaml:1004").await;
    assert_eq!(browser.text("#rules-pages").await, "");

    let arithmetic = "const { growth, percentile, perSecond } = await import('/rates.js');
        const [before, after] = [{time: 0, totals: [10, 10, 10]}, {time: 2000, totals: [50, 100, 110]}];
        const grown = growth(before, after);
        return [perSecond(grown, 0), ...[0.5, 0.99].map((share) => percentile(share, [10, 20, 40], grown.counts)),
            percentile(0.5, [10], [0]), growth(after, {...before, time: 3000})]";
    assert_eq!(browser.run(arithmetic, &[]).await, json!([20, 12, 38, null, null]));
}

#[tokio::test]
async fn a_broken_file_a_lost_store_and_a_lost_weir_are_each_announced() {
    let mut redis = Redis::start();
    let mut weir = Weir::serve_on(&redis, LIMITS, &[]);
    let browser = Browser::open(weir.admin_port).await;
    browser.shows("#health", "Healthy Redis is up 1 domain, loaded").await;
    assert_eq!(browser.text("#problems").await, "");

    let file = weir.process.folder.path().join("limits.yaml");
    fs::write(&file, LIMITS.replace("year", "yaer")).unwrap();
    redis.process.kill();
    call_as(&weir, "user", "ann", 1).await;
    browser.shows("#problems", "limits.yaml:4:24: unknown unit \"yaer\"; did you mean `year`?").await;
    browser.shows("#problems", "Redis is down.").await;

    weir.process.kill();
    browser.shows("#problems", "Weir is unreachable.").await;
    assert_eq!(browser.text("#health").await, "Unreachable");
    assert!(browser.text("#rules").await.contains("2 per 10 years"));

    fs::write(&file, LIMITS).unwrap();
    redis.process.restart();
    weir.process.restart();
    browser.shows("#health", "Healthy Redis is up").await;
    assert_eq!(browser.text("#problems").await, "");
}
