//! Worker threads. Each has a runtime and Redis connections of its own, and keeps the connections it is dealt.
//!
//! A work-stealing runtime would take twice the CPU for each call.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Service;
use super::connection::{Handlers, Protocol};
use super::listener::Accepted;

/// How long calls in flight, and their changes to the store, get to finish at exit. Health watches would never end by themselves.
const EXIT_GRACE: Duration = Duration::from_secs(10);

const SETTLING_POLL: Duration = Duration::from_millis(10);

pub struct Workers(Vec<Worker>);

struct Worker {
    sockets: mpsc::UnboundedSender<Dealt>,
    /// For each protocol, a token that every open connection holds a clone of.
    tokens: [Arc<()>; 2],
    stopped: oneshot::Receiver<()>,
}

struct Dealt {
    protocol: Protocol,
    accepted: Accepted,
    token: Arc<()>,
}

impl Workers {
    /// Returns once each worker has tried its store, so that the first calls find it connected.
    pub async fn start(count: NonZeroUsize, service: impl Fn() -> Service) -> io::Result<Self> {
        let (mut workers, mut readiness) = (Vec::new(), Vec::new());
        for number in 0..count.get() {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (sockets, inbox) = mpsc::unbounded_channel();
            let ((set_ready, ready), (set_stopped, stopped)) = (oneshot::channel(), oneshot::channel());
            let service = Arc::new(service());
            thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                runtime.block_on(work(service, inbox, set_ready));
                let _ = set_stopped.send(());
            })?;
            workers.push(Worker { sockets, tokens: Default::default(), stopped });
            readiness.push(ready);
        }
        futures_util::future::join_all(readiness).await;
        Ok(Self(workers))
    }

    /// Deals the connection to the worker that has fewest of its kind, so that probes do not skew Envoy's.
    pub fn adopt(&self, protocol: Protocol, accepted: Accepted) {
        if let Some(worker) = self.0.iter().min_by_key(|worker| Arc::strong_count(&worker.tokens[protocol as usize])) {
            let _ = worker.sockets.send(Dealt { protocol, accepted, token: worker.tokens[protocol as usize].clone() });
        }
    }

    /// Sends GOAWAY on every connection, and waits for the calls in flight.
    pub async fn stop(self) {
        let stopping: Vec<_> = self.0.into_iter().map(|worker| worker.stopped).collect();
        futures_util::future::join_all(stopping).await;
    }
}

async fn work(service: Arc<Service>, mut inbox: mpsc::UnboundedReceiver<Dealt>, set_ready: oneshot::Sender<()>) {
    service.engine.connect().await;
    let handlers = Handlers::new(&service);
    let _ = set_ready.send(());
    let closing = watch::Sender::new(false);
    while let Some(Dealt { protocol, accepted, token }) = inbox.recv().await {
        let connection = handlers.clone().serve(protocol, accepted, closing.subscribe());
        tokio::spawn(async move {
            connection.await;
            drop(token);
        });
    }
    closing.send_replace(true);
    let store = &service.engine.meters().store;
    let finish = async {
        closing.closed().await;
        while store.unsettled_calls() > 0 {
            sleep(SETTLING_POLL).await;
        }
    };
    if timeout(EXIT_GRACE, finish).await.is_err() && store.unsettled_calls() > 0 {
        warn!("exiting without the recorded costs, refunds or undos of {} calls", store.unsettled_calls());
    }
}
