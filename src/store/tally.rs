//! Names a tally's keys and totals. Like the counters' keys, these are a stored format.

use super::KeyPrefix;
use super::key::digest_text;
use crate::limiter::subject::escape;

/// No escaped value starts like this.
pub const OVERFLOW: &str = "\\overflow";

const LONGEST_VALUE: usize = 512;
const KEPT_OF_LONG_VALUE: usize = 64;

#[derive(Clone, Debug)]
pub struct TallyKeys {
    /// A hash from value to total.
    pub totals: Vec<u8>,
    /// A sorted set of the values whose totals no job has acknowledged, in order of their text.
    pub changed: Vec<u8>,
}

impl TallyKeys {
    /// They have the domain's tag, as do the counters of rules with a tally.
    pub fn new(prefix: &KeyPrefix, domain: &[u8], name: &str) -> Self {
        let key = |part| prefix.reserved(domain, &format!("tally:{name}:{part}"));
        Self { totals: key("totals"), changed: key("changed") }
    }
}

/// The total that moves with a rule's charges. It rides on the last of them.
#[derive(Clone, Debug)]
pub struct TallyMove {
    pub keys: TallyKeys,
    pub value: String,
    pub max_values: u64,
    /// How many charges the rule has. A hit counts only if all are made.
    pub span: usize,
}

/// The name of a total: its entries' values, joined by commas. A long one ends in a digest.
pub fn tally_value<'a>(values: impl Iterator<Item = &'a [u8]>) -> String {
    let mut text = values.map(|value| escape(value, ",")).collect::<Vec<_>>().join(",");
    if text.len() > LONGEST_VALUE {
        let digest = digest_text(text.as_bytes());
        text.truncate(text.floor_char_boundary(KEPT_OF_LONG_VALUE));
        text = format!("{text}\\#{digest}");
    }
    text
}
