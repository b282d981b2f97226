//! Real sentinels.

use std::collections::HashMap;

use crate::support::process::eventually;
use crate::support::redis::Redis;

pub struct Sentinels(pub Vec<Redis>);

impl Sentinels {
    /// One for each config. They call the master on `port` `main`, and are ready to promote its replica.
    pub async fn watching(port: u16, configs: &[&str]) -> Self {
        let quorum = configs.len() / 2 + 1;
        let watch = format!(
            "sentinel monitor main 127.0.0.1 {port} {quorum}
             sentinel down-after-milliseconds main 1500
             sentinel failover-timeout main 3000"
        );
        let start = |config| Redis::start_with("redis-server", &format!("{watch}\n{config}"));
        let sentinels: Vec<_> = configs.iter().map(start).collect();
        let is_ready = |sentinel: &Redis| {
            let peers: Vec<redis::Value> = sentinel.run("SENTINEL SENTINELS main");
            let replicas: Vec<HashMap<String, String>> = sentinel.run("SENTINEL REPLICAS main");
            peers.len() == configs.len() - 1
                && replicas.iter().any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        };
        eventually("the sentinels know everyone", async || sentinels.iter().all(is_ready)).await;
        Self(sentinels)
    }

    pub fn url(&self) -> String {
        format!("main,{}", self.0.iter().map(Redis::address).collect::<Vec<_>>().join(","))
    }

    /// Waits until one of them names the master on `port`.
    pub async fn until_naming(&self, port: u16) {
        let names = |sentinel: &Redis| sentinel.run::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME main").1 == port;
        eventually("a sentinel names the new master", async || self.0.iter().any(names)).await;
    }
}
