//! Keeps the limits up to date, from files or from xDS, while calls are served.

mod live;
mod watch;
pub mod xds;

pub use live::{InForce, LiveConfig};
pub use watch::Watcher;
