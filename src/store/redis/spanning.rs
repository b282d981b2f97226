//! A call whose counters lie under several tags or on several servers.
//!
//! Each part is decided on its own, at once. If the call turns out refused, what the parts charged is undone.

use std::sync::Arc;

use hashbrown::HashMap;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::RedisStore;
use super::job::JobResult;
use super::step::Receipt;
use crate::algorithm::{Operation, Reading, admits};
use crate::store::{Answer, KeyedCharge, StoreError, TallyMove};

struct Part {
    /// Where its charges stand in the call.
    indices: Vec<usize>,
    pending: Option<oneshot::Receiver<JobResult>>,
}

struct Spanning {
    store: RedisStore,
    charges: Arc<[KeyedCharge]>,
    parts: Vec<Part>,
    readings: Vec<Option<Reading>>,
    error: Option<StoreError>,
}

pub async fn charge(store: &RedisStore, charges: &Arc<[KeyedCharge]>, start: Instant, give_up: Instant) -> Answer {
    let call = Spanning::send(store, charges, start);
    let (reply, answer) = oneshot::channel();
    // A task of its own, so that the undo is made even if the caller leaves.
    tokio::spawn(call.finish(reply, give_up));
    answer.await.unwrap_or_else(|_| Answer::Partial(vec![None; charges.len()], StoreError::Down))
}

impl Spanning {
    fn send(store: &RedisStore, charges: &Arc<[KeyedCharge]>, start: Instant) -> Self {
        let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, keyed) in charges.iter().enumerate() {
            groups.entry(store.destination(keyed)).or_default().push(index);
        }
        let has_quota = |group: &&Vec<usize>| group.iter().any(|&at| charges[at].charge.role.is_quota());
        let quotas_together = groups.values().filter(has_quota).count() == 1;
        let own_view = |&at: &usize| charges[at].clone().seeing_quotas(quotas_together);
        let send = |indices: Vec<usize>| {
            let pending = Some(store.submit(indices.iter().map(own_view).collect(), Vec::new(), start));
            Part { indices, pending }
        };
        let parts = groups.into_values().map(send).collect();
        Self { store: store.clone(), charges: charges.clone(), parts, readings: vec![None; charges.len()], error: None }
    }

    async fn finish(mut self, reply: oneshot::Sender<Answer>, give_up: Instant) {
        if timeout_at(give_up, self.gather()).await.is_ok() {
            self.undo_if_refused();
            let _ = reply.send(self.answer());
        } else {
            self.gather_arrived();
            let _ = reply.send(self.answer());
            self.gather().await;
            self.undo_if_refused();
        }
    }

    async fn gather(&mut self) {
        for index in 0..self.parts.len() {
            if let Some(pending) = &mut self.parts[index].pending {
                let result = pending.await.unwrap_or(Err(StoreError::Down));
                self.record(index, result);
            }
        }
    }

    fn gather_arrived(&mut self) {
        for index in 0..self.parts.len() {
            match self.parts[index].pending.as_mut().map(oneshot::Receiver::try_recv) {
                None | Some(Err(oneshot::error::TryRecvError::Empty)) => {}
                Some(result) => self.record(index, result.unwrap_or(Err(StoreError::Down))),
            }
        }
    }

    fn record(&mut self, index: usize, result: JobResult) {
        let part = &mut self.parts[index];
        part.pending = None;
        match result {
            Ok(readings) => {
                part.indices.iter().zip(readings).for_each(|(&at, reading)| self.readings[at] = Some(reading))
            }
            Err(error) => self.error = Some(error),
        }
    }

    fn answer(&self) -> Answer {
        match self.readings.iter().copied().collect() {
            Some(readings) => Answer::Whole(readings),
            None => Answer::Partial(self.readings.clone(), self.error.unwrap_or(StoreError::Timeout)),
        }
    }

    /// If a part failed, nothing is undone: Envoy may yet let the request through.
    fn undo_if_refused(&mut self) {
        let Answer::Whole(readings) = self.answer() else { return };
        if admits(self.charges.iter().zip(&readings).map(|(keyed, reading)| (keyed.charge.role, reading.room))) {
            return;
        }
        let mut undone: HashMap<&[u8], u64> = HashMap::new();
        for part in &self.parts {
            let (mut undos, mut receipts) = (Vec::<KeyedCharge>::new(), Vec::new());
            let mut last_undone = None;
            for &at in &part.indices {
                let (keyed, mut reading) = (&self.charges[at], readings[at]);
                let units = undone.entry(keyed.key.as_bytes()).or_default();
                if reading.applied && keyed.charge.operation == Operation::IfAdmitted {
                    undos.push(KeyedCharge { tally: None, ..keyed.clone() });
                    last_undone = Some(at);
                    receipts.push(Receipt::from(&reading));
                    reading.applied = false;
                    *units += keyed.charge.cost;
                }
                reading.deduct(*units);
                // A hit no longer counts once any of its rule's charges is undone.
                if let (Some(tally), Some(tallied), Some(undo)) =
                    (keyed.tally.as_deref(), &mut reading.tally, undos.last_mut())
                    && tallied.moved
                    && last_undone.is_some_and(|undone| at - undone < tally.span)
                {
                    undo.tally = Some(Box::new(TallyMove { span: 1, ..tally.clone() }));
                    (tallied.moved, tallied.total) = (false, tallied.total.saturating_sub(keyed.charge.cost));
                }
                self.readings[at] = Some(reading);
            }
            if !undos.is_empty() {
                self.store.submit(undos.into(), receipts, Instant::now());
            }
        }
    }
}
