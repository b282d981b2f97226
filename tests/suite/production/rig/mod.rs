//! Deployments of Redis, things that stand between it and Weir, and load.

pub mod cluster;
pub mod forwarder;
mod inspection;
pub mod load;
pub mod path;
pub mod raw_client;
pub mod sentinels;
pub mod slow_motion;

use crate::support::calls::{limits, user_rule};
use crate::support::certificates::Authority;
use crate::support::http;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

/// The oldest and newest servers that Weir supports, and those between.
pub const SERVERS: [&str; 5] = ["redis-server-6", "redis-server", "redis-server-7", "redis-server-8", "valkey-server"];

/// A limit that no test uses up, in a window that no test sees the end of.
pub const AMPLE_LIMIT: &str = "unit: year, unit_multiplier: 10, requests_per_unit: 1000000";

/// Lets a replica copy its master at once.
const PROMPT_SYNC: &str = "repl-diskless-sync-delay 0";

pub fn ample_limits() -> String {
    limits(&user_rule(AMPLE_LIMIT))
}

/// A rule for the key `user` that refuses calls while the store fails them.
pub fn denying_rule(limit: &str) -> String {
    format!("{{key: user, on_store_failure: deny, rate_limit: {{{limit}}}}}")
}

/// The ACL rule of docs/redis.md that starts so.
pub fn documented_acl(start: &str) -> &'static str {
    include_str!("../../../../docs/redis.md").lines().find(|line| line.starts_with(start)).unwrap()
}

/// The lines of redis.conf for a port that takes TLS and demands a client certificate.
pub fn tls_config(authority: &Authority, name: &str, port: u16) -> String {
    let (identity, ca) = (authority.issue(name), &authority.certificate);
    format!(
        "tls-port {port}\ntls-cert-file {}\ntls-key-file {}\ntls-ca-cert-file {ca}\ntls-replication yes",
        identity.certificate, identity.key
    )
}

/// Starts a replica of the master on `port`, and waits until it has the data.
pub async fn replica_of(program: &str, port: u16, config: &str) -> Redis {
    let replica = Redis::start_with(program, &format!("replicaof 127.0.0.1 {port}\n{PROMPT_SYNC}\n{config}"));
    until_in_sync(&replica).await;
    replica
}

pub fn master(program: &str, config: &str) -> Redis {
    Redis::start_with(program, &format!("{PROMPT_SYNC}\n{config}"))
}

async fn until_in_sync(replica: &Redis) {
    eventually("the replica is in sync", async || replica.info("master_link_status") == "up").await;
}

pub async fn until_serving(weir: &Weir) {
    let client = weir.client().await;
    eventually("a call succeeds", async || client.admits("user=probe").await.is_ok()).await;
}

/// Stores an exception that blocks the user, through the admin API.
pub async fn block(weir: &Weir, user: &str) -> http::Reply {
    let body = format!(r#"{{"domain": "d", "descriptor": "user={user}", "action": "block"}}"#);
    http::send(weir.admin_port, "PUT", "/api/exceptions", &[("content-type", b"application/json")], &body).await
}

/// The log's warnings and errors.
pub fn complaints(weir: &Weir) -> Vec<String> {
    let log = weir.process.log();
    log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")).map(str::to_owned).collect()
}
