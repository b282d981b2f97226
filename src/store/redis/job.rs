//! A job, with what Redis has said so far about where and how it must go.

use std::ops::{Deref, DerefMut};

use crate::store::Job;
use crate::store::split::{MAX_WEIGHT, weight};

pub struct RedisJob {
    job: Job,
    pub weight: usize,
    /// Shares no run, because its slot is migrating.
    pub alone: bool,
    /// Follows an ASK.
    pub asking: bool,
    /// Goes as EVAL, after a NOSCRIPT.
    pub with_source: bool,
    pub resends: u32,
    pub redirects: u32,
}

impl From<Job> for RedisJob {
    fn from(job: Job) -> Self {
        let weight = weight(job.bill(), &job.part);
        Self { job, weight, alone: false, asking: false, with_source: false, resends: 0, redirects: 0 }
    }
}

impl RedisJob {
    pub fn size(&self) -> usize {
        self.part.charges.len() + self.part.tally_moves.len()
    }

    /// Whether its call is more than one run can hold, and so would keep others waiting.
    pub fn is_of_a_large_call(&self) -> bool {
        self.bill().charges.len() > MAX_WEIGHT
    }
}

impl Deref for RedisJob {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl DerefMut for RedisJob {
    fn deref_mut(&mut self) -> &mut Job {
        &mut self.job
    }
}
