//! Answers the usual `ShouldRateLimit` call straight on h2, without tonic's layers. docs/performance.md has the gain.
//!
//! The usual call is one uncompressed message, which comes with its headers. It is never waited for, so it needs no timer.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures_util::{FutureExt, StreamExt, stream};
use h2::RecvStream;
use h2::server::SendResponse;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response};
use prost::Message;
use tokio::time::Instant;
use tonic::Status;

use super::codec::{MAX_MESSAGE_BYTES, decode_request, names_a_cost};
use super::grpc::{GrpcPeer, frames, next_frame, refuse, timeout_of};
use super::peers::{Outgoing, Peer};
use super::upload::{UploadError, read_whole};
use crate::limiter::Caller;
use crate::server::proto::RateLimitResponse;

const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

/// A request whose headers have been read.
pub struct Call {
    pub client: Arc<GrpcPeer>,
    pub request: Request<RecvStream>,
    pub respond: SendResponse<Outgoing>,
    pub arrival: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    InTime,
    /// It has waited too long for the worker. It is turned away, unless it has no deadline or has a cost to record.
    Late,
}

impl Call {
    /// How much of its body has come.
    pub fn bytes(&mut self) -> usize {
        self.request.body_mut().flow_control().used_capacity()
    }

    pub fn timeout(&self) -> Option<Duration> {
        timeout_of(self.request.headers())
    }

    pub async fn answer(self, timing: Timing) {
        let may_be_shed = timing == Timing::Late && self.timeout().is_some();
        let Self { client, request, mut respond, arrival } = self;
        let (head, mut body) = request.into_parts();
        if head.uri.path() != PATH {
            return Box::pin(client.answer_aside(head, body, respond)).await;
        }
        let whole = match take_what_has_come(&mut body) {
            Ok(Arrived::Whole(whole)) => Ok(whole),
            Ok(Arrived::Part(part)) => Box::pin(wait_for_rest(&client.peer, &head, part, body)).await,
            // The caller has left.
            Err(_) => return,
        };
        let whole = match whole {
            Ok(whole) => whole,
            Err(error) => return refuse(respond, error.into()),
        };
        client.peer.note_call();
        if !is_one_plain_message(&whole) || head.headers.contains_key(&GRPC_ENCODING) {
            Box::pin(client.answer_unusual_call(head, whole, respond)).await;
        } else if may_be_shed && !names_a_cost(&whole[PREFIX_BYTES..]) {
            client.grpc.service.note_shed_call();
            respond.send_reset(h2::Reason::REFUSED_STREAM);
        } else {
            let caller = Caller { start: arrival, address: Some(client.peer.address) };
            decide(&client, caller, head.headers, whole.slice(PREFIX_BYTES..), respond).await;
        }
    }
}

enum Arrived {
    Whole(Bytes),
    Part([Bytes; 2]),
}

fn take_what_has_come(body: &mut RecvStream) -> Result<Arrived, h2::Error> {
    let take_frame = |body: &mut RecvStream| next_frame(body).now_or_never().flatten().unwrap_or(Ok(Bytes::new()));
    let first = take_frame(body)?;
    if body.is_end_stream() {
        return Ok(Arrived::Whole(first));
    }
    // Some clients end the stream with a frame of its own.
    let second = take_frame(body)?;
    Ok(if second.is_empty() && body.is_end_stream() { Arrived::Whole(first) } else { Arrived::Part([first, second]) })
}

async fn wait_for_rest(
    peer: &Arc<Peer>,
    head: &Parts,
    part: [Bytes; 2],
    body: RecvStream,
) -> Result<Bytes, UploadError> {
    let all_frames = stream::iter(part).map(Ok).chain(frames(body));
    read_whole(peer, head, all_frames, PREFIX_BYTES + MAX_MESSAGE_BYTES).await
}

fn is_one_plain_message(body: &[u8]) -> bool {
    matches!(
        body.split_first_chunk(),
        Some((&[0, a, b, c, d], message)) if u32::from_be_bytes([a, b, c, d]) as usize == message.len()
    )
}

async fn decide(
    client: &GrpcPeer,
    caller: Caller,
    headers: HeaderMap,
    message: Bytes,
    respond: SendResponse<Outgoing>,
) {
    let reply = match decode_request(message) {
        Ok(request) => client.grpc.service.answer(&headers, request, caller).await,
        Err(status) => Err(status),
    };
    match reply {
        // An error here means that the caller has left.
        Ok(reply) => drop(send(&client.peer, &reply, headers, respond)),
        Err(status) => refuse(respond, status),
    }
}

fn send(
    peer: &Arc<Peer>,
    reply: &RateLimitResponse,
    mut spare: HeaderMap,
    mut respond: SendResponse<Outgoing>,
) -> Result<(), h2::Error> {
    // Thousands of calls may be answered before the connection's own task runs and closes it.
    if peer.is_dismissed() {
        return Err(h2::Reason::CANCEL.into());
    }
    let length = reply.encoded_len();
    let mut message = Vec::with_capacity(PREFIX_BYTES + length);
    message.put_u8(0);
    message.put_u32(length as u32);
    reply.encode(&mut message).map_err(|_| h2::Reason::INTERNAL_ERROR)?;

    let mut head = Response::new(());
    spare.clear();
    spare.insert(CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    *head.headers_mut() = spare;
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));

    let mut stream = respond.send_response(head, false)?;
    stream.send_data(Outgoing::new(peer, message.into()), false)?;
    stream.send_trailers(trailers)
}
