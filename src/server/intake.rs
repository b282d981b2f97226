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
    /// The work begun in this turn. While there is some, a task is waiting to begin the next turn.
    begun: usize,
    /// Oldest first.
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    call: Call,
    patience: Duration,
}

impl Intake {
    /// Takes the calls that were read together.
    pub fn take(self: &Arc<Self>, calls: &mut Vec<Call>) {
        let mut state = self.0.lock();
        if state.begun == 0 {
            tokio::spawn(self.clone().take_turns());
        }
        for call in calls.drain(..) {
            if state.waiting.is_empty() && state.begun < WORK_PER_TURN {
                state.begin(call);
            } else {
                // The last quarter is too little for the store's answer and the way back.
                let patience = call.timeout().map_or(LONGEST_COURTESY, |timeout| timeout / 4 * 3);
                state.waiting.push_back(Waiting { call, patience });
            }
        }
    }

    async fn take_turns(self: Arc<Self>) {
        while self.0.lock().take_turn() {
            yield_now().await;
        }
    }
}

impl State {
    fn begin(&mut self, mut call: Call) {
        self.begun += WORK_PER_CALL + call.bytes();
        run(call, Timing::InTime);
    }

    /// Begins some of the waiting calls, and ends the late ones. Returns whether another turn must follow.
    fn take_turn(&mut self) -> bool {
        self.begun = 0;
        if self.waiting.is_empty() {
            return false;
        }
        let now = Instant::now();
        let is_late = |waiting: &Waiting| now - waiting.call.arrival >= waiting.patience;
        let has_waited_long = |waiting: &Waiting| now - waiting.call.arrival >= waiting.patience / 2;
        let pop =
            if self.waiting.front().is_some_and(has_waited_long) { VecDeque::pop_back } else { VecDeque::pop_front };
        while self.begun < WORK_PER_TURN
            && let Some(next) = pop(&mut self.waiting)
        {
            if is_late(&next) { run(next.call, Timing::Late) } else { self.begin(next.call) }
        }
        while (self.waiting.len() > MAX_WAITING || self.waiting.front().is_some_and(is_late))
            && let Some(oldest) = self.waiting.pop_front()
        {
            run(oldest.call, Timing::Late);
        }
        self.begun > 0
    }
}

/// A call that ends at once, as one on the embedded store does, needs no task.
fn run(call: Call, timing: Timing) {
    // Boxed, because the runtime copies a whole future at each change of its state.
    let mut answering = Box::pin(call.answer(timing));
    if (&mut answering).now_or_never().is_none() {
        tokio::spawn(answering);
    }
}
