//! TLS for the connections that Weir opens.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::net::Stream;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read PEM from {}: {source}", path.display())]
    Pem { path: PathBuf, source: pem::Error },
    #[error("{0}")]
    Handshake(#[from] io::Error),
    #[error("{0}")]
    Unusable(#[from] rustls::Error),
    #[error("no certificate authority is trusted: {0}")]
    NoRoots(#[from] rustls::client::VerifierBuilderError),
}

/// How to check a server, and how to prove who we are. The files are read for each new connection.
#[derive(Clone, Debug, Default)]
pub struct ClientTls {
    /// Certificate authorities to trust beside the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Checks the server's certificate chain but not its name.
    pub skip_hostname_check: bool,
}

impl ClientTls {
    pub(crate) async fn connect<S: Stream>(
        &self,
        name: &str,
        protocol: Option<&[u8]>,
        stream: S,
    ) -> Result<impl Stream + use<S>, TlsError> {
        let mut config = self.load()?;
        config.alpn_protocols.extend(protocol.map(<[u8]>::to_vec));
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)
    }

    pub(crate) fn load(&self) -> Result<ClientConfig, TlsError> {
        let mut roots = SYSTEM_ROOTS.clone();
        let given = self.ca.as_deref().map(|path| add_authorities(&mut roots, path)).transpose()?.unwrap_or_default();
        let roots = Arc::new(roots);
        let checker = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let verifier = ServerCheck { roots, given, checker, checks_name: !self.skip_hostname_check };
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            Some((certificate, key)) => {
                builder.with_client_auth_cert(read_certificates(certificate)?, read_key(key)?)?
            }
            None => builder.with_no_client_auth(),
        })
    }
}

/// Read once: parsing them takes milliseconds, and reconnecting happens on the threads that serve calls.
static SYSTEM_ROOTS: std::sync::LazyLock<RootCertStore> = std::sync::LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|source| TlsError::Pem { path: path.to_owned(), source })
}

/// Trusts the certificates of a CA file, and returns them.
pub fn add_authorities(roots: &mut RootCertStore, path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let given = read_certificates(path)?;
    given.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
    Ok(given)
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path).map_err(|source| TlsError::Pem { path: path.to_owned(), source })
}

/// Whether a peer was refused only for showing one of the `given` authorities' own certificates.
///
/// `openssl req -x509` makes such a certificate, and Go accepts it. webpki has checked its dates by then.
pub fn is_given_authority(
    refusal: &rustls::Error,
    certificate: &CertificateDer<'_>,
    given: &[CertificateDer<'_>],
) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = refusal else { return false };
    matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) && given.contains(certificate)
}

#[derive(Debug)]
struct ServerCheck {
    roots: Arc<RootCertStore>,
    given: Vec<CertificateDer<'static>>,
    checker: Arc<WebPkiServerVerifier>,
    checks_name: bool,
}

impl ServerCertVerifier for ServerCheck {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = provider().signature_verification_algorithms;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms.all) {
            Err(refusal) if is_given_authority(&refusal, certificate, &self.given) => {}
            chain => chain?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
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
