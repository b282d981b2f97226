//! Asks the sentinels where the master is.

use std::collections::HashMap;
use std::future::pending;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered, Stream};
use tokio::time::{sleep, timeout};

use super::Deployment;
use super::connection::{Connection, LinkError};
use super::options::Address;
pub use super::votes::Master;
use super::votes::{Vote, Votes};

/// An old master takes writes for seconds after a failover, and they are lost, so Weir does not wait for READONLY.
const POLL_PAUSE: Duration = Duration::from_millis(100);

/// Longer, since each attempt resolves the name and may shake hands.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(300);

/// A sentinel's name may come to lead to another, so no connection is kept for long.
const POLLS_PER_CONNECTION: usize = 50;

/// How long a sentinel may be silent before it counts as absent, however long calls may wait.
const PATIENCE: Duration = Duration::from_secs(2);

/// How long connecting waits for a majority once it has an answer. It is within the default store timeout.
const GRACE: Duration = Duration::from_millis(150);

/// If a balancer hides three sentinels, a stale one answers this many connections in a row once in 6,561 times.
const CONFIRMATIONS: usize = 8;

pub struct Sentinels<'a>(pub &'a Deployment);

impl Sentinels<'_> {
    /// The master that most sentinels name. Slow ones are not awaited if the others name a master that works.
    pub async fn master(&self) -> Result<Master, LinkError> {
        let addresses = &self.0.server.addresses;
        let ask = |(index, sentinel)| async move { (index, self.consult(sentinel).await) };
        let mut answers: FuturesUnordered<_> = addresses.iter().enumerate().map(ask).collect();
        let mut votes = Votes::among(addresses.len());
        let mut failure = LinkError::Timeout;
        loop {
            let answer = tokio::select! {
                biased;
                answer = answers.next() => answer,
                master = self.settle_for(votes.leader()) => return Ok(master),
            };
            let Some((index, vote)) = answer else { return Err(failure) };
            votes.record(index, vote.map_err(|cause| failure = cause).ok());
            if let Some(master) = votes.winner() {
                return Ok(master);
            }
        }
    }

    /// Ends when most sentinels name another master than `current`. While none answers, the master is kept.
    pub async fn successor(&self, current: &Master) -> Master {
        loop {
            let master = self.watch(current).await;
            if master.epoch > current.epoch || self.is_confirmed(&master).await {
                return master;
            }
            sleep(POLL_PAUSE).await;
        }
    }

    /// Never ends unless the leader is a working master.
    async fn settle_for(&self, leader: Option<Master>) -> Master {
        let Some(leader) = leader else { return pending().await };
        let ((), is_master) = tokio::join!(sleep(GRACE), self.is_master(&leader.address));
        if is_master {
            return leader;
        }
        sleep(PATIENCE).await;
        leader
    }

    async fn is_master(&self, address: &Address) -> bool {
        let Ok(mut connection) = self.0.open(address).await else { return false };
        match connection.query::<String>(redis::cmd("INFO").arg("replication")).await {
            Ok(info) => !info.contains("role:slave"),
            // It is alive, and the ACL need not allow INFO.
            Err(cause) => matches!(cause, LinkError::Redis(_)),
        }
    }

    async fn watch(&self, current: &Master) -> Master {
        let addresses = &self.0.server.addresses;
        let poll = |(index, sentinel)| Box::pin(self.poll(sentinel).map(move |vote| (index, vote)));
        let mut answers = stream::select_all(addresses.iter().enumerate().map(poll));
        let mut votes = Votes::among(addresses.len());
        while let Some((index, vote)) = answers.next().await {
            votes.record(index, vote);
            if let Some(master) = votes.successor(current) {
                return master;
            }
        }
        pending().await
    }

    /// A lone address may be a balancer in front of several sentinels, so one answer from it is no majority.
    async fn is_confirmed(&self, master: &Master) -> bool {
        let [sentinel] = &self.0.server.addresses[..] else { return true };
        for _ in 0..CONFIRMATIONS {
            let answer = timeout(PATIENCE, self.consult(sentinel)).await;
            if !matches!(answer, Ok(Ok(vote)) if vote.master.address == master.address) {
                return false;
            }
        }
        true
    }

    /// One sentinel's answers, without end. Each failure is an item without a vote.
    fn poll(&self, sentinel: &Address) -> impl Stream<Item = Option<Vote>> {
        stream::unfold((None, Duration::ZERO), move |(kept, pause): (Option<(Connection, usize)>, _)| async move {
            sleep(pause).await;
            let asked = async {
                let (mut connection, polls) = match kept.filter(|(_, polls)| *polls < POLLS_PER_CONNECTION) {
                    Some(kept) => kept,
                    None => (self.open(sentinel).await?, 0),
                };
                let vote = self.ask(&mut connection, sentinel).await?;
                Ok::<_, LinkError>((vote, (connection, polls + 1)))
            };
            Some(match timeout(PATIENCE, asked).await {
                Ok(Ok((vote, kept))) => (Some(vote), (Some(kept), POLL_PAUSE)),
                _ => (None, (None, PAUSE_AFTER_FAILURE)),
            })
        })
    }

    async fn consult(&self, sentinel: &Address) -> Result<Vote, LinkError> {
        let asked = async { self.ask(&mut self.open(sentinel).await?, sentinel).await };
        asked.await.map_err(|cause| {
            LinkError::Sentinel(format!("sentinel {sentinel}: {}", cause.on_first_contact(self.0.server.tls.is_some())))
        })
    }

    async fn open(&self, sentinel: &Address) -> Result<Connection, LinkError> {
        let server = &self.0.server;
        Connection::open(sentinel, &server.sentinel_login, server.tls.as_ref()).await
    }

    /// The epoch is read first, so that it is never newer than the address.
    async fn ask(&self, connection: &mut Connection, sentinel: &Address) -> Result<Vote, LinkError> {
        let name = &self.0.server.master_name;
        let details: HashMap<String, String> = connection.query(redis::cmd("SENTINEL").arg("MASTER").arg(name)).await?;
        let (host, port): (String, u16) =
            connection.query(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
        let detail = |name| details.get(name).map_or("", String::as_str);
        let epoch = detail("config-epoch").parse().unwrap_or_default();
        // Until a failover ends, its leader names the new master but describes the old one.
        let is_described = detail("ip") == host && detail("port").parse() == Ok(port);
        let is_down = is_described && detail("flags").split(',').any(|flag| matches!(flag, "s_down" | "disconnected"));
        Ok(Vote { master: Master { address: sentinel.peer(&host, port), epoch }, is_up: !is_down })
    }
}
