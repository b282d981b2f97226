//! Turns limits files into validated [`Rules`]: `files` reads them, `yaml` parses them
//! into the types of `schema`, and `compile` checks those and builds the tree.
//! `watch` and `xds` keep them up to date.

mod aliases;
mod compile;
pub mod envoy;
mod fault;
pub mod files;
mod limit;
pub mod lint;
mod live;
mod mapping;
mod scalar;
mod schema;
mod tally;
mod watch;
pub mod xds;
mod yaml;

use std::time::Duration;

pub use compile::compile;
pub use fault::{ConfigError, Fault, alternatives, nearest};
use jiff::tz::TimeZone;
pub use live::{ConfigState, LiveConfig};
pub use scalar::{parse_duration, parse_timezone};
pub use schema::json_schema;
pub use watch::Watcher;
pub use yaml::parse;

use crate::algorithm::{MAX_UNITS, MAX_WINDOW, Unit, Window};
use crate::limiter::Override;
use crate::rules::{Algorithm, Charging, Limit, Method, OnStoreFailure, Rules, ShardBy};
use crate::store::StoreKind;

/// What applies where a limits file says nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Defaults {
    /// The `algorithm` of a limit.
    pub algorithm: Algorithm,
    /// The `max_delay` of a leaky bucket.
    pub max_delay: Option<Duration>,
    /// The `timezone` of a fixed window of a day or more.
    pub timezone: Option<TimeZone>,
    /// Whether weeks, months and years without a time zone follow the calendar.
    pub calendar: bool,
    /// The `charge` of a limit.
    pub charge: Option<Charging>,
    /// The `shard_by` of a domain. Unset, it suits the store.
    pub shard_by: Option<ShardBy>,
    /// The `on_store_failure` of a rule.
    pub on_store_failure: OnStoreFailure,
    /// Whether several documents may add rules to one domain.
    pub merge_domains: bool,
    /// The store that the rules are for, if that is known when they are loaded.
    pub(crate) store: Option<StoreKind>,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            algorithm: Algorithm::default(),
            max_delay: None,
            timezone: None,
            calendar: true,
            charge: None,
            shard_by: None,
            on_store_failure: OnStoreFailure::default(),
            merge_domains: false,
            store: None,
        }
    }
}

impl Defaults {
    /// A limit that comes from a call or an exception, and not from a file.
    pub(crate) fn fixed_limit(&self, Override { requests_per_unit, unit, unit_multiplier }: Override) -> Limit {
        let multiplier = u64::from(unit_multiplier).clamp(1, MAX_WINDOW / unit.length()) as u32;
        let (requests, window) = (requests_per_unit.min(MAX_UNITS), self.fixed_window(unit, multiplier, None));
        Limit { requests, window, method: Method::FixedWindow, charging: self.charge, name: None }
    }

    pub(crate) fn fixed_window(&self, unit: Unit, multiplier: u32, timezone: Option<&TimeZone>) -> Window {
        let calendar = match timezone.or(self.timezone.as_ref()) {
            _ if unit < Unit::Day => None,
            // A day in UTC is 24 hours from the epoch, and shares that counter.
            Some(zone) if unit == Unit::Day && zone.iana_name() == Some("UTC") => None,
            Some(zone) => Some(zone.clone()),
            None => (unit > Unit::Day && self.calendar).then_some(TimeZone::UTC),
        };
        Window { unit, multiplier, calendar }
    }
}

/// Valid rules, and what is odd about them.
#[derive(Debug)]
pub struct Loaded {
    pub rules: Rules,
    pub warnings: Vec<Fault>,
}

impl ConfigError {
    /// For rules that no user wrote as a file.
    pub(crate) fn attributed_to(mut self, name: &str) -> Self {
        self.faults.iter_mut().for_each(|fault| (fault.source, fault.position) = (name.into(), None));
        self
    }
}

impl Rules {
    /// Reads the text of a limits file.
    pub fn from_yaml(text: &str) -> Result<Self, ConfigError> {
        Self::from_yaml_with(text, &Defaults::default())
    }

    /// Reads the text of a limits file under other defaults.
    pub fn from_yaml_with(text: &str, defaults: &Defaults) -> Result<Self, ConfigError> {
        Ok(compile([&parse("limits", text.as_bytes())?], defaults)?.rules)
    }
}
