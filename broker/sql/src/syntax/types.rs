//! The names of types in both dialects.

use sillage_proto::{
    Error, Reason, Result, excerpt,
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::DataType;

use crate::error::instead;

/// The type that a name stands for.
pub fn column_type(named: &DataType) -> Result<ColumnType> {
    if matches!(named, DataType::Array(_)) {
        return Err(instead("an array", "use json"));
    }
    let text = named.to_string().to_lowercase().replace(['[', ']', '"'], "");
    let (before, rest) = text.split_once('(').unwrap_or((&text, ")"));
    let (sizes, after) = rest.split_once(')').unwrap_or_default();
    let unknown = || {
        let message =
            format!("there is no type {}; see the SQL reference for the types", excerpt(&text));
        Error::new(Reason::UnknownObject, message)
    };
    let sizes = sizes.split(',').map(str::trim).filter(|size| !["", "max"].contains(size));
    let sizes: Vec<u32> = sizes.map(str::parse).collect::<Result<_, _>>().map_err(|_| unknown())?;
    let (first, second) = (sizes.first().copied(), sizes.get(1).copied());
    let sized = |kind: T| ColumnType { max_length: first, ..kind.into() };
    let exact = |precision, scale| ColumnType { precision, scale, ..T::Decimal.into() };
    let name = format!("{before}{after}");
    let found = match name.trim_start_matches("pg_catalog.") {
        "bool" | "boolean" => T::Bool.into(),
        "bit" if first.is_none() => T::Bool.into(),
        "tinyint" | "smallint" | "int2" => T::Int16.into(),
        "int" | "integer" | "int4" => T::Int32.into(),
        "bigint" | "int8" => T::Int64.into(),
        "real" | "float" | "float4" | "float8" | "double" | "double precision" => T::Float64.into(),
        "decimal" | "numeric" | "dec" => exact(first, second.or(first.map(|_| 0))),
        "money" => exact(Some(19), Some(4)),
        "smallmoney" => exact(Some(10), Some(4)),
        "text" | "ntext" | "varchar" | "nvarchar" | "char" | "nchar" | "character" | "bpchar"
        | "character varying" | "char varying" | "name" | "xml" => sized(T::Text),
        "sysname" => ColumnType { max_length: Some(128), ..T::Text.into() },
        "bytea" | "binary" | "varbinary" | "image" | "blob" => sized(T::Bytes),
        "date" => T::Date.into(),
        "time" | "time without time zone" => T::Time.into(),
        "timestamp"
        | "timestamp without time zone"
        | "datetime"
        | "datetime2"
        | "smalldatetime" => T::Timestamp.into(),
        "timestamptz" | "timestamp with time zone" | "datetimeoffset" => T::TimestampTz.into(),
        "uuid" | "uniqueidentifier" => T::Uuid.into(),
        "json" | "jsonb" => T::Json.into(),
        _ => return Err(unknown()),
    };
    ColumnType::validate(&found).map(|()| found)
}
