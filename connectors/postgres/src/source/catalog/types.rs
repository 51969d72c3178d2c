//! Maps PostgreSQL's types and values to ours. A copy and the stream both deliver a value as the
//! text that PostgreSQL prints under the same settings, and both parse it here, so they cannot
//! disagree.

use sillage_connector::fatal;
use sillage_proto::{
    EncodedRow, Result, excerpt,
    v1::{Column, ColumnType, TypeKind, Value},
};
use tokio_postgres::types::Type as Pg;

const MONEY: &str = "postgres:money";
/// A typmod counts the four bytes of a value's header too.
const HEADER: i32 = 4;

/// Our type for a PostgreSQL type that is not a domain.
pub fn ours(oid: u32, typmod: i32) -> ColumnType {
    let size = typmod.checked_sub(HEADER).and_then(|size| u32::try_from(size).ok());
    let decimal = |precision, scale| ColumnType {
        precision: Some(precision),
        scale: Some(scale),
        ..TypeKind::Decimal.into()
    };
    let kind = match Pg::from_oid(oid).unwrap_or(Pg::TEXT) {
        Pg::BOOL => TypeKind::Bool,
        Pg::INT2 => TypeKind::Int16,
        Pg::INT4 => TypeKind::Int32,
        Pg::INT8 => TypeKind::Int64,
        Pg::FLOAT4 | Pg::FLOAT8 => TypeKind::Float64,
        Pg::MONEY => return decimal(19, 2),
        Pg::NUMERIC => {
            // A scale below zero, or above the precision, has no match here.
            let sized = size.map(|size| decimal(size >> 16, size & 0xFFFF));
            return sized.filter(|of| of.validate().is_ok()).unwrap_or(TypeKind::Decimal.into());
        }
        Pg::VARCHAR | Pg::BPCHAR => {
            return ColumnType { max_length: size, ..TypeKind::Text.into() };
        }
        Pg::BYTEA => TypeKind::Bytes,
        Pg::DATE => TypeKind::Date,
        Pg::TIME => TypeKind::Time,
        Pg::TIMESTAMP => TypeKind::Timestamp,
        Pg::TIMESTAMPTZ => TypeKind::TimestampTz,
        Pg::UUID => TypeKind::Uuid,
        Pg::JSON | Pg::JSONB => TypeKind::Json,
        _ => TypeKind::Text,
    };
    kind.into()
}

/// As [`Field::form`](sillage_source::Field::form), for a base type.
pub fn form(oid: u32) -> u32 {
    if oid == Pg::VARCHAR.oid() { Pg::TEXT.oid() } else { oid }
}

/// Adds a [`value`] to a row. Text goes in with no copy of its own.
pub fn push(row: &mut EncodedRow, column: &Column, printed: &[u8]) -> Result<()> {
    use TypeKind::*;
    match (column.r#type.unwrap_or_default().kind(), str::from_utf8(printed)) {
        (Text | Json | Uuid | Date | Time | Timestamp | TimestampTz, Ok(text)) => {
            row.push_text(text)
        }
        _ => row.push(&value(column, printed)?),
    }
    Ok(())
}

/// Parses a value as PostgreSQL printed it. Dates and decimals stay text, which the mirror
/// normalizes.
pub fn value(column: &Column, printed: &[u8]) -> Result<Value> {
    let read = |text: &str| -> Option<Value> {
        Some(match column.r#type.unwrap_or_default().kind() {
            TypeKind::Bool => (text == "t").into(),
            TypeKind::Int16 | TypeKind::Int32 | TypeKind::Int64 => text.parse::<i64>().ok()?.into(),
            TypeKind::Float64 => text.parse::<f64>().ok()?.into(),
            TypeKind::Bytes => hex::decode(text.strip_prefix("\\x")?).ok()?.into(),
            TypeKind::Decimal if column.source_type == MONEY => text.replace(['$', ','], "").into(),
            _ => text.into(),
        })
    };
    str::from_utf8(printed).ok().and_then(read).ok_or_else(|| {
        let name = excerpt(&column.name);
        fatal(format!(
            "a value of the column {name} is not UTF-8, or not of its type; mend that row"
        ))
    })
}
