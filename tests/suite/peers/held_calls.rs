//! Each client has only so many of the places for held calls.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::connect_as_stranger;
use crate::support::calls::{limits, user_rule};
use crate::support::envoy::Envoy;
use crate::support::http;
use crate::support::process::eventually;
use crate::support::weir::Weir;

/// A user's first call passes, and the next sixty would be held for a minute or more.
const QUEUE: &str = "algorithm: leaky_bucket, unit: minute, requests_per_unit: 1, max_delay: 1h";

const ADMITTED: &str = "weir_calls_total{result=\"admitted\"}";
const REFUSED: &str = "weir_calls_total{result=\"refused\"}";

/// Past 1,024 calls in flight, an Envoy with no `circuit_breakers` lets every request through.
#[tokio::test]
async fn held_calls_never_fill_an_envoy_that_has_the_default_circuit_breakers() {
    const USERS: usize = 40;
    const REQUESTS: usize = 1_200;
    rlimit::increase_nofile_limit(4_096).unwrap();
    let spent = "{key: user, value: spent, rate_limit: {unit: year, unit_multiplier: 10, requests_per_unit: 1}}";
    let weir = Weir::serve(&format!("{{domain: demo, descriptors: [{spent}, {}]}}", user_rule(QUEUE)), &[]);
    let breakers = "      circuit_breakers:\n        thresholds: [{max_requests: 2048, max_pending_requests: 2048}]\n";
    let envoy = Envoy::demo(weir.grpc_port, &[(breakers, ""), ("timeout: 1s", "timeout: 7200s")]);
    assert_eq!(envoy.statuses("spent", 1).await, [200]);

    let mut waiting = Vec::new();
    for number in 0..REQUESTS {
        let mut socket = TcpStream::connect(("127.0.0.1", envoy.port)).await.unwrap();
        let request = format!("GET / HTTP/1.1\r\nhost: a\r\nx-user: {}\r\n\r\n", number % USERS);
        socket.write_all(request.as_bytes()).await.unwrap();
        waiting.push(socket);
        // In batches, since a single burst would fill Envoy even if no call were held.
        if waiting.len() % 100 == 0 {
            let answered = async || weir.metric(ADMITTED).await + weir.metric(REFUSED).await;
            eventually("Weir is asked about every request", async || answered().await as usize > waiting.len()).await;
        }
    }
    assert_eq!(envoy.statuses("spent", 15).await, [429; 15]);
    let held = weir.metric(ADMITTED).await as usize - 1 - USERS;
    assert!((100..=128).contains(&held), "{held}");
}

fn json_call(user: &str) -> String {
    format!(r#"{{"domain": "d", "descriptors": [{{"entries": [{{"key": "user", "value": "{user}"}}]}}]}}"#)
}

#[tokio::test]
async fn places_are_counted_by_address_over_grpc_and_json_together() {
    let weir = Weir::serve(&limits(&user_rule(QUEUE)), &[("WEIR_MAX_HELD_CALLS_PER_CLIENT", "1")]);
    let client = weir.client().await;
    // The second value is too long for one frame.
    let others = ["user=b".to_owned(), format!("user={}", "b".repeat(40_000))];
    for call in ["user=a", &others[0], &others[1]] {
        assert!(client.admits(call).await.unwrap());
    }
    let mut pair: FuturesUnordered<_> = (0..2).map(|_| client.admits("user=a")).collect();
    assert!(!pair.next().await.unwrap().unwrap(), "one is held, and the other finds no place");

    for call in &others {
        assert!(!client.admits(call).await.unwrap());
    }
    let call = json_call("b");
    assert_eq!(http::send(weir.http_port, "POST", "/json", &[], &call).await.status, 429);

    let mut stranger = connect_as_stranger(weir.http_port).await;
    let request = format!("POST /json HTTP/1.1\r\ncontent-length: {}\r\n\r\n{call}", call.len());
    stranger.write_all(request.as_bytes()).await.unwrap();
    tokio::select! {
        _ = stranger.read_u8() => panic!("another address has places of its own"),
        () = eventually("the stranger's call is held", async || weir.metric(ADMITTED).await == 5.0) => {}
    }
}
