//! One clock: neither a late script nor a replica's skew moves a counter's time.

use std::time::Duration;

use weir::{Clock, RedisServer};

use super::rig::cluster::Cluster;
use super::rig::forwarder::{Forwarder, Mode};
use super::rig::path::Path;
use super::rig::{SERVERS, documented_acl};
use crate::support::calls::{request, reset, user_rule};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::replica::Replica;

/// On the real time, but so far ahead.
async fn skewed(server: RedisServer, millis: i64, limit: &str) -> Replica {
    let weir = Replica::with(Some(server), |options| {
        options.clock = Clock::skewed(millis);
        options.key_prefix = "weir:".into();
    });
    weir.rules(&user_rule(limit));
    weir.limiter.connect().await;
    weir
}

async fn assert_follows_redis(server: RedisServer) {
    const LIMIT: &str = "unit: day, unit_multiplier: 3650, requests_per_unit: 9";
    let right = skewed(server.clone(), 0, LIMIT).await;
    for skew in [4_000, -4_000, 300, 86_400_000, -86_400_000] {
        let weir = skewed(server.clone(), skew, LIMIT).await;
        // The time to the window's end tells the time. A slow answer proves less, and the next one mends that.
        let agrees = async || {
            let before = reset(&right.decide("user=a").await);
            let between = reset(&weir.decide("user=a").await);
            let after = reset(&right.decide("user=a").await);
            (after - 200..=before + 200).contains(&between)
        };
        eventually(&format!("a clock {skew} ms ahead shows Redis's time"), agrees).await;
    }
}

#[tokio::test]
async fn replicas_take_the_time_from_each_server_with_the_smallest_acl() {
    for program in SERVERS {
        let redis = Redis::start_with(program, documented_acl("user weir "));
        assert_follows_redis(redis.server().with_auth(&"weir:PASSWORD".into())).await;
        assert_eq!(redis.run::<Vec<redis::Value>>("ACL LOG"), []);
        assert_eq!(redis.keys().len(), 1, "the probe leaves no key");
    }
}

#[tokio::test]
async fn replicas_take_the_time_from_a_cluster_and_through_a_proxy_that_inspects_scripts() {
    assert_follows_redis(Cluster::of_three().await.server()).await;
    let redis = Redis::start();
    assert_follows_redis(Forwarder::to(&redis, Mode::Inspect).server()).await;
}

/// Redis's clock cannot be faked, so this takes its three seconds. A slow machine only makes the user calmer.
#[tokio::test]
async fn a_replica_4_s_ahead_gets_nobody_refused() {
    let redis = Redis::start();
    let play = async |algorithm| {
        let limit = format!("unit: second, requests_per_unit: 10, algorithm: {algorithm}");
        let ahead = skewed(redis.server(), 4_000, &limit).await;
        let right = skewed(redis.server(), 0, &limit).await;
        assert!(ahead.decide("user=a").await.admitted);
        for _ in 0..15 {
            tokio::time::sleep(Duration::from_millis(200)).await;
            assert!(right.decide("user=a").await.admitted, "{algorithm}");
        }
    };
    futures_util::future::join_all(["fixed_window", "sliding_window", "sliding_log", "token_bucket"].map(play)).await;
}

#[tokio::test]
async fn a_script_that_runs_7_s_late_reopens_nothing() {
    for algorithm in
        ["fixed_window", "sliding_window", "sliding_log", "token_bucket", "leaky_bucket, max_delay: 9900ms"]
    {
        let redis = Redis::start();
        let path = Path::to(&redis);
        let [stalled, other] = [path.server(), redis.server()].map(|server| Replica::new(Some(server)));
        for weir in [&stalled, &other] {
            weir.rules(&user_rule(&format!(
                "unit: second, unit_multiplier: 10, requests_per_unit: 100, algorithm: {algorithm}"
            )));
            weir.decide("user=a +0").await;
        }
        path.set_stalled(true);
        let call = request("user=a");
        let spend_meanwhile = async {
            eventually("the call is on its way", async || !path.is_empty()).await;
            [&stalled, &other].iter().for_each(|weir| weir.advance(7_000));
            assert_eq!(other.admitted("user=a", 110).await, 100, "{algorithm}");
            path.set_stalled(false);
        };
        let (late, ()) = tokio::join!(stalled.limiter.reserve(&call), spend_meanwhile);
        assert!(!late.unwrap().admitted, "{algorithm}");
        assert_eq!(stalled.admitted("user=a", 5).await + other.admitted("user=a", 5).await, 0, "{algorithm}");
        // By then, a log whose time had been turned back would be empty again.
        other.advance(3_000);
        assert!(algorithm != "sliding_log" || other.admitted("user=a", 5).await == 0);
    }
}
