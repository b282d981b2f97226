//! Limits a function in a few lines, with no limits file.

use std::time::Duration;

use super::{Limiter, Options};
use crate::config::{ConfigError, Fault};
use crate::model::rules::{Rule, RulesBuilder};
use crate::model::{Algorithm, CallError, Charging, Defaults, Descriptor, LimitBuilder, Request, Unit};

const KEY: &str = "key";

/// How often something may happen.
///
/// ```
/// use weir::{Rate, Unit};
///
/// let per_day = Rate::new(1_000, Unit::Day);
/// let per_quarter_hour = Rate::new(5, Unit::Minute).times(15).sliding_log();
/// let bursty = Rate::new(100, Unit::Second).token_bucket(300);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rate(LimitBuilder);

impl Rate {
    /// So many in each fixed window of one unit.
    pub fn new(requests: u64, unit: Unit) -> Self {
        Self(LimitBuilder { charging: Some(Charging::Admitted), ..LimitBuilder::new(requests, unit) })
    }

    /// Makes the window this many units long.
    pub fn times(self, multiplier: u32) -> Self {
        Self(LimitBuilder { multiplier: multiplier.into(), ..self.0 })
    }

    /// Counts this window and the share of the last one still in view.
    pub fn sliding_window(self) -> Self {
        Self(self.counted_by(Algorithm::SlidingWindow))
    }

    /// Counts exactly, over any span of the window's length.
    pub fn sliding_log(self) -> Self {
        Self(self.counted_by(Algorithm::SlidingLog))
    }

    /// Refills smoothly, and allows up to `burst` at once.
    pub fn token_bucket(self, burst: u64) -> Self {
        Self(LimitBuilder { burst: Some(burst), ..self.counted_by(Algorithm::TokenBucket) })
    }

    /// Spaces calls evenly, making an early one wait for up to `max_delay`.
    pub fn leaky_bucket(self, max_delay: Duration) -> Self {
        Self(LimitBuilder { max_delay: Some(max_delay), ..self.counted_by(Algorithm::LeakyBucket) })
    }

    fn counted_by(self, algorithm: Algorithm) -> LimitBuilder {
        LimitBuilder { algorithm: Some(algorithm), burst: None, max_delay: None, ..self.0 }
    }
}

/// One [`Rate`], counted apart for each key.
///
/// ```
/// use weir::{Guard, Options, Rate, Refusal, Unit};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let emails = Guard::new("emails", Rate::new(1, Unit::Hour).sliding_log(), Options::default())?;
///
/// assert_eq!(emails.run("ann", async || "sent").await?, "sent");
/// assert!(matches!(emails.run("ann", async || "sent").await, Err(Refusal::OverLimit { .. })));
/// # Ok(())
/// # }
/// ```
pub struct Guard {
    limiter: Limiter,
    name: String,
}

/// Why a [`Guard`] did not let a call through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The key has used up its rate.
    #[error("over the limit; retry in {} s", retry_after.as_secs())]
    OverLimit {
        /// After this the call fits, unless others use the room first.
        retry_after: Duration,
    },
    /// The store gave no answer. Whether to go ahead anyway is up to the caller.
    #[error(transparent)]
    Failed(#[from] CallError),
}

impl Guard {
    /// On Redis, guards with the same name share their counters, in whatever process they are.
    pub fn new(name: &str, rate: Rate, options: Options) -> Result<Self, ConfigError> {
        let fault = |cause: &str| Fault { source: name.into(), position: None, cause: cause.to_owned() };
        if name.is_empty() {
            return Err(fault("a guard needs a name that is not empty").into());
        }
        let defaults = Defaults::default();
        let limit = rate.0.build(&defaults).map_err(|faults| fault(&faults[0].cause))?;
        let rule = Rule { limits: vec![limit], ..Rule::new(KEY, name.into(), &defaults) };
        let mut rules = RulesBuilder::new(defaults);
        rules.domain(name).rules.insert(rule).map_err(|claim| fault(&claim))?;
        let limiter = Limiter::new(options);
        limiter.set_rules(rules.build())?;
        Ok(Self { limiter, name: name.to_owned() })
    }

    /// Calls the function if the key has room for one more.
    pub async fn run<T>(&self, key: impl AsRef<[u8]>, function: impl AsyncFnOnce() -> T) -> Result<T, Refusal> {
        self.take(key, 1).await?;
        Ok(function().await)
    }

    /// Takes `cost` units from the key, or none if they do not fit.
    pub async fn take(&self, key: impl AsRef<[u8]>, cost: u64) -> Result<(), Refusal> {
        let request = Request::new(&self.name, [Descriptor::new([(KEY, key)]).with_cost(cost)]);
        match self.limiter.check(&request).await?.retry_after() {
            None => Ok(()),
            Some(retry_after) => Err(Refusal::OverLimit { retry_after }),
        }
    }
}
