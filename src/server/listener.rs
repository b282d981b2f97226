//! Binds ports and accepts connections.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::telemetry::Throttle;

/// Every worker of every Envoy connects at once when a replica starts.
const BACKLOG: u32 = 4_096;
/// Frees the connections of peers that vanished.
const KEEPALIVE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

pub struct Listener(TcpListener);

impl Endpoint {
    pub async fn bind(&self, purpose: &str) -> io::Result<Listener> {
        let Self { host, port } = self;
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen for {purpose} on {host} port {port}: {error}"))
        };
        let listener = self.listen().await.map_err(explain)?;
        info!("listening for {purpose} on {}", listener.local_addr()?);
        Ok(Listener(listener))
    }

    async fn listen(&self) -> io::Result<TcpListener> {
        let addresses = lookup_host((self.host.trim_matches(['[', ']']), self.port)).await?;
        let address = addresses.min_by_key(|address| address.is_ipv6()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        if address.is_ipv6() {
            SockRef::from(&socket).set_only_v6(false)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    }
}

impl Listener {
    /// Never ends. Dropping it closes the port.
    pub async fn accept_all(self, mut adopt: impl FnMut(TcpStream)) {
        let log = Throttle::default();
        loop {
            match self.accept().await {
                Ok(socket) => adopt(socket),
                Err(error) => {
                    if log.allows() {
                        warn!("cannot accept a connection: {error}");
                    }
                    // Usually the process is out of file descriptors, which takes a moment to change.
                    sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }

    async fn accept(&self) -> io::Result<TcpStream> {
        let (socket, _) = self.0.accept().await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        socket.into_std()
    }
}
