//! One caller's large work, or a pause of Weir's own, fails nobody else.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::rig::load::{self, Load, Shape};
use super::rig::{AMPLE_LIMIT, ample_limits, complaints};
use crate::support::calls::user_rule;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

const LARGEST_LOG: &str = "algorithm: sliding_log, unit: hour, requests_per_unit: 100000";

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_pause_of_weir_is_not_taken_for_an_outage_of_redis() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let weir = Weir::serve(&ample_limits(), &[("REDIS_URL", &redis.address())]);
    let load = Load::start(&weir, Shape { users: usize::MAX, deadline: None }).await;
    for _ in 0..3 {
        // With Redis stopped first, the pause surely finds calls on their way.
        redis.process.signal(Signal::SIGSTOP);
        tokio::time::sleep(Duration::from_millis(10)).await;
        weir.process.signal(Signal::SIGSTOP);
        redis.process.signal(Signal::SIGCONT);
        tokio::time::sleep(Duration::from_millis(400)).await;
        weir.process.signal(Signal::SIGCONT);
        load.next(100).await;
    }
    let account = load.finish().await;
    assert_eq!((account.failed(), account.lost_on([&redis]).len()), (0, 0));
    assert_eq!(complaints(&weir), [""; 0]);
}

#[tokio::test]
async fn the_largest_call_goes_in_small_runs_and_lets_others_by() {
    let redis = Redis::start();
    let weir = Replica::new(Some(redis.server()));
    let log = |hours| format!("{{algorithm: sliding_log, unit: hour, unit_multiplier: {hours}, requests_per_unit: 5}}");
    let logs: Vec<_> = (1..=16).map(log).collect();
    weir.rules(&format!("{{key: wide, rate_limits: [{}]}}, {}", logs.join(","), user_rule(AMPLE_LIMIT)));
    weir.decide("user=a").await;

    let largest = (0..1_000).map(|number| format!("wide={number}")).collect::<Vec<_>>().join(";");
    let bystander = async {
        weir.decide("user=a").await;
        redis.run::<usize>("DBSIZE")
    };
    let (decision, keys_meanwhile) = tokio::join!(weir.decide(&largest), bystander);
    assert!(decision.admitted && keys_meanwhile < 4_000, "{keys_meanwhile}");
    assert_eq!(redis.run::<usize>("DBSIZE"), 16_001);
    assert!(redis.script_runs() > 16_000 / 50, "{}", redis.script_runs());
}

#[tokio::test]
async fn a_refund_of_a_whole_log_is_made_a_little_at_a_time() {
    let redis = Redis::start();
    let weir = Replica::new(Some(redis.server()));
    weir.rules(&user_rule(LARGEST_LOG));
    let key = "w1:{d}user=a|1h-sl";
    let mut fill = redis::cmd("ZADD");
    fill.arg(key);
    for before in 0..100_000 {
        let time = weir.now() + before;
        fill.arg(time).arg([time, before, 1].iter().flat_map(|n| n.to_be_bytes()[1..].to_vec()).collect::<Vec<u8>>());
    }
    fill.exec(&mut redis.connection()).unwrap();
    weir.advance(100_000);
    assert_eq!(weir.call("user=a").await, "over !");

    assert!(weir.decide("user=a -99990").await.admitted);
    eventually("the refund is complete", async || weir.call("user=a +0").await == "ok 99990").await;
    assert!(redis.calls_of("zremrangebyscore") > 99_990 / 300);
    assert_eq!(redis.run::<usize>(&format!("ZCARD {key}")), 11);
    // The ten that stay are the oldest.
    weir.advance(3_500_004);
    assert_eq!(weir.call("user=a +0").await, "ok 99995");
}
