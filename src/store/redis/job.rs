//! A job, with what Redis has said so far about where and how it must go.

use std::ops::{Deref, DerefMut};

use crate::store::Job;
use crate::store::split::weight;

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
