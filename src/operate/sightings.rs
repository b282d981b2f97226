//! Who is busiest, who is refused most, and what matches nothing, in fixed memory.
//!
//! Every descriptor counts while traffic is light. Under load only a sample does, each standing for those skipped.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decide::{Plan, Treatment};
use crate::model::subject::{escape, write_entries};
use crate::model::{Entry, Millis, Request, Status};

/// A list covers between one and two of these.
const PERIOD: Millis = 300_000;
/// At twice this many, the half with the lowest counts is dropped.
const KEPT: usize = 1_000;
/// Sampling is halved whenever this many have been taken since the last `tick`, about a tenth of a second.
const SAMPLES_PER_TICK: u32 = 100;
const SPARSEST: u32 = 20;
/// A longer subject is listed cut short.
const LONGEST_TEXT: usize = 400;

#[derive(Default)]
pub struct Sightings {
    pub busiest: Tracker,
    pub refused: Tracker,
    pub unmatched: Tracker,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sighting {
    pub domain: String,
    /// Among unmatched descriptors, the latest of those with the same keys.
    pub descriptor: String,
    /// Whether the descriptor was too long to keep whole, so that it no longer names the subject.
    pub truncated: bool,
    /// An estimate under load.
    pub count: u64,
    pub last_seen_unix_ms: Millis,
}

#[derive(Default)]
pub struct Tracker {
    /// One in two to this power is sampled.
    sparseness: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    samples: u32,
    period: u64,
    current: HashMap<String, Sighting>,
    previous: HashMap<String, Sighting>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grouping {
    Subject,
    /// Otherwise one mistyped key would fill the list with its values.
    Keys,
}

impl Sightings {
    /// `statuses` is empty if the call failed.
    pub fn see_call(&self, request: &Request, plan: &Plan<'_>, statuses: &[Status]) {
        for (index, (descriptor, planned)) in request.descriptors.iter().zip(&plan.descriptors).enumerate() {
            let see =
                |tracker: &Tracker, grouping| tracker.see(&request.domain, &descriptor.entries, grouping, plan.now);
            // A rule whose limits another has replaced did match.
            if planned.treatment == Treatment::Unmatched && !planned.rule.is_some_and(|rule| rule.has_limit()) {
                see(&self.unmatched, Grouping::Keys);
                continue;
            }
            see(&self.busiest, Grouping::Subject);
            if statuses.get(index).is_some_and(|status| status.over_limit) {
                see(&self.refused, Grouping::Subject);
            }
        }
    }

    pub fn tick(&self, now: Millis) {
        [&self.busiest, &self.refused, &self.unmatched].into_iter().for_each(|tracker| tracker.tick(now));
    }
}

impl Tracker {
    #[inline]
    fn see(&self, domain: &[u8], entries: &[Entry], grouping: Grouping, now: Millis) {
        let sparseness = self.sparseness.load(Ordering::Relaxed);
        if sparseness == 0 || fastrand::u32(..).trailing_zeros() >= sparseness {
            self.record(domain, entries, grouping, now, 1 << sparseness);
        }
    }

    #[cold]
    fn record(&self, domain: &[u8], entries: &[Entry], grouping: Grouping, now: Millis, weight: u64) {
        let mut room = LONGEST_TEXT;
        let mut truncated = domain.len() > LONGEST_TEXT;
        let mut cut = |text: &Bytes| {
            let kept = text.len().min(room);
            room -= kept;
            truncated |= kept < text.len();
            text.slice(..kept)
        };
        let entries: Vec<_> =
            entries.iter().map(|entry| Entry { key: cut(&entry.key), value: cut(&entry.value) }).collect();
        let domain = escape(&domain[..domain.len().min(LONGEST_TEXT)], "");
        let descriptor = write_entries(&entries);
        let keys = || entries.iter().map(|entry| escape(&entry.key, ",")).collect::<Vec<_>>().join(",");
        let identity = format!("{domain}\n{}", if grouping == Grouping::Keys { keys() } else { descriptor.clone() });

        let mut state = self.state.lock();
        let count = weight + state.current.get(&identity).map_or(0, |known| known.count);
        state.current.insert(identity, Sighting { domain, descriptor, truncated, count, last_seen_unix_ms: now });
        if state.current.len() >= 2 * KEPT {
            let mut all: Vec<_> = state.current.drain().collect();
            all.select_nth_unstable_by_key(KEPT, |(_, sighting)| Reverse((sighting.count, sighting.last_seen_unix_ms)));
            state.current.extend(all.into_iter().take(KEPT));
        }
        state.samples += 1;
        if state.samples >= SAMPLES_PER_TICK {
            state.samples = SAMPLES_PER_TICK / 2;
            self.sparseness.store((self.sparseness.load(Ordering::Relaxed) + 1).min(SPARSEST), Ordering::Relaxed);
        }
    }

    fn tick(&self, now: Millis) {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.samples) < SAMPLES_PER_TICK / 4 {
            self.sparseness.store(self.sparseness.load(Ordering::Relaxed).saturating_sub(1), Ordering::Relaxed);
        }
        if std::mem::replace(&mut state.period, now / PERIOD) != now / PERIOD {
            state.previous = std::mem::take(&mut state.current);
        }
    }

    /// The first so many, in descending order.
    pub fn top(&self, count: usize, order: impl Fn(&Sighting) -> u64) -> Vec<Sighting> {
        let (mut all, current) = {
            let state = self.state.lock();
            (state.previous.clone(), state.current.clone())
        };
        for (identity, mut sighting) in current {
            sighting.count += all.get(&identity).map_or(0, |earlier| earlier.count);
            all.insert(identity, sighting);
        }
        let mut all: Vec<_> = all.into_values().collect();
        all.sort_by(|a, b| order(b).cmp(&order(a)).then_with(|| a.descriptor.cmp(&b.descriptor)));
        all.truncate(count);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Descriptor;

    #[test]
    fn a_heavy_subject_stands_out_from_a_crowd_in_fixed_memory_and_is_forgotten_in_time() {
        fastrand::seed(5);
        let tracker = Tracker::default();
        for call in 0..400_000_u64 {
            let user = if call % 20 == 0 { "heavy".to_owned() } else { call.to_string() };
            tracker.see(b"d", &Descriptor::new([("user", user)]).entries, Grouping::Subject, call / 100);
            if call % 10_000 == 0 {
                tracker.tick(call / 100);
            }
        }
        let top = tracker.top(usize::MAX, |sighting| sighting.count);
        assert!(
            top.len() < 2 * KEPT && top[0].descriptor == "user=heavy" && (14_000..26_000).contains(&top[0].count),
            "{:?}",
            top[0]
        );
        tracker.tick(PERIOD);
        assert_eq!(tracker.top(1, |sighting| sighting.count)[0].descriptor, "user=heavy");
        tracker.tick(2 * PERIOD);
        assert!(tracker.top(1, |sighting| sighting.count).is_empty());
    }
}
