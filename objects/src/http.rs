//! The one HTTP client of a process for S3 and for catalogs. It follows no redirect, which could take a
//! secret to another host.

use std::{sync::OnceLock, time::Duration};

use async_trait::async_trait;
use object_store::{
    ClientOptions,
    client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService},
};
use reqwest::redirect::Policy;
use sillage_proto::{Error, Result};
use sillage_tls::{Authorities, is_loopback};
use url::{Host, Url};

const CONNECT_FOR: Duration = Duration::from_secs(3);
/// Long enough for a part of an upload on a slow link.
const SILENCE: Duration = Duration::from_secs(120);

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
    let tls = Authorities::of_system().web_client()?;
    let builder = || {
        reqwest::Client::builder()
            .tls_backend_preconfigured(tls.clone())
            .redirect(Policy::none())
            .connect_timeout(CONNECT_FOR)
            .read_timeout(SILENCE)
            .user_agent(concat!("sillage/", env!("CARGO_PKG_VERSION")))
    };
    Ok(HttpClient::new(Routes { direct: builder().no_proxy().build()?, usual: builder().build()? }))
}

/// Whether a URL means another place to a proxy than to us: this machine, or its link, where a platform hands
/// out keys. Both are asked in plain text.
fn is_near(url: &Url) -> bool {
    is_loopback(url) || matches!(url.host(), Some(Host::Ipv4(own)) if own.is_link_local())
}

#[derive(Debug)]
struct Routes {
    direct: reqwest::Client,
    /// It heeds the proxy variables.
    usual: reqwest::Client,
}

#[async_trait]
impl HttpService for Routes {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_direct = Url::parse(&request.uri().to_string()).is_ok_and(|url| is_near(&url));
        if is_direct { &self.direct } else { &self.usual }.call(request).await
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_and_its_link_are_near() {
        let near = ["localhost:8181", "127.8.0.1", "[::1]:9000", "169.254.3.4"];
        let far = ["localhost.example.com", "127.0.0.1.example.com", "10.0.0.1", "[2001:db8::1]"];
        for host in near.iter().chain(&far) {
            let url = format!("http://{host}/").parse().unwrap();
            assert_eq!(is_near(&url), near.contains(host), "{host}");
        }
    }
}
