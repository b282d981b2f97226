//! Weir decides and charges all the rate limits of a request in one atomic step.
//!
//! The `weir` binary serves Envoy's `RateLimitService`. This library is the same limiter without the network.
//!
//! - To limit a function, use a [`Guard`].
//! - To decide several limits at once, by the rules of a limits file, use a [`Limiter`].
//!
//! Both count in this process, unless their [`Options`] name a store. Both need a Tokio runtime.
//! Turn off the default feature `server` to build the library alone.
//!
//! ```
//! use weir::{Descriptor, Limiter, Options, Request, Rules};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = Limiter::new(Options::default());
//! limiter.set_rules(Rules::from_yaml(
//!     "{domain: shop, descriptors: [{key: user, rate_limit: {requests_per_unit: 1, unit: year}}]}",
//! )?)?;
//!
//! let request = Request::new("shop", [Descriptor::new([("user", "ann")])]);
//! assert!(limiter.check(&request).await?.admitted);
//! assert!(!limiter.check(&request).await?.admitted);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports, reason = "the server uses them"))]

// Each folder imports only from those before it here. The loose files are plumbing that knows nothing of limits.
mod model;

mod algorithm;

mod decide;

mod store;

mod config;

mod limiter;

#[cfg(feature = "server")]
mod check;

#[cfg(feature = "server")]
mod telemetry;

#[cfg(feature = "server")]
mod operate;

#[cfg(feature = "server")]
mod server;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;

mod instruments;
mod net;
mod throttle;
mod tls;

pub use config::ConfigError;
pub use limiter::{Guard, Limiter, Options, Rate, Refusal, StoreOptions};
#[doc(hidden)]
pub use model::Exception;
pub use model::{
    Algorithm, CallError, Charging, Clock, Decision, Defaults, Descriptor, Entry, LimitStatus, OnStoreFailure,
    Override, Request, Rules, ShardBy, Status, StoreError, TallyStatus, Unit,
};
pub use store::memcached::MemcachedOptions;
#[doc(hidden)]
pub use store::redis::scripts_to_lint;
pub use store::redis::{RedisError, RedisOptions, RedisServer, RedisTopology, Secret};
pub use tls::ClientTls;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
