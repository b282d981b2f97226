//! Counters in Redis. Jobs that wait together and share a tag become a *run*, which is one EVAL.
//! Runs that leave together are a *flight*, which is one pipeline.

mod availability;
mod cluster;
mod commands;
mod connection;
mod flight;
mod input;
mod job;
mod literal;
mod node;
mod options;
mod pace;
mod probe;
mod queue;
mod rejection;
mod reply;
mod run;
mod script;
mod sentinel;
mod session;
mod shared_map;
mod time;
mod totals;
mod votes;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use commands::{CommandError, Commands};
pub use options::{RedisError, RedisOptions, RedisServer, RedisTopology, Secret};
use parking_lot::Mutex;
pub use script::scripts_to_lint;
pub use shared_map::{Position, SharedMap, Update};
use tokio::time::timeout;
pub use totals::Totals;

use self::availability::Availability;
use self::cluster::Cluster;
use self::connection::{Connection, LinkError};
use self::node::Node;
use self::options::Address;
use self::time::TimeKeeper;
use super::exchange::Exchange;
use super::{Job, StoreMeters};
use crate::decide::{Key, KeyPrefix};
use crate::model::Clock;

/// What all workers share: everything but connections.
pub struct Redis {
    /// The main deployment, and then the one for per-second limits if there is one.
    deployments: Vec<Arc<Deployment>>,
    availability: Arc<Availability>,
}

struct Deployment {
    server: RedisServer,
    clock: Clock,
    /// Only the main deployment tells the time.
    time: Option<TimeKeeper>,
    probe_key: Key,
    meters: Arc<StoreMeters>,
    availability: Arc<Availability>,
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
    pub fn new(options: RedisOptions, prefix: &KeyPrefix, clock: &Clock, meters: &Arc<StoreMeters>) -> Self {
        let availability = Arc::<Availability>::default();
        let deployment = |(index, server)| {
            Arc::new(Deployment {
                server,
                clock: clock.clone(),
                time: TimeKeeper::new(clock).filter(|_| index == 0),
                probe_key: prefix.probe(),
                meters: meters.clone(),
                availability: availability.clone(),
                inspected: AtomicBool::new(false),
                sessions: Mutex::default(),
            })
        };
        Self {
            deployments: [options.server].into_iter().chain(options.per_second).enumerate().map(deployment).collect(),
            availability,
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.deployments.iter().any(|deployment| deployment.server.topology == RedisTopology::Cluster)
    }

    /// Whether no connection is known to be down.
    pub fn is_up(&self) -> bool {
        self.availability.is_up()
    }

    /// Starts a set of connections on the current runtime.
    pub fn connect(&self) -> RedisStore {
        let start = |deployment: &Arc<Deployment>| {
            let router = match deployment.server.topology {
                RedisTopology::Cluster => Router::Cluster(Cluster::start(deployment.clone())),
                _ => Router::Node(Node::start(deployment.clone(), deployment.server.addresses[0].clone(), Weak::new())),
            };
            Route { router, timeout: deployment.server.timeout }
        };
        RedisStore { routes: self.deployments.iter().map(start).collect() }
    }
}

enum Router {
    Node(Node),
    Cluster(Arc<Cluster>),
}

/// The way to one deployment.
struct Route {
    router: Router,
    timeout: Duration,
}

/// One worker's connections.
pub struct RedisStore {
    routes: Vec<Route>,
}

impl RedisStore {
    /// Waits briefly until every connection has been tried once.
    pub async fn tried(&self) {
        let all = async {
            for route in &self.routes {
                match &route.router {
                    Router::Node(node) => node.tried().await,
                    Router::Cluster(cluster) => cluster.tried().await,
                }
            }
        };
        let _ = timeout(Duration::from_millis(500), all).await;
    }

    /// The index of the deployment, and the tag. Keys with the same place can be in one run.
    pub fn place<'a>(&self, key: &'a Key) -> (usize, &'a [u8]) {
        (if key.is_per_second() { self.routes.len() - 1 } else { 0 }, key.tag())
    }

    /// Whether the key's node could answer one more call in time.
    pub fn has_time(&self, key: &Key, exchange: &Exchange) -> bool {
        match &self.routes[self.place(key).0].router {
            Router::Node(node) => node.has_time(exchange),
            Router::Cluster(cluster) => cluster.has_time(key, exchange),
        }
    }

    /// Returns how long its answer may take.
    pub fn submit(&self, job: Job) -> Duration {
        let (deployment, _) = self.place(job.key());
        let route = &self.routes[deployment];
        match &route.router {
            Router::Node(node) => node.submit(job.into()),
            Router::Cluster(cluster) => cluster.submit(job.into()),
        }
        route.timeout
    }
}
