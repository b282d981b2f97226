//! A certificate authority for one test.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
    /// The path of its own certificate.
    pub certificate: String,
}

/// Paths of PEM files.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, folder.path().display().to_string());
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let certificate = write(&folder, "ca.crt", &issuer.pem());
        Self { issuer, folder, certificate }
    }

    /// A certificate for a host name or address, with no extended key usage.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_with(name, &KeyPair::generate().unwrap())
    }

    pub fn issue_with(&self, name: &str, key: &KeyPair) -> Identity {
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(key, &self.issuer).unwrap();
        Identity {
            certificate: write(&self.folder, &format!("{name}.crt"), &certificate.pem()),
            key: write(&self.folder, &format!("{name}.key"), &key.serialize_pem()),
        }
    }
}

fn write(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}
