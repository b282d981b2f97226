//! The stores that are reached over a network, behind one face.

use std::sync::Arc;

use tokio::time::Instant;

use super::memcached::{Memcached, MemcachedStore};
use super::redis::{Redis, RedisStore};
use super::{Answer, KeyedCharge};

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

/// One worker's connections.
pub enum Remote {
    Redis(RedisStore),
    Memcached(MemcachedStore),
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
    pub fn connect(&self) -> Remote {
        match self {
            Self::Redis(redis) => Remote::Redis(redis.connect()),
            Self::Memcached(memcached) => Remote::Memcached(memcached.connect()),
        }
    }
}

impl Remote {
    /// Waits briefly until every server has been tried once.
    pub async fn tried(&self) {
        match self {
            Self::Redis(store) => store.tried().await,
            Self::Memcached(store) => store.tried().await,
        }
    }

    /// Answers by `deadline`, or after the store timeout if that comes first.
    pub async fn charge(&self, charges: &Arc<[KeyedCharge]>, start: Instant, deadline: Option<Instant>) -> Answer {
        match self {
            Self::Redis(store) => store.charge(charges, start, deadline).await,
            Self::Memcached(store) => store.charge(charges, start, deadline).await,
        }
    }
}
