//! Buckets of S3, or of a server that speaks its protocol, for Iceberg tables and for backups.
//!
//! Settings and keys come from where AWS's own tools look: the `AWS_` variables, the shared files, and the
//! platform. No error of this crate has a secret, and [`explain`] keeps them out of the library's.

#![deny(missing_docs)]

mod http;
mod profile;

use std::{env, sync::Arc, time::Duration};

use object_store::{
    RetryConfig, StaticCredentialProvider,
    aws::{
        AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider,
    },
    path::Path,
};
use sillage_proto::{Error, Reason, Result, excerpt};
pub use sillage_tls::is_loopback;
use url::Url;

pub use self::http::{causes, client};

/// How long one request is tried again. Its caller reports a longer failure.
const RETRY_FOR: Duration = Duration::from_secs(5);

/// How to reach S3. What is left out comes from the environment.
#[derive(Clone, Default)]
pub struct Settings {
    /// The server's URL.
    pub endpoint: Option<String>,
    /// Its region.
    pub region: Option<String>,
    /// The keys that sign requests.
    pub keys: Option<AwsCredentialProvider>,
    /// Whether an `http://` endpoint may be beyond loopback.
    pub allow_http: bool,
}

/// Keys that do not change.
pub fn fixed_keys(key_id: &str, secret: &str, token: Option<&str>) -> AwsCredentialProvider {
    let (key_id, secret_key, token) = (key_id.into(), secret.into(), token.map(Into::into));
    Arc::new(StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token }))
}

/// The bucket and the key of a URL such as `s3://bucket/key`. A key is taken as it is written.
pub fn split(url: &str) -> Result<(&str, Path)> {
    let rest = ["s3://", "s3a://", "s3n://"].iter().find_map(|scheme| url.strip_prefix(scheme));
    let parts = rest.map(|rest| rest.split_once('/').unwrap_or((rest, "")));
    let is_plain = |sign: char| sign.is_ascii_alphanumeric() || "-._".contains(sign);
    let parts = parts.filter(|(bucket, _)| !bucket.is_empty() && bucket.chars().all(is_plain));
    parts.and_then(|(bucket, key)| Some((bucket, Path::parse(key).ok()?))).ok_or_else(|| {
        // It can have keys before an @.
        let shown = excerpt(url.rsplit('@').next().unwrap_or_default());
        Error::invalid(format!("{shown} is no place in S3; write it as s3://bucket/folder/name"))
    })
}

fn is_set(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| value.eq_ignore_ascii_case("true"))
}

impl Settings {
    fn builder(&self) -> Result<AmazonS3Builder> {
        let mut builder = profile::settings(self.keys.is_none())?;
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_config(Key::S3Endpoint, endpoint);
        }
        Ok(self.region.iter().fold(builder, AmazonS3Builder::with_region))
    }

    /// The region that requests are signed for.
    pub fn region(&self) -> Result<String> {
        Ok(self.builder()?.get_config_value(&Key::Region).unwrap_or_else(|| "us-east-1".into()))
    }

    /// Opens a bucket. It sends nothing.
    pub fn bucket(&self, name: &str) -> Result<AmazonS3> {
        let builder = self.builder()?;
        let given = |keys: &[Key]| keys.iter().find_map(|key| builder.get_config_value(key));
        if let Some(endpoint) = given(&[Key::S3Endpoint, Key::Endpoint]) {
            self.check_endpoint(&endpoint)?;
        }
        let ways = [
            Key::AccessKeyId,
            Key::WebIdentityTokenFile,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
        ];
        if self.keys.is_none() && given(&ways).is_none() && is_set("AWS_EC2_METADATA_DISABLED") {
            return Err(Error::invalid(format!("there are no keys for S3; {GIVE_KEYS}")));
        }
        let retry =
            RetryConfig { max_retries: 4, retry_timeout: RETRY_FOR, ..RetryConfig::default() };
        let builder = builder
            .with_bucket_name(name)
            .with_retry(retry)
            .with_http_connector(http::Shared::new()?);
        let built =
            self.keys.iter().cloned().fold(builder, AmazonS3Builder::with_credentials).build();
        built.map_err(|error| Error::invalid(format!("{error}; check the AWS_ variables")))
    }

    fn check_endpoint(&self, endpoint: &str) -> Result<()> {
        let url = Url::parse(endpoint).ok().filter(|url| url.authority().find('@').is_none());
        match url.as_ref().map(|url| (url.scheme(), is_loopback(url))) {
            Some(("https", _) | ("http", true)) => Ok(()),
            Some(("http", _)) if self.allow_http || is_set("AWS_ALLOW_HTTP") => Ok(()),
            Some(("http", _)) => Err(Error::invalid(
                "anyone on the way can read what goes to an http:// endpoint of S3; use https://, or set \
                 AWS_ALLOW_HTTP=true",
            )),
            _ => Err(Error::invalid(
                "the endpoint of S3 does not read; write it as https://host:port",
            )),
        }
    }
}

const GIVE_KEYS: &str =
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in ~/.aws/credentials";

/// Words the failure of a request. Of the server's answer it keeps only the code, as the rest can repeat
/// the request's token.
pub fn explain(error: object_store::Error) -> Error {
    use object_store::Error::*;
    let text = causes(&error).replace("Generic S3 error: ", "");
    let code =
        text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|own| own.0);
    let head = text.split(['<', '{']).next().unwrap_or_default().trim_end_matches([' ', ':', '\n']);
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    match &error {
        NotFound { path, .. } if !code.contains("NoSuchBucket") => {
            Error::invalid(format!("S3 has no {}; check the name", excerpt(path)))
        }
        _ if code.contains("NoSuchBucket") => {
            Error::invalid("S3 has no such bucket; create it, or check the name")
        }
        AlreadyExists { .. } | Precondition { .. } => {
            Error::new(Reason::AlreadyExists, "S3 has an object of that name; choose another")
        }
        _ if matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
            || head.contains("403 Forbidden") =>
        {
            let message = format!(
                "S3 refuses the request{code}; check the keys, their rights and the region"
            );
            Error::new(Reason::Unavailable, message)
        }
        _ if head.contains("/latest/api/token") => {
            Error::new(Reason::Unavailable, format!("there are no keys for S3; {GIVE_KEYS}"))
        }
        _ => Error::new(
            Reason::Unavailable,
            format!("{head}{code}; check the endpoint of S3, and its region"),
        ),
    }
}
