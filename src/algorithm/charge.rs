//! What a call asks of one counter, and how the answers add up to a verdict.

use serde::Serialize;

use super::BucketTerms;
use crate::clock::Millis;

/// What a counter is measured against. It travels with each call and is never
/// stored, so a changed limit applies at once and keeps the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    FixedWindow { limit: u64, end: Millis },
    SlidingWindow { limit: u64, window: Millis },
    SlidingLog { limit: u64, window: Millis },
    Bucket(BucketTerms),
}

impl Terms {
    /// Whether these are the other's terms, but perhaps for a call that can wait less long.
    pub fn is_at_most(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bucket(own), Self::Bucket(other)) => {
                own.patience <= other.patience && *own == BucketTerms { patience: own.patience, ..*other }
            }
            _ => self == other,
        }
    }

    /// The free units that a call of this cost needs. A check needs one, and so
    /// does a turn in a leaky bucket, where the cost delays only the calls behind.
    pub fn room_needed(&self, cost: u64) -> u64 {
        match self {
            Self::Bucket(BucketTerms { patience: Some(_), .. }) => 1,
            _ => cost.max(1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Charge only if the whole call is admitted and this counter has room.
    IfAdmitted,
    /// Charge whatever the verdict, even past the limit.
    Always,
    Refund,
}

/// How a counter without room bears on the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It refuses the call.
    Enforced,
    /// The first limit of a quota descriptor. The call is refused if every such descriptor is over.
    Quota,
    /// A further limit of the quota descriptor before it.
    SameQuota,
    /// It refuses nothing.
    Watched,
}

impl Role {
    pub fn is_quota(self) -> bool {
        matches!(self, Self::Quota | Self::SameQuota)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    pub terms: Terms,
    pub operation: Operation,
    pub role: Role,
    pub cost: u64,
    /// The free units that the whole call needs on this counter, which it may name several times.
    pub demand: u64,
    /// Whether the call names this counter more than once.
    pub repeated: bool,
}

impl Charge {
    /// Whether the counter must change even if the call is refused.
    pub fn is_unconditional(&self) -> bool {
        self.operation != Operation::IfAdmitted && self.cost > 0
    }
}

/// The verdict, from each charge's role and whether its counter had room.
pub fn admits(charges: impl IntoIterator<Item = (Role, bool)>) -> bool {
    let (mut quotas, mut quotas_over, mut this_quota_over) = (0, 0, false);
    for (role, room) in charges {
        match role {
            Role::Enforced if !room => return false,
            Role::Quota => (quotas, this_quota_over) = (quotas + 1, false),
            _ => {}
        }
        if role.is_quota() && !room && !this_quota_over {
            (quotas_over, this_quota_over) = (quotas_over + 1, true);
        }
    }
    quotas == 0 || quotas_over < quotas
}
