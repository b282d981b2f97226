//! Serves one connection: HTTP/2 for gRPC, and HTTP/1 for the rest.

use std::future::{Future, pending};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::grpc::Grpc;
use super::listener::Socket;
use super::tls::ServerTls;
use super::{Service, http};
use crate::net::Stream;

/// Above the cap on held calls, so that they never keep others waiting for a stream.
const MAX_STREAMS: u32 = 32_768;
/// h2 also derives from this how many small frames may be unread, which after a stall is one for each stream.
const CONNECTION_WINDOW: u32 = 32 << 20;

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
    grpc: Grpc,
    transport: Arc<Transport>,
    http: axum::Router,
}

impl Handlers {
    pub fn new(service: &Arc<Service>) -> Self {
        Self { grpc: Grpc::new(service), transport: service.transport.clone(), http: http::router(service.clone()) }
    }

    /// Holds `closing` until the connection has ended.
    pub async fn serve(self, protocol: Protocol, socket: Socket, mut closing: watch::Receiver<bool>) {
        let closing = async { drop(closing.wait_for(|closing| *closing).await) };
        match protocol {
            Protocol::Http => serve_http(socket, self.http, closing).await,
            Protocol::Grpc => drop(self.serve_grpc(socket, closing).await),
        }
    }

    async fn serve_grpc(self, socket: Socket, closing: impl Future<Output = ()>) -> Option<()> {
        let mut stream = socket.register().ok()?;
        if let Some(tls) = &self.transport.tls {
            stream = Box::new(tls.accept(stream).await?) as Box<dyn Stream>;
        }
        let connection = http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // Envoy resets every call that times out. That is no attack, and must not end the connection.
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .serve_connection(TokioIo::new(stream), self.grpc);
        // Spread by a tenth, so that connections that opened together do not close together.
        let aged = sleep(self.transport.max_age.mul_f64(0.9 + fastrand::f64() / 5.0));
        let ending = async {
            tokio::select! {
                () = closing => {}
                () = aged => {}
            }
        };
        let finished =
            until_closed(connection, ending, self.transport.max_age_grace, |connection| connection.graceful_shutdown());
        finished.await;
        Some(())
    }
}

pub async fn serve_http(socket: Socket, router: axum::Router, closing: impl Future<Output = ()>) {
    let Ok(stream) = socket.register() else { return };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    until_closed(connection, closing, Duration::MAX, |connection| connection.graceful_shutdown()).await;
}

/// Serves a port of its own on the current runtime.
pub async fn serve_port(listener: super::Listener, router: axum::Router) {
    listener.accept_all(|socket| drop(tokio::spawn(serve_http(socket, router.clone(), pending())))).await;
}

/// A connection's errors are its peer's business, so they are not reported.
async fn until_closed<C: Future>(
    connection: C,
    closing: impl Future<Output = ()>,
    grace: Duration,
    close: impl FnOnce(Pin<&mut C>),
) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closing => {}
    }
    close(connection.as_mut());
    let _ = timeout(grace, connection).await;
}
