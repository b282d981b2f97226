//! The application: what all its threads and ports share.

use std::sync::Arc;

use super::reload::LiveConfig;
use crate::limiter::{Engine, Options};
use crate::model::Defaults;
use crate::operate::Keeper;
use crate::operate::sightings::Sightings;
use crate::store::redis::{Commands, SharedMap};
use crate::telemetry::native::{self, Gauges};
use crate::telemetry::{Metrics, StatisticsOptions};

pub struct App {
    /// Each thread that decides calls has a fork of it.
    pub engine: Engine,
    pub config: Arc<LiveConfig>,
    pub exceptions: Keeper,
    pub metrics: Arc<Metrics>,
    pub sightings: Sightings,
    /// For what operators ask of Redis, if that is the store.
    pub commands: Option<Commands>,
}

impl App {
    pub fn new(options: Options, defaults: Defaults, statistics: StatisticsOptions) -> Arc<Self> {
        let engine = Engine::new(options);
        let metrics = Arc::new(Metrics::new(statistics, engine.meters().clone()));
        let redis = engine.redis();
        let stored_exceptions = redis.map(|redis| SharedMap::new(redis.commands(), engine.prefix(), "exceptions"));
        Arc::new(Self {
            config: Arc::new(LiveConfig::new(defaults, engine.store_kind(), metrics.clone())),
            exceptions: Keeper::new(engine.exceptions().clone(), engine.clock().clone(), stored_exceptions),
            metrics,
            sightings: Sightings::default(),
            commands: redis.map(|redis| redis.commands()),
            engine,
        })
    }

    /// For about ten times a second. Without it, expired counters go only as new ones need the room.
    pub fn tidy(&self) {
        let now = self.engine.now();
        self.engine.memory().sweep(now);
        self.sightings.tick(now);
    }

    pub fn metrics_page(&self) -> String {
        let in_force = self.config.in_force();
        let state = self.config.state();
        let gauges = Gauges {
            rules: in_force.as_ref().map(|in_force| (&in_force.rules, &in_force.series)),
            store_is_up: self.engine.is_store_up(),
            embedded_bytes: self.engine.memory().bytes(),
            config_faults: state.faults.len(),
            config_loaded_at: state.loaded_at,
        };
        native::render(&self.metrics, &gauges)
    }
}
