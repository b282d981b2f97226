//! An ADS server that a test drives by hand. It is made from envoy-types, so it shares no definitions with Weir.

use std::fs;
use std::time::Duration;

use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse,
};
use envoy_types::pb::google::protobuf::Any;
pub use envoy_types::pb::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitReplace, RateLimitUnit,
};
use prost::{Message, Name};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use crate::support::certificates::Identity;

const PATIENCE: Duration = Duration::from_secs(60);

type Responses<T> = UnboundedReceiverStream<Result<T, Status>>;

pub struct Ads {
    subscriptions: mpsc::UnboundedReceiver<Subscription>,
    server: JoinHandle<Result<(), tonic::transport::Error>>,
}

/// One stream, which ends when this is dropped.
pub struct Subscription {
    pub headers: MetadataMap,
    pub first: DiscoveryRequest,
    requests: Streaming<DiscoveryRequest>,
    responses: mpsc::UnboundedSender<Result<DiscoveryResponse, Status>>,
}

impl Ads {
    pub async fn start(port: u16) -> Self {
        Self::serve(port, Server::builder()).await
    }

    /// With `client_ca`, clients need a certificate.
    pub async fn start_tls(port: u16, identity: &Identity, client_ca: Option<&str>) -> Self {
        let [certificate, key] = [&identity.certificate, &identity.key].map(|path| fs::read(path).unwrap());
        let mut tls = ServerTlsConfig::new().identity(tonic::transport::Identity::from_pem(certificate, key));
        if let Some(path) = client_ca {
            tls = tls.client_ca_root(Certificate::from_pem(fs::read(path).unwrap()));
        }
        Self::serve(port, Server::builder().tls_config(tls).unwrap()).await
    }

    async fn serve(port: u16, mut server: Server) -> Self {
        let (announce, subscriptions) = mpsc::unbounded_channel();
        let incoming = TcpListenerStream::new(TcpListener::bind(("127.0.0.1", port)).await.unwrap());
        let router = server.add_service(AggregatedDiscoveryServiceServer::new(Service(announce)));
        Self { subscriptions, server: tokio::spawn(router.serve_with_incoming(incoming)) }
    }

    /// Returns once the port is free.
    pub async fn stop(self) {
        self.server.abort();
        assert!(self.server.await.unwrap_err().is_cancelled());
    }

    pub async fn subscription(&mut self) -> Subscription {
        timeout(PATIENCE, self.subscriptions.recv()).await.expect("nobody subscribed").unwrap()
    }
}

impl Subscription {
    /// Sends a snapshot, and returns the ACK or NACK.
    pub async fn push(&mut self, version: &str, configs: &[RateLimitConfig]) -> DiscoveryRequest {
        let pack =
            |config: &RateLimitConfig| Any { type_url: RateLimitConfig::type_url(), value: config.encode_to_vec() };
        self.push_raw(version, configs.iter().map(pack).collect()).await
    }

    pub async fn push_raw(&mut self, version: &str, resources: Vec<Any>) -> DiscoveryRequest {
        let nonce = self.send(version, resources);
        let answer = timeout(PATIENCE, self.requests.message()).await.expect("no answer").unwrap().unwrap();
        assert_eq!((&answer.response_nonce, &answer.type_url), (&nonce, &RateLimitConfig::type_url()));
        answer
    }

    /// Returns the nonce.
    pub fn send(&self, version: &str, resources: Vec<Any>) -> String {
        let (version_info, nonce, type_url) = (version.into(), format!("nonce {version}"), RateLimitConfig::type_url());
        let response =
            DiscoveryResponse { version_info, resources, type_url, nonce: nonce.clone(), ..Default::default() };
        self.responses.send(Ok(response)).unwrap();
        nonce
    }

    pub fn fail(self) {
        self.responses.send(Err(Status::unavailable("going away"))).unwrap();
    }
}

struct Service(mpsc::UnboundedSender<Subscription>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Service {
    type StreamAggregatedResourcesStream = Responses<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream = Responses<DeltaDiscoveryResponse>;

    async fn stream_aggregated_resources(
        &self,
        call: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Responses<DiscoveryResponse>>, Status> {
        let ((headers, _, mut requests), (responses, outgoing)) = (call.into_parts(), mpsc::unbounded_channel());
        let first = requests.message().await?.ok_or(Status::invalid_argument("no request"))?;
        self.0
            .send(Subscription { headers, first, requests, responses })
            .map_err(|_| Status::unavailable("stopped"))?;
        Ok(Response::new(outgoing.into()))
    }

    async fn delta_aggregated_resources(
        &self,
        _: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Responses<DeltaDiscoveryResponse>>, Status> {
        Err(Status::unimplemented("only the state of the world"))
    }
}

pub fn config(domain: &str, descriptors: Vec<RateLimitDescriptor>) -> RateLimitConfig {
    RateLimitConfig { name: domain.into(), domain: domain.into(), descriptors }
}

pub fn rule(key: &str, value: &str, requests_per_unit: u32, unit: RateLimitUnit) -> RateLimitDescriptor {
    let rate_limit = Some(RateLimitPolicy { unit: unit.into(), requests_per_unit, ..Default::default() });
    RateLimitDescriptor { key: key.into(), value: value.into(), rate_limit, ..Default::default() }
}
