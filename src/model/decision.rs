//! What a caller is told.

use std::sync::Arc;
use std::time::Duration;

use super::Unit;
use super::rules::Metadata;

/// The answer to one call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the call may go ahead.
    pub admitted: bool,
    /// One for each descriptor, in order.
    pub statuses: Vec<Status>,
    /// The `message` of the first refusing limit or rule that has one.
    pub message: Option<Arc<str>>,
    /// How long a leaky bucket holds the call.
    pub delay: Duration,
    /// For a refused call, the wait after which it passes.
    pub(crate) wait: Duration,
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
    /// Whether it is a quota, and no member of its group is over.
    pub(crate) quota_group_passes: bool,
    pub(crate) usage: Option<Usage>,
    /// Its rule's, if it passed.
    pub(crate) metadata: Option<Arc<Metadata>>,
}

/// Where the counter that matters most to a descriptor stood before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub level: u64,
    pub capacity: u64,
    pub room: bool,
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
    /// What is left after the call, up to `requests_per_unit`. It is 0 on a refusing limit.
    pub remaining: u64,
    /// On a refusing limit, the wait after which the call would fit. If nothing remains, the wait until one more
    /// unit fits. Otherwise the time until the counter is unused.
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
        (!self.admitted).then(|| Duration::from_secs(whole_seconds(self.wait)))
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
