//! TLS, by rustls.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{AlertDescription as Alert, ClientConfig, Error, RootCertStore};

use super::Stream;
use crate::fault::Fault;
use crate::pem;

pub(super) struct Tls(TlsConnector);

impl Tls {
    /// From the paths of the authorities, and of a client certificate and its key.
    pub fn new(ca: Option<String>, client: Option<(String, String)>) -> Result<Self, Fault> {
        // Named, because rustls has no default in a program that links two providers.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is a light build")]
        let provider = Arc::new(ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Fault::config)?
            .with_root_certificates(roots(ca)?);
        let mut config = match client {
            None => builder.with_no_client_auth(),
            Some((cert, key)) => {
                let chain = pem::certificates(cert.as_ref()).map_err(|e| unusable("cert", e))?;
                let key = pem::key(key.as_ref()).map_err(|e| unusable("key", e))?;
                builder.with_client_auth_cert(chain, key).map_err(|e| unusable("key", e))?
            }
        };
        // A memcached that verifies client certificates fails every attempt to resume a session.
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| io::Error::other(Error::UnsupportedNameType))?;
        self.0.connect(name, socket).await.map(Stream::new)
    }
}

fn roots(ca: Option<String>) -> Result<RootCertStore, Fault> {
    if let Some(path) = ca {
        return pem::authorities(path.as_ref()).map_err(|cause| unusable("ca", cause));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(Fault::config(
            "this system has no root certificates: install them, or add ?ca=PATH to the URL",
        ));
    }
    Ok(roots)
}

fn unusable(option: &str, cause: impl Display) -> Fault {
    Fault::config(format!(
        "cannot use the file that the option {option} names ({cause}): give the path of the right \
         PEM file"
    ))
}

/// The cause and the remedy, if `error` says that the two sides' settings do not agree.
pub(super) fn mismatch(error: &io::Error) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let remedy = match error {
        Error::InvalidCertificate(_)
        | Error::NoCertificatesPresented
        | Error::UnsupportedNameType => {
            "use a host that the server's certificate names, and give its authority as ?ca=PATH"
        }
        Error::AlertReceived(
            Alert::AccessDenied
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::HandshakeFailure
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate,
        ) => "give a client certificate that the server trusts, as ?cert=PATH&key=PATH",
        Error::InvalidMessage(_)
        | Error::PeerIncompatible(_)
        | Error::AlertReceived(Alert::ProtocolVersion) => {
            "check that this port speaks TLS 1.2 or later"
        }
        _ => return None,
    };
    Some(format!("TLS failed ({error}): {remedy}"))
}
