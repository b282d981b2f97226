//! Changes to one subject's limits that an operator makes without editing a file.
//!
//! Calls read them from a table in memory. With Redis, `sync` keeps that table equal to the stored set.

mod sync;
mod table;

use std::borrow::Cow;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sync::Keeper;
pub use table::Table;

use crate::algorithm::{MAX_LOG_LIMIT, MAX_UNITS, MAX_WINDOW, Unit};
use crate::clock::Millis;
use crate::config::Defaults;
use crate::limiter::Override;
use crate::limiter::subject::{Subject, escape, write_entries};
use crate::rules::{Algorithm, Limit, Method};

const MAX_LIMITS: usize = 16;
const MAX_TEXT_BYTES: usize = 4_096;

/// One subject's exception. This is also how it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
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
    pub fn normalize(&mut self) -> Result<Subject, String> {
        let subject = Subject::parse(&self.domain, &self.descriptor)?;
        (self.domain, self.descriptor) = (escape(&subject.domain, ""), write_entries(&subject.entries));
        let is_valid =
            |limit: &NewLimit| (1..=MAX_WINDOW / limit.unit.length()).contains(&limit.unit_multiplier.into());
        if (self.action == Action::Limit) == self.limits.is_empty() {
            Err("the action `limit` needs `limits`, and the others take none".into())
        } else if self.limits.len() > MAX_LIMITS || !self.limits.iter().all(is_valid) {
            Err(format!("an exception may have {MAX_LIMITS} limits, each with a window from 1 second to 10 years"))
        } else if self
            .limits
            .iter()
            .enumerate()
            .any(|(at, limit)| self.limits[..at].iter().any(|other| limit.overlaps(other)))
        {
            Err("two of the limits have the same window".into())
        } else if [&self.domain, &self.descriptor, &self.note].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
            Err(format!("the domain, descriptor and note may each be {MAX_TEXT_BYTES} bytes"))
        } else {
            Ok(subject)
        }
    }

    pub fn is_live(&self, now: Millis) -> bool {
        self.expires_at.is_none_or(|expiry| expiry.as_millisecond() > now as i64)
    }

    /// The subject's limits under this exception, given those that it would have without.
    pub fn resize<'r>(&self, usual: &'r [Limit], defaults: &Defaults) -> Vec<Cow<'r, Limit>> {
        let mut limits: Vec<_> = usual.iter().map(Cow::Borrowed).collect();
        for new in &self.limits {
            if !limits.iter().any(|limit| new.is_for(limit)) {
                let NewLimit { requests_per_unit, unit, unit_multiplier, .. } = *new;
                limits.push(Cow::Owned(defaults.fixed_limit(Override { requests_per_unit, unit, unit_multiplier })));
            }
            limits.iter_mut().filter(|limit| new.is_for(limit)).for_each(|limit| new.apply(limit.to_mut()));
        }
        limits
    }
}

impl NewLimit {
    pub fn is_for(&self, limit: &Limit) -> bool {
        limit.window.length() == self.length()
            && self.algorithm.is_none_or(|algorithm| algorithm == limit.method.algorithm())
    }

    fn length(&self) -> Millis {
        self.unit.length() * Millis::from(self.unit_multiplier)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.length() == other.length() && self.algorithm.zip(other.algorithm).is_none_or(|(own, other)| own == other)
    }

    /// A bucket's burst keeps its proportion to the rate.
    fn apply(&self, limit: &mut Limit) {
        let requests =
            self.requests_per_unit.min(if limit.method == Method::SlidingLog { MAX_LOG_LIMIT } else { MAX_UNITS });
        if let Method::TokenBucket { burst } = &mut limit.method {
            let scaled = (u128::from(*burst) * u128::from(requests)).checked_div(limit.requests.into());
            *burst = scaled.map_or(requests, |scaled| scaled.clamp(1, MAX_UNITS.into()) as u64);
        }
        limit.requests = requests;
    }
}
