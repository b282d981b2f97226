//! What a call asks of a tally. Like the counters' keys, the names here are a stored format.

use std::ops::Range;

use super::key::digest_text;
use super::{Key, KeyPrefix, Operation};
use crate::model::Entry;
use crate::model::rules::Tally;
use crate::model::subject::escape;

/// No escaped value starts like this.
pub const OVERFLOW: &str = "\\overflow";

const LONGEST_VALUE: usize = 512;
const KEPT_OF_LONG_VALUE: usize = 64;

#[derive(Clone, Debug)]
pub struct TallyKeys {
    /// A hash from value to total.
    pub totals: Key,
    /// A sorted set of the values whose totals no job has acknowledged, in order of their text.
    pub changed: Key,
}

impl TallyKeys {
    /// They have the domain's tag, as do the counters of rules with a tally.
    pub fn new(prefix: &KeyPrefix, domain: &[u8], name: &str) -> Self {
        let key = |ending| prefix.reserved(domain, &["tally:", name, ending]);
        Self { totals: key(":totals"), changed: key(":changed") }
    }
}

/// A change to one total.
#[derive(Clone, Debug)]
pub struct TallyMove {
    pub keys: TallyKeys,
    /// The name of the total.
    pub value: String,
    pub max_values: u64,
    pub operation: Operation,
    pub cost: u64,
    /// Indices into the bill's charges. A hit counts only if all are made, and a refund as far as one goes.
    /// With none, as for an exempt subject, the operation alone decides.
    pub follows: Range<usize>,
}

impl TallyMove {
    /// One that only reads the total of these entries.
    pub(super) fn new(prefix: &KeyPrefix, domain: &[u8], tally: &Tally, entries: &[Entry]) -> Self {
        let named = tally.by.iter().filter_map(|key| entries.iter().find(|entry| entry.key == key.as_bytes()));
        Self {
            keys: TallyKeys::new(prefix, domain, &tally.name),
            value: total_name(named),
            max_values: tally.max_values,
            operation: Operation::IfAdmitted,
            cost: 0,
            follows: 0..0,
        }
    }

    /// Whether the total must change even if the call is refused.
    pub fn is_unconditional(&self) -> bool {
        self.operation != Operation::IfAdmitted && self.cost > 0
    }
}

/// The entries' values, joined by commas. A long one ends in a digest.
fn total_name<'a>(entries: impl Iterator<Item = &'a Entry>) -> String {
    let mut text = entries.map(|entry| escape(&entry.value, ",")).collect::<Vec<_>>().join(",");
    if text.len() > LONGEST_VALUE {
        let digest = digest_text(text.as_bytes());
        text.truncate(text.floor_char_boundary(KEPT_OF_LONG_VALUE));
        text = format!("{text}\\#{digest}");
    }
    text
}
