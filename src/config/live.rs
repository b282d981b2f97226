//! Puts new rules into force while calls are served, and keeps what operators ask about that.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::{Defaults, Fault, Loaded};
use crate::limiter::Limiter;

/// Shared by the source of the limits and whoever reports on it.
pub struct LiveConfig {
    limiter: Limiter,
    pub defaults: Defaults,
    state: Mutex<ConfigState>,
}

#[derive(Clone, Debug, Default)]
pub struct ConfigState {
    /// Why some of the latest limits are not in force.
    pub faults: Arc<[Fault]>,
    pub warnings: Arc<[Fault]>,
    pub loaded_at: Option<SystemTime>,
    pub loads: u64,
    pub rejections: u64,
}

impl LiveConfig {
    pub fn new(limiter: Limiter, defaults: Defaults) -> Self {
        Self { limiter, defaults, state: Mutex::default() }
    }

    pub fn state(&self) -> ConfigState {
        self.state.lock().clone()
    }

    pub fn publish(&self, Loaded { rules, warnings }: Loaded, origin: &str) {
        match rules.domains.len() {
            0 => warn!("{origin} has no limits, so nothing is limited"),
            1 => info!("loaded 1 domain from {origin}"),
            count => info!("loaded {count} domains from {origin}"),
        }
        let replaced = self.limiter.swap_rules(rules);
        {
            let mut state = self.state.lock();
            if *state.warnings != *warnings {
                Fault::summarize(&warnings).for_each(|warning| warn!("{warning}"));
            }
            (state.warnings, state.loaded_at, state.loads) =
                (warnings.into(), Some(SystemTime::now()), state.loads + 1);
        }
        // Freeing a large tree takes longer than a call may, so this thread tries to be its last holder.
        for _ in (0..50).take_while(|_| replaced.as_ref().is_some_and(|rules| Arc::strong_count(rules) > 1)) {
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Sets the faults that stand now. Only a change is logged.
    pub fn report(&self, faults: Vec<Fault>) {
        let mut state = self.state.lock();
        if *state.faults != *faults {
            Fault::summarize(&faults).for_each(|fault| error!("keeping the last good limits: {fault}"));
            state.rejections += u64::from(!faults.is_empty());
            state.faults = faults.into();
        }
    }
}
