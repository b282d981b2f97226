//! Reading and resetting a subject's counters.

use serde_json::{Value, json};

use super::{admitted, api, exception, refusal, subject, two_per_user};
use crate::support::calls::limits;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

/// Each admits three at once, and gives none back while a test runs. The key is the algorithm.
const RULES: [(&str, &str); 5] = [
    ("fixed_window", "requests_per_unit: 3, unit: year, unit_multiplier: 10"),
    ("sliding_window", "requests_per_unit: 3, unit: year, unit_multiplier: 10"),
    ("sliding_log", "requests_per_unit: 3, unit: day"),
    ("token_bucket", "requests_per_unit: 3, unit: day"),
    ("leaky_bucket", "requests_per_unit: 4, unit: hour, unit_multiplier: 2, max_delay: 1h"),
];

async fn usage(weir: &Weir, query: Value) -> Vec<(u64, u64)> {
    let answer = api(weir, "GET /api/counters", query).await;
    let read = |counter: &Value| (counter["used"].as_u64().unwrap(), counter["remaining"].as_u64().unwrap());
    answer["counters"].as_array().unwrap().iter().map(read).collect()
}

async fn get_and_reset_each_algorithm(redis: Option<&Redis>) {
    let rules = RULES.map(|(name, rest)| format!("{{key: {name}, rate_limit: {{algorithm: {name}, {rest}}}}}"));
    let rules = limits(&rules.join(", "));
    let weir = redis.map_or_else(|| Weir::serve(&rules, &[]), |redis| Weir::serve_on(redis, &rules, &[]));
    for (name, _) in RULES {
        let (own, other) = (format!("{name}=a"), format!("{name}=b"));
        let keys_before = redis.map(Redis::keys);
        assert_eq!(usage(&weir, subject(&own)).await, [(0, 3)], "{name}");
        assert_eq!(api(&weir, "DELETE /api/counters", subject(&own)).await["reset"], 0, "{name}");
        assert_eq!(redis.map(Redis::keys), keys_before, "{name}");

        // One call each, since a leaky bucket would hold a second.
        assert_eq!(admitted(&weir, &format!("{own}; {other}"), 1).await, 1, "{name}");
        for _ in 0..2 {
            assert_eq!(usage(&weir, subject(&own)).await, [(1, 2)], "{name}");
        }
        assert_eq!(admitted(&weir, &format!("{own} +5"), 1).await, 0, "{name}");
        let counter = &api(&weir, "GET /api/counters", subject(&own)).await["counters"][0];
        assert!(counter["remaining"] == 0 && counter["reset_ms"].as_u64().unwrap() > 0, "{counter}");
        assert!(redis.is_none_or(|redis| redis.keys().iter().any(|key| counter["key"] == *key)), "{counter}");

        assert_eq!(api(&weir, "DELETE /api/counters", subject(&own)).await["reset"], 1, "{name}");
        assert_eq!(usage(&weir, subject(&own)).await, [(0, 3)], "{name}");
        assert_eq!(usage(&weir, subject(&other)).await, [(1, 2)], "{name}");
        assert_eq!(admitted(&weir, &own, 1).await, 1, "{name}");
        weir.process.until_logged(&format!("reset 1 counters of d [{own}]")).await;
    }
}

#[tokio::test]
async fn each_algorithm_on_the_embedded_store() {
    get_and_reset_each_algorithm(None).await;
}

#[tokio::test]
async fn each_algorithm_on_redis() {
    get_and_reset_each_algorithm(Some(&Redis::start())).await;
}

#[tokio::test]
async fn a_reset_ends_a_flood_at_once() {
    let redis = Redis::start();
    let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    assert_eq!(admitted(&weir, "user=a", 150).await, 2);
    api(&weir, "DELETE /api/counters", subject("user=a")).await;
    assert_eq!(admitted(&weir, "user=a", 3).await, 2);
}

#[tokio::test]
async fn a_reset_reaches_the_counters_of_an_override_and_those_behind_a_block() {
    let weir = Weir::serve(&two_per_user(), &[]);
    let overridden = json!({"domain": "d", "descriptor": "user=a", "override": "9/year"});
    api(&weir, "POST /api/calls", json!({"domain": "d", "descriptors": ["user=a"], "override": "9/year"})).await;
    admitted(&weir, "user=a", 2).await;
    api(&weir, "PUT /api/exceptions", exception("user=a", "block")).await;
    assert_eq!(usage(&weir, subject("user=a")).await, [(2, 0)]);
    assert_eq!(usage(&weir, overridden.clone()).await, [(1, 8)]);

    assert_eq!(api(&weir, "DELETE /api/counters", subject("user=a")).await["reset"], 2);
    assert_eq!(usage(&weir, overridden).await, [(0, 9)]);
}

#[tokio::test]
async fn a_failure_says_why() {
    let mut redis = Redis::start();
    let weir = Weir::serve_on(&redis, &two_per_user(), &[("WEIR_ON_STORE_FAILURE", "allow")]);
    redis.process.kill();
    for operation in ["GET /api/counters", "DELETE /api/counters"] {
        for (input, status, cause) in [
            (subject("user"), 400, "expected a descriptor"),
            (subject("user=\\x+1"), 400, "two hex digits"),
            (json!({"domain": "dd", "descriptor": "user=a"}), 404, "Did you mean `d`?"),
            (subject("user=a"), 503, "store"),
        ] {
            let found = refusal(&weir, operation, input).await;
            assert!(found.0 == status && found.1.contains(cause), "{operation}: {found:?}");
        }
    }
}
