//! Redis as it is run in production, and the ways it fails. `--nocapture` shows the times that the tests measure.

mod access;
mod bystanders;
mod chaos;
mod clocks;
mod cluster;
mod compatibility;
mod deadlines;
mod disagreement;
mod failover;
mod fallback;
mod faults;
mod garbled;
mod reports;
pub mod rig;
mod shutdown;
mod spanning;
mod waiting;
