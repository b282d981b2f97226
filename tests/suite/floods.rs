//! Floods of refused calls stay off Redis, and that never changes what is admitted or recorded.

use crate::support::calls::{each_algorithm, reset, user_rule};
use crate::support::redis::Redis;
use crate::support::replica::Replica;

const RULES: &str = "{key: user, rate_limit: {unit: second, requests_per_unit: 5}},
                     {key: other, rate_limit: {unit: hour, requests_per_unit: 1000}},
                     {key: trial, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 0}},
                     {key: quota, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 0}}";

async fn flooded(redis: &Redis) -> Replica {
    let weir = Replica::new(Some(redis.server()));
    weir.rules(RULES);
    assert_eq!(weir.admitted("user=a", 60).await, 5);
    assert_eq!(weir.call("other=a; user=a").await, "over - !");
    weir
}

#[tokio::test]
async fn fewer_than_one_call_in_a_hundred_reaches_redis() {
    let redis = Redis::start();
    let weir = Replica::new(Some(redis.server()));
    for limit in each_algorithm(5) {
        weir.rules(&user_rule(&limit));
        assert_eq!(weir.admitted("user=a", 60).await, 5);
        let wait = reset(&weir.decide("user=a").await);
        redis.run::<()>("CONFIG RESETSTAT");
        for _ in 0..500 {
            weir.advance(1);
            assert!(weir.together(&["user=a"; 4]).await.iter().all(|decision| !decision.admitted));
        }
        assert_eq!(redis.script_runs(), 6, "{limit}");
        assert_eq!(reset(&weir.decide("user=a").await), wait - 500);
    }
}

#[tokio::test]
async fn it_ends_the_moment_the_limit_frees_up_or_changes() {
    let redis = Redis::start();
    let weir = flooded(&redis).await;
    assert_eq!(weir.call("user=a @6/second").await, "ok 0");
    weir.rules(&RULES.replace("requests_per_unit: 5", "requests_per_unit: 7"));
    assert_eq!(weir.call("user=a").await, "ok 0");

    weir.rules(&user_rule("algorithm: token_bucket, unit: second, requests_per_unit: 50"));
    assert_eq!(weir.admitted("user=a", 150).await, 50);
    weir.advance(20);
    assert_eq!(weir.admitted("user=a", 5).await, 1);
}

#[tokio::test]
async fn it_swallows_no_charge_that_must_be_recorded() {
    let redis = Redis::start();
    let weir = flooded(&redis).await;
    assert_eq!(weir.call("other=a +400; user=a").await, "over 600 !");
    assert_eq!(weir.call("other=a -100; user=a").await, "over 700 !");
}

#[tokio::test]
async fn a_refund_counts_at_once_here_and_within_100_ms_elsewhere() {
    let redis = Redis::start();
    let (here, elsewhere) = (flooded(&redis).await, Replica::new(Some(redis.server())));
    elsewhere.rules(RULES);
    assert_eq!(elsewhere.admitted("user=a", 60).await, 0);
    assert_eq!(here.call("user=a -4").await, "ok 4");
    assert_eq!(here.call("user=a").await, "ok 3");
    assert_eq!(elsewhere.call("user=a").await, "over !");
    elsewhere.advance(100);
    assert_eq!(elsewhere.admitted("user=a", 9).await, 3);
}

#[tokio::test]
async fn shadow_and_quota_limits_always_ask_redis() {
    let redis = Redis::start();
    let weir = flooded(&redis).await;
    redis.run::<()>("CONFIG RESETSTAT");
    assert_eq!((weir.admitted("trial=a", 80).await, weir.admitted("quota=a", 80).await), (80, 0));
    assert_eq!(redis.script_runs(), 160);
}

#[tokio::test]
async fn mixed_costs_and_repeated_counters_are_absorbed_too() {
    let redis = Redis::start();
    let weir = Replica::new(Some(redis.server()));
    for limit in each_algorithm(5) {
        weir.rules(&user_rule(&format!("charge: admitted, {limit}")));
        assert_eq!(weir.admitted("user=a", 5).await + weir.admitted("user=b", 4).await, 9);
        redis.run::<()>("CONFIG RESETSTAT");
        for _ in 0..500 {
            weir.advance(1);
            for call in ["user=a +3", "user=a", "user=a +2", "user=b; user=b"] {
                assert!(!weir.decide(call).await.admitted);
            }
        }
        assert!(redis.script_runs() < 140, "{} runs under {limit}", redis.script_runs());
        assert!(weir.decide("user=b").await.admitted, "a smaller demand still fits under {limit}");
    }
}
