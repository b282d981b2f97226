//! Checks a limit, whether a file or a program wrote it, and fills in the defaults.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::{Algorithm, Charging, Defaults, Limit, MAX_LOG_LIMIT, MAX_UNITS, Millis, Unit, Window};

const LONGEST_DELAY: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug)]
pub struct LimitBuilder {
    pub requests: u64,
    pub unit: Unit,
    pub multiplier: u64,
    pub algorithm: Option<Algorithm>,
    pub burst: Option<u64>,
    pub max_delay: Option<Duration>,
    pub timezone: Option<TimeZone>,
    pub charging: Option<Charging>,
    pub name: Option<Arc<str>>,
    pub message: Option<Arc<str>>,
    pub shadow: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum LimitField {
    Requests,
    Multiplier,
    Burst,
    MaxDelay,
    Timezone,
    Name,
}

#[derive(Debug)]
pub struct LimitFault {
    pub field: LimitField,
    pub cause: String,
}

impl LimitBuilder {
    pub fn new(requests: u64, unit: Unit) -> Self {
        Self {
            requests,
            unit,
            multiplier: 1,
            algorithm: None,
            burst: None,
            max_delay: None,
            timezone: None,
            charging: None,
            name: None,
            message: None,
            shadow: false,
        }
    }

    pub fn build(self, defaults: &Defaults) -> Result<Limit, Vec<LimitFault>> {
        let algorithm = self.algorithm.unwrap_or(defaults.algorithm);
        let max_delay = self.max_delay.or(defaults.max_delay).filter(|_| algorithm == Algorithm::LeakyBucket);
        let faults = self.faults(algorithm, max_delay);
        if !faults.is_empty() {
            return Err(faults);
        }
        let multiplier = self.multiplier as u32;
        let window = match algorithm {
            Algorithm::FixedWindow => defaults.fixed_window(self.unit, multiplier, self.timezone.as_ref()),
            _ => Window { unit: self.unit, multiplier, calendar: None },
        };
        let burst = (algorithm == Algorithm::TokenBucket).then(|| self.burst.unwrap_or(self.requests));
        Ok(Limit {
            requests: self.requests.min(MAX_UNITS),
            window,
            algorithm,
            burst: burst.map(|burst| burst.min(MAX_UNITS)),
            max_delay: max_delay.map(|delay| delay.as_millis() as Millis),
            charging: self.charging.or(defaults.charge),
            name: self.name,
            message: self.message,
            shadow: self.shadow,
            twin: false,
        })
    }

    fn faults(&self, algorithm: Algorithm, max_delay: Option<Duration>) -> Vec<LimitFault> {
        let mut faults = Vec::new();
        let mut fault = |field, cause: &str| faults.push(LimitFault { field, cause: cause.to_owned() });
        if !self.unit.allows_multiplier(self.multiplier) {
            fault(LimitField::Multiplier, "`unit_multiplier` must be at least 1, and the window at most 10 years");
        }
        // Envoy copies a name into a quoted part of a header as it is.
        if self.name.as_deref().is_some_and(|name| name.contains(char::is_control)) {
            let cause = "a limit's `name` goes into a header, so it cannot hold line breaks or control characters";
            fault(LimitField::Name, cause);
        }
        if self.timezone.is_some() && (algorithm != Algorithm::FixedWindow || self.unit < Unit::Day) {
            fault(LimitField::Timezone, "`timezone` applies only to a `fixed_window` of days, weeks, months or years");
        }
        if algorithm == Algorithm::SlidingLog && self.requests > MAX_LOG_LIMIT {
            let cause = format!(
                "a `sliding_log` keeps an entry for each hit and allows at most {MAX_LOG_LIMIT}; \
                 use `sliding_window` or `token_bucket`"
            );
            fault(LimitField::Requests, &cause);
        }
        if self.burst.is_some() && algorithm != Algorithm::TokenBucket {
            fault(LimitField::Burst, "`burst` needs `algorithm: token_bucket`");
        } else if self.burst == Some(0) {
            fault(LimitField::Burst, "`burst` must be at least 1");
        }
        if self.max_delay.is_some() && algorithm != Algorithm::LeakyBucket {
            fault(LimitField::MaxDelay, "`max_delay` needs `algorithm: leaky_bucket`");
        } else if max_delay.is_none() && algorithm == Algorithm::LeakyBucket {
            let cause = "a `leaky_bucket` needs `max_delay`, the longest that it may hold a call, such as `10ms`";
            fault(LimitField::MaxDelay, cause);
        } else if max_delay > Some(LONGEST_DELAY) {
            fault(LimitField::MaxDelay, "`max_delay` may be at most an hour");
        }
        faults
    }
}
