//! What a caller asks.

use std::time::Duration;

use bytes::Bytes;

use super::{CallError, MAX_UNITS, Unit};

/// Far above what a gateway sends, which is a descriptor for each matching rule.
pub const MAX_DESCRIPTORS: usize = 1_000;
pub const MAX_ENTRIES: usize = 100;

/// One call: everything in it is decided together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Selects the rules.
    pub domain: Bytes,
    /// The things to limit.
    pub descriptors: Vec<Descriptor>,
    /// The cost of each descriptor that has none of its own. Unset, it is 1.
    pub cost: Option<u64>,
    /// How long the caller will wait. The answer comes shortly before.
    pub timeout: Option<Duration>,
}

/// One thing to limit, such as a user on a route.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Descriptor {
    /// Matched against the rules, one level each.
    pub entries: Vec<Entry>,
    /// Replaces the limits of the matching rule.
    pub limit: Option<Override>,
    /// Its own cost, which is recorded even if the call is refused, unless the limit says `charge: admitted`.
    /// A cost of 0 checks without charging.
    pub cost: Option<u64>,
    /// Gives the cost back instead of charging it.
    pub refund: bool,
}

/// A key and its value. Both may hold any bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

/// A fixed window that the caller sets.
#[derive(Clone, Copy, Debug)]
pub struct Override {
    /// The units allowed in each window.
    pub requests_per_unit: u64,
    /// The window's unit.
    pub unit: Unit,
    /// How many units the window lasts.
    pub unit_multiplier: u32,
}

impl Request {
    /// A call of cost 1 with no timeout.
    pub fn new(domain: impl AsRef<[u8]>, descriptors: impl IntoIterator<Item = Descriptor>) -> Self {
        let domain = Bytes::copy_from_slice(domain.as_ref());
        Self { domain, descriptors: descriptors.into_iter().collect(), cost: None, timeout: None }
    }

    pub(crate) fn validate(&self) -> Result<(), CallError> {
        if self.domain.is_empty() {
            return Err(CallError::Invalid("the domain is empty"));
        }
        if self.descriptors.is_empty() {
            return Err(CallError::Invalid("there are no descriptors"));
        }
        check_descriptor_count(self.descriptors.len())?;
        self.descriptors.iter().try_for_each(|descriptor| check_entry_count(descriptor.entries.len()))
    }

    pub(crate) fn cost_of(&self, descriptor: &Descriptor) -> u64 {
        descriptor.cost.or(self.cost).unwrap_or(1).min(MAX_UNITS)
    }

    /// Whether the cost may be a report of work already done, such as LLM tokens.
    /// Envoy sends those after the response, in calls that nothing marks.
    pub(crate) fn may_be_a_report(&self, descriptor: &Descriptor) -> bool {
        descriptor.cost.is_some() || self.cost_of(descriptor) > 1
    }

    /// How long Weir may take. The rest is for the answer's way back, since a late one is a free pass.
    pub(crate) fn time_allowed(&self) -> Option<Duration> {
        let timeout = self.timeout?;
        let margin = (timeout / 10).max(Duration::from_millis(2));
        Some(timeout.saturating_sub(margin))
    }
}

pub fn check_descriptor_count(count: usize) -> Result<(), CallError> {
    if count > MAX_DESCRIPTORS { Err(CallError::Invalid("a call may have at most 1000 descriptors")) } else { Ok(()) }
}

pub fn check_entry_count(count: usize) -> Result<(), CallError> {
    if count > MAX_ENTRIES { Err(CallError::Invalid("a descriptor may have at most 100 entries")) } else { Ok(()) }
}

impl Descriptor {
    /// A descriptor of these keys and values, in order.
    pub fn new<K: AsRef<[u8]>, V: AsRef<[u8]>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        let entry = |(key, value): (K, V)| Entry {
            key: Bytes::copy_from_slice(key.as_ref()),
            value: Bytes::copy_from_slice(value.as_ref()),
        };
        Self { entries: entries.into_iter().map(entry).collect(), limit: None, cost: None, refund: false }
    }

    /// Sets this descriptor's own cost.
    pub fn with_cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }
}
