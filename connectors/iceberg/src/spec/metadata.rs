//! A table's metadata, and the one kind of update that we make to it. What we do not use passes through.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sillage_connector::fatal;
use sillage_parquet::Type;
use sillage_proto::Result;

/// Iceberg's own properties for how long snapshots stay, and whether files may be deleted.
const MAX_AGE: &str = "history.expire.max-snapshot-age-ms";
const MIN_SNAPSHOTS: &str = "history.expire.min-snapshots-to-keep";
const GC: &str = "gc.enabled";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub declared: Value,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Field {
    pub fn new(id: i32, name: &str, of: Type, required: bool) -> Field {
        Field { id, name: name.into(), required, declared: of.to_string().into(), rest: Map::new() }
    }

    /// Its type, if that is one that we write.
    pub fn of(&self) -> Option<Type> {
        self.declared.as_str()?.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub struct Schema {
    pub schema_id: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "or_default")]
    pub identifier_field_ids: Vec<i32>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    #[serde(default)]
    pub summary: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub table_uuid: String,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    pub schemas: Vec<Schema>,
    pub current_schema_id: i32,
    pub partition_specs: Vec<Value>,
    pub default_spec_id: i32,
    #[serde(default, deserialize_with = "or_default")]
    pub properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_snapshot_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "or_default")]
    snapshot_log: Vec<Value>,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata_log: Vec<Value>,
    #[serde(default, deserialize_with = "or_default")]
    refs: Map<String, Value>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Some catalogs write null for an empty list.
fn or_default<'a, D: serde::Deserializer<'a>, T: Default + Deserialize<'a>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// A new snapshot on the main branch, with all that changes beside it.
pub struct Update {
    /// The schema from now on, which is one of the table's or the next.
    pub schema: Schema,
    pub snapshot: Snapshot,
    pub properties: BTreeMap<String, String>,
    /// The ids of the snapshots to remove.
    pub expired: Vec<i64>,
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Metadata {
    pub fn new(location: String, schema: Schema) -> Metadata {
        let rest = json!({
            "format-version": 2,
            "last-partition-id": 999,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
        });
        Metadata {
            table_uuid: uuid::Uuid::new_v4().to_string(),
            location,
            last_updated_ms: now_ms(),
            last_column_id: schema.fields.len() as i32,
            schemas: vec![schema],
            partition_specs: vec![json!({"spec-id": 0, "fields": []})],
            rest: rest.as_object().cloned().unwrap_or_default(),
            ..Metadata::default()
        }
    }

    /// Reads the metadata of the table `name`, and refuses a table that we cannot write.
    pub fn parse(name: &impl std::fmt::Display, json: Value) -> Result<Metadata> {
        let refuse = |why: String| {
            fatal(format!("{name} {why}; drop it in the lake, or use --rename-table"))
        };
        if json["format-version"] != 2 {
            return Err(refuse(format!(
                "is in Iceberg's format {}, and a sync writes format 2",
                json["format-version"]
            )));
        }
        let mut own: Metadata = serde_json::from_value(json)
            .map_err(|error| refuse(format!("has damaged metadata ({error})")))?;
        own.location.truncate(own.location.trim_end_matches('/').len());
        own.current_snapshot_id.take_if(|id| *id == -1);
        if own
            .partition_specs
            .iter()
            .any(|spec| spec["fields"].as_array().is_some_and(|all| !all.is_empty()))
        {
            Err(refuse("has partitions, which a sync does not write".into()))
        } else if own.properties.contains_key("encryption.key-id") {
            Err(refuse("is encrypted".into()))
        } else if own.schemas.iter().all(|schema| schema.schema_id != own.current_schema_id)
            || own.current().is_some() != own.current_snapshot_id.is_some()
        {
            Err(refuse("lacks its current schema or snapshot".into()))
        } else {
            Ok(own)
        }
    }

    pub fn schema(&self) -> Schema {
        self.schemas
            .iter()
            .find(|own| own.schema_id == self.current_schema_id)
            .cloned()
            .unwrap_or_default()
    }

    /// Gives a schema the id that a catalog would: that of its like, or the next.
    pub fn number(&self, mut schema: Schema) -> Schema {
        let is_like = |own: &&Schema| {
            own.fields == schema.fields && own.identifier_field_ids == schema.identifier_field_ids
        };
        let next = self.schemas.iter().map(|own| own.schema_id + 1).max().unwrap_or(0);
        schema.schema_id = self.schemas.iter().find(is_like).map_or(next, |own| own.schema_id);
        schema
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|own| own.snapshot_id == id)
    }

    pub fn current(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    /// Whether the table has the rows of the snapshot `id`: only compactions have come since.
    pub fn has_rows_of(&self, id: i64) -> bool {
        let mut at = self.current_snapshot_id;
        for _ in 0..self.snapshots.len() {
            let is_compaction =
                |own: &&Snapshot| own.summary.get("operation").is_some_and(|op| op == "replace");
            match at.filter(|at| *at != id).and_then(|at| self.snapshot(at)).filter(is_compaction) {
                Some(compaction) => at = compaction.parent_snapshot_id,
                None => break,
            }
        }
        at == Some(id)
    }

    pub fn may_delete_files(&self) -> bool {
        self.properties.get(GC).is_none_or(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The snapshots that a later one has replaced over `keep` ago, and that no tag or branch needs. They go in
    /// batches, as each batch costs a listing of the table's files. The table's own properties come first.
    pub fn expired(&self, keep: Duration, now_ms: i64) -> Vec<i64> {
        let number =
            |name| self.properties.get(name).and_then(|value: &String| value.parse::<i64>().ok());
        let keep = number(MAX_AGE).unwrap_or(keep.as_millis().try_into().unwrap_or(i64::MAX));
        let is_main = |(name, own): (&String, &Value)| name == "main" || own["type"] != "branch";
        if !self.may_delete_files() || !self.refs.iter().all(is_main) {
            return Vec::new();
        }
        let mut all = Vec::from_iter(&self.snapshots);
        all.sort_by_key(|own| own.sequence_number);
        let is_named = |id: i64| {
            self.refs.values().any(|own| own["snapshot-id"] == id)
                || self.current_snapshot_id == Some(id)
        };
        let spare = all.len().saturating_sub(number(MIN_SNAPSHOTS).unwrap_or(1).max(1) as usize);
        let ages = all
            .windows(2)
            .take(spare)
            .map(|pair| (pair[0].snapshot_id, now_ms - pair[1].timestamp_ms));
        let old = Vec::from_iter(ages.filter(|&(id, age)| age >= keep && !is_named(id)));
        let is_batch = old.iter().any(|&(_, age)| age - keep >= keep / 4);
        old.into_iter().filter(|_| is_batch).map(|(id, _)| id).collect()
    }

    /// Does what a catalog does with an update.
    pub fn apply(&mut self, update: Update) {
        let Update { schema, snapshot, properties, expired } = update;
        let Snapshot { snapshot_id: id, timestamp_ms: time, sequence_number, .. } = snapshot;
        self.last_column_id =
            schema.fields.iter().map(|own| own.id).fold(self.last_column_id, i32::max);
        self.current_schema_id = schema.schema_id;
        if self.schemas.iter().all(|own| own.schema_id != schema.schema_id) {
            self.schemas.push(schema);
        }
        (self.current_snapshot_id, self.last_sequence_number, self.last_updated_ms) =
            (Some(id), sequence_number, time);
        self.refs.insert("main".into(), self.main_at(id));
        self.snapshots.retain(|own| !expired.contains(&own.snapshot_id));
        self.snapshots.push(snapshot);
        // A log with a hole would give a reader of that time the wrong snapshot.
        let is_expired =
            |own: &Value| own["snapshot-id"].as_i64().is_some_and(|id| expired.contains(&id));
        self.snapshot_log
            .drain(..self.snapshot_log.iter().rposition(is_expired).map_or(0, |last| last + 1));
        self.snapshot_log.push(json!({"timestamp-ms": time, "snapshot-id": id}));
        for list in ["statistics", "partition-statistics"] {
            self.rest
                .get_mut(list)
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|all| all.retain(|own| !is_expired(own)));
        }
        self.properties.extend(properties);
    }

    /// The main branch, with its settings, at another snapshot.
    pub fn main_at(&self, id: i64) -> Value {
        let mut main =
            self.refs.get("main").and_then(Value::as_object).cloned().unwrap_or_default();
        main.extend([("snapshot-id".into(), id.into()), ("type".into(), "branch".into())]);
        main.into()
    }
}
