//! One script run: which jobs ride in it, its command, and its reply.

use std::hash::BuildHasher;

use hashbrown::hash_map::Entry;
use hashbrown::{DefaultHashBuilder, HashMap};
use redis::Cmd;

use super::input::Input;
use super::job::RedisJob;
use super::script::{Form, Recipe, Script};
use crate::decide::{Bill, Key, Part, Reading, Readings, Total};
use crate::model::{MAX_UNITS, Millis, StoreError};
use crate::store::split::MAX_WEIGHT;

const ROOM: u64 = 1;
const APPLIED: u64 = 2;
const OVERFLOWED: u64 = 4;

/// The scripts that one connection has sent.
pub type Scripts = HashMap<Recipe, Script>;

/// Jobs that share a tag, in order. Never empty.
pub struct Run {
    pub jobs: Vec<RedisJob>,
    weight: usize,
}

/// The script's reply is not what its run asked for.
#[derive(Debug)]
pub struct Malformed;

impl Run {
    pub fn group(jobs: Vec<RedisJob>) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        let hasher = DefaultHashBuilder::default();
        // A hash stands for the tag. Two that collide only split a run, since `takes` compares the tags.
        let mut open: HashMap<u64, usize> = HashMap::new();
        for job in jobs {
            if let Some(last) = runs.last_mut().filter(|last| last.takes(&job)) {
                last.push(job);
                continue;
            }
            let kind = hasher.hash_one((job.key().tag(), job.is_correction()));
            match open.get(&kind).map(|&index| &mut runs[index]).filter(|run| run.takes(&job)) {
                Some(run) => run.push(job),
                None => {
                    open.insert(kind, runs.len());
                    runs.push(Self { weight: job.weight, jobs: vec![job] });
                }
            }
        }
        runs
    }

    fn takes(&self, job: &RedisJob) -> bool {
        let first = &self.jobs[0];
        !(first.alone || job.alone)
            && self.weight + job.weight <= MAX_WEIGHT
            && first.key().tag() == job.key().tag()
            && first.is_correction() == job.is_correction()
    }

    fn push(&mut self, job: RedisJob) {
        self.weight += job.weight;
        self.jobs.push(job);
    }

    /// A script goes as source the first time, so that no call waits for a NOSCRIPT.
    pub fn command(&self, form: Form, now: Millis, scripts: &mut Scripts) -> Cmd {
        let input = Input::new(self.jobs.iter().map(|job| &**job), self.weight);
        let recipe = input.recipe(form);
        let (script, with_source) = match scripts.entry(recipe) {
            Entry::Occupied(sent) => (sent.into_mut(), self.jobs.iter().any(|job| job.with_source)),
            Entry::Vacant(new) => (new.insert(Script::new(recipe)), true),
        };
        eval(script, with_source, input.keys(), &input.encode(form, now))
    }

    /// Hands each job its readings, and returns how many stored values were unreadable.
    pub fn answer(self, mut reply: &[u8], now: Millis) -> Result<u64, Malformed> {
        rmp::decode::read_array_len(&mut reply).map_err(|_| Malformed)?;
        // Bounded, so that no sum of them overflows.
        let mut next = || rmp::decode::read_int::<u64, _>(&mut reply).ok().filter(|&number| number <= MAX_UNITS);
        let unreadable = next().ok_or(Malformed)?;
        for mut job in self.jobs {
            let mut is_whole = true;
            if job.is_correction() {
                job.answer(|_, _, _| {});
            } else if job.has_answered() {
                is_whole =
                    read_part(job.bill(), &job.part, now, &mut next, &mut Readings::missing(job.bill())).is_some();
            } else {
                job.answer(|bill, part, readings| {
                    is_whole = read_part(bill, part, now, &mut next, readings).is_some();
                    readings.failure = readings.failure.or((!is_whole).then_some(StoreError::Refused));
                });
            }
            if !is_whole {
                return Err(Malformed);
            }
        }
        Ok(unreadable)
    }
}

fn read_part(
    bill: &Bill,
    part: &Part,
    now: Millis,
    next: &mut impl FnMut() -> Option<u64>,
    readings: &mut Readings,
) -> Option<()> {
    for (index, charge) in part.charges(bill) {
        let flags = next()?;
        let snapshot = Some(charge.terms.read_snapshot(charge.demand, next)?);
        readings.charges[index] = Reading { room: flags & ROOM != 0, applied: flags & APPLIED != 0, now, snapshot };
    }
    for (index, _) in part.tally_moves(bill) {
        let flags = next()?;
        let total = Total { units: next()?, moved: flags & APPLIED != 0, overflowed: flags & OVERFLOWED != 0 };
        readings.totals[index] = Some(total);
    }
    Some(())
}

/// A command that fails wherever a charge would for good.
pub fn probe(form: Form, with_source: bool, key: &Key) -> Cmd {
    eval(&Script::probe(form), with_source, &[key.as_bytes()], b"")
}

fn eval(script: &Script, with_source: bool, keys: &[&[u8]], input: &[u8]) -> Cmd {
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
