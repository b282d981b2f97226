//! How to reach an xDS server.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tonic::metadata::{MetadataKey, MetadataMap};

use super::tls::{TlsSettings, identity, peer_name};
use super::{Failure, Switch, pairs};
use crate::config::parse_duration;
use crate::server::reload::xds::{XdsOptions, XdsServer};
use crate::store::redis::Secret;
use crate::tls::ClientTls;

/// Keeps a setting of 0 from making the client spin.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// Keeps a huge one from overflowing when it is varied.
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);

#[derive(Debug, Args)]
#[command(next_help_heading = "xDS")]
pub struct Xds {
    #[arg(long, env = "CONFIG_GRPC_XDS_SERVER_URL", default_value = "localhost:18000", value_name = "HOST:PORT")]
    config_grpc_xds_server_url: String,
    #[arg(long, env = "CONFIG_GRPC_XDS_NODE_ID", default_value = "default", value_name = "ID")]
    config_grpc_xds_node_id: String,
    #[arg(long, env = "CONFIG_GRPC_XDS_NODE_METADATA", value_name = "KEY=VALUE,...")]
    config_grpc_xds_node_metadata: Option<String>,
    #[arg(long, env = "CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", value_name = "NAME:VALUE,...")]
    config_grpc_xds_client_additional_headers: Option<Secret>,
    #[arg(long, env = "CONFIG_GRPC_XDS_SERVER_USE_TLS")]
    config_grpc_xds_server_use_tls: Option<Switch>,
    /// Certificate authorities to trust beside the system's
    #[arg(long, env = "CONFIG_GRPC_XDS_SERVER_TLS_CACERT", value_name = "FILE")]
    config_grpc_xds_server_tls_cacert: Option<PathBuf>,
    /// The name that the server's certificate must have [default: the host]
    #[arg(long, env = "CONFIG_GRPC_XDS_SERVER_TLS_SAN", value_name = "NAME")]
    config_grpc_xds_server_tls_san: Option<String>,
    #[arg(
        long,
        env = "CONFIG_GRPC_XDS_CLIENT_TLS_CERT",
        value_name = "FILE",
        requires = "config_grpc_xds_client_tls_key"
    )]
    config_grpc_xds_client_tls_cert: Option<PathBuf>,
    #[arg(
        long,
        env = "CONFIG_GRPC_XDS_CLIENT_TLS_KEY",
        value_name = "FILE",
        requires = "config_grpc_xds_client_tls_cert"
    )]
    config_grpc_xds_client_tls_key: Option<PathBuf>,
    /// The wait after a failure to connect
    #[arg(long, env = "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", default_value = "3s", value_parser = parse_duration, value_name = "DURATION")]
    config_grpc_xds_server_connect_retry_interval: Duration,
    /// The wait after streams that fail quickly, which doubles each time
    #[arg(long, env = "XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", default_value = "10s", value_parser = parse_duration, value_name = "DURATION")]
    xds_client_backoff_initial_interval: Duration,
    #[arg(long, env = "XDS_CLIENT_BACKOFF_MAX_INTERVAL", default_value = "60s", value_parser = parse_duration, value_name = "DURATION")]
    xds_client_backoff_max_interval: Duration,
    /// Vary each wait at random [default: true]
    #[arg(long, env = "XDS_CLIENT_BACKOFF_JITTER")]
    xds_client_backoff_jitter: Option<Switch>,
    /// By up to this share of it
    #[arg(long, env = "XDS_CLIENT_BACKOFF_RANDOM_FACTOR", default_value_t = 0.5, value_name = "SHARE")]
    xds_client_backoff_random_factor: f64,
    /// The largest snapshot [default: 256 MiB]
    #[arg(long, env = "XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", value_name = "BYTES")]
    xds_client_max_msg_size_in_bytes: Option<usize>,
}

impl Xds {
    pub fn options(&self) -> Result<XdsOptions, Failure> {
        let mut headers = MetadataMap::new();
        let written = self.config_grpc_xds_client_additional_headers.as_ref().map_or("", Secret::expose);
        for (name, value) in pairs("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", written, &[':'])? {
            let header = MetadataKey::from_bytes(name.as_bytes()).ok().zip(value.parse().ok());
            let (key, value) = header.ok_or_else(|| {
                format!("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS: the header {name:?} is not valid")
            })?;
            headers.append(key, value);
        }
        let metadata = self.config_grpc_xds_node_metadata.as_deref().unwrap_or_default();
        let server = XdsServer::parse(&self.config_grpc_xds_server_url, self.tls()?);
        let jitter = self.xds_client_backoff_jitter != Some(Switch::Off) && self.xds_client_backoff_random_factor > 0.0;
        Ok(XdsOptions {
            server: server.map_err(|cause| format!("CONFIG_GRPC_XDS_SERVER_URL: {cause}"))?,
            node_id: self.config_grpc_xds_node_id.clone(),
            node_metadata: pairs("CONFIG_GRPC_XDS_NODE_METADATA", metadata, &['=', ':'])?,
            headers,
            max_message_bytes: self.xds_client_max_msg_size_in_bytes.filter(|&bytes| bytes > 0).unwrap_or(256 << 20),
            connect_pause: self.config_grpc_xds_server_connect_retry_interval.clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            initial_pause: self.xds_client_backoff_initial_interval.clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            max_pause: self.xds_client_backoff_max_interval.clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            jitter: if jitter { self.xds_client_backoff_random_factor.min(0.9) } else { 0.0 },
        })
    }

    fn tls(&self) -> Result<Option<(ClientTls, Option<String>)>, Failure> {
        let is_on = self.config_grpc_xds_server_use_tls == Some(Switch::On);
        let settings = TlsSettings { purpose: "xDS", switch: "CONFIG_GRPC_XDS_SERVER_USE_TLS", is_on };
        let tls = ClientTls {
            ca: self.config_grpc_xds_server_tls_cacert.clone(),
            identity: identity(&self.config_grpc_xds_client_tls_cert, &self.config_grpc_xds_client_tls_key),
            skip_hostname_check: false,
        };
        let name = &self.config_grpc_xds_server_tls_san;
        if is_on {
            peer_name("CONFIG_GRPC_XDS_SERVER_TLS_SAN", name)?;
        }
        Ok(settings.client(tls, name.is_some())?.map(|tls| (tls, name.clone())))
    }
}
