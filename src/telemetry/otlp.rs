//! Reaches a collector as the standard `OTEL_EXPORTER_OTLP_*` variables say. The library reads all but those for TLS.

use std::error::Error;
use std::time::Duration;
use std::{env, fs};

use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use rustls_native_certs::load_native_certs;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

pub fn over_grpc() -> Result<SpanExporter, Box<dyn Error>> {
    let mut tls = match file("CERTIFICATE")? {
        Some(authorities) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities)),
        // Asking for the system's authorities fails where there are none, even if the collector has no TLS.
        None if load_native_certs().certs.is_empty() => ClientTlsConfig::new(),
        None => ClientTlsConfig::new().with_enabled_roots(),
    };
    if let Some((certificate, key)) = file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?) {
        tls = tls.identity(Identity::from_pem(certificate, key));
    }
    Ok(SpanExporter::builder().with_tonic().with_tls_config(tls).build()?)
}

pub fn over_http() -> Result<SpanExporter, Box<dyn Error>> {
    let authorities = match file("CERTIFICATE")? {
        Some(authorities) => reqwest::Certificate::from_pem_bundle(&authorities)?,
        None => load_native_certs().certs.iter().flat_map(|der| reqwest::Certificate::from_der(der)).collect(),
    };
    let timeout = variable("TIMEOUT").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
    let mut client = reqwest::blocking::Client::builder()
        .tls_certs_only(authorities)
        .timeout(timeout.unwrap_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT));
    if let Some((certificate, key)) = file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?) {
        client = client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    Ok(SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_http_client(client.build()?)
        .build()?)
}

/// The one for traces, else the general one.
fn variable(name: &str) -> Option<String> {
    let read = |signal| env::var(format!("OTEL_EXPORTER_OTLP_{signal}{name}")).ok().filter(|text| !text.is_empty());
    read("TRACES_").or_else(|| read(""))
}

fn file(name: &str) -> Result<Option<Vec<u8>>, String> {
    variable(name).map(|path| fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))).transpose()
}
