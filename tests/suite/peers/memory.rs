//! Requests that are never finished, and replies that are never read.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{ample_limits, connect_as_stranger};
use crate::support::calls::{limits, user_rule};
use crate::support::grpc::message;
use crate::support::http;
use crate::support::process::eventually;
use crate::support::weir::Weir;

const CALL: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const AT_THE_CAP: &str = "closing a connection from 127.0.0.2: unfinished requests and unread replies take over 64 MiB";
const RESOURCE_EXHAUSTED: &str = "8";

/// The cap of 64 MiB, and what the allocator keeps of buffers that have grown or been freed.
const MAX_GROWTH: u64 = 200 << 20;

async fn connect(weir: &Weir, window: u32) -> SendRequest<Bytes> {
    let socket = connect_as_stranger(weir.grpc_port).await;
    let mut client = h2::client::Builder::new();
    // Otherwise the client itself hangs up on so many unread frames.
    client.initial_window_size(window).data_frame_budget(usize::MAX);
    let (sender, connection) = client.handshake(socket).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn send(
    sender: &SendRequest<Bytes>,
    path: &str,
    body: Bytes,
    is_finished: bool,
) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
    let head = hyper::Request::post(format!("http://weir{path}")).header("content-type", "application/grpc");
    let (reply, mut stream) = sender.clone().ready().await?.send_request(head.body(()).unwrap(), false)?;
    stream.send_data(body, is_finished)?;
    Ok((reply, stream))
}

fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

fn assert_bounded(weir: &Weir, before: u64) {
    let growth = weir.process.resident_bytes().saturating_sub(before);
    println!("grew by {} MiB", growth >> 20);
    assert!(growth < MAX_GROWTH);
}

#[tokio::test]
async fn unfinished_messages_past_a_connections_share_are_refused_and_its_small_calls_go_on() {
    let weir = Weir::serve(&ample_limits(), &[]);
    let before = weir.process.resident_bytes();
    let sender = connect(&weir, 1 << 20).await;
    let unfinished = framed(&vec![0; 4 << 20]).slice(..3 << 20);
    let (mut replies, mut streams) = (FuturesUnordered::new(), Vec::new());
    for _ in 0..100 {
        let (reply, stream) = send(&sender, CALL, unfinished.clone(), false).await.unwrap();
        replies.push(reply);
        streams.push(stream);
    }
    while replies.len() > 16 {
        assert_eq!(replies.next().await.unwrap().unwrap().headers()["grpc-status"], RESOURCE_EXHAUSTED);
    }
    assert_bounded(&weir, before);
    let (reply, _) = send(&sender, CALL, framed(&message("user=a").encode_to_vec()), true).await.unwrap();
    assert!(reply.await.unwrap().into_body().data().await.unwrap().is_ok());
}

#[tokio::test]
async fn unfinished_bodies_are_capped_on_both_http_ports_and_a_large_call_still_passes() {
    let weir = Weir::serve(&ample_limits(), &[]);
    let before = weir.process.resident_bytes();
    let head = b"POST /json HTTP/1.1\r\ncontent-length: 16000000\r\n\r\n";
    let unfinished = [&head[..], &vec![b' '; 8 << 20]].concat();
    let mut sockets = Vec::new();
    for port in [weir.http_port, weir.admin_port].repeat(25) {
        let mut socket = connect_as_stranger(port).await;
        // Weir may close it before all is written.
        let _ = socket.write_all(&unfinished).await;
        sockets.push(socket);
    }
    weir.process.until_logged(AT_THE_CAP).await;
    assert_bounded(&weir, before);
    let call = r#"{"domain": "d", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]}"#;
    let large_call = call.to_owned() + &" ".repeat(12 << 20);
    assert_eq!(http::send(weir.http_port, "POST", "/json", &[], &large_call).await.status, 200);
}

#[tokio::test]
async fn large_calls_count_for_as_long_as_they_are_held() {
    let queue = user_rule("algorithm: leaky_bucket, unit: minute, requests_per_unit: 1, max_delay: 1h");
    let weir = Weir::serve(&limits(&queue), &[]);
    let sender = connect(&weir, 1 << 20).await;
    let call = framed(&message(&format!("user=a; padding={}", "x".repeat(10 << 20))).encode_to_vec());
    let mut replies = Vec::new();
    // The first is answered at once, and four more fit.
    for admitted in 1..=5 {
        replies.push(send(&sender, CALL, call.clone(), true).await.unwrap());
        let series = "weir_calls_total{result=\"admitted\"}";
        eventually("the call is decided", async || weir.metric(series).await == f64::from(admitted)).await;
    }
    let (reply, _) = send(&sender, CALL, call, true).await.unwrap();
    assert_eq!(reply.await.unwrap().headers()["grpc-status"], RESOURCE_EXHAUSTED);
}

#[tokio::test]
async fn a_connection_that_reads_no_replies_is_closed() {
    let refusal =
        format!("{{key: user, message: {}, rate_limit: {{unit: day, requests_per_unit: 0}}}}", "x".repeat(60_000));
    let weir = Weir::serve(&limits(&refusal), &[]);
    let before = weir.process.resident_bytes();
    let (bystander, sender) = (weir.client().await, connect(&weir, 0).await);
    let call = framed(&message("user=a").encode_to_vec());
    let mut unread = Vec::new();
    while let Ok((reply, _)) = send(&sender, CALL, call.clone(), true).await
        && let Ok(head) = reply.await
    {
        unread.push(head);
        assert!(unread.len() < 10_000);
    }
    assert!(unread.len() > 1_000);
    weir.process.until_logged(AT_THE_CAP).await;
    assert_bounded(&weir, before);
    assert!(!bystander.admits("user=a").await.unwrap());
}

#[tokio::test]
async fn unread_pages_are_capped_and_a_scraper_still_gets_its_page() {
    let rule =
        |number| format!("{{key: k{number}{}, rate_limit: {{unit: day, requests_per_unit: 1}}}}", "x".repeat(20_000));
    let weir = Weir::serve(&limits(&(0..400).map(rule).collect::<Vec<_>>().join(",")), &[]);
    let mut sockets: Vec<TcpStream> = Vec::new();
    for _ in 0..12 {
        let mut socket = connect_as_stranger(weir.http_port).await;
        socket.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").await.unwrap();
        sockets.push(socket);
    }
    weir.process.until_logged(AT_THE_CAP).await;
    assert!(weir.get("/metrics").await.body.len() > 8_000_000);
}

#[tokio::test]
async fn health_watches_and_reflection_streams_are_capped() {
    let weir = Weir::serve(&ample_limits(), &[]);
    for (path, is_finished) in
        [("/grpc.health.v1.Health/Watch", true), ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", false)]
    {
        let sender = connect(&weir, 1 << 20).await;
        let question = if is_finished { framed(b"") } else { framed(b"").slice(..1) };
        let mut open = Vec::new();
        let refusal = loop {
            let (reply, stream) = send(&sender, path, question.clone(), is_finished).await.unwrap();
            let reply = reply.await.unwrap();
            if let Some(status) = reply.headers().get("grpc-status") {
                break status.clone();
            }
            open.push((reply, stream));
            assert!(open.len() < 3_000);
        };
        assert_eq!(refusal, RESOURCE_EXHAUSTED);
        assert!(open.len() > 1_000 && weir.client().await.admits("user=a").await.unwrap());
    }
}
