//! TLS, by rustls.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{AlertDescription as Alert, ClientConfig, Error, RootCertStore};

use super::Stream;
use crate::fault::Fault;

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
        let config = match client {
            None => builder.with_no_client_auth(),
            Some((cert, key)) => {
                let chain = certificates("cert", &cert)?;
                let key = PrivateKeyDer::from_pem_file(key).map_err(|e| unreadable("key", e))?;
                builder.with_client_auth_cert(chain, key).map_err(|e| unusable("key", e))?
            }
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| io::Error::other(Error::UnsupportedNameType))?;
        self.0.connect(name, socket).await.map(Stream::new)
    }
}

fn roots(ca: Option<String>) -> Result<RootCertStore, Fault> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca {
        for certificate in certificates("ca", &path)? {
            roots.add(certificate).map_err(|error| unusable("ca", error))?;
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(Fault::config(
            "this system has no root certificates: install them, or add ?ca=PATH to the URL",
        ));
    }
    Ok(roots)
}

fn certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(option, pem::Error::NoItemsFound)),
        found => found.map_err(|error| unreadable(option, error)),
    }
}

fn unreadable(option: &str, error: pem::Error) -> Fault {
    match error {
        pem::Error::Io(error) => unusable(option, error),
        // The others may quote the file, which may be a private key.
        _ => unusable(option, "it holds no valid PEM section of that kind"),
    }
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
