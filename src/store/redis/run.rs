//! One script run: which jobs ride in it, its command, and its reply.

use std::hash::BuildHasher;

use hashbrown::hash_map::Entry;
use hashbrown::{DefaultHashBuilder, HashMap};
use redis::Cmd;

use super::input::Input;
use super::job::RedisJob;
use super::reply::{Malformed, Reply};
use super::script::{Form, Recipe, Script};
use crate::decide::{Charge, Readings};
use crate::model::{Millis, StoreError};
use crate::store::split::MAX_WEIGHT;

/// The scripts that one connection has sent.
pub type Scripts = HashMap<Recipe, Script>;

/// Jobs that share a tag, in order. Never empty.
pub struct Run {
    pub jobs: Vec<RedisJob>,
    weight: usize,
}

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
    /// What is left of refunds that were too large for one run goes into `left_over`.
    pub fn answer(self, reply: &[u8], now: Millis, left_over: &mut Vec<Charge>) -> Result<u64, Malformed> {
        let mut reply = Reply::new(reply, now, left_over)?;
        let unreadable = reply.number()?;
        for mut job in self.jobs {
            let mut read = Ok(());
            if job.is_correction() {
                job.answer(|_, _, _| {});
            } else if job.has_answered() {
                read = reply.read_part(job.bill(), &job.part, &mut Readings::missing(job.bill()));
            } else {
                job.answer(|bill, part, readings| {
                    read = reply.read_part(bill, part, readings);
                    readings.failure = readings.failure.or(read.is_err().then_some(StoreError::Refused));
                });
            }
            read?;
        }
        Ok(unreadable)
    }
}

pub fn eval(script: &Script, with_source: bool, keys: &[&[u8]], input: &[u8]) -> Cmd {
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
