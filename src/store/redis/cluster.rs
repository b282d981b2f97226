//! Routes jobs to the masters of a Redis Cluster, and follows slots as they move.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crc::{CRC_16_XMODEM, Crc};
use futures_util::future::{join_all, select_ok};
use parking_lot::Mutex;
use redis::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Deployment;
use super::connection::LinkError;
use super::job::RedisJob;
use super::node::Node;
use super::options::Address;
use super::queue::Queue;
use super::rejection::Rejection;
use crate::decide::Key;
use crate::store::exchange::Exchange;

const SLOTS: usize = 16_384;
static SLOT_CHECKSUM: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// How often the slots are read again while a master is down or a reply has cast doubt on them.
const DOUBT_PAUSE: Duration = Duration::from_millis(200);
/// How often they are read otherwise, to learn of new nodes before the known ones are gone.
const CALM_PAUSE: Duration = Duration::from_secs(30);
/// A job that is turned away more often has met a half-migrated slot, and waits between tries.
const PROMPT_REDIRECTS: u32 = 2;
const MIGRATION_PAUSE: Duration = Duration::from_millis(2);

struct Shard {
    slots: RangeInclusive<usize>,
    master: Address,
    replicas: Vec<Address>,
}

pub struct Cluster {
    deployment: Arc<Deployment>,
    routes: Mutex<Routes>,
    /// Holds jobs until the slots have first been asked for, and is then closed.
    early: Queue,
    in_doubt: AtomicBool,
    tried: watch::Sender<bool>,
}

struct Routes {
    nodes: HashMap<Address, Arc<Node>>,
    slots: Vec<Option<Arc<Node>>>,
    replicas: HashSet<Address>,
}

impl Cluster {
    pub fn start(deployment: Arc<Deployment>) -> Arc<Self> {
        let routes = Mutex::new(Routes { nodes: HashMap::new(), slots: vec![None; SLOTS], replicas: HashSet::new() });
        let cluster = Arc::new(Self {
            early: Queue::new(deployment.meters.clone()),
            deployment,
            routes,
            in_doubt: AtomicBool::new(true),
            tried: watch::Sender::new(false),
        });
        tokio::spawn(follow_slots(Arc::downgrade(&cluster)));
        cluster
    }

    pub fn submit(self: &Arc<Self>, job: RedisJob) {
        let slot = slot_of(job.key());
        let mut routes = self.routes.lock();
        match &routes.slots[slot] {
            Some(node) => node.submit(job),
            None if !self.early.is_closed() => self.early.push(job),
            // Any node redirects to the slot's owner.
            None => self.node(&mut routes, &self.deployment.server.addresses[0]).submit(job),
        }
    }

    pub fn has_time(&self, key: &Key, exchange: &Exchange) -> bool {
        self.routes.lock().slots[slot_of(key)].as_ref().is_none_or(|node| node.has_time(exchange))
    }

    pub fn doubt_slots(&self) {
        self.in_doubt.store(true, Ordering::Relaxed);
    }

    /// Sends on the jobs of one run that a node turned away.
    pub fn redirect(self: &Arc<Self>, mut jobs: Vec<RedisJob>, rejection: &Rejection) {
        let shared_run = jobs.len() > 1;
        for job in &mut jobs {
            job.alone |= !matches!(rejection, Rejection::Moved(..));
            job.asking = false;
            job.redirects += 1;
        }
        if let Rejection::Moved(slot, owner) = rejection {
            self.doubt_slots();
            let mut routes = self.routes.lock();
            routes.slots[usize::from(*slot) % SLOTS] = Some(self.node(&mut routes, owner));
        }
        match rejection {
            // Redis 6.2 answers ASK if any key has gone, so only a call that ran alone may follow it.
            Rejection::Ask(target) if !shared_run => {
                let target = self.node(&mut self.routes.lock(), target);
                jobs.into_iter().for_each(|mut job| {
                    job.asking = true;
                    target.submit(job);
                });
            }
            _ if jobs[0].redirects <= PROMPT_REDIRECTS => jobs.into_iter().for_each(|job| self.submit(job)),
            _ => {
                let cluster = self.clone();
                tokio::spawn(async move {
                    sleep(MIGRATION_PAUSE).await;
                    jobs.into_iter().for_each(|job| cluster.submit(job));
                });
            }
        }
    }

    /// Waits until the slots have been asked for, and each master tried, once.
    pub async fn tried(&self) {
        let _ = self.tried.subscribe().wait_for(|tried| *tried).await;
        let nodes: Vec<_> = self.routes.lock().nodes.values().cloned().collect();
        join_all(nodes.iter().map(|node| node.tried())).await;
    }

    fn node(self: &Arc<Self>, routes: &mut Routes, address: &Address) -> Arc<Node> {
        let start = || Arc::new(Node::start(self.deployment.clone(), address.clone(), Arc::downgrade(self)));
        routes.nodes.entry(address.clone()).or_insert_with(start).clone()
    }

    /// Takes turns among the working masters, since one may have a stale view. Failing that, it asks everyone else.
    async fn read_slots(&self, turn: usize) -> Result<Vec<Shard>, LinkError> {
        let working: Vec<Address> = {
            let routes = self.routes.lock();
            routes.nodes.iter().filter(|(_, node)| !node.is_down()).map(|(address, _)| address.clone()).collect()
        };
        if let count @ 1.. = working.len()
            && let Ok(shards) = self.race(working.iter().cycle().skip(turn % count).take(count.min(2))).await
        {
            return Ok(shards);
        }
        let replicas = self.routes.lock().replicas.clone();
        self.race(self.deployment.server.addresses.iter().chain(&replicas)).await
    }

    /// The first answer that gives any slot an owner.
    async fn race(&self, sources: impl Iterator<Item = &Address>) -> Result<Vec<Shard>, LinkError> {
        let mut attempts = Vec::new();
        for source in sources {
            attempts.push(Box::pin(async move {
                let reply = self.deployment.open(source).await?.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
                let shards = parse_slots(reply, source).map_err(LinkError::Redis)?;
                if shards.is_empty() { Err(LinkError::NoSlots) } else { Ok(shards) }
            }));
        }
        Ok(timeout(self.deployment.connect_timeout(), select_ok(attempts)).await??.0)
    }

    fn set_slots(self: &Arc<Self>, shards: Vec<Shard>) {
        let mut routes = self.routes.lock();
        routes.slots.fill(None);
        for shard in &shards {
            let node = self.node(&mut routes, &shard.master);
            routes.slots[shard.slots.clone()].fill(Some(node));
        }
        routes.nodes.retain(|address, _| shards.iter().any(|shard| shard.master == *address));
        routes.replicas = shards.into_iter().flat_map(|shard| shard.replicas).collect();
    }

    fn release_early_jobs(self: &Arc<Self>) {
        {
            // `submit` holds this lock from its check to its push.
            let _routes = self.routes.lock();
            self.early.close();
        }
        self.early.take_all().into_iter().for_each(|job| self.submit(job));
        self.tried.send_replace(true);
    }
}

fn slot_of(key: &Key) -> usize {
    usize::from(SLOT_CHECKSUM.checksum(key.tag())) % SLOTS
}

async fn follow_slots(cluster: Weak<Cluster>) {
    let mut last_read = Instant::now();
    for turn in 0.. {
        let Some(cluster) = cluster.upgrade() else { return };
        let master_down = cluster.routes.lock().nodes.values().any(|node| node.is_down());
        if cluster.in_doubt.swap(false, Ordering::Relaxed) || master_down || last_read.elapsed() > CALM_PAUSE {
            match cluster.read_slots(turn).await {
                Ok(shards) => cluster.set_slots(shards),
                Err(cause) => {
                    cluster.doubt_slots();
                    let seed = &cluster.deployment.server.addresses[0];
                    // Its node reports an unreachable cluster, in the log and in health.
                    if cluster.routes.lock().nodes.is_empty() {
                        cluster.node(&mut cluster.routes.lock(), seed);
                    }
                    if let LinkError::Redis(error) = cause {
                        cluster.deployment.availability.refused(seed, &format!("CLUSTER SLOTS: {error}"));
                    }
                }
            }
            last_read = Instant::now();
            cluster.release_early_jobs();
        }
        drop(cluster);
        sleep(DOUBT_PAUSE).await;
    }
}

/// Each range is `[first, last, master, replicas...]`, and each node `[host, port, ...]`.
fn parse_slots(ranges: Vec<Vec<Value>>, source: &Address) -> redis::RedisResult<Vec<Shard>> {
    let node = |node: Value| -> redis::RedisResult<Address> {
        let mut fields: Vec<Value> = redis::from_redis_value(node)?;
        fields.truncate(2);
        let (host, port): (Option<String>, u16) = redis::from_redis_value(Value::Array(fields))?;
        Ok(source.peer(&host.unwrap_or_default(), port))
    };
    let parse = |mut range: Vec<Value>| {
        let replicas = range.split_off(range.len().min(3)).into_iter().flat_map(node).collect();
        let (start, end, master): (usize, usize, Value) = redis::from_redis_value(Value::Array(range))?;
        let end = end.min(SLOTS - 1);
        Ok(Shard { slots: start.min(end)..=end, master: node(master)?, replicas })
    };
    ranges.into_iter().map(parse).collect()
}
