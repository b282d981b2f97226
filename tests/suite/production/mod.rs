//! Redis as it is run in production, and the ways it fails. `--nocapture` shows the times that the tests measure.

mod access;
mod cluster;
mod compatibility;
mod disagreement;
mod failover;
mod fallback;
mod faults;
mod reports;
pub mod rig;
mod shutdown;
mod spanning;
mod waiting;
