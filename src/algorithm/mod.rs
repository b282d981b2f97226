//! Pure arithmetic: what a counter holds at a moment, and what a call does to it.
//!
//! Every algorithm comes down to a whole-number *level* (units in use) under a *capacity*. Each has a Rust file
//! that implements [`Counting`], a Lua file beside it that does the same in Redis, and a line below.

mod bucket;
mod counting;
mod fixed_window;
mod registry;
mod sliding_log;
mod sliding_window;

pub use counting::{Counting, KeySuffix, Measure, Receipt};
pub use fixed_window::FixedWindow;

use self::bucket::Bucket;
use self::sliding_log::SlidingLog;
use self::sliding_window::SlidingWindow;
use crate::model::{Algorithm, Limit, MAX_UNITS, Millis};

registry::register! {
    FixedWindow for Algorithm::FixedWindow,
    SlidingWindow for Algorithm::SlidingWindow,
    SlidingLog for Algorithm::SlidingLog,
    Bucket for Algorithm::TokenBucket | Algorithm::LeakyBucket,
}

/// How far replicas' clocks may differ. State outlives its use by this much,
/// and a stamp further ahead than this is taken for a broken clock.
pub const CLOCK_TOLERANCE: Millis = 5_000;

fn add_units(units: u64, more: u64) -> u64 {
    (units + more).min(MAX_UNITS)
}

fn wide_product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

/// Narrows a count or a span, saturating where counts do.
fn narrow(wide: u128) -> u64 {
    wide.min(MAX_UNITS.into()) as u64
}
