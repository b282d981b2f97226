//! A limiter on a fake clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::join_all;
use weir::{Clock, Decision, Defaults, Limiter, Options, RedisOptions, RedisServer, Rules, StoreOptions};

use super::calls::{limits, request, summary};

/// A Thursday, and the start of a window of any length up to a day.
pub const START: &str = "2026-08-20T00:00:00Z";

pub struct Replica {
    pub limiter: Limiter,
    time: Arc<AtomicU64>,
}

impl Replica {
    /// On the embedded store, if no server is given.
    pub fn new(server: Option<RedisServer>) -> Self {
        Self::with(server, |_| {})
    }

    pub fn with(server: Option<RedisServer>, adjust: impl FnOnce(&mut Options)) -> Self {
        let time = Arc::new(AtomicU64::new(0));
        let mut options = Options::default();
        options.clock = Clock::manual(time.clone());
        if let Some(server) = server {
            options.store = StoreOptions::Redis(Box::new(RedisOptions::new(server)));
        }
        adjust(&mut options);
        let replica = Self { limiter: Limiter::new(options), time };
        replica.set_time(START);
        replica
    }

    pub fn rules(&self, descriptors: &str) {
        self.rules_with(descriptors, |_| {});
    }

    pub fn rules_with(&self, descriptors: &str, adjust: impl FnOnce(&mut Defaults)) {
        let mut defaults = Defaults::default();
        adjust(&mut defaults);
        self.limiter.set_rules(Rules::from_yaml_with(&limits(descriptors), &defaults).unwrap()).unwrap();
    }

    pub fn now(&self) -> u64 {
        self.time.load(Ordering::SeqCst)
    }

    pub fn set_time(&self, time: &str) {
        self.time.store(time.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64, Ordering::SeqCst);
    }

    pub fn advance(&self, millis: i64) {
        self.time.store(self.now().strict_add_signed(millis), Ordering::SeqCst);
    }

    pub async fn decide(&self, call: &str) -> Decision {
        self.limiter.reserve(&request(call)).await.unwrap()
    }

    /// The decision's [`summary`].
    pub async fn call(&self, call: &str) -> String {
        summary(&self.decide(call).await)
    }

    /// How many of so many calls, made one after another, are admitted.
    pub async fn admitted(&self, call: &str, count: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..count {
            admitted += usize::from(self.decide(call).await.admitted);
        }
        admitted
    }

    /// Makes the calls at the same moment, so that they share a run.
    pub async fn together(&self, calls: &[impl AsRef<str>]) -> Vec<Decision> {
        // Small batches, because Tokio makes a task yield after 128 operations.
        assert!(calls.len() < 30);
        join_all(calls.iter().map(|call| self.decide(call.as_ref()))).await
    }
}
