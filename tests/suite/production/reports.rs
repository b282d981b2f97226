//! What Weir tells an operator about Redis, in its log and its health, and what it keeps to itself.

use std::process::Command;

use nix::sys::signal::Signal;

use super::rig::cluster::Cluster;
use super::rig::forwarder::{Forwarder, Mode};
use super::rig::{ample_limits, block, complaints, until_serving};
use crate::support::http;
use crate::support::process::{eventually, free_port};
use crate::support::redis::Redis;
use crate::support::weir::{BINARY, Weir};

const PASSWORD: &str = "hunter2";

async fn until_health_is(weir: &Weir, healthy: bool) {
    eventually("health changes", async || (weir.get("/healthcheck").await.status == 200) == healthy).await;
}

#[tokio::test]
async fn weir_starts_while_redis_is_down_and_health_follows_redis_only_if_asked() {
    let mut redis = Redis::start();
    redis.process.kill();
    let url = ("REDIS_URL", &*redis.address());
    let indifferent = Weir::serve(&ample_limits(), &[url]);
    let following = Weir::serve(&ample_limits(), &[url, ("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true")]);
    indifferent.process.until_logged("Connection refused").await;
    assert_eq!(indifferent.get("/healthcheck").await.status, 200);
    until_health_is(&following, false).await;

    redis.process.restart();
    until_health_is(&following, true).await;
    until_serving(&indifferent).await;

    redis.process.signal(Signal::SIGSTOP);
    following.client().await.admits("user=a").await.unwrap_err();
    until_health_is(&following, false).await;
    redis.process.signal(Signal::SIGCONT);
    until_health_is(&following, true).await;
    redis.process.kill();
    until_health_is(&following, false).await;
}

#[tokio::test]
async fn weir_starts_before_its_cluster_or_sentinel() {
    let (mut cluster, redis) = (Cluster::start("redis-server", 1, "").await, Redis::start());
    let mut sentinel = Redis::start_with("redis-server", &format!("sentinel monitor main 127.0.0.1 {} 1", redis.port));
    for (server, kind, name) in [(&mut cluster.nodes[0], "cluster", ""), (&mut sentinel, "sentinel", "main,")] {
        server.process.kill();
        let url = format!("{name}localhost:{}", server.port);
        let env = [("REDIS_TYPE", kind), ("REDIS_URL", &url), ("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true")];
        let weir = Weir::serve(&ample_limits(), &env);
        weir.process.until_logged("Connection refused").await;
        until_health_is(&weir, false).await;
        server.process.restart();
        until_serving(&weir).await;
        until_health_is(&weir, true).await;
    }
}

#[tokio::test]
async fn a_wrong_setting_gets_a_message_that_names_the_cause_and_not_the_password() {
    let guarded = Redis::start_with("redis-server", "requirepass right\nuser idle on >hunter2 ~* -@all");
    let (open, echoing) = (Redis::start(), Redis::start_with("redis-server", "rename-command AUTH ''"));
    let replica = Redis::start_with("redis-server", &format!("replicaof 127.0.0.1 {}", free_port()));
    let watch = format!("sentinel monitor main 127.0.0.1 {} 1", open.port);
    let sentinel = Redis::start_with("redis-server", &format!("{watch}\nrequirepass right"));
    let open_sentinel = Redis::start_with("redis-server", &watch);
    let cluster = Cluster::start("redis-server", 2, "").await;
    let login = |user: &str, redis: &Redis| format!("redis://{user}:{PASSWORD}@{}", redis.address());
    for (kind, url, cause) in [
        ("single", guarded.address(), "REDIS_AUTH"),
        ("single", login("", &guarded), "REDIS_AUTH"),
        ("single", login("nobody", &guarded), "REDIS_AUTH"),
        ("single", login("idle", &guarded), "no permissions"),
        ("single", login("", &open), "REDIS_AUTH"),
        ("single", login("", &echoing), "REDIS_AUTH"),
        ("single", login("ann", &echoing), "REDIS_AUTH"),
        ("single", replica.address(), "read-only replica"),
        ("single", cluster.nodes[0].address(), "set REDIS_TYPE=cluster"),
        ("single", cluster.nodes[1].address(), "set REDIS_TYPE=cluster"),
        ("single", open_sentinel.address(), "set REDIS_TYPE=sentinel"),
        ("cluster", login("", &guarded), "REDIS_AUTH"),
        ("cluster", open.address(), "cluster support disabled"),
        ("sentinel", format!("main,{}", login("", &sentinel)), "REDIS_SENTINEL_AUTH"),
        ("sentinel", format!("other,{}", open_sentinel.address()), "No such master"),
    ] {
        let weir = Weir::serve(&ample_limits(), &[("REDIS_TYPE", kind), ("REDIS_URL", &url), ("LOG_LEVEL", "trace")]);
        weir.process.until_logged(cause).await;
        let answer = weir.client().await.admits("user=a").await;
        let mut shown = format!("{answer:?}{}{}", weir.process.log(), weir.get("/metrics").await.body);
        shown += &block(&weir, "a").await.body;
        for page in ["/", "/rlconfig", "/stats", "/api/status"] {
            shown += &http::get(weir.admin_port, page, &[]).await.body;
        }
        assert!(!shown.contains(PASSWORD), "{shown}");
    }
}

#[test]
fn no_password_is_in_the_help_or_in_an_error_at_the_start() {
    let secrets = ["REDIS_AUTH", "REDIS_SENTINEL_AUTH", "REDIS_PERSECOND_AUTH", "REDIS_PERSECOND_SENTINEL_AUTH"];
    for (argument, kind, url, expected) in [
        ("--help", "single", "redis://:hunter2@localhost", "REDIS_AUTH"),
        ("missing.yaml", "single", "redis://:hunter2/x@localhost", "REDIS_URL: expected"),
        ("missing.yaml", "single", "http://:hunter2@localhost", "REDIS_URL: expected"),
        ("missing.yaml", "sentinel", "redis://:hunter2@localhost", "master's name"),
        ("missing.yaml", "cluster", "redis://:hunter2@localhost/1,localhost:2", "only database 0"),
    ] {
        let mut command = Command::new(BINARY);
        command.env_clear().args(["serve", argument]).envs(secrets.map(|name| (name, PASSWORD)));
        command.envs(["GRPC_PORT", "PORT", "DEBUG_PORT"].map(|name| (name, free_port().to_string())));
        let output =
            command.envs([("REDIS_TYPE", kind), ("REDIS_URL", url), ("REDIS_PERSECOND_URL", url)]).output().unwrap();
        let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(shown.contains(expected) && !shown.contains(PASSWORD), "{shown}");
    }
}

#[tokio::test]
async fn an_eviction_policy_draws_one_warning() {
    let mut evicting = Redis::start_with("redis-server", "maxmemory 100mb\nmaxmemory-policy volatile-lru");
    let weir = Weir::serve_on(&evicting, &ample_limits(), &[("WEIR_WORKERS", "4")]);
    weir.process.until_logged("maxmemory-policy volatile-lru").await;
    evicting.process.restart();
    until_serving(&weir).await;
    assert_eq!((weir.process.log().matches("maxmemory-policy").count(), evicting.calls_of("info")), (1, 0));

    for config in ["maxmemory 100mb", "maxmemory-policy allkeys-lru"] {
        let redis = Redis::start_with("redis-server", config);
        let weir = Weir::serve_on(&redis, &ample_limits(), &[]);
        let mut own_questions = 0..;
        eventually("Weir has asked for INFO", async || Some(redis.calls_of("info")) > own_questions.next()).await;
        until_serving(&weir).await;
        assert_eq!(complaints(&weir), [""; 0], "{config}");
    }
}

#[tokio::test]
async fn a_redis_that_comes_and_goes_logs_a_few_lines() {
    let redis = Redis::start();
    let proxy = Forwarder::to(&redis, Mode::Pass);
    let env = [("REDIS_URL", &*proxy.address()), ("REDIS_TIMEOUT", "50ms"), ("WEIR_WORKERS", "1")];
    let weir = Weir::serve(&ample_limits(), &env);
    until_serving(&weir).await;
    proxy.set_mode(Mode::DropSecondReply);
    let client = weir.client().await;
    eventually("many outages pass", async || client.admits("user=a").await.is_err() && proxy.connections() > 15).await;
    assert!((2..=10).contains(&complaints(&weir).len()), "{:#?}", complaints(&weir));
}
