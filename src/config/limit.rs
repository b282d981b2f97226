//! Checks a rule's `rate_limit` or `rate_limits`.

use std::mem::discriminant;
use std::sync::Arc;

use serde_saphyr::Location;

use super::Defaults;
use super::fault::Report;
use super::scalar::{parse_choice, parse_count, parse_duration, parse_timezone, parse_unit, read};
use super::schema::{Descriptor, RateLimit};
use crate::algorithm::{MAX_LOG_LIMIT, MAX_WINDOW, Terms, Unit, Window};
use crate::clock::Millis;
use crate::rules::{Algorithm, Limit, Method};

/// With the cap on descriptors, this bounds the keys of one EVAL.
const MAX_LIMITS_PER_RULE: usize = 16;

const LONGEST_DELAY: Millis = Unit::Hour.length();

#[derive(Default)]
pub struct Limits {
    pub limits: Vec<Limit>,
    pub unlimited: bool,
    pub replaces: Vec<Arc<str>>,
}

pub fn check_limits(descriptor: &Descriptor, defaults: &Defaults, report: &mut Report) -> Limits {
    let listed = descriptor.rate_limits.as_deref().unwrap_or_default();
    if let (Some(_), Some(first)) = (&descriptor.rate_limit, listed.first()) {
        report.error(first.location, "give either `rate_limit` or `rate_limits`, not both");
    }
    if let Some(extra) = listed.get(MAX_LIMITS_PER_RULE) {
        report.error(extra.location, format!("a rule may have at most {MAX_LIMITS_PER_RULE} limits"));
    }
    let mut found = Limits::default();
    for mapping in descriptor.rate_limit.as_deref().into_iter().chain(listed.iter().take(MAX_LIMITS_PER_RULE)) {
        let (written, at) = (mapping.open(report), mapping.location);
        check_replaces(written, &mut found.replaces, report);
        if written.unlimited == Some(true) {
            found.unlimited = true;
            if let Some(unit) = written.unit.as_ref().filter(|unit| parse_unit(&unit.value).is_ok()) {
                report.error(unit.defined, "an unlimited rule takes no `unit`");
            } else if listed.len() > 1 {
                report.error(at, "`unlimited` cannot stand beside other limits");
            }
        } else if let Some(limit) = check_limit(written, at, defaults, report) {
            let kind = |limit: &Limit| (discriminant(&limit.method), limit.window.length());
            if found.limits.iter().any(|earlier| kind(earlier) == kind(&limit)) {
                report.error(at, "this rule already has a limit with the same algorithm and window length");
            }
            found.limits.push(limit);
        }
    }
    found.limits.shrink_to_fit();
    found
}

fn check_replaces(written: &RateLimit, names: &mut Vec<Arc<str>>, report: &mut Report) {
    for replaced in written.replaces.as_deref().unwrap_or_default() {
        match replaced.open(report).name.as_deref().unwrap_or_default() {
            "" => report.error(replaced.location, "an entry of `replaces` needs a `name`"),
            name if written.name.as_ref().is_some_and(|own| own.value == name) => {
                report.error(replaced.location, format!("the limit {name:?} replaces itself"));
            }
            name => names.push(name.into()),
        }
    }
}

fn check_limit(written: &RateLimit, at: Location, defaults: &Defaults, report: &mut Report) -> Option<Limit> {
    let errors_before = report.errors.len();
    if written.unit.is_none() {
        report
            .error(at, "a limit needs a `unit` (second, minute, hour, day, week, month or year), or `unlimited: true`");
    }
    if written.requests_per_unit.is_none() {
        report.warn(at, "this limit has no `requests_per_unit`, so it refuses every call");
    }
    let requests = read(&written.requests_per_unit, report, parse_count).unwrap_or(0);
    let unit = read(&written.unit, report, parse_unit).unwrap_or(Unit::Second);
    let multiplier = read(&written.unit_multiplier, report, |text| match parse_count(text)? {
        count if (1..=MAX_WINDOW / unit.length()).contains(&count) => Ok(count as u32),
        _ => Err("`unit_multiplier` must be at least 1, and the window at most 10 years".into()),
    });
    let algorithm =
        read(&written.algorithm, report, |text| parse_choice("algorithm", text)).unwrap_or(defaults.algorithm);
    let charging = read(&written.charge, report, |text| parse_choice("charge", text)).or(defaults.charge);
    let timezone = read(&written.timezone, report, parse_timezone);
    let name = check_name(written, report);
    // What follows would only repeat these faults in other words.
    if report.errors.len() > errors_before {
        return None;
    }

    for (field, applies, cause) in [
        (&written.burst, algorithm == Algorithm::TokenBucket, "`burst` needs `algorithm: token_bucket`"),
        (&written.max_delay, algorithm == Algorithm::LeakyBucket, "`max_delay` needs `algorithm: leaky_bucket`"),
        (
            &written.timezone,
            algorithm == Algorithm::FixedWindow && unit >= Unit::Day,
            "`timezone` applies only to a `fixed_window` of days, weeks, months or years",
        ),
    ] {
        if let Some(text) = field.as_ref().filter(|_| !applies) {
            report.error(text.defined, cause);
        }
    }
    let multiplier = multiplier.unwrap_or(1);
    let window = match algorithm {
        Algorithm::FixedWindow => defaults.fixed_window(unit, multiplier, timezone.as_ref()),
        _ => Window { unit, multiplier, calendar: None },
    };
    let method = check_method(algorithm, requests, written, at, defaults, report)?;
    let limit = Limit { requests, window, method, charging, name };
    if let Terms::Bucket(bucket) = limit.terms(0, Millis::MAX)
        && bucket.size < bucket.drained_in(1).0
    {
        report.warn(
            at,
            "time is counted in milliseconds, so this admits less than its rate; let `burst` or `max_delay` cover one",
        );
    }
    Some(limit)
}

fn check_method(
    algorithm: Algorithm,
    requests: u64,
    written: &RateLimit,
    at: Location,
    defaults: &Defaults,
    report: &mut Report,
) -> Option<Method> {
    Some(match algorithm {
        Algorithm::FixedWindow => Method::FixedWindow,
        Algorithm::SlidingWindow => Method::SlidingWindow,
        Algorithm::SlidingLog if requests > MAX_LOG_LIMIT => {
            let cause = format!(
                "a `sliding_log` keeps an entry for each hit and allows at most {MAX_LOG_LIMIT}; use `sliding_window` or `token_bucket`"
            );
            report.error(written.requests_per_unit.as_ref().map_or(at, |text| text.defined), cause);
            return None;
        }
        Algorithm::SlidingLog => Method::SlidingLog,
        Algorithm::TokenBucket => {
            let burst = read(&written.burst, report, |text| match parse_count(text)? {
                0 => Err("`burst` must be at least 1".into()),
                burst => Ok(burst),
            });
            Method::TokenBucket { burst: burst.unwrap_or(requests) }
        }
        Algorithm::LeakyBucket => {
            if written.max_delay.is_none() && defaults.max_delay.is_none() {
                report.error(
                    at,
                    "a `leaky_bucket` needs `max_delay`, the longest that it may hold a call, such as `10ms`",
                );
            }
            let max_delay = read(&written.max_delay, report, parse_duration).or(defaults.max_delay)?.as_millis();
            if max_delay > LONGEST_DELAY.into() {
                report.error(
                    written.max_delay.as_ref().map_or(at, |text| text.defined),
                    "`max_delay` may be at most an hour",
                );
            }
            Method::LeakyBucket { max_delay: max_delay as Millis }
        }
    })
}

/// Envoy copies a name into a quoted part of a header as it is.
fn check_name(written: &RateLimit, report: &mut Report) -> Option<Arc<str>> {
    let name = written.name.as_ref().filter(|name| !name.value.is_empty())?;
    if name.value.contains(char::is_control) {
        report.error(
            name.defined,
            "a limit's `name` goes into a header, so it cannot hold line breaks or control characters",
        );
    }
    Some(name.value.as_str().into())
}
