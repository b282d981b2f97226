//! The caps and timeouts on what peers hold, for all ports together.
//!
//! Envoy lets a request through on any error. So at a cap Weir does not refuse whoever comes next: it closes the
//! connection that is most to blame.

mod blame;
mod charge;
mod clog;
mod descriptors;
mod peer;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tracing::warn;

pub use self::charge::{Charge, Outgoing};
pub use self::clog::watch_for_clogs;
pub use self::descriptors::room_for_connections;
pub use self::peer::Peer;
use crate::throttle::Throttle;

/// For unfinished requests, open streams and unread replies.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Time is counted in sweeps, so that a call reads no clock, and a pause of Weir's own is held against nobody.
const SWEEP_PERIOD: Duration = Duration::from_millis(250);
const SWEEPS_A_SECOND: u64 = 4;
/// Long, because load balancers open connections before they need them.
const SWEEPS_TO_GREET: u64 = 60 * SWEEPS_A_SECOND;
/// A reply gets between one and two such spans.
const SWEEPS_TO_READ: u64 = 30 * SWEEPS_A_SECOND;

/// By the order of their coming.
type Roster = BTreeMap<u64, Arc<Peer>>;

pub struct Peers {
    roster: Mutex<Roster>,
    next_number: AtomicU64,
    max_connections: usize,
    free_seats: Arc<Semaphore>,
    warnings: Throttle,
}

/// A connection's place under the cap. Drop it after the socket.
pub struct Seat {
    pub peer: Arc<Peer>,
    _permit: OwnedSemaphorePermit,
}

impl Peers {
    pub fn new(max_connections: usize) -> Arc<Self> {
        Arc::new(Self {
            roster: Mutex::default(),
            next_number: AtomicU64::new(0),
            max_connections,
            free_seats: Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)).into(),
            warnings: Throttle::default(),
        })
    }

    /// At the cap, this closes another connection and waits until its descriptor is free.
    pub async fn admit(self: &Arc<Self>, address: IpAddr) -> Seat {
        if self.free_seats.available_permits() == 0 {
            self.free_a_seat();
        }
        let permit = self.free_seats.clone().acquire_owned().await.expect("the semaphore is never closed");
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let peer = Arc::new(Peer::new(number, address, self.clone()));
        self.roster.lock().insert(number, peer.clone());
        Seat { peer, _permit: permit }
    }

    /// Enforces the timeouts. Never ends.
    pub async fn watch(&self) {
        for sweep in 1.. {
            sleep(SWEEP_PERIOD).await;
            self.dismiss_the_silent();
            self.enforce_memory_cap();
            if sweep % SWEEPS_TO_READ == 0 {
                self.dismiss_those_that_do_not_read();
            }
        }
    }

    fn free_a_seat(&self) {
        let mut roster = self.roster.lock();
        if let Some(peer) = blame::for_seats(&roster) {
            self.warn(&peer, format_args!("all {} connections are in use", self.max_connections));
            dismiss(&mut roster, &peer);
        }
    }

    fn enforce_memory_cap(&self) {
        let mut roster = self.roster.lock();
        let held: usize = roster.values().map(|peer| peer.held_bytes()).sum();
        for peer in blame::for_memory(&roster, held.saturating_sub(MAX_HELD_BYTES)) {
            let cap = MAX_HELD_BYTES >> 20;
            self.warn(&peer, format_args!("unfinished requests and unread replies take over {cap} MiB"));
            dismiss(&mut roster, &peer);
        }
    }

    fn dismiss_the_silent(&self) {
        self.dismiss_each(|peer| {
            peer.count_sweep();
            !peer.has_greeted() && peer.silent_sweeps() > SWEEPS_TO_GREET
        });
    }

    fn dismiss_those_that_do_not_read(&self) {
        self.dismiss_each(|peer| {
            let is_overdue = peer.begin_span_of_replies().is_err();
            if is_overdue {
                self.warn(peer, format_args!("it does not read its replies"));
            }
            is_overdue
        });
    }

    fn dismiss_each(&self, is_at_fault: impl Fn(&Peer) -> bool) {
        self.roster.lock().extract_if(.., |_, peer| is_at_fault(peer)).for_each(|(_, peer)| peer.dismiss());
    }

    fn warn(&self, peer: &Peer, reason: std::fmt::Arguments<'_>) {
        if self.warnings.allows() {
            warn!("closing a connection from {}: {reason}", peer.address);
        }
    }
}

fn dismiss(roster: &mut Roster, peer: &Peer) {
    roster.remove(&peer.number);
    peer.dismiss();
}

impl Drop for Seat {
    fn drop(&mut self) {
        dismiss(&mut self.peer.peers.roster.lock(), &self.peer);
    }
}
