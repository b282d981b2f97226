//! The gRPC port: `ShouldRateLimit`, health and reflection.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use hyper::body::Incoming;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};

use super::Service;
use super::codec::MAX_MESSAGE_BYTES;
use crate::limiter::{CallError, Request};
use crate::proto::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use crate::proto::{DESCRIPTOR_SET, RateLimitRequest, RateLimitResponse};
use crate::telemetry::Interface;

const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

type Limits = RateLimitServiceServer<Service>;
type HttpRequest = hyper::Request<Incoming>;

#[derive(Clone)]
pub struct Grpc {
    limits: Limits,
    others: Routes,
}

impl Grpc {
    pub fn new(service: &Arc<Service>) -> Self {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let others = Routes::new(service.health.grpc_service())
            .add_service(reflection().build_v1().expect("the built-in descriptors are valid"))
            .add_service(reflection().build_v1alpha().expect("the built-in descriptors are valid"));
        Self {
            limits: Limits::from_arc(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            others: others.prepare(),
        }
    }
}

impl hyper::service::Service<HttpRequest> for Grpc {
    type Response = hyper::Response<Body>;
    type Error = Infallible;
    type Future =
        Either<<Limits as tower::Service<HttpRequest>>::Future, <Routes as tower::Service<HttpRequest>>::Future>;

    fn call(&self, request: HttpRequest) -> Self::Future {
        // The one hot method skips the router.
        if request.uri().path() == SHOULD_RATE_LIMIT {
            Either::Left(tower::Service::call(&mut self.limits.clone(), request))
        } else {
            Either::Right(tower::Service::call(&mut self.others.clone(), request))
        }
    }
}

#[tonic::async_trait]
impl RateLimitService for Service {
    async fn should_rate_limit(
        &self,
        call: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let timeout = call.metadata().get("grpc-timeout").and_then(|value| parse_timeout(value.as_bytes()));
        let span = self.begin_span(call.metadata().as_ref());
        let request = Request { timeout, ..call.into_inner().into() };
        let decision = self.decide(&request, Interface::Grpc, span).await?;
        Ok(tonic::Response::new(self.reply.build(&request, &decision)))
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let code = if matches!(error, CallError::Invalid(_)) { Code::InvalidArgument } else { Code::Unavailable };
        Self::new(code, error.to_string())
    }
}

/// tonic keeps its own parser private.
fn parse_timeout(header: &[u8]) -> Option<Duration> {
    let (unit, digits) = header.split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3_600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}
