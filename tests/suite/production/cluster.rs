//! Redis Cluster: how load spreads, and what happens when slots move and masters die.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use weir::{RedisTopology, ShardBy};

use super::rig::cluster::Cluster;
use super::rig::load::{self, DISTINCT, Load, Shape};
use super::rig::{AMPLE_LIMIT, ample_limits, block, complaints, tls_config, until_serving};
use crate::support::calls::{each_algorithm, request, summary, user_rule};
use crate::support::certificates::Authority;
use crate::support::http;
use crate::support::process::{eventually, free_port};
use crate::support::redis::{Redis, server_at};
use crate::support::replica::Replica;
use crate::support::weir::Weir;

fn serve(cluster: &Cluster, limits: &str, env: &[(&str, &str)]) -> Weir {
    let seed = cluster.nodes[0].address();
    Weir::serve(limits, &[&[("REDIS_TYPE", "cluster"), ("REDIS_URL", &seed), ("WEIR_WORKERS", "2")], env].concat())
}

#[tokio::test]
async fn users_spread_evenly_and_a_call_for_one_user_can_be_one_eval() {
    let cluster = Cluster::of_three().await;
    let weir = Replica::new(Some(cluster.server()));
    weir.rules(&user_rule(AMPLE_LIMIT));
    let calls: Vec<_> = (0..10_000).map(|user| format!("user={user}")).collect();
    for calls in calls.chunks(25) {
        weir.together(calls).await;
    }
    let spread: Vec<usize> = cluster.nodes.iter().map(|node| node.run("DBSIZE")).collect();
    eprintln!("10,000 users on three masters: {spread:?}");
    assert!(spread.iter().sum::<usize>() == 10_000 && spread.iter().all(|keys| (3_000..=3_666).contains(keys)));

    let by_route = format!("{{key: route, descriptors: [{}]}}", user_rule("unit: hour, requests_per_unit: 5"));
    let rules = format!("{}, {by_route}", user_rule("unit: hour, requests_per_unit: 9"));
    weir.rules_with(&rules, |defaults| defaults.shard_by = Some(ShardBy::Key("user".into())));
    cluster.nodes.iter().for_each(|node| node.run("CONFIG RESETSTAT"));
    for user in 0..30 {
        assert_eq!(weir.call(&format!("user={user}; route=a,user={user}; route=b,user={user}")).await, "ok 8 4 4");
    }
    let runs: Vec<_> = cluster.nodes.iter().map(Redis::script_runs).collect();
    assert!(runs.iter().sum::<u64>() == 30 && !runs.contains(&0), "{runs:?}");
}

#[tokio::test]
async fn a_dead_seed_or_a_frozen_or_dead_shard_touches_only_its_own_calls() {
    let mut cluster = Cluster::start("redis-server", 3, "cluster-require-full-coverage no").await;
    let seeds = format!("127.0.0.1:{},{}", free_port(), cluster.nodes[0].address());
    let weir = Replica::new(Some(server_at(RedisTopology::Cluster, &seeds)));
    weir.rules(&user_rule(AMPLE_LIMIT));
    let calls: Vec<_> = (0..20).map(|user| format!("user={user}")).collect();
    assert!(weir.together(&calls).await.iter().all(|decision| decision.admitted));

    let works = async |call: &str| weir.limiter.check(&request(call)).await.is_ok();
    let (own, others): (Vec<_>, Vec<_>) = calls.iter().partition(|call| cluster.first_owner(call) == 1);
    cluster.nodes[1].process.signal(Signal::SIGSTOP);
    tokio::join!(biased; weir.together(&own), async {
        weir.together(&others).await;
        cluster.nodes[1].process.signal(Signal::SIGCONT);
    });

    cluster.nodes[0].process.kill();
    for call in &calls {
        assert_eq!(works(call).await, cluster.first_owner(call) != 0, "{call}");
    }
    cluster.nodes[0].process.restart();
    eventually("every shard works", async || !join_all(calls.iter().map(|call| works(call))).await.contains(&false))
        .await;
}

#[tokio::test]
async fn a_half_migrated_slot_splits_a_shared_run_and_counts_each_call_once() {
    let on = async |program| {
        let cluster = Cluster::start(program, 3, "").await;
        let weir = Replica::new(Some(cluster.server()));
        let pair = format!("{{key: pair, rate_limits: [{{{}}}]}}", each_algorithm(10)[..2].join("}, {"));
        let rules = format!("{}, {pair}", user_rule(&each_algorithm(10)[0]));
        weir.rules_with(&rules, |defaults| defaults.shard_by = Some(ShardBy::Domain));
        let together = async |calls: &[&str]| weir.together(calls).await.iter().map(summary).collect::<Vec<_>>();
        let calls = ["user=a", "user=b", "user=c", "user=d"];
        assert_eq!(together(&calls).await, ["ok 9"; 4]);

        let from = cluster.first_owner("d");
        let migration = cluster.begin_migration(cluster.slot_of("d"), from, (from + 1) % 3);
        migration.move_keys(2);
        assert_eq!(together(&[&calls[..], &["user=new"]].concat()).await, ["ok 8", "ok 8", "ok 8", "ok 8", "ok 9"]);

        // Neither node takes a call with several keys that do not exist yet, so it waits for the slot.
        let (waited, ()) = tokio::join!(weir.call("pair=a"), async {
            assert_eq!(together(&calls).await, ["ok 7"; 4]);
            migration.finish();
        });
        assert_eq!(waited, "ok 9", "{program}");
        assert_eq!(together(&calls).await, ["ok 6"; 4]);
        assert_eq!(cluster.nodes[from].keys(), [""; 0]);
    };
    join_all(["redis-server-6", "redis-server", "redis-server-8", "valkey-server"].map(on)).await;
}

/// A node that imports its first slot owns none yet, so reading the slots makes Weir let go of it.
#[tokio::test]
async fn a_call_on_its_way_to_a_node_with_no_slots_outlives_a_reading_of_the_slots() {
    let mut cluster = Cluster::of_three().await;
    let new = cluster.add_node().await;
    let weir = Replica::new(Some(cluster.server()));
    weir.rules(&user_rule("unit: hour, requests_per_unit: 10"));
    let _migration = cluster.begin_migration(cluster.slot_of("user=a"), cluster.first_owner("user=a"), new);
    assert_eq!(weir.call("user=a").await, "ok 9");
    cluster.nodes[new].run::<()>("SCRIPT FLUSH");
    cluster.nodes[new].process.signal(Signal::SIGSTOP);

    let readings = || cluster.nodes[..new].iter().map(|node| node.calls_of("cluster|slots")).sum::<u64>();
    let (answer, ()) = tokio::join!(biased; weir.call("user=a"), async {
        // Each MOVED causes a reading, which asks two nodes. By the last, the first has been applied.
        for other in ["user=b", "user=c", "user=d"] {
            let (before, from) = (readings(), cluster.first_owner(other));
            cluster.begin_migration(cluster.slot_of(other), from, (from + 1) % 3).finish();
            assert_eq!(weir.call(other).await, "ok 9");
            eventually("Weir reads the slots", async || readings() > before).await;
        }
        cluster.nodes[new].process.signal(Signal::SIGCONT);
    });
    assert_eq!(answer, "ok 8");
}

#[tokio::test]
async fn over_tls() {
    let (authority, port) = (Authority::new(), free_port());
    let config = format!("{}\ntls-cluster yes\ntls-auth-clients no", tls_config(&authority, "127.0.0.1", port));
    let cluster = Cluster::start("redis-server", 1, &config).await;
    let url = format!("rediss://127.0.0.1:{port}");
    let env = [("REDIS_URL", &*url), ("REDIS_TLS_CACERT", &authority.certificate), ("REDIS_TIMEOUT", "30s")];
    let weir = serve(&cluster, &ample_limits(), &env);
    assert!(weir.client().await.admits("user=a").await.unwrap());
    assert_eq!(complaints(&weir), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_live_resharding_onto_a_new_node_fails_under_one_percent_of_calls() {
    let mut cluster = Cluster::of_three().await;
    let new = cluster.add_node().await;
    let _turn = load::turn().await;
    let users: Vec<_> = (0..100).map(|user| format!("user={user}")).collect();
    // One slot that holds every counter, and then a slot for each.
    for (shard_by, tags) in [("domain", vec!["d".to_owned()]), ("descriptor", users)] {
        cluster.nodes.iter().for_each(|node| node.run("FLUSHALL"));
        let weir = serve(&cluster, &ample_limits(), &[("WEIR_SHARD_BY", shard_by), ("REDIS_TIMEOUT", "1s")]);
        let load = Load::start(&weir, Shape { users: 100, ..DISTINCT }).await;
        load.next(100).await;
        for tag in &tags {
            let migration = cluster.begin_migration(cluster.slot_of(tag), cluster.first_owner(tag), new);
            while migration.move_keys(1) {
                load.next(5).await;
            }
            migration.finish();
        }
        load.next(100).await;
        let account = load.finish().await;
        eprintln!("resharding by {shard_by}: {account}");
        assert!(account.failed() * 100 < account.0.len(), "{account}");
        assert_eq!(account.lost_on([&cluster.nodes[new]]).len(), 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_replica_takes_over_from_a_killed_master() {
    let mut cluster =
        Cluster::start("redis-server", 3, "cluster-node-timeout 2000\ncluster-require-full-coverage no").await;
    let heir = cluster.add_replica(0).await;
    let _turn = load::turn().await;
    let weir = serve(&cluster, &ample_limits(), &[("REDIS_TIMEOUT", "1s")]);
    let load = Load::start(&weir, DISTINCT).await;
    cluster.nodes[0].process.kill();
    let killed = Instant::now();
    eventually("the replica is promoted", async || cluster.nodes[heir].info("role") == "master").await;
    let recovery = load.until_served().await;
    let account = load.finish().await;
    let lost = account.lost_on(&cluster.nodes[1..]);
    eprintln!("cluster failover: served {recovery:.0?} after the promotion; {account}; {} counts lost", lost.len());
    assert!(recovery < Duration::from_secs(5), "{recovery:?}");
    assert!(lost.iter().all(|call| call.sent < killed), "only replication may lose counts");
    let mut failed = account.0.iter().filter(|call| call.code != tonic::Code::Ok);
    assert!(failed.all(|call| cluster.first_owner(&format!("user={}", call.user)) == 0));
    weir.process.until_logged("is no longer used").await;
    assert!(complaints(&weir).len() <= 10, "{:#?}", complaints(&weir));
}

#[tokio::test]
async fn the_only_master_and_seed_is_replaced_by_its_replica() {
    let mut cluster = Cluster::start("redis-server", 1, "cluster-node-timeout 2000").await;
    let heir = cluster.add_replica(0).await;
    // Redis lists a replica only once it has copied something.
    cluster.nodes[0].run::<()>("SET something 1");
    let listed = || cluster.nodes[0].run::<Vec<Vec<redis::Value>>>("CLUSTER SLOTS")[0].len() == 4;
    eventually("the master lists its replica", async || listed()).await;
    let weir = serve(&cluster, &ample_limits(), &[]);
    until_serving(&weir).await;
    cluster.nodes[0].process.kill();
    cluster.nodes[heir].run::<()>("CLUSTER FAILOVER TAKEOVER");
    until_serving(&weir).await;
    assert_eq!(block(&weir, "a").await.status, 200);
    let counters = "/api/counters?domain=d&descriptor=user%3Db";
    eventually("the admin port reads counters", async || http::get(weir.admin_port, counters, &[]).await.status == 200)
        .await;
}
