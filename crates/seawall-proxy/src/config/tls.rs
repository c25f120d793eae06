//! TLS towards clients.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

/// With `client_ca`, a client must have a certificate from that authority.
pub fn acceptor(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<TlsAcceptor, String> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is a light build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(file) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates(file)? {
                roots
                    .add(certificate)
                    .map_err(|fault| format!("`tls_client_ca` cannot be used: {fault}"))?;
            }
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
            verifier.map_err(|fault| format!("`tls_client_ca` cannot be used: {fault}"))?
        }
    };
    let (chain, key) = (
        certificates(cert)?,
        PrivateKeyDer::from_pem_file(key).map_err(|fault| unreadable(key, fault))?,
    );
    let config = builder.and_then(|builder| {
        builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
    });
    Ok(Arc::new(
        config.map_err(|fault| format!("`tls_cert` and `tls_key` cannot be used: {fault}"))?,
    )
    .into())
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|fault| unreadable(file, fault))
}

fn unreadable(file: &Path, fault: pem::Error) -> String {
    match fault {
        pem::Error::Io(cause) => format!("{} cannot be read: {cause}", file.display()),
        // The others may quote the file, which may be a private key.
        _ => format!("{} holds no valid PEM section of the right kind", file.display()),
    }
}
