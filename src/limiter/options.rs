//! How a limiter works, apart from its rules.

use crate::model::Clock;
use crate::store::memcached::MemcachedOptions;
use crate::store::redis::{RedisError, RedisOptions, RedisServer, RedisTopology};

/// Where a [`Limiter`](crate::Limiter) keeps its counters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum StoreOptions {
    /// In this process.
    #[default]
    Embedded,
    /// In Redis, shared with other processes.
    Redis(Box<RedisOptions>),
    /// In Memcached, shared with other processes. It can keep only fixed windows.
    Memcached(MemcachedOptions),
}

/// How a [`Limiter`](crate::Limiter) works, apart from its rules.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where the counters are.
    pub store: StoreOptions,
    /// The cap of the embedded store in bytes. With Redis, that store serves `on_store_failure: local`.
    pub max_memory: usize,
    /// The start of every key.
    pub key_prefix: String,
    /// Counts as usual but admits every call.
    pub shadow_mode: bool,
    /// Treats every rule as a quota.
    pub quota_mode: bool,
    /// How many calls leaky buckets may hold at once, and one bucket half of them.
    /// Past that, a call that would have to wait is refused.
    pub max_held_calls: usize,
    /// How many of those may come from one address. Only the server has callers with addresses.
    pub(crate) max_held_calls_per_client: usize,
    /// The time.
    pub clock: Clock,
}

impl Options {
    /// Counters in the Redis at `host:port`, a `redis://` or `rediss://` URL, or a socket's path.
    pub fn redis(url: &str) -> Result<Self, RedisError> {
        let server = RedisServer::parse(RedisTopology::Single, url)?;
        Ok(Self { store: StoreOptions::Redis(Box::new(RedisOptions::new(server))), ..Self::default() })
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            store: StoreOptions::default(),
            max_memory: 256 << 20,
            key_prefix: String::new(),
            shadow_mode: false,
            quota_mode: false,
            max_held_calls: 10_000,
            max_held_calls_per_client: 128,
            clock: Clock::default(),
        }
    }
}
