//! A catalog that speaks Iceberg's REST protocol, and whose tables are in S3. A schema is a namespace.
//!
//! The keys to S3 are those in the URL, or else those that the catalog gives for a table, or else the node's.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use http::{Method, StatusCode};
use object_store::{
    CredentialProvider,
    aws::{AwsCredential, AwsCredentialProvider},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sillage_connector::{JobContext, fatal};
use sillage_objects::{Settings, fixed_keys, is_loopback};
use sillage_proto::Result;
use sillage_sink::TableRef;
use tokio::sync::Mutex;
use url::Url;

use super::{
    Catalog, Loaded, conflict,
    login::{Answer, Caller, Login},
};
use crate::{
    files::{Bucket, Files},
    options::Options,
    spec::metadata::{Metadata, Schema, Update},
    waiter::Waiter,
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// How often a table that is only being watched is loaded.
const WATCH_EVERY: Duration = Duration::from_secs(10);
/// How long the catalog's keys are used. S3 gives none for less than 15 minutes.
const KEYS_FOR: Duration = Duration::from_secs(240);

pub struct Rest {
    caller: Arc<Caller>,
    /// What the paths of namespaces follow.
    base: String,
    identity: String,
    /// What the catalog says of all tables.
    config: Value,
    s3: Settings,
    node_keys: OnceLock<AwsCredentialProvider>,
    waiter: Waiter,
    temp: PathBuf,
}

fn encoded(part: &str) -> impl fmt::Display {
    utf8_percent_encode(part, RESERVED)
}

fn keys_of_node(s3: &Settings) -> Result<AwsCredentialProvider> {
    Ok(s3.bucket("any")?.credentials().clone())
}

fn check_scheme(url: &Url, allow_http: bool) -> Result<()> {
    match url.scheme() == "https" || is_loopback(url) || allow_http {
        true => Ok(()),
        false => Err(fatal(
            "anyone on the way can read what goes to a catalog over http; use https, or add --allow-http",
        )),
    }
}

fn login(context: &JobContext, options: &Options, root: &str, s3: &mut Settings) -> Result<Login> {
    Ok(match (options.get("sigv4"), context.address.user(), context.address.password()) {
        (_, Some(_), None) | (Some(_), None, Some(_)) => {
            return Err(fatal(
                "the login lacks a half; give the id as the URL's user, and the secret with --password-file",
            ));
        }
        (Some(service), id, secret) => {
            s3.keys = id.zip(secret).map(|(id, secret)| fixed_keys(&id, secret, None));
            Login::Signed { service: service.into(), region: s3.region()?, keys: keys_of_node(s3)? }
        }
        (None, Some(id), Some(secret)) => {
            let url = options.get("oauth-url").map_or(format!("{root}/oauth/tokens"), String::from);
            check_scheme(
                &url.parse().map_err(|_| fatal("oauth-url does not read; give a whole URL"))?,
                s3.allow_http,
            )?;
            let scope = options.get("scope").unwrap_or("catalog").into();
            Login::OAuth { url, id, secret: secret.into(), scope, token: Mutex::default() }
        }
        (None, None, token) => token.map_or(Login::None, |token| Login::Token(token.into())),
    })
}

impl Rest {
    pub fn open(
        url: &Url,
        context: &JobContext,
        options: &Options,
        waiter: Waiter,
    ) -> Result<Rest> {
        let (allow_http, own) = (sillage_sink::settings(context)?.allow_http, |name| {
            options.get(name).map(String::from)
        });
        check_scheme(url, allow_http)?;
        let mut s3 = Settings {
            endpoint: own("s3-endpoint"),
            region: own("region"),
            keys: None,
            allow_http,
        };
        let root = format!("{}/v1", url.as_str().trim_end_matches('/').trim_end_matches("/v1"));
        let login = login(context, options, &root, &mut s3)?;
        let caller = Arc::new(Caller {
            http: sillage_objects::client()?,
            login,
            wants_keys: s3.keys.is_none(),
        });
        let query = own("warehouse")
            .map(|name| format!("?warehouse={}", encoded(&name)))
            .unwrap_or_default();
        let mut answer = waiter
            .wait(caller.call(Method::GET, &format!("{root}/config{query}"), None))?
            .json("give its settings")?;
        if !answer.is_object() {
            return Err(fatal("the URL is of no Iceberg catalog; give the part before /v1/config"));
        }
        let parts = ["defaults", "overrides"].map(|part| answer[part].take());
        let config = Value::from_iter(
            parts
                .iter()
                .filter_map(Value::as_object)
                .flatten()
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        let prefix =
            options.get("prefix").or(config["prefix"].as_str()).filter(|own| !own.is_empty());
        let base = prefix.map_or(root.clone(), |prefix| format!("{root}/{prefix}"));
        let (identity, temp) = (format!("iceberg:{base}{query}"), context.temp.clone());
        Ok(Rest { caller, base, identity, config, s3, node_keys: OnceLock::new(), waiter, temp })
    }

    fn call(&self, method: Method, url: &str, body: Option<Value>) -> Result<Answer> {
        self.waiter.wait(self.caller.call(method, url, body))
    }

    fn tables(&self, name: &TableRef) -> String {
        format!("{}/namespaces/{}/tables", self.base, encoded(&name.schema))
    }

    fn url(&self, name: &TableRef) -> String {
        format!("{}/{}", self.tables(name), encoded(&name.table))
    }

    fn files(&self, name: &TableRef, location: &str, answer: &Value) -> Result<Files> {
        let (bucket, _) = sillage_objects::split(location).map_err(|_| {
            fatal(format!(
                "{name} is at {location}, and a sync reaches only S3; give it a warehouse there"
            ))
        })?;
        let said = |key: &str| {
            answer["config"][key].as_str().or(self.config[key].as_str()).map(String::from)
        };
        let mut s3 = self.s3.clone();
        s3.endpoint = s3.endpoint.or(said("s3.endpoint"));
        s3.region = s3.region.or(said("s3.region")).or(said("client.region"));
        s3.keys = Some(match (s3.keys.clone(), keys_in(answer, location), self.node_keys.get()) {
            (Some(own), ..) => own,
            (None, Some(keys), _) => {
                let (caller, url, held) =
                    (self.caller.clone(), self.url(name), Mutex::new((keys, Instant::now())));
                Arc::new(Vended { caller, url, location: location.into(), held })
            }
            (None, None, Some(known)) => known.clone(),
            (None, None, None) => {
                keys_of_node(&s3).map(|keys| self.node_keys.get_or_init(|| keys).clone())?
            }
        });
        let bucket =
            Bucket { name: bucket.into(), store: s3.bucket(bucket)?, temp: self.temp.clone() };
        Ok(Files { waiter: self.waiter.clone(), bucket: Some(bucket) })
    }
}

impl Catalog for Rest {
    fn identity(&self) -> String {
        self.identity.clone()
    }

    fn load(&self, name: &TableRef) -> Result<Option<Loaded>> {
        let answer = self.call(Method::GET, &self.url(name), None)?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let mut answer = answer.json(&format!("load {name}"))?;
        let metadata =
            Metadata::parse(name, answer.get_mut("metadata").map(Value::take).unwrap_or_default())?;
        let files = self.files(name, &metadata.location, &answer)?;
        Ok(Some(Loaded { metadata, files, version: 0, at: Instant::now() }))
    }

    fn seems_current(&self, loaded: &Loaded) -> bool {
        loaded.at.elapsed() < WATCH_EVERY
    }

    fn create(&self, name: &TableRef, schema: Schema) -> Result<()> {
        let create =
            |url: &str, body, what: String| match self.call(Method::POST, url, Some(body))? {
                answer if answer.status == StatusCode::CONFLICT => Ok(()),
                answer => answer.json(&format!("create {what}")).map(drop),
            };
        let namespaces = format!("{}/namespaces", self.base);
        // A login may lack the right to create one that is there.
        if !self
            .call(Method::GET, &format!("{namespaces}/{}", encoded(&name.schema)), None)?
            .status
            .is_success()
        {
            create(
                &namespaces,
                json!({"namespace": [name.schema]}),
                format!("the namespace {}", name.schema),
            )?;
        }
        let properties =
            json!({"format-version": "2", "write.metadata.delete-after-commit.enabled": "true"});
        create(
            &self.tables(name),
            json!({"name": name.table, "schema": schema, "properties": properties}),
            name.to_string(),
        )
    }

    fn commit(&self, name: &TableRef, base: &Loaded, update: Update) -> Result<Loaded> {
        let (Update { schema, snapshot, properties, expired }, old) = (update, &base.metadata);
        let requirements = json!([
            {"type": "assert-table-uuid", "uuid": old.table_uuid},
            {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": snapshot.parent_snapshot_id},
            {"type": "assert-current-schema-id", "current-schema-id": old.current_schema_id},
            {"type": "assert-last-assigned-field-id", "last-assigned-field-id": old.last_column_id},
            {"type": "assert-default-spec-id", "default-spec-id": old.default_spec_id},
        ]);
        let (mut updates, mut main) = (Vec::new(), old.main_at(snapshot.snapshot_id));
        if old.schemas.iter().all(|own| own.schema_id != schema.schema_id) {
            let last = schema.fields.iter().map(|own| own.id).fold(old.last_column_id, i32::max);
            updates.push(json!({"action": "add-schema", "schema": schema, "last-column-id": last}));
            updates.push(json!({"action": "set-current-schema", "schema-id": -1}));
        } else if schema.schema_id != old.current_schema_id {
            updates.push(json!({"action": "set-current-schema", "schema-id": schema.schema_id}));
        }
        (main["action"], main["ref-name"]) = ("set-snapshot-ref".into(), "main".into());
        updates.extend([json!({"action": "add-snapshot", "snapshot": snapshot}), main]);
        updates.extend(
            (!properties.is_empty())
                .then(|| json!({"action": "set-properties", "updates": properties})),
        );
        // Older catalogs take only one snapshot in each.
        updates.extend(
            expired.iter().map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]})),
        );
        let identifier = json!({"namespace": [name.schema], "name": name.table});
        let body =
            json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let answer = self.call(Method::POST, &self.url(name), Some(body))?;
        if matches!(answer.status, StatusCode::CONFLICT | StatusCode::NOT_FOUND) {
            return Err(conflict(name));
        }
        let metadata =
            answer.json(&format!("commit to {name}"))?.get_mut("metadata").map(Value::take);
        let metadata = Metadata::parse(name, metadata.ok_or_else(|| conflict(name))?)?;
        Ok(Loaded { metadata, files: base.files.clone(), version: 0, at: Instant::now() })
    }

    fn remove(&self, name: &TableRef, _: &Loaded) -> Result<()> {
        match self.call(Method::DELETE, &self.url(name), None)? {
            answer if answer.status == StatusCode::NOT_FOUND => Ok(()),
            answer => answer.json(&format!("drop {name}")).map(drop),
        }
    }
}

/// The keys that the catalog has given with the table at `location`.
fn keys_in(answer: &Value, location: &str) -> Option<Arc<AwsCredential>> {
    let listed = answer["storage-credentials"].as_array().into_iter().flatten();
    let length = |own: &Value| {
        own["prefix"]
            .as_str()
            .filter(|prefix| format!("{location}/").starts_with(prefix))
            .map(str::len)
    };
    let config =
        &listed.filter(|own| length(own).is_some()).max_by_key(|own| length(own)).unwrap_or(answer)
            ["config"];
    let get = |key: &str| config[key].as_str().map(String::from);
    let (key_id, secret_key) = (get("s3.access-key-id")?, get("s3.secret-access-key")?);
    Some(Arc::new(AwsCredential { key_id, secret_key, token: get("s3.session-token") }))
}

/// The catalog's keys to one table. They expire, so a long load asks for them again.
struct Vended {
    caller: Arc<Caller>,
    url: String,
    location: String,
    held: Mutex<(Arc<AwsCredential>, Instant)>,
}

impl fmt::Debug for Vended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the catalog's keys")
    }
}

#[async_trait]
impl CredentialProvider for Vended {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if held.1.elapsed() >= KEYS_FOR {
            let answer = self
                .caller
                .call(Method::GET, &self.url, None)
                .await
                .and_then(|own| own.json("give keys"));
            let answer = answer.map_err(|error| object_store::Error::Generic {
                store: "S3",
                source: error.into(),
            })?;
            *held = (
                keys_in(&answer, &self.location).unwrap_or_else(|| held.0.clone()),
                Instant::now(),
            );
        }
        Ok(held.0.clone())
    }
}
