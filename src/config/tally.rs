//! Checks a rule's `tally`.

use std::sync::Arc;

use hashbrown::HashMap;

use super::fault::{Report, unknown};
use super::mapping::Mapping;
use super::scalar::{parse_count, read};
use super::schema;
use crate::model::rules::Tally;

const DEFAULT_MAX_VALUES: u64 = 1_000_000;

/// `path` holds the keys of the rule and those above it. Rules that name the same tally share it.
pub fn check_tally(
    mapping: &Mapping<schema::Tally>,
    path: &[&str],
    known: &mut HashMap<Arc<str>, Arc<Tally>>,
    report: &mut Report,
) -> Option<Arc<Tally>> {
    let written = mapping.open_strictly(report);
    if written.name.is_none() {
        report.error(mapping.location, "a tally needs a `name`");
    }
    let name: Arc<str> = read(&written.name, report, |text| {
        let is_plain = (1..=64).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if is_plain {
            Ok(text.into())
        } else {
            Err("a tally's `name` is up to 64 letters, digits, `_`, `-` and `.`".into())
        }
    })?;
    let by = written.by.as_deref().unwrap_or_default();
    for key in by.iter().filter(|key| !path.contains(&&*key.value)) {
        report.error(
            key.defined,
            format!("`by` takes the keys of this rule and those above it: {}", unknown("key", &key.value, path)),
        );
    }
    let max_values = read(&written.max_values, report, parse_count).unwrap_or(DEFAULT_MAX_VALUES);
    let tally = Tally { name: name.clone(), by: by.iter().map(|key| key.value.clone()).collect(), max_values };
    let shared = known.entry(name.clone()).or_insert_with(|| Arc::new(tally.clone()));
    if **shared != tally {
        report.error(
            mapping.location,
            format!("another rule has the tally {name:?} with a different `by` or `max_values`"),
        );
    }
    Some(shared.clone())
}
