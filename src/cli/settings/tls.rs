//! The checks that every group of TLS settings gets.

use std::path::PathBuf;

use rustls::pki_types::ServerName;
use tracing::warn;

use super::Failure;
use crate::tls::ClientTls;

/// One kind of connection that can use TLS.
pub struct TlsSettings<'a> {
    /// As in "TLS for Redis".
    pub purpose: &'a str,
    /// The variable that turns it on.
    pub switch: &'a str,
    pub is_on: bool,
}

impl TlsSettings<'_> {
    /// Whether TLS is on. If it is off though `has_details` says that it was set up, that draws a warning.
    pub fn applies(&self, has_details: bool) -> bool {
        if has_details && !self.is_on {
            let Self { purpose, switch, .. } = self;
            warn!("the {purpose} certificates are unused, and the connection is plaintext: {switch} is not true");
        }
        self.is_on
    }

    /// Reads the files once, so that a mistake stops the start.
    pub fn client(&self, tls: ClientTls, has_further_details: bool) -> Result<Option<ClientTls>, Failure> {
        let has_details = tls.ca.is_some() || tls.identity.is_some() || tls.skip_hostname_check;
        if !self.applies(has_details || has_further_details) {
            return Ok(None);
        }
        tls.load().map_err(|cause| self.failure(cause))?;
        Ok(Some(tls))
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Failure {
        format!("TLS for {}: {cause}", self.purpose).into()
    }
}

pub fn identity(certificate: &Option<PathBuf>, key: &Option<PathBuf>) -> Option<(PathBuf, PathBuf)> {
    certificate.clone().zip(key.clone())
}

/// The name that a peer's certificate must have.
pub fn peer_name(variable: &str, name: &Option<String>) -> Result<Option<ServerName<'static>>, Failure> {
    let name = name.clone().map(ServerName::try_from).transpose();
    name.map_err(|_| format!("{variable} must be a DNS name or an address").into())
}
