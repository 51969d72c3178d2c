//! Maps types between MySQL and Sillage.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::value::RawValue;
use sillage_connector::join;
use sillage_proto::{
    types::{Decimal, Foreign, Variant, real_from_stored},
    v1::{Column, TypeKind as T, Value, value::Kind},
};
use sillage_sink::{
    ColumnDef, DataType, Form,
    value::{Coverage, CustomType, Fitted, text},
};

use crate::connection::string;

/// InnoDB's limits, for all columns of a key together.
pub const KEY_BYTES: u32 = 3072;
pub const KEY_COLUMNS: usize = 16;
/// The most that a key's column of a fixed size takes: a `DECIMAL(65,30)`.
const FIXED_BYTES: u32 = 30;
/// The longest `VARCHAR` that is created. Longer text is `LONGTEXT`, which is stored outside the row.
const VARCHAR_CHARS: u32 = 1000;
const JSON_DEPTH: usize = 100;

/// The type `JSON`, which keeps a document's meaning, and no number that is not a 64-bit integer or a float.
struct Json;

/// A document as MySQL keeps it, if that means the same.
fn stored_json(text: &str, depth: usize) -> Result<String, String> {
    let inner =
        |raw: &RawValue| stored_json(raw.get(), depth.checked_sub(1).ok_or("it holds 100 levels")?);
    let (text, invalid) = (text.trim(), |_| "it holds only JSON".to_owned());
    Ok(match text.as_bytes().first() {
        Some(b'{') => {
            let members =
                serde_json::from_str::<BTreeMap<String, &RawValue>>(text).map_err(invalid)?;
            let member = |(name, raw): (String, _)| {
                Ok(format!("{}:{}", serde_json::Value::from(name), inner(raw)?))
            };
            format!(
                "{{{}}}",
                members.into_iter().map(member).collect::<Result<Vec<_>, String>>()?.join(",")
            )
        }
        Some(b'[') => {
            let items = serde_json::from_str::<Vec<&RawValue>>(text).map_err(invalid)?;
            format!("[{}]", items.into_iter().map(inner).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => {
            let kept =
                serde_json::from_str::<serde_json::Value>(text).map_err(invalid)?.to_string();
            let kept = if kept.contains('.') {
                text.parse::<f64>().map_or(kept, |own| format!("{own:?}"))
            } else {
                kept
            };
            let (given, stored) = (Decimal::parse(text), Decimal::parse(&kept));
            if given.as_ref().map(Decimal::significant) != stored.as_ref().map(Decimal::significant)
            {
                return Err("its numbers are floats, or integers of 64 bits".into());
            }
            kept
        }
    })
}

impl CustomType for Json {
    fn coverage(&self, ours: &Column) -> Coverage {
        if ours.column_type().kind() == T::Json { Coverage::Full } else { Coverage::None }
    }

    fn fit(&self, _: &Column, value: &Value) -> Fitted {
        stored_json(&text(value), JSON_DEPTH).map(Value::from)
    }

    fn form(&self) -> Form {
        Form::Json
    }
}

/// An `ENUM` with these labels. MySQL would also take one in another case, or its number.
struct Enum(Vec<String>);

impl Enum {
    /// Reads a type such as `enum('a','it''s')`.
    fn new(declared: &str) -> Enum {
        let list = declared.trim_start_matches("enum('").trim_end_matches(')');
        let list = list.strip_suffix('\'').unwrap_or(list).replace("''", "\0");
        Enum(
            list.split("','").map(|label| label.replace('\0', "'").replace("\\\\", "\\")).collect(),
        )
    }
}

impl CustomType for Enum {
    fn coverage(&self, ours: &Column) -> Coverage {
        match ours.column_type() {
            of if of.kind() == T::Text => {
                Coverage::full_if(of.variant == Variant::Foreign(Foreign::Enum))
            }
            _ => Coverage::None,
        }
    }

    fn fit(&self, _: &Column, value: &Value) -> Fitted {
        let label = self.0.iter().find(|label| **label == text(value));
        label
            .map(|label| label[..].into())
            .ok_or_else(|| format!("it holds only {}", join(&self.0, ", ", String::clone)))
    }
}

/// `sizes` are those of `information_schema`: characters, bytes, precision, scale and fraction.
pub fn data_type(base: &str, declared: &str, sizes: [Option<u64>; 5]) -> DataType {
    let [chars, bytes, precision, scale, fraction] = sizes;
    let small = |size: Option<u64>| size.map(|size| size as u32);
    let integer = |bits: u32| match declared.contains("unsigned") {
        true => DataType::Integer(0, i64::MAX >> 63u32.saturating_sub(bits)),
        false => DataType::signed(bits),
    };
    let most = bytes.unwrap_or(0);
    match base {
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "double" if scale.is_none() => DataType::Float64,
        "decimal" => DataType::Decimal { precision: small(precision), scale: small(scale) },
        "char" | "varchar" => DataType::Text { chars, bytes: None, padded: base == "char" },
        "tinytext" | "text" | "mediumtext" => DataType::Text { chars: None, bytes, padded: false },
        "longtext" => DataType::TEXT,
        "binary" => DataType::Bytes { least: most, most },
        "varbinary" | "tinyblob" | "blob" | "mediumblob" => DataType::Bytes { least: 0, most },
        "longblob" => DataType::Bytes { least: 0, most: u64::MAX },
        "date" => DataType::Date,
        "time" => DataType::Time(small(fraction).unwrap_or(0)),
        "datetime" | "timestamp" => DataType::Timestamp(small(fraction).unwrap_or(0)),
        "float" if scale.is_none() => DataType::Float32,
        "json" => DataType::Custom(Arc::new(Json)),
        "enum" => DataType::Custom(Arc::new(Enum::new(declared))),
        "uuid" => DataType::Uuid,
        _ => DataType::Foreign(vec![format!("mysql:{declared}")]),
    }
}

pub fn literal(column: &ColumnDef, value: &Value) -> String {
    let is_decimal = matches!(column.data_type, DataType::Decimal { .. });
    match &value.kind {
        // A FLOAT equals only the double that it widens to.
        Some(Kind::DoubleValue(double)) if matches!(column.data_type, DataType::Float32) => {
            format!("{:e}", f64::from(real_from_stored(*double)))
        }
        Some(Kind::DoubleValue(double)) => format!("{double:e}"),
        // In quotes it would be compared as a float.
        Some(Kind::TextValue(text)) if is_decimal && Decimal::parse(text).is_some() => text.clone(),
        Some(Kind::TextValue(text)) => string(text),
        Some(Kind::BytesValue(bytes)) => format!("X'{}'", hex::encode(bytes)),
        _ => value.to_string(),
    }
}

/// For a column that is text or bytes in MySQL, the bytes of each of its units.
pub fn unit_bytes(column: &Column) -> Option<u32> {
    let of = column.column_type();
    match of.kind() {
        T::Text | T::Json | T::Unspecified => Some(4),
        T::Decimal if of.precision > Some(65) || of.scale > Some(30) => Some(4),
        T::Bytes => Some(1),
        _ => None,
    }
}

/// How many units of each of a key's columns fit its index. Short columns leave their share to the rest.
pub fn key_lengths(key: &[Column]) -> Vec<u32> {
    let wanted = |column: &Column| match (unit_bytes(column), column.column_type()) {
        (Some(unit), of) => of.max_length.unwrap_or(KEY_BYTES).min(KEY_BYTES) * unit,
        (None, of) if of.kind() == T::Uuid => 4 * 36,
        (None, of) if of.kind() == T::Decimal => FIXED_BYTES,
        _ => 8,
    };
    let (mut order, mut lengths, mut left) =
        (Vec::from_iter(0..key.len()), vec![0; key.len()], KEY_BYTES);
    order.sort_by_key(|&at| (unit_bytes(&key[at]).is_some(), wanted(&key[at])));
    for (done, at) in order.into_iter().enumerate() {
        let share = unit_bytes(&key[at]).map_or(left, |_| left / (key.len() - done) as u32);
        let bytes = wanted(&key[at]).min(share);
        (lengths[at], left) = (bytes / unit_bytes(&key[at]).unwrap_or(1), left - bytes);
    }
    lengths
}

/// MySQL's type for one of our columns. `key` has the columns of the primary key. With `is_wide`, the row
/// has no room for a `VARCHAR` outside that.
pub fn type_for(column: &Column, key: &[Column], is_wide: bool, collation: &str) -> String {
    let of = column.column_type();
    let length = match key.iter().position(|own| own.name == column.name) {
        Some(at) => Some(key_lengths(key)[at]),
        None => of.max_length.filter(|&most| most <= VARCHAR_CHARS && !is_wide),
    };
    let characters = |name: &str| format!("{name} CHARACTER SET utf8mb4 COLLATE {collation}");
    match of.kind() {
        T::Bytes => length.map_or("LONGBLOB".into(), |most| format!("VARBINARY({most})")),
        _ if unit_bytes(column).is_some() => {
            characters(&length.map_or("LONGTEXT".into(), |n| format!("VARCHAR({n})")))
        }
        T::Bool => "BOOLEAN".into(),
        T::Int16 => "SMALLINT".into(),
        T::Int32 => "INT".into(),
        T::Int64 => "BIGINT".into(),
        T::Float64 => "DOUBLE".into(),
        T::Decimal => match of.precision {
            None => format!("DECIMAL(65,{})", of.scale.unwrap_or(30)),
            Some(all) => format!("DECIMAL({all},{})", of.scale.unwrap_or(0)),
        },
        T::Date => "DATE".into(),
        T::Time => "TIME(6)".into(),
        T::Timestamp | T::TimestampTz => "DATETIME(6)".into(),
        _ => characters("CHAR(36)"),
    }
}
