//! The library's face, and the async glue between deciding and the stores.

mod engine;
mod fallback;
mod flood;
mod guard;
mod holds;
mod options;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
pub use engine::{Caller, Engine, EngineMeters};
pub use guard::{Guard, Rate, Refusal};
pub use options::{Options, StoreOptions};

use crate::config::{ConfigError, check_fit};
use crate::model::{CallError, Decision, Exception, Request, Rules, Subject};

/// Decides calls against a set of [`Rules`].
///
/// Share one between tasks behind an `Arc`. With Redis, its connections run on the Tokio runtime of its first call.
pub struct Limiter {
    rules: ArcSwapOption<Rules>,
    engine: Engine,
}

impl Limiter {
    /// A limiter with no rules yet.
    pub fn new(options: Options) -> Self {
        Self { rules: ArcSwapOption::empty(), engine: Engine::new(options) }
    }

    /// Applies from the next call on. Counts are kept. It fails if the store cannot keep these rules.
    pub fn set_rules(&self, rules: Rules) -> Result<(), ConfigError> {
        check_fit(&rules, self.engine.store_kind())?;
        self.rules.store(Some(Arc::new(rules)));
        Ok(())
    }

    /// Opens the store's connections now instead of at the first call. It waits briefly, and never fails.
    pub async fn connect(&self) {
        self.engine.connect().await;
    }

    /// Decides and charges a call. If a leaky bucket holds it, this returns when its turn comes.
    pub async fn check(&self, request: &Request) -> Result<Decision, CallError> {
        let rules = self.rules.load_full();
        let caller = Caller::now(None);
        let (decision, hold) = self.engine.decide(rules.as_deref(), request, caller, |_, _| {}).await?;
        drop(rules);
        hold.wait().await;
        Ok(decision)
    }

    /// Like [`check`](Self::check), but leaves it to the caller to wait for [`Decision::delay`].
    pub async fn reserve(&self, request: &Request) -> Result<Decision, CallError> {
        let rules = self.rules.load_full();
        let (decision, _) = self.engine.decide(rules.as_deref(), request, Caller::now(None), |_, _| {}).await?;
        Ok(decision)
    }

    /// For Weir's own tests, which need exceptions on a fake clock. It applies to this limiter alone.
    #[doc(hidden)]
    pub fn set_exception(&self, mut exception: Exception) -> Result<(), String> {
        self.engine.exceptions().change(vec![(exception.normalize()?, Some(exception))]);
        Ok(())
    }

    #[doc(hidden)]
    pub fn remove_exception(&self, domain: &str, descriptor: &str) -> Result<(), String> {
        self.engine.exceptions().change(vec![(Subject::parse(domain, descriptor)?, None)]);
        Ok(())
    }
}
