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

    /// One for each master and epoch. They neither fail over nor hear from each other, so they can disagree for good.
    pub fn naming(masters: &[(&Redis, u64)]) -> Self {
        let start = |(master, epoch): &(&Redis, u64)| {
            // Sentinels gossip through the master.
            master.run::<()>("ACL SETUSER default -publish");
            let watch =
                format!("sentinel monitor main 127.0.0.1 {} 9\nsentinel config-epoch main {epoch}", master.port);
            Redis::start_with("redis-server", &watch)
        };
        Self(masters.iter().map(start).collect())
    }

    /// Gives one of them another master, as an operator does by hand. Its epoch goes back to 0.
    pub fn repoint(&self, index: usize, master: &Redis) {
        master.run::<()>("ACL SETUSER default -publish");
        self.0[index].run::<()>("SENTINEL REMOVE main");
        self.0[index].run::<()>(&format!("SENTINEL MONITOR main 127.0.0.1 {} 9", master.port));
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
