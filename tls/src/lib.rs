//! The part of TLS that connectors and buckets share: the authorities that a URL names, and whether a server's
//! certificate is trusted. Files are read again for each connection, so certificates can be rotated.

mod certificate;
mod trust;

use std::{fmt::Display, io, path::Path, sync::Arc};

pub use certificate::Certificate;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, SupportedProtocolVersion, WantsVerifier,
    client::WantsClientCert,
    pki_types::{CertificateDer, pem::PemObject},
};
use sillage_proto::{Error, Reason, Result, excerpt};
pub use trust::Authorities;
use url::{Host, Url};

fn retry(message: String) -> Error {
    Error::new(Reason::Unavailable, message)
}

/// Whether a URL is of this machine. It then needs no TLS, and must not be reached through a proxy.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(own)) => own.is_loopback(),
        Some(Host::Ipv6(own)) => own.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl Authorities {
    /// Those in the file that `sslrootcert` names.
    pub fn of_file(path: &Path) -> Result<Authorities> {
        certificates("sslrootcert", path).map(Authorities::Listed)
    }

    pub fn of_system() -> Authorities {
        match rustls_native_certs::load_native_certs() {
            // Our container image has none.
            found if found.certs.is_empty() && found.errors.is_empty() => Authorities::Bundled,
            found => Authorities::Listed(found.certs),
        }
    }

    /// A client for any host of the web that one of these vouches for.
    pub fn web_client(self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        match self {
            Authorities::Listed(all) => drop(roots.add_parsable_certificates(all)),
            Authorities::Bundled => roots.roots = webpki_roots::TLS_SERVER_ROOTS.into(),
        }
        Ok(builder(rustls::DEFAULT_VERSIONS)?.with_root_certificates(roots).with_no_client_auth())
    }
}

fn builder(
    versions: &[&'static SupportedProtocolVersion],
) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    #[expect(deprecated, reason = "the other provider needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(versions)
        .map_err(|cause| Error::invalid(format!("{cause}; check the URL's TLS versions")))
}

/// A client that takes only a certificate which one of `authorities` has signed, and which names `host`. With no
/// authorities, it takes any.
pub fn client(
    authorities: Option<Authorities>,
    host: Option<&str>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = builder(versions)?;
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let verifier = trust::Verifier { authorities, host: host.map(Into::into), algorithms };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// The error to give if a handshake has failed because the certificate of `server` is not trusted.
pub fn distrusted(server: &str, failure: &io::Error) -> Option<Error> {
    match failure.get_ref()?.downcast_ref()? {
        rustls::Error::General(verdict) => Some(retry(format!("{server}'s {verdict}"))),
        _ => None,
    }
}

/// The error for the file that an option of a URL names.
pub fn unusable(option: &str, path: &Path, cause: impl Display) -> Error {
    let path = excerpt(&path.to_string_lossy());
    retry(format!("{option} {path} cannot be used ({cause}); give every node that PEM file"))
}

/// The certificates in such a file. There is at least one.
pub fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = std::fs::read(path).map_err(|cause| unusable(option, path, cause))?;
    let found = CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| unusable(option, path, "it has no certificate that reads"))
}
