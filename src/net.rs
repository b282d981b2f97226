//! What all of Weir's sockets have in common.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

/// Shorter than the idle timeouts of common load balancers. It also frees the connections of peers that vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// TCP or a unix socket, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub fn tune(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6))?;
    Ok(stream)
}

/// Races the name's addresses, so that a dead one does not use up the attempt.
pub async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempts: Vec<_> = lookup_host((host, port)).await?.map(|to| Box::pin(TcpStream::connect(to))).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    tune(futures_util::future::select_ok(attempts).await?.0)
}
