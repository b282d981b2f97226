//! A call's charges on one tag, and the bounded queue in which they wait for a node.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::step::Receipt;
use crate::algorithm::Reading;
use crate::store::{KeyedCharge, StoreError};

/// About 12 MB, and more than Redis can take within the default timeout.
const MAX_QUEUED_CHARGES: usize = 65_536;

/// How many charges leave the queue together.
const MAX_TAKEN_CHARGES: usize = 2_048;

pub type JobResult = Result<Vec<Reading>, StoreError>;

pub struct Job {
    /// Never empty.
    pub charges: Arc<[KeyedCharge]>,
    /// For an undo, one for each charge.
    pub receipts: Vec<Receipt>,
    /// It is not sent after this. Until then it is, even if its caller has left.
    pub expires: Instant,
    reply: oneshot::Sender<JobResult>,
    /// Shares no run, because its slot is migrating.
    pub alone: bool,
    /// Follows an ASK.
    pub asking: bool,
    /// Goes as EVAL, after a NOSCRIPT.
    pub with_source: bool,
    pub resends: u32,
    pub redirects: u32,
}

impl Job {
    pub fn new(
        charges: Arc<[KeyedCharge]>,
        receipts: Vec<Receipt>,
        expires: Instant,
    ) -> (Self, oneshot::Receiver<JobResult>) {
        let (reply, result) = oneshot::channel();
        (
            Self {
                charges,
                receipts,
                expires,
                reply,
                alone: false,
                asking: false,
                with_source: false,
                resends: 0,
                redirects: 0,
            },
            result,
        )
    }

    pub fn tag(&self) -> &[u8] {
        self.charges[0].key.tag()
    }

    pub fn is_undo(&self) -> bool {
        !self.receipts.is_empty()
    }

    pub fn finish(self, result: JobResult) {
        // The caller may have left.
        let _ = self.reply.send(result);
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    charges: usize,
    down: bool,
    closed: bool,
}

impl Queue {
    /// Fails the job at once if the node is down or too far behind.
    pub fn push(&self, job: Job) {
        let mut state = self.state.lock();
        if state.down {
            job.finish(Err(StoreError::Down));
        } else if state.charges >= MAX_QUEUED_CHARGES {
            job.finish(Err(StoreError::Overloaded));
        } else {
            state.charges += job.charges.len();
            state.jobs.push_back(job);
            if state.jobs.len() == 1 {
                self.changed.notify_one();
            }
        }
    }

    /// The oldest jobs that are still in time, or `None` once the queue is closed and empty.
    pub async fn take(&self) -> Option<Vec<Job>> {
        loop {
            {
                let mut state = self.state.lock();
                if !state.jobs.is_empty() {
                    return Some(state.take());
                } else if state.closed {
                    return None;
                }
            }
            self.changed.notified().await;
        }
    }

    pub fn set_down(&self, down: bool) {
        let mut state = self.state.lock();
        state.down = down;
        if down {
            state.charges = 0;
            state.jobs.drain(..).for_each(|job| job.finish(Err(StoreError::Down)));
        }
    }

    pub fn is_down(&self) -> bool {
        self.state.lock().down
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().jobs.is_empty()
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }
}

impl State {
    fn take(&mut self) -> Vec<Job> {
        let (now, stop) = (Instant::now(), self.charges.saturating_sub(MAX_TAKEN_CHARGES));
        let mut taken = Vec::with_capacity(self.jobs.len().min(MAX_TAKEN_CHARGES));
        while self.charges > stop
            && let Some(job) = self.jobs.pop_front()
        {
            self.charges -= job.charges.len();
            if job.expires > now { taken.push(job) } else { job.finish(Err(StoreError::Timeout)) }
        }
        taken
    }
}
