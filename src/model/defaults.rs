//! What applies where a limits file says nothing.

use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::{Algorithm, Charging, Limit, MAX_UNITS, MAX_WINDOW, OnStoreFailure, Override, Unit, Window};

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
        }
    }
}

impl Defaults {
    /// A limit that comes from a call or an exception, and not from a file.
    pub(crate) fn fixed_limit(&self, Override { requests_per_unit, unit, unit_multiplier }: Override) -> Limit {
        let multiplier = u64::from(unit_multiplier).clamp(1, MAX_WINDOW / unit.length()) as u32;
        let window = self.fixed_window(unit, multiplier, None);
        Limit { charging: self.charge, ..Limit::fixed(requests_per_unit.min(MAX_UNITS), window) }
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

/// What a counter's hash tag is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShardBy {
    /// The domain: every call is one EVAL.
    Domain,
    /// The descriptor's entries: load spreads over a cluster.
    Descriptor,
    /// The value of the entry with this key, or the domain where there is none.
    Key(Box<str>),
}

impl FromStr for ShardBy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = text.trim_matches(['{', '}']).strip_prefix("key").and_then(|rest| rest.strip_prefix([':', '=']));
        match key.map(str::trim) {
            Some(key) if !key.is_empty() => Ok(Self::Key(key.into())),
            _ if text.eq_ignore_ascii_case("domain") => Ok(Self::Domain),
            _ if text.eq_ignore_ascii_case("descriptor") => Ok(Self::Descriptor),
            _ => Err("expected `domain`, `descriptor` or `{key: NAME}`"),
        }
    }
}
