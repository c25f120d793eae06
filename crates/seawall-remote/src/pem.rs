//! Certificates and keys from files. An error gives the cause, and never quotes the file, which may be a
//! private key.

use std::path::Path;

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::{Error, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// At least one.
pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(cause(Error::NoItemsFound)),
        found => found.map_err(cause),
    }
}

/// The same, as the authorities to trust.
pub fn authorities(file: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|error| error.to_string())?;
    }
    Ok(roots)
}

/// The first.
pub fn key(file: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_file(file).map_err(cause)
}

fn cause(error: Error) -> String {
    match error {
        Error::Io(error) => error.to_string(),
        _ => "it holds no valid PEM section of that kind".into(),
    }
}
