//! Maps Sillage's types to PostgreSQL's, and tracks the format, text or binary, of each value.
//!
//! A column is sent as the one PostgreSQL type for its kind or variant, while several PostgreSQL
//! types can be received as one kind. An unknown kind is sent as text, as the protos promise.

use pgwire::api::Type;
use sillage_proto::{
    Result,
    types::Variant,
    v1::{ColumnType, TypeKind},
};

use crate::error::{unsupported, violation};

/// PostgreSQL adds the size of a length word to every modifier.
const MODIFIER_BASE: u32 = 4;

pub fn of_kind(kind: TypeKind) -> Type {
    match kind {
        TypeKind::Bool => Type::BOOL,
        TypeKind::Int16 => Type::INT2,
        TypeKind::Int32 => Type::INT4,
        TypeKind::Int64 => Type::INT8,
        TypeKind::Float64 => Type::FLOAT8,
        TypeKind::Decimal => Type::NUMERIC,
        TypeKind::Text | TypeKind::Unspecified => Type::TEXT,
        TypeKind::Bytes => Type::BYTEA,
        TypeKind::Date => Type::DATE,
        TypeKind::Time => Type::TIME,
        TypeKind::Timestamp => Type::TIMESTAMP,
        TypeKind::TimestampTz => Type::TIMESTAMPTZ,
        TypeKind::Uuid => Type::UUID,
        // Not jsonb, which promises a normal form.
        TypeKind::Json => Type::JSON,
    }
}

pub fn of_column(column: ColumnType) -> Type {
    match (column.variant, column.kind(), column.max_length) {
        (Variant::Real, ..) => Type::FLOAT4,
        (Variant::Char, ..) => Type::BPCHAR,
        (Variant::Jsonb, ..) => Type::JSONB,
        (Variant::Zoned, ..) => Type::TIMETZ,
        (Variant::Varchar, ..) | (_, TypeKind::Text, Some(_)) => Type::VARCHAR,
        (_, kind, _) => of_kind(kind),
    }
}

/// The kind that holds a PostgreSQL type's values, or `Unspecified` if there is none.
pub fn kind_of(of: &Type) -> TypeKind {
    match *of {
        Type::BOOL => TypeKind::Bool,
        Type::INT2 => TypeKind::Int16,
        Type::INT4 => TypeKind::Int32,
        Type::INT8 | Type::OID => TypeKind::Int64,
        Type::FLOAT4 | Type::FLOAT8 => TypeKind::Float64,
        Type::NUMERIC => TypeKind::Decimal,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => TypeKind::Text,
        Type::BYTEA => TypeKind::Bytes,
        Type::DATE => TypeKind::Date,
        Type::TIME => TypeKind::Time,
        Type::TIMESTAMP => TypeKind::Timestamp,
        Type::TIMESTAMPTZ => TypeKind::TimestampTz,
        Type::UUID => TypeKind::Uuid,
        Type::JSON | Type::JSONB => TypeKind::Json,
        _ => TypeKind::Unspecified,
    }
}

/// The type that a client has declared for a parameter, unless it leaves that to the server.
pub fn declared(oid: u32) -> Result<Option<Type>> {
    let name = match Type::from_oid(oid) {
        _ if oid == 0 => return Ok(None),
        Some(Type::UNKNOWN) => return Ok(None),
        Some(known) if kind_of(&known) != TypeKind::Unspecified => return Ok(Some(known)),
        Some(known) => known.name().to_owned(),
        None => oid.to_string(),
    };
    Err(unsupported(format!("Sillage has no type for PostgreSQL's type {name}; send text")))
}

/// The OID, size and modifier of a column's type. The last two are -1 where there is none.
pub fn describe(column: ColumnType) -> (u32, i16, i32) {
    let size = match column.kind() {
        _ if column.variant == Variant::Real => 4,
        _ if column.variant == Variant::Zoned => 12,
        TypeKind::Bool => 1,
        TypeKind::Int16 => 2,
        TypeKind::Int32 | TypeKind::Date => 4,
        TypeKind::Int64 | TypeKind::Float64 => 8,
        TypeKind::Time | TypeKind::Timestamp | TypeKind::TimestampTz => 8,
        TypeKind::Uuid => 16,
        _ => -1,
    };
    let modifier = match (column.kind(), column.precision) {
        (TypeKind::Decimal, Some(precision)) => Some(precision << 16 | column.scale.unwrap_or(0)),
        (TypeKind::Text, _) => column.max_length,
        _ => None,
    };
    let modifier = match column.variant {
        Variant::Digits(digits @ ..6) => Some(digits.into()),
        _ => modifier.and_then(|m| i32::try_from(m.checked_add(MODIFIER_BASE)?).ok()),
    };
    (of_column(column).oid(), size, modifier.unwrap_or(-1))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

/// The format codes of a list of values. No code means all text, and a single code applies to all.
#[derive(Default)]
pub struct Formats(Vec<Format>);

impl Formats {
    pub fn new(codes: &[i16], values: usize) -> Result<Formats> {
        if codes.len() > 1 && codes.len() != values {
            return Err(violation(format!("{} formats came for {values} values", codes.len())));
        }
        let format = |code: &i16| match code {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            _ => Err(violation(format!("there is no format {code}; use 0 or 1"))),
        };
        codes.iter().map(format).collect::<Result<_>>().map(Formats)
    }

    pub fn of(&self, index: usize) -> Format {
        self.0.get(index).or(self.0.first()).copied().unwrap_or(Format::Text)
    }
}
