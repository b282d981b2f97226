//! What Weir tells its operators.

pub mod logs;
mod metrics;
mod throttle;

pub use metrics::Metrics;
pub use throttle::Throttle;
