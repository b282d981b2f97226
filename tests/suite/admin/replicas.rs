//! Exceptions in Redis.

use std::time::Instant;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{admitted, api, exception, raise, refusal, subject, two_per_user};
use crate::commands::{remote, stdout_json};
use crate::production::rig::cluster::Cluster;
use crate::production::rig::{SERVERS, complaints, documented_acl};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const SET: &str = "PUT /api/exceptions";
const VALUES: &str = "w1:{exceptions}values";

async fn until_outcome(weir: &Weir, descriptor: &str, outcome: &str) {
    let has_it = async || api(weir, "GET /api/explain", subject(descriptor)).await["outcome"] == outcome;
    eventually(&format!("{descriptor} is {outcome}"), has_it).await;
}

/// Writes them in the stored format.
fn seed(redis: &Redis, exceptions: impl Iterator<Item = Value>) {
    let field = |exception: &Value| format!("d\n{}", exception["descriptor"].as_str().unwrap());
    let fields: Vec<_> = exceptions.map(|exception| (field(&exception), exception.to_string())).collect();
    redis::cmd("HSET").arg(VALUES).arg(fields).exec(&mut redis.connection()).unwrap();
    redis.run::<()>("HSET w1:{exceptions}head lineage seeded");
}

/// Sets, changes and removes one through each replica in turn.
async fn assert_shared(first: &Weir, second: &Weir) {
    api(first, SET, exception("user=a", "block")).await;
    let start = Instant::now();
    until_outcome(second, "user=a", "blocked").await;
    println!("it reached the second replica in {:?}", start.elapsed());
    assert_eq!(admitted(second, "user=a", 1).await, 0);
    api(second, SET, exception("user=a", "exempt")).await;
    until_outcome(first, "user=a", "unlimited").await;
    api(first, "DELETE /api/exceptions", subject("user=a")).await;
    until_outcome(second, "user=a", "limited").await;

    // With no wait between the two.
    api(first, SET, exception("user=b", "block")).await;
    api(second, "DELETE /api/exceptions", subject("user=b")).await;
    until_outcome(first, "user=b", "limited").await;
}

#[tokio::test]
async fn they_reach_a_second_replica_under_the_documented_acl() {
    let redis = Redis::start_with("redis-server", documented_acl("user weir on"));
    let env = [("REDIS_AUTH", "weir:PASSWORD"), ("CACHE_KEY_PREFIX", "weir:")];
    let [first, second] = [(); 2].map(|()| Weir::serve_on(&redis, &two_per_user(), &env));
    assert_shared(&first, &second).await;
    assert!(complaints(&second).iter().all(|line| !line.contains("cannot follow")));

    api(&first, SET, exception("user=c", "block")).await;
    assert_eq!(redis.keys(), ["head", "log", "values"].map(|part| format!("weir:w1:{{exceptions}}{part}")));
    let stored: String = redis.run("HGET weir:w1:{exceptions}values d\nuser=c");
    assert_eq!(stored, r#"{"domain":"d","descriptor":"user=c","action":"block"}"#);
}

#[tokio::test]
async fn they_work_on_a_cluster_and_follow_their_slot() {
    let cluster = Cluster::of_three().await;
    let owner = cluster.first_owner("exceptions");
    let serve = |node: usize| Weir::serve_on(&cluster.nodes[node % 3], &two_per_user(), &[("REDIS_TYPE", "cluster")]);
    let (first, second) = (serve(owner + 1), serve(owner + 2));
    assert_shared(&first, &second).await;

    api(&first, SET, exception("user=kept", "block")).await;
    cluster.begin_migration(cluster.slot_of("exceptions"), owner, (owner + 1) % 3).finish();
    api(&second, SET, exception("user=later", "block")).await;
    until_outcome(&first, "user=later", "blocked").await;
    assert_eq!(api(&first, "GET /api/exceptions", json!({})).await["total"], 2);
    assert_eq!(admitted(&first, "user=c", 3).await, 2);
    assert_eq!(api(&second, "DELETE /api/counters", subject("user=c")).await["reset"], 1);
}

#[tokio::test]
async fn they_are_in_force_from_the_first_call_after_a_restart() {
    let redis = Redis::start();
    let mut weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    api(&weir, SET, exception("user=a", "block")).await;
    weir.process.restart();
    weir.process.wait_for_port(weir.http_port);
    assert_eq!(admitted(&weir, "user=a", 1).await, 0);
}

#[tokio::test]
async fn they_stay_in_force_while_redis_is_down() {
    let mut redis = Redis::start();
    let weir = Weir::serve_on(&redis, &two_per_user(), &[("WEIR_ON_STORE_FAILURE", "local")]);
    for change in [exception("user=a", "block"), exception("user=b", "exempt"), raise("user=c", 4)] {
        api(&weir, SET, change).await;
    }
    redis.run::<()>("SAVE");
    redis.process.kill();
    assert_eq!(refusal(&weir, SET, exception("user=e", "block")).await.0, 503);
    assert_eq!(refusal(&weir, "DELETE /api/exceptions", subject("user=a")).await.0, 503);
    for (call, expected) in [("user=a", 0), ("user=b", 6), ("user=c", 4), ("user=e", 2)] {
        assert_eq!(admitted(&weir, call, 6).await, expected, "{call}");
    }

    restart_from_snapshot(&mut redis).await;
    api(&weir, "DELETE /api/exceptions", subject("user=a")).await;
    assert_eq!(api(&weir, "GET /api/exceptions", json!({})).await["total"], 2);
}

#[tokio::test]
async fn a_replica_that_missed_a_loss_of_data_agrees_with_redis_again() {
    let redis = Redis::start();
    let [first, second] = [(); 2].map(|()| Weir::serve_on(&redis, &two_per_user(), &[]));
    api(&first, SET, exception("user=a", "block")).await;
    until_outcome(&second, "user=a", "blocked").await;

    // The count of changes ends where it was.
    second.process.signal(Signal::SIGSTOP);
    redis.run::<()>("FLUSHALL");
    api(&first, SET, exception("user=b", "block")).await;
    second.process.signal(Signal::SIGCONT);
    until_outcome(&second, "user=b", "blocked").await;
    until_outcome(&second, "user=a", "limited").await;
    second.process.until_logged("no longer holds 1 exceptions").await;
}

#[tokio::test]
async fn they_add_no_command_to_a_call() {
    let redis = Redis::start();
    let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    api(&weir, SET, raise("user=a", 1_000)).await;
    api(&weir, SET, exception("user=b", "exempt")).await;
    admitted(&weir, "user=a", 1).await;
    eventually("the poll has seen both", async || redis.run("HEXISTS w1:{exceptions}head mark:2")).await;
    let start = Instant::now();
    redis.run::<()>("CONFIG RESETSTAT");
    assert_eq!(admitted(&weir, "user=a", 100).await + admitted(&weir, "user=b", 100).await, 200);
    assert_eq!(redis.script_runs(), 100);
    // All that is left is the poll, twice a second, and one reading of the changes above.
    let reads: u64 =
        ["hget", "hmget", "hscan", "hgetall", "zrangebyscore"].map(|name| redis.calls_of(name)).iter().sum();
    assert!(reads <= 5 + start.elapsed().as_millis() as u64 / 500, "{reads}");
}

#[tokio::test]
async fn unreadable_ones_are_skipped_and_expired_ones_cleared_away() {
    let redis = Redis::start();
    let mut expired = exception("user=old", "block");
    expired["expires_at"] = json!("2001-01-01T01:00:00+01:00");
    let misspelled = exception("user=\\b", "block");
    seed(&redis, [exception("user=a", "block"), exception("user=c", "banish"), misspelled, expired].into_iter());
    redis::cmd("HSET").arg(VALUES).arg(b"d\nuser=e").arg(b"\xff").exec(&mut redis.connection()).unwrap();
    let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    weir.process.until_logged("ignoring 3 exceptions").await;
    until_outcome(&weir, "user=a", "blocked").await;
    assert_eq!(admitted(&weir, "user=b; user=c; user=e; user=old", 1).await, 1);
    eventually("the expired one is gone", async || redis.run::<u64>(&format!("HLEN {VALUES}")) == 4).await;
}

#[tokio::test]
async fn a_hundred_thousand_load_and_a_change_does_not_read_them_again() {
    let redis = Redis::start();
    seed(&redis, (0..100_000).map(|user| exception(&format!("user={user}"), "block")));
    let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    until_outcome(&weir, "user=99999", "blocked").await;
    assert_eq!(api(&weir, "GET /api/exceptions", json!({"limit": 1})).await["total"], 100_000);
    assert_eq!(admitted(&weir, "user=0", 1).await + admitted(&weir, "user=100000", 3).await, 2);

    redis.run::<()>("CONFIG RESETSTAT");
    api(&weir, SET, exception("user=0", "exempt")).await;
    api(&weir, "DELETE /api/exceptions", subject("user=1")).await;
    assert_eq!(redis.calls_of("hscan"), 0);

    // More than one page of them.
    let listed = stdout_json(&remote(&weir, "exception list --search user=2 --json"));
    let expected = (0..100_000).filter(|user: &u32| user.to_string().starts_with('2')).count();
    assert_eq!(listed["exceptions"].as_array().unwrap().len(), expected);
}

/// Redis comes back with what it last saved.
async fn restart_from_snapshot(redis: &mut Redis) {
    redis.process.restart();
    redis.process.wait_for_port(redis.port);
    eventually("Redis has loaded", async || redis.info("loading") == "0").await;
}

/// As any version of Weir stores it.
fn store(redis: &Redis, descriptor: &str, action: &str) {
    let field = format!("d\n{descriptor}");
    let number: u64 = redis.run("HINCRBY w1:{exceptions}head changes 1");
    redis.run::<()>("HSETNX w1:{exceptions}head lineage first");
    redis.run::<()>(&format!("HSET {VALUES} {field} {}", exception(descriptor, action)));
    redis.run::<()>(&format!("ZADD w1:{{exceptions}}log {number} {field}"));
}

#[tokio::test]
async fn replicas_agree_with_a_redis_that_lost_changes_and_took_as_many_new_ones_or_more() {
    for new_changes in [1, 3] {
        let mut redis =
            Redis::start_with("redis-server", documented_acl("user weir on").replace("~weir:", "~").as_str());
        let env = [("REDIS_AUTH", "weir:PASSWORD")];
        let [writer, reader] = [(); 2].map(|()| Weir::serve_on(&redis, &two_per_user(), &env));
        api(&writer, SET, exception("user=kept", "block")).await;
        redis.run::<()>("SAVE");
        api(&writer, SET, exception("user=lost", "block")).await;
        until_outcome(&reader, "user=lost", "blocked").await;

        reader.process.signal(Signal::SIGSTOP);
        restart_from_snapshot(&mut redis).await;
        for user in 0..new_changes {
            api(&writer, SET, exception(&format!("user={user}"), "block")).await;
        }
        reader.process.signal(Signal::SIGCONT);
        for weir in [&writer, &reader] {
            until_outcome(weir, "user=0", "blocked").await;
            until_outcome(weir, "user=lost", "limited").await;
            assert_eq!(api(weir, "GET /api/exceptions", json!({})).await["total"], 1 + new_changes);
        }
        assert_eq!(redis.run::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

#[tokio::test]
async fn a_replica_drops_its_own_change_if_redis_loses_it_at_once() {
    let mut redis = Redis::start();
    store(&redis, "user=kept", "block");
    let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    until_outcome(&weir, "user=kept", "blocked").await;
    redis.run::<()>("SAVE");
    api(&weir, SET, exception("user=lost", "block")).await;
    restart_from_snapshot(&mut redis).await;
    until_outcome(&weir, "user=lost", "limited").await;
    assert_eq!(admitted(&weir, "user=kept", 1).await, 0);
}

/// As behind a proxy, no connection closes. The lost change and the new one differ only in their value.
#[tokio::test]
async fn a_loss_is_noticed_on_an_open_connection_and_announced_by_a_new_lineage() {
    let redis = Redis::start_with("redis-server", "enable-debug-command yes");
    store(&redis, "user=kept", "block");
    let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    redis.run::<()>("SAVE");
    store(&redis, "user=a", "exempt");
    until_outcome(&weir, "user=a", "unlimited").await;

    weir.process.signal(Signal::SIGSTOP);
    redis.run::<()>("DEBUG RELOAD NOSAVE");
    store(&redis, "user=a", "block");
    weir.process.signal(Signal::SIGCONT);
    until_outcome(&weir, "user=a", "blocked").await;
    assert_ne!(redis.run::<String>("HGET w1:{exceptions}head lineage"), "first");
}

#[tokio::test]
async fn a_restart_that_loses_nothing_does_not_read_them_all_again() {
    let mut redis = Redis::start();
    store(&redis, "user=a", "block");
    let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
    until_outcome(&weir, "user=a", "blocked").await;
    redis.run::<()>("SAVE");
    restart_from_snapshot(&mut redis).await;
    store(&redis, "user=b", "block");
    until_outcome(&weir, "user=b", "blocked").await;
    assert_eq!(redis.calls_of("hscan"), 0);
}

#[tokio::test]
async fn they_are_read_from_a_redis_that_is_out_of_memory() {
    for program in SERVERS {
        let redis = Redis::start_with(program, "");
        store(&redis, "user=a", "block");
        redis.run::<()>("CONFIG SET maxmemory 1");
        let weir = Weir::serve_on(&redis, &two_per_user(), &[]);
        until_outcome(&weir, "user=a", "blocked").await;
        assert!(complaints(&weir).iter().all(|line| !line.contains("cannot follow")));
    }
}
