//! Calls that wait for Redis: deadlines, cancellation and overload.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use nix::sys::signal::Signal;
use tokio::task::yield_now;
use tonic::Code;
use weir::{CallError, StoreError};

use super::rig::raw_client::{RawCall, RawClient};
use super::rig::{AMPLE_LIMIT, ample_limits, complaints, load, until_serving};
use crate::support::calls::{request, user_rule};
use crate::support::grpc::message;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

async fn connected(redis: &Redis) -> Replica {
    let weir = Replica::new(Some(redis.server()));
    weir.rules(&user_rule(AMPLE_LIMIT));
    weir.decide("user=a +0").await;
    weir
}

#[tokio::test]
async fn a_callers_deadline_is_kept_and_never_marks_the_store_down() {
    let redis = Redis::start();
    let weir = Weir::serve_on(&redis, &ample_limits(), &[("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true")]);
    let client = weir.client().await;
    client.call("user=a").await;
    redis.process.signal(Signal::SIGSTOP);
    for _ in 0..10 {
        client.send(message("user=hasty"), Some(Duration::from_millis(10))).await.unwrap_err();
    }
    // The client's own timer would give CANCELLED.
    let start = Instant::now();
    let status = client.send(message("user=a"), Some(Duration::from_secs(3))).await.unwrap_err();
    eprintln!("a deadline of 3 s: answered after {:.3?}", start.elapsed());
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "the store did not answer in time"));
    assert!(start.elapsed() >= Duration::from_millis(2_700));

    assert_eq!(weir.get("/healthcheck").await.status, 200);
    redis.process.signal(Signal::SIGCONT);
    assert_eq!(client.call("user=a").await.statuses[0].limit_remaining, 999_997);
    assert!(complaints(&weir).iter().all(|line| line.contains("slower than the deadline")), "{:?}", complaints(&weir));
}

#[tokio::test]
async fn a_queued_call_is_still_sent_when_its_caller_cancels() {
    let redis = Redis::start();
    let weir = connected(&redis).await;
    redis.process.signal(Signal::SIGSTOP);
    // One at a time, so that the first few fill the connection and the rest stay queued.
    for _ in 0..20 {
        assert!(weir.call("user=a +5").now_or_never().is_none());
        yield_now().await;
    }
    redis.process.signal(Signal::SIGCONT);
    assert_eq!(weir.call("user=a +0").await, "ok 999900");
}

#[tokio::test]
async fn overload_is_shed_at_once_and_what_was_shed_is_not_counted() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let weir = connected(&redis).await;
    redis.process.signal(Signal::SIGSTOP);
    let large = request(&["user=a"; 250].join(";"));
    let mut calls: FuturesUnordered<_> = (0..400).map(|_| weir.limiter.check(&large)).collect();
    assert_eq!(calls.next().await.unwrap(), Err(CallError::Store(StoreError::Overloaded)));

    redis.process.signal(Signal::SIGCONT);
    let served = calls.filter(|answer| std::future::ready(answer.is_ok())).count().await;
    assert!((262..400).contains(&served), "{served}");
    assert_eq!(weir.call("user=a +0").await, format!("ok {}", 1_000_000 - 250 * served));
}

/// Envoy resets each call that times out, whether it is Weir that stalls or Redis.
#[tokio::test]
async fn a_storm_of_stream_resets_does_not_close_the_connection() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let weir = Weir::serve_on(&redis, &ample_limits(), &[]);
    until_serving(&weir).await;
    let client = RawClient::connect(weir.grpc_port).await;
    assert!(client.admits("user=a").await.unwrap());
    let hundred_calls = async |call| try_join_all((0..100).map(|_| client.start(call))).await.unwrap();
    let reset = |calls: Vec<RawCall>| calls.into_iter().for_each(|mut call| call.stream.send_reset(h2::Reason::CANCEL));

    weir.process.signal(Signal::SIGSTOP);
    for _ in 0..25 {
        let calls = hundred_calls("user=unread").await;
        // Lets the calls leave before they are reset.
        for _ in 0..5 {
            yield_now().await;
        }
        reset(calls);
    }
    weir.process.signal(Signal::SIGCONT);
    assert!(client.admits("user=a").await.unwrap());

    redis.process.signal(Signal::SIGSTOP);
    for _ in 0..25 {
        let calls = hundred_calls("user=waiting").await;
        assert!(client.admits("unlimited=a").await.unwrap());
        reset(calls);
    }
    redis.process.signal(Signal::SIGCONT);
    assert!(client.admits("user=a").await.unwrap());
    assert!(redis.keys().iter().any(|key| key.contains("waiting")));
}

#[tokio::test]
async fn a_recorded_cost_waits_for_a_redis_that_is_full_or_busy() {
    for program in ["redis-server-6", "redis-server-8"] {
        let redis = Redis::start_with(program, "lua-time-limit 10");
        let weir = connected(&redis).await;
        let fails = async |call| weir.limiter.check(&request(call)).await == Err(CallError::Store(StoreError::Refused));
        redis.run::<()>("CONFIG SET maxmemory 1");
        assert!(fails("user=a +5").await && fails("user=a").await);
        redis.run::<()>("CONFIG SET maxmemory 0");
        eventually("the cost has come", async || weir.call("user=a +0").await == "ok 999995").await;

        let mut other_client = redis.connection();
        let endless = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
        other_client.send_packed_command(&endless).unwrap();
        eventually("Redis is busy", async || fails("user=a +0").await).await;
        assert!(fails("user=a +5").await);
        redis.run::<()>("SCRIPT KILL");
        eventually("Redis is free", async || !fails("user=a +0").await).await;
        eventually("the cost has come", async || weir.call("user=a +0").await == "ok 999990").await;
    }
}
