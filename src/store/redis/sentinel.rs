//! Asks the sentinels where the master is.

use std::collections::HashMap;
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

/// How long a silent sentinel keeps Weir from asking the next, however long calls may wait.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Master {
    pub address: Address,
    /// Rises with each failover, so that a sentinel that has not heard of the last one is not believed.
    pub epoch: u64,
}

pub struct Sentinels<'a>(pub &'a Deployment);

impl Sentinels<'_> {
    /// The master, according to the first sentinel that answers.
    pub async fn master(&self) -> Result<Master, LinkError> {
        Ok(select_ok(self.0.server.addresses.iter().map(|sentinel| Box::pin(self.consult(sentinel)))).await?.0)
    }

    /// Ends when the master is no longer `current`. While no sentinel answers, the master is kept.
    pub async fn successor(&self, current: &Master) -> Master {
        loop {
            for sentinel in &self.0.server.addresses {
                sleep(POLL_PAUSE).await;
                if let Ok(Some(master)) = self.watch(sentinel, current).await {
                    return master;
                }
            }
        }
    }

    async fn consult(&self, sentinel: &Address) -> Result<Master, LinkError> {
        let asked = async { self.ask(&mut self.open(sentinel).await?, sentinel).await };
        asked.await.map_err(|cause| {
            LinkError::Sentinel(format!("sentinel {sentinel}: {}", cause.on_first_contact(self.0.server.tls.is_some())))
        })
    }

    async fn watch(&self, sentinel: &Address, current: &Master) -> Result<Option<Master>, LinkError> {
        let mut connection = timeout(PATIENCE, self.open(sentinel)).await??;
        for _ in 0..POLLS_PER_SENTINEL {
            let master = timeout(PATIENCE, self.ask(&mut connection, sentinel)).await??;
            if master.address != current.address && master.epoch > current.epoch {
                return Ok(Some(master));
            }
            sleep(POLL_PAUSE).await;
        }
        Ok(None)
    }

    async fn open(&self, sentinel: &Address) -> Result<Connection, LinkError> {
        let server = &self.0.server;
        Connection::open(sentinel, &server.sentinel_login, server.tls.as_ref()).await
    }

    /// The epoch is read first, so that it is never newer than the address.
    async fn ask(&self, connection: &mut Connection, sentinel: &Address) -> Result<Master, LinkError> {
        let name = &self.0.server.master_name;
        let details: HashMap<String, String> = connection.query(redis::cmd("SENTINEL").arg("MASTER").arg(name)).await?;
        let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or_default();
        let (host, port): (String, u16) =
            connection.query(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
        Ok(Master { address: sentinel.peer(&host, port), epoch })
    }
}
