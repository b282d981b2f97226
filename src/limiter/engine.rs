//! Takes one call from its plan to its decision: the store, floods, fallback and holds.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use super::flood::Floods;
use super::holds::{Hold, Holds, Place};
use super::{Options, StoreOptions, fallback};
use crate::decide::{Bill, KeyPrefix, Part, Plan, Planner, Readings, decision};
use crate::instruments::Counter;
use crate::model::rules::Asker;
use crate::model::{CallError, Clock, Decision, ExceptionTable, Millis, Request, Rules, ShardBy, Status, StoreError};
use crate::store::memcached::Memcached;
use crate::store::memory::MemoryStore;
use crate::store::redis::Redis;
use crate::store::{Backend, Remote, StoreKind, StoreMeters};

/// Its connections run on the runtime of its first call. Each worker has a `fork`.
pub struct Engine {
    shared: Arc<Shared>,
    connections: OnceLock<Arc<Remote>>,
}

struct Shared {
    exceptions: Arc<ExceptionTable>,
    clock: Clock,
    prefix: KeyPrefix,
    shard_by: ShardBy,
    shadow_mode: bool,
    quota_mode: bool,
    memory: MemoryStore,
    backend: Option<Backend>,
    floods: Floods,
    holds: Holds,
    meters: Arc<EngineMeters>,
}

#[derive(Debug, Default)]
pub struct EngineMeters {
    pub store: Arc<StoreMeters>,
    /// Calls that only `SHADOW_MODE` admitted.
    pub shadowed_calls: Counter,
    /// Calls refused without asking the store, during a flood.
    pub absorbed_calls: Counter,
    pub store_failures: Counter,
}

/// Where and when a call came in.
#[derive(Clone, Copy)]
pub struct Caller {
    pub start: Instant,
    /// The Envoy's, if it came over a network.
    pub address: Option<IpAddr>,
}

impl Caller {
    pub fn now(address: Option<IpAddr>) -> Self {
        Self { start: Instant::now(), address }
    }

    fn deadline(self, request: &Request) -> Option<Instant> {
        self.start.checked_add(request.time_allowed()?)
    }
}

impl Engine {
    pub fn new(options: Options) -> Self {
        let meters = Arc::<EngineMeters>::default();
        let prefix = KeyPrefix::new(&options.key_prefix);
        let clock = options.clock.settable();
        let backend = match options.store {
            StoreOptions::Embedded => None,
            StoreOptions::Redis(redis) => Some(Backend::Redis(Redis::new(*redis, &prefix, &clock, &meters.store))),
            StoreOptions::Memcached(memcached) => {
                Some(Backend::Memcached(Memcached::new(memcached, clock.clone(), meters.store.clone())))
            }
        };
        let is_cluster = backend.as_ref().and_then(Backend::redis).is_some_and(Redis::is_cluster);
        let shared = Shared {
            exceptions: Arc::default(),
            prefix,
            shard_by: if is_cluster { ShardBy::Descriptor } else { ShardBy::Domain },
            shadow_mode: options.shadow_mode,
            quota_mode: options.quota_mode,
            memory: MemoryStore::new(options.max_memory, clock.clone(), meters.store.clone()),
            clock,
            backend,
            floods: Floods::default(),
            holds: Holds::new(options.max_held_calls, options.max_held_calls_per_client),
            meters,
        };
        Self { shared: Arc::new(shared), connections: OnceLock::new() }
    }

    /// An engine with the same counters, and connections of its own.
    pub fn fork(&self) -> Self {
        Self { shared: self.shared.clone(), connections: OnceLock::new() }
    }

    pub async fn connect(&self) {
        if let Some(remote) = self.remote() {
            remote.tried().await;
        }
    }

    /// Decides and charges a call. `observe` gets its plan, and its statuses unless the store failed it.
    pub async fn decide(
        &self,
        rules: Option<&Rules>,
        request: &Request,
        caller: Caller,
        observe: impl FnOnce(&Plan<'_>, &[Status]),
    ) -> Result<(Decision, Hold<'_>), CallError> {
        request.validate()?;
        let (plan, bill, place) = self.plan(rules.ok_or(CallError::NoRules)?, request, caller);
        let deadline = caller.deadline(request);
        let decided = match self.remote() {
            Some(remote) => self.ask(remote, &plan, bill, caller.start, deadline).await,
            None => Ok(decision(&plan, &bill, &self.ask_memory(&bill, plan.now))),
        };
        observe(&plan, decided.as_ref().map_or(&[], |decision| &decision.statuses));
        let mut decision = decided?;
        if self.shared.shadow_mode {
            self.shared.meters.shadowed_calls.inc_by(u64::from(!decision.admitted));
            decision.admitted = true;
            decision.message = None;
            decision.delay = Duration::ZERO;
        }
        let hold = Hold::new(place, decision.delay, deadline);
        Ok((decision, hold))
    }

    pub fn planner<'r>(&self, rules: &'r Rules, asker: Asker) -> Planner<'r, '_> {
        let Shared { exceptions, prefix, shard_by, quota_mode, clock, .. } = &*self.shared;
        Planner {
            rules,
            exceptions,
            prefix,
            shard_by,
            quota_mode: *quota_mode,
            now: clock.now(),
            patience: Millis::MAX,
            asker,
            counters_only: false,
        }
    }

    /// Plans the call, and takes a place among the held calls if it may need one. Without one it cannot wait.
    fn plan<'r>(&self, rules: &'r Rules, request: &Request, caller: Caller) -> (Plan<'r>, Bill, Option<Place<'_>>) {
        let allowed = request.time_allowed().and_then(|allowed| allowed.as_millis().try_into().ok());
        let planner = Planner { patience: allowed.unwrap_or(Millis::MAX), ..self.planner(rules, Asker::Caller) };
        let (plan, bill) = planner.plan(request);
        if plan.holding().next().is_none() {
            return (plan, bill, None);
        }
        let buckets = plan.holding().map(|index| &bill.charges[index].key);
        if let Some(place) = self.shared.holds.take_place(caller.address, buckets) {
            return (plan, bill, Some(place));
        }
        let (plan, bill) = Planner { patience: 0, ..planner }.plan(request);
        (plan, bill, None)
    }

    fn ask_memory(&self, bill: &Bill, now: Millis) -> Readings {
        let mut readings = Readings::missing(bill);
        self.shared.memory.decide(bill, &Part::whole(bill), now, &mut readings);
        readings
    }

    /// Asks the remote store, unless that is needless. Where it fails, each rule's policy answers.
    async fn ask(
        &self,
        remote: &Arc<Remote>,
        plan: &Plan<'_>,
        bill: Bill,
        start: Instant,
        deadline: Option<Instant>,
    ) -> Result<Decision, StoreError> {
        let Shared { floods, memory, meters, .. } = &*self.shared;
        if bill.is_empty() || (bill.vetoed && bill.charges.is_empty() && !bill.is_unconditional()) {
            return Ok(decision(plan, &bill, &Readings::missing(&bill)));
        }
        let onset = floods.onset(&bill, plan.now);
        if let Some(readings) = floods.absorb(&bill, plan.now) {
            meters.absorbed_calls.inc();
            return Ok(decision(plan, &bill, &readings));
        }

        let mut pending = remote.send(bill, start, deadline);
        let mut readings = pending.readings().await;
        let mut fallen_back = Ok(());
        if let Some(failure) = readings.failure {
            meters.store_failures.inc();
            fallen_back = fallback::apply(plan, pending.bill(), &mut readings, memory).ok_or(failure);
        }
        pending.conclude(pending.bill().is_admitted(&readings), &mut readings).await;
        floods.observe(pending.bill(), &readings, onset);
        fallen_back.map(|()| decision(plan, pending.bill(), &readings))
    }

    /// Sends an operator's bill, which is no call: it has no deadline, and no policy stands in for the store.
    pub async fn operate(&self, bill: Bill) -> Result<Readings, StoreError> {
        // Beside a remote store, this reaches what `on_store_failure: local` has counted.
        let embedded = self.ask_memory(&bill, self.now());
        let Some(remote) = self.remote().filter(|_| !bill.is_empty()) else { return Ok(embedded) };
        let mut pending = remote.send(bill, Instant::now(), None);
        let mut readings = pending.readings().await;
        pending.conclude(true, &mut readings).await;
        self.shared.floods.void_refunded(pending.bill());
        readings.failure.map_or(Ok(readings), Err)
    }

    fn remote(&self) -> Option<&Arc<Remote>> {
        let Shared { backend, clock, meters, .. } = &*self.shared;
        let backend = backend.as_ref()?;
        Some(self.connections.get_or_init(|| backend.connect(clock.clone(), meters.store.clone())))
    }

    pub fn now(&self) -> Millis {
        self.shared.clock.now()
    }

    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    pub fn prefix(&self) -> &KeyPrefix {
        &self.shared.prefix
    }

    pub fn exceptions(&self) -> &Arc<ExceptionTable> {
        &self.shared.exceptions
    }

    pub fn meters(&self) -> &Arc<EngineMeters> {
        &self.shared.meters
    }

    pub fn memory(&self) -> &MemoryStore {
        &self.shared.memory
    }

    pub fn redis(&self) -> Option<&Redis> {
        self.shared.backend.as_ref()?.redis()
    }

    pub fn store_kind(&self) -> StoreKind {
        self.shared.backend.as_ref().map_or(StoreKind::Embedded, Backend::kind)
    }

    pub fn is_store_up(&self) -> bool {
        self.shared.backend.as_ref().is_none_or(Backend::is_up)
    }
}
