//! Connects to the xDS server.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use hyper::http::uri::Authority;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

use crate::net::{Stream, dial};
use crate::tls::ClientTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct XdsServer {
    authority: Authority,
    socket: Option<PathBuf>,
    /// With the name that the certificate must have, if it is not the host's.
    tls: Option<(ClientTls, Option<String>)>,
}

impl XdsServer {
    /// Reads a gRPC target: `host:port`, `dns:///host:port` or `unix:PATH`.
    pub fn parse(target: &str, tls: Option<(ClientTls, Option<String>)>) -> Result<Self, String> {
        if let Some(path) = target.strip_prefix("unix://").or(target.strip_prefix("unix:")) {
            return Ok(Self { authority: Authority::from_static("localhost"), socket: Some(path.into()), tls });
        }
        let address = target.trim_start_matches("dns:///").trim_start_matches("passthrough:///");
        let address = if address.starts_with(':') { format!("localhost{address}") } else { address.to_owned() };
        let is_plain =
            |parsed: &Authority| !address.contains('@') && (parsed.port_u16().is_some() || parsed.host() == address);
        let authority = address.parse().ok().filter(is_plain);
        Ok(Self {
            authority: authority.ok_or_else(|| format!("expected `host:port`, not {target:?}"))?,
            socket: None,
            tls,
        })
    }

    /// Resolves the name, and reads the certificates, anew each time.
    pub async fn connect(&self) -> Result<Channel, Box<dyn Error>> {
        let server = self.clone();
        let connector = tower::service_fn(move |_| server.clone().open());
        // The connector does the TLS, so only the requests say `https`.
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Ok(Endpoint::from_shared(format!("http://{}", self.authority))?
            .origin(format!("{scheme}://{}", self.authority).parse()?)
            .connect_timeout(CONNECT_TIMEOUT)
            .connect_with_connector(connector)
            .await?)
    }

    async fn open(self) -> Result<TokioIo<Box<dyn Stream>>, Box<dyn Error + Send + Sync>> {
        let host = self.authority.host().trim_matches(['[', ']']);
        let stream: Box<dyn Stream> = match &self.socket {
            Some(path) => Box::new(UnixStream::connect(path).await?),
            None => Box::new(dial(host, self.authority.port_u16().unwrap_or(443)).await?),
        };
        Ok(TokioIo::new(match &self.tls {
            Some((tls, name)) => Box::new(tls.connect(name.as_deref().unwrap_or(host), Some(b"h2"), stream).await?),
            None => stream,
        }))
    }
}

impl fmt::Display for XdsServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(path) => path.display().fmt(formatter),
            None => self.authority.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_read_as_grpc_reads_them() {
        let read = |target| XdsServer::parse(target, None).map(|server| server.to_string());
        for (target, server) in [
            ("envoy-gateway:18001", "envoy-gateway:18001"),
            ("dns:///xds.example", "xds.example"),
            ("[::1]:18000", "[::1]:18000"),
            (":18000", "localhost:18000"),
            ("unix:///run/xds.sock", "/run/xds.sock"),
        ] {
            assert_eq!(read(target).as_deref(), Ok(server));
        }
        for target in ["xds:port", "xds:99999", "http://xds:18000", "user@xds:18000", "dns:///"] {
            assert!(read(target).is_err(), "{target}");
        }
    }
}
