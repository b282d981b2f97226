//! What operators do beside calls: keeping exceptions, explaining and resetting subjects, and seeing who calls.

pub mod counters;
pub mod explain;
mod keeper;
pub mod notices;
pub mod sightings;

pub use keeper::Keeper;
