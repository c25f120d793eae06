//! A certificate authority of one's own, for TLS.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::Transport;

/// PEM files: a new authority, and a server's and a client's certificates for `localhost`.
pub struct Certificates {
    folder: TempDir,
}

impl Certificates {
    /// Makes an authority that no other `Certificates` trusts.
    pub fn generate() -> Self {
        Self::write().expect("cannot make certificates")
    }

    fn write() -> Result<Self, Box<dyn Error>> {
        let files = Self { folder: TempDir::with_prefix("seawall-")? };
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Seawall testbed");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        fs::write(files.ca(), authority.pem())?;
        for (certificate, key) in [files.server(), files.client()] {
            let pair = KeyPair::generate()?;
            let subject = CertificateParams::new(["localhost".to_owned()])?;
            fs::write(certificate, subject.signed_by(&pair, &authority)?.pem())?;
            fs::write(key, pair.serialize_pem())?;
        }
        Ok(files)
    }

    pub(crate) fn needed_by(transport: Transport) -> Option<Self> {
        matches!(transport, Transport::Tls | Transport::MutualTls).then(Self::generate)
    }

    /// The authority's certificate.
    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// The client's certificate and key.
    pub fn client(&self) -> (PathBuf, PathBuf) {
        (self.folder.path().join("client.pem"), self.folder.path().join("client.key"))
    }

    /// The server's certificate and key.
    pub fn server(&self) -> (PathBuf, PathBuf) {
        (self.folder.path().join("server.pem"), self.folder.path().join("server.key"))
    }

    /// The part of a URL after its `?`.
    pub(crate) fn query(&self, transport: Transport) -> String {
        let mut query = format!("ca={}", self.ca().display());
        if transport == Transport::MutualTls {
            let (certificate, key) = self.client();
            query += &format!("&cert={}&key={}", certificate.display(), key.display());
        }
        query
    }
}
