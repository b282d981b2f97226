//! Decides which gRPC calls a worker takes on when more come than its CPU can answer.
//!
//! A worker that started every call it read would read less and less often, until all calls were late before it saw
//! them. So it starts only a little work at a time, and keeps reading in between. Once the oldest call has
//! waited long, the newest go first, since they have the most time left.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::Instant;

use super::direct::{Call, Timing};

/// About a millisecond of work, in bytes of messages.
const WORK_PER_TURN: usize = 32 << 10;
/// What a call costs apart from its message, in the same measure.
const WORK_PER_CALL: usize = 100;

/// About 16 MB.
const MAX_WAITING: usize = 16_384;
/// How long a call without a deadline lets newer ones go first.
const LONGEST_COURTESY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Intake(Mutex<State>);

#[derive(Default)]
struct State {
    /// The work of the calls whose tasks have yet to run.
    unstarted: usize,
    /// Oldest first.
    waiting: VecDeque<Waiting>,
    is_draining: bool,
}

struct Waiting {
    call: Call,
    work: usize,
    patience: Duration,
}

impl Intake {
    pub fn take(self: &Arc<Self>, mut call: Call) {
        let work = WORK_PER_CALL + call.bytes();
        let mut state = self.0.lock();
        if !state.is_draining && state.unstarted < WORK_PER_TURN {
            return self.start(&mut state, call, work);
        }
        // The last quarter is too little for the store's answer and the way back.
        let patience = call.timeout().map_or(LONGEST_COURTESY, |timeout| timeout / 4 * 3);
        state.waiting.push_back(Waiting { call, work, patience });
        if !std::mem::replace(&mut state.is_draining, true) {
            tokio::spawn(self.clone().drain());
        }
    }

    fn start(self: &Arc<Self>, state: &mut State, call: Call, work: usize) {
        state.unstarted += work;
        let intake = self.clone();
        // Boxed, because the runtime copies a whole future at each change of its state.
        let answering = Box::pin(call.answer(Timing::InTime));
        tokio::spawn(async move {
            intake.0.lock().unstarted -= work;
            answering.await;
        });
    }

    async fn drain(self: Arc<Self>) {
        let mut late = Vec::new();
        loop {
            let is_draining = self.take_turn(&mut late);
            for call in late.drain(..) {
                // Most end at once, and then need no task.
                let mut answering = Box::pin(call.answer(Timing::Late));
                if (&mut answering).now_or_never().is_none() {
                    tokio::spawn(answering);
                }
            }
            if !is_draining {
                return;
            }
            yield_now().await;
        }
    }

    /// Starts some calls, and gathers the late ones. Returns whether any are left.
    fn take_turn(self: &Arc<Self>, late: &mut Vec<Call>) -> bool {
        let now = Instant::now();
        let mut state = self.0.lock();
        let is_late = |waiting: &Waiting| now - waiting.call.arrival >= waiting.patience;
        let has_waited_long = |waiting: &Waiting| now - waiting.call.arrival >= waiting.patience / 2;
        let pop =
            if state.waiting.front().is_some_and(has_waited_long) { VecDeque::pop_back } else { VecDeque::pop_front };
        while state.unstarted < WORK_PER_TURN
            && let Some(next) = pop(&mut state.waiting)
        {
            if is_late(&next) { late.push(next.call) } else { self.start(&mut state, next.call, next.work) }
        }
        while state.waiting.len() > MAX_WAITING || state.waiting.front().is_some_and(is_late) {
            late.extend(state.waiting.pop_front().map(|oldest| oldest.call));
        }
        state.is_draining = !state.waiting.is_empty();
        state.is_draining
    }
}
