//! The gRPC port through tonic: health, reflection, and those calls of `ShouldRateLimit` that `direct` leaves.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http_body_util::{BodyExt, StreamBody};
use hyper::HeaderMap;
use hyper::body::{Body as _, Frame};
use hyper::header::HeaderName;
use hyper::http::request::Parts;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::Service;
use super::codec::MAX_MESSAGE_BYTES;
use crate::limiter::Caller;
use crate::model::{CallError, Request};
use crate::server::proto::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use crate::server::proto::{DESCRIPTOR_SET, RateLimitRequest, RateLimitResponse};
use crate::telemetry::Interface;

static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub struct Grpc {
    pub service: Arc<Service>,
    routes: Routes,
}

impl Grpc {
    pub fn new(service: &Arc<Service>) -> Self {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes =
            Routes::new(RateLimitServiceServer::from_arc(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
                .add_service(service.health.grpc_service())
                .add_service(reflection().build_v1().expect("the built-in descriptors are valid"))
                .add_service(reflection().build_v1alpha().expect("the built-in descriptors are valid"));
        Self { service: service.clone(), routes: routes.prepare() }
    }

    /// `read` holds the frames that have been taken from the body already.
    pub async fn answer_with_tonic(
        &self,
        head: Parts,
        read: Vec<Bytes>,
        body: RecvStream,
        respond: SendResponse<Bytes>,
    ) {
        let unread = stream::unfold(body, |mut body| async { Some((next_frame(&mut body).await?, body)) });
        let frames = stream::iter(read).map(Ok).chain(unread).map_ok(Frame::data).boxed();
        let request = hyper::Request::from_parts(head, Body::new(StreamBody::new(frames)));
        let Ok(mut response) = self.routes.clone().oneshot(request).await;
        if Status::from_header_map(response.headers()).is_some_and(|status| status.code() == Code::OutOfRange) {
            response = Status::invalid_argument(format!("a message may be at most {} MiB", MAX_MESSAGE_BYTES >> 20))
                .into_http();
        }
        // An error here means that the caller has left.
        let _ = relay(response, respond).await;
    }
}

/// The next frame of data. The peer may send more as soon as it is taken.
pub async fn next_frame(body: &mut RecvStream) -> Option<Result<Bytes, h2::Error>> {
    Some(body.data().await?.and_then(|frame| body.flow_control().release_capacity(frame.len()).map(|()| frame)))
}

async fn relay(response: hyper::Response<Body>, mut respond: SendResponse<Bytes>) -> Result<(), h2::Error> {
    let (head, mut body) = response.into_parts();
    let has_body = !body.is_end_stream();
    let mut stream = respond.send_response(hyper::Response::from_parts(head, ()), !has_body)?;
    if !has_body {
        return Ok(());
    }
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame.transpose().map_err(|_| Reason::INTERNAL_ERROR)?,
            reset = poll_fn(|context| stream.poll_reset(context)) => return Err(reset?.into()),
        };
        match frame.map(Frame::into_data) {
            None => return stream.send_data(Bytes::new(), true),
            Some(Err(trailers)) => return stream.send_trailers(trailers.into_trailers().unwrap_or_default()),
            Some(Ok(data)) => {
                // Waiting for room keeps a peer that does not read from piling up replies.
                stream.reserve_capacity(1);
                while stream.capacity() == 0 {
                    poll_fn(|context| stream.poll_capacity(context)).await.ok_or(Reason::CANCEL)??;
                }
                stream.send_data(data, false)?;
            }
        }
    }
}

impl Service {
    pub(super) async fn answer(
        &self,
        headers: &HeaderMap,
        message: RateLimitRequest,
    ) -> Result<RateLimitResponse, Status> {
        let timeout = headers.get(&GRPC_TIMEOUT).and_then(|value| parse_timeout(value.as_bytes()));
        let request = Request { timeout, ..message.into() };
        let decision = self.decide(&request, Caller::now(None), Interface::Grpc, self.begin_span(headers)).await?;
        Ok(self.reply.build(&request, &decision))
    }
}

#[tonic::async_trait]
impl RateLimitService for Service {
    async fn should_rate_limit(
        &self,
        call: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let (metadata, _, message) = call.into_parts();
        self.answer(metadata.as_ref(), message).await.map(tonic::Response::new)
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let code = if matches!(error, CallError::Invalid(_)) { Code::InvalidArgument } else { Code::Unavailable };
        Self::new(code, error.to_string())
    }
}

/// tonic keeps its own parser private.
fn parse_timeout(header: &[u8]) -> Option<Duration> {
    let (unit, digits) = header.split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3_600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}
