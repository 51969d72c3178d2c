//! Avro files as Iceberg has them: each field of a schema has an id, and a map is a list of pairs.

use apache_avro::{Codec, Reader, Schema, Writer, types::Value};
use serde_json::{Value as Json, json};
use sillage_connector::fatal;
use sillage_proto::Result;

pub fn field(id: i32, name: &str, of: impl Into<Json>) -> Json {
    json!({"name": name, "type": of.into(), "field-id": id})
}

pub fn optional(id: i32, name: &str, of: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", of.into()], "default": null, "field-id": id})
}

pub fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn list(id: i32, of: &str) -> Json {
    json!({"type": "array", "items": of, "element-id": id})
}

/// A map from a column's id. Its keys have the field id `id`, and its values the next.
pub fn map(id: i32, of: &str) -> Json {
    let pair = record(
        &format!("k{id}_v{}", id + 1),
        vec![field(id, "key", "int"), field(id + 1, "value", of)],
    );
    json!({"type": "array", "logicalType": "map", "items": pair})
}

pub fn row<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Record(fields.map(|(name, value)| (name.into(), value)).into())
}

pub fn some(value: Option<impl Into<Value>>) -> Value {
    Value::Union(value.is_some().into(), Box::new(value.map_or(Value::Null, Into::into)))
}

pub fn pairs<T: Clone + Into<Value>>(all: &[(i32, T)]) -> Value {
    let pair =
        |(id, value): &(i32, T)| row([("key", (*id).into()), ("value", value.clone().into())]);
    some(Some(Value::Array(all.iter().map(pair).collect())))
}

pub fn write(
    schema: &Json,
    header: &[(&str, String)],
    rows: impl Iterator<Item = Value>,
) -> Result<Vec<u8>> {
    let write = || {
        let schema = Schema::parse(schema.clone())?;
        let mut writer =
            Writer::with_codec(&schema, Vec::new(), Codec::Deflate(Default::default()))?;
        header
            .iter()
            .try_for_each(|(name, value)| writer.add_user_metadata((*name).into(), value))?;
        writer.extend(rows)?;
        writer.into_inner()
    };
    write().map_err(|error| fatal(format!("a manifest cannot be written ({error}); report this")))
}

/// Reads the file at `location`, and gives each record to `take`, for which `None` means damage.
pub fn read<T>(location: &str, bytes: &[u8], take: impl Fn(Part) -> Option<T>) -> Result<Vec<T>> {
    let damaged = |cause: &dyn std::fmt::Display| {
        fatal(format!(
            "{location} does not read ({cause}); drop its table, and run `sillage sync recopy`"
        ))
    };
    let one = |value: apache_avro::AvroResult<Value>| {
        take(Part { value: &value.map_err(|error| damaged(&error))? })
            .ok_or_else(|| damaged(&"it lacks a field"))
    };
    Reader::new(bytes).map_err(|error| damaged(&error))?.map(one).collect()
}

/// A part of a record. One that is missing is null.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    value: &'a Value,
}

impl<'a> Part<'a> {
    pub fn get(self, name: &str) -> Part<'a> {
        let found = match self.value {
            Value::Record(fields) => fields.iter().find(|own| own.0 == name).map(|own| &own.1),
            _ => None,
        };
        match found.unwrap_or(&Value::Null) {
            Value::Union(_, value) => Part { value },
            value => Part { value },
        }
    }

    pub fn number(self) -> Option<i64> {
        match *self.value {
            Value::Int(own) => Some(own.into()),
            Value::Long(own) => Some(own),
            _ => None,
        }
    }

    pub fn text(self) -> Option<String> {
        if let Value::String(own) = self.value { Some(own.clone()) } else { None }
    }

    pub fn bytes(self) -> Option<Vec<u8>> {
        if let Value::Bytes(own) = self.value { Some(own.clone()) } else { None }
    }

    pub fn items(self) -> impl Iterator<Item = Part<'a>> {
        let items = if let Value::Array(own) = self.value { &own[..] } else { &[] };
        items.iter().map(|value| Part { value })
    }

    pub fn pairs<T>(self, value: impl Fn(Part<'a>) -> Option<T>) -> Vec<(i32, T)> {
        self.items()
            .filter_map(|pair| Some((pair.get("key").number()? as i32, value(pair.get("value"))?)))
            .collect()
    }
}
