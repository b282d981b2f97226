//! The sentinels name different masters.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use weir::RedisTopology;

use super::rig::forwarder::{Forwarder, Mode};
use super::rig::sentinels::Sentinels;
use super::rig::{AMPLE_LIMIT, master, replica_of};
use crate::support::calls::{request, user_rule};
use crate::support::process::eventually;
use crate::support::redis::{Redis, server_at};
use crate::support::replica::Replica;

fn weir_at(url: &str) -> Replica {
    let weir = Replica::new(Some(server_at(RedisTopology::Sentinel, url)));
    weir.rules(&user_rule(AMPLE_LIMIT));
    weir
}

/// Whether a call made now is counted there.
async fn uses(weir: &Replica, master: &Redis) -> bool {
    master.run::<()>("FLUSHALL");
    weir.limiter.reserve(&request("user=a")).await.is_ok() && !master.keys().is_empty()
}

async fn until_using(weir: &Replica, master: &Redis) {
    eventually("Weir uses that master", async || uses(weir, master).await).await;
}

/// Waits until Weir has had several chances to act on what this sentinel says.
async fn until_polled(sentinel: &Redis) {
    // Each look is a command too, and a poll is two.
    let commands = || sentinel.info("total_commands_processed").parse::<u64>().unwrap();
    let mut expected = commands() + 8;
    let has_been_polled = async || {
        expected += 1;
        commands() >= expected
    };
    eventually("the sentinel has been polled", has_been_polled).await;
}

#[tokio::test]
async fn the_nearest_sentinel_is_outvoted_by_far_ones_when_it_names_a_dead_master() {
    let [mut dead, right] = [(); 2].map(|()| Redis::start());
    let sentinels = Sentinels::naming(&[(&dead, 0), (&right, 0), (&right, 0)]);
    dead.process.kill();
    sentinels.0[1..].iter().for_each(|far| far.process.signal(Signal::SIGSTOP));
    let weir = weir_at(&sentinels.url());
    let answer_late = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        sentinels.0[1..].iter().for_each(|far| far.process.signal(Signal::SIGCONT));
    };
    let (is_right, ()) = tokio::join!(uses(&weir, &right), answer_late);
    assert!(is_right);
}

#[tokio::test]
async fn one_sentinel_is_outvoted_whatever_its_epoch_and_is_not_believed_when_the_others_die() {
    for epoch in [0, 5, 9] {
        let [stale, right] = [(); 2].map(|()| Redis::start());
        let mut sentinels = Sentinels::naming(&[(&stale, epoch), (&right, 5), (&right, 5)]);
        let weir = weir_at(&sentinels.url());
        assert!(uses(&weir, &right).await, "at the start, epoch {epoch}");
        until_polled(&sentinels.0[0]).await;
        right.run::<()>("CLIENT KILL TYPE normal");
        until_using(&weir, &right).await;
        until_polled(&sentinels.0[0]).await;
        if epoch <= 5 {
            sentinels.0.truncate(1);
            until_polled(&sentinels.0[0]).await;
        }
        assert!(uses(&weir, &right).await, "epoch {epoch}");
        assert_eq!(stale.script_runs(), 0, "epoch {epoch}");
    }
}

#[tokio::test]
async fn a_master_that_is_named_by_hand_is_followed_once_most_sentinels_name_it() {
    for epoch in [0, 5] {
        let [old, new] = [(); 2].map(|()| Redis::start());
        let sentinels = Sentinels::naming(&[(&old, epoch); 3]);
        let weir = weir_at(&sentinels.url());
        assert!(uses(&weir, &old).await);
        sentinels.repoint(2, &new);
        until_polled(&sentinels.0[2]).await;
        assert!(uses(&weir, &old).await);
        sentinels.repoint(1, &new);
        until_using(&weir, &new).await;
    }
}

#[tokio::test]
async fn silent_sentinels_hardly_delay_connecting_and_outvote_the_first_when_they_wake() {
    let [stale, right] = [(); 2].map(|()| Redis::start());
    let sentinels = Sentinels::naming(&[(&stale, 5), (&right, 0), (&right, 0)]);
    sentinels.0[1..].iter().for_each(|silent| silent.process.signal(Signal::SIGSTOP));
    let start = Instant::now();
    let weir = weir_at(&sentinels.url());
    assert!(uses(&weir, &stale).await);
    assert!(start.elapsed() < Duration::from_secs(1), "{:?}", start.elapsed());
    sentinels.0[1..].iter().for_each(|silent| silent.process.signal(Signal::SIGCONT));
    until_using(&weir, &right).await;
}

#[tokio::test]
async fn the_last_sentinel_alive_is_followed_when_it_changes_its_mind() {
    let [old, new] = [(); 2].map(|()| Redis::start());
    let mut sentinels = Sentinels::naming(&[(&old, 5); 3]);
    let weir = weir_at(&sentinels.url());
    assert!(uses(&weir, &old).await);
    until_polled(&sentinels.0[0]).await;
    sentinels.0.truncate(1);
    sentinels.repoint(0, &new);
    until_using(&weir, &new).await;
}

#[tokio::test]
async fn a_lone_address_is_followed_to_an_older_epoch() {
    let [old, new] = [(); 2].map(|()| Redis::start());
    let sentinels = Sentinels::naming(&[(&old, 5)]);
    let address = Forwarder::to(&sentinels.0[0], Mode::Pass);
    let weir = weir_at(&format!("main,{}", address.address()));
    assert!(uses(&weir, &old).await);
    sentinels.repoint(0, &new);
    until_using(&weir, &new).await;
    assert!(address.connections() > 8, "it may lead to several sentinels, so it is asked on several connections");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_planned_failover_is_followed_promptly_while_one_of_three_is_silent() {
    let old = master("redis-server", "");
    let new = replica_of("redis-server", old.port, "").await;
    let mut sentinels = Sentinels::watching(old.port, &[""; 3]).await;
    let weir = weir_at(&sentinels.url());
    assert!(uses(&weir, &old).await);
    let silent = sentinels.0.remove(0);
    silent.process.signal(Signal::SIGSTOP);
    sentinels.0[0].run::<()>("SENTINEL FAILOVER main");
    sentinels.until_naming(new.port).await;
    let promoted = Instant::now();
    until_using(&weir, &new).await;
    eprintln!("planned failover: followed after {:.0?}", promoted.elapsed());
    assert!(promoted.elapsed() < Duration::from_secs(1), "{:?}", promoted.elapsed());
}
