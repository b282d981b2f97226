//! Asks the sentinels where the master is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use tokio::time::{sleep, timeout};

use super::Deployment;
use super::connection::{Connection, LinkError};
use super::options::Address;

/// An old master takes writes for seconds after a failover, and they are lost, so Weir does not wait for READONLY.
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// A sentinel cut off from the others keeps naming the old master, so none is trusted for long.
const POLLS_PER_SENTINEL: usize = 50;

#[derive(Clone)]
struct Master {
    address: Address,
    /// Rises with each failover, so that a sentinel that has not heard of the last one is not believed.
    epoch: u64,
}

pub struct Sentinels {
    deployment: Arc<Deployment>,
    epoch: u64,
    /// The master that a sentinel has just named, while the others may not know yet.
    announced: Option<Master>,
    next: usize,
}

impl Sentinels {
    pub fn new(deployment: Arc<Deployment>) -> Self {
        Self { deployment, epoch: 0, announced: None, next: 0 }
    }

    /// The master, according to the first sentinel that answers.
    pub async fn master(&mut self) -> Result<Address, LinkError> {
        let master = match self.announced.take() {
            Some(master) => master,
            None => select_ok(self.deployment.server.addresses.iter().map(|at| Box::pin(self.consult(at)))).await?.0,
        };
        self.epoch = master.epoch;
        Ok(master.address)
    }

    /// Ends when the master is no longer `current`. While no sentinel answers, the master is kept.
    pub async fn replace(&mut self, current: &Address) {
        while self.announced.is_none() {
            sleep(POLL_PAUSE).await;
            let sentinels = &self.deployment.server.addresses;
            self.next = (self.next + 1) % sentinels.len();
            self.announced = self.watch(&sentinels[self.next], current).await.ok().flatten();
        }
    }

    async fn consult(&self, sentinel: &Address) -> Result<Master, LinkError> {
        let asked = async { self.ask(&mut self.open(sentinel).await?, sentinel).await };
        asked.await.map_err(|cause| LinkError::Sentinel(format!("sentinel {sentinel}: {cause}")))
    }

    async fn watch(&self, sentinel: &Address, current: &Address) -> Result<Option<Master>, LinkError> {
        let patience = self.deployment.connect_timeout();
        let mut connection = timeout(patience, self.open(sentinel)).await??;
        for _ in 0..POLLS_PER_SENTINEL {
            let master = timeout(patience, self.ask(&mut connection, sentinel)).await??;
            if master.address != *current && master.epoch > self.epoch {
                return Ok(Some(master));
            }
            sleep(POLL_PAUSE).await;
        }
        Ok(None)
    }

    async fn open(&self, sentinel: &Address) -> Result<Connection, LinkError> {
        let server = &self.deployment.server;
        Connection::open(sentinel, &server.sentinel_login, server.tls.as_ref()).await
    }

    /// The epoch is read first, so that it is never newer than the address.
    async fn ask(&self, connection: &mut Connection, sentinel: &Address) -> Result<Master, LinkError> {
        let name = &self.deployment.server.master_name;
        let details: HashMap<String, String> = connection.query(redis::cmd("SENTINEL").arg("MASTER").arg(name)).await?;
        let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or_default();
        let (host, port): (String, u16) =
            connection.query(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
        Ok(Master { address: sentinel.peer(&host, port), epoch })
    }
}
