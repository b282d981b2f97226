//! TLS on the gRPC port, with files that may be replaced while Weir runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::net::Stream;
use crate::throttle::Throttle;
use crate::tls::{TlsError, add_authorities, is_given_authority, provider, read_certificates, read_key};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct TlsOptions {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With this, clients need a certificate from one of these authorities, and from no other.
    pub client_ca: Option<PathBuf>,
    pub client_name: Option<ServerName<'static>>,
}

pub struct ServerTls {
    options: TlsOptions,
    config: ArcSwap<ServerConfig>,
    /// The files' contents when they were last tried.
    tried: Mutex<Vec<Vec<u8>>>,
    failures: Throttle,
}

impl ServerTls {
    pub fn new(options: TlsOptions) -> Result<Self, TlsError> {
        let tried = Mutex::new(options.contents());
        Ok(Self { config: ArcSwap::from_pointee(options.load()?), options, tried, failures: Throttle::default() })
    }

    /// Takes up changed files. Unusable ones, such as a new certificate beside the old key, change nothing.
    pub fn refresh(&self) {
        let contents = self.options.contents();
        if std::mem::replace(&mut *self.tried.lock(), contents.clone()) == contents {
            return;
        }
        match self.options.load() {
            Ok(config) => {
                self.config.store(Arc::new(config));
                info!("loaded new TLS certificates");
            }
            Err(error) => warn!("keeping the last good TLS certificates: {error}"),
        }
    }

    pub async fn accept<S: Stream>(&self, socket: S) -> Option<impl Stream + use<S>> {
        let handshake = async {
            let stream =
                timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(self.config.load_full()).accept(socket)).await??;
            if let Some(name) = &self.options.client_name {
                let certificate =
                    stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or(io::ErrorKind::InvalidData)?;
                ParsedCertificate::try_from(certificate)
                    .and_then(|parsed| verify_server_name(&parsed, name))
                    .map_err(io::Error::other)?;
            }
            io::Result::Ok(stream)
        };
        // A probe that only opens the port is not worth a line.
        let is_news = |error: &io::Error| error.kind() != io::ErrorKind::UnexpectedEof && self.failures.allows();
        handshake.await.map_err(|error| is_news(&error).then(|| warn!("refused a TLS client: {error}"))).ok()
    }
}

impl TlsOptions {
    fn contents(&self) -> Vec<Vec<u8>> {
        [&self.certificate, &self.key]
            .into_iter()
            .chain(&self.client_ca)
            .map(|path| fs::read(path).unwrap_or_default())
            .collect()
    }

    fn load(&self) -> Result<ServerConfig, TlsError> {
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                let given = add_authorities(&mut roots, path)?;
                let checker = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
                Arc::new(ClientCheck { given, checker })
            }
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(read_certificates(&self.certificate)?, read_key(&self.key)?)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }
}

/// The usual check, which also lets in a client whose certificate is itself in the CA file.
#[derive(Debug)]
struct ClientCheck {
    given: Vec<CertificateDer<'static>>,
    checker: Arc<dyn ClientCertVerifier>,
}

impl ClientCertVerifier for ClientCheck {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.checker.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        match self.checker.verify_client_cert(certificate, intermediates, now) {
            Err(refusal) if is_given_authority(&refusal, certificate, &self.given) => {
                Ok(ClientCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.checker.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.checker.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.checker.supported_verify_schemes()
    }
}
