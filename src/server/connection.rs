//! Serves one connection: HTTP/2 for gRPC, and HTTP/1 for the rest.

use std::future::{Future, pending};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::direct::Call;
use super::grpc::{Grpc, GrpcPeer};
use super::listener::Accepted;
use super::peers::{Outgoing, Peer, Peers};
use super::tls::ServerTls;
use super::{Service, http, http1};
use crate::net::Stream;

/// Above the cap on held calls, so that they never keep others waiting for a stream.
const MAX_STREAMS: u32 = 32_768;
/// h2 also derives from this how many small frames may be unread, which after a stall is one for each stream.
const CONNECTION_WINDOW: u32 = 32 << 20;
const STREAM_WINDOW: u32 = 1 << 20;
const MAX_HEADER_BYTES: u32 = 128 << 10;
/// A connection keeps room for so many calls that are read together.
const USUAL_BATCH: usize = 64;

#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    Http,
}

/// How gRPC connections are secured, and how long they live. Ending them lets clients find new replicas.
pub struct Transport {
    pub tls: Option<ServerTls>,
    pub max_age: Duration,
    /// How long calls in flight get after that.
    pub max_age_grace: Duration,
}

#[derive(Clone)]
pub struct Handlers {
    grpc: Arc<Grpc>,
    transport: Arc<Transport>,
    http: axum::Router,
}

impl Handlers {
    pub fn new(service: &Arc<Service>) -> Self {
        Self {
            grpc: Grpc::new(service).into(),
            transport: service.transport.clone(),
            http: http::router(service.clone()),
        }
    }

    /// Holds `closing` until the connection has ended.
    pub async fn serve(self, protocol: Protocol, accepted: Accepted, mut closing: watch::Receiver<bool>) {
        let closing = async { drop(closing.wait_for(|closing| *closing).await) };
        let serve = async move |stream, peer| match protocol {
            Protocol::Http => http1::serve(stream, &peer, self.http, closing).await,
            Protocol::Grpc => drop(self.serve_grpc(stream, peer, closing).await),
        };
        accepted.serve(serve).await;
    }

    async fn serve_grpc(
        self,
        mut stream: Box<dyn Stream>,
        peer: Arc<Peer>,
        closing: impl Future<Output = ()>,
    ) -> Option<()> {
        if let Some(tls) = &self.transport.tls {
            stream = Box::new(tls.accept(stream).await?) as Box<dyn Stream>;
        }
        let handshake = h2::server::Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            // Envoy resets every call that times out. That is no attack, and must not end the connection.
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .handshake(stream);
        // Spread by a tenth, so that connections that opened together do not close together.
        let aged = sleep(self.transport.max_age.mul_f64(0.9 + fastrand::f64() / 5.0));
        let mut ending = pin!(async {
            tokio::select! {
                () = closing => {}
                () = aged => {}
            }
        });
        let mut connection = tokio::select! {
            biased;
            connection = handshake => connection.ok()?,
            () = &mut ending => return None,
        };
        peer.note_greeting();
        let client = Arc::new(GrpcPeer { grpc: self.grpc, peer });
        tokio::select! {
            biased;
            () = accept_calls(&mut connection, &client) => return None,
            () = ending => connection.graceful_shutdown(),
        }
        timeout(self.transport.max_age_grace, accept_calls(&mut connection, &client)).await.ok()
    }
}

/// A connection's errors are its peer's business, so they are not reported.
async fn accept_calls(connection: &mut h2::server::Connection<Box<dyn Stream>, Outgoing>, client: &Arc<GrpcPeer>) {
    let mut calls = Vec::new();
    let mut is_open = true;
    while is_open && let Some(Ok(first)) = connection.accept().await {
        let arrival = Instant::now();
        let call = |(request, respond)| Call { client: client.clone(), request, respond, arrival };
        calls.push(call(first));
        // Accepting also writes the replies so far. So all are accepted before any is answered, and one write serves them.
        while is_open && let Some(next) = connection.accept().now_or_never() {
            is_open = matches!(next, Some(Ok(_)));
            calls.extend(next.and_then(Result::ok).map(call));
        }
        client.grpc.intake.take(&mut calls);
        calls.shrink_to(USUAL_BATCH);
    }
}

/// Serves a port of its own on the current runtime.
pub async fn serve_port(listener: super::Listener, peers: Arc<Peers>, router: axum::Router) {
    let adopt = |accepted: Accepted| {
        let router = router.clone();
        tokio::spawn(accepted.serve(async move |stream, peer| http1::serve(stream, &peer, router, pending()).await));
    };
    listener.accept_all(&peers, adopt).await;
}
