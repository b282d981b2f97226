//! One worker's pool of connections to one Memcached.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_memcached::{AsciiProtocol, Client, Error, ErrorKind, MetaProtocol, Status};
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{error, warn};

use crate::store::StoreError;
use crate::telemetry::{Metrics, Throttle};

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
    metrics: Arc<Metrics>,
    /// Each with the time of its last reply.
    idle: Mutex<Vec<(Client, Instant)>>,
    connections: Semaphore,
    waiting: Semaphore,
}

impl Server {
    pub fn new(health: Arc<Health>, timeout: Duration, metrics: Arc<Metrics>) -> Arc<Self> {
        let identity = SipHasher13::new().hash(health.address.as_bytes());
        let (connections, waiting) = (Semaphore::new(CONNECTIONS), Semaphore::new(MAX_WAITING));
        Arc::new(Self { identity, health, timeout, metrics, idle: Mutex::default(), connections, waiting })
    }

    pub async fn warm_up(self: &Arc<Self>) {
        let _ = timeout(SHORTEST_PROBE, self.run(Instant::now() + self.timeout, async |client| client.version().await))
            .await;
    }

    /// Returns the new count. Adding nothing creates no key.
    pub async fn add(
        self: &Arc<Self>,
        key: &[u8],
        units: u64,
        lifetime: Duration,
        expires: Instant,
    ) -> Result<u64, StoreError> {
        let flags = [format!("N{}", expiry(lifetime)), format!("J{units}"), "v".to_owned()];
        let flags = flags.each_ref().map(String::as_str);
        let flags = if units == 0 { &flags[2..] } else { &flags[..] };
        self.run(expires, async |client| {
            let mut reply = client.meta_increment(key, false, None, Some(units), Some(flags)).await;
            if matches!(&reply, Err(Error::Protocol(Status::Error(ErrorKind::Client(cause)))) if cause.contains("non-numeric")) {
                self.metrics.unreadable_values.inc();
                client.delete_no_reply(key).await?;
                reply = client.meta_increment(key, false, None, Some(units), Some(flags)).await;
            }
            match reply {
                Err(Error::Protocol(Status::NotFound)) => Ok(0),
                reply => reply?.and_then(|item| str::from_utf8(&item.data?).ok()?.trim().parse().ok()).ok_or(Status::NotStored.into()),
            }
        })
        .await
    }

    /// Memcached stops at zero. If this fails the units stay charged, which never admits too much.
    pub async fn subtract(self: &Arc<Self>, key: &[u8], units: u64) {
        let subtract = async |client: &mut Client| match client.decrement(key, units).await {
            Err(Error::Protocol(Status::NotFound)) => Ok(0),
            reply => reply,
        };
        let _ = self.run(Instant::now() + self.timeout, subtract).await;
    }

    /// Never sends a command twice, nor after `expires`.
    async fn run<T>(
        self: &Arc<Self>,
        expires: Instant,
        command: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, StoreError> {
        let _place = self.waiting.try_acquire().map_err(|_| StoreError::Overloaded)?;
        let _connection = timeout_at(expires, self.connections.acquire()).await.map_err(|_| StoreError::Timeout)?;
        if !self.health.is_up() {
            self.idle.lock().clear();
            return Err(StoreError::Down);
        }
        let (idle, start) = (self.idle.lock().pop(), Instant::now());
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
        let reply = timeout(self.timeout, exchange).await;
        self.metrics.store_duration.observe_duration(start.elapsed());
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
