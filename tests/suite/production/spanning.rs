//! Calls that span servers or tags, and the undoing of their charges.

use std::cell::RefCell;
use std::collections::HashMap;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use weir::{CallError, ShardBy, StoreError, StoreOptions};

use super::rig::AMPLE_LIMIT;
use super::rig::cluster::Cluster;
use crate::support::calls::{each_algorithm, limits, request, user_rule};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

const ALGORITHMS: [&str; 5] =
    ["fixed_window", "sliding_window", "sliding_log", "token_bucket", "leaky_bucket, max_delay: 54s"];

/// It refuses every call, and lives on the per-second server.
const GATE: &str = "{key: gate, rate_limit: {unit: second, requests_per_unit: 0}}";

/// It refuses every call too, on the main server.
const CLOSED: &str = "{key: closed, rate_limit: {unit: hour, requests_per_unit: 0}}";

fn on_two_servers(main: &Redis, per_second: &Redis) -> Replica {
    Replica::with(Some(main.server()), |options| {
        let StoreOptions::Redis(redis) = &mut options.store else { unreachable!() };
        redis.per_second = Some(per_second.server());
    })
}

fn ten_a_minute(algorithm: &str) -> String {
    format!("{GATE}, {}", user_rule(&format!("unit: minute, requests_per_unit: 10, algorithm: {algorithm}")))
}

/// The gate's server is frozen, which holds back the undo while time passes and other calls are charged.
#[tokio::test]
async fn an_undo_leaves_a_counter_as_if_the_refused_call_had_never_come() {
    let (main, gate) = (Redis::start(), Redis::start());
    let (weir, unrefused) = (on_two_servers(&main, &gate), Replica::new(None));
    let both = [&weir, &unrefused];
    let advance = |millis| both.iter().for_each(|replica| replica.advance(millis));
    let pauses = [(0, 0), (1, 0), (500, 1_000), (2_000, 0), (3_000, 6_000), (10_000, 0), (61_000, 0), (130_000, 0)];
    let cases = pauses.into_iter().flat_map(|pause| [(0, 0), (0, 3), (2, 0), (2, 3)].map(|calls| (pause, calls)));
    for algorithm in ALGORITHMS {
        both.iter().for_each(|replica| replica.rules(&ten_a_minute(algorithm)));
        for (number, case @ ((pause, second_pause), (earlier, later))) in cases.clone().enumerate() {
            let (user, check) = (format!("user={number}"), format!("user={number} +0"));
            let charge = async |count| join_all(both.map(|replica| replica.admitted(&user, count))).await;
            both.iter().for_each(|replica| replica.set_time("2026-08-20T00:00:59Z"));
            charge(earlier).await;

            gate.process.signal(Signal::SIGSTOP);
            let refused = format!("{user}; gate={number}");
            let (refusal, ()) = tokio::join!(biased; weir.call(&refused), async {
                assert_eq!(weir.call(&check).await, format!("ok {}", 9 - earlier));
                advance(pause);
                charge(later).await;
                advance(second_pause);
                gate.process.signal(Signal::SIGCONT);
            });
            assert_eq!(refusal, format!("over {} !", 10 - earlier));
            for _ in 0..3 {
                assert_eq!(weir.call(&check).await, unrefused.call(&check).await, "{algorithm}, {case:?}");
                advance(4_000);
            }
        }
    }
    assert!(main.keys().iter().all(|key| main.run::<i64>(&format!("PTTL {key}")) != -1));
}

#[tokio::test]
async fn undos_that_overtake_one_another_all_give_back() {
    let (main, gate) = (Redis::start(), Redis::start());
    let weir = on_two_servers(&main, &gate);
    for algorithm in ALGORITHMS {
        let rules = format!("{CLOSED}, {}", ten_a_minute(algorithm));
        weir.rules_with(&rules, |defaults| defaults.shard_by = Some(ShardBy::Descriptor));
        for pause in [0, 1, 2_000, 10_000] {
            let user = format!("user={pause}");
            let (slow, check) = (format!("{user}; gate=a"), format!("{user} +0"));
            gate.process.signal(Signal::SIGSTOP);
            tokio::join!(biased; weir.decide(&slow), async {
                assert_eq!(weir.call(&check).await, "ok 9");
                weir.advance(pause);
                assert_eq!(weir.admitted(&format!("{user}; closed=a"), 2).await, 0);
                assert_eq!(weir.admitted(&user, 1).await, 1);
                gate.process.signal(Signal::SIGCONT);
            });
            assert_eq!(weir.call(&check).await, "ok 9", "{algorithm} after {pause} ms");
        }
    }
}

#[tokio::test]
async fn a_cost_that_must_be_recorded_is_not_undone() {
    let (main, gate) = (Redis::start(), Redis::start());
    let weir = on_two_servers(&main, &gate);
    for algorithm in ALGORITHMS {
        weir.rules(&ten_a_minute(algorithm));
        assert_eq!(weir.call("user=a +3; user=b; gate=a").await, "over 7 10 !", "{algorithm}");
        assert_eq!(weir.call("user=a +0; user=b +0").await, "ok 7 10", "{algorithm}");
    }
}

#[tokio::test]
async fn the_undo_is_made_even_if_the_caller_has_left() {
    let (main, gate) = (Redis::start(), Redis::start());
    let weir = on_two_servers(&main, &gate);
    weir.rules(&ten_a_minute("fixed_window"));
    gate.process.signal(Signal::SIGSTOP);
    assert!(futures_util::FutureExt::now_or_never(weir.call("user=a; gate=a")).is_none());
    assert_eq!(weir.call("user=a +0").await, "ok 9");
    gate.process.signal(Signal::SIGCONT);
    eventually("the charge is undone", async || weir.call("user=a +0").await == "ok 10").await;
}

#[tokio::test]
async fn if_a_part_fails_only_a_refused_call_is_undone() {
    let (main, mut gate) = (Redis::start(), Redis::start());
    let weir = on_two_servers(&main, &gate);
    gate.process.kill();
    for algorithm in ALGORITHMS {
        let rules = format!("{CLOSED}, {}", ten_a_minute(algorithm));
        weir.rules_with(&rules, |defaults| defaults.shard_by = Some(ShardBy::Descriptor));
        let answer = weir.limiter.reserve(&request("user=a; gate=a")).await;
        assert_eq!(answer, Err(CallError::Store(StoreError::Down)));
        assert!(!weir.decide("user=a; gate=a; closed=a").await.admitted);
        assert_eq!(weir.call("user=a +0").await, "ok 9", "{algorithm}");
    }
}

#[tokio::test]
async fn redis_persecond_keeps_windows_of_one_second_on_a_server_of_their_own() {
    let (main, per_second) = (Redis::start(), Redis::start_with("redis-server", "requirepass second"));
    let rule = format!("{{key: user, rate_limits: [{{{AMPLE_LIMIT}}}, {{unit: second, requests_per_unit: 2000000}}]}}");
    let env = [
        ("REDIS_PERSECOND", "true"),
        ("REDIS_PERSECOND_URL", &per_second.address()),
        ("REDIS_PERSECOND_AUTH", "second"),
    ];
    let weir = Weir::serve_on(&main, &limits(&format!("{rule}, {GATE}")), &env);
    let client = weir.client().await;
    assert!(client.admits("user=a").await.unwrap());
    for (redis, window) in [(&per_second, "|1s."), (&main, "|10Y.")] {
        assert!(matches!(&redis.keys()[..], [key] if key.contains(window)), "{:?}", redis.keys());
    }
    assert!(!client.admits("user=a; gate=a").await.unwrap());
    assert_eq!(client.call("user=a +0").await.statuses[0].limit_remaining, 999_999);
}

#[tokio::test]
async fn racing_calls_that_span_tags_never_admit_too_many() {
    let cluster = Cluster::of_three().await;
    let replicas = [(); 2].map(|()| Replica::new(Some(cluster.server())));
    let rules = |user: &str, all: &str| format!("{}, {{key: all, rate_limit: {{{all}}}}}", user_rule(user));

    // 60 callers for six users. Halfway through, while calls and undos are in flight, `pause` passes.
    let race = async |pause: i64| {
        let (admitted, sent) = (RefCell::new(HashMap::<(u64, usize), usize>::new()), RefCell::new(0));
        let caller = async |number: usize| {
            // Two users call far more often than they may, so that their charges on `all` are undone.
            let (replica, user) = (&replicas[number % 2], [0, 0, 0, 1, 1, 1, 2, 3, 4, 5][number / 6]);
            for _ in 0..12 {
                if sent.replace_with(|sent| *sent + 1) == 360 {
                    replicas.iter().for_each(|replica| replica.advance(pause));
                }
                let hour = replica.now() / 3_600_000;
                if replica.decide(&format!("user={user}; all=a")).await.admitted {
                    *admitted.borrow_mut().entry((hour, user)).or_default() += 1;
                }
            }
        };
        join_all((0..60).map(caller)).await;
        admitted.into_inner()
    };

    for (index, (user, all)) in each_algorithm(20).iter().zip(each_algorithm(100)).enumerate() {
        replicas.iter().for_each(|replica| replica.rules(&rules(user, &all)));
        let admitted = race(if index == 0 { 3_600_000 } else { 0 }).await;
        let mut totals: HashMap<u64, usize> = HashMap::new();
        admitted.iter().for_each(|((hour, _), count)| *totals.entry(*hour).or_default() += count);
        assert_eq!(totals.len(), if index == 0 { 2 } else { 1 });
        assert!(admitted.values().all(|&count| count <= 20), "{user}: {admitted:?}");
        assert!(totals.values().all(|total| (40..=100).contains(total)), "{all}: {totals:?}");

        // These follow each replica's undos. The cost of 2 keeps them from being answered as part of a flood.
        join_all(replicas.iter().map(|replica| replica.decide("all=a +0; user=flush +2"))).await;
        let witness = Replica::new(Some(cluster.server()));
        witness.rules(&rules(user, &all));
        witness.advance((replicas[0].now() - witness.now()) as i64);
        let remaining = witness.decide("all=a +0").await.statuses[0].limit.as_ref().unwrap().remaining;
        assert_eq!(100 - remaining as usize, totals[&(replicas[0].now() / 3_600_000)], "{all}: {admitted:?}");
    }
}
