//! Sends a node's queued jobs over one connection, until that connection must be left.
//!
//! A job is sent again only after a reply that proves it did not run.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Deployment;
use super::cluster::Cluster;
use super::connection::{Connection, LinkError};
use super::flight::{Flight, Landing, Rejected};
use super::job::RedisJob;
use super::options::Address;
use super::pace::Pace;
use super::queue::Queue;
use super::rejection::Rejection;
use super::run::Scripts;
use super::script::Form;
use crate::model::StoreError;
use crate::store::timeout::SLICES;

/// Enough for NOSCRIPT, a switch of form and a change of master. It stops a loop with a server that always rejects.
const MAX_RESENDS: u32 = 8;

/// How long a connection that has gone silent is still listened to, so that what it charged late can be undone.
const LATE_REPLIES: Duration = Duration::from_secs(30);

const PUT_OFF_FOR: Duration = Duration::from_millis(250);

pub struct Session<'a> {
    pub deployment: &'a Arc<Deployment>,
    pub queue: &'a Arc<Queue>,
    pub cluster: &'a Weak<Cluster>,
    pub address: &'a Address,
    pub form: &'a mut Form,
    /// The task that listens to the node's last silent connection.
    pub listener: &'a mut Option<AbortHandle>,
}

impl Session<'_> {
    /// Returns `Ok` once the queue is closed and done. `replaced` ends when another node becomes the master.
    pub async fn serve(mut self, connection: Connection, replaced: impl Future<Output = ()>) -> Result<(), LinkError> {
        let Connection { commands, mut driver } = connection;
        let mut replaced = pin!(replaced);
        let mut flights = FuturesOrdered::new();
        let mut scripts = Scripts::new();
        let mut pace = Pace::new(Instant::now());
        let slice = self.deployment.server.timeout / SLICES;
        let mut slice_end = pin!(sleep(slice));
        let mut silent_slices = 0;
        let mut is_alive = true;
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
                // The socket is read before any silence is judged.
                biased;
                () = &mut driver, if is_alive => {
                    // Dropping it fails the commands that it still holds.
                    driver = Box::pin(pending());
                    is_alive = false;
                    ending.get_or_insert(Err(LinkError::Closed));
                }
                Some(landing) = flights.next() => {
                    let now = Instant::now();
                    silent_slices = 0;
                    slice_end.as_mut().reset(now + slice);
                    if let Err(cause) = self.land(landing, &mut pace, now) {
                        ending.get_or_insert(Err(cause));
                    }
                }
                () = &mut slice_end, if !flights.is_empty() => {
                    silent_slices += 1;
                    slice_end.as_mut().reset(Instant::now() + slice);
                    if silent_slices == SLICES {
                        self.listen_for_late_replies(driver, flights);
                        return Err(LinkError::Timeout);
                    }
                }
                () = &mut replaced, if ending.is_none() => {
                    ending = Some(Err(LinkError::Sentinel("the sentinels name another master".into())));
                }
                has_jobs = self.may_depart(pace.next_departure()), if ending.is_none() && pace.room() > 0 => {
                    if !has_jobs {
                        ending = Some(Ok(()));
                    } else if let Some(flight) = self.board(&mut pace) {
                        if flights.is_empty() {
                            slice_end.as_mut().reset(flight.departure.at + slice);
                        }
                        let pipeline = flight.pipeline(&mut scripts, self.deployment);
                        flights.push_back(flight.fly(pipeline, commands.clone()));
                    }
                }
            }
        }
    }

    async fn may_depart(&self, not_before: Option<Instant>) -> bool {
        let has_jobs = self.queue.has_jobs().await;
        if let Some(moment) = not_before {
            sleep_until(moment).await;
        }
        has_jobs
    }

    fn board(&self, pace: &mut Pace) -> Option<Flight> {
        let now = Instant::now();
        let jobs = self.queue.take(pace.room(), pace.forecast(), now);
        if jobs.is_empty() {
            return None;
        }
        let time_allowed = |job: &RedisJob| job.exchange.time_allowed();
        let tightest = jobs.iter().filter_map(time_allowed).fold(self.deployment.server.timeout, Duration::min);
        let departure = pace.depart(jobs.iter().map(|job| job.weight).sum(), tightest, now);
        Some(Flight::new(jobs, *self.form, departure, self.deployment.clock.now()))
    }

    fn land(&mut self, landing: Landing, pace: &mut Pace, now: Instant) -> Result<(), LinkError> {
        let Flight { form, departure, .. } = landing.flight;
        pace.land(departure, now);
        self.deployment.meters.duration.observe_duration(now - departure.at);
        let mut result = Ok(());
        for rejected in landing.unload(self.deployment, self.address, self.queue)? {
            result = result.and(self.reject(rejected, form));
        }
        result
    }

    fn reject(&mut self, Rejected { jobs, error }: Rejected, form: Form) -> Result<(), LinkError> {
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
            (Rejection::Moved(..) | Rejection::Ask(_), None) => self.fail(jobs, super::availability::CLUSTER_AS_SINGLE),
            (_, cluster) => {
                cluster.inspect(|cluster| cluster.doubt_slots());
                if matches!(rejection, Rejection::NotNow | Rejection::ClusterDown) {
                    self.put_off(jobs, &error.to_string());
                } else {
                    self.fail(jobs, &error.to_string());
                }
            }
        }
        Ok(())
    }

    fn resend(&self, jobs: Vec<RedisJob>) {
        for mut job in jobs {
            job.with_source = true;
            job.resends += 1;
            if job.resends > MAX_RESENDS { self.give_up(job) } else { self.queue.push(job) }
        }
    }

    fn fail(&self, jobs: Vec<RedisJob>, cause: &str) {
        self.deployment.availability.refused(self.address, cause);
        jobs.into_iter().for_each(|job| self.give_up(job));
    }

    /// Fails the calls, and tries their unconditional changes again until the queue finds them stale.
    fn put_off(&self, mut jobs: Vec<RedisJob>, cause: &str) {
        self.deployment.availability.refused(self.address, cause);
        jobs.iter_mut().for_each(|job| job.fail(StoreError::Refused));
        jobs.retain(|job| job.is_unconditional());
        if !jobs.is_empty() {
            let queue = self.queue.clone();
            tokio::spawn(async move {
                sleep(PUT_OFF_FOR).await;
                jobs.into_iter().for_each(|job| queue.push(job));
            });
        }
    }

    fn give_up(&self, mut job: RedisJob) {
        job.fail(StoreError::Refused);
        self.deployment.meters.note_lost(&job);
    }

    /// Only the latest is kept, so that a node that keeps going silent does not pile up sockets.
    fn listen_for_late_replies(
        &mut self,
        driver: impl Future<Output = ()> + Send + 'static,
        flights: FuturesOrdered<impl Future<Output = Landing> + Send + 'static>,
    ) {
        let deployment = self.deployment.clone();
        let address = self.address.clone();
        let queue = self.queue.clone();
        let unload_all = flights.for_each(move |landing| {
            drop(landing.unload(&deployment, &address, &queue));
            std::future::ready(())
        });
        let listen = async {
            let mut unload_all = pin!(unload_all);
            tokio::select! {
                () = &mut unload_all => {}
                // Replies that came before the end are still to be unloaded.
                () = driver => unload_all.await,
            }
        };
        let task = tokio::spawn(timeout(LATE_REPLIES, listen));
        if let Some(earlier) = self.listener.replace(task.abort_handle()) {
            earlier.abort();
        }
    }
}
