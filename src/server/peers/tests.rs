//! Who is closed at a cap, and the timeouts that are too long to wait out, on a paused clock.

use std::future::pending;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::Instant;

use super::*;
use crate::server::http1;

const ENVOY: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
const OTHER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 2));

fn watched_peers(max_connections: usize) -> Arc<Peers> {
    let peers = Peers::new(max_connections);
    let watched = peers.clone();
    tokio::spawn(async move { watched.watch().await });
    peers
}

/// A connection that does nothing but leave when it is told to.
async fn connect(peers: &Arc<Peers>, address: IpAddr) -> Arc<Peer> {
    let seat = peers.admit(address).await;
    let peer = seat.peer.clone();
    tokio::spawn(async move { seat.peer.until_dismissed(pending::<()>()).await });
    peer
}

async fn connect_and_call(peers: &Arc<Peers>, address: IpAddr) -> Arc<Peer> {
    let peer = connect(peers, address).await;
    peer.note_call();
    peer
}

/// `/page` is larger than the pipe, and every other path has an empty reply.
async fn connect_by_http() -> (DuplexStream, Arc<Peer>) {
    let seat = watched_peers(1).admit(OTHER).await;
    let peer = seat.peer.clone();
    let (client, server) = duplex(1_024);
    let router = axum::Router::new().route("/page", axum::routing::get("x".repeat(100_000))).fallback(async || ());
    tokio::spawn(async move {
        let stream = watch_for_clogs(server, &seat.peer);
        seat.peer.until_dismissed(http1::serve(stream, &seat.peer, router, pending())).await;
    });
    (client, peer)
}

async fn seconds_until_closed(peer: &Peer) -> u64 {
    let start = Instant::now();
    while !peer.is_dismissed() && start.elapsed() < Duration::from_secs(3_600) {
        sleep(Duration::from_secs(1)).await;
    }
    start.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn an_http_connection_is_closed_when_its_time_is_up() {
    let pipelined = "GET / HTTP/1.1\r\n\r\n".repeat(50);
    for (sent, seconds) in [
        ("", 60),
        ("GET / HT", 60),
        ("POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n{", 30),
        ("GET /page HTTP/1.1\r\n\r\n", 60),
        (&pipelined, 60),
        ("GET / HTTP/1.1\r\n\r\n", 660),
    ] {
        let (mut client, peer) = connect_by_http().await;
        client.write_all(sent.as_bytes()).await.unwrap();
        let waited = seconds_until_closed(&peer).await;
        assert!((seconds..=seconds + 1).contains(&waited), "{waited} s after {sent:?}");
        assert_eq!(peer.held_bytes(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_http_connection_still_serves_after_ten_idle_minutes() {
    let (mut client, _) = connect_by_http().await;
    for _ in 0..2 {
        client.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        let mut reply = [0; 1_024];
        let length = client.read(&mut reply).await.unwrap();
        assert!(reply[..length].starts_with(b"HTTP/1.1 200"));
        sleep(Duration::from_secs(600)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_has_greeted_may_idle() {
    let peer = connect(&watched_peers(1), ENVOY).await;
    peer.note_greeting();
    assert_eq!(seconds_until_closed(&peer).await, 3_600);
}

#[tokio::test(start_paused = true)]
async fn replies_may_always_be_waiting_but_none_for_long() {
    let peer = connect_and_call(&watched_peers(1), ENVOY).await;
    let mut _waiting = Outgoing::new(&peer, Bytes::new());
    for _ in 0..20 {
        sleep(Duration::from_secs(29)).await;
        _waiting = Outgoing::new(&peer, Bytes::new());
    }
    assert!((30..=61).contains(&seconds_until_closed(&peer).await));
}

#[tokio::test(start_paused = true)]
async fn at_the_cap_the_oldest_connection_that_never_called_goes_first() {
    let peers = watched_peers(3);
    let idle = connect_and_call(&peers, ENVOY).await;
    let older = connect(&peers, ENVOY).await;
    let newer = connect(&peers, ENVOY).await;
    connect(&peers, ENVOY).await;
    assert_eq!([idle, older, newer].map(|peer| peer.is_dismissed()), [false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn calling_on_every_connection_pushes_out_no_other_address() {
    let peers = watched_peers(10);
    let idle = connect_and_call(&peers, ENVOY).await;
    sleep(Duration::from_secs(100)).await;
    let newcomer = connect(&peers, ENVOY).await;
    for _ in 0..100 {
        connect_and_call(&peers, OTHER).await;
    }
    assert!(!idle.is_dismissed() && !newcomer.is_dismissed());
}

#[tokio::test(start_paused = true)]
async fn memory_is_taken_from_the_address_that_holds_most_however_thinly_it_is_spread() {
    let peers = watched_peers(1_000);
    let envoy = connect_and_call(&peers, ENVOY).await;
    let mut large_call = Charge::new(&envoy);
    large_call.add(16 << 20).unwrap();
    let mut others = Vec::new();
    for _ in 0..200 {
        let peer = connect_and_call(&peers, OTHER).await;
        let mut charge = Charge::new(&peer);
        charge.add(512 << 10).unwrap();
        others.push((peer, charge));
    }
    sleep(Duration::from_secs(1)).await;
    assert!(!envoy.is_dismissed());
    assert_eq!(others.iter().filter(|(peer, _)| !peer.is_dismissed()).count(), 96);
}

#[tokio::test(start_paused = true)]
async fn a_page_larger_than_the_cap_can_be_read() {
    let peer = connect_and_call(&watched_peers(1), OTHER).await;
    let _page = Outgoing::new(&peer, vec![0; 2 * MAX_HELD_BYTES].into());
    sleep(Duration::from_secs(1)).await;
    assert!(!peer.is_dismissed());
}
