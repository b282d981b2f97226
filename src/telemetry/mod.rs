//! What Weir tells its operators. Calls only add to counters; names are made when those are exported.

pub mod compat;
mod counts;
mod exposition;
mod log_queue;
pub mod logs;
mod metrics;
pub mod native;
mod otlp;
mod report;
mod series;
pub mod traces;

pub use counts::Hits;
pub use exposition::CONTENT_TYPE;
pub use metrics::{Interface, Metrics, StatisticsOptions};
pub use report::Reporter;
pub use series::{Series, SeriesIndex};
