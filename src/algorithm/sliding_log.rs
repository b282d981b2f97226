//! The exact count in the last window, from a log of when units were charged.
//!
//! Each entry holds the running total before it, so the level is one subtraction
//! and neither a cost nor the log's length is ever walked through.

use std::collections::VecDeque;

use super::MAX_UNITS;
use crate::clock::Millis;

/// The largest limit of a log, and so the most entries that one needs: about 12 MB in Redis.
pub const MAX_LOG_LIMIT: u64 = 100_000;

/// One less than other counts, so that the script's running totals can wrap at `MAX_UNITS`.
const MAX_LEVEL: u64 = MAX_UNITS - 1;

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: Millis,
    total_before: u64,
}

#[derive(Clone, Debug, Default)]
pub struct SlidingLog {
    /// The time of the last change.
    pub stamp: Millis,
    entries: VecDeque<Entry>,
    /// All units ever kept, wrapping.
    total: u64,
}

/// As much of a log as a status needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSummary {
    pub level: u64,
    /// When the newest unit was charged.
    pub newest: Millis,
    /// When the last unit that must lapse for the call's demand to fit was charged.
    pub blocking: Millis,
    /// The time that the log has reached.
    pub stamp: Millis,
}

impl SlidingLog {
    fn lapsed(&self, window: Millis, now: Millis) -> usize {
        let now = now.max(self.stamp);
        self.entries.partition_point(|entry| entry.time + window <= now)
    }

    fn units_from(&self, entry: &Entry) -> u64 {
        self.total.wrapping_sub(entry.total_before)
    }

    pub fn level(&self, window: Millis, now: Millis) -> u64 {
        self.entries.get(self.lapsed(window, now)).map_or(0, |oldest| self.units_from(oldest))
    }

    /// The index after the entry that must lapse for the level to fall to `level`.
    fn entries_above(&self, level: u64) -> usize {
        self.entries.partition_point(|entry| self.units_from(entry) > level)
    }

    fn advance(&mut self, window: Millis, now: Millis) {
        self.entries.drain(..self.lapsed(window, now));
        self.stamp = now.max(self.stamp);
    }

    pub fn charge(&mut self, window: Millis, now: Millis, cost: u64) {
        self.advance(window, now);
        if self.entries.back().is_none_or(|newest| newest.time < self.stamp) {
            self.entries.push_back(Entry { time: self.stamp, total_before: self.total });
        }
        self.total = self.total.wrapping_add(cost.min(MAX_LEVEL - self.level(window, now)));
        // Recorded overshoot could grow the log without end. What stays exceeds any limit.
        if self.entries.len() as u64 > MAX_LOG_LIMIT + 1 {
            self.entries.pop_front();
        }
    }

    /// Takes back the newest units.
    pub fn refund(&mut self, window: Millis, now: Millis, cost: u64) {
        self.advance(window, now);
        let units = cost.min(self.level(window, now));
        self.entries.truncate(self.entries_above(units));
        self.total = self.total.wrapping_sub(units);
    }

    /// Moves the units that were in view at the last change to `now`.
    pub fn restamp(&mut self, window: Millis, now: Millis) {
        let level = self.level(window, now);
        *self = Self { stamp: now, ..Self::default() };
        if level > 0 {
            self.charge(window, now, level);
        }
    }

    pub fn summary(&self, limit: u64, window: Millis, now: Millis, demand: u64) -> LogSummary {
        let level = self.level(window, now);
        let charged_above = |floor: u64| match self.entries_above(floor).checked_sub(1) {
            Some(index) if level > floor => self.entries[index].time,
            _ => 0,
        };
        let blocking = limit.checked_sub(demand).map_or(0, charged_above);
        LogSummary { level, newest: charged_above(0), blocking, stamp: now.max(self.stamp) }
    }

    pub fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>()
    }
}
