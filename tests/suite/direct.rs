//! A call in one frame is answered straight on h2, and one that is split goes through tonic. Both must answer alike.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use tokio::net::TcpStream;

use crate::support::calls::limits;
use crate::support::grpc::{RateLimitResponse, is_admitted, message};
use crate::support::process::free_port;
use crate::support::weir::Weir;

const RULES: &str = "
    {key: free, metadata: {a: b}, rate_limit: {unlimited: true}},
    {key: never, message: No., rate_limit: {algorithm: token_bucket, unit: day, requests_per_unit: 0}},
    {key: queue, rate_limit: {algorithm: leaky_bucket, unit: hour, requests_per_unit: 1, max_delay: 1h}}";

/// The headers and trailers together, and the body.
type Reply = (BTreeMap<String, String>, Vec<u8>);

async fn exchange(weir: &Weir, headers: &[(&str, &str)], frames: &[&[u8]]) -> Reply {
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(("127.0.0.1", weir.grpc_port)).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request = hyper::Request::post("http://weir/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
    let request = headers.iter().fold(request.header("content-type", "application/grpc"), |request, (name, value)| {
        request.header(*name, *value)
    });
    let (response, mut stream) = client.send_request(request.body(()).unwrap(), false).unwrap();
    for (index, frame) in frames.iter().enumerate() {
        stream.send_data(Bytes::copy_from_slice(frame), index + 1 == frames.len()).unwrap();
    }
    let (mut head, mut body) = response.await.unwrap().into_parts();
    let mut data = Vec::new();
    while let Some(frame) = body.data().await {
        data.extend(frame.unwrap());
    }
    head.headers.extend(body.trailers().await.unwrap().unwrap_or_default());
    // tonic's router adds this to a reply with no body.
    head.headers.remove("content-length");
    (head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect(), data)
}

/// The one reply that every way of framing the body gets.
async fn reply(weir: &Weir, headers: &[(&str, &str)], body: &[u8]) -> Reply {
    let whole = exchange(weir, headers, &[body]).await;
    assert_eq!(exchange(weir, headers, &[body, b""]).await, whole, "{headers:?} {body:?}");
    for cut in [0, 1, 5, 6].into_iter().filter(|&cut| cut < body.len()) {
        assert_eq!(
            exchange(weir, headers, &[&body[..cut], &body[cut..]]).await,
            whole,
            "{headers:?} {body:?} cut at {cut}"
        );
    }
    whole
}

fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

#[tokio::test]
async fn on_verdicts_compression_malformed_frames_and_errors() {
    let weir = Weir::serve(&limits(RULES), &[("RESPONSE_DYNAMIC_METADATA", "true")]);
    let call = message("free=a; never=a").encode_to_vec();
    let none: &[(&str, &str)] = &[];
    for (headers, body, status) in [
        (none, framed(0, &call), "0"),
        (&[("grpc-encoding", "identity")], framed(0, &call), "0"),
        (&[("grpc-accept-encoding", "gzip"), ("grpc-timeout", "soon")], framed(0, &call), "0"),
        (none, [framed(0, &call), framed(0, &call)].concat(), "13"),
        (&[("grpc-encoding", "gzip")], framed(1, &call), "12"),
        (none, framed(1, &call), "13"),
        (none, framed(7, &call), "13"),
        (none, framed(0, &call)[..9].to_vec(), "13"),
        (none, Vec::new(), "13"),
        (none, framed(0, b"\xff\xff\xff"), "3"),
        (none, framed(0, b""), "3"),
    ] {
        assert_eq!(reply(&weir, headers, &body).await.0["grpc-status"], status, "{headers:?} {body:?}");
    }
    let oversized = b"\0\x01\0\0\x01x";
    for headers in [none, &[("grpc-encoding", "identity")]] {
        assert_eq!(exchange(&weir, headers, &[oversized]).await.0["grpc-status"], "3", "a message over 16 MiB");
    }

    let weir = Weir::serve(&limits(RULES), &[("REDIS_URL", &format!("127.0.0.1:{}", free_port()))]);
    assert_eq!(reply(&weir, &[], &framed(0, &call)).await.0["grpc-status"], "14");
}

#[tokio::test]
async fn on_deadlines() {
    let weir = Weir::serve(&limits(RULES), &[]);
    let body = framed(0, &message("queue=a").encode_to_vec());
    // After the first call, one that did not know of its deadline would be held for an hour.
    for (frames, timeout, admitted) in
        [(&[&body[..]][..], "1n", true), (&[&body[..]], "30S", false), (&[&body[..2], &body[2..]], "30S", false)]
    {
        let (_, data) = exchange(&weir, &[("grpc-timeout", timeout)], frames).await;
        assert_eq!(is_admitted(&RateLimitResponse::decode(&data[5..]).unwrap()), admitted);
    }
}
