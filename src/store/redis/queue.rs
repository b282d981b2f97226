//! Where jobs wait for one node, and which of them go next when there are too many.
//!
//! Under overload the newest calls go first, since they have the most time left. Oldest first, every call
//! would wait until it was too late. A job that cannot be answered in time is dropped, unless it holds
//! a change that must be made whatever the verdict. That one follows when there is room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::job::RedisJob;
use crate::model::StoreError;
use crate::store::StoreMeters;

/// The counters and totals in each line: about 30 MB, and more than Redis can take within the default timeout.
const MAX_SIZE: usize = 65_536;

/// How long a change waits for a node that is down or overloaded. A bucket is charged when the change
/// arrives, so much older ones would land in a lump on calls that have nothing to do with them.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// While calls wait, overdue changes get one part in this many of each flight.
const OVERDUE_SHARE: usize = 8;

pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    /// These go first, so that a caller's next call sees its last one undone.
    corrections: Line,
    awaited: Line,
    /// Jobs whose callers have had their answer.
    overdue: Line,
    down: bool,
    closed: bool,
    meters: Arc<StoreMeters>,
}

/// Oldest first.
#[derive(Default)]
struct Line {
    jobs: VecDeque<RedisJob>,
    weight: usize,
    size: usize,
}

impl Queue {
    pub fn new(meters: Arc<StoreMeters>) -> Self {
        let state = State {
            corrections: Line::default(),
            awaited: Line::default(),
            overdue: Line::default(),
            down: false,
            closed: false,
            meters,
        };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    pub fn push(&self, job: RedisJob) {
        let mut state = self.state.lock();
        let was_empty = state.is_empty();
        if job.is_correction() {
            state.corrections.push(job);
            state.drop_stale_changes();
        } else if state.down {
            state.set_aside(job, StoreError::Down);
        } else {
            if job.is_of_a_large_call() {
                state.awaited.push_as_oldest(job)
            } else {
                state.awaited.push(job)
            }
            while state.awaited.size > MAX_SIZE
                && let Some(oldest) = state.awaited.pop_oldest()
            {
                state.set_aside(oldest, StoreError::Overloaded);
            }
        }
        if was_empty {
            self.changed.notify_one();
        }
    }

    /// Ends when it holds a job, or with `false` when it is closed and holds none.
    pub async fn has_jobs(&self) -> bool {
        loop {
            {
                let state = self.state.lock();
                if !state.is_empty() || state.closed {
                    return !state.is_empty();
                }
            }
            self.changed.notified().await;
        }
    }

    /// The jobs to send now, of about `room` in weight. Their answers are expected after `round_trip`.
    pub fn take(&self, room: usize, round_trip: Duration) -> Vec<RedisJob> {
        let mut state = self.state.lock();
        let state = &mut *state;
        let mut taken = Line::default();
        taken.jobs.reserve(state.awaited.jobs.len().min(room));
        state.drop_stale_changes();
        taken.fill_from(&mut state.corrections, room);
        let spare = room.saturating_sub(state.awaited.weight);
        taken.fill_from(&mut state.overdue, spare.max(taken.weight + room.div_ceil(OVERDUE_SHARE)));

        let answered_at = Instant::now() + round_trip;
        let is_hopeless =
            |job: &RedisJob| job.is_unawaited() || job.exchange.deadline.is_some_and(|deadline| deadline < answered_at);
        let first_awaited = taken.jobs.len();
        while taken.weight < room
            && let Some(job) = state.awaited.pop_newest()
        {
            if is_hopeless(&job) { state.set_aside(job, StoreError::Timeout) } else { taken.push(job) }
        }
        while state.awaited.jobs.front().is_some_and(is_hopeless)
            && let Some(job) = state.awaited.pop_oldest()
        {
            state.set_aside(job, StoreError::Timeout);
        }
        let mut taken = Vec::from(taken.jobs);
        taken[first_awaited..].reverse();
        taken
    }

    pub fn take_all(&self) -> Vec<RedisJob> {
        let mut state = self.state.lock();
        let State { corrections, overdue, awaited, .. } = &mut *state;
        [corrections, overdue, awaited].into_iter().flat_map(|line| std::mem::take(line).jobs).collect()
    }

    /// While the node is down, calls fail at once.
    pub fn set_down(&self, down: bool) {
        let mut state = self.state.lock();
        state.down = down;
        while down && let Some(job) = state.awaited.pop_oldest() {
            state.set_aside(job, StoreError::Down);
        }
        state.drop_stale_changes();
    }

    pub fn is_down(&self) -> bool {
        self.state.lock().down
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().is_empty()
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
    fn is_empty(&self) -> bool {
        self.awaited.jobs.is_empty() && self.corrections.jobs.is_empty() && self.overdue.jobs.is_empty()
    }

    /// Answers the job's caller now, and keeps the job if it is still worth sending.
    fn set_aside(&mut self, mut job: RedisJob, error: StoreError) {
        job.fail(error);
        if job.is_unconditional() {
            self.overdue.push(job);
            self.drop_stale_changes();
        }
    }

    fn drop_stale_changes(&mut self) {
        for line in [&mut self.corrections, &mut self.overdue] {
            while line.size > MAX_SIZE || line.jobs.front().is_some_and(is_stale) {
                line.pop_oldest();
                self.meters.lost_changes.inc();
            }
        }
    }
}

fn is_stale(job: &RedisJob) -> bool {
    job.exchange.start.elapsed() > LONGEST_WAIT
}

impl Line {
    fn push(&mut self, job: RedisJob) {
        self.count_in(&job);
        self.jobs.push_back(job);
    }

    /// So that it goes after all the others.
    fn push_as_oldest(&mut self, job: RedisJob) {
        self.count_in(&job);
        self.jobs.push_front(job);
    }

    fn count_in(&mut self, job: &RedisJob) {
        self.weight += job.weight;
        self.size += job.size();
    }

    fn count_out(&mut self, job: &RedisJob) {
        self.weight -= job.weight;
        self.size -= job.size();
    }

    fn pop_oldest(&mut self) -> Option<RedisJob> {
        self.jobs.pop_front().inspect(|job| self.count_out(job))
    }

    fn pop_newest(&mut self) -> Option<RedisJob> {
        self.jobs.pop_back().inspect(|job| self.count_out(job))
    }

    fn fill_from(&mut self, other: &mut Self, up_to: usize) {
        while self.weight < up_to
            && let Some(job) = other.pop_oldest()
        {
            self.push(job);
        }
    }
}
