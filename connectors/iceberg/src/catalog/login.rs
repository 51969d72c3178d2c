//! Requests to a REST catalog, each with its login: a token, OAuth's client credentials, or AWS's signature.
//! No error has a secret, even one that the catalog's answer repeats.

use std::time::{Duration, Instant};

use http::{HeaderValue, Method, Request, StatusCode, header};
use object_store::{
    aws::{AwsAuthorizer, AwsCredentialProvider},
    client::{HttpClient, HttpRequest},
};
use serde_json::Value;
use sillage_connector::{fatal, retry};
use sillage_objects::{causes, explain};
use sillage_proto::{Error, Result};
use tokio::sync::Mutex;
use url::form_urlencoded;

/// The most of an answer that an error repeats.
const SHOWN_BYTES: usize = 300;

pub enum Login {
    None,
    Token(String),
    OAuth {
        url: String,
        id: String,
        secret: String,
        scope: String,
        token: Mutex<Option<(String, Instant)>>,
    },
    Signed {
        service: String,
        region: String,
        keys: AwsCredentialProvider,
    },
}

pub struct Caller {
    pub http: HttpClient,
    pub login: Login,
    /// Whether to ask the catalog for keys to a table's files.
    pub wants_keys: bool,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Value,
    /// What the request had that must not be shown.
    secrets: Vec<String>,
}

impl Answer {
    /// The body of a success.
    pub fn json(self, what: &str) -> Result<Value> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let said = [&self.body["error"]["message"], &self.body["message"], &self.body["error"]];
        let said = said.iter().find_map(|own| own.as_str()).unwrap_or_default().to_owned();
        let said = self
            .secrets
            .iter()
            .filter(|own| !own.is_empty())
            .fold(said, |said, secret| said.replace(secret, "…"));
        let said = said.lines().next().unwrap_or_default().replace(';', ",");
        let said = if said.is_empty() {
            said
        } else {
            format!(": {}", &said[..said.floor_char_boundary(SHOWN_BYTES)])
        };
        let cause = format!("the catalog does not {what} ({}{said})", self.status);
        Err(match self.status.as_u16() {
            401 | 403 | 419 => retry(format!("{cause}; check the sync's login, and its rights")),
            408 | 409 | 429 | 500.. => {
                retry(format!("{cause}; see the catalog's log if that lasts"))
            }
            _ => fatal(format!("{cause}; check the URL, and its warehouse")),
        })
    }
}

fn malformed<T>(_: T) -> Error {
    fatal("the URL or the token has a sign that HTTP does not allow; check both")
}

impl Caller {
    pub async fn call(&self, method: Method, url: &str, body: Option<Value>) -> Result<Answer> {
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .header(header::CONTENT_TYPE, "application/json");
        if self.wants_keys {
            request = request.header("X-Iceberg-Access-Delegation", "vended-credentials");
        }
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let mut request: HttpRequest = request.body(body.into()).map_err(malformed)?;
        let mut secrets = Vec::new();
        if let Login::Signed { service, region, keys } = &self.login {
            let keys = keys.get_credential().await.map_err(explain)?;
            AwsAuthorizer::new(&keys, service, region)
                .try_authorize(&mut request, None)
                .map_err(malformed)?;
            secrets.extend(keys.token.iter().chain([&keys.secret_key]).cloned());
        } else if let Some(token) = self.token().await? {
            let value = HeaderValue::try_from(format!("Bearer {token}")).map_err(malformed)?;
            request.headers_mut().insert(header::AUTHORIZATION, value);
            secrets.push(token);
        }
        self.send(request, secrets).await
    }

    async fn send(&self, request: HttpRequest, secrets: Vec<String>) -> Result<Answer> {
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let failed = |error| {
            retry(format!(
                "the catalog at {host} does not answer ({}); check the URL",
                causes(&error)
            ))
        };
        let response = self.http.execute(request).await.map_err(failed)?;
        let (status, bytes) =
            (response.status(), response.into_body().bytes().await.map_err(failed)?);
        Ok(Answer { status, body: serde_json::from_slice(&bytes).unwrap_or_default(), secrets })
    }

    async fn token(&self) -> Result<Option<String>> {
        let (url, id, secret, scope, mut held) = match &self.login {
            Login::Token(token) => return Ok(Some(token.clone())),
            Login::OAuth { url, id, secret, scope, token } => {
                (url, id, secret, scope, token.lock().await)
            }
            _ => return Ok(None),
        };
        if held.as_ref().is_none_or(|(_, until)| Instant::now() >= *until) {
            let pairs = [
                ("grant_type", "client_credentials"),
                ("client_id", id),
                ("client_secret", secret),
                ("scope", scope),
            ];
            let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let request = Request::post(url)
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
            let secrets =
                vec![secret.clone(), form_urlencoded::byte_serialize(secret.as_bytes()).collect()];
            let answer = self
                .send(request.body(form.into()).map_err(malformed)?, secrets)
                .await?
                .json("give a token")?;
            let token = answer["access_token"]
                .as_str()
                .ok_or_else(|| fatal("the catalog gives no token; check oauth-url"))?;
            let life = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(600).min(7200));
            *held = Some((token.into(), Instant::now() + life / 2));
        }
        Ok(held.as_ref().map(|(token, _)| token.clone()))
    }
}
