//! One limit of a rule.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, Charging, Choice, Millis, Window};

/// Limits, costs and counts saturate here, because Lua's numbers are exact no further.
pub const MAX_UNITS: u64 = 1 << 53;

/// The largest limit of a sliding log, and so the most entries that one needs: about 12 MB in Redis.
pub const MAX_LOG_LIMIT: u64 = 100_000;

/// With the cap on descriptors, this bounds the keys of one EVAL.
pub const MAX_LIMITS_PER_RULE: usize = 16;

#[derive(Clone, Debug)]
pub struct Limit {
    pub requests: u64,
    pub window: Window,
    pub algorithm: Algorithm,
    /// Only a token bucket has one.
    pub burst: Option<u64>,
    /// Only a leaky bucket has one.
    pub max_delay: Option<Millis>,
    /// Unset, the cost decides.
    pub charging: Option<Charging>,
    pub name: Option<Arc<str>>,
    /// In place of the rule's, when this limit refuses.
    pub message: Option<Arc<str>>,
    /// Whether this one limit only counts: it refuses nothing, and shows in no header.
    pub shadow: bool,
    /// Whether it is the shadow of an enforced limit with the same algorithm and window, and so needs another key.
    pub twin: bool,
}

impl Limit {
    pub fn fixed(requests: u64, window: Window) -> Self {
        Self {
            requests,
            window,
            algorithm: Algorithm::FixedWindow,
            burst: None,
            max_delay: None,
            charging: None,
            name: None,
            message: None,
            shadow: false,
            twin: false,
        }
    }

    /// A bucket's burst keeps its proportion to the rate.
    pub fn resize(&mut self, requests: u64) {
        let largest = if self.algorithm == Algorithm::SlidingLog { MAX_LOG_LIMIT } else { MAX_UNITS };
        let requests = requests.min(largest);
        if let Some(burst) = &mut self.burst {
            let scaled = (u128::from(*burst) * u128::from(requests)).checked_div(self.requests.into());
            *burst = scaled.map_or(requests, |scaled| scaled.clamp(1, MAX_UNITS.into()) as u64);
        }
        self.requests = requests;
    }

    pub fn has_same_algorithm_and_window(&self, other: &Self) -> bool {
        self.algorithm == other.algorithm && self.window.length() == other.window.length()
    }
}

/// All of it in words, such as `100 per second, token_bucket, burst 300`.
impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} per {}", self.requests, self.window)?;
        if let Some(zone) = self.window.calendar.as_ref().and_then(|zone| zone.iana_name()) {
            write!(formatter, " in {zone}")?;
        }
        if self.algorithm != Algorithm::FixedWindow {
            write!(formatter, ", {}", self.algorithm.name())?;
        }
        if let Some(burst) = self.burst {
            write!(formatter, ", burst {burst}")?;
        }
        if let Some(max_delay) = self.max_delay {
            write!(formatter, ", max_delay {max_delay}ms")?;
        }
        if self.shadow {
            formatter.write_str(" (in shadow mode)")?;
        }
        Ok(())
    }
}
