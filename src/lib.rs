//! Weir decides and charges all the rate limits of a request in one atomic step.
//!
//! The `weir` binary serves Envoy's `RateLimitService`. This library is the same limiter without the network.
//!
//! - To limit a function, use a [`Guard`].
//! - To decide several limits at once, by the rules of a limits file, use a [`Limiter`].
//!
//! Both count in this process, unless their [`Options`] name a store. Both need a Tokio runtime.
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

mod admin;
mod algorithm;
#[doc(hidden)]
pub mod cli;
mod clock;
mod config;
mod exceptions;
mod guard;
mod limiter;
mod net;
mod proto;
mod rules;
mod server;
mod store;
mod telemetry;
mod tls;

pub use algorithm::Unit;
pub use clock::Clock;
pub use config::{ConfigError, Defaults};
pub use guard::{Guard, Rate, Refusal};
pub use limiter::{
    CallError, Decision, Descriptor, Entry, LimitStatus, Limiter, Options, Override, Request, Status, StoreOptions,
    TallyStatus,
};
pub use rules::{Algorithm, Charging, OnStoreFailure, Rules, ShardBy};
pub use store::StoreError;
pub use store::memcached::MemcachedOptions;
pub use store::redis::{RedisError, RedisOptions, RedisServer, RedisTopology, Secret};
pub use tls::ClientTls;
