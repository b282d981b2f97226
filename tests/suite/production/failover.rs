//! The master changes, under sentinels or behind a plain address.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use weir::RedisTopology;

use super::rig::forwarder::{Forwarder, Mode};
use super::rig::load::{self, DISTINCT, Load};
use super::rig::sentinels::Sentinels;
use super::rig::{AMPLE_LIMIT, SERVERS, ample_limits, block, documented_acl, master, replica_of, tls_config};
use crate::support::calls::user_rule;
use crate::support::certificates::Authority;
use crate::support::process::{eventually, free_port};
use crate::support::redis::{Redis, server_at};
use crate::support::replica::Replica;
use crate::support::weir::Weir;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn sentinels_replace_a_frozen_master_while_one_of_them_is_dead() {
    let old = master("redis-server", "");
    let new = replica_of("redis-server", old.port, "").await;
    let mut sentinels = Sentinels::watching(old.port, &[""; 3]).await;
    let url = sentinels.url();
    drop(sentinels.0.remove(0));

    let _turn = load::turn().await;
    let weir = Weir::serve(&ample_limits(), &[("REDIS_TYPE", "sentinel"), ("REDIS_URL", &url), ("WEIR_WORKERS", "2")]);
    let load = Load::start(&weir, DISTINCT).await;
    old.process.signal(Signal::SIGSTOP);
    let frozen = Instant::now();
    sentinels.until_naming(new.port).await;
    let recovery = load.until_served().await;
    let account = load.finish().await;
    let lost = account.lost_on([&new]);
    eprintln!("sentinel failover: served {recovery:.0?} after the promotion; {account}; {} counts lost", lost.len());
    assert!(recovery < Duration::from_secs(5), "{recovery:?}");
    assert!(lost.iter().all(|call| call.sent < frozen), "only replication may lose counts");
}

/// envoyproxy/ratelimit#1014: the sentinels were sent the data nodes' password.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn over_tls_each_password_reaches_its_own_server_and_a_live_old_master_is_left() {
    let (authority, ports) = (Authority::new(), [(); 3].map(|()| free_port()));
    let tls = ports.map(|port| tls_config(&authority, "127.0.0.1", port));
    let data = |tls| format!("{tls}\nrequirepass for-data\nmasterauth for-data");
    let old = master("redis-server", &data(&tls[0]));
    let new = replica_of("redis-server", ports[0], &data(&tls[1])).await;
    let config = format!(
        "{}\nrequirepass admin\n{}\nsentinel auth-pass main for-data",
        tls[2],
        documented_acl("user weir-sentinel")
    );
    let sentinels = Sentinels::watching(ports[0], &[&config]).await;

    let _turn = load::turn().await;
    let identity = authority.issue("weir");
    let weir = Weir::serve(
        &ample_limits(),
        &[
            ("REDIS_TYPE", "SENTINEL"),
            ("REDIS_URL", &format!("main,127.0.0.1:{}", ports[2])),
            ("REDIS_AUTH", "for-data"),
            ("REDIS_SENTINEL_AUTH", "weir-sentinel:PASSWORD"),
            ("REDIS_TLS", "true"),
            ("REDIS_TLS_CACERT", &authority.certificate),
            ("REDIS_TLS_CLIENT_CERT", &identity.certificate),
            ("REDIS_TLS_CLIENT_KEY", &identity.key),
            ("REDIS_TIMEOUT", "30s"),
            ("WEIR_WORKERS", "2"),
        ],
    );
    let load = Load::start(&weir, DISTINCT).await;
    sentinels.0[0].run::<()>("SENTINEL FAILOVER main");
    sentinels.until_naming(ports[1]).await;
    let promoted = Instant::now();
    load.next(1_500).await;
    let account = load.finish().await;
    let lost = account.lost_on([&new]);
    let stayed = lost.iter().map(|call| call.sent.saturating_duration_since(promoted)).max().unwrap_or_default();
    eprintln!("planned failover: left the old master after {stayed:.0?}; {account}; {} counts lost", lost.len());
    assert!(stayed < Duration::from_secs(1), "{stayed:?}");
    assert_eq!(account.failed(), 0);
    assert_eq!(block(&weir, "a").await.status, 200);
    assert!(new.keys().iter().any(|key| key.contains("{exceptions}")), "exceptions go to the new master too");
    for server in [&old, &new, &sentinels.0[0]] {
        assert_eq!(server.run::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

#[tokio::test]
async fn the_master_is_kept_while_no_sentinel_answers() {
    let redis = master("redis-server", "");
    let sentinel = Redis::start_with("redis-server", &format!("sentinel monitor main 127.0.0.1 {} 1", redis.port));
    let proxy = Forwarder::to(&sentinel, Mode::Pass);
    let url = format!("main,{}", proxy.address());
    let weir = Replica::new(Some(server_at(RedisTopology::Sentinel, &url)));
    weir.rules(&user_rule(AMPLE_LIMIT));
    assert_eq!(weir.call("user=a").await, "ok 999999");
    proxy.set_mode(Mode::CloseAtSecondReply);
    let connections = proxy.connections();
    eventually("Weir has failed to ask several times", async || proxy.connections() > connections + 3).await;
    assert_eq!(weir.call("user=a").await, "ok 999998");
}

/// envoyproxy/ratelimit#1191: open connections stayed on the demoted master for good.
#[tokio::test]
async fn a_demoted_master_behind_a_plain_address_is_left_without_failing_a_call() {
    for program in SERVERS {
        for serves_stale_data in ["yes", "no"] {
            let old = master(program, &format!("replica-serve-stale-data {serves_stale_data}"));
            let new = replica_of(program, old.port, "").await;
            let address = Forwarder::to(&old, Mode::Pass);
            let weir = Replica::new(Some(address.server()));
            weir.rules(&user_rule("unit: hour, requests_per_unit: 10"));
            assert_eq!(weir.admitted("user=a", 1).await, 1);
            eventually("the count is replicated", async || new.keys().len() == 1).await;

            new.run::<()>("REPLICAOF NO ONE");
            address.send_new_connections_to(&new);
            // Nothing listens there, so the old master stays as it is in the moment after its demotion.
            old.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
            assert_eq!(weir.admitted("user=a", 12).await, 9, "{program}, stale data: {serves_stale_data}");
        }
    }
}
