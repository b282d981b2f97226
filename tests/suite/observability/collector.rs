//! An OpenTelemetry collector that keeps the spans it gets, over gRPC and over HTTP.

use std::sync::Arc;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::transport::Server;

use crate::support::certificates::{Authority, Identity};
use crate::support::process::free_port;

#[derive(Clone)]
pub struct Collector {
    pub grpc_port: u16,
    http_port: u16,
    received: Arc<Mutex<Vec<ResourceSpans>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let collector = Self { grpc_port: free_port(), http_port: free_port(), received: Arc::default() };
        let listen = async |port| TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let connections = TcpListenerStream::new(listen(collector.grpc_port).await);
        tokio::spawn(Server::builder().serve_with_incoming(TraceServiceServer::new(collector.clone()), connections));
        let received = collector.received.clone();
        let export = async move |body: Bytes| {
            received.lock().extend(ExportTraceServiceRequest::decode(body).unwrap().resource_spans)
        };
        let router = axum::Router::new().route("/v1/traces", axum::routing::post(export));
        tokio::spawn(axum::serve(listen(collector.http_port).await, router).into_future());
        collector
    }

    fn port(&self, protocol: &str) -> u16 {
        if protocol == "grpc" { self.grpc_port } else { self.http_port }
    }

    pub fn endpoint(&self, protocol: &str) -> String {
        format!("http://127.0.0.1:{}", self.port(protocol))
    }

    /// An endpoint for one connection, from a client with a certificate of `clients`.
    pub async fn behind_tls(&self, protocol: &str, server: &Identity, clients: &Authority) -> String {
        let certificate = |path: &str| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&clients.certificate)).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                vec![certificate(&server.certificate)],
                PrivateKeyDer::from_pem_file(&server.key).unwrap(),
            )
            .unwrap();
        config.alpn_protocols.extend((protocol == "grpc").then(|| b"h2".to_vec()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (endpoint, port) = (format!("https://{}", listener.local_addr().unwrap()), self.port(protocol));
        tokio::spawn(async move {
            let mut outer = TlsAcceptor::from(Arc::new(config)).accept(listener.accept().await?.0).await?;
            copy_bidirectional(&mut outer, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
        });
        endpoint
    }

    /// A service's spans, each with its resource's attributes among its own.
    pub fn spans_of(&self, service: &str) -> Vec<Span> {
        let mut spans = Vec::new();
        for batch in self.received.lock().iter() {
            for mut span in batch.scope_spans.iter().flat_map(|scope| scope.spans.clone()) {
                span.attributes.extend(batch.resource.clone().unwrap().attributes);
                spans.push(span);
            }
        }
        spans.retain(|span| attribute(span, "service.name") == service);
        spans
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        call: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.received.lock().extend(call.into_inner().resource_spans);
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
}

pub fn attribute(span: &Span, name: &str) -> String {
    let found = span.attributes.iter().find(|KeyValue { key, .. }| key == name);
    match found.and_then(|found| found.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::BoolValue(flag)) => flag.to_string(),
        other => panic!("{name} is {other:?}"),
    }
}
