//! The gRPC port through tonic: health, reflection, and those calls of `ShouldRateLimit` that `direct` leaves.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::HeaderMap;
use hyper::body::{Body as _, Frame};
use hyper::header::HeaderName;
use hyper::http::request::Parts;
use tokio::time::{Instant, timeout_at};
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::Service;
use super::call::ClientAddress;
use super::codec::MAX_MESSAGE_BYTES;
use super::intake::Intake;
use super::peers::{Charge, Outgoing, Peer};
use super::upload::{UPLOAD_TIMEOUT, UploadError, charge_for_head};
use crate::limiter::Caller;
use crate::model::{CallError, Request};
use crate::server::proto::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use crate::server::proto::{DESCRIPTOR_SET, RateLimitRequest, RateLimitResponse};
use crate::telemetry::Interface;

static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// A question for health or reflection holds only a name. tonic sets aside as much as a message claims to be.
const MAX_QUESTION_BYTES: usize = 4 << 10;
/// tonic's buffers for one stream.
const STREAM_BYTES: usize = 16 << 10;
/// A tool keeps its reflection stream open while somebody types.
const REFLECTION_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// What the calls of one connection share.
pub struct GrpcPeer {
    pub grpc: Arc<Grpc>,
    pub peer: Arc<Peer>,
}

pub struct Grpc {
    pub service: Arc<Service>,
    pub intake: Arc<Intake>,
    routes: Routes,
}

impl Grpc {
    pub fn new(service: &Arc<Service>) -> Self {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let calls = RateLimitServiceServer::from_arc(service.clone());
        let v1 = reflection().build_v1().expect("the built-in descriptors are valid");
        let v1alpha = reflection().build_v1alpha().expect("the built-in descriptors are valid");
        let routes = Routes::new(calls.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(service.health.grpc_service().max_decoding_message_size(MAX_QUESTION_BYTES))
            .add_service(v1.max_decoding_message_size(MAX_QUESTION_BYTES))
            .add_service(v1alpha.max_decoding_message_size(MAX_QUESTION_BYTES));
        Self { service: service.clone(), intake: Arc::default(), routes: routes.prepare() }
    }

    async fn route(&self, head: Parts, body: Body) -> hyper::Response<Body> {
        let Ok(response) = self.routes.clone().oneshot(hyper::Request::from_parts(head, body)).await;
        response
    }
}

impl GrpcPeer {
    /// A call of `ShouldRateLimit` that is not one uncompressed message.
    pub async fn answer_unusual_call(&self, mut head: Parts, body: Bytes, respond: SendResponse<Outgoing>) {
        head.extensions.insert(ClientAddress(self.peer.address));
        let response = self.grpc.route(head, Body::new(Full::new(body))).await;
        if Status::from_header_map(response.headers()).is_some_and(|status| status.code() == Code::OutOfRange) {
            return refuse(respond, UploadError::TooLarge.into());
        }
        // An error here means that the caller has left.
        let _ = relay(&self.peer, response, respond).await;
    }

    /// Health, reflection and unknown methods. A health watch lasts as long as its connection, as clients expect.
    pub async fn answer_aside(&self, head: Parts, body: RecvStream, respond: SendResponse<Outgoing>) {
        let _open_stream = match self.charge_for_stream(&head) {
            Ok(charge) => charge,
            Err(error) => return refuse(respond, error.into()),
        };
        self.peer.note_call();
        let is_reflection = head.uri.path().starts_with("/grpc.reflection.");
        let time_allowed = if is_reflection { REFLECTION_TIMEOUT } else { UPLOAD_TIMEOUT };
        let questions = bounded(frames(body), Charge::new(&self.peer), time_allowed);
        let response = self.grpc.route(head, Body::new(StreamBody::new(questions.boxed()))).await;
        let _ = relay(&self.peer, response, respond).await;
    }

    fn charge_for_stream(&self, head: &Parts) -> Result<Charge, UploadError> {
        let mut charge = charge_for_head(&self.peer, head)?;
        charge.add(STREAM_BYTES).map_err(|_| UploadError::NoRoom)?;
        Ok(charge)
    }
}

/// Ends in an error once the time or the peer's share of memory is used up.
fn bounded(
    frames: impl Stream<Item = Result<Bytes, h2::Error>>,
    charge: Charge,
    time_allowed: Duration,
) -> impl Stream<Item = Result<Frame<Bytes>, Status>> {
    let deadline = Instant::now() + time_allowed;
    stream::try_unfold((Box::pin(frames), charge), move |(mut frames, mut charge)| async move {
        let frame = timeout_at(deadline, frames.next()).await.map_err(|_| UploadError::TooSlow)?;
        let Some(frame) = frame.transpose().map_err(|_| UploadError::Broken)? else { return Ok(None) };
        charge.add(frame.len()).map_err(|_| UploadError::NoRoom)?;
        Ok(Some((Frame::data(frame), (frames, charge))))
    })
}

pub fn refuse(mut respond: SendResponse<Outgoing>, status: Status) {
    let _ = respond.send_response(status.into_http::<()>(), true);
}

pub fn frames(body: RecvStream) -> impl Stream<Item = Result<Bytes, h2::Error>> {
    stream::unfold(body, |mut body| async { Some((next_frame(&mut body).await?, body)) })
}

/// The next frame of data. The peer may send more as soon as it is taken.
pub async fn next_frame(body: &mut RecvStream) -> Option<Result<Bytes, h2::Error>> {
    Some(body.data().await?.and_then(|frame| body.flow_control().release_capacity(frame.len()).map(|()| frame)))
}

async fn relay(
    peer: &Arc<Peer>,
    response: hyper::Response<Body>,
    mut respond: SendResponse<Outgoing>,
) -> Result<(), h2::Error> {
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
            None => return stream.send_data(Outgoing::new(peer, Bytes::new()), true),
            Some(Err(trailers)) => return stream.send_trailers(trailers.into_trailers().unwrap_or_default()),
            Some(Ok(data)) => {
                let data = Outgoing::new(peer, data);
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
        caller: Caller,
    ) -> Result<RateLimitResponse, Status> {
        let request = Request { timeout: timeout_of(headers), ..message.into() };
        let decision = self.decide(&request, caller, Interface::Grpc, self.begin_span(headers)).await?;
        Ok(self.reply.build(&request, &decision))
    }
}

#[tonic::async_trait]
impl RateLimitService for Service {
    async fn should_rate_limit(
        &self,
        call: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let (metadata, extensions, message) = call.into_parts();
        let address = extensions.get().map(|&ClientAddress(address)| address);
        self.answer(metadata.as_ref(), message, Caller::now(address)).await.map(tonic::Response::new)
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let code = if matches!(error, CallError::Invalid(_)) { Code::InvalidArgument } else { Code::Unavailable };
        Self::new(code, error.to_string())
    }
}

pub fn timeout_of(headers: &HeaderMap) -> Option<Duration> {
    parse_timeout(headers.get(&GRPC_TIMEOUT)?.as_bytes())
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

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::server::peers::Peers;

    #[test]
    fn no_timeout_header_makes_the_parser_panic() {
        let pieces: [&[u8]; 14] =
            [b"0", b"7", b"99999999", b"4294967295", b"H", b"M", b"S", b"m", b"u", b"n", b"-", b"+", b" ", b"\xff"];
        let mut random = StdRng::seed_from_u64(1);
        let mut valid = 0;
        for _ in 0..50_000 {
            let count = random.random_range(0..5);
            let header: Vec<u8> = (0..count).flat_map(|_| pieces.choose(&mut random).unwrap().to_vec()).collect();
            if let Some(timeout) = parse_timeout(&header) {
                assert!(Instant::now().checked_add(timeout).is_some(), "{header:?}");
                valid += 1;
            }
        }
        assert!(valid > 1_000);
        assert_eq!(parse_timeout(b"20m"), Some(Duration::from_millis(20)));
        assert_eq!(parse_timeout(&[&[b'9'; 1 << 17][..], b"H"].concat()), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_trickles_for_ever_is_ended() {
        let seat = Peers::new(1).admit([127, 0, 0, 1].into()).await;
        let trickle = stream::repeat(()).then(|()| async {
            tokio::time::sleep(Duration::from_secs(7)).await;
            Ok(Bytes::from_static(b"x"))
        });
        let start = Instant::now();
        let mut frames: Vec<_> = bounded(trickle, Charge::new(&seat.peer), REFLECTION_TIMEOUT).collect().await;
        assert_eq!(frames.pop().unwrap().unwrap_err().code(), Code::DeadlineExceeded);
        assert_eq!(start.elapsed(), REFLECTION_TIMEOUT);
    }
}
