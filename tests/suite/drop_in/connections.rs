//! The unix socket, and how long gRPC connections live.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use nix::sys::signal::Signal;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::allowing;
use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::grpc::Client;
use crate::support::weir::Weir;

const PATIENCE: Duration = Duration::from_secs(60);

async fn admits_on(socket: &str) -> bool {
    let socket = socket.to_owned();
    let connector = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await.unwrap();
    Client { channel }.admits("user=a").await.unwrap()
}

#[tokio::test]
async fn a_unix_socket_replaces_the_port_survives_a_crash_and_goes_at_exit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.sock");
    let socket = path.to_str().unwrap();
    let mut weir = Weir::serve(&allowing("d", 1), &[("GRPC_UDS", socket), ("WEIR_DRAIN", "0s")]);
    assert_eq!([admits_on(socket).await, admits_on(socket).await], [true, false]);
    assert!(TcpStream::connect(("127.0.0.1", weir.grpc_port)).is_err());

    weir.process.restart();
    weir.process.wait_for_port(weir.http_port);
    assert!(admits_on(socket).await);
    weir.process.signal(Signal::SIGTERM);
    assert!(weir.process.exit().await.success() && !path.exists());
}

#[tokio::test]
async fn an_at_sign_names_an_abstract_socket() {
    let name = format!("weir-test-{}", std::process::id());
    let _weir = Weir::serve(&allowing("d", 1), &[("GRPC_UDS", &format!("@{name}"))]);
    assert!(admits_on(&format!("\0{name}")).await);
}

#[tokio::test]
async fn an_aged_connection_is_asked_to_leave() {
    let weir = Weir::serve(&allowing("d", 1), &[("GRPC_MAX_CONNECTION_AGE", "300ms")]);
    let start = Instant::now();
    let socket = tokio::net::TcpStream::connect(("127.0.0.1", weir.grpc_port)).await.unwrap();
    let (_sender, connection) = h2::client::handshake(socket).await.unwrap();
    timeout(PATIENCE, connection).await.unwrap().unwrap();
    assert!(start.elapsed() >= Duration::from_millis(270));
}

#[tokio::test]
async fn a_stream_that_outlasts_the_grace_is_cut_off() {
    let env = [("GRPC_MAX_CONNECTION_AGE", "1s"), ("GRPC_MAX_CONNECTION_AGE_GRACE", "500ms")];
    let (weir, start) = (Weir::serve(&allowing("d", 1), &env), Instant::now());
    let mut health = HealthClient::new(weir.client().await.channel);
    let mut watch = health.watch(HealthCheckRequest { service: "ratelimit".into() }).await.unwrap().into_inner();
    assert!(watch.message().await.unwrap().is_some());
    assert!(timeout(PATIENCE, watch.message()).await.unwrap().is_err());
    assert!(start.elapsed() >= Duration::from_millis(1_400));
}

#[tokio::test]
async fn envoy_loses_no_call_as_connections_age() {
    let weir = Weir::serve(&allowing("demo", 1_000_000), &[("GRPC_MAX_CONNECTION_AGE", "100ms")]);
    let (envoy, start) = (Envoy::demo(weir.grpc_port, &[FAIL_CLOSED]), Instant::now());
    while start.elapsed() < Duration::from_secs(1) {
        assert_eq!(envoy.get_as("ann").await.status, 200);
    }
}
