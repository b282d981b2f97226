//! What a caller and the jobs that carry its bill share: the bill, and the readings as they come back.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::StoreMeters;
use crate::decide::{Bill, Charge, Key, Part, Readings};
use crate::model::StoreError;

pub struct Exchange {
    pub bill: Bill,
    pub start: Instant,
    /// When the caller must have its answer.
    pub deadline: Option<Instant>,
    /// Whether the caller has been answered without the parts that are still out.
    given_up: AtomicBool,
    state: Mutex<State>,
    /// Keeps Weir from exiting while the bill has changes to make whatever the verdict.
    _unsettled: Option<Arc<()>>,
}

struct State {
    readings: Readings,
    /// The jobs that have yet to answer.
    awaited: usize,
    waker: Option<Waker>,
}

impl Exchange {
    pub fn new(bill: Bill, start: Instant, deadline: Option<Instant>, jobs: usize, meters: &StoreMeters) -> Arc<Self> {
        let _unsettled = bill.is_unconditional().then(|| meters.unsettled.clone());
        let state = State { readings: Readings::missing(&bill), awaited: jobs, waker: None };
        Arc::new(Self { bill, start, deadline, given_up: AtomicBool::new(false), state: Mutex::new(state), _unsettled })
    }

    pub fn time_allowed(&self) -> Option<Duration> {
        Some(self.deadline? - self.start)
    }

    /// Ends when every job has answered. Only one task may wait at a time.
    pub fn answered(&self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            let mut state = self.state.lock();
            if state.awaited == 0 {
                return Poll::Ready(());
            }
            state.waker = Some(context.waker().clone());
            Poll::Pending
        })
    }

    /// The readings so far, and whether jobs are still out. What those bring is kept for the next taking.
    pub fn take_readings(&self) -> (Readings, bool) {
        let mut state = self.state.lock();
        if state.awaited == 0 {
            return (std::mem::take(&mut state.readings), false);
        }
        self.given_up.store(true, Ordering::Relaxed);
        let mut readings = std::mem::replace(&mut state.readings, Readings::missing(&self.bill));
        readings.failure.get_or_insert(StoreError::Timeout);
        (readings, true)
    }

    fn answer(&self, fill: impl FnOnce(&mut Readings)) {
        let mut state = self.state.lock();
        fill(&mut state.readings);
        state.awaited -= 1;
        if state.awaited == 0
            && let Some(waker) = state.waker.take()
        {
            drop(state);
            waker.wake();
        }
    }
}

/// One part of a bill, on its way to one server. Dropped, it tells its caller that the store is down.
pub struct Job {
    pub exchange: Arc<Exchange>,
    pub part: Part,
    has_answered: bool,
}

impl Job {
    pub fn new(exchange: Arc<Exchange>, part: Part) -> Self {
        Self { exchange, part, has_answered: false }
    }

    /// A job that no caller waits for.
    pub fn of_one(charge: Charge, meters: &StoreMeters) -> Self {
        let bill = Bill { charges: vec![charge], ..Bill::default() };
        let part = Part::whole(&bill);
        Self::new(Exchange::new(bill, Instant::now(), None, 1, meters), part)
    }

    pub fn bill(&self) -> &Bill {
        &self.exchange.bill
    }

    pub fn key(&self) -> &Key {
        self.part.key(self.bill())
    }

    pub fn is_correction(&self) -> bool {
        match self.part.charges.first() {
            Some(&index) => self.bill().charges[index as usize].operation.is_correction(),
            None => self.bill().tally_moves[self.part.tally_moves[0] as usize].operation.is_correction(),
        }
    }

    /// Whether it changes something even for a refused call, and so is worth sending late.
    pub fn is_unconditional(&self) -> bool {
        self.is_correction() || self.part.is_unconditional(self.bill())
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    /// Whether its caller has had an answer without it.
    pub fn is_unawaited(&self) -> bool {
        self.has_answered || self.exchange.given_up.load(Ordering::Relaxed)
    }

    /// `fill` puts in the readings of the job's part. It is not called if the job has failed already.
    pub fn answer(&mut self, fill: impl FnOnce(&Bill, &Part, &mut Readings)) {
        if !std::mem::replace(&mut self.has_answered, true) {
            self.exchange.answer(|readings| fill(&self.exchange.bill, &self.part, readings));
        }
    }

    /// If it is still sent after this, it makes only the changes that a refused call would.
    pub fn fail(&mut self, error: StoreError) {
        self.part.vetoed = true;
        self.answer(|_, _, readings| readings.failure = Some(error));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.fail(StoreError::Down);
    }
}
