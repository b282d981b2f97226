//! Checks a rule's `rate_limit` or `rate_limits`.

use std::sync::Arc;

use super::fault::Report;
use super::located::Location;
use super::mapping::{Mapping, no_effect};
use super::scalar::{parse_choice, parse_count, parse_duration, parse_timezone, parse_unit, read};
use super::schema::{Descriptor, RateLimit, Text};
use crate::algorithm::Terms;
use crate::model::rules::Rule;
use crate::model::{Defaults, Limit, LimitBuilder, LimitFault, LimitField, MAX_LIMITS_PER_RULE, Millis, Unit};

/// Under which key a limit stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Written {
    /// Under `rate_limit`, where envoyproxy/ratelimit's files must load and mean what they did.
    Alone,
    InList,
}

pub fn add_limits(descriptor: &Descriptor, rule: &mut Rule, defaults: &Defaults, report: &mut Report) {
    let listed = descriptor.rate_limits.as_deref().unwrap_or_default();
    if let (Some(_), Some(first)) = (&descriptor.rate_limit, listed.first()) {
        report.error(first.location, "give either `rate_limit` or `rate_limits`, not both");
    }
    if let Some(extra) = listed.get(MAX_LIMITS_PER_RULE) {
        report.error(extra.location, format!("a rule may have at most {MAX_LIMITS_PER_RULE} limits"));
    }
    let alone = descriptor.rate_limit.as_deref().map(|mapping| (mapping, Written::Alone));
    let in_list = listed.iter().take(MAX_LIMITS_PER_RULE).map(|mapping| (mapping, Written::InList));
    for (mapping, place) in alone.into_iter().chain(in_list) {
        let at = mapping.location;
        let written = open(mapping, place, report);
        add_replaces(written, place, &mut rule.replaces, report);
        if written.unlimited == Some(true) {
            rule.unlimited = true;
            check_unlimited(written, place, at, report);
            if listed.len() > 1 {
                report.error(at, "`unlimited` cannot stand beside other limits");
            }
        } else if let Some(limit) = check_limit(written, place, at, defaults, report)
            && let Err(cause) = rule.add_limit(limit)
        {
            report.error(at, cause);
        }
    }
}

fn open<'a, T>(mapping: &'a Mapping<T>, place: Written, report: &mut Report) -> &'a T {
    match place {
        Written::Alone => mapping.open(report),
        Written::InList => mapping.open_strictly(report),
    }
}

fn add_replaces(written: &RateLimit, place: Written, names: &mut Vec<Arc<str>>, report: &mut Report) {
    for replaced in written.replaces.as_deref().unwrap_or_default() {
        match open(replaced, place, report).name.as_deref().unwrap_or_default() {
            "" => report.error(replaced.location, "an entry of `replaces` needs a `name`"),
            name if written.name.as_ref().is_some_and(|own| *own.value == *name) => {
                report.error(replaced.location, format!("the limit {name:?} replaces itself"));
            }
            _ if place == Written::InList && is_shadow(written) => {
                report.error(replaced.location, "a shadow limit changes no verdict, so it cannot replace a limit");
            }
            name => names.push(name.into()),
        }
    }
}

fn is_shadow(written: &RateLimit) -> bool {
    written.shadow_mode.as_ref().is_some_and(|flag| flag.value)
}

fn check_unlimited(written: &RateLimit, place: Written, at: Location, report: &mut Report) {
    if let Some(unit) = written.unit.as_ref().filter(|unit| parse_unit(&unit.value).is_ok()) {
        report.error(unit.defined, "an unlimited rule takes no `unit`");
    }
    if place == Written::Alone {
        report_keys_of_the_rule(written, report);
    } else if is_shadow(written) || written.message.is_some() {
        report.error(at, "an unlimited rule refuses nothing, so it takes no `shadow_mode` or `message`");
    }
}

/// Under `rate_limit`, these two belong one level up.
fn report_keys_of_the_rule(written: &RateLimit, report: &mut Report) {
    if let Some(flag) = &written.shadow_mode {
        report.warn(flag.defined, no_effect("shadow_mode"));
    }
    if let Some(text) = &written.message {
        report.error(text.defined, "`message` belongs beside `rate_limit`, or on an item of `rate_limits`");
    }
}

fn check_limit(
    written: &RateLimit,
    place: Written,
    at: Location,
    defaults: &Defaults,
    report: &mut Report,
) -> Option<Limit> {
    let errors_before = report.errors.len();
    if written.unit.is_none() {
        let cause = "a limit needs a `unit` (second, minute, hour, day, week, month or year), or `unlimited: true`";
        report.error(at, cause);
    }
    if written.requests_per_unit.is_none() {
        report.warn(at, "this limit has no `requests_per_unit`, so it refuses every call");
    }
    if place == Written::Alone {
        report_keys_of_the_rule(written, report);
    }
    let builder = LimitBuilder {
        requests: read(&written.requests_per_unit, report, parse_count).unwrap_or(0),
        unit: read(&written.unit, report, parse_unit).unwrap_or(Unit::Second),
        multiplier: read(&written.unit_multiplier, report, parse_count).unwrap_or(1),
        algorithm: read(&written.algorithm, report, |text| parse_choice("algorithm", text)),
        burst: read(&written.burst, report, parse_count),
        max_delay: read(&written.max_delay, report, parse_duration),
        timezone: read(&written.timezone, report, parse_timezone),
        charging: read(&written.charge, report, |text| parse_choice("charge", text)),
        name: unless_empty(&written.name),
        message: unless_empty(&written.message),
        shadow: place == Written::InList && is_shadow(written),
    };
    // What follows would only repeat these faults in other words.
    if report.errors.len() > errors_before {
        return None;
    }
    let report_all = |faults: Vec<LimitFault>| {
        for LimitFault { field, cause } in faults {
            report.error(text_of(written, field).map_or(at, |text| text.defined), cause);
        }
    };
    let limit = builder.build(defaults).map_err(report_all).ok()?;
    if matches!(Terms::new(&limit, 0, Millis::MAX), Terms::Bucket(bucket) if bucket.is_too_small()) {
        let cause =
            "time is counted in milliseconds, so this admits less than its rate; let `burst` or `max_delay` cover one";
        report.warn(at, cause);
    }
    Some(limit)
}

fn unless_empty(text: &Option<Text>) -> Option<Arc<str>> {
    text.as_ref().filter(|text| !text.value.is_empty()).map(|text| Arc::from(&*text.value))
}

fn text_of(written: &RateLimit, field: LimitField) -> Option<&Text> {
    let text = match field {
        LimitField::Requests => &written.requests_per_unit,
        LimitField::Multiplier => &written.unit_multiplier,
        LimitField::Burst => &written.burst,
        LimitField::MaxDelay => &written.max_delay,
        LimitField::Timezone => &written.timezone,
        LimitField::Name => &written.name,
    };
    text.as_ref()
}
