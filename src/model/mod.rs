//! The things that Weir talks about: requests, rules and their limits, exceptions and decisions.

mod choice;
mod clock;
mod decision;
mod defaults;
mod error;
mod exception;
mod exception_table;
mod limit;
mod limit_builder;
pub mod request;
pub mod rules;
pub mod subject;
mod window;

pub(crate) use choice::choice;
pub use choice::{Algorithm, Charging, Choice, OnStoreFailure};
pub use clock::{Clock, Millis};
pub use decision::{Decision, LimitStatus, Status, TallyStatus, Usage};
pub use defaults::{Defaults, ShardBy};
pub use error::{CallError, StoreError};
pub use exception::{Action, Exception, NewLimit};
pub use exception_table::{ExceptionRow, ExceptionTable};
pub use limit::{Limit, MAX_LIMITS_PER_RULE, MAX_LOG_LIMIT, MAX_UNITS};
pub use limit_builder::{LimitBuilder, LimitFault, LimitField};
pub use request::{Descriptor, Entry, Override, Request};
pub use rules::Rules;
pub use subject::Subject;
pub use window::{MAX_WINDOW, Unit, Window};
