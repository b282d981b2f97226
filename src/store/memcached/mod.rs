//! Fixed windows in Memcached.
//!
//! Each counter is a job of its own. It is charged in full with an atomic increment, which tells where it stood.
//! The job is then decided as in the embedded store, and whatever it should not have paid is given back.

mod server;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use siphasher::sip::SipHasher13;

use self::server::{Health, Server};
use super::{DEFAULT_TIMEOUT, Job, LONGEST_TIMEOUT, StoreMeters};
use crate::algorithm::{CLOCK_TOLERANCE, Counter, FixedWindow, Terms};
use crate::decide::{Charge, Key, Operation, apply};
use crate::model::{Clock, MAX_UNITS, StoreError};

const LONGEST_KEY: usize = 250;

/// Counters in Memcached, which can keep only fixed windows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemcachedOptions {
    /// Each `host:port`. Every replica needs the same ones, in any order.
    pub servers: Vec<String>,
    /// How long a call waits, and after how long a silent server counts as down.
    pub timeout: Duration,
}

impl MemcachedOptions {
    /// These servers, with a timeout of 250 ms.
    pub fn new(first: &str, others: &[&str]) -> Self {
        Self {
            servers: [first].iter().chain(others).map(|&server| server.to_owned()).collect(),
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

/// What all workers share: everything but connections.
pub struct Memcached {
    health: Vec<Arc<Health>>,
    timeout: Duration,
    clock: Clock,
    meters: Arc<StoreMeters>,
}

impl Memcached {
    pub fn new(options: MemcachedOptions, clock: Clock, meters: Arc<StoreMeters>) -> Self {
        let health = options.servers.into_iter().map(|address| Arc::new(Health::new(address))).collect();
        Self { health, timeout: options.timeout.min(LONGEST_TIMEOUT), clock, meters }
    }

    pub fn is_up(&self) -> bool {
        self.health.iter().all(|health| health.is_up())
    }

    pub fn connect(&self) -> MemcachedStore {
        let server = |health: &Arc<Health>| Server::new(health.clone(), self.timeout, self.meters.clone());
        let servers = self.health.iter().map(server).collect();
        MemcachedStore { servers, timeout: self.timeout, clock: self.clock.clone() }
    }
}

/// One worker's connections.
pub struct MemcachedStore {
    servers: Vec<Arc<Server>>,
    timeout: Duration,
    clock: Clock,
}

impl MemcachedStore {
    pub async fn tried(&self) {
        join_all(self.servers.iter().map(Server::warm_up)).await;
    }

    /// Returns how long its answer may take.
    pub fn submit(&self, mut job: Job) -> Duration {
        let key = usable_key(job.key());
        // The server that ranks highest for the key, so that adding a server moves only its share of the counters.
        let rank = |server: &&Arc<Server>| SipHasher13::new_with_keys(server.identity, 0).hash(&key);
        if let Some(server) = self.servers.iter().max_by_key(rank).cloned() {
            let clock = self.clock.clone();
            // A task of its own, so that the job is finished even if its caller leaves.
            tokio::spawn(async move {
                if let Err(error) = carry_out(&mut job, &server, &key, &clock).await {
                    job.fail(error);
                }
            });
        }
        self.timeout
    }
}

fn usable_key(key: &Key) -> Vec<u8> {
    let bytes = key.as_bytes();
    if bytes.len() <= LONGEST_KEY && bytes.iter().all(u8::is_ascii_graphic) { bytes.to_vec() } else { key.digest() }
}

fn window_of(charge: &Charge) -> FixedWindow {
    let Terms::FixedWindow(window) = charge.terms else { unreachable!("rules with other algorithms do not load") };
    window
}

async fn carry_out(job: &mut Job, server: &Arc<Server>, key: &[u8], clock: &Clock) -> Result<(), StoreError> {
    let exchange = job.exchange.clone();
    let bill = &exchange.bill;
    let turn = server.turn().await?;
    if job.is_correction() {
        turn.subtract(key, job.part.charges(bill).map(|(_, charge)| charge.cost).sum()).await;
        job.answer(|_, _, _| {});
        return Ok(());
    }
    if job.is_unawaited() {
        job.fail(StoreError::Timeout);
        if !job.is_unconditional() {
            return Ok(());
        }
    }

    let may_stay_charged = |charge: &&Charge| match charge.operation {
        Operation::IfAdmitted => !job.part.vetoed && charge.cost <= window_of(charge).limit,
        operation => operation == Operation::Always,
    };
    let charges = job.part.charges(bill).map(|(_, charge)| charge);
    let asked: u64 = charges.filter(may_stay_charged).map(|charge| charge.cost).sum();
    let now = clock.now();
    let end = window_of(&bill.charges[job.part.charges[0] as usize]).end;
    let lifetime = Duration::from_millis(end.saturating_sub(now) + CLOCK_TOLERANCE);
    let total = turn.add(key, asked, lifetime).await?;

    // The total may hold the huge costs of other calls that will give theirs back.
    let stood_at = total.saturating_sub(asked).min(MAX_UNITS);
    let mut counters = [Counter::FixedWindow(stood_at)];
    let counter_of = vec![0; job.part.charges.len()];
    let mut own = Vec::new();
    apply(bill, &job.part, &counter_of, &mut counters, now, |index, reading| own.push((index, reading)));
    if let [Counter::FixedWindow(due)] = counters
        && due < stood_at + asked
    {
        turn.subtract(key, stood_at + asked - due).await;
    }
    job.answer(|_, _, readings| {
        for (index, reading) in own {
            readings.charges[index] = reading;
        }
    });
    Ok(())
}
