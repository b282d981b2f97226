//! One call: match, charge, verdict.

mod decision;
mod fallback;
mod flood;
mod plan;
mod report;
pub mod request;
mod verdict;

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
pub use decision::{CallError, Decision, LimitStatus, Status};
pub use report::StatisticsOptions;
pub use request::{Descriptor, Entry, Override, Request};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use self::flood::Floods;
use self::plan::{Plan, Planner};
use self::report::Reporter;
use self::verdict::{Outcome, Verdict};
use crate::clock::{Clock, Millis};
use crate::rules::{Rules, ShardBy};
use crate::store::memory::MemoryStore;
use crate::store::redis::{Redis, RedisOptions, RedisStore};
use crate::store::{Answer, KeyPrefix};
use crate::telemetry::Metrics;

/// Where a [`Limiter`] keeps its counters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum StoreOptions {
    /// In this process.
    #[default]
    Embedded,
    /// In Redis, shared with other processes.
    Redis(Box<RedisOptions>),
}

/// How a [`Limiter`] works, apart from its rules.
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
    /// How many calls leaky buckets may hold at once. Past it, a call that would have to wait is refused.
    pub max_held_calls: usize,
    /// How statistics are kept.
    #[doc(hidden)]
    pub statistics: StatisticsOptions,
    /// The time.
    pub clock: Clock,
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
            statistics: StatisticsOptions::default(),
            clock: Clock::default(),
        }
    }
}

/// Decides calls against a set of [`Rules`].
///
/// Share one between tasks behind an `Arc`. With Redis, its connections run on the Tokio runtime of its first call.
pub struct Limiter {
    shared: Arc<Shared>,
    connections: OnceLock<RedisStore>,
}

struct Shared {
    rules: ArcSwapOption<Rules>,
    clock: Clock,
    prefix: KeyPrefix,
    shard_by: ShardBy,
    shadow_mode: bool,
    quota_mode: bool,
    memory: MemoryStore,
    redis: Option<(Redis, Floods)>,
    holds: Semaphore,
    metrics: Arc<Metrics>,
    statistics: StatisticsOptions,
    ignored_refund_log: Once,
}

impl Limiter {
    /// A limiter with no rules yet.
    pub fn new(options: Options) -> Self {
        let (metrics, prefix) =
            (Arc::new(Metrics::new(options.statistics.max_value_series)), KeyPrefix::new(&options.key_prefix));
        let redis = match options.store {
            StoreOptions::Embedded => None,
            StoreOptions::Redis(redis) => Some(Redis::new(*redis, &prefix, &options.clock, &metrics)),
        };
        let shared = Shared {
            rules: ArcSwapOption::empty(),
            clock: options.clock,
            prefix,
            shard_by: if redis.as_ref().is_some_and(Redis::is_cluster) { ShardBy::Descriptor } else { ShardBy::Domain },
            shadow_mode: options.shadow_mode,
            quota_mode: options.quota_mode,
            memory: MemoryStore::new(options.max_memory, metrics.evictions.clone()),
            redis: redis.map(|redis| (redis, Floods::default())),
            holds: Semaphore::new(options.max_held_calls.min(Semaphore::MAX_PERMITS)),
            metrics,
            statistics: options.statistics,
            ignored_refund_log: Once::new(),
        };
        Self { shared: Arc::new(shared), connections: OnceLock::new() }
    }

    /// Applies from the next call on. Counts are kept.
    pub fn set_rules(&self, rules: Rules) {
        self.swap_rules(rules);
    }

    pub(crate) fn swap_rules(&self, rules: Rules) -> Option<Arc<Rules>> {
        self.shared.metrics.series.attach(&rules);
        self.shared.rules.swap(Some(Arc::new(rules)))
    }

    /// Decides and charges a call. If a leaky bucket holds it, this returns when its turn comes.
    pub async fn check(&self, request: &Request) -> Result<Decision, CallError> {
        self.check_from(request, Instant::now()).await
    }

    pub(crate) async fn check_from(&self, request: &Request, start: Instant) -> Result<Decision, CallError> {
        let (decision, _held) = self.decide(request, start).await?;
        if !decision.delay.is_zero() {
            let turn = Instant::now() + decision.delay;
            sleep_until(deadline(request, start).map_or(turn, |deadline| deadline.min(turn))).await;
        }
        Ok(decision)
    }

    /// Like [`check`](Self::check), but leaves it to the caller to wait for [`Decision::delay`].
    pub async fn reserve(&self, request: &Request) -> Result<Decision, CallError> {
        Ok(self.decide(request, Instant::now()).await?.0)
    }

    async fn decide(
        &self,
        request: &Request,
        start: Instant,
    ) -> Result<(Decision, Option<SemaphorePermit<'_>>), CallError> {
        request.validate()?;
        let shared = &*self.shared;
        let rules = shared.rules.load_full().ok_or(CallError::NoRules)?;
        let now = shared.clock.now();
        let (mut plan, held) = shared.plan(&rules, request, now);
        let decided = match &shared.redis {
            Some((redis, floods)) if !plan.charges.is_empty() => {
                let charges = Arc::from(std::mem::take(&mut plan.charges));
                let store = self.connections.get_or_init(|| redis.connect());
                let outcomes = match floods.absorb(&charges, now) {
                    Ok(outcomes) => {
                        shared.metrics.absorbed_calls.inc();
                        Ok(outcomes)
                    }
                    Err(ticket) => match store.charge(&charges, start, deadline(request, start)).await {
                        Answer::Whole(readings) => {
                            let outcomes: Vec<_> = readings.into_iter().map(Outcome::Read).collect();
                            floods.observe(&charges, &outcomes, ticket);
                            Ok(outcomes)
                        }
                        Answer::Partial(readings, error) => {
                            shared.metrics.store_failures.inc();
                            fallback::settle(&plan, &charges, (readings, error), &shared.memory, now)
                        }
                    },
                };
                outcomes.map(|outcomes| Verdict::new(&plan, &charges, &outcomes).decision())
            }
            _ => {
                let outcomes: Vec<_> =
                    shared.memory.charge(&plan.charges, now, false).into_iter().map(Outcome::Read).collect();
                Ok(Verdict::new(&plan, &plan.charges, &outcomes).decision())
            }
        };
        let reporter = Reporter { metrics: &shared.metrics, options: &shared.statistics, request };
        reporter.count(&plan, decided.as_ref().map_or(&[], |decision| &decision.statuses));
        let mut decision = decided?;
        if shared.shadow_mode {
            shared.metrics.shadowed_calls.inc_by(u64::from(!decision.admitted));
            (decision.admitted, decision.message, decision.delay) = (true, None, Duration::ZERO);
        }
        Ok((decision, held))
    }

    /// A limiter with the same rules and counters, and connections of its own.
    pub(crate) fn fork(&self) -> Self {
        Self { shared: self.shared.clone(), connections: OnceLock::new() }
    }

    /// Opens the connections to Redis now instead of at the first call. It waits briefly, and never fails.
    pub async fn connect(&self) {
        if let Some((redis, _)) = &self.shared.redis {
            self.connections.get_or_init(|| redis.connect()).tried().await;
        }
    }

    pub(crate) fn rules(&self) -> Option<Arc<Rules>> {
        self.shared.rules.load_full()
    }

    pub(crate) fn is_store_up(&self) -> bool {
        self.shared.redis.as_ref().is_none_or(|(redis, _)| redis.is_up())
    }

    pub(crate) fn embedded_bytes(&self) -> usize {
        self.shared.memory.bytes()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.shared.metrics
    }

    /// Frees some of the embedded store's expired counters. Without this they go only as new ones need the room.
    pub(crate) fn sweep(&self) {
        self.shared.memory.sweep(self.shared.clock.now());
    }
}

impl Shared {
    /// Plans the call, and takes a place among the held calls if it may need one.
    fn plan<'r>(&self, rules: &'r Rules, request: &Request, now: Millis) -> (Plan<'r>, Option<SemaphorePermit<'_>>) {
        let patience =
            request.time_allowed().map_or(Millis::MAX, |allowed| allowed.as_millis().try_into().unwrap_or(Millis::MAX));
        let planner = Planner {
            rules,
            prefix: &self.prefix,
            shard_by: &self.shard_by,
            quota_mode: self.quota_mode,
            now,
            patience,
        };
        let plan = planner.plan(request);
        if plan.ignored_refunds > 0 {
            self.metrics.ignored_refunds.inc_by(plan.ignored_refunds);
            self.ignored_refund_log.call_once(|| {
                warn!("ignoring refunds of 1 on limits that do not set `charge`, because Envoy also refunds refused requests, which paid nothing");
            });
        }
        match plan.can_hold().then(|| self.holds.try_acquire()) {
            Some(Err(_)) => (Planner { patience: 0, ..planner }.plan(request), None),
            permit => (plan, permit.and_then(Result::ok)),
        }
    }
}

fn deadline(request: &Request, start: Instant) -> Option<Instant> {
    start.checked_add(request.time_allowed()?)
}
