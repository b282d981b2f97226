//! One Redis fails in each of its ways, under load and with an account of every call.

use std::time::Duration;

use nix::sys::signal::Signal;
use tonic::Code;

use super::rig::forwarder::{Forwarder, Mode};
use super::rig::load::{self, Account, DISTINCT, Load, Shape};
use super::rig::{AMPLE_LIMIT, complaints};
use crate::support::calls::limits;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const RECOVERY: Duration = Duration::from_secs(1);

/// With the default store timeout, and a limit for each way of storing a counter.
fn serve(address: &str, env: &[(&str, &str)]) -> Weir {
    let hourly = |algorithm| format!("{{algorithm: {algorithm}, unit: hour, requests_per_unit: 1000}}");
    let all = format!("{{{AMPLE_LIMIT}}}, {}, {}", hourly("sliding_log"), hourly("token_bucket"));
    let env = [&[("REDIS_URL", address), ("WEIR_WORKERS", "2")], env].concat();
    Weir::serve(&limits(&format!("{{key: user, rate_limits: [{all}]}}")), &env)
}

/// Lets the fault last for 1,500 calls, and checks them and Weir's memory.
async fn endure(weir: &Weir, load: &Load) {
    load.next(500).await;
    let memory = weir.process.resident_bytes();
    let outage = Account(load.next(1_000).await);
    assert_eq!(outage.failed(), 1_000);
    assert!(outage.median() < Duration::from_millis(125), "calls wait though Redis is known to fail: {outage}");
    let growth = weir.process.resident_bytes().saturating_sub(memory);
    assert!(growth < 8 << 20, "memory grew by {growth} bytes");
    eprintln!("during the fault: {outage}, memory grew by {} KiB", growth >> 10);
}

async fn recover(fault: &str, weir: &Weir, load: Load, redis: &Redis) {
    let recovery = load.until_served().await;
    let account = load.finish().await;
    eprintln!("{fault}: served again after {recovery:.0?}; {account}; {} log lines", complaints(weir).len());
    assert!(recovery < RECOVERY, "{recovery:?}");
    assert_eq!(account.lost_on([redis]).len(), 0);
    assert!((1..=10).contains(&complaints(weir).len()), "{:#?}", complaints(weir));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn killed() {
    let _turn = load::turn().await;
    let mut redis = Redis::start_with("redis-server", "appendonly yes\nappendfsync no");
    let weir = serve(&format!("localhost:{}", redis.port), &[]);
    let load = Load::start(&weir, DISTINCT).await;
    redis.process.kill();
    endure(&weir, &load).await;
    redis.process.restart();
    redis.process.wait_for_port(redis.port);
    eventually("Redis has loaded its data", async || redis.info("loading") == "0").await;
    recover("killed", &weir, load, &redis).await;
    weir.process.until_logged("is available again").await;
}

/// envoyproxy/ratelimit#978: with no deadline, calls piled up until the process was killed.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn frozen_while_calls_have_no_deadline() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let weir = serve(&redis.address(), &[]);
    let load = Load::start(&weir, Shape { deadline: None, ..DISTINCT }).await;
    redis.process.signal(Signal::SIGSTOP);
    endure(&weir, &load).await;
    redis.process.signal(Signal::SIGCONT);
    recover("frozen", &weir, load, &redis).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn out_of_memory() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let weir = serve(&redis.address(), &[]);
    let load = Load::start(&weir, DISTINCT).await;
    redis.run::<()>("CONFIG SET maxmemory 1");
    let keys: usize = redis.run("DBSIZE");
    endure(&weir, &load).await;
    assert_eq!(redis.run::<usize>("DBSIZE"), keys);
    redis.run::<()>("CONFIG SET maxmemory 0");
    recover("out of memory", &weir, load, &redis).await;
    assert!(weir.process.log().contains("OOM"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn replies_dropped() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let proxy = Forwarder::to(&redis, Mode::Pass);
    let weir = serve(&proxy.address(), &[]);
    let load = Load::start(&weir, DISTINCT).await;
    proxy.set_mode(Mode::DropReplies);
    endure(&weir, &load).await;
    proxy.set_mode(Mode::Pass);
    recover("replies dropped", &weir, load, &redis).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn connections_closed_in_place_of_replies() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let proxy = Forwarder::to(&redis, Mode::Pass);
    let weir = serve(&proxy.address(), &[]);
    let load = Load::start(&weir, DISTINCT).await;
    proxy.set_mode(Mode::CloseAtSecondReply);
    assert!(load.next(500).await.iter().any(|call| call.code == Code::Unavailable));
    proxy.set_mode(Mode::Pass);
    recover("connections closed", &weir, load, &redis).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn scripts_flushed() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let weir = serve(&redis.address(), &[("REDIS_TIMEOUT", "30s")]);
    let load = Load::start(&weir, DISTINCT).await;
    for _ in 0..20 {
        redis.run::<()>("SCRIPT FLUSH");
        load.next(20).await;
    }
    let account = load.finish().await;
    eprintln!("scripts flushed: {account}");
    assert_eq!((account.failed(), account.lost_on([&redis]).len()), (0, 0));
    assert!(redis.calls_of("eval") >= 20 && complaints(&weir).is_empty());
}

#[tokio::test]
async fn a_long_timeout_does_not_delay_the_recovery_from_a_silent_connection() {
    let redis = Redis::start();
    let proxy = Forwarder::to(&redis, Mode::DropReplies);
    let weir = serve(&proxy.address(), &[("REDIS_TIMEOUT", "60s")]);
    eventually("both workers are connecting", async || proxy.connections() >= 2).await;
    proxy.set_mode(Mode::Pass);
    let client = weir.client().await;
    assert!(tokio::time::timeout(Duration::from_secs(10), client.admits("user=a")).await.unwrap().unwrap());
}
