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

    /// With an RSA-2048 key in PKCS#1, as Envoy Gateway makes them.
    pub fn issue_rsa(&self, name: &str) -> Identity {
        let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048).unwrap();
        // In PKCS#8, the headers of a sequence, a version, an algorithm and an octet string come first.
        let (headers, pkcs1) = key.serialized_der().split_at(26);
        assert_eq!(headers[22..], [[4, 0x82], (pkcs1.len() as u16).to_be_bytes()].concat());
        let (identity, text) = (self.issue_with(name, &key), data_encoding::BASE64_MIME.encode(pkcs1));
        let pem = format!("-----BEGIN RSA PRIVATE KEY-----\n{text}-----END RSA PRIVATE KEY-----\n");
        fs::write(&identity.key, pem.replace('\r', "")).unwrap();
        identity
    }

    /// A certificate that is its own authority, as `openssl req -x509` makes. This one only lends its folder.
    pub fn self_signed(&self, name: &str, expiry_year: i32) -> Identity {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(expiry_year, 1, 1);
        let file = format!("{name}-{expiry_year}");
        Identity {
            certificate: write(&self.folder, &format!("{file}.crt"), &params.self_signed(&key).unwrap().pem()),
            key: write(&self.folder, &format!("{file}.key"), &key.serialize_pem()),
        }
    }
}

fn write(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}
