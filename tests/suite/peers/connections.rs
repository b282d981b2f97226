//! More connections than there are descriptors for.

use std::io::ErrorKind;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{ample_limits, connect_as_stranger, serve_after};
use crate::support::http;
use crate::support::process::{eventually, free_port};
use crate::support::redis::Redis;
use crate::support::weir::Weir;

fn is_open(socket: &TcpStream) -> bool {
    loop {
        match socket.try_read(&mut [0; 1_024]) {
            Ok(0) => return false,
            Ok(_) => {}
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
    }
}

async fn silent_sockets(ports: &[u16], count: usize) -> Vec<TcpStream> {
    let mut sockets = Vec::new();
    for &port in ports.iter().cycle().take(count) {
        sockets.push(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
    }
    sockets
}

/// Returns whether it was answered.
async fn probe(socket: &mut TcpStream) -> bool {
    let mut reply = [0; 1_024];
    socket.write_all(b"GET /healthcheck HTTP/1.1\r\n\r\n").await.is_ok()
        && socket.read(&mut reply).await.is_ok()
        && reply.starts_with(b"HTTP/1.1 200")
}

#[tokio::test]
async fn silent_sockets_on_every_port_leave_descriptors_for_redis_and_for_newcomers() {
    let (mut redis, prometheus_port) = (Redis::start(), free_port());
    let env = [
        ("REDIS_URL", &*redis.address()),
        ("REDIS_TIMEOUT", "30s"),
        ("USE_PROMETHEUS", "true"),
        ("PROMETHEUS_ADDR", &format!("127.0.0.1:{prometheus_port}")),
    ];
    let weir = serve_after("ulimit -n 256", &env);
    let mut old_connection = TcpStream::connect(("127.0.0.1", weir.http_port)).await.unwrap();
    assert!(probe(&mut old_connection).await);

    let sockets = silent_sockets(&[weir.grpc_port, weir.http_port, weir.admin_port, prometheus_port], 300).await;
    eventually("the surplus is closed", async || sockets.iter().filter(|socket| is_open(socket)).count() < 128).await;
    redis.process.restart();
    let newcomer = weir.client().await;
    eventually("calls go on", async || newcomer.admits("user=a").await.is_ok()).await;

    assert!(probe(&mut old_connection).await);
    assert_eq!(http::get(prometheus_port, "/metrics", &[]).await.status, 200);
    weir.process.until_logged("all 128 connections are in use").await;
    assert!(!weir.process.log().contains("Too many open files"));
}

#[tokio::test]
async fn a_low_soft_limit_is_raised() {
    let weir = serve_after("ulimit -S -n 64", &[]);
    let mut sockets = silent_sockets(&[weir.http_port], 200).await;
    for socket in sockets.iter_mut().rev() {
        assert!(probe(socket).await);
    }
}

#[tokio::test]
async fn a_peer_that_calls_on_each_of_its_connections_pushes_out_only_its_own() {
    let weir = Weir::serve(&ample_limits(), &[("WEIR_MAX_CONNECTIONS", "20")]);
    let mut idle = TcpStream::connect(("127.0.0.1", weir.http_port)).await.unwrap();
    assert!(probe(&mut idle).await);
    let mut crowd = Vec::new();
    for _ in 0..100 {
        let mut socket = connect_as_stranger(weir.http_port).await;
        assert!(probe(&mut socket).await);
        crowd.push(socket);
    }
    assert!(!probe(&mut crowd[0]).await);
    assert!(probe(&mut idle).await);
    assert!(weir.client().await.admits("user=a").await.unwrap());
}
