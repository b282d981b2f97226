//! Answers the usual `ShouldRateLimit` call straight on h2, without tonic's layers. docs/performance.md has the gain.
//!
//! The usual call is one uncompressed message in one frame. Anything else goes to tonic, with what was read of it.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use h2::RecvStream;
use h2::server::SendResponse;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Request, Response};
use prost::Message;
use tonic::Status;

use super::Service;
use super::codec::decode_request;
use super::grpc::{Grpc, next_frame};
use crate::server::proto::RateLimitResponse;

const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

pub async fn answer(grpc: Arc<Grpc>, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    let (head, mut body) = request.into_parts();
    let mut read = Vec::new();
    if head.uri.path() == PATH && !head.headers.contains_key(&GRPC_ENCODING) {
        let Some(first) = next_frame(&mut body).await.transpose().ok() else { return };
        let first = first.unwrap_or_default();
        match first.split_first_chunk() {
            Some((&[0, a, b, c, d], message)) if u32::from_be_bytes([a, b, c, d]) as usize == message.len() => {
                // Some clients end the stream with a frame of its own.
                let next = if body.is_end_stream() { None } else { next_frame(&mut body).await };
                match next.transpose() {
                    Err(_) => return,
                    Ok(Some(more)) if !more.is_empty() || !body.is_end_stream() => read.extend([first, more]),
                    Ok(_) => return decide(&grpc.service, head.headers, first.slice(PREFIX_BYTES..), respond).await,
                }
            }
            _ => read.push(first),
        }
    }
    Box::pin(grpc.answer_with_tonic(head, read, body, respond)).await;
}

async fn decide(service: &Service, headers: HeaderMap, message: Bytes, respond: SendResponse<Bytes>) {
    let reply = match decode_request(message) {
        Ok(request) => service.answer(&headers, request).await,
        Err(status) => Err(status),
    };
    match reply {
        // An error here means that the caller has left.
        Ok(reply) => drop(send(&reply, headers, respond)),
        Err(status) => refuse(respond, status),
    }
}

fn send(reply: &RateLimitResponse, mut spare: HeaderMap, mut respond: SendResponse<Bytes>) -> Result<(), h2::Error> {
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
    stream.send_data(message.into(), false)?;
    stream.send_trailers(trailers)
}

fn refuse(mut respond: SendResponse<Bytes>, status: Status) {
    let _ = respond.send_response(status.into_http::<()>(), true);
}
