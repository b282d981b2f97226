//! Deciding a call, with no clock, store or network.
//!
//! A `Planner` turns a request into a `Plan` and a `Bill` of charges. A store gives a `Reading` for each
//! charge, and `decision` turns the plan and the readings into what the caller is told.

mod apply;
mod bill;
mod corrections;
mod decision;
mod key;
mod part;
mod plan;
mod quota;
mod reading;
mod tally;
mod treatment;

pub use apply::apply;
pub use bill::{Bill, Charge, Operation, Role, admits};
pub use corrections::{rewind, undo};
pub use decision::decision;
pub use key::{Key, KeyPrefix, KeyedEntry};
pub use part::Part;
pub use plan::{Plan, Planned, Planner};
pub use quota::BACKEND_KEYS;
pub use reading::{Reading, Readings, Total};
pub use tally::{OVERFLOW, TallyKeys, TallyMove};
pub use treatment::Treatment;
