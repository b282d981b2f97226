//! What is known of one connection. Calls update it without a lock or a clock.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use futures_util::future::select;
use tokio::sync::Notify;

use super::Peers;

/// The cap is checked each time a connection grows by this much, and not only at the next sweep.
const CHECK_STEP: usize = 1 << 20;

pub struct Peer {
    pub address: IpAddr,
    pub(super) number: u64,
    pub(super) peers: Arc<Peers>,
    has_greeted: AtomicBool,
    has_called: AtomicBool,
    silent_sweeps: AtomicU64,
    held_bytes: AtomicUsize,
    /// Replies are counted by the span of time in which they were made. Only two spans can have any.
    unread_replies: [AtomicUsize; 2],
    span: AtomicUsize,
    is_dismissed: AtomicBool,
    dismissal: Notify,
}

pub(super) struct Overdue;

impl Peer {
    pub(super) fn new(number: u64, address: IpAddr, peers: Arc<Peers>) -> Self {
        Self {
            address,
            number,
            peers,
            has_greeted: AtomicBool::default(),
            has_called: AtomicBool::default(),
            silent_sweeps: AtomicU64::default(),
            held_bytes: AtomicUsize::default(),
            unread_replies: Default::default(),
            span: AtomicUsize::default(),
            is_dismissed: AtomicBool::default(),
            dismissal: Notify::new(),
        }
    }

    /// It has finished its handshake, or sent a request.
    pub fn note_greeting(&self) {
        self.has_greeted.store(true, Relaxed);
    }

    pub fn note_call(&self) {
        self.note_greeting();
        self.has_called.store(true, Relaxed);
        self.silent_sweeps.store(0, Relaxed);
    }

    /// Drops `serving`, and the socket with it, if the connection has to go.
    pub async fn until_dismissed(&self, serving: impl Future) {
        select(pin!(self.dismissal.notified()), pin!(serving)).await;
    }

    pub fn is_dismissed(&self) -> bool {
        self.is_dismissed.load(Relaxed)
    }

    pub(super) fn dismiss(&self) {
        self.is_dismissed.store(true, Relaxed);
        self.dismissal.notify_one();
    }

    pub(super) fn has_greeted(&self) -> bool {
        self.has_greeted.load(Relaxed)
    }

    pub(super) fn has_called(&self) -> bool {
        self.has_called.load(Relaxed)
    }

    pub(super) fn silent_sweeps(&self) -> u64 {
        self.silent_sweeps.load(Relaxed)
    }

    pub(super) fn count_sweep(&self) {
        self.silent_sweeps.fetch_add(1, Relaxed);
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    pub(super) fn hold(&self, bytes: usize) {
        let before = self.held_bytes.fetch_add(bytes, Relaxed);
        if before / CHECK_STEP != (before + bytes) / CHECK_STEP {
            self.peers.enforce_memory_cap();
        }
    }

    pub(super) fn release(&self, bytes: usize) {
        self.held_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Returns the span to pass to `note_reply_read`.
    pub(super) fn note_reply(&self) -> usize {
        let span = self.span.load(Relaxed);
        self.unread_replies[span].fetch_add(1, Relaxed);
        span
    }

    pub(super) fn note_reply_read(&self, span: usize) {
        self.unread_replies[span].fetch_sub(1, Relaxed);
    }

    /// Fails if a reply has lain unread through the whole span that now ends.
    pub(super) fn begin_span_of_replies(&self) -> Result<(), Overdue> {
        let other = 1 - self.span.load(Relaxed);
        if self.unread_replies[other].load(Relaxed) > 0 {
            return Err(Overdue);
        }
        self.span.store(other, Relaxed);
        Ok(())
    }
}
