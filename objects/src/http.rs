//! The one HTTP client of a process for S3 and for catalogs. It follows no redirect, which could take a
//! secret to another host.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use object_store::{
    ClientOptions,
    client::{HttpClient, HttpConnector},
};
use reqwest::redirect::Policy;
use rustls::{ClientConfig, RootCertStore};
use sillage_proto::{Error, Result};
use url::{Host, Url};

const CONNECT_FOR: Duration = Duration::from_secs(3);
/// Long enough for a part of an upload on a slow link.
const SILENCE: Duration = Duration::from_secs(120);

/// Whether a URL is of this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(own)) => own.is_loopback(),
        Some(Host::Ipv6(own)) => own.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// An error and its deepest cause, which says most.
pub fn causes(error: &dyn std::error::Error) -> String {
    let deepest = std::iter::successors(error.source(), |cause| cause.source()).last();
    let (text, cause) = (error.to_string(), deepest.map(ToString::to_string).unwrap_or_default());
    if text.contains(&cause) { text } else { format!("{text}: {cause}") }
}

/// The client. It trusts the system's authorities, or Mozilla's on a system that has none.
pub fn client() -> Result<HttpClient> {
    static CLIENT: OnceLock<Result<HttpClient, String>> = OnceLock::new();
    let client = CLIENT.get_or_init(|| build().map_err(|error| error.to_string())).clone();
    client.map_err(|cause| {
        Error::invalid(format!("cannot make an HTTP client: {cause}; check the proxy variables"))
    })
}

fn build() -> Result<HttpClient, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        roots.roots = webpki_roots::TLS_SERVER_ROOTS.into();
    }
    #[expect(deprecated, reason = "the other provider needs cmake to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.with_root_certificates(roots).with_no_client_auth())
        .redirect(Policy::none())
        .connect_timeout(CONNECT_FOR)
        .read_timeout(SILENCE)
        .user_agent(concat!("sillage/", env!("CARGO_PKG_VERSION")));
    Ok(HttpClient::new(client.build()?))
}

/// Gives each bucket the [`client`].
#[derive(Debug)]
pub(crate) struct Shared(HttpClient);

impl Shared {
    pub fn new() -> Result<Shared> {
        client().map(Shared)
    }
}

impl HttpConnector for Shared {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}
