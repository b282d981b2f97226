//! Runs that leave together as one pipeline, and what comes back for them.

use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisError, Value};

use super::Deployment;
use super::connection::LinkError;
use super::job::RedisJob;
use super::options::Address;
use super::pace::Departure;
use super::queue::Queue;
use super::reply::Malformed;
use super::run::{Run, Scripts};
use super::script::Form;
use crate::model::Millis;
use crate::store::Job;

pub struct Flight {
    runs: Vec<Run>,
    pub form: Form,
    pub departure: Departure,
    /// The time that its scripts decide by.
    now: Millis,
}

pub struct Landing {
    pub flight: Flight,
    replies: Result<Vec<Value>, RedisError>,
}

/// The jobs of a run that Redis answered with an error.
pub struct Rejected {
    pub jobs: Vec<RedisJob>,
    pub error: RedisError,
}

impl Flight {
    pub fn new(jobs: Vec<RedisJob>, form: Form, departure: Departure, now: Millis) -> Self {
        Self { runs: Run::group(jobs), form, departure, now }
    }

    pub fn pipeline(&self, scripts: &mut Scripts, deployment: &Deployment) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(self.runs.len());
        for run in &self.runs {
            if run.jobs[0].asking {
                pipeline.cmd("ASKING");
            }
            deployment.meters.run_size.observe(run.jobs.len() as u64);
            pipeline.add_command(run.command(self.form, self.now, scripts));
        }
        pipeline
    }

    pub async fn fly(self, pipeline: Pipeline, mut commands: MultiplexedConnection) -> Landing {
        let replies = commands.send_packed_commands(&pipeline, 0, pipeline.len()).await;
        Landing { flight: self, replies }
    }
}

impl Landing {
    /// Answers the jobs whose scripts ran, and returns the others. If the replies were lost, all of them fail.
    pub fn unload(self, deployment: &Deployment, address: &Address, queue: &Queue) -> Result<Vec<Rejected>, LinkError> {
        let mut replies = self.replies?.into_iter();
        let mut rejected = Vec::new();
        let mut left_over = Vec::new();
        for run in self.flight.runs {
            // ASKING has a reply of its own.
            let unreadable = match replies.nth(usize::from(run.jobs[0].asking)) {
                Some(Value::BulkString(reply)) => run.answer(&reply, self.flight.now, &mut left_over),
                Some(Value::ServerError(error)) => {
                    rejected.push(Rejected { jobs: run.jobs, error: error.into() });
                    continue;
                }
                _ => Err(Malformed),
            };
            match unreadable {
                Ok(count) => deployment.meters.unreadable_values.inc_by(count),
                Err(Malformed) => deployment.availability.refused(address, "the script's reply is malformed"),
            }
        }
        left_over.into_iter().for_each(|refund| queue.push(Job::of_one(refund, &deployment.meters).into()));
        Ok(rejected)
    }
}
