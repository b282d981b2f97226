//! Keeps one connection to one Redis process alive, for one worker.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::Deployment;
use super::availability;
use super::cluster::Cluster;
use super::connection::{Connection, LinkError};
use super::job::RedisJob;
use super::options::{Address, RedisTopology};
use super::probe::{Findings, follow_time, probe};
use super::queue::Queue;
use super::script::Form;
use super::sentinel::{Master, Sentinels};
use super::session::Session;
use crate::store::exchange::Exchange;

/// The time between attempts to connect, which also bounds the delay in noticing Redis's return.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// An attempt may hang on a path that has gone silent, so after this long brief ones are made beside it.
const BRIEF_ATTEMPT: Duration = Duration::from_millis(400);

/// Dropping it lets the connection finish its queue and close.
pub struct Node {
    queue: Arc<Queue>,
    tried: watch::Receiver<bool>,
}

impl Node {
    /// For Sentinel the address is not used: the sentinels say where to connect.
    pub fn start(deployment: Arc<Deployment>, address: Address, cluster: Weak<Cluster>) -> Self {
        let queue = Arc::new(Queue::new(deployment.meters.clone()));
        let (set_tried, tried) = watch::channel(false);
        let name = match deployment.server.topology {
            RedisTopology::Sentinel => deployment.server.master_name.clone(),
            _ => address.to_string(),
        };
        let availability = deployment.availability.register(name);
        let supervisor = Supervisor {
            deployment,
            queue: queue.clone(),
            cluster,
            address,
            announced: None,
            availability,
            set_tried,
            form: Form::Plain,
            listener: None,
        };
        tokio::spawn(supervisor.run());
        Self { queue, tried }
    }

    pub fn submit(&self, job: RedisJob) {
        self.queue.push(job);
    }

    pub fn has_time(&self, exchange: &Exchange) -> bool {
        self.queue.is_short_enough(exchange)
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
    /// The master that a sentinel has just named, while the others may not know yet.
    announced: Option<Master>,
    availability: availability::Link,
    set_tried: watch::Sender<bool>,
    form: Form,
    listener: Option<AbortHandle>,
}

/// A connection that has passed the probe.
struct Reached {
    connection: Connection,
    master: Master,
    findings: Findings,
}

impl Supervisor {
    async fn run(mut self) {
        loop {
            let started = Instant::now();
            match self.connect_in_time().await {
                Ok(reached) => match self.serve(reached).await {
                    Ok(()) => return,
                    Err(cause @ LinkError::Timeout) => self.mark_down(&cause),
                    // A new connection may well work, so calls wait for the attempt.
                    Err(cause) => self.availability.interrupted(&cause),
                },
                Err(cause) => self.mark_down(&cause),
            }
            if self.queue.is_closed() {
                self.queue.set_down(true);
                return self.availability.retire();
            }
            sleep_until(started + RETRY_PAUSE).await;
        }
    }

    fn mark_down(&mut self, cause: &LinkError) {
        self.queue.set_down(true);
        self.availability.down(cause);
        self.set_tried.send_replace(true);
    }

    /// Calls stop waiting after the store timeout. The attempt goes on, since a handshake takes several round trips.
    async fn connect_in_time(&mut self) -> Result<Reached, LinkError> {
        let announced = self.announced.take();
        let stop_waiting = async {
            sleep(self.deployment.server.timeout).await;
            self.queue.set_down(true);
            std::future::pending().await
        };
        let brief_attempts = async {
            let mut start = Instant::now() + BRIEF_ATTEMPT;
            loop {
                sleep_until(start).await;
                start = Instant::now() + BRIEF_ATTEMPT;
                if let Ok(Ok(reached)) = timeout_at(start, self.connect(None)).await {
                    return reached;
                }
            }
        };
        tokio::select! {
            biased;
            reached = timeout(self.deployment.connect_timeout(), self.connect(announced)) => {
                reached?.map_err(|cause| cause.on_first_contact(self.deployment.server.tls.is_some()))
            }
            reached = brief_attempts => Ok(reached),
            never = stop_waiting => never,
        }
    }

    async fn connect(&self, announced: Option<Master>) -> Result<Reached, LinkError> {
        let master = match (announced, sentinels(&self.deployment)) {
            (Some(master), _) => master,
            (None, Some(sentinels)) => sentinels.master().await?,
            (None, None) => Master { address: self.address.clone(), epoch: 0 },
        };
        let mut connection = self.deployment.open(&master.address).await?;
        let findings = probe(&self.deployment, &mut connection, &master.address, self.form).await?;
        Ok(Reached { connection, master, findings })
    }

    async fn serve(&mut self, Reached { connection, master, findings }: Reached) -> Result<(), LinkError> {
        let deployment = &self.deployment;
        let address = &master.address;
        self.form = findings.form;
        self.queue.set_down(false);
        self.availability.up(&self.deployment, address);
        self.set_tried.send_replace(true);
        let session = Session {
            deployment,
            queue: &self.queue,
            cluster: &self.cluster,
            address,
            form: &mut self.form,
            listener: &mut self.listener,
        };
        let replaced = async {
            match sentinels(deployment) {
                Some(sentinels) => self.announced = Some(sentinels.successor(&master).await),
                None => std::future::pending().await,
            }
        };
        deployment.sessions.lock().begin(address);
        let following_time = follow_time(deployment, connection.commands.clone(), findings);
        let result = tokio::select! {
            biased;
            result = session.serve(connection, replaced) => result,
            never = following_time => never,
        };
        deployment.sessions.lock().end(address);
        result
    }
}

fn sentinels(deployment: &Deployment) -> Option<Sentinels<'_>> {
    (deployment.server.topology == RedisTopology::Sentinel).then_some(Sentinels(deployment))
}
