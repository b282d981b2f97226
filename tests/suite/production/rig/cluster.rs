//! A real Redis Cluster.

use redis::Value;
use weir::{RedisServer, RedisTopology};

use super::{master, until_in_sync};
use crate::support::process::eventually;
use crate::support::redis::{Redis, server_at};

const SLOTS: usize = 16_384;

pub struct Cluster {
    /// The first masters, in the order of their slots, and then the nodes that were added.
    pub nodes: Vec<Redis>,
    program: &'static str,
    config: String,
}

impl Cluster {
    pub async fn of_three() -> Self {
        Self::start("redis-server", 3, "").await
    }

    pub async fn start(program: &'static str, masters: usize, config: &str) -> Self {
        let config = format!("cluster-enabled yes\ncluster-allow-replica-migration no\n{config}");
        let mut cluster = Self { nodes: Vec::new(), program, config };
        for index in 0..masters {
            let node = master(program, &cluster.config);
            let slots: Vec<_> = (index * SLOTS / masters..(index + 1) * SLOTS / masters).collect();
            redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.connection()).unwrap();
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            cluster.introduce(node);
        }
        cluster.settle().await;
        cluster
    }

    /// Adds a master with no slots, and returns its index.
    pub async fn add_node(&mut self) -> usize {
        self.introduce(master(self.program, &self.config));
        self.settle().await;
        self.nodes.len() - 1
    }

    pub async fn add_replica(&mut self, of: usize) -> usize {
        let index = self.add_node().await;
        let (replica, master_id) = (&self.nodes[index], self.id(of));
        replica.run::<()>(&format!("CLUSTER REPLICATE {master_id}"));
        until_in_sync(replica).await;
        let knows = |node: &Redis| node.run::<Vec<String>>(&format!("CLUSTER REPLICAS {master_id}")).len() == 1;
        eventually("every node knows the replica", async || self.nodes.iter().all(knows)).await;
        index
    }

    fn introduce(&mut self, node: Redis) {
        self.nodes.iter().for_each(|known| known.run(&format!("CLUSTER MEET 127.0.0.1 {}", node.port)));
        self.nodes.push(node);
    }

    async fn settle(&self) {
        let ids: Vec<_> = (0..self.nodes.len()).map(|index| self.id(index)).collect();
        let is_ready = |node: &Redis| {
            let (known, ranges) = (node.run::<String>("CLUSTER NODES"), node.run::<Vec<Vec<Value>>>("CLUSTER SLOTS"));
            let number = |value: &Value| redis::from_redis_value_ref::<usize>(value).unwrap();
            ids.iter().all(|id| known.contains(id))
                && ranges.iter().map(|range| number(&range[1]) - number(&range[0]) + 1).sum::<usize>() == SLOTS
                && node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")
        };
        eventually("the cluster forms", async || self.nodes.iter().all(is_ready)).await;
    }

    fn id(&self, index: usize) -> String {
        self.nodes[index].run("CLUSTER MYID")
    }

    /// With the first node as the only seed.
    pub fn server(&self) -> RedisServer {
        server_at(RedisTopology::Cluster, &self.nodes[0].address())
    }

    pub fn slot_of(&self, tag: &str) -> usize {
        usize::from(crc::Crc::<u16>::new(&crc::CRC_16_XMODEM).checksum(tag.as_bytes())) % SLOTS
    }

    /// Which of three masters had the tag at the start.
    pub fn first_owner(&self, tag: &str) -> usize {
        (0..3).find(|index| self.slot_of(tag) < (index + 1) * SLOTS / 3).unwrap()
    }

    pub fn begin_migration(&self, slot: usize, from: usize, to: usize) -> Migration<'_> {
        self.nodes[to].run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        Migration { cluster: self, slot, from, to }
    }
}

/// One slot on its way, in the steps that `redis-cli --cluster reshard` takes.
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: usize,
    from: usize,
    to: usize,
}

impl Migration<'_> {
    /// Whether there were any left to move.
    pub fn move_keys(&self, count: usize) -> bool {
        let (source, port) = (&self.cluster.nodes[self.from], self.cluster.nodes[self.to].port);
        let keys: Vec<String> = source.run(&format!("CLUSTER GETKEYSINSLOT {} {count}", self.slot));
        if !keys.is_empty() {
            source.run::<()>(&format!("MIGRATE 127.0.0.1 {port}  0 60000 KEYS {}", keys.join(" ")));
        }
        !keys.is_empty()
    }

    pub fn finish(self) {
        while self.move_keys(100) {}
        let command = format!("CLUSTER SETSLOT {} NODE {}", self.slot, self.cluster.id(self.to));
        [self.to, self.from].iter().for_each(|&index| self.cluster.nodes[index].run(&command));
    }
}
