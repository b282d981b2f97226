//! The stores that are reached over a network, behind one face.
//!
//! A bill is split into parts, and each part is decided by its own server at once. If the call turns out to be
//! refused, what the parts charged is undone, however late they answer.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;
use tracing::warn;

use super::StoreMeters;
use super::exchange::{Exchange, Job};
use super::memcached::{Memcached, MemcachedStore};
use super::redis::{Redis, RedisStore};
use super::split::split;
use super::timeout::{Expired, within};
use crate::decide::{Bill, Part, Readings, rewind, undo};
use crate::model::{Clock, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreKind {
    Embedded,
    Redis,
    Memcached,
}

impl StoreKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Redis => "redis",
            Self::Memcached => "memcached",
        }
    }
}

/// What all workers share.
pub enum Backend {
    Redis(Redis),
    Memcached(Memcached),
}

impl Backend {
    pub fn kind(&self) -> StoreKind {
        match self {
            Self::Redis(_) => StoreKind::Redis,
            Self::Memcached(_) => StoreKind::Memcached,
        }
    }

    pub fn redis(&self) -> Option<&Redis> {
        match self {
            Self::Redis(redis) => Some(redis),
            Self::Memcached(_) => None,
        }
    }

    pub fn is_up(&self) -> bool {
        match self {
            Self::Redis(redis) => redis.is_up(),
            Self::Memcached(memcached) => memcached.is_up(),
        }
    }

    /// Starts a set of connections on the current runtime.
    pub fn connect(&self, clock: Clock, meters: Arc<StoreMeters>) -> Arc<Remote> {
        let connections = match self {
            Self::Redis(redis) => Connections::Redis(redis.connect()),
            Self::Memcached(memcached) => Connections::Memcached(memcached.connect()),
        };
        Arc::new(Remote { connections, clock, meters })
    }
}

/// One worker's way to a store.
pub struct Remote {
    connections: Connections,
    clock: Clock,
    meters: Arc<StoreMeters>,
}

enum Connections {
    Redis(RedisStore),
    Memcached(MemcachedStore),
}

/// A bill that has been sent.
pub struct Pending<'a> {
    remote: &'a Arc<Remote>,
    exchange: Arc<Exchange>,
    timeout: Duration,
    loose_end: LooseEnd,
}

/// What is left to do for the parts that are still out when a `Pending` is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LooseEnd {
    Nothing,
    /// The caller left before the verdict, so the readings decide.
    UndoIfRefused,
    Undo,
}

impl Remote {
    /// Waits briefly until every server has been tried once.
    pub async fn tried(&self) {
        match &self.connections {
            Connections::Redis(store) => store.tried().await,
            Connections::Memcached(store) => store.tried().await,
        }
    }

    /// The bill must not be empty.
    pub fn send<'a>(self: &'a Arc<Self>, bill: Bill, start: Instant, deadline: Option<Instant>) -> Pending<'a> {
        let parts = match &self.connections {
            Connections::Redis(store) => split(&bill, |key| store.place(key)),
            // Memcached changes one counter at a time.
            Connections::Memcached(_) => split(&bill, |key| key.as_bytes()),
        };
        let loose_end = if parts.len() > 1 { LooseEnd::UndoIfRefused } else { LooseEnd::Nothing };
        let exchange = Exchange::new(bill, start, deadline, parts.len(), &self.meters);
        let mut timeout = Duration::ZERO;
        let has_time = self.has_time(&exchange, &parts);
        for part in parts {
            let mut job = Job::new(exchange.clone(), part);
            if !has_time {
                job.fail(StoreError::Timeout);
                if !job.is_unconditional() {
                    continue;
                }
            }
            timeout = timeout.max(match &self.connections {
                Connections::Redis(store) => store.submit(job),
                Connections::Memcached(store) => store.submit(job),
            });
        }
        Pending { remote: self, exchange, timeout, loose_end }
    }

    /// A call is let in whole or not at all. If each node chose among its own parts, few calls would get all theirs.
    fn has_time(&self, exchange: &Exchange, parts: &[Part]) -> bool {
        let Connections::Redis(store) = &self.connections else { return true };
        parts.iter().all(|part| store.has_time(part.key(&exchange.bill), exchange))
    }

    /// Nobody needs to wait for corrections, since they are made whether or not anyone does.
    fn correct<'a>(self: &'a Arc<Self>, corrections: Bill) -> Option<Pending<'a>> {
        let mut pending = (!corrections.is_empty()).then(|| self.send(corrections, Instant::now(), None))?;
        pending.loose_end = LooseEnd::Nothing;
        Some(pending)
    }
}

impl Pending<'_> {
    pub fn bill(&self) -> &Bill {
        &self.exchange.bill
    }

    /// Answers by the deadline, or after the store's timeout if that comes first. Call it once.
    pub async fn readings(&mut self) -> Readings {
        let waited = within(self.timeout, self.exchange.deadline, self.exchange.answered()).await;
        let (readings, has_jobs_out) = self.exchange.take_readings();
        if readings.failure == Some(StoreError::Timeout) && waited != Err(Expired::Timeout) {
            self.note_lateness();
        }
        self.loose_end = if has_jobs_out { LooseEnd::Undo } else { LooseEnd::Nothing };
        readings
    }

    fn note_lateness(&self) {
        let StoreMeters { late_calls, lateness_reports, .. } = &*self.remote.meters;
        late_calls.inc();
        if let Some(allowed) = self.exchange.time_allowed()
            && lateness_reports.allows()
        {
            let allowed = allowed.as_millis();
            warn!(
                "the store is slower than the deadline: it could not answer within the {allowed} ms that a caller \
                 left for it, so on_store_failure decides; see weir_store_late_calls_total"
            );
        }
    }

    /// Makes the store agree with the verdict. If the call failed, it counts as admitted: Envoy may let it through.
    pub async fn conclude(&mut self, admitted: bool, readings: &mut Readings) {
        let mut corrections = Bill::default();
        if admitted {
            self.loose_end = LooseEnd::Nothing;
        } else {
            undo(self.bill(), readings, &mut corrections);
        }
        rewind(self.bill(), readings, || self.remote.clock.now(), &mut corrections);
        // On Redis the caller's next call queues behind the corrections. On Memcached it could overtake them.
        if let Some(correcting) = self.remote.correct(corrections)
            && matches!(self.remote.connections, Connections::Memcached(_))
        {
            let _ = Box::pin(within(self.timeout, self.exchange.deadline, correcting.exchange.answered())).await;
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let loose_end = self.loose_end;
        if loose_end == LooseEnd::Nothing {
            return;
        }
        let remote = self.remote.clone();
        let exchange = self.exchange.clone();
        let unsettled = remote.meters.unsettled.clone();
        let tie_up = async move {
            exchange.answered().await;
            let (mut readings, _) = exchange.take_readings();
            if loose_end == LooseEnd::Undo || !exchange.bill.is_admitted(&readings) {
                let mut corrections = Bill::default();
                undo(&exchange.bill, &mut readings, &mut corrections);
                remote.correct(corrections);
            }
            drop(unsettled);
        };
        // Without a runtime, the connections are gone too.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(tie_up);
        }
    }
}
