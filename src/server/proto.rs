//! The messages and service generated from `proto/`.

#[allow(dead_code, clippy::all, clippy::unwrap_used, reason = "generated code")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/proto.rs"));
}

pub use generated::envoy::config::core::v3::HeaderValue;
pub use generated::envoy::extensions::common::ratelimit::v3::{RateLimitDescriptor, rate_limit_descriptor};
pub use generated::envoy::service::ratelimit::v3::{
    RateLimitRequest, RateLimitResponse, rate_limit_response, rate_limit_service_server,
};
pub use generated::envoy::r#type::v3::RateLimitUnit as OverrideUnit;

/// What reflection serves.
pub const DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rls.bin"));

/// The client's side of xDS. It is generated apart, because it uses tonic's own codec.
pub mod xds {
    #[allow(dead_code, clippy::all, clippy::unwrap_used, reason = "generated code")]
    mod generated {
        include!(concat!(env!("OUT_DIR"), "/xds/proto.rs"));
    }

    pub use generated::envoy::config::core::v3::Node;
    pub use generated::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
    pub use generated::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
    pub use generated::google::rpc::Status as RpcStatus;
    pub use generated::ratelimit::config::ratelimit::v3::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy};
}
