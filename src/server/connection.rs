//! Serves one connection: HTTP/2 for gRPC, and HTTP/1 for the rest.

use std::future::Future;
use std::pin::{Pin, pin};
use std::sync::Arc;

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tracing::trace;

use super::grpc::Grpc;
use super::{Service, http};

/// Above the cap on held calls, so that they never keep others waiting for a stream.
const MAX_STREAMS: u32 = 32_768;
/// h2 also derives from this how many small frames may be unread, which after a stall is one for each stream.
const CONNECTION_WINDOW: u32 = 32 << 20;

#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    Http,
}

#[derive(Clone)]
pub struct Handlers {
    grpc: Grpc,
    http: axum::Router,
}

impl Handlers {
    pub fn new(service: &Arc<Service>) -> Self {
        Self { grpc: Grpc::new(service), http: http::router(service.clone()) }
    }

    pub async fn serve(self, protocol: Protocol, socket: std::net::TcpStream, closing: watch::Receiver<bool>) {
        let Ok(socket) = TcpStream::from_std(socket).map(TokioIo::new) else { return };
        let result = match protocol {
            Protocol::Grpc => {
                let connection = http2::Builder::new(TokioExecutor::new())
                    .auto_date_header(false)
                    .max_concurrent_streams(MAX_STREAMS)
                    .initial_connection_window_size(CONNECTION_WINDOW)
                    // Envoy resets every call that times out. That is no attack, and must not end the connection.
                    .max_pending_accept_reset_streams(usize::MAX)
                    .max_local_error_reset_streams(None)
                    .serve_connection(socket, self.grpc);
                until_closed(connection, closing, |connection| connection.graceful_shutdown()).await
            }
            Protocol::Http => {
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(socket, TowerToHyperService::new(self.http));
                until_closed(connection, closing, |connection| connection.graceful_shutdown()).await
            }
        };
        if let Err(error) = result {
            trace!("a connection ended: {error}");
        }
    }
}

async fn until_closed<C: Future>(
    connection: C,
    mut closing: watch::Receiver<bool>,
    close: impl FnOnce(Pin<&mut C>),
) -> C::Output {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        result = &mut connection => return result,
        _ = closing.wait_for(|closing| *closing) => {}
    }
    close(connection.as_mut());
    connection.await
}
