//! What the server needs of a limiter beside calls: sharing it, keeping it tidy, and reporting on it.

use std::sync::{Arc, OnceLock};

use super::Limiter;
use super::sightings::Sightings;
use crate::clock::Millis;
use crate::exceptions::{Keeper, Table};
use crate::rules::Rules;
use crate::store::redis::Totals;
use crate::store::{Backend, StoreKind, TallyKeys};
use crate::telemetry::Metrics;

impl Limiter {
    /// A limiter with the same rules and counters, and connections of its own.
    pub(crate) fn fork(&self) -> Self {
        Self { shared: self.shared.clone(), connections: OnceLock::new() }
    }

    pub(crate) fn swap_rules(&self, rules: Rules) -> Option<Arc<Rules>> {
        self.shared.metrics.series.attach(&rules);
        self.shared.rules.swap(Some(Arc::new(rules)))
    }

    /// For about ten times a second. Without it, expired counters go only as new ones need the room.
    pub(crate) fn tidy(&self) {
        self.shared.memory.sweep(self.now());
        self.shared.sightings.tick(self.now());
    }

    pub(crate) fn now(&self) -> Millis {
        self.shared.clock.now()
    }

    pub(crate) fn rules(&self) -> Option<Arc<Rules>> {
        self.shared.rules.load_full()
    }

    pub(crate) fn exceptions(&self) -> &Keeper {
        &self.shared.keeper
    }

    pub(crate) fn exception_table(&self) -> &Table {
        &self.shared.exceptions
    }

    /// Nothing, without Redis.
    pub(crate) fn totals(&self, domain: &str, tally: &str) -> Option<Totals<'_>> {
        Some(Totals {
            commands: self.shared.commands.as_ref()?,
            keys: TallyKeys::new(&self.shared.prefix, domain.as_bytes(), tally),
        })
    }

    pub(crate) fn store_kind(&self) -> StoreKind {
        self.shared.backend.as_ref().map_or(StoreKind::Embedded, Backend::kind)
    }

    pub(crate) fn is_store_up(&self) -> bool {
        self.shared.backend.as_ref().is_none_or(Backend::is_up)
    }

    pub(crate) fn embedded_bytes(&self) -> usize {
        self.shared.memory.bytes()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.shared.metrics
    }

    pub(crate) fn sightings(&self) -> &Sightings {
        &self.shared.sightings
    }
}
