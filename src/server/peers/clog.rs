//! Counts a socket that takes no more bytes as an unread reply. That covers replies with no body, and pings.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Peer;
use super::charge::Unread;
use crate::net::Stream;

/// A guess at what waits in the kernel and behind it.
const CLOG_BYTES: usize = 256 << 10;

pub fn watch_for_clogs(stream: impl Stream, peer: &Arc<Peer>) -> Box<dyn Stream> {
    Box::new(Watched { stream, peer: peer.clone(), clog: None })
}

struct Watched<S> {
    stream: S,
    peer: Arc<Peer>,
    clog: Option<Unread>,
}

impl<S> Watched<S> {
    fn note<T>(&mut self, write: Poll<T>) -> Poll<T> {
        if write.is_ready() {
            self.clog = None;
        } else if self.clog.is_none() {
            self.clog = Some(Unread::new(&self.peer, CLOG_BYTES));
        }
        write
    }
}

impl<S: Stream> AsyncRead for Watched<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl<S: Stream> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note(write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note(write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
