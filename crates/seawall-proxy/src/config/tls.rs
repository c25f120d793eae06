//! TLS towards clients.

use std::path::Path;
use std::sync::Arc;

use seawall_remote::pem;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ServerConfig, crypto};

/// With `client_ca`, a client must have a certificate from that authority.
pub fn acceptor(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<TlsAcceptor, String> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is a light build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(file) => {
            let roots = read(file, pem::authorities)?;
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
            verifier.map_err(|fault| format!("`tls_client_ca` cannot be used: {fault}"))?
        }
    };
    let (chain, key) = (read(cert, pem::certificates)?, read(key, pem::key)?);
    let config = builder.and_then(|builder| {
        builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
    });
    Ok(Arc::new(
        config.map_err(|fault| format!("`tls_cert` and `tls_key` cannot be used: {fault}"))?,
    )
    .into())
}

fn read<T>(file: &Path, parse: fn(&Path) -> Result<T, String>) -> Result<T, String> {
    parse(file).map_err(|cause| format!("{} cannot be read: {cause}", file.display()))
}
