//! Puts new rules into force while calls are served, and keeps what operators ask about that.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tracing::{error, info, warn};

use crate::config::{ConfigError, Fault, Loaded, Source, check_fit, compile};
use crate::model::{Clock, Defaults, Millis, Rules};
use crate::store::StoreKind;
use crate::telemetry::{Metrics, SeriesIndex};

/// How long the rules that were replaced are waited on, in pauses, until the last call has let go of them.
const FREEING_PAUSES: usize = 50;
const FREEING_PAUSE: Duration = Duration::from_millis(10);

pub struct LiveConfig {
    defaults: Defaults,
    store: StoreKind,
    metrics: Arc<Metrics>,
    in_force: ArcSwapOption<InForce>,
    state: Mutex<ConfigState>,
}

/// Swapped as one, since the index goes by the ids of these rules.
pub struct InForce {
    pub rules: Rules,
    pub series: SeriesIndex,
}

#[derive(Clone, Debug, Default)]
pub struct ConfigState {
    /// Why some of the latest limits are not in force.
    pub faults: Arc<[Fault]>,
    pub warnings: Arc<[Fault]>,
    pub loaded_at: Option<Millis>,
}

impl LiveConfig {
    pub fn new(defaults: Defaults, store: StoreKind, metrics: Arc<Metrics>) -> Self {
        Self { defaults, store, metrics, in_force: ArcSwapOption::empty(), state: Mutex::default() }
    }

    pub fn in_force(&self) -> Option<Arc<InForce>> {
        self.in_force.load_full()
    }

    pub fn state(&self) -> ConfigState {
        self.state.lock().clone()
    }

    /// Rules that this server's store can keep.
    pub fn compile<'a>(&self, sources: impl IntoIterator<Item = &'a Source>) -> Result<Loaded, ConfigError> {
        let loaded = compile(sources, &self.defaults)?;
        check_fit(&loaded.rules, self.store)?;
        Ok(loaded)
    }

    pub fn publish(&self, Loaded { rules, warnings }: Loaded, origin: &str) {
        match rules.domains.len() {
            0 => warn!("{origin} has no limits, so nothing is limited"),
            1 => info!("loaded 1 domain from {origin}"),
            count => info!("loaded {count} domains from {origin}"),
        }
        let series = self.metrics.series.attach(&rules);
        let replaced = self.in_force.swap(Some(Arc::new(InForce { rules, series })));
        self.note_load(warnings);
        // Freeing a large tree takes longer than a call may, so this thread tries to be its last holder.
        let is_in_use = || replaced.as_ref().is_some_and(|replaced| Arc::strong_count(replaced) > 1);
        for _ in (0..FREEING_PAUSES).take_while(|_| is_in_use()) {
            thread::sleep(FREEING_PAUSE);
        }
    }

    fn note_load(&self, warnings: Vec<Fault>) {
        let mut state = self.state.lock();
        if *state.warnings != *warnings {
            Fault::summarize(&warnings).for_each(|warning| warn!("{warning}"));
        }
        state.warnings = warnings.into();
        state.loaded_at = Some(Clock::default().now());
        self.metrics.config_loads.inc();
    }

    /// Sets the faults that stand now. Only a change is logged.
    pub fn report(&self, faults: Vec<Fault>) {
        let mut state = self.state.lock();
        if *state.faults != *faults {
            Fault::summarize(&faults).for_each(|fault| error!("keeping the last good limits: {fault}"));
            self.metrics.config_rejections.inc_by(u64::from(!faults.is_empty()));
            state.faults = faults.into();
        }
    }
}
