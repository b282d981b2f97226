//! What Weir sends to Redis, and what it leaves there.

use nix::sys::signal::Signal;
use redis::Commands;
use tonic::Code;
use weir::ShardBy;

use crate::support::calls::{each_algorithm, limits, summary, user_rule};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

/// One rule with a limit of each algorithm.
fn five_limits(count: u64) -> String {
    format!("{{key: user, rate_limits: [{{{}}}]}}", each_algorithm(count).join("}, {"))
}

async fn connected(redis: &Redis, rules: &str) -> Replica {
    let weir = Replica::new(Some(redis.server()));
    weir.rules(rules);
    weir.decide("user=warm +0").await;
    redis.run::<()>("CONFIG RESETSTAT");
    weir
}

#[tokio::test]
async fn a_lone_call_with_five_limits_is_one_eval_and_so_are_calls_that_wait_together() {
    let redis = Redis::start();
    let weir = connected(&redis, &five_limits(10)).await;
    assert_eq!(weir.call("user=a").await, "ok 9");
    assert_eq!((redis.script_runs(), redis.keys().len()), (1, 5));

    let decisions = weir.together(&["user=a"; 15]).await;
    assert_eq!(decisions.iter().position(|decision| !decision.admitted), Some(9));
    assert_eq!((redis.script_runs(), redis.calls_of("incrby")), (2, 1));
}

#[tokio::test]
async fn checks_refunds_and_refusals_create_no_key() {
    let redis = Redis::start();
    let weir = connected(&redis, &five_limits(10)).await;
    assert_eq!(weir.call("user=a +0; user=b -5").await, "ok 10 10");
    assert_eq!(weir.call("user=c; user=d @0/hour").await, "over 10 !");
    assert_eq!(redis.keys(), [""; 0]);
}

/// These names and values are a stored format. A change needs a new version in the prefix.
#[tokio::test]
async fn keys_values_and_ttls_are_as_documented() {
    let redis = Redis::start();
    let weir = connected(&redis, &five_limits(10)).await;
    weir.advance(600_000);
    weir.decide("user=a:b +3").await;
    let numbers =
        |numbers: &[u64]| numbers.iter().flat_map(|number| number.to_be_bytes()[1..].to_vec()).collect::<Vec<u8>>();
    let (mut connection, now) = (redis.connection(), weir.now());
    for (suffix, value, lasts) in [
        ("1h.an21", b"3".to_vec(), 3_000_000),
        ("1h-sw", numbers(&[now, 3, 0]), 6_600_000),
        ("1h-sl", numbers(&[now, 0, 3]), 3_600_000),
        ("2h-tb", numbers(&[now, 3, 0, 1, 3]), 7_200_000),
        ("2m-lb", numbers(&[now, 3, 0, 1, 3]), 120_000),
    ] {
        let key = format!("w1:{{d}}user=a:b|{suffix}");
        let found: Vec<(Vec<u8>, u64)> = match suffix {
            "1h-sl" => connection.zrange_withscores(&key, 0, -1).unwrap(),
            _ => vec![(connection.get(&key).unwrap(), now)],
        };
        assert_eq!(found, [(value, now)], "{key} among {:?}", redis.keys());
        let ttl: u64 = connection.pttl(&key).unwrap();
        assert!((lasts + 1..=lasts + 5_000).contains(&ttl), "{key} lasts {ttl}");
    }

    let rule = "{key: plan, value: 'p*', share_threshold: true, descriptors: [{key: user, rate_limit: {unit: month, requests_per_unit: 1}}]}";
    for (shard_by, user, key) in [
        (ShardBy::Domain, "é{".to_owned(), "w1:{d}plan~p*,user=%C3%A9%7B|1M.tkns00"),
        (ShardBy::Descriptor, "a".to_owned(), "w1:d{plan~p*,user=a}|1M.tkns00"),
        (ShardBy::Key("user".into()), "a".to_owned(), "w1:d{a}plan~p*,user=a|1M.tkns00"),
        (ShardBy::Domain, "a".repeat(65), "w1:{d}plan~p*,user=#635361c48bb9eab14198e76ea8ab7f1a41685d6a|1M.tkns00"),
    ] {
        redis.run::<()>("FLUSHALL");
        weir.rules_with(rule, |defaults| defaults.shard_by = Some(shard_by));
        weir.decide(&format!("plan=pro,user={user}")).await;
        assert_eq!(redis.keys(), [key]);
    }
}

#[tokio::test]
async fn a_corrupt_key_fails_no_call_in_its_run_and_is_overwritten() {
    let redis = Redis::start();
    let weir = connected(&redis, &five_limits(10)).await;
    weir.decide("user=broken").await;
    let keys = redis.keys();
    let (ascii, scored) = ("x".repeat(35), format!("ZADD KEY 1 {} 2e12 {}", "\0".repeat(21), "y".repeat(21)));
    let strings = ["junk", "-3", "1.5", "nan", "1e300", &ascii[..21], &ascii].map(|value| format!("SET KEY {value}"));
    for spoil in strings.iter().map(String::as_str).chain(["LPUSH KEY x", "ZADD KEY 1 x", &scored]) {
        redis.run::<()>("FLUSHALL");
        keys.iter().for_each(|key| redis.run::<()>(&spoil.replace("KEY", key)));
        let decisions = weir.together(&["user=a", "user=broken", "user=b"]).await;
        assert_eq!(decisions.iter().map(summary).collect::<Vec<_>>(), ["ok 9"; 3], "{spoil}");
        assert_eq!(weir.call("user=broken").await, "ok 8", "{spoil}");
        assert!(keys.iter().all(|key| redis.run::<i64>(&format!("PTTL {key}")) > 0), "{spoil}");
    }
}

#[tokio::test]
async fn unreadable_values_and_ignored_refunds_show_in_metrics() {
    let redis = Redis::start();
    let weir = Weir::serve_on(&redis, &limits(&user_rule("unit: year, requests_per_unit: 9")), &[]);
    let client = weir.client().await;
    client.call("user=a").await;
    let key = &redis.keys()[0];
    for spoil in [format!("SET {key} junk"), format!("SADD {key} junk")] {
        redis.run::<()>("FLUSHALL");
        redis.run::<()>(&spoil);
        assert_eq!(client.call("user=a; user=b -1").await.statuses[0].limit_remaining, 8);
    }
    assert_eq!(weir.metric("weir_unreadable_values_total").await, 2.0);
    assert_eq!(weir.metric("weir_ignored_refunds_total").await, 2.0);
    weir.process.until_logged("ignoring refunds").await;
    assert_eq!(weir.process.log().matches("ignoring refunds").count(), 1);
}

#[tokio::test]
async fn a_sliding_logs_work_does_not_follow_its_cost_or_length() {
    let redis = Redis::start();
    let weir = connected(&redis, &user_rule("algorithm: sliding_log, unit: hour, requests_per_unit: 2000")).await;
    for _ in 0..2_000 {
        weir.decide("user=a").await;
        weir.advance(1);
    }
    let commands =
        || ["zrange", "zcount", "zadd", "zrem", "zremrangebyrank"].map(|name| redis.calls_of(name)).iter().sum::<u64>();
    for (pause, call, expected) in
        [(0, "user=a", "over !"), (0, "user=a +700", "over !"), (3_599_500, "user=a", "ok 800")]
    {
        redis.run::<()>("CONFIG RESETSTAT");
        weir.advance(pause);
        assert_eq!(weir.call(call).await, expected);
        assert!(commands() <= 8, "{} commands for {call}", commands());
    }
    let entries: u64 = redis.run(&format!("ZCARD {}", redis.keys()[0]));
    assert_eq!(entries, 2_002 - 32, "lapsed entries go a few at a time");
}

#[tokio::test]
async fn a_dead_or_silent_redis_gives_unavailable_and_service_resumes_unaided() {
    let mut redis = Redis::start();
    let weir = Weir::serve_on(
        &redis,
        &limits(&user_rule("unit: year, requests_per_unit: 1000000")),
        &[("REDIS_TIMEOUT", "250ms")],
    );
    let client = weir.client().await;
    let works = async || eventually("calls succeed", async || client.admits("user=a").await.is_ok()).await;
    works().await;

    redis.process.signal(Signal::SIGSTOP);
    assert_eq!(client.admits("user=a").await.unwrap_err().code(), Code::Unavailable);
    redis.process.signal(Signal::SIGCONT);
    works().await;

    redis.process.kill();
    assert_eq!(client.admits("user=a").await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(weir.get("/healthcheck").await.status, 200);
    redis.process.restart();
    works().await;
}
