//! Counters in Redis. A call becomes a job, jobs that wait together become a run, and a run is one EVAL.

mod cluster;
mod commands;
mod connection;
mod job;
mod node;
mod options;
mod rejection;
mod run;
mod script;
mod sentinel;
mod session;
mod shared_map;
mod spanning;
mod status;
mod step;
mod totals;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use commands::{CommandError, Commands};
pub use options::{RedisError, RedisOptions, RedisServer, RedisTopology, Secret};
use parking_lot::Mutex;
pub use shared_map::{Position, SharedMap, Update};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};
pub use totals::Totals;

use self::cluster::Cluster;
use self::connection::{Connection, LinkError};
use self::job::{Job, JobResult};
use self::node::Node;
use self::options::Address;
use self::status::Status;
use self::step::Receipt;
use super::{Answer, KeyPrefix, KeyedCharge, StoreError};
use crate::clock::Clock;
use crate::telemetry::Metrics;

/// What all workers share: everything but connections.
pub struct Redis {
    /// The main deployment, and then the one for per-second limits if there is one.
    deployments: Vec<Arc<Deployment>>,
    status: Arc<Status>,
}

struct Deployment {
    server: RedisServer,
    clock: Clock,
    probe_key: Vec<u8>,
    metrics: Arc<Metrics>,
    status: Arc<Status>,
    /// Whether its settings have been looked over.
    inspected: AtomicBool,
    sessions: Mutex<Sessions>,
}

/// Where the workers are connected, so that `commands` can follow them through a failover.
#[derive(Default)]
struct Sessions {
    open: Vec<Address>,
    begun: u64,
}

impl Sessions {
    fn begin(&mut self, address: &Address) {
        self.open.push(address.clone());
        self.begun += 1;
    }

    fn end(&mut self, address: &Address) {
        if let Some(index) = self.open.iter().position(|open| open == address) {
            self.open.swap_remove(index);
        }
    }
}

impl Deployment {
    async fn open(&self, address: &Address) -> Result<Connection, LinkError> {
        Connection::open(address, &self.server.login, self.server.tls.as_ref()).await
    }

    /// Longer than the default timeout, since connecting takes several round trips.
    fn connect_timeout(&self) -> Duration {
        self.server.timeout.max(Duration::from_millis(800))
    }
}

impl Redis {
    pub fn new(options: RedisOptions, prefix: &KeyPrefix, clock: &Clock, metrics: &Arc<Metrics>) -> Self {
        let status = Arc::<Status>::default();
        let deployment = |server| {
            let (clock, metrics, status) = (clock.clone(), metrics.clone(), status.clone());
            Arc::new(Deployment {
                server,
                clock,
                probe_key: prefix.probe(),
                metrics,
                status,
                inspected: AtomicBool::new(false),
                sessions: Mutex::default(),
            })
        };
        Self { deployments: [options.server].into_iter().chain(options.per_second).map(deployment).collect(), status }
    }

    pub fn is_cluster(&self) -> bool {
        self.deployments.iter().any(|deployment| deployment.server.topology == RedisTopology::Cluster)
    }

    /// Whether no connection is known to be down.
    pub fn is_up(&self) -> bool {
        self.status.is_up()
    }

    /// Starts a set of connections on the current runtime.
    pub fn connect(&self) -> RedisStore {
        let start = |deployment: &Arc<Deployment>| {
            let router = match deployment.server.topology {
                RedisTopology::Cluster => Router::Cluster(Cluster::start(deployment.clone())),
                _ => Router::Node(Node::start(deployment.clone(), deployment.server.addresses[0].clone(), Weak::new())),
            };
            (router, deployment.server.timeout)
        };
        RedisStore { routers: self.deployments.iter().map(start).collect() }
    }
}

enum Router {
    Node(Node),
    Cluster(Arc<Cluster>),
}

/// One worker's connections.
#[derive(Clone)]
pub struct RedisStore {
    /// For each deployment, with its timeout.
    routers: Arc<[(Router, Duration)]>,
}

impl RedisStore {
    /// Waits briefly until every connection has been tried once.
    pub async fn tried(&self) {
        let all = async {
            for (router, _) in self.routers.iter() {
                match router {
                    Router::Node(node) => node.tried().await,
                    Router::Cluster(cluster) => cluster.tried().await,
                }
            }
        };
        let _ = timeout(Duration::from_millis(500), all).await;
    }

    /// Answers by `deadline`, or after the store timeout if that comes first.
    pub async fn charge(&self, charges: &Arc<[KeyedCharge]>, start: Instant, deadline: Option<Instant>) -> Answer {
        let give_up = |timeout| deadline.map_or(start + timeout, |deadline| deadline.min(start + timeout));
        let first = self.destination(&charges[0]);
        if charges[1..].iter().any(|keyed| self.destination(keyed) != first) {
            let longest =
                charges.iter().map(|keyed| self.routers[self.destination(keyed).0].1).max().unwrap_or_default();
            return Box::pin(spanning::charge(self, charges, start, give_up(longest))).await;
        }
        let error =
            match timeout_at(give_up(self.routers[first.0].1), self.submit(charges.clone(), Vec::new(), start)).await {
                Ok(Ok(Ok(readings))) => return Answer::Whole(readings),
                Ok(Ok(Err(error))) => error,
                Ok(Err(_)) => StoreError::Down,
                Err(_) => StoreError::Timeout,
            };
        Answer::Partial(vec![None; charges.len()], error)
    }

    /// The index of the deployment, and the tag.
    fn destination<'a>(&self, keyed: &'a KeyedCharge) -> (usize, &'a [u8]) {
        (if keyed.key.is_per_second() { self.routers.len() - 1 } else { 0 }, keyed.key.tag())
    }

    fn submit(
        &self,
        charges: Arc<[KeyedCharge]>,
        receipts: Vec<Receipt>,
        start: Instant,
    ) -> oneshot::Receiver<JobResult> {
        let (router, timeout) = &self.routers[self.destination(&charges[0]).0];
        let (job, result) = Job::new(charges, receipts, start + *timeout);
        match router {
            Router::Node(node) => node.submit(job),
            Router::Cluster(cluster) => cluster.submit(job),
        }
        result
    }
}
