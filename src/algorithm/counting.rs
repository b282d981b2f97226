//! What every algorithm provides.

use std::fmt::Debug;

use crate::model::{Limit, Millis};

/// Where a counter stands, in whole units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measure {
    /// The units in use.
    pub level: u64,
    pub capacity: u64,
}

impl Measure {
    pub fn remaining(self) -> u64 {
        self.capacity.saturating_sub(self.level)
    }
}

/// What an undo must know of the charge that it takes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// The counter's time at the charge.
    pub charged_at: Millis,
    /// For a bucket, all the units ever charged, up to and with this charge.
    pub charged_total: u64,
}

/// How a counter's key ends.
pub enum KeySuffix {
    /// A key for each window, which ends at this moment.
    WindowEnd(Millis),
    /// One key for as long as the counter is used.
    Letters(&'static str),
}

/// An algorithm, as the *terms* that one call measures a counter against. Terms travel with each
/// call and are never stored, so a changed limit applies at once and keeps the count.
pub trait Counting: Copy + Eq {
    /// All that a store keeps of a counter.
    type State: Default;
    /// As much of the state as a status needs. It is small, since one comes back for every charge.
    type Snapshot: Copy + Debug;

    /// The same arithmetic for Redis. `store/redis/script.rs` describes its sections.
    const LUA: &str;

    /// Roughly the work that one charge makes for Redis, in fixed windows.
    const WEIGHT: usize;

    /// `patience` is how long the call can be held.
    fn new(limit: &Limit, now: Millis, patience: Millis) -> Self;

    fn key_suffix(&self) -> KeySuffix;

    /// The free units that a call of this cost needs. A check needs one.
    fn room_needed(&self, cost: u64) -> u64 {
        cost.max(1)
    }

    /// Whether a call that has no room under the other terms has none under these either.
    fn is_at_most(&self, other: &Self) -> bool {
        self == other
    }

    // What a call does to a counter.

    fn measure(&self, state: &Self::State, now: Millis) -> Measure;

    fn charge(&self, state: &mut Self::State, now: Millis, cost: u64);

    fn refund(&self, state: &mut Self::State, now: Millis, cost: u64);

    /// The latest time that the counter has seen, if it keeps one.
    fn stamp(&self, state: &Self::State) -> Option<Millis>;

    /// Takes state that a clock far ahead wrote as written now.
    fn rewind(&self, state: &mut Self::State, now: Millis);

    /// A moment from which the state means nothing, whatever the limit becomes.
    fn end(&self, state: &Self::State) -> Millis;

    fn heap_bytes(_: &Self::State) -> usize {
        0
    }

    /// `demand` is the free units that the whole call needs on this counter.
    fn snapshot(&self, state: &Self::State, now: Millis, demand: u64) -> Self::Snapshot;

    // What a status says of a counter.

    fn read(&self, snapshot: &Self::Snapshot, now: Millis) -> Measure;

    fn unused_at(&self, snapshot: &Self::Snapshot, now: Millis) -> Millis;

    /// For units that do not fit now, the first moment at which they do, if they ever do.
    fn fits_at(&self, snapshot: &Self::Snapshot, demand: u64) -> Option<Millis>;

    /// When to tell a call that can never fit to come back.
    fn retry_at(&self, now: Millis) -> Millis;

    /// How long to hold a call that has just been charged.
    fn delay(&self, _: &Self::Snapshot, _cost: u64) -> Millis {
        0
    }

    fn receipt(&self, snapshot: &Self::Snapshot, now: Millis) -> Receipt;

    /// Shows the counter without units that were just charged and are being undone.
    fn deduct(&self, snapshot: &mut Self::Snapshot, units: u64);

    // What goes to the script, and what comes back.

    /// In the order of the `--#terms` line of the Lua file.
    fn write_terms(&self, demand: u64, write: &mut impl FnMut(u64));

    /// In the order of the `report` section of the Lua file.
    fn read_snapshot(&self, demand: u64, next: &mut impl FnMut() -> Option<u64>) -> Option<Self::Snapshot>;
}
