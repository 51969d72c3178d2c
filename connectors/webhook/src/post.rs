//! One request to the receiver, and what its answer means.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use bytes::Bytes;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Client, Response, StatusCode, header, redirect::Policy};
use ring::hmac;
use sillage_connector::{Address, fatal};
use sillage_proto::{Result, v1::SyncSettings};
use sillage_tls::Authorities;
use url::Url;

/// How long the receiver has to answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// How much of a refusal's body is shown.
const ANSWER_BYTES: usize = 300;
/// The sizes of a secret that Standard Webhooks allows.
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 24..=64;

/// Why a batch was not taken.
#[derive(Debug, PartialEq)]
pub struct Failure {
    /// What happened, in words.
    pub answer: String,
    /// Whether the changes can be the cause. If not, the receiver or the way to it is.
    pub is_refusal: bool,
    pub retry_after: Option<Duration>,
}

pub struct Receiver {
    client: Client,
    url: Url,
    key: hmac::Key,
}

impl Receiver {
    /// Checks the address and the secret. It sends nothing.
    pub fn new(address: &Address, sync: &SyncSettings) -> Result<Receiver> {
        let url = address.web_url();
        let is_loopback = sillage_tls::is_loopback(&url);
        if url.scheme() == "http" && !is_loopback && !sync.allow_http {
            return Err(fatal(
                "anyone on the way can read what goes to an http:// URL; use https://, or add --allow-http",
            ));
        } else if !url.username().is_empty() {
            return Err(fatal(
                "a webhook's URL has no user, as its requests are signed; take that out",
            ));
        }
        let make = "`echo whsec_$(openssl rand -base64 32)` makes one";
        let text = address.password().ok_or_else(|| {
            fatal(format!("each URL of a webhook needs the receiver's secret; name its file with --secret-file ({make})"))
        })?;
        // Tools wrap a long one.
        let text = String::from_iter(text.split_whitespace());
        let secret = BASE64.decode(text.strip_prefix("whsec_").unwrap_or(&text)).ok();
        let secret = secret.filter(|secret| SECRET_BYTES.contains(&secret.len())).ok_or_else(|| {
            fatal(format!("the webhook's secret is not 24 to 64 bytes in base64; give only the secret, with no quotes ({make})"))
        })?;
        let host = url.host_str().map(|host| host.trim_matches(['[', ']']));
        let tls =
            sillage_tls::client(Some(Authorities::of_system()), host, rustls::DEFAULT_VERSIONS)?
                .with_no_client_auth();
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(Policy::none())
            .timeout(PATIENCE);
        let builder = builder.user_agent(concat!("sillage/", env!("CARGO_PKG_VERSION")));
        let client = if is_loopback { builder.no_proxy() } else { builder }.build();
        let client = client.map_err(|error| {
            fatal(format!("cannot make an HTTP client: {error}; check the node's proxy variables"))
        })?;
        Ok(Receiver { client, url, key: hmac::Key::new(hmac::HMAC_SHA256, &secret) })
    }

    pub async fn post(&self, id: &str, body: Bytes) -> Result<(), Failure> {
        let (time, mut signed) =
            (Timestamp::now().as_second().to_string(), hmac::Context::with_key(&self.key));
        [id.as_bytes(), b".", time.as_bytes(), b".", &body]
            .iter()
            .for_each(|part| signed.update(part));
        let request =
            (self.client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json"))
                .header("webhook-id", id)
                .header("webhook-timestamp", time)
                .header("webhook-signature", format!("v1,{}", BASE64.encode(signed.sign())));
        match request.body(body).send().await {
            Ok(response) if response.status().is_success() => {
                // The connection is used again only once its answer has been read.
                excerpt(response).await;
                Ok(())
            }
            Ok(response) => Err(failure(response).await),
            Err(error) => {
                // The URL can hold a secret.
                let error = error.without_url();
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |own| {
                    own.source()
                });
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                let cause = sillage_proto::cause_of(cause.trim_start_matches("unexpected error: "));
                Err(Failure {
                    answer: format!("no answer ({cause})"),
                    is_refusal: false,
                    retry_after: None,
                })
            }
        }
    }
}

/// The start of a body, on one line, and with no semicolon, which in a message starts the next step.
async fn excerpt(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < ANSWER_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(&chunk[..chunk.len().min(ANSWER_BYTES - body.len())]);
    }
    String::from_utf8_lossy(&body).replace(char::is_control, " ").replace(';', ",").trim().into()
}

fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let until = || {
        Some(
            now.duration_until(DateTimeParser::new().parse_timestamp(text).ok()?)
                .try_into()
                .unwrap_or_default(),
        )
    };
    text.trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until)
        .map(|wait| wait.min(LONGEST_WAIT))
}

async fn failure(response: Response) -> Failure {
    let (status, asked) = (response.status(), response.headers().get(header::RETRY_AFTER));
    let retry_after = asked.and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now()));
    let of_changes = [
        StatusCode::BAD_REQUEST,
        StatusCode::CONFLICT,
        StatusCode::PAYLOAD_TOO_LARGE,
        StatusCode::UNPROCESSABLE_ENTITY,
        StatusCode::INTERNAL_SERVER_ERROR,
    ];
    let answer = match excerpt(response).await {
        _ if status.is_redirection() => format!("{status}, and a webhook follows no redirect"),
        body if body.is_empty() => status.to_string(),
        body => format!("{status}: {body}"),
    };
    Failure { answer, is_refusal: of_changes.contains(&status), retry_after }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2015-10-21T07:28:00Z".parse().unwrap();
        for (text, seconds) in [
            (" 7", Some(7)),
            ("Wed, 21 Oct 2015 07:28:30 GMT", Some(30)),
            ("Wed, 21 Oct 2015 07:00:00 GMT", Some(0)),
            ("99999999999", Some(3600)),
            ("soon", None),
        ] {
            assert_eq!(retry_after(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
