//! Memory that counts against a peer for as long as it is held.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::{MAX_HELD_BYTES, Peer};

/// Below the cap for all, so that one connection's large requests fail one by one, and its small ones go on.
const MAX_BYTES_FOR_REQUESTS: usize = MAX_HELD_BYTES / 4 * 3;

/// A reply's headers and trailers, and the state of its stream.
const REPLY_OVERHEAD: usize = 1 << 10;

/// So that a page can be read however large it is, even by a few scrapers at once.
const MAX_BYTES_FOR_A_REPLY: usize = MAX_HELD_BYTES / 4;

/// For a request that is unfinished, or a stream that is open.
pub struct Charge {
    peer: Arc<Peer>,
    bytes: usize,
}

#[derive(Debug)]
pub struct NoRoom;

impl Charge {
    pub fn new(peer: &Arc<Peer>) -> Self {
        Self { peer: peer.clone(), bytes: 0 }
    }

    pub fn add(&mut self, bytes: usize) -> Result<(), NoRoom> {
        if self.peer.is_dismissed() || self.peer.held_bytes() + bytes > MAX_BYTES_FOR_REQUESTS {
            return Err(NoRoom);
        }
        self.bytes += bytes;
        self.peer.hold(bytes);
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.peer.release(self.bytes);
    }
}

/// For a reply, which the peer must read in time.
pub(super) struct Unread {
    charge: Charge,
    span: usize,
}

impl Unread {
    pub fn new(peer: &Arc<Peer>, bytes: usize) -> Self {
        peer.hold(bytes);
        Self { charge: Charge { peer: peer.clone(), bytes }, span: peer.note_reply() }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.charge.peer.note_reply_read(self.span);
    }
}

/// A reply's bytes. h2 and hyper drop them once they are written, which ends the charge.
pub struct Outgoing {
    bytes: Bytes,
    _unread: Unread,
}

impl Outgoing {
    pub fn new(peer: &Arc<Peer>, bytes: Bytes) -> Self {
        let unread = Unread::new(peer, (bytes.len() + REPLY_OVERHEAD).min(MAX_BYTES_FOR_A_REPLY));
        Self { bytes, _unread: unread }
    }
}

impl Buf for Outgoing {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
