//! One script run: which calls ride in it, its command, and its reply. `lua/decide.lua` is the other end.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use redis::Cmd;
use serde::Serialize;

use super::job::Job;
use super::script::{Form, Script};
use crate::algorithm::{Bucket, Charge, LogSummary, Operation, Reading, Role, SlidingWindow, Snapshot, Terms};
use crate::clock::Millis;

/// Keeps Redis's pause for one run near a millisecond. A larger call runs alone.
const MAX_CHARGES: usize = 256;

/// How far back to look for an equal `Step`. Most runs have only a few kinds.
const RECENT_STEPS: usize = 16;

const ROOM: u64 = 1;
const APPLIED: u64 = 2;

/// Jobs that share a tag, in order. Never empty.
pub struct Run {
    pub jobs: Vec<Job>,
    charges: usize,
}

impl Run {
    /// Undos come first, so that a caller's next call sees its last one undone.
    pub fn group(jobs: Vec<Job>) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        let hasher = DefaultHashBuilder::default();
        // A hash stands for the tag. Two that collide only split a run, since `takes` compares the tags.
        let mut open = HashMap::new();
        for job in jobs {
            let kind = hasher.hash_one((job.tag(), job.is_undo()));
            let run = match runs.last_mut() {
                Some(last) if last.takes(&job) => Some(last),
                _ => open.get(&kind).map(|&index: &usize| &mut runs[index]).filter(|run| run.takes(&job)),
            };
            if let Some(run) = run {
                run.charges += job.charges.len();
                run.jobs.push(job);
            } else {
                open.insert(kind, runs.len());
                runs.push(Self { charges: job.charges.len(), jobs: vec![job] });
            }
        }
        runs.sort_by_key(|run| !run.jobs[0].is_undo());
        runs
    }

    fn takes(&self, job: &Job) -> bool {
        let first = &self.jobs[0];
        !(first.alone || job.alone)
            && self.charges + job.charges.len() <= MAX_CHARGES
            && (first.tag(), first.is_undo()) == (job.tag(), job.is_undo())
    }

    pub fn command(&self, form: Form, now: Millis) -> Cmd {
        let hasher = DefaultHashBuilder::default();
        let mut keys: Vec<&[u8]> = Vec::with_capacity(self.charges);
        let mut key_numbers = HashTable::<usize>::with_capacity(self.charges);
        let mut kinds: Vec<(Charge, Option<Receipt>)> = Vec::new();
        let mut steps = Vec::with_capacity(self.jobs.len() + 2 * self.charges);
        for job in &self.jobs {
            steps.push(job.charges.len());
            for (index, keyed) in job.charges.iter().enumerate() {
                let key = keyed.key.as_bytes();
                let entry =
                    key_numbers.entry(hasher.hash_one(key), |&at| keys[at] == key, |&at| hasher.hash_one(keys[at]));
                let key_index = *entry.or_insert(keys.len()).get();
                if key_index == keys.len() {
                    keys.push(key);
                }
                let kind = (keyed.charge, job.receipts.get(index).copied());
                let age = kinds.iter().rev().take(RECENT_STEPS).position(|known| *known == kind).unwrap_or_else(|| {
                    kinds.push(kind);
                    0
                });
                steps.extend([key_index + 1, kinds.len() - age]);
            }
        }
        let kinds: Vec<Step> = kinds.iter().map(|(charge, receipt)| Step::new(charge, *receipt)).collect();
        let input = serde_json::to_vec(&(now, kinds, steps)).expect("numbers and names always serialize");
        eval(form, self.jobs.iter().any(|job| job.with_source), &keys, &input)
    }

    /// Hands each job its readings. Returns how many stored values were unreadable, or `None` if the reply was.
    pub fn answer(self, mut reply: &[u8], now: Millis) -> Option<u64> {
        rmp::decode::read_array_len(&mut reply).ok()?;
        let mut next = || rmp::decode::read_int::<u64, _>(&mut reply).ok();
        let unreadable = next()?;
        for job in self.jobs.into_iter().filter(|job| !job.is_undo()) {
            let mut readings = Vec::with_capacity(job.charges.len());
            for keyed in job.charges.iter() {
                let flags = next()?;
                let state = read_snapshot(&keyed.charge.terms, &mut next)?;
                readings.push(Reading { room: flags & ROOM != 0, applied: flags & APPLIED != 0, now, state });
            }
            job.finish(Ok(readings));
        }
        Some(unreadable)
    }
}

/// A run with no calls. It fails wherever a charge would for good.
pub fn probe(form: Form, with_source: bool, key: &[u8]) -> Cmd {
    eval(form, with_source, &[key], b"[0,[],[]]")
}

fn eval(form: Form, with_source: bool, keys: &[&[u8]], input: &[u8]) -> Cmd {
    let script = Script::get(form, keys.len());
    let (name, script) = if with_source { ("EVAL", &script.source) } else { ("EVALSHA", &script.sha) };
    let size = script.len() + input.len() + keys.iter().map(|key| key.len()).sum::<usize>();
    let mut command = Cmd::with_capacity(keys.len() + 4, size + 16);
    command.arg(name).arg(script).arg(keys.len());
    for key in keys {
        command.arg(*key);
    }
    command.arg(input);
    command
}

fn read_snapshot(terms: &Terms, next: &mut impl FnMut() -> Option<u64>) -> Option<Snapshot> {
    Some(match terms {
        Terms::FixedWindow { .. } => Snapshot::FixedWindow(next()?),
        Terms::SlidingWindow { .. } => {
            Snapshot::SlidingWindow(SlidingWindow { stamp: next()?, current: next()?, previous: next()? })
        }
        Terms::SlidingLog { .. } => {
            Snapshot::SlidingLog(LogSummary { level: next()?, newest: next()?, blocking: next()?, stamp: next()? })
        }
        Terms::Bucket(_) => Snapshot::Bucket {
            bucket: Bucket { stamp: next()?, used: next()?, part: next()?, life: next()? },
            total: next()?,
        },
    })
}

/// What an undo must know of the charge that it takes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Receipt {
    charged_at: Millis,
    charged_total: u64,
}

impl From<&Reading> for Receipt {
    fn from(reading: &Reading) -> Self {
        let (charged_at, charged_total) = match reading.state {
            Snapshot::FixedWindow(_) => (reading.now, 0),
            Snapshot::SlidingWindow(state) => (state.stamp, 0),
            Snapshot::SlidingLog(log) => (log.stamp, 0),
            Snapshot::Bucket { bucket, total } => (bucket.stamp, total),
        };
        Self { charged_at, charged_total }
    }
}

/// A charge as the script reads it. Absent fields cost Redis nothing to parse.
#[derive(Serialize)]
struct Step {
    algorithm: &'static str,
    operation: StepOperation,
    role: Role,
    cost: u64,
    need: u64,
    limit: u64,
    window: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    demand: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_units: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_part: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    repeated: bool,
    #[serde(flatten)]
    receipt: Option<Receipt>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum StepOperation {
    Undo,
    #[serde(untagged)]
    Charge(Operation),
}

impl Step {
    fn new(charge: &Charge, receipt: Option<Receipt>) -> Self {
        let (algorithm, limit, window, bucket) = match charge.terms {
            Terms::FixedWindow { limit, end } => ("fixed_window", limit, end, None),
            Terms::SlidingWindow { limit, window } => ("sliding_window", limit, window, None),
            Terms::SlidingLog { limit, window } => ("sliding_log", limit, window, None),
            Terms::Bucket(bucket) => ("bucket", bucket.rate, bucket.window, Some(bucket)),
        };
        let wait = bucket.filter(|bucket| bucket.rate > 0).and_then(|bucket| Some(bucket.drained_in(bucket.patience?)));
        Self {
            algorithm,
            operation: if receipt.is_some() { StepOperation::Undo } else { StepOperation::Charge(charge.operation) },
            role: charge.role,
            cost: charge.cost,
            need: charge.terms.room_needed(charge.cost),
            limit,
            window,
            demand: matches!(charge.terms, Terms::SlidingLog { .. }).then_some(charge.demand),
            size: bucket.map(|bucket| bucket.size),
            wait_units: wait.map(|(units, _)| units),
            wait_part: wait.map(|(_, part)| part),
            repeated: charge.repeated,
            receipt,
        }
    }
}
