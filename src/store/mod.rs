//! Where counters live. A store takes a call's charges and returns a reading for each.

mod key;
pub mod memcached;
pub mod memory;
pub mod redis;
mod remote;
mod tally;

pub use key::{Key, KeyPrefix, KeyStem, Part};
pub use remote::{Backend, Remote, StoreKind};
pub use tally::{OVERFLOW, TallyKeys, TallyMove, tally_value};

use crate::algorithm::{Charge, Reading, Role};

/// A charge, and the counter it is for.
#[derive(Clone, Debug)]
pub struct KeyedCharge {
    pub key: Key,
    pub charge: Charge,
    pub tally: Option<Box<TallyMove>>,
}

impl KeyedCharge {
    /// The charge for a store that decides only part of the call.
    /// Unless that part has all the call's quotas, it cannot know that all are over.
    pub fn seeing_quotas(mut self, all: bool) -> Self {
        if !all && self.charge.role.is_quota() {
            self.charge.role = Role::Watched;
        }
        self
    }
}

/// Why the store gave no answer. The charge may still have been made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// There is no working connection.
    #[error("the store is unreachable")]
    Down,
    /// The deadline or the store timeout came first.
    #[error("the store did not answer in time")]
    Timeout,
    /// Too many calls are already waiting.
    #[error("too many calls are waiting for the store")]
    Overloaded,
    /// The store answered with an error, which the log shows.
    #[error("the store refused the command")]
    Refused,
}

/// A store's answer to one call.
#[derive(Debug)]
pub enum Answer {
    Whole(Vec<Reading>),
    /// Some or all of the charges have no reading.
    Partial(Vec<Option<Reading>>, StoreError),
}
