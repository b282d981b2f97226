//! Binds ports and sockets, and accepts connections.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream, lookup_host};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::net::{Stream, tune};
use crate::telemetry::Throttle;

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

/// An accepted connection that belongs to no runtime yet.
pub enum Socket {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Socket {
    pub fn register(self) -> io::Result<Box<dyn Stream>> {
        Ok(match self {
            Self::Tcp(socket) => Box::new(TcpStream::from_std(socket)?),
            Self::Unix(socket) => Box::new(UnixStream::from_std(socket)?),
        })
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
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A socket that nobody answers on is left from an earlier run.
async fn listen_on_path(path: &Path) -> io::Result<UnixListener> {
    if fs::metadata(path).is_ok_and(|file| file.file_type().is_socket()) && UnixStream::connect(path).await.is_err() {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

impl Listener {
    /// Never ends. Dropping it closes the port.
    pub async fn accept_all(self, mut adopt: impl FnMut(Socket)) {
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

    async fn accept(&self) -> io::Result<Socket> {
        Ok(match self {
            Self::Tcp(listener) => Socket::Tcp(tune(listener.accept().await?.0)?.into_std()?),
            Self::Unix(listener) => Socket::Unix(listener.accept().await?.0.into_std()?),
        })
    }
}
