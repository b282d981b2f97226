//! Standard error is a pipe that nobody reads.

use std::io::ErrorKind;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::net::unix::pipe::{OpenOptions, Receiver};

use super::serve_after;
use crate::support::http;
use crate::support::process::{eventually, tool};
use crate::support::redis::Redis;
use crate::support::weir::Weir;

/// Weir with both its outputs on a full pipe, and the pipe's other end.
async fn serve_into_full_pipe(env: &[(&str, &str)]) -> (Weir, Receiver, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pipe");
    assert!(Command::new(tool("mkfifo")).arg(&path).status().unwrap().success());
    let reader = OpenOptions::new().open_receiver(&path).unwrap();
    let filler = OpenOptions::new().open_sender(&path).unwrap();
    filler.writable().await.unwrap();
    let fullness = std::iter::repeat_with(|| filler.try_write(&[b'\n'; 4_096])).find_map(Result::err);
    assert_eq!(fullness.unwrap().kind(), ErrorKind::WouldBlock);
    let env = [&[("WEIR_DRAIN", "0s")], env].concat();
    (serve_after(&format!("exec >'{}' 2>&1", path.display()), &env), reader, folder)
}

#[tokio::test]
async fn calls_health_and_the_exit_go_on_and_lost_lines_are_counted() {
    let mut redis = Redis::start();
    let (mut weir, _reader, _folder) = serve_into_full_pipe(&[("REDIS_URL", &redis.address())]).await;
    let client = weir.client().await;
    redis.process.restart();
    eventually("calls go on", async || client.admits("user=a").await.is_ok()).await;

    // Each of these is logged with its subject.
    let reset = format!("/api/counters?domain=d&descriptor=user={}", "x".repeat(30_000));
    eventually("lines are dropped", async || {
        http::send(weir.admin_port, "DELETE", &reset, &[], "").await;
        weir.metric("weir_log_lines_dropped_total").await > 0.0
    })
    .await;
    assert_eq!(weir.get("/healthcheck").await.status, 200);

    let start = Instant::now();
    weir.process.signal(Signal::SIGTERM);
    assert!(weir.process.exit().await.success());
    assert!(start.elapsed() < Duration::from_secs(8));
}

#[tokio::test]
async fn lines_that_waited_come_out_when_the_pipe_is_read_again() {
    let (weir, reader, _folder) = serve_into_full_pipe(&[]).await;
    let mut log = Vec::new();
    eventually("the last line of the start comes", async || {
        let _ = reader.try_read_buf(&mut log);
        String::from_utf8_lossy(&log).contains("listening for HTTP")
    })
    .await;
    assert_eq!(weir.metric("weir_log_lines_dropped_total").await, 0.0);
}
