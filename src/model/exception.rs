//! A change to one subject's limits that an operator makes without editing a file.

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::subject::{escape, write_entries};
use super::{Algorithm, Defaults, Limit, MAX_LIMITS_PER_RULE, Millis, Override, Subject, Unit};

const MAX_TEXT_BYTES: usize = 4_096;

/// One subject's exception. This is also how it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the API's description is made from the comments")]
pub struct Exception {
    pub domain: String,
    /// Such as `user=42,path=/x`.
    pub descriptor: String,
    pub action: Action,
    /// For the action `limit`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<NewLimit>,
    /// Without it, the exception lasts until it is removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub expires_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Raises or lowers limits.
    Limit,
    /// Refuses every call.
    Block,
    /// Admits every call, uncounted.
    Exempt,
}

/// A new size for the rule's limit with this window. If the rule has none, it is a further fixed window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLimit {
    pub requests_per_unit: u64,
    pub unit: Unit,
    #[serde(default = "one")]
    pub unit_multiplier: u32,
    /// Needed only to pick one of several limits with the same window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub algorithm: Option<Algorithm>,
}

fn one() -> u32 {
    1
}

impl Exception {
    /// Checks it, and spells its subject in the one way that it is stored under.
    pub(crate) fn normalize(&mut self) -> Result<Subject, String> {
        let subject = Subject::parse(&self.domain, &self.descriptor)?;
        self.domain = escape(&subject.domain, "");
        self.descriptor = write_entries(&subject.entries);
        self.check_limits()?;
        if [&self.domain, &self.descriptor, &self.note].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
            return Err(format!("the domain, descriptor and note may each be {MAX_TEXT_BYTES} bytes"));
        }
        Ok(subject)
    }

    fn check_limits(&self) -> Result<(), String> {
        if (self.action == Action::Limit) == self.limits.is_empty() {
            return Err("the action `limit` needs `limits`, and the others take none".into());
        }
        let has_valid_window = |limit: &NewLimit| limit.unit.allows_multiplier(limit.unit_multiplier.into());
        if self.limits.len() > MAX_LIMITS_PER_RULE || !self.limits.iter().all(has_valid_window) {
            return Err(format!(
                "an exception may have {MAX_LIMITS_PER_RULE} limits, each with a window from 1 second to 10 years"
            ));
        }
        for (index, limit) in self.limits.iter().enumerate() {
            if self.limits[..index].iter().any(|earlier| earlier.overlaps(limit)) {
                return Err("two of the limits have the same window".into());
            }
        }
        Ok(())
    }

    pub(crate) fn expiry(&self) -> Option<Millis> {
        self.expires_at.map(|expiry| expiry.as_millisecond().max(0) as Millis)
    }

    pub(crate) fn is_live(&self, now: Millis) -> bool {
        self.expiry().is_none_or(|expiry| expiry > now)
    }

    /// Changes the limits that it names, and appends those that are new. Returns whether it changed any.
    pub(crate) fn apply(&self, limits: &mut Vec<Cow<'_, Limit>>, defaults: &Defaults) -> bool {
        let usual = limits.len();
        let mut resized_any = false;
        for new in &self.limits {
            let mut resized = false;
            // A limit that is being tried out beside an enforced one stays as it is.
            let has_enforced = limits[..usual].iter().any(|limit| new.is_for(limit) && !limit.shadow);
            for limit in limits[..usual].iter_mut().filter(|limit| new.is_for(limit) && limit.shadow != has_enforced) {
                limit.to_mut().resize(new.requests_per_unit);
                resized = true;
            }
            if !resized && !limits[usual..].iter().any(|added| added.window.length() == new.length()) {
                limits.push(Cow::Owned(defaults.fixed_limit(new.rate())));
            }
            resized_any |= resized;
        }
        resized_any
    }
}

impl NewLimit {
    pub fn is_for(&self, limit: &Limit) -> bool {
        limit.window.length() == self.length() && self.algorithm.is_none_or(|algorithm| algorithm == limit.algorithm)
    }

    fn rate(&self) -> Override {
        Override { requests_per_unit: self.requests_per_unit, unit: self.unit, unit_multiplier: self.unit_multiplier }
    }

    fn length(&self) -> Millis {
        self.unit.length() * Millis::from(self.unit_multiplier)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let algorithms = self.algorithm.zip(other.algorithm);
        self.length() == other.length() && algorithms.is_none_or(|(own, other)| own == other)
    }
}
