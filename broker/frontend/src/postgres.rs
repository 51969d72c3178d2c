//! How Sillage looks to a client of PostgreSQL: its version, and the type of each column. The protocol and
//! `pg_catalog` both answer from here, so they agree.

use sillage_proto::{
    types::{Variant, array::Element},
    v1::{ColumnType, TypeKind as T},
};

/// Drivers choose features by the number that this starts with.
pub const SERVER_VERSION: &str = concat!("16.0 (Sillage ", env!("CARGO_PKG_VERSION"), ")");

/// PostgreSQL adds the size of a length word to most modifiers.
const MODIFIER_BASE: u32 = 4;

/// A type of PostgreSQL, with its facts in `pg_type`.
pub struct Type {
    /// Its number.
    pub oid: u32,
    /// The number of the type of its arrays.
    pub array: u32,
    /// The bytes of a value, or -1 if they vary.
    pub size: i16,
    /// Its short name, such as `int4`.
    pub name: &'static str,
    /// Its name in standard SQL, such as `integer`.
    pub standard_name: &'static str,
    /// The name of its function for binary input, by which ADBC knows a type.
    pub receive: &'static str,
}

const fn define(
    oids: [u32; 2],
    size: i16,
    [name, standard_name, receive]: [&'static str; 3],
) -> Type {
    Type { oid: oids[0], array: oids[1], size, name, standard_name, receive }
}

/// Every type that a column can have, but for arrays.
pub const TYPES: [Type; 19] = [
    define([16, 1000], 1, ["bool", "boolean", "boolrecv"]),
    define([17, 1001], -1, ["bytea", "bytea", "bytearecv"]),
    define([20, 1016], 8, ["int8", "bigint", "int8recv"]),
    define([21, 1005], 2, ["int2", "smallint", "int2recv"]),
    define([23, 1007], 4, ["int4", "integer", "int4recv"]),
    define([25, 1009], -1, ["text", "text", "textrecv"]),
    define([114, 199], -1, ["json", "json", "json_recv"]),
    define([700, 1021], 4, ["float4", "real", "float4recv"]),
    define([701, 1022], 8, ["float8", "double precision", "float8recv"]),
    define([1042, 1014], -1, ["bpchar", "character", "bpcharrecv"]),
    define([1043, 1015], -1, ["varchar", "character varying", "varcharrecv"]),
    define([1082, 1182], 4, ["date", "date", "date_recv"]),
    define([1083, 1183], 8, ["time", "time without time zone", "time_recv"]),
    define([1114, 1115], 8, ["timestamp", "timestamp without time zone", "timestamp_recv"]),
    define([1184, 1185], 8, ["timestamptz", "timestamp with time zone", "timestamptz_recv"]),
    define([1266, 1270], 12, ["timetz", "time with time zone", "timetz_recv"]),
    define([1700, 1231], -1, ["numeric", "numeric", "numeric_recv"]),
    define([2950, 2951], 16, ["uuid", "uuid", "uuid_recv"]),
    define([3802, 3807], -1, ["jsonb", "jsonb", "jsonb_recv"]),
];

/// The elements of a column that is sent as an array. A vector or a record is sent as text.
pub fn element(column: ColumnType) -> Option<ColumnType> {
    match column.variant {
        Variant::Array(Element::Vector | Element::Pair) => None,
        Variant::Array(element) => Some(element.column_type()),
        _ => None,
    }
}

/// An unknown kind is sent as text, as the protos promise.
fn scalar(column: ColumnType) -> &'static Type {
    let name = match (column.variant, column.kind()) {
        (Variant::Real, _) => "float4",
        (Variant::Char, _) => "bpchar",
        (Variant::Jsonb, _) => "jsonb",
        (Variant::Zoned, _) => "timetz",
        (Variant::Varchar, _) => "varchar",
        (_, T::Text) if column.max_length.is_some() => "varchar",
        (_, T::Text | T::Unspecified) => "text",
        (_, T::Bool) => "bool",
        (_, T::Int16) => "int2",
        (_, T::Int32) => "int4",
        (_, T::Int64) => "int8",
        (_, T::Float64) => "float8",
        (_, T::Decimal) => "numeric",
        (_, T::Bytes) => "bytea",
        (_, T::Date) => "date",
        (_, T::Time) => "time",
        (_, T::Timestamp) => "timestamp",
        (_, T::TimestampTz) => "timestamptz",
        (_, T::Uuid) => "uuid",
        // Not jsonb, which promises a normal form.
        (_, T::Json) => "json",
    };
    TYPES.iter().find(|own| own.name == name).expect("each name is in the list")
}

/// The OID, size and modifier of a column's type. The last two are -1 where there is none.
pub fn describe(column: ColumnType) -> (u32, i16, i32) {
    if let Some(element) = element(column) {
        return (scalar(element).array, -1, -1);
    }
    let modifier = match (column.kind(), column.precision) {
        (T::Decimal, Some(precision)) => Some(precision << 16 | column.scale.unwrap_or(0)),
        (T::Text, _) => column.max_length,
        _ => None,
    };
    let modifier = match column.variant {
        Variant::Digits(digits @ ..6) => Some(digits.into()),
        _ => modifier.and_then(|m| i32::try_from(m.checked_add(MODIFIER_BASE)?).ok()),
    };
    let of = scalar(column);
    (of.oid, of.size, modifier.unwrap_or(-1))
}

/// A type as SQL declares it, such as `numeric(10,2)`.
pub fn format(oid: i64, modifier: Option<u32>) -> Option<String> {
    let of = TYPES.iter().find(|own| [own.oid, own.array].map(i64::from).contains(&oid))?;
    let (name, sizes) = (of.standard_name, modifier.and_then(|own| own.checked_sub(MODIFIER_BASE)));
    let name = match (of.name, sizes, modifier.zip(name.split_once(" with"))) {
        (.., Some((digits, (stem, zone)))) => format!("{stem}({digits}) with{zone}"),
        ("numeric", Some(sizes), _) => format!("{name}({},{})", sizes >> 16, sizes & 0xFFFF),
        ("bpchar" | "varchar", Some(length), _) => format!("{name}({length})"),
        _ => name.into(),
    };
    Some(if oid == i64::from(of.array) { name + "[]" } else { name })
}
