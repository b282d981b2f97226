//! Finds what will not work as meant in limits that load.

pub mod envoy;
mod hidden;
mod lint;
pub mod mismatch;

pub use lint::lint;
