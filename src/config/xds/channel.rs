//! Connects to the xDS server.

use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::net::{Stream, dial};
use crate::tls::ClientTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct XdsServer {
    authority: Uri,
    socket: Option<PathBuf>,
    /// With the name that the certificate must have, if it is not the host's.
    tls: Option<(ClientTls, Option<String>)>,
}

impl XdsServer {
    /// Reads a gRPC target: `host:port`, `dns:///host:port` or `unix:PATH`.
    pub fn parse(target: &str, tls: Option<(ClientTls, Option<String>)>) -> Result<Self, String> {
        if let Some(path) = target.strip_prefix("unix://").or(target.strip_prefix("unix:")) {
            return Ok(Self { authority: Uri::from_static("http://localhost"), socket: Some(path.into()), tls });
        }
        let address = target.trim_start_matches("dns:///").trim_start_matches("passthrough:///");
        let authority = format!("http://{address}").parse().ok().filter(|_| !address.contains('/'));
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
        Ok(Endpoint::from(self.authority.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .connect_with_connector(connector)
            .await?)
    }

    async fn open(self) -> Result<TokioIo<Box<dyn Stream>>, Box<dyn Error + Send + Sync>> {
        let host = self.authority.host().unwrap_or_default().trim_matches(['[', ']']);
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
            None => formatter.write_str(self.authority.authority().map_or("", |authority| authority.as_str())),
        }
    }
}
