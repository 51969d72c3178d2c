//! Maps Sillage's types to PostgreSQL's, and tracks the format, text or binary, of each value.
//!
//! A column is sent as the one PostgreSQL type for its kind or variant, while several PostgreSQL
//! types can be received as one kind.

use pgwire::api::Type;
use sillage_frontend::postgres;
use sillage_proto::{
    Result,
    v1::{ColumnType, TypeKind},
};

use crate::error::{unsupported, violation};

pub fn of_column(column: ColumnType) -> Type {
    Type::from_oid(postgres::describe(column).0).unwrap_or(Type::TEXT)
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
