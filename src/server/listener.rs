//! Binds ports and sockets, and accepts connections.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream, lookup_host};
use tokio::time::sleep;
use tracing::{info, warn};

use super::peers::{Peer, Peers, Seat, watch_for_clogs};
use crate::net::{Stream, tune};
use crate::throttle::Throttle;

/// Every worker of every Envoy connects at once when a replica starts.
const BACKLOG: u32 = 4_096;

#[derive(Clone, Debug)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// A connection that belongs to no runtime yet.
pub struct Accepted {
    socket: Socket,
    seat: Seat,
}

enum Socket {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Accepted {
    /// Serves it on the current runtime, until it ends or has to make room.
    pub async fn serve<F: Future>(self, serve: impl FnOnce(Box<dyn Stream>, Arc<Peer>) -> F) {
        let peer = &self.seat.peer;
        let stream = match self.socket {
            Socket::Tcp(socket) => TcpStream::from_std(socket).map(|stream| watch_for_clogs(stream, peer)),
            Socket::Unix(socket) => UnixStream::from_std(socket).map(|stream| watch_for_clogs(stream, peer)),
        };
        if let Ok(stream) = stream {
            peer.until_dismissed(serve(stream, peer.clone())).await;
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(formatter, "{host} port {port}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

impl Endpoint {
    pub async fn bind(&self, purpose: &str) -> io::Result<Listener> {
        let listener = match self {
            Self::Tcp { host, port } => listen_on_port(host, *port).await.map(Listener::Tcp),
            Self::Unix(path) => listen_on_path(path).await.map(Listener::Unix),
        };
        let listener = listener
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen for {purpose} on {self}: {error}")))?;
        match &listener {
            Listener::Tcp(listener) => info!("listening for {purpose} on {}", listener.local_addr()?),
            Listener::Unix(_) => info!("listening for {purpose} on {self}"),
        }
        Ok(listener)
    }
}

async fn listen_on_port(host: &str, port: u16) -> io::Result<TcpListener> {
    let addresses = lookup_host((host.trim_matches(['[', ']']), port)).await?;
    let address = addresses.min_by_key(|address| address.is_ipv6()).ok_or(io::ErrorKind::AddrNotAvailable)?;
    let address = widen(address, TcpSocket::new_v6().is_ok());
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// `0.0.0.0` and `::` both mean every address, as they do to Go. Envoy Gateway sets no host on IPv6 clusters either.
fn widen(mut address: SocketAddr, has_ipv6: bool) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() });
    }
    address
}

async fn listen_on_path(path: &Path) -> io::Result<UnixListener> {
    // Go's spelling of an abstract socket.
    if let Some(name) = path.to_str().and_then(|path| path.strip_prefix('@')) {
        return UnixListener::bind(format!("\0{name}"));
    }
    // A socket that nobody answers on is left from a run that was killed.
    if fs::metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

/// A socket left behind would keep envoyproxy/ratelimit from starting after a rollback.
impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(listener) = self
            && let Ok(address) = listener.local_addr()
            && let Some(path) = address.as_pathname()
        {
            let _ = fs::remove_file(path);
        }
    }
}

impl Listener {
    pub fn is_on_loopback(&self) -> bool {
        matches!(self, Self::Tcp(port) if port.local_addr().is_ok_and(|address| address.ip().is_loopback()))
    }

    /// Never ends. Dropping it closes the port.
    pub async fn accept_all(self, peers: &Arc<Peers>, mut adopt: impl FnMut(Accepted)) {
        let log = Throttle::default();
        loop {
            match self.accept().await {
                Ok((socket, address)) => adopt(Accepted { socket, seat: peers.admit(address).await }),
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

    async fn accept(&self) -> io::Result<(Socket, IpAddr)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                Ok((Socket::Tcp(tune(stream)?.into_std()?), address.ip().to_canonical()))
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                Ok((Socket::Unix(stream.into_std()?), Ipv4Addr::LOCALHOST.into()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wildcard_host_is_widened_to_both_families() {
        for (host, with_ipv6, without) in [
            ("0.0.0.0:1", "[::]:1", "0.0.0.0:1"),
            ("[::]:1", "[::]:1", "0.0.0.0:1"),
            ("127.0.0.1:1", "127.0.0.1:1", "127.0.0.1:1"),
            ("[::1]:1", "[::1]:1", "[::1]:1"),
        ] {
            let widened = [true, false].map(|has_ipv6| widen(host.parse().unwrap(), has_ipv6).to_string());
            assert_eq!(widened, [with_ipv6, without]);
        }
    }
}
