//! One call: match, charge, verdict.

pub mod counters;
mod decision;
pub mod explain;
mod fallback;
mod flood;
mod operation;
mod options;
mod plan;
mod report;
pub mod request;
pub mod sightings;
pub mod subject;
mod verdict;

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
pub use decision::{CallError, Decision, LimitStatus, Status, TallyStatus};
pub use options::{Options, StoreOptions};
pub use report::StatisticsOptions;
pub use request::{Descriptor, Entry, Override, Request};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use self::flood::Floods;
use self::plan::{Plan, Planner};
use self::report::Reporter;
use self::sightings::Sightings;
use self::verdict::{Outcome, Verdict};
use crate::clock::{Clock, Millis};
use crate::config::ConfigError;
use crate::exceptions::{Keeper, Table};
use crate::rules::{Rules, ShardBy};
use crate::store::memcached::Memcached;
use crate::store::memory::MemoryStore;
use crate::store::redis::{Commands, Redis, SharedMap};
use crate::store::{Answer, Backend, KeyPrefix, KeyedCharge, Remote, StoreError};
use crate::telemetry::Metrics;

/// Decides calls against a set of [`Rules`].
///
/// Share one between tasks behind an `Arc`. With Redis, its connections run on the Tokio runtime of its first call.
pub struct Limiter {
    shared: Arc<Shared>,
    connections: OnceLock<Remote>,
}

struct Shared {
    rules: ArcSwapOption<Rules>,
    exceptions: Arc<Table>,
    keeper: Keeper,
    clock: Clock,
    prefix: KeyPrefix,
    shard_by: ShardBy,
    shadow_mode: bool,
    quota_mode: bool,
    memory: MemoryStore,
    backend: Option<Backend>,
    commands: Option<Commands>,
    floods: Floods,
    holds: Semaphore,
    metrics: Arc<Metrics>,
    statistics: StatisticsOptions,
    sightings: Sightings,
    ignored_refund_log: Once,
}

impl Limiter {
    /// A limiter with no rules yet.
    pub fn new(options: Options) -> Self {
        let (metrics, prefix) =
            (Arc::new(Metrics::new(options.statistics.max_value_series)), KeyPrefix::new(&options.key_prefix));
        let backend = match options.store {
            StoreOptions::Embedded => None,
            StoreOptions::Redis(redis) => Some(Backend::Redis(Redis::new(*redis, &prefix, &options.clock, &metrics))),
            StoreOptions::Memcached(memcached) => {
                Some(Backend::Memcached(Memcached::new(memcached, &options.clock, &metrics)))
            }
        };
        let redis = backend.as_ref().and_then(Backend::redis);
        let exceptions = Arc::<Table>::default();
        let stored_exceptions = redis.map(|redis| SharedMap::new(redis.commands(), &prefix, "exceptions"));
        let shared = Shared {
            rules: ArcSwapOption::empty(),
            keeper: Keeper::new(exceptions.clone(), options.clock.clone(), stored_exceptions),
            exceptions,
            clock: options.clock,
            prefix,
            shard_by: if redis.is_some_and(Redis::is_cluster) { ShardBy::Descriptor } else { ShardBy::Domain },
            shadow_mode: options.shadow_mode,
            quota_mode: options.quota_mode,
            memory: MemoryStore::new(options.max_memory, metrics.evictions.clone()),
            commands: redis.map(Redis::commands),
            backend,
            floods: Floods::default(),
            holds: Semaphore::new(options.max_held_calls.min(Semaphore::MAX_PERMITS)),
            metrics,
            statistics: options.statistics,
            sightings: Sightings::default(),
            ignored_refund_log: Once::new(),
        };
        Self { shared: Arc::new(shared), connections: OnceLock::new() }
    }

    /// Applies from the next call on. Counts are kept. It fails if the store cannot keep these rules.
    pub fn set_rules(&self, rules: Rules) -> Result<(), ConfigError> {
        let faults: Vec<_> = rules
            .unfit
            .iter()
            .filter(|(store, _)| *store == self.store_kind())
            .map(|(_, fault)| fault.clone())
            .collect();
        if !faults.is_empty() {
            return Err(ConfigError { faults });
        }
        self.swap_rules(rules);
        Ok(())
    }

    /// Opens the store's connections now instead of at the first call. It waits briefly, and never fails.
    pub async fn connect(&self) {
        if let Some(remote) = self.remote() {
            remote.tried().await;
        }
    }

    /// Decides and charges a call. If a leaky bucket holds it, this returns when its turn comes.
    pub async fn check(&self, request: &Request) -> Result<Decision, CallError> {
        self.check_from(request, Instant::now()).await
    }

    /// Like [`check`](Self::check), but leaves it to the caller to wait for [`Decision::delay`].
    pub async fn reserve(&self, request: &Request) -> Result<Decision, CallError> {
        Ok(self.decide(request, Instant::now()).await?.0)
    }

    pub(crate) async fn check_from(&self, request: &Request, start: Instant) -> Result<Decision, CallError> {
        let (decision, _held) = self.decide(request, start).await?;
        if !decision.delay.is_zero() {
            let turn = Instant::now() + decision.delay;
            Box::pin(sleep_until(deadline(request, start).map_or(turn, |deadline| deadline.min(turn)))).await;
        }
        Ok(decision)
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
        let decided = match self.remote().filter(|_| !plan.charges.is_empty()) {
            Some(remote) => {
                let charges = Arc::from(std::mem::take(&mut plan.charges));
                let outcomes = shared.ask(remote, &plan, &charges, now, (start, deadline(request, start))).await;
                outcomes.map(|outcomes| Verdict::new(&plan, &charges, &outcomes).decision())
            }
            None => {
                let outcomes: Vec<_> =
                    shared.memory.charge(&plan.charges, now, false).into_iter().map(Outcome::Read).collect();
                Ok(Verdict::new(&plan, &plan.charges, &outcomes).decision())
            }
        };
        let reporter = Reporter {
            metrics: &shared.metrics,
            sightings: &shared.sightings,
            options: &shared.statistics,
            request,
            now,
        };
        reporter.count(&plan, decided.as_ref().map_or(&[], |decision| &decision.statuses));
        let mut decision = decided?;
        if shared.shadow_mode {
            shared.metrics.shadowed_calls.inc_by(u64::from(!decision.admitted));
            (decision.admitted, decision.message, decision.delay) = (true, None, Duration::ZERO);
        }
        Ok((decision, held))
    }

    fn remote(&self) -> Option<&Remote> {
        self.shared.backend.as_ref().map(|backend| self.connections.get_or_init(|| backend.connect()))
    }
}

impl Shared {
    fn planner<'r>(&self, rules: &'r Rules, now: Millis) -> Planner<'r, '_> {
        let Self { exceptions, prefix, shard_by, quota_mode, .. } = self;
        Planner {
            rules,
            exceptions,
            prefix,
            shard_by,
            quota_mode: *quota_mode,
            now,
            patience: Millis::MAX,
            for_operator: false,
        }
    }

    /// Plans the call, and takes a place among the held calls if it may need one.
    fn plan<'r>(&self, rules: &'r Rules, request: &Request, now: Millis) -> (Plan<'r>, Option<SemaphorePermit<'_>>) {
        let patience =
            request.time_allowed().and_then(|allowed| allowed.as_millis().try_into().ok()).unwrap_or(Millis::MAX);
        let planner = Planner { patience, ..self.planner(rules, now) };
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

    /// Asks the remote store, unless a flood makes that needless. Where it fails, each rule's policy answers.
    async fn ask(
        &self,
        remote: &Remote,
        plan: &Plan<'_>,
        charges: &Arc<[KeyedCharge]>,
        now: Millis,
        (start, deadline): (Instant, Option<Instant>),
    ) -> Result<Vec<Outcome>, StoreError> {
        let ticket = match self.floods.absorb(charges, now) {
            Ok(outcomes) => {
                self.metrics.absorbed_calls.inc();
                return Ok(outcomes);
            }
            Err(ticket) => ticket,
        };
        match remote.charge(charges, start, deadline).await {
            Answer::Whole(readings) => {
                let outcomes: Vec<_> = readings.into_iter().map(Outcome::Read).collect();
                self.floods.observe(charges, &outcomes, ticket);
                Ok(outcomes)
            }
            Answer::Partial(readings, error) => {
                self.metrics.store_failures.inc();
                fallback::settle(plan, charges, (readings, error), &self.memory, now)
            }
        }
    }
}

fn deadline(request: &Request, start: Instant) -> Option<Instant> {
    start.checked_add(request.time_allowed()?)
}
