//! Sends a node's queued jobs over one connection, until that connection must be left.
//!
//! A job is sent again only after a reply that proves it did not run.

use std::future::Future;
use std::pin::pin;
use std::sync::Weak;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use redis::aio::MultiplexedConnection;
use redis::{RedisError, Value};
use tokio::time::{Instant, timeout};

use super::Deployment;
use super::cluster::Cluster;
use super::connection::{Connection, LinkError};
use super::job::{Job, Queue};
use super::options::Address;
use super::rejection::Rejection;
use super::run::Run;
use super::script::Form;
use crate::clock::Millis;
use crate::store::StoreError;

/// Pipelines awaiting replies. More than one hides the network's delay. A cap makes calls
/// gather into larger runs when Redis is the bottleneck, which is when that pays.
const MAX_FLIGHTS: usize = 4;

/// Enough for NOSCRIPT, a switch of form and a change of master. It stops a loop with a server that always rejects.
const MAX_RESENDS: u32 = 8;

pub struct Session<'a> {
    pub deployment: &'a Deployment,
    pub queue: &'a Queue,
    pub cluster: &'a Weak<Cluster>,
    pub address: &'a Address,
    pub form: &'a mut Form,
}

/// Runs that left together, and what came back.
struct Landing {
    runs: Vec<Run>,
    form: Form,
    now: Millis,
    replies: Result<Vec<Value>, LinkError>,
}

impl Session<'_> {
    /// Returns `Ok` once the queue is closed and done. `replaced` ends when another node becomes the master.
    pub async fn serve(mut self, connection: Connection, replaced: impl Future<Output = ()>) -> Result<(), LinkError> {
        let Connection { commands, mut driver } = connection;
        let mut replaced = pin!(replaced);
        let mut flights = FuturesOrdered::new();
        let mut alive = true;
        // Once set, nothing more is sent, but replies that are on their way still count.
        let mut ending: Option<Result<(), LinkError>> = None;
        loop {
            // The last replies on a closed queue may have put jobs back into it.
            if flights.is_empty()
                && let Some(result) = ending.take()
                && (result.is_err() || self.queue.is_empty())
            {
                return result;
            }
            tokio::select! {
                // The socket is read before any timeout is judged, in case it was Weir that stalled.
                biased;
                () = &mut driver, if alive => {
                    // Dropping it fails the commands that it still holds.
                    driver = Box::pin(std::future::pending());
                    alive = false;
                    ending.get_or_insert(Err(LinkError::Closed));
                }
                Some(landing) = flights.next() => match self.land(landing) {
                    Ok(()) => {}
                    Err(LinkError::Timeout) => return Err(LinkError::Timeout),
                    Err(cause) => drop(ending.get_or_insert(Err(cause))),
                },
                () = &mut replaced, if ending.is_none() => {
                    ending = Some(Err(LinkError::Sentinel("the sentinels name another master".into())));
                }
                jobs = self.queue.take(), if ending.is_none() && flights.len() < MAX_FLIGHTS => match jobs {
                    Some(jobs) if jobs.is_empty() => {}
                    Some(jobs) => flights.push_back(fly(commands.clone(), jobs, *self.form, self.deployment)),
                    None => ending = Some(Ok(())),
                },
            }
        }
    }

    fn land(&mut self, Landing { runs, form, now, replies }: Landing) -> Result<(), LinkError> {
        let mut replies = match replies {
            Ok(replies) => replies.into_iter(),
            Err(cause) => {
                let error = if matches!(cause, LinkError::Timeout) { StoreError::Timeout } else { StoreError::Down };
                runs.into_iter().flat_map(|run| run.jobs).for_each(|job| job.finish(Err(error)));
                return Err(cause);
            }
        };
        let mut outcome = Ok(());
        for run in runs {
            // ASKING has a reply of its own.
            match replies.nth(usize::from(run.jobs[0].asking)) {
                Some(Value::ServerError(error)) => outcome = outcome.and(self.reject(run.jobs, form, error.into())),
                Some(Value::BulkString(reply)) => match run.answer(&reply, now) {
                    Some(0) => {}
                    Some(unreadable) => self.deployment.metrics.unreadable_values.inc_by(unreadable),
                    None => self.deployment.status.refused(self.address, "the script's reply is malformed"),
                },
                _ => self.deployment.status.refused(self.address, "the script's reply is malformed"),
            }
        }
        outcome
    }

    fn reject(&mut self, jobs: Vec<Job>, form: Form, error: RedisError) -> Result<(), LinkError> {
        let rejection = Rejection::of(&error, self.address);
        match (&rejection, self.cluster.upgrade()) {
            (Rejection::NoScript, _) => self.resend(jobs),
            (Rejection::Inspected, _) if form == Form::Plain => {
                *self.form = Form::Literal;
                self.resend(jobs);
            }
            (Rejection::ReadOnly, _) => {
                self.resend(jobs);
                return Err(LinkError::Demoted);
            }
            (Rejection::LoggedOut, _) => {
                self.resend(jobs);
                return Err(LinkError::Credentials);
            }
            (Rejection::Moved(..) | Rejection::Ask(_) | Rejection::TryAgain, Some(cluster)) => {
                cluster.redirect(jobs, &rejection)
            }
            (Rejection::Moved(..) | Rejection::Ask(_), None) => self.fail(jobs, super::status::CLUSTER_AS_SINGLE),
            (_, cluster) => {
                cluster.inspect(|cluster| cluster.doubt_slots());
                self.fail(jobs, &error.to_string());
            }
        }
        Ok(())
    }

    fn resend(&self, jobs: Vec<Job>) {
        for mut job in jobs {
            (job.with_source, job.resends) = (true, job.resends + 1);
            if job.resends > MAX_RESENDS { job.finish(Err(StoreError::Refused)) } else { self.queue.push(job) }
        }
    }

    fn fail(&self, jobs: Vec<Job>, cause: &str) {
        self.deployment.status.refused(self.address, cause);
        jobs.into_iter().for_each(|job| job.finish(Err(StoreError::Refused)));
    }
}

async fn fly(mut commands: MultiplexedConnection, jobs: Vec<Job>, form: Form, deployment: &Deployment) -> Landing {
    let (runs, now) = (Run::group(jobs), deployment.clock.now());
    let mut pipeline = redis::Pipeline::with_capacity(runs.len());
    for run in &runs {
        if run.jobs[0].asking {
            pipeline.cmd("ASKING");
        }
        deployment.metrics.run_size.observe(run.jobs.len() as u64);
        pipeline.add_command(run.command(form, now));
    }
    let sent = Instant::now();
    let replies = timeout(deployment.server.timeout, commands.send_packed_commands(&pipeline, 0, pipeline.len())).await;
    deployment.metrics.store_duration.observe_duration(sent.elapsed());
    Landing { runs, form, now, replies: replies.map_err(LinkError::from).and_then(|replies| Ok(replies?)) }
}
