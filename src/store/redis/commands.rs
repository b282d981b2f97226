//! Single commands for administration, on a connection apart from those that carry calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use redis::{Cmd, FromRedisValue};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::connection::{Connection, LinkError};
use super::options::{Address, RedisTopology};
use super::rejection::Rejection;
use super::sentinel::Sentinels;
use super::{Deployment, Redis};

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REDIRECTS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// A write may still have been made.
    #[error("Redis is unavailable: {0}")]
    Unavailable(String),
    #[error("Redis refused: {0}")]
    Refused(String),
}

pub struct Commands {
    deployment: Arc<Deployment>,
    /// With the number of sessions that had begun when it was last used.
    link: Mutex<Option<(Address, Connection, u64)>>,
    connects: AtomicU64,
}

impl Redis {
    pub fn commands(&self) -> Commands {
        Commands { deployment: self.deployments[0].clone(), link: Mutex::default(), connects: AtomicU64::new(0) }
    }
}

impl Commands {
    /// All the command's keys must share a tag. It is sent again only after a reply that proves it did not run.
    pub async fn run<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CommandError> {
        let patience = self.deployment.connect_timeout().max(SHORTEST_TIMEOUT);
        match timeout(patience, self.follow_redirects(command)).await.unwrap_or(Err(LinkError::Timeout)) {
            Ok(reply) => Ok(reply),
            Err(LinkError::Redis(error)) if error.code().is_some() => Err(CommandError::Refused(error.to_string())),
            Err(cause) => Err(CommandError::Unavailable(cause.to_string())),
        }
    }

    /// If this differs after two commands, different servers may have answered them.
    pub fn connects(&self) -> u64 {
        self.connects.load(Ordering::Relaxed)
    }

    async fn follow_redirects<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, LinkError> {
        let mut kept = self.link.lock().await;
        // Taken out, so that an error or a timeout leaves nothing half-used behind.
        let mut link = kept.take();
        // A worker that has connected anew may have left a master that is no longer one.
        let begun = self.deployment.sessions.lock().begun;
        link.take_if(|(.., begun_then)| *begun_then != begun);
        if let Some((_, connection, _)) = &mut link
            && !connection.is_open().await
        {
            link = None;
        }
        let (mut address, mut connection) = match link {
            Some((address, connection, _)) => (address, connection),
            None => self.connect().await?,
        };
        for redirects in 0.. {
            let error = match connection.query(command).await {
                Ok(reply) => {
                    *kept = Some((address, connection, begun));
                    return Ok(reply);
                }
                Err(LinkError::Redis(error)) => error,
                Err(cause) => return Err(cause),
            };
            let may_follow = redirects < MAX_REDIRECTS && self.deployment.server.topology == RedisTopology::Cluster;
            let rejection = Rejection::of(&error, &address);
            match &rejection {
                Rejection::Moved(_, owner) | Rejection::Ask(owner) if may_follow => address = owner.clone(),
                _ => return Err(LinkError::Redis(error)),
            }
            connection = self.deployment.open(&address).await?;
            if matches!(rejection, Rejection::Ask(_)) {
                connection.query::<()>(&redis::cmd("ASKING")).await?;
            }
        }
        Err(LinkError::Closed)
    }

    async fn connect(&self) -> Result<(Address, Connection), LinkError> {
        self.connects.fetch_add(1, Ordering::Relaxed);
        let server = &self.deployment.server;
        let in_use = fastrand::choice(&self.deployment.sessions.lock().open).cloned();
        let address = match in_use {
            Some(address) => address,
            None if server.topology == RedisTopology::Sentinel => Sentinels(&self.deployment).master().await?.address,
            // At random, so that a dead seed fails only some attempts.
            None => server.addresses[fastrand::usize(..server.addresses.len())].clone(),
        };
        let connection = self.deployment.open(&address).await?;
        Ok((address, connection))
    }
}

impl Connection {
    /// An idle connection may have been closed by now. After `false` it must not be used again.
    async fn is_open(&mut self) -> bool {
        futures_util::future::poll_immediate(&mut self.driver).await.is_none()
    }
}
