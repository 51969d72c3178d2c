//! Resolves the type names of both dialects. A name that both have means PostgreSQL's type, except
//! for the namesakes, such as `money` and `bit`, which mean T-SQL's. The PostgreSQL reading refuses
//! a namesake, unless another type in the text shows that the text is T-SQL.

use sillage_proto::{
    Error, Reason, Result, excerpt,
    types::{CHAR_LENGTH, Variant},
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::DataType;

use crate::error::instead;

/// The type names that only T-SQL has.
pub const ONLY_IN_TRANSACT: &[&str] = &[
    "binary",
    "datetime",
    "datetime2",
    "datetimeoffset",
    "image",
    "ntext",
    "nvarchar",
    "smalldatetime",
    "smallmoney",
    "sysname",
    "tinyint",
    "uniqueidentifier",
    "varbinary",
];

/// If `name` is a namesake, the error that refuses PostgreSQL's type of that name.
pub fn namesake(name: &str) -> Option<Error> {
    let advice = match name {
        "money" => "write numeric(19, 4)",
        "bit" => "write boolean",
        "name" | "xml" => "write text",
        _ => return None,
    };
    Some(instead(format!("PostgreSQL's type {name}"), advice))
}

/// The name of a type in lower case, without its sizes.
pub fn stem(named: &DataType) -> String {
    let name = named.to_string().to_lowercase().replace('"', "");
    name.split('(').next().unwrap_or_default().trim_start_matches("pg_catalog.").into()
}

/// The type that a name stands for.
pub fn column_type(named: &DataType) -> Result<ColumnType> {
    if matches!(named, DataType::Array(_)) {
        return Err(instead("an array", "use json"));
    }
    if named.to_string() == "\"char\"" {
        return Err(instead("PostgreSQL's type \"char\"", "use char(1)"));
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
    let variant = |kind: T, variant| ColumnType::from(kind).with(variant);
    let timed = |kind| variant(kind, Variant::Digits(first.unwrap_or(6).min(6) as u8));
    let name = format!("{before}{after}");
    let found = match name.trim_start_matches("pg_catalog.") {
        "bool" | "boolean" => T::Bool.into(),
        "bit" if first.is_none() => T::Bool.into(),
        "tinyint" | "smallint" | "int2" => T::Int16.into(),
        "int" | "integer" | "int4" => T::Int32.into(),
        "bigint" | "int8" => T::Int64.into(),
        "real" | "float4" => variant(T::Float64, Variant::Real),
        "float" if first.is_some_and(|bits| bits <= 24) => variant(T::Float64, Variant::Real),
        "float" | "float8" | "double" | "double precision" => T::Float64.into(),
        "decimal" | "numeric" | "dec" => exact(first, second.or(first.map(|_| 0))),
        "money" => exact(Some(19), Some(4)),
        "smallmoney" => exact(Some(10), Some(4)),
        "char" | "character" | "bpchar" if first.is_some_and(|length| length > CHAR_LENGTH) => {
            return Err(instead("a char of over 10,485,760 characters", "use text"));
        }
        "char" | "character" => {
            ColumnType { max_length: first.or(Some(1)), ..variant(T::Text, Variant::Char) }
        }
        "bpchar" => sized(T::Text).with(Variant::Char),
        "varchar" | "character varying" | "char varying" if !text.contains('(') => {
            variant(T::Text, Variant::Varchar)
        }
        "text" | "ntext" | "varchar" | "nvarchar" | "nchar" | "character varying"
        | "char varying" | "name" | "xml" => sized(T::Text),
        "sysname" => ColumnType { max_length: Some(128), ..T::Text.into() },
        "bytea" | "binary" | "varbinary" | "image" | "blob" => sized(T::Bytes),
        "date" => T::Date.into(),
        "time" if first == Some(7) => T::Time.into(),
        "time" | "time without time zone" => timed(T::Time),
        "timestamp" | "timestamp without time zone" => timed(T::Timestamp),
        "timestamptz" | "timestamp with time zone" => timed(T::TimestampTz),
        "datetime" | "datetime2" | "smalldatetime" => T::Timestamp.into(),
        "datetimeoffset" => T::TimestampTz.into(),
        "uuid" | "uniqueidentifier" => T::Uuid.into(),
        "json" => T::Json.into(),
        "jsonb" => variant(T::Json, Variant::Jsonb),
        _ => return Err(unknown()),
    };
    ColumnType::validate(&found).map(|()| found)
}
