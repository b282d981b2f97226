//! Which Redis nodes work, across all workers. It logs changes, so an outage costs a few lines.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::InfoDict;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::Deployment;
use super::connection::LinkError;
use super::options::{Address, RedisTopology};
use crate::throttle::Throttle;

pub const CLUSTER_AS_SINGLE: &str =
    "it is a node of a Redis Cluster, but is addressed as a single server; set REDIS_TYPE=cluster";

/// A node that comes and goes would otherwise log several lines a second.
const MAX_REPORTS: usize = 4;
const REPORT_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Availability {
    nodes: Mutex<HashMap<String, NodeAvailability>>,
    refusals: Throttle,
    interruptions: Throttle,
}

#[derive(Default)]
struct NodeAvailability {
    links: usize,
    links_down: usize,
    /// The kinds of cause that this outage has logged.
    reported: Vec<Discriminant<LinkError>>,
    recent_reports: Vec<Instant>,
}

impl Availability {
    pub fn is_up(&self) -> bool {
        self.nodes.lock().values().all(|node| node.links_down == 0)
    }

    pub fn register(self: &Arc<Self>, name: String) -> Link {
        self.nodes.lock().entry(name.clone()).or_default().links += 1;
        Link { availability: self.clone(), name, down: false }
    }

    /// Reports an error reply, which fails its calls but leaves the node up.
    pub fn refused(&self, address: &Address, cause: &str) {
        if self.refusals.allows() {
            error!("Redis at {address} refuses calls: {cause}");
        }
    }
}

/// One worker's connection to a node.
pub struct Link {
    availability: Arc<Availability>,
    name: String,
    down: bool,
}

impl Link {
    pub fn interrupted(&self, cause: &LinkError) {
        if self.availability.interruptions.allows() {
            warn!("reconnecting to Redis at {}: {cause}", self.name);
        }
    }

    pub fn down(&mut self, cause: &LinkError) {
        self.update(true, |name, node| {
            node.recent_reports.retain(|time| time.elapsed() < REPORT_PERIOD);
            if !node.reported.contains(&discriminant(cause)) && node.recent_reports.len() < MAX_REPORTS {
                node.recent_reports.push(Instant::now());
                node.reported.push(discriminant(cause));
                error!("Redis at {name} is unavailable: {cause}");
            }
        });
    }

    pub fn up(&mut self, deployment: &Arc<Deployment>, address: &Address) {
        self.update(false, |name, node| {
            if node.links_down == 0 && !std::mem::take(&mut node.reported).is_empty() {
                warn!("Redis at {name} is available again");
            }
        });
        if !deployment.inspected.swap(true, Ordering::Relaxed) {
            info!("connected to Redis at {address}");
            tokio::spawn(timeout(deployment.connect_timeout(), inspect(deployment.clone(), address.clone())));
        }
    }

    /// Ends an outage in the log when the cluster has moved on without the node.
    pub fn retire(mut self) {
        self.update(false, |name, node| {
            if node.links_down == 0 && !std::mem::take(&mut node.reported).is_empty() {
                warn!("Redis at {name} is no longer used");
            }
        });
    }

    fn update(&mut self, down: bool, report: impl FnOnce(&str, &mut NodeAvailability)) {
        if let Some(node) = self.availability.nodes.lock().get_mut(&self.name) {
            node.links_down = node.links_down + usize::from(down) - usize::from(self.down);
            self.down = down;
            report(&self.name, node);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.update(false, |_, node| node.links -= 1);
        self.availability.nodes.lock().retain(|_, node| node.links > 0);
    }
}

/// Warns of a server that is set up to lose counts. It takes a connection of its own,
/// because proxies and ACLs may refuse INFO, and some then hang up.
async fn inspect(deployment: Arc<Deployment>, address: Address) -> Result<(), LinkError> {
    let info: InfoDict = deployment.open(&address).await?.query(&redis::cmd("INFO")).await?;
    let policy = info.get::<String>("maxmemory_policy").unwrap_or_default();
    if info.get::<u64>("maxmemory").unwrap_or_default() > 0 && !matches!(policy.as_str(), "" | "noeviction") {
        warn!(
            "Redis at {address} has maxmemory-policy {policy}: when full it will evict counters, which silently resets them; noeviction keeps them"
        );
    }
    if deployment.server.topology == RedisTopology::Single && info.get::<u8>("cluster_enabled") == Some(1) {
        warn!("Redis at {address}: {CLUSTER_AS_SINGLE}");
    }
    Ok(())
}
