//! One script run: which calls ride in it, its command, and its reply. `lua/decide.lua` is the other end.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use redis::Cmd;

use super::job::Job;
use super::script::{Form, Script};
use super::step::{Receipt, Step, TallyStep};
use crate::algorithm::{Bucket, Charge, LogSummary, Reading, SlidingWindow, Snapshot, Tallied, Terms};
use crate::clock::Millis;
use crate::store::TallyMove;

/// Keeps Redis's pause for one run near a millisecond. A larger call runs alone.
const MAX_CHARGES: usize = 256;

/// How far back to look for an equal `Step`. Most runs have only a few kinds.
const RECENT_STEPS: usize = 16;

const ROOM: u64 = 1;
const APPLIED: u64 = 2;
const OVERFLOWED: u64 = 4;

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
        let mut keys = Keys::with_capacity(self.charges);
        let mut tallies = Vec::new();
        let mut kinds: Vec<(Charge, Option<Receipt>)> = Vec::new();
        let mut steps = Vec::with_capacity(self.jobs.len() + 2 * self.charges);
        for job in &self.jobs {
            steps.push(job.charges.len());
            for (index, keyed) in job.charges.iter().enumerate() {
                let kind = (keyed.charge, job.receipts.get(index).copied());
                let age = kinds.iter().rev().take(RECENT_STEPS).position(|known| *known == kind).unwrap_or_else(|| {
                    kinds.push(kind);
                    0
                });
                steps.extend([keys.number(keyed.key.as_bytes()), kinds.len() - age]);
                if let Some(TallyMove { keys: names, value, max_values, span }) = keyed.tally.as_deref() {
                    let (totals, changed) = (keys.number(&names.totals), keys.number(&names.changed));
                    tallies.push(TallyStep {
                        at: steps.len() - 1,
                        span: *span,
                        totals,
                        changed,
                        value,
                        max_values: *max_values,
                    });
                }
            }
        }
        let kinds: Vec<Step> = kinds.iter().map(|(charge, receipt)| Step::new(charge, *receipt)).collect();
        let input = serde_json::to_vec(&(now, kinds, steps, tallies)).expect("numbers and names always serialize");
        eval(form, self.jobs.iter().any(|job| job.with_source), &keys.names, &input)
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
                let tally = match keyed.tally {
                    None => None,
                    Some(_) => next().zip(next()).map(|(flags, total)| Tallied {
                        moved: flags & APPLIED != 0,
                        overflowed: flags & OVERFLOWED != 0,
                        total,
                    }),
                };
                readings.push(Reading { room: flags & ROOM != 0, applied: flags & APPLIED != 0, now, state, tally });
            }
            job.finish(Ok(readings));
        }
        Some(unreadable)
    }
}

/// A run's `KEYS`, each once.
struct Keys<'a> {
    names: Vec<&'a [u8]>,
    places: HashTable<usize>,
    hasher: DefaultHashBuilder,
}

impl<'a> Keys<'a> {
    fn with_capacity(count: usize) -> Self {
        Self {
            names: Vec::with_capacity(count),
            places: HashTable::with_capacity(count),
            hasher: DefaultHashBuilder::default(),
        }
    }

    /// From 1, as in Lua.
    fn number(&mut self, name: &'a [u8]) -> usize {
        let Self { names, places, hasher } = self;
        let entry = places.entry(hasher.hash_one(name), |&at| names[at] == name, |&at| hasher.hash_one(names[at]));
        let place = *entry.or_insert(names.len()).get();
        if place == names.len() {
            names.push(name);
        }
        place + 1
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
