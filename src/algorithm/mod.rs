//! Pure arithmetic: what a counter holds at a moment, and what a call does to it.
//!
//! Every algorithm comes down to a whole-number *level* (units in use) under a
//! *capacity*. `store/redis/lua/` mirrors the deciding half of this folder.

mod bucket;
mod charge;
mod counter;
mod decide;
mod reading;
mod sliding_log;
mod sliding_window;
mod window;

pub use bucket::{Bucket, BucketTerms};
pub use charge::{Charge, Operation, Role, Terms, admits};
pub use counter::Counter;
pub use decide::decide;
pub use reading::{Reading, Snapshot, Tallied};
pub use sliding_log::{LogSummary, MAX_LOG_LIMIT};
pub use sliding_window::SlidingWindow;
pub use window::{Unit, Window};

use crate::clock::Millis;

/// Limits, costs and counts saturate here, because Lua's numbers are exact no further.
pub const MAX_UNITS: u64 = 1 << 53;

/// How far replicas' clocks may differ. State outlives its use by this much,
/// and a stamp further ahead than this is taken for a broken clock.
pub const CLOCK_TOLERANCE: Millis = 5_000;

/// Ten years. The script's long multiplication needs windows below 2^39 ms.
pub const MAX_WINDOW: Millis = 3_650 * 86_400_000;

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
