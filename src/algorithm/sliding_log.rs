//! The exact count in the last window, from a log of when units were charged.
//!
//! Each entry holds the running total before it, so the level is one subtraction
//! and neither a cost nor the log's length is ever walked through.

use std::collections::VecDeque;

use super::{Counting, KeySuffix, Measure, Receipt};
use crate::model::{Limit, MAX_LOG_LIMIT, MAX_UNITS, Millis};

/// One less than other counts, so that the script's running totals can wrap at `MAX_UNITS`.
const MAX_LEVEL: u64 = MAX_UNITS - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlidingLog {
    limit: u64,
    window: Millis,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: Millis,
    total_before: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    /// The time of the last change.
    stamp: Millis,
    entries: VecDeque<Entry>,
    /// All units ever kept, wrapping.
    total: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    level: u64,
    /// The time that the log has reached.
    stamp: Millis,
    /// When the newest unit was charged.
    newest: Millis,
    /// When the last unit that must lapse for one more to fit was charged.
    blocking_one: Millis,
    /// The same for the call's `demand`.
    blocking_demand: Millis,
    demand: u64,
}

impl Log {
    fn units_from(&self, entry: &Entry) -> u64 {
        self.total.wrapping_sub(entry.total_before)
    }

    /// The index after the entry that must lapse for the level to fall to `level`.
    fn entries_above(&self, level: u64) -> usize {
        self.entries.partition_point(|entry| self.units_from(entry) > level)
    }
}

impl SlidingLog {
    fn lapsed(&self, log: &Log, now: Millis) -> usize {
        let now = now.max(log.stamp);
        log.entries.partition_point(|entry| entry.time + self.window <= now)
    }

    fn level(&self, log: &Log, now: Millis) -> u64 {
        log.entries.get(self.lapsed(log, now)).map_or(0, |oldest| log.units_from(oldest))
    }

    fn advance(&self, log: &mut Log, now: Millis) {
        log.entries.drain(..self.lapsed(log, now));
        log.stamp = now.max(log.stamp);
    }
}

impl Counting for SlidingLog {
    type State = Log;
    type Snapshot = Summary;

    const LUA: &str = include_str!("sliding_log.lua");
    const WEIGHT: usize = 6;

    fn new(limit: &Limit, _: Millis, _: Millis) -> Self {
        Self { limit: limit.requests, window: limit.window.length() }
    }

    fn key_suffix(&self) -> KeySuffix {
        KeySuffix::Letters("sl")
    }

    fn measure(&self, log: &Log, now: Millis) -> Measure {
        Measure { level: self.level(log, now), capacity: self.limit }
    }

    fn charge(&self, log: &mut Log, now: Millis, cost: u64) {
        self.advance(log, now);
        if log.entries.back().is_none_or(|newest| newest.time < log.stamp) {
            log.entries.push_back(Entry { time: log.stamp, total_before: log.total });
        }
        log.total = log.total.wrapping_add(cost.min(MAX_LEVEL - self.level(log, now)));
        // Recorded overshoot could grow the log without end. What stays exceeds any limit.
        if log.entries.len() as u64 > MAX_LOG_LIMIT + 1 {
            log.entries.pop_front();
        }
    }

    /// Takes back the newest units.
    fn refund(&self, log: &mut Log, now: Millis, cost: u64) {
        self.advance(log, now);
        let units = cost.min(self.level(log, now));
        log.entries.truncate(log.entries_above(units));
        log.total = log.total.wrapping_sub(units);
    }

    fn stamp(&self, log: &Log) -> Option<Millis> {
        Some(log.stamp)
    }

    /// Moves the units that were in view at the last change to `now`.
    fn rewind(&self, log: &mut Log, now: Millis) {
        let level = self.level(log, now);
        *log = Log { stamp: now, ..Log::default() };
        if level > 0 {
            self.charge(log, now, level);
        }
    }

    fn end(&self, log: &Log) -> Millis {
        log.stamp + self.window
    }

    fn heap_bytes(log: &Log) -> usize {
        log.entries.capacity() * size_of::<Entry>()
    }

    fn snapshot(&self, log: &Log, now: Millis, demand: u64) -> Summary {
        let level = self.level(log, now);
        let charged_above = |floor: u64| if level > floor { log.entries[log.entries_above(floor) - 1].time } else { 0 };
        let blocking = |demand| self.limit.checked_sub(demand).map_or(0, charged_above);
        Summary {
            level,
            stamp: now.max(log.stamp),
            newest: charged_above(0),
            blocking_one: blocking(1),
            blocking_demand: blocking(demand),
            demand,
        }
    }

    fn read(&self, summary: &Summary, _: Millis) -> Measure {
        Measure { level: summary.level, capacity: self.limit }
    }

    fn unused_at(&self, summary: &Summary, now: Millis) -> Millis {
        if summary.level == 0 { now } else { summary.newest + self.window }
    }

    /// A summary knows when two demands fit. A larger one surely does once all has lapsed.
    fn fits_at(&self, summary: &Summary, demand: u64) -> Option<Millis> {
        let blocking = match demand {
            ..=1 => summary.blocking_one,
            _ if demand <= summary.demand => summary.blocking_demand,
            _ => summary.newest,
        };
        (demand <= self.limit).then_some(blocking + self.window)
    }

    fn retry_at(&self, now: Millis) -> Millis {
        now + self.window
    }

    fn receipt(&self, summary: &Summary, _: Millis) -> Receipt {
        Receipt { charged_at: summary.stamp, ..Receipt::default() }
    }

    fn deduct(&self, summary: &mut Summary, units: u64) {
        summary.level = summary.level.saturating_sub(units);
    }

    fn write_terms(&self, demand: u64, write: &mut impl FnMut(u64)) {
        write(self.limit);
        write(self.window);
        write(demand.min(self.limit + 1));
    }

    fn read_snapshot(&self, demand: u64, next: &mut impl FnMut() -> Option<u64>) -> Option<Summary> {
        Some(Summary {
            level: next()?,
            stamp: next()?,
            newest: next()?,
            blocking_one: next()?,
            blocking_demand: next()?,
            demand,
        })
    }
}
