//! Where jobs wait for one node, and which of them go next when there are too many.
//!
//! A call that would wait too long is not let in. If the oldest has still waited long, the newest go first, since
//! they have the most time left. A job that cannot be answered in time is dropped, unless it holds a change that must
//! be made whatever the verdict. That one follows when there is room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::job::RedisJob;
use super::pace::Forecast;
use crate::model::StoreError;
use crate::store::StoreMeters;
use crate::store::exchange::Exchange;
use crate::store::timeout::DEFAULT_TIMEOUT;

/// The counters and totals in each line: about 30 MB, and more than Redis can take within the default timeout.
const MAX_SIZE: usize = 65_536;

/// How long a change waits for a node that is down or overloaded. A bucket is charged when the change
/// arrives, so much older ones would land in a lump on calls that have nothing to do with them.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// While ordinary calls wait, each lesser line gets one part in this many of a flight.
const LESSER_SHARE: usize = 8;

const OVERLOAD_MEMORY: Duration = Duration::from_millis(50);

pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// These go first, so that a caller's next call sees its last one undone.
    corrections: Line,
    awaited: Line,
    /// The parts of calls that are so large that they would keep the others waiting.
    bulky: Line,
    /// Jobs whose callers have had their answer.
    overdue: Line,
    forecast: Forecast,
    /// When a call last found `awaited` too long.
    last_too_long: Option<Instant>,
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
        Self { state: Mutex::new(State { meters, ..State::default() }), changed: Notify::new() }
    }

    /// A burst may use half of a call's time. Under lasting overload a long line serves no more calls than a short one.
    pub fn is_short_enough(&self, exchange: &Exchange) -> bool {
        let Some(time_allowed) = exchange.time_allowed() else { return true };
        let now = exchange.start;
        let mut state = self.state.lock();
        let is_overloaded = state.last_too_long.is_some_and(|then| now - then < OVERLOAD_MEMORY);
        let longest_wait = time_allowed / if is_overloaded { 8 } else { 2 };
        let is_short = state.forecast.wait_behind(state.awaited.weight) <= longest_wait;
        if !is_short {
            state.last_too_long = Some(now);
        }
        is_short
    }

    pub fn push(&self, job: RedisJob) {
        let mut state = self.state.lock();
        let was_empty = state.is_empty();
        if job.is_correction() {
            state.corrections.push(job);
            state.drop_stale_changes();
        } else if state.down || job.has_answered() {
            state.set_aside(job, StoreError::Down);
        } else {
            let is_bulky = job.is_of_a_large_call();
            state.line(is_bulky).push(job);
            while state.line(is_bulky).size > MAX_SIZE
                && let Some(oldest) = state.line(is_bulky).pop_oldest()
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

    /// The jobs to send now, of about `room` in weight.
    pub fn take(&self, room: usize, forecast: Forecast, now: Instant) -> Vec<RedisJob> {
        let mut state = self.state.lock();
        let state = &mut *state;
        state.forecast = forecast;
        let mut taken = Line::default();
        taken.jobs.reserve(state.awaited.jobs.len().min(room));
        state.drop_stale_changes();
        taken.fill_from(&mut state.corrections, room);

        let spare = room.saturating_sub(state.awaited.weight);
        let lesser_room = |taken: &Line| spare.max(taken.weight + room.div_ceil(LESSER_SHARE));
        let up_to = lesser_room(&taken);
        taken.fill_from(&mut state.overdue, up_to);
        let up_to = lesser_room(&taken);
        state.take_awaited(true, &mut taken, up_to, now);
        // One part of a large call may be more than all the room.
        let up_to = room.max(taken.weight + room / 2);
        state.take_awaited(false, &mut taken, up_to, now);
        taken.jobs.into()
    }

    pub fn take_all(&self) -> Vec<RedisJob> {
        let mut state = self.state.lock();
        let State { corrections, overdue, awaited, bulky, .. } = &mut *state;
        [corrections, overdue, awaited, bulky].into_iter().flat_map(|line| std::mem::take(line).jobs).collect()
    }

    /// While the node is down, calls fail at once.
    pub fn set_down(&self, down: bool) {
        let mut state = self.state.lock();
        state.down = down;
        while down && let Some(job) = state.awaited.pop_oldest().or_else(|| state.bulky.pop_oldest()) {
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
        [&self.awaited, &self.bulky, &self.corrections, &self.overdue].iter().all(|line| line.jobs.is_empty())
    }

    fn line(&mut self, is_bulky: bool) -> &mut Line {
        if is_bulky { &mut self.bulky } else { &mut self.awaited }
    }

    fn take_awaited(&mut self, is_bulky: bool, taken: &mut Line, up_to: usize, now: Instant) {
        let answered_at = now + self.forecast.next_round_trip;
        let is_hopeless =
            |job: &RedisJob| job.is_unawaited() || job.exchange.deadline.is_some_and(|deadline| deadline < answered_at);
        let is_newest_first = self.line(is_bulky).jobs.front().is_some_and(|oldest| has_waited_long(oldest, now));
        let pop = if is_newest_first { Line::pop_newest } else { Line::pop_oldest };
        let first = taken.jobs.len();
        while taken.weight < up_to
            && let Some(job) = pop(self.line(is_bulky))
        {
            if is_hopeless(&job) { self.set_aside(job, StoreError::Timeout) } else { taken.push(job) }
        }
        if is_newest_first {
            taken.jobs.make_contiguous()[first..].reverse();
        }
        while self.line(is_bulky).jobs.front().is_some_and(is_hopeless)
            && let Some(job) = self.line(is_bulky).pop_oldest()
        {
            self.set_aside(job, StoreError::Timeout);
        }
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
                line.pop_oldest().inspect(|job| self.meters.note_lost(job));
            }
        }
    }
}

fn has_waited_long(job: &RedisJob, now: Instant) -> bool {
    now - job.exchange.start > job.exchange.time_allowed().unwrap_or(DEFAULT_TIMEOUT).min(DEFAULT_TIMEOUT) / 3 * 2
}

fn is_stale(job: &RedisJob) -> bool {
    job.exchange.start.elapsed() > LONGEST_WAIT
}

impl Line {
    fn push(&mut self, job: RedisJob) {
        self.weight += job.weight;
        self.size += job.size();
        self.jobs.push_back(job);
    }

    fn pop_oldest(&mut self) -> Option<RedisJob> {
        self.jobs.pop_front().inspect(|job| self.count_out(job))
    }

    fn pop_newest(&mut self) -> Option<RedisJob> {
        self.jobs.pop_back().inspect(|job| self.count_out(job))
    }

    fn count_out(&mut self, job: &RedisJob) {
        self.weight -= job.weight;
        self.size -= job.size();
    }

    fn fill_from(&mut self, other: &mut Self, up_to: usize) {
        while self.weight < up_to
            && let Some(job) = other.pop_oldest()
        {
            self.push(job);
        }
    }
}
