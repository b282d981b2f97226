//! Exactness when callers and replicas race, and when their clocks differ.

use futures_util::future::join_all;

use crate::support::calls::{each_algorithm, limits, user_rule};
use crate::support::grpc::Client;
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

/// Ten-year windows, so that none ends during the test.
pub const NARROW_AND_WIDE: &str =
    "{key: narrow, rate_limit: {unit: year, unit_multiplier: 10, requests_per_unit: 1000}},
                               {key: wide, rate_limit: {unit: year, unit_multiplier: 10, requests_per_unit: 100000}}";

/// 256 calls in flight, over four connections to each replica.
pub async fn race_admits_exactly_the_limit(replicas: &[Weir]) {
    let clients = join_all(replicas.iter().cycle().take(4 * replicas.len()).map(Weir::client)).await;
    let caller = |client: &Client| {
        let client = client.clone();
        tokio::spawn(async move {
            let mut admitted = 0;
            for _ in 0..12 {
                admitted += usize::from(client.admits("wide=a; narrow=a").await.unwrap());
            }
            admitted
        })
    };
    let admitted = join_all(clients.iter().cycle().take(256).map(caller)).await;
    assert_eq!(admitted.into_iter().map(Result::unwrap).sum::<usize>(), 1_000);
    assert_eq!(clients[0].call("wide=a +0").await.statuses[0].limit_remaining, 99_000);
}

#[tokio::test]
async fn two_replicas_on_one_redis_admit_exactly_the_limit() {
    let redis = Redis::start();
    race_admits_exactly_the_limit(&[(); 2].map(|()| Weir::serve_on(&redis, &limits(NARROW_AND_WIDE), &[]))).await;
}

#[tokio::test]
async fn workers_on_the_embedded_store_admit_exactly_the_limit() {
    race_admits_exactly_the_limit(&[Weir::serve(&limits(NARROW_AND_WIDE), &[("WEIR_WORKERS", "4")])]).await;
}

fn pair(redis: &Redis, limit: &str) -> [Replica; 2] {
    let replicas = [(); 2].map(|()| Replica::new(Some(redis.server())));
    replicas.iter().for_each(|replica| replica.rules(&user_rule(limit)));
    replicas
}

/// 64 callers on each replica make three calls each.
async fn race(replicas: &[Replica]) -> usize {
    join_all(replicas.iter().cycle().take(64 * replicas.len()).map(|replica| replica.admitted("user=a", 3)))
        .await
        .iter()
        .sum()
}

#[tokio::test]
async fn under_every_algorithm_racing_replicas_admit_what_a_serial_caller_would() {
    let redis = Redis::start();
    for limit in each_algorithm(100) {
        let (replicas, serial) = (pair(&redis, &limit), Replica::new(None));
        serial.rules(&user_rule(&limit));
        for pause in [0, 20_000, 3_500_000, 90_000, 1_800_000] {
            replicas.iter().chain([&serial]).for_each(|replica| replica.advance(pause));
            assert_eq!(race(&replicas).await, serial.admitted("user=a", 384).await, "{limit}");
        }
    }
}

#[tokio::test]
async fn a_clock_200_ms_behind_admits_nothing_extra() {
    let redis = Redis::start();
    for algorithm in ["fixed_window", "sliding_window", "sliding_log", "token_bucket", "leaky_bucket, max_delay: 1s"] {
        let limit = format!("unit: second, requests_per_unit: 10, algorithm: {algorithm}");
        let (replicas, serial) = (pair(&redis, &limit), Replica::new(None));
        serial.rules(&user_rule(&limit));
        [&replicas[0], &serial].iter().for_each(|replica| replica.advance(200));
        let (mut skewed, mut right) = (0, 0);
        for step in 0..60 {
            for turn in 0..4 {
                skewed += replicas[(step + turn) % 2].admitted("user=a", 3).await;
            }
            right += serial.admitted("user=a", 12).await;
            assert!(skewed <= right, "{skewed} against {right} at step {step} of {algorithm}");
            replicas.iter().chain([&serial]).for_each(|replica| replica.advance(70));
        }
        assert!(skewed + 2 >= right, "{skewed} against {right} under {algorithm}");
    }
}

#[tokio::test]
async fn a_clock_a_day_ahead_freezes_nobody() {
    let redis = Redis::start();
    for limit in each_algorithm(5) {
        let [right, ahead] = pair(&redis, &limit);
        ahead.advance(86_400_000);
        assert_eq!(ahead.admitted("user=a", 9).await, 5, "{limit}");
        assert!(right.admitted("user=a", 9).await <= 5, "{limit}");
        right.advance(7_200_000);
        assert_eq!(right.admitted("user=a", 9).await, 5, "{limit}");
    }
}

#[tokio::test]
async fn a_clock_stepped_back_a_day_freezes_nothing_in_the_embedded_store() {
    let weir = Replica::new(None);
    for limit in each_algorithm(5) {
        weir.rules(&user_rule(&limit));
        assert_eq!(weir.admitted("user=a", 9).await, 5, "{limit}");
        weir.advance(-86_400_000);
        assert!(weir.admitted("user=a", 9).await <= 5, "{limit}");
        weir.advance(7_200_000);
        assert_eq!(weir.admitted("user=a", 9).await, 5, "{limit}");
    }
}
