//! The schemas of Kafka Connect that go with keys and values.

use serde_json::{Value as Json, json};

use crate::source::Upstream;

/// The schema of a value. `name` is that of a logical type.
pub fn of_type(of: &str, name: &str) -> Json {
    match name {
        "" => json!({"type": of, "optional": true}),
        name => json!({"type": of, "optional": true, "name": name, "version": 1}),
    }
}

/// `schema` as a field of a struct.
pub fn field(name: &str, mut schema: Json, is_optional: bool) -> Json {
    (schema["optional"], schema["field"]) = (is_optional.into(), name.into());
    schema
}

pub fn plain(name: &str, of: &str, is_optional: bool) -> Json {
    field(name, of_type(of, ""), is_optional)
}

pub fn structure(name: &str, fields: impl IntoIterator<Item = Json>) -> Json {
    json!({"type": "struct", "fields": Vec::from_iter(fields), "optional": false, "name": name})
}

pub fn with(mut schema: Json, name: &str, value: impl Into<Json>) -> Json {
    schema[name] = value.into();
    schema
}

pub fn envelope(topic: &str, upstream: Upstream, columns: Vec<Json>) -> Json {
    let row = structure(&format!("{topic}.Value"), columns);
    let block = [("id", "string"), ("total_order", "int64"), ("data_collection_order", "int64")];
    let block = structure("event.block", block.map(|(name, of)| plain(name, of, false)));
    let fields = [
        field("before", row.clone(), true),
        field("after", row, true),
        upstream.source_schema(),
        field("transaction", with(block, "version", 1), true),
        plain("op", "string", false),
    ];
    let times = ["ts_ms", "ts_us", "ts_ns"].map(|name| plain(name, "int64", true));
    with(structure(&format!("{topic}.Envelope"), fields.into_iter().chain(times)), "version", 2)
}
