//! Fixed windows in Memcached.
//!
//! Each counter is charged in full with an atomic increment, which tells where it stood. The call is then
//! decided as in the embedded store, and whatever it should not have paid is given back.

mod server;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hashbrown::HashMap;
use siphasher::sip::SipHasher13;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use self::server::{Health, Server};
use super::{Answer, KeyedCharge, StoreError};
use crate::algorithm::{CLOCK_TOLERANCE, Counter, MAX_UNITS, Operation, Reading, Terms, decide};
use crate::clock::{Clock, Millis};
use crate::telemetry::Metrics;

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
            timeout: Duration::from_millis(250),
        }
    }
}

/// What all workers share: everything but connections.
pub struct Memcached {
    health: Vec<Arc<Health>>,
    timeout: Duration,
    clock: Clock,
    metrics: Arc<Metrics>,
}

impl Memcached {
    pub fn new(options: MemcachedOptions, clock: &Clock, metrics: &Arc<Metrics>) -> Self {
        let health = options.servers.into_iter().map(|address| Arc::new(Health::new(address))).collect();
        Self { health, timeout: options.timeout, clock: clock.clone(), metrics: metrics.clone() }
    }

    pub fn is_up(&self) -> bool {
        self.health.iter().all(|health| health.is_up())
    }

    pub fn connect(&self) -> MemcachedStore {
        let servers =
            self.health.iter().map(|health| Server::new(health.clone(), self.timeout, self.metrics.clone())).collect();
        MemcachedStore { servers, timeout: self.timeout, clock: self.clock.clone() }
    }
}

/// One worker's connections.
#[derive(Clone)]
pub struct MemcachedStore {
    servers: Arc<[Arc<Server>]>,
    timeout: Duration,
    clock: Clock,
}

/// One counter of a call.
struct Target<'a> {
    key: Cow<'a, [u8]>,
    end: Millis,
    /// The sum of the costs that may stay charged.
    asked: u64,
}

impl MemcachedStore {
    pub async fn tried(&self) {
        join_all(self.servers.iter().map(Server::warm_up)).await;
    }

    pub async fn charge(&self, charges: &Arc<[KeyedCharge]>, start: Instant, deadline: Option<Instant>) -> Answer {
        let expires = start + self.timeout;
        let give_up = deadline.map_or(expires, |deadline| deadline.min(expires));
        let (reply, answer) = oneshot::channel();
        // A task of its own, so that the call is settled even if its caller leaves.
        tokio::spawn(self.clone().settle(charges.clone(), expires, give_up, reply));
        let answer = timeout_at(give_up, answer).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| Answer::Partial(vec![None; charges.len()], StoreError::Timeout))
    }

    async fn settle(
        self,
        charges: Arc<[KeyedCharge]>,
        expires: Instant,
        give_up: Instant,
        reply: oneshot::Sender<Answer>,
    ) {
        let now = self.clock.now();
        let (targets, target_of) = targets(&charges);
        let add = async |target: &Target<'_>| {
            let lifetime = Duration::from_millis(target.end.saturating_sub(now) + CLOCK_TOLERANCE);
            self.server(&target.key)?.add(&target.key, target.asked, lifetime, expires).await
        };
        let totals = join_all(targets.iter().map(add)).await;

        let stood_at = |(target, total): (&Target<'_>, &Result<u64, _>)| {
            total.unwrap_or(0).saturating_sub(target.asked).min(MAX_UNITS)
        };
        let mut counters: Vec<_> = targets.iter().zip(&totals).map(stood_at).map(Counter::FixedWindow).collect();
        let error = totals.iter().find_map(|total| total.err());
        let answered: Vec<usize> = (0..charges.len()).filter(|&index| totals[target_of[index]].is_ok()).collect();
        let seen: Vec<_> =
            answered.iter().map(|&index| charges[index].clone().seeing_quotas(error.is_none()).charge).collect();
        let readings = decide(answered.iter().map(|&index| target_of[index]).zip(&seen), &mut counters, now, false);

        let give_back = async |((target, total), counter): ((&Target<'_>, &Result<u64, _>), &Counter)| {
            // Not `total`, which may hold the huge costs of other calls that will give theirs back.
            let made = stood_at((target, total)) + target.asked;
            if let (Ok(_), Counter::FixedWindow(due), Ok(server)) = (total, counter, self.server(&target.key))
                && made > *due
            {
                server.subtract(&target.key, made - due).await;
            }
        };
        // The answer waits a little for this, so that the caller's next call finds it done.
        let mut giving_back = std::pin::pin!(join_all(targets.iter().zip(&totals).zip(&counters).map(give_back)));
        let patience = give_up.saturating_duration_since(Instant::now()) / 2;
        let done = timeout_at(Instant::now() + patience, &mut giving_back).await.is_ok();
        let _ = reply.send(answer(charges.len(), &answered, readings, error));
        if !done {
            giving_back.await;
        }
    }

    /// The server that ranks highest for the key, so that adding a server moves only its share of the counters.
    fn server(&self, key: &[u8]) -> Result<&Arc<Server>, StoreError> {
        let rank = |server: &&Arc<Server>| SipHasher13::new_with_keys(server.identity, 0).hash(key);
        self.servers.iter().max_by_key(rank).ok_or(StoreError::Down)
    }
}

/// The call's distinct counters, and which of them each charge is for.
fn targets(charges: &[KeyedCharge]) -> (Vec<Target<'_>>, Vec<usize>) {
    let (mut targets, mut known) = (Vec::new(), HashMap::new());
    let mut target_of = Vec::with_capacity(charges.len());
    for KeyedCharge { key, charge, .. } in charges {
        let Terms::FixedWindow { end, limit } = charge.terms else {
            unreachable!("rules with other algorithms do not load")
        };
        let index = *known.entry(key.as_bytes()).or_insert_with(|| {
            let is_usable = key.as_bytes().len() <= LONGEST_KEY && key.as_bytes().iter().all(u8::is_ascii_graphic);
            targets.push(Target {
                key: if is_usable { key.as_bytes().into() } else { key.digest().into() },
                end,
                asked: 0,
            });
            targets.len() - 1
        });
        let can_be_kept = match charge.operation {
            Operation::Refund => false,
            Operation::IfAdmitted => charge.cost <= limit,
            _ => true,
        };
        targets[index].asked += if can_be_kept { charge.cost } else { 0 };
        target_of.push(index);
    }
    (targets, target_of)
}

fn answer(count: usize, answered: &[usize], readings: Vec<Reading>, error: Option<StoreError>) -> Answer {
    let Some(error) = error else { return Answer::Whole(readings) };
    let mut known = vec![None; count];
    answered.iter().zip(readings).for_each(|(&index, reading)| known[index] = Some(reading));
    Answer::Partial(known, error)
}
