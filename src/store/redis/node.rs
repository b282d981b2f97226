//! Keeps one connection to one Redis process alive, for one worker.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Deployment;
use super::cluster::Cluster;
use super::connection::{Connection, LinkError};
use super::job::{Job, Queue};
use super::options::{Address, RedisTopology};
use super::rejection::Rejection;
use super::script::Form;
use super::sentinel::Sentinels;
use super::session::Session;
use super::{run, status};

/// The time between attempts to connect, which also bounds the delay in noticing Redis's return.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it lets the connection finish its queue and close.
pub struct Node {
    queue: Arc<Queue>,
    tried: watch::Receiver<bool>,
}

impl Node {
    /// For Sentinel the address is only a name for the log: the sentinels say where to connect.
    pub fn start(deployment: Arc<Deployment>, address: Address, cluster: Weak<Cluster>) -> Self {
        let queue = Arc::new(Queue::default());
        let (set_tried, tried) = watch::channel(false);
        let sentinels =
            (deployment.server.topology == RedisTopology::Sentinel).then(|| Sentinels::new(deployment.clone()));
        let name = if sentinels.is_some() { deployment.server.master_name.clone() } else { address.to_string() };
        let status = deployment.status.register(name);
        let supervisor = Supervisor {
            deployment,
            queue: queue.clone(),
            cluster,
            address,
            sentinels,
            status,
            set_tried,
            form: Form::Plain,
        };
        tokio::spawn(supervisor.run());
        Self { queue, tried }
    }

    pub fn submit(&self, job: Job) {
        self.queue.push(job);
    }

    pub fn is_down(&self) -> bool {
        self.queue.is_down()
    }

    /// Waits until the first attempt to connect has ended, either way.
    pub async fn tried(&self) {
        let _ = self.tried.clone().wait_for(|tried| *tried).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.queue.close();
    }
}

struct Supervisor {
    deployment: Arc<Deployment>,
    queue: Arc<Queue>,
    cluster: Weak<Cluster>,
    address: Address,
    sentinels: Option<Sentinels>,
    status: status::Link,
    set_tried: watch::Sender<bool>,
    form: Form,
}

impl Supervisor {
    async fn run(mut self) {
        loop {
            let started = Instant::now();
            match self.connect_in_time().await {
                Ok(connection) => match self.serve(connection).await {
                    Ok(()) => return,
                    Err(cause @ LinkError::Timeout) => self.mark_down(&cause),
                    // A new connection may well work, so calls wait for the attempt.
                    Err(cause) => self.status.interrupted(&cause),
                },
                Err(cause) => self.mark_down(&cause),
            }
            if self.queue.is_closed() {
                return self.queue.set_down(true);
            }
            sleep_until(started + RETRY_PAUSE).await;
        }
    }

    fn mark_down(&mut self, cause: &LinkError) {
        self.queue.set_down(true);
        self.status.down(cause);
        self.set_tried.send_replace(true);
    }

    /// Calls stop waiting after the store timeout. The attempt goes on, since a handshake takes several round trips.
    async fn connect_in_time(&mut self) -> Result<Connection, LinkError> {
        let (queue, deployment) = (self.queue.clone(), self.deployment.clone());
        let stop_waiting = async {
            sleep(deployment.server.timeout).await;
            queue.set_down(true);
            std::future::pending().await
        };
        tokio::select! {
            connection = timeout(deployment.connect_timeout(), self.connect()) => connection?,
            never = stop_waiting => never,
        }
    }

    async fn connect(&mut self) -> Result<Connection, LinkError> {
        if let Some(sentinels) = &mut self.sentinels {
            self.address = sentinels.master().await?;
        }
        let mut connection = self.deployment.open(&self.address).await?;
        loop {
            let probe = run::probe(self.form, &self.deployment.probe_key);
            let error = match connection.query::<redis::Value>(&probe).await {
                Ok(_) => return Ok(connection),
                Err(LinkError::Redis(error)) => error,
                Err(cause) => return Err(cause),
            };
            match Rejection::of(&error, &self.address) {
                Rejection::Inspected if self.form == Form::Plain => self.form = Form::Literal,
                Rejection::ReadOnly => return Err(LinkError::Demoted),
                // The node works, though the probe's key is not its own.
                Rejection::Moved(..) | Rejection::Ask(_) | Rejection::TryAgain | Rejection::ClusterDown => {
                    return Ok(connection);
                }
                _ => return Err(LinkError::Redis(error)),
            }
        }
    }

    async fn serve(&mut self, connection: Connection) -> Result<(), LinkError> {
        self.queue.set_down(false);
        self.status.up(&self.deployment, &self.address);
        self.set_tried.send_replace(true);
        let (deployment, address) = (&*self.deployment, &self.address);
        let session = Session { deployment, queue: &self.queue, cluster: &self.cluster, address, form: &mut self.form };
        let replaced = async {
            match &mut self.sentinels {
                Some(sentinels) => sentinels.replace(address).await,
                None => std::future::pending().await,
            }
        };
        session.serve(connection, replaced).await
    }
}
