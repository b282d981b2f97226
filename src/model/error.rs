//! Why a call got no decision.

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
