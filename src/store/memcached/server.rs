//! One worker's pool of connections to one Memcached.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_memcached::{AsciiProtocol, Client, Error, ErrorKind, MetaProtocol, Status};
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, warn};

use crate::model::StoreError;
use crate::store::StoreMeters;
use crate::store::timeout::within;
use crate::throttle::Throttle;

/// A connection carries one command at a time. Memcached allows 1,024 by default.
const CONNECTIONS: usize = 32;
const MAX_WAITING: usize = 16_384;
/// After this, a restart or a proxy may have closed a connection, so it is tried before a charge is risked on it.
const TRUSTED_IDLE: Duration = Duration::from_millis(100);
const PROBE_PAUSE: Duration = Duration::from_millis(100);
const SHORTEST_PROBE: Duration = Duration::from_millis(500);

/// Memcached reads a longer lifetime as a Unix time.
const LONGEST_RELATIVE_LIFETIME: u64 = 30 * 86_400;

/// Whether a server works, for all workers.
pub struct Health {
    address: String,
    down: AtomicBool,
    refusals: Throttle,
}

impl Health {
    pub fn new(address: String) -> Self {
        Self { address, down: AtomicBool::new(false), refusals: Throttle::default() }
    }

    pub fn is_up(&self) -> bool {
        !self.down.load(Ordering::Relaxed)
    }

    async fn connect(&self) -> Result<Client, Error> {
        Client::new(format!("{}://{}", if self.address.starts_with('/') { "unix" } else { "tcp" }, self.address)).await
    }
}

pub struct Server {
    /// The same on every replica.
    pub identity: u64,
    health: Arc<Health>,
    timeout: Duration,
    meters: Arc<StoreMeters>,
    /// Each with the time of its last reply.
    idle: Mutex<Vec<(Client, Instant)>>,
    connections: Semaphore,
    waiting: Semaphore,
}

impl Server {
    pub fn new(health: Arc<Health>, timeout: Duration, meters: Arc<StoreMeters>) -> Arc<Self> {
        let identity = SipHasher13::new().hash(health.address.as_bytes());
        Arc::new(Self {
            identity,
            health,
            timeout,
            meters,
            idle: Mutex::default(),
            connections: Semaphore::new(CONNECTIONS),
            waiting: Semaphore::new(MAX_WAITING),
        })
    }

    pub async fn warm_up(self: &Arc<Self>) {
        let _ = timeout(SHORTEST_PROBE, self.run(async |client| client.version().await)).await;
    }

    /// Waits until a connection is free.
    pub async fn turn(&self) -> Result<Turn<'_>, StoreError> {
        let _place = self.waiting.try_acquire().map_err(|_| StoreError::Overloaded)?;
        let connection = self.connections.acquire().await.map_err(|_| StoreError::Down)?;
        Ok(Turn { server: self, _connection: connection })
    }

    /// Never sends a command twice.
    async fn run<T>(&self, command: impl AsyncFnOnce(&mut Client) -> Result<T, Error>) -> Result<T, StoreError> {
        if !self.health.is_up() {
            self.idle.lock().clear();
            return Err(StoreError::Down);
        }
        let idle = self.idle.lock().pop();
        let start = Instant::now();
        let exchange = async {
            let open = match idle {
                Some((mut client, used)) if start - used > TRUSTED_IDLE => client.version().await.ok().map(|_| client),
                idle => idle.map(|(client, _)| client),
            };
            let mut client = match open {
                Some(client) => client,
                None => self.health.connect().await?,
            };
            let reply = command(&mut client).await;
            if !client.is_closed() {
                self.idle.lock().push((client, Instant::now()));
            }
            reply
        };
        let reply = within(self.timeout, None, exchange).await;
        self.meters.duration.observe_duration(start.elapsed());
        match reply {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(Error::Protocol(status))) => {
                if self.health.refusals.allows() {
                    error!(
                        "Memcached at {} refuses calls: {status}; Weir needs version 1.6.10 or later",
                        self.health.address
                    );
                }
                Err(StoreError::Refused)
            }
            Ok(Err(cause)) => Err(self.mark_down(&cause.to_string(), StoreError::Down)),
            Err(_) => Err(self.mark_down("it did not answer in time", StoreError::Timeout)),
        }
    }

    fn mark_down(&self, cause: &str, error: StoreError) -> StoreError {
        self.idle.lock().clear();
        if !self.health.down.swap(true, Ordering::Relaxed) {
            error!("Memcached at {} is unavailable: {cause}", self.health.address);
            tokio::spawn(probe(Arc::downgrade(&self.health), self.timeout.max(SHORTEST_PROBE)));
        }
        error
    }
}

/// The right to use one connection.
pub struct Turn<'a> {
    server: &'a Server,
    _connection: SemaphorePermit<'a>,
}

impl Turn<'_> {
    /// Returns the new count. Adding nothing creates no key.
    pub async fn add(&self, key: &[u8], units: u64, lifetime: Duration) -> Result<u64, StoreError> {
        let create = format!("N{}", expiry(lifetime));
        let initial = format!("J{units}");
        let flags: &[&str] = if units == 0 { &["v"] } else { &[&create, &initial, "v"] };
        let add = async |client: &mut Client| {
            let mut reply = client.meta_increment(key, false, None, Some(units), Some(flags)).await;
            if reply.as_ref().is_err_and(is_not_a_number) {
                self.server.meters.unreadable_values.inc();
                client.delete_no_reply(key).await?;
                reply = client.meta_increment(key, false, None, Some(units), Some(flags)).await;
            }
            if matches!(reply, Err(Error::Protocol(Status::NotFound))) {
                return Ok(0);
            }
            let digits = reply?.and_then(|item| item.data).unwrap_or_default();
            let count = str::from_utf8(&digits).ok().and_then(|digits| digits.trim().parse().ok());
            count.ok_or(Status::NotStored.into())
        };
        self.server.run(add).await
    }

    /// Memcached stops at zero. If this fails the units stay charged, which never admits too much.
    pub async fn subtract(&self, key: &[u8], units: u64) {
        let subtract = async |client: &mut Client| match client.decrement(key, units).await {
            Err(Error::Protocol(Status::NotFound)) => Ok(0),
            reply => reply,
        };
        if self.server.run(subtract).await.is_err() {
            self.server.meters.lost_changes.inc();
        }
    }
}

fn is_not_a_number(error: &Error) -> bool {
    matches!(error, Error::Protocol(Status::Error(ErrorKind::Client(cause))) if cause.contains("non-numeric"))
}

async fn probe(health: Weak<Health>, patience: Duration) {
    while let Some(health) = health.upgrade() {
        if let Ok(Ok(_)) = timeout(patience, async { health.connect().await?.version().await }).await {
            health.down.store(false, Ordering::Relaxed);
            return warn!("Memcached at {} is available again", health.address);
        }
        sleep(PROBE_PAUSE).await;
    }
}

/// In seconds, with one to spare because Memcached's clock moves in whole ones. 0 means no expiry, for past 2038.
fn expiry(lifetime: Duration) -> u64 {
    let seconds = lifetime.as_secs() + 2;
    if seconds <= LONGEST_RELATIVE_LIFETIME {
        return seconds;
    }
    let absolute = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + seconds;
    if absolute <= i32::MAX as u64 { absolute } else { 0 }
}
