//! Gives the text of a scalar its meaning.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::fault::{Report, unknown};
use super::schema::Text;
use crate::model::{Choice, MAX_UNITS, Unit};

/// Reads a field that may be absent. A fault is reported, and reads as absent.
pub fn read<T>(field: &Option<Text>, report: &mut Report, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
    let text = field.as_ref()?;
    parse(text.value.trim()).map_err(|cause| report.error(text.defined, cause)).ok()
}

/// A whole number as YAML 1.1 spells it, or as Helm prints a large one (`1e+06`). It saturates.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let plain = text.trim_start_matches('+').replace('_', "");
    let (digits, radix) = match plain.as_bytes() {
        [b'0', b'x', ..] => (&plain[2..], 16),
        [b'0', b'o', ..] => (&plain[2..], 8),
        [b'0', b'b', ..] => (&plain[2..], 2),
        [b'0', ..] => (&plain[..], 8),
        _ => (&plain[..], 10),
    };
    // A point with no exponent may be a thousands separator, as in `1.000`.
    let is_unambiguous = plain.contains(['e', 'E']) || !plain.contains('.') || plain.ends_with(".0");
    let float = || plain.parse().ok().filter(|number: &f64| is_unambiguous && *number >= 0.0 && number.fract() == 0.0);
    let count = u64::from_str_radix(digits, radix).ok().or_else(|| float().map(|number| number as u64));
    count.map(|count| count.min(MAX_UNITS)).ok_or_else(|| format!("expected a whole number of 0 or more, not {text:?}"))
}

pub fn parse_unit(text: &str) -> Result<Unit, String> {
    let unit = Unit::ALL.into_iter().find(|unit| unit.name().eq_ignore_ascii_case(text));
    unit.ok_or_else(|| unknown("unit", text, &Unit::ALL.map(Unit::name)))
}

pub fn parse_choice<T: Choice>(what: &str, text: &str) -> Result<T, String> {
    let choice = T::ALL.iter().find(|choice| choice.name().eq_ignore_ascii_case(text));
    choice.copied().ok_or_else(|| unknown(what, text, &names::<T>()))
}

pub fn names<T: Choice>() -> Vec<&'static str> {
    T::ALL.iter().map(|choice| choice.name()).collect()
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // Lower case, or `1M` would be a month.
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| format!("expected a duration such as `250ms` or `1m30s`, not {text:?}"))
}

pub fn parse_timezone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let names: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let nearest = names.iter().min_by_key(|name| strsim::levenshtein(&name.to_lowercase(), &text.to_lowercase()));
        format!("unknown time zone {text:?}; expected an IANA name such as `{}`", nearest.map_or("UTC", String::as_str))
    })
}
