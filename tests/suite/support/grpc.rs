//! A gRPC client made from the envoy-types crate, so that it shares no definitions with Weir.

use std::time::Duration;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
pub use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use envoy_types::pb::google::protobuf::UInt64Value;
use tonic::Status;
use tonic::transport::Channel;

use super::calls::request;

/// One connection, which its clones share.
#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
}

impl Client {
    pub async fn connect(port: u16) -> Self {
        Self { channel: Channel::from_shared(format!("http://127.0.0.1:{port}")).unwrap().connect().await.unwrap() }
    }

    pub async fn send(
        &self,
        message: RateLimitRequest,
        timeout: Option<Duration>,
    ) -> Result<RateLimitResponse, Status> {
        let mut call = tonic::Request::new(message);
        timeout.inspect(|&timeout| call.set_timeout(timeout));
        Ok(RateLimitServiceClient::new(self.channel.clone()).should_rate_limit(call).await?.into_inner())
    }

    pub async fn call(&self, text: &str) -> RateLimitResponse {
        self.send(message(text), None).await.unwrap()
    }

    pub async fn admits(&self, text: &str) -> Result<bool, Status> {
        self.send(message(text), None).await.map(|reply| is_admitted(&reply))
    }
}

pub fn is_admitted(reply: &RateLimitResponse) -> bool {
    reply.overall_code() == Code::Ok
}

/// The message for a call written as in [`request`], less its overrides.
pub fn message(text: &str) -> RateLimitRequest {
    let string = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let descriptors = request(text).descriptors.into_iter().map(|descriptor| RateLimitDescriptor {
        entries: descriptor
            .entries
            .iter()
            .map(|entry| Entry { key: string(&entry.key), value: string(&entry.value) })
            .collect(),
        limit: None,
        hits_addend: descriptor.cost.map(|value| UInt64Value { value }),
        is_negative_hits: descriptor.refund,
    });
    RateLimitRequest { domain: "d".into(), descriptors: descriptors.collect(), hits_addend: 0 }
}
