//! Whatever a peer, or the reader of the log, does or fails to do, other callers are served.

mod connections;
mod held_calls;
mod log_pipe;
mod memory;
mod secrets;

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use tokio::net::{TcpSocket, TcpStream};

use crate::support::calls::{limits, user_rule};
use crate::support::process::{Process, free_port};
use crate::support::weir::{BINARY, Weir};

fn ample_limits() -> String {
    limits(&user_rule("unit: year, requests_per_unit: 1000000000"))
}

/// Starts Weir from a shell, after a command such as `ulimit`.
fn serve_after(preparation: &str, env: &[(&str, &str)]) -> Weir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("limits.yaml"), ample_limits()).unwrap();
    let (grpc_port, http_port, admin_port) = (free_port(), free_port(), free_port());
    let ports = [("GRPC_PORT", grpc_port), ("PORT", http_port), ("DEBUG_PORT", admin_port)];
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{preparation} && exec \"$0\" serve limits.yaml"), BINARY]);
    command.env_clear().envs(ports.map(|(name, port)| (name, port.to_string()))).envs(env.iter().copied());
    let mut process = Process::start(command, folder);
    process.wait_for_port(http_port);
    Weir { process, grpc_port, http_port, admin_port }
}

/// A connection from another loopback address than that of the usual clients.
async fn connect_as_stranger(port: u16) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 2], 0))).unwrap();
    let stream = socket.connect(SocketAddr::from(([127, 0, 0, 1], port))).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}
