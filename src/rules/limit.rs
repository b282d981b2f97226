//! One limit of a rule.

use std::sync::Arc;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{BucketTerms, Operation, Terms, Window};
use crate::clock::Millis;

/// How a limit counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize, JsonSchema)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// N per window, with windows aligned to the epoch or the calendar.
    #[default]
    FixedWindow,
    /// This window's count plus the share of the last one still in view.
    SlidingWindow,
    /// Exactly N in any span of the window's length.
    SlidingLog,
    /// Refills smoothly, and holds up to `burst`.
    TokenBucket,
    /// Spaces calls evenly, holding an early one for up to `max_delay`.
    LeakyBucket,
}

/// Which calls a limit charges, whatever their cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Charging {
    /// Only admitted calls.
    Admitted,
    /// Refused calls too.
    Always,
}

/// An algorithm with its own settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    FixedWindow,
    SlidingWindow,
    SlidingLog,
    TokenBucket { burst: u64 },
    LeakyBucket { max_delay: Millis },
}

impl Method {
    pub fn algorithm(self) -> Algorithm {
        match self {
            Self::FixedWindow => Algorithm::FixedWindow,
            Self::SlidingWindow => Algorithm::SlidingWindow,
            Self::SlidingLog => Algorithm::SlidingLog,
            Self::TokenBucket { .. } => Algorithm::TokenBucket,
            Self::LeakyBucket { .. } => Algorithm::LeakyBucket,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::FixedWindow => "fixed_window",
            Self::SlidingWindow => "sliding_window",
            Self::SlidingLog => "sliding_log",
            Self::TokenBucket { .. } => "token_bucket",
            Self::LeakyBucket { .. } => "leaky_bucket",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub requests: u64,
    pub window: Window,
    pub method: Method,
    /// Unset, the cost decides.
    pub charging: Option<Charging>,
    pub name: Option<Arc<str>>,
}

impl Limit {
    /// `patience` is how long the call can be held.
    pub fn terms(&self, now: Millis, patience: Millis) -> Terms {
        let (limit, window) = (self.requests, self.window.length());
        match self.method {
            Method::FixedWindow => Terms::FixedWindow { limit, end: self.window.end(now) },
            Method::SlidingWindow => Terms::SlidingWindow { limit, window },
            Method::SlidingLog => Terms::SlidingLog { limit, window },
            Method::TokenBucket { burst } => Terms::Bucket(BucketTerms::token(limit, window, burst)),
            Method::LeakyBucket { max_delay } => Terms::Bucket(BucketTerms::leaky(limit, window, max_delay, patience)),
        }
    }

    /// A cost above 1 is recorded by default, because Envoy reports
    /// costs that are known only after the response in calls that nothing marks.
    pub fn operation(&self, cost: u64) -> Operation {
        match self.charging {
            Some(Charging::Always) => Operation::Always,
            None if cost > 1 => Operation::Always,
            _ => Operation::IfAdmitted,
        }
    }

    /// Envoy also refunds refused requests, which by default paid nothing at a cost of 1.
    pub fn ignores_refund(&self, cost: u64) -> bool {
        cost == 1 && self.charging.is_none()
    }
}
