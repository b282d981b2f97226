//! The same behaviour on every server, behind proxies, and with the fewest rights.

use weir::{CallError, RedisTopology, StoreError};

use super::rig::cluster::Cluster;
use super::rig::forwarder::{Forwarder, Mode};
use super::rig::{SERVERS, ample_limits, block, documented_acl};
use crate::behaviour::run_all;
use crate::model::play_timeline;
use crate::support::calls::{each_algorithm, request, user_rule};
use crate::support::envoy::Envoy;
use crate::support::http;
use crate::support::process::{eventually, free_port};
use crate::support::redis::{Redis, server_at};
use crate::support::replica::Replica;
use crate::support::weir::Weir;

#[tokio::test]
async fn on_each_version_of_redis_and_on_valkey() {
    for program in SERVERS {
        eprintln!("on {program}");
        let redis = Redis::start_with(program, "");
        run_all(Some(redis.server())).await;
        play_timeline(redis.server(), 1, 1).await;
        play_timeline(redis.server(), 2, 1 << 49).await;
    }
}

#[tokio::test]
async fn on_a_cluster_as_the_documented_acl_user() {
    let acl = format!("{} {}", documented_acl("user weir "), documented_acl("+cluster"));
    let cluster = Cluster::start("redis-server", 3, &acl).await;
    run_all(Some(cluster.server().with_auth(&"weir:PASSWORD".into()))).await;
    for node in &cluster.nodes {
        assert!(!node.keys().is_empty());
        assert_eq!(node.run::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

#[tokio::test]
async fn as_the_documented_acl_user() {
    for program in ["redis-server-6", "redis-server-8"] {
        let redis = Redis::start_with(program, &format!("requirepass other\n{}", documented_acl("user weir ")));
        let server = redis.server().with_auth(&"weir:PASSWORD".into());
        run_all(Some(server.clone())).await;
        play_timeline(server, 3, 1).await;

        let env = [("REDIS_AUTH", "weir:PASSWORD"), ("CACHE_KEY_PREFIX", "weir:")];
        let [here, there] = [(); 2].map(|()| Weir::serve_on(&redis, &ample_limits(), &env));
        let client = there.client().await;
        for user in ["a", "b"] {
            assert_eq!(block(&here, user).await.status, 200);
            let is_blocked = async || !client.admits(&format!("user={user}")).await.unwrap();
            eventually("the exception reaches the other replica", is_blocked).await;
        }
        let removal = http::send(here.admin_port, "DELETE", "/api/exceptions?domain=d&descriptor=user%3Da", &[], "");
        assert_eq!(removal.await.status, 200);
        assert_eq!(redis.run::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

#[tokio::test]
async fn a_read_that_the_acl_forbids_fails_the_call_instead_of_counting_as_unused() {
    let [fixed_window, _, sliding_log, ..] = each_algorithm(1);
    for (forbidden, limit, mode) in [("zrange", sliding_log, Mode::Pass), ("get", fixed_window, Mode::Inspect)] {
        for program in ["redis-server-6", "redis-server-8"] {
            let redis = Redis::start_with(program, &format!("user weir on >secret ~* +@all -{forbidden}"));
            let proxy = Forwarder::to(&redis, mode);
            let weir = Replica::new(Some(proxy.server().with_auth(&"weir:secret".into())));
            weir.rules(&user_rule(&limit));
            let answer = weir.limiter.check(&request("user=a")).await;
            assert!(matches!(answer, Err(CallError::Store(StoreError::Refused | StoreError::Down))), "{answer:?}");
        }
    }
}

#[tokio::test]
async fn behind_envoys_redis_proxy_over_two_servers() {
    let (servers, port) = ([Redis::start(), Redis::start()], free_port());
    let address = |port| format!("address: {{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}");
    let config = format!(
        "static_resources:
           listeners:
             - {}
               filter_chains:
                 - filters:
                     - name: envoy.filters.network.redis_proxy
                       typed_config:
                         '@type': type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
                         stat_prefix: redis
                         settings: {{op_timeout: 30s, enable_hashtagging: true}}
                         prefix_routes: {{catch_all_route: {{cluster: redis}}}}
           clusters:
             - name: redis
               lb_policy: MAGLEV
               load_assignment:
                 cluster_name: redis
                 endpoints: [{{lb_endpoints: [{{endpoint: {{{}}}}}, {{endpoint: {{{}}}}}]}}]",
        address(port),
        address(servers[0].port),
        address(servers[1].port)
    );
    let _envoy = Envoy::start(&config, port);
    let proxy = server_at(RedisTopology::Single, &format!("127.0.0.1:{port}"));
    run_all(Some(proxy.clone())).await;

    servers.iter().for_each(|server| server.run("FLUSHALL"));
    let weir = Replica::new(Some(proxy));
    weir.rules_with(&user_rule(&each_algorithm(2)[0]), |defaults| defaults.shard_by = Some(weir::ShardBy::Descriptor));
    for user in 0..40 {
        assert_eq!(weir.admitted(&format!("user={user}"), 3).await, 2);
    }
    let spread = servers.map(|server| server.keys().len());
    assert!(spread[0] + spread[1] == 40 && !spread.contains(&0), "{spread:?}");
}

#[tokio::test]
async fn behind_a_proxy_that_inspects_scripts() {
    let redis = Redis::start();
    let proxy = Forwarder::to(&redis, Mode::Inspect);
    run_all(Some(proxy.server())).await;
    for (seed, scale) in [(4, 1), (5, 1), (6, 1), (7, 1 << 40), (8, 1 << 51)] {
        play_timeline(proxy.server(), seed, scale).await;
    }
    assert!(proxy.objections() > 0);
    assert_eq!(redis.calls_of("mget"), 0);
}

#[tokio::test]
async fn a_proxy_that_starts_to_inspect_objects_once_and_fails_no_call() {
    let redis = Redis::start();
    let proxy = Forwarder::to(&redis, Mode::Pass);
    let weir = Replica::new(Some(proxy.server()));
    weir.rules(&format!("{{key: user, rate_limits: [{{{}}}]}}", each_algorithm(10).join("}, {")));
    assert_eq!(weir.call("user=a").await, "ok 9");
    proxy.set_mode(Mode::Inspect);
    redis.run::<()>("SCRIPT FLUSH");
    assert_eq!(weir.admitted("user=a", 12).await, 9);
    assert_eq!(proxy.objections(), 1);
}
