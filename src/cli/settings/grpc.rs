//! How gRPC connections are secured, and how long they live.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::tls::{TlsSettings, identity, peer_name};
use super::{Failure, Switch};
use crate::config::parse_duration;
use crate::server::{ServerTls, TlsOptions, Transport};

#[derive(Debug, Args)]
#[command(next_help_heading = "gRPC connections")]
pub struct GrpcConnections {
    #[arg(long, env = "GRPC_SERVER_USE_TLS")]
    grpc_server_use_tls: Option<Switch>,
    #[arg(long, env = "GRPC_SERVER_TLS_CERT", value_name = "FILE")]
    grpc_server_tls_cert: Option<PathBuf>,
    #[arg(long, env = "GRPC_SERVER_TLS_KEY", value_name = "FILE")]
    grpc_server_tls_key: Option<PathBuf>,
    /// Require a client certificate from one of these authorities
    #[arg(long, env = "GRPC_CLIENT_TLS_CACERT", value_name = "FILE")]
    grpc_client_tls_cacert: Option<PathBuf>,
    /// Require this DNS name or address in the client's certificate
    #[arg(long, env = "GRPC_CLIENT_TLS_SAN", value_name = "NAME")]
    grpc_client_tls_san: Option<String>,
    /// Send GOAWAY after about this long; 0 means never
    #[arg(long, env = "GRPC_MAX_CONNECTION_AGE", default_value = "24h", value_parser = parse_age, value_name = "DURATION")]
    grpc_max_connection_age: Duration,
    /// And close the connection this much later
    #[arg(long, env = "GRPC_MAX_CONNECTION_AGE_GRACE", default_value = "1h", value_parser = parse_age, value_name = "DURATION")]
    grpc_max_connection_age_grace: Duration,
}

impl GrpcConnections {
    pub fn transport(&self) -> Result<Transport, Failure> {
        let is_on = self.grpc_server_use_tls == Some(Switch::On);
        let settings = TlsSettings { purpose: "gRPC", switch: "GRPC_SERVER_USE_TLS", is_on };
        let files = [&self.grpc_server_tls_cert, &self.grpc_server_tls_key, &self.grpc_client_tls_cacert];
        let has_details = files.into_iter().any(Option::is_some) || self.grpc_client_tls_san.is_some();
        let mut tls = None;
        if settings.applies(has_details) {
            tls = Some(ServerTls::new(self.tls_options()?).map_err(|cause| settings.failure(cause))?);
        }
        Ok(Transport { tls, max_age: self.grpc_max_connection_age, max_age_grace: self.grpc_max_connection_age_grace })
    }

    fn tls_options(&self) -> Result<TlsOptions, Failure> {
        let (certificate, key) = identity(&self.grpc_server_tls_cert, &self.grpc_server_tls_key)
            .ok_or("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")?;
        let client_ca = self.grpc_client_tls_cacert.clone();
        if self.grpc_client_tls_san.is_some() && client_ca.is_none() {
            return Err("GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT; without it no client is checked".into());
        }
        let client_name = peer_name("GRPC_CLIENT_TLS_SAN", &self.grpc_client_tls_san)?;
        Ok(TlsOptions { certificate, key, client_ca, client_name })
    }
}

fn parse_age(text: &str) -> Result<Duration, String> {
    let century = Duration::from_secs(100 * 365 * 86_400);
    parse_duration(text).map(|age| if age.is_zero() { century } else { age.min(century) })
}
