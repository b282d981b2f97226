//! What Weir tells its operators. Calls only add to counters; names are made when those are exported.

pub mod compat;
mod exposition;
mod instruments;
pub mod logs;
mod metrics;
pub mod native;
mod otlp;
mod series;
mod throttle;
pub mod traces;

pub use exposition::CONTENT_TYPE;
pub use instruments::Counter;
pub use metrics::{CallResult, Interface, Metrics};
pub use series::{DomainSeries, Hit, Ruling, Series};
pub use throttle::{Sampler, Throttle};
