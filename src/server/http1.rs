//! Serves one HTTP/1 connection, on the HTTP, admin or Prometheus port.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tower::ServiceExt;

use super::call::ClientAddress;
use super::codec::MAX_MESSAGE_BYTES;
use super::peers::{Outgoing, Peer};
use super::upload::read_whole;
use crate::net::Stream;

/// Load balancers keep an idle connection for up to 10 minutes, and fail a request if the server closes it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(11 * 60);

/// Also the longest head of a request. Envoy allows 60 KiB.
const MAX_BUFFER_BYTES: usize = 64 << 10;

pub async fn serve(stream: Box<dyn Stream>, peer: &Arc<Peer>, router: Router, closing: impl Future<Output = ()>) {
    let service = service_fn(|request| async {
        let response = answer(request, peer, router.clone()).await;
        let peer = peer.clone();
        let charged = |body: Body| body.map_frame(move |frame| frame.map_data(|data| Outgoing::new(&peer, data)));
        Ok::<_, Infallible>(response.map(charged))
    });
    let connection = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES)
        // Otherwise hyper may copy a reply into a buffer of its own, where it is charged to nobody.
        .writev(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closing => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn answer(request: Request<Incoming>, peer: &Arc<Peer>, router: Router) -> Response {
    peer.note_greeting();
    let (mut head, body) = request.into_parts();
    let body = match read_whole(peer, &head, body.into_data_stream(), MAX_MESSAGE_BYTES).await {
        Ok(body) => body,
        Err(error) => return (StatusCode::from(error), format!("{error}\n")).into_response(),
    };
    peer.note_call();
    head.extensions.insert(ClientAddress(peer.address));
    let Ok(response) = router.oneshot(Request::from_parts(head, Body::from(body))).await;
    response
}
