//! What a caller is told.

use std::sync::Arc;
use std::time::Duration;

use super::report::Usage;
use crate::algorithm::Unit;
use crate::rules::Metadata;
use crate::store::StoreError;

/// The answer to one call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the call may go ahead.
    pub admitted: bool,
    /// One for each descriptor, in order.
    pub statuses: Vec<Status>,
    /// The `message` of the first refusing rule that has one.
    pub message: Option<Arc<str>>,
    /// How long a leaky bucket holds the call.
    pub delay: Duration,
    /// How long limits that a refused call's recorded cost has filled would refuse it again.
    pub(crate) filled_for: Duration,
}

/// The answer for one descriptor.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it is over one of its limits. A rule in shadow mode never is.
    pub over_limit: bool,
    /// Whether its rule is `unlimited`.
    pub unlimited: bool,
    /// The refusing limit with the longest wait, else the one with least remaining.
    pub limit: Option<LimitStatus>,
    /// The total of its rule's `tally`, if it has one.
    pub tally: Option<Box<TallyStatus>>,
    pub(crate) quota: bool,
    pub(crate) usage: Option<Usage>,
    /// Its rule's, if it passed.
    pub(crate) metadata: Option<Arc<Metadata>>,
}

/// One limit, and where its counter stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitStatus {
    /// The units allowed in each window.
    pub requests_per_unit: u64,
    /// The window's unit.
    pub unit: Unit,
    /// How many units the window lasts.
    pub unit_multiplier: u32,
    /// The limit's `name`.
    pub name: Option<Arc<str>>,
    /// What is left after the call, and 0 on a refusing limit.
    pub remaining: u64,
    /// On a refusing limit, the wait after which the call would fit. Otherwise the time until the counter is unused.
    pub reset: Duration,
}

/// One total of a tally, after a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TallyStatus {
    /// The tally's name.
    pub name: Arc<str>,
    /// The name of the total: the values of the tally's `by` keys, or `\overflow`.
    pub value: String,
    /// Whether this hit, or refund, moved the total.
    pub counted: bool,
    /// Unknown if Redis was not asked, or did not answer.
    pub total: Option<u64>,
}

impl LimitStatus {
    /// Rounded up, since Envoy drops fractions and a caller who comes back early is refused again.
    pub(crate) fn reset_seconds(&self) -> u64 {
        whole_seconds(self.reset)
    }
}

impl Decision {
    /// For a refused call, the whole seconds after which it would be admitted, if nobody else charges.
    pub fn retry_after(&self) -> Option<Duration> {
        let refusing = self.statuses.iter().filter(|status| status.over_limit && !self.admitted);
        let longest = refusing.filter_map(|status| Some(status.limit.as_ref()?.reset)).max()?;
        Some(Duration::from_secs(whole_seconds(longest.max(self.filled_for))))
    }

    /// The limit of the last descriptor that refuses by itself, else the first with least remaining.
    pub(crate) fn tightest(&self) -> Option<&LimitStatus> {
        let refusing = self.statuses.iter().rfind(|status| status.over_limit && !status.quota);
        let limits = || self.statuses.iter().filter_map(|status| status.limit.as_ref());
        refusing.and_then(|status| status.limit.as_ref()).or_else(|| limits().min_by_key(|limit| limit.remaining))
    }
}

fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs() + u64::from(wait.subsec_nanos() > 0)
}

/// Why a call got no decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The request is malformed. Nothing was charged.
    #[error("{0}")]
    Invalid(&'static str),
    /// No rules have been set yet.
    #[error("no limits are loaded yet")]
    NoRules,
    /// The store gave no answer, and a rule's `on_store_failure` is `error`.
    #[error(transparent)]
    Store(#[from] StoreError),
}
