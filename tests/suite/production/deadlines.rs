//! Envoy's 20 ms deadline, against a Redis that is far away or has too much to do.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use weir::{CallError, StoreError};

use super::rig::path::Path;
use super::rig::raw_client::{RawCall, RawClient};
use super::rig::slow_motion::{ENVOYS_DEADLINE, Outcome, SlowMotion};
use super::rig::{AMPLE_LIMIT, complaints, denying_rule, load, until_serving};
use crate::support::calls::{each_algorithm, limits, summary, user_rule};
use crate::support::envoy::Envoy;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

fn assert_all_in_time(outcomes: &[Outcome]) {
    let slowest = outcomes.iter().map(|(_, took)| *took).max().unwrap();
    assert!(slowest < ENVOYS_DEADLINE, "Weir took {slowest:?}");
}

fn admitted(outcomes: &[Outcome]) -> usize {
    outcomes.iter().filter(|(result, _)| result.as_ref().is_ok_and(|decision| decision.admitted)).count()
}

#[tokio::test(start_paused = true)]
async fn under_overload_most_of_the_capacity_is_answered_in_time_and_the_rest_is_not_charged() {
    const CAPACITY_PER_TICK: usize = 10;
    const TICKS: usize = 1_000;
    for calls_per_tick in [14, 25] {
        let mut rig = SlowMotion::start(&denying_rule(AMPLE_LIMIT)).await;
        rig.time_per_user = Duration::from_millis(1) / CAPACITY_PER_TICK as u32;
        let outcomes = rig.load(calls_per_tick, TICKS, |number| format!("user={number}")).await;
        assert_all_in_time(&outcomes);
        let served = admitted(&outcomes);
        eprintln!("{served} of {} at {calls_per_tick} a tick", CAPACITY_PER_TICK * TICKS);
        assert!(served * 10 >= CAPACITY_PER_TICK * TICKS * 7, "{served} at {calls_per_tick} a tick");

        let counts: Vec<usize> =
            redis::cmd("MGET").arg(rig.redis().keys()).query(&mut rig.redis().connection()).unwrap();
        assert_eq!(counts.iter().sum::<usize>(), served);
    }
}

#[tokio::test(start_paused = true)]
async fn under_overload_recorded_costs_are_all_counted() {
    let rules = format!("{}, {{key: tokens, rate_limit: {{{AMPLE_LIMIT}}}}}", user_rule(AMPLE_LIMIT));
    let mut rig = SlowMotion::start(&rules).await;
    rig.time_per_user = Duration::from_micros(100);
    let outcomes = rig.load(20, 300, |number| format!("user={number}; tokens=a +7")).await;
    assert_all_in_time(&outcomes);
    assert!(outcomes.iter().any(|(result, _)| *result == Err(CallError::Store(StoreError::Timeout))));
    assert_eq!(summary(&rig.ask("tokens=a +0").await), format!("ok {}", 1_000_000 - 7 * outcomes.len()));
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_refused_because_redis_is_too_far_use_up_nothing() {
    for limit in each_algorithm(50) {
        let mut rig = SlowMotion::start(&denying_rule(&limit)).await;
        rig.round_trip = Duration::from_millis(30);
        let outcomes = rig.load(1, 50, |_| "user=a".into()).await;
        assert_all_in_time(&outcomes);
        assert!(outcomes.iter().all(|(result, _)| !result.as_ref().unwrap().admitted));
        assert_eq!(summary(&rig.ask("user=a +0").await), "ok 50", "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_redis_10_ms_away_none_of_5000_calls_a_second_fails() {
    let mut rig = SlowMotion::start(&user_rule(AMPLE_LIMIT)).await;
    rig.round_trip = Duration::from_millis(10);
    let outcomes = rig.load(5, 1_000, |number| format!("user={number}")).await;
    assert_all_in_time(&outcomes);
    assert_eq!(admitted(&outcomes), 5_000);
}

/// Envoy fails open, so a 429 is Weir's answer and a 200 is Envoy's own timeout.
#[tokio::test]
async fn behind_envoy_a_slow_redis_is_answered_for_and_reported() {
    let redis = Redis::start();
    let path = Path::to(&redis);
    let limits = format!("{{domain: demo, descriptors: [{}]}}", denying_rule(AMPLE_LIMIT));
    let weir = Weir::serve(&limits, &[("REDIS_URL", &path.address()), ("REDIS_TIMEOUT", "30s")]);
    until_serving(&weir).await;
    let envoy = Envoy::demo(weir.grpc_port, &[("timeout: 1s", "timeout: 0.02s")]);
    let _turn = load::turn().await;
    path.set_round_trip(Duration::from_millis(30));
    eventually("Weir refuses several in a row", async || envoy.statuses("ann", 3).await == [429; 3]).await;

    weir.process.until_logged("the store is slower than the deadline").await;
    assert_eq!(complaints(&weir).len(), 1, "{:?}", complaints(&weir));
    assert!(weir.metric("weir_store_late_calls_total").await >= 3.0);
    assert_eq!(weir.metric("weir_store_up").await, 1.0);
}

/// The pause makes all the calls arrive at once, which is far more than one worker can answer in 20 ms.
#[tokio::test]
async fn a_worker_with_too_much_to_do_turns_away_only_what_it_may() {
    const EACH: usize = 1_000;
    let rules = ["user", "tokens", "patient"].map(|key| format!("{{key: {key}, rate_limit: {{{AMPLE_LIMIT}}}}}"));
    let weir = Weir::serve(&limits(&rules.join(",")), &[]);
    let client = RawClient::connect(weir.grpc_port).await;
    assert!(client.admits("other=a").await.unwrap());
    let _turn = load::turn().await;
    let plain = ["user=a"; 40].join(";");
    weir.process.signal(Signal::SIGSTOP);
    let mut calls = Vec::new();
    for _ in 0..EACH {
        for (call, timeout) in [(&*plain, Some("20m")), ("tokens=a +7; tokens=b +0", Some("20m")), ("patient=a", None)]
        {
            calls.push(client.start_within(call, timeout).await.unwrap());
        }
    }
    weir.process.signal(Signal::SIGCONT);

    let answers = join_all(calls.into_iter().map(RawCall::admitted)).await;
    let errors = || answers.iter().filter_map(|answer| answer.as_ref().err());
    assert!(errors().all(|error| error.reason() == Some(h2::Reason::REFUSED_STREAM)));
    let shed = errors().count();
    assert!((1..EACH).contains(&shed), "{shed}");
    let statuses = weir.client().await.call("user=a +0; tokens=a +0; patient=a +0").await.statuses;
    let used: Vec<_> = statuses.iter().map(|status| 1_000_000 - status.limit_remaining as usize).collect();
    assert_eq!(used, [40 * (EACH - shed), 7 * EACH, EACH]);
    assert_eq!(weir.metric("weir_shed_calls_total").await, shed as f64);
    weir.process.until_logged("calls come faster than a worker can answer them").await;
}
