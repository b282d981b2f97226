//! Where counters live. A store takes a call's bill, and gives a reading for each charge.
//!
//! The embedded store answers at once. `remote` is the one face of Redis and Memcached, which differ
//! only in how they carry out a `Job`.

mod exchange;
pub mod memcached;
pub mod memory;
mod meters;
pub mod redis;
mod remote;
mod split;
mod timeout;

pub use exchange::Job;
pub use meters::StoreMeters;
pub use remote::{Backend, Remote, StoreKind};
pub use timeout::{DEFAULT_TIMEOUT, LONGEST_TIMEOUT};
