//! Maps PostgreSQL's types and values to ours. A copy and the stream both deliver a value as the
//! text that PostgreSQL prints under the same settings, and both parse it here, so they cannot
//! disagree.

use sillage_proto::{
    Result, excerpt,
    v1::{Column, ColumnType, TypeKind, Value},
};
use tokio_postgres::types::Type as Pg;

use super::error::malformed;

const MONEY: &str = "postgres:money";
/// A typmod counts the four bytes of a value's header too.
const HEADER: i32 = 4;

/// The type of a mirror's column.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MirrorType {
    pub ours: ColumnType,
    /// As `Column.source_name`.
    pub theirs: String,
    /// Whether the type is a domain, which can bring a default of its own.
    pub is_domain: bool,
    pub is_enum: bool,
}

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

pub fn is_integer(of: ColumnType) -> bool {
    matches!(of.kind(), TypeKind::Int16 | TypeKind::Int32 | TypeKind::Int64)
}

/// Whether `to` holds every value of `from`.
pub fn widens(from: ColumnType, to: ColumnType) -> bool {
    use TypeKind::*;
    let digits = |of: ColumnType| match of.kind() {
        Int16 => Some((5, 0)),
        Int32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        _ => of.precision.zip(of.scale).map(|(all, after)| (all.saturating_sub(after), after)),
    };
    match (from.kind(), to.kind()) {
        (Int16 | Int32 | Int64, Int16 | Int32 | Int64)
        | (Int16 | Int32 | Int64 | Decimal, Decimal) => {
            digits(to).is_none_or(|to| digits(from).is_some_and(|of| of.0 <= to.0 && of.1 <= to.1))
        }
        (from_kind, to_kind) => {
            let fits = |most| from.max_length.is_some_and(|length| length <= most);
            from_kind == to_kind && to.max_length.is_none_or(fits)
        }
    }
}

/// Parses a value as PostgreSQL printed it. Dates and decimals stay text, which the mirror
/// normalizes.
pub fn value(column: &Column, printed: &[u8]) -> Result<Value> {
    let read = |text: &str| -> Option<Value> {
        Some(match column.column_type().kind() {
            TypeKind::Bool => (text == "t").into(),
            TypeKind::Int16 | TypeKind::Int32 | TypeKind::Int64 => text.parse::<i64>().ok()?.into(),
            TypeKind::Float64 => text.parse::<f64>().ok()?.into(),
            TypeKind::Bytes => hex::decode(text.strip_prefix("\\x")?).ok()?.into(),
            TypeKind::Decimal if column.source_type == MONEY => text.replace(['$', ','], "").into(),
            _ => text.into(),
        })
    };
    str::from_utf8(printed).ok().and_then(read).ok_or_else(|| {
        malformed(format!("a value that does not read for the column {}", excerpt(&column.name)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_type_that_holds_every_old_value_is_wider() {
        let numeric = |all: i32, after: i32| ours(Pg::NUMERIC.oid(), (all << 16 | after) + HEADER);
        let varchar = |length: i32| ours(Pg::VARCHAR.oid(), length + HEADER);
        let plain = |of: Pg| ours(of.oid(), -1);
        for (narrow, wide) in [
            (plain(Pg::INT2), plain(Pg::INT8)),
            (plain(Pg::INT4), numeric(12, 2)),
            (numeric(5, 2), numeric(7, 3)),
            (numeric(5, 2), plain(Pg::NUMERIC)),
            (varchar(5), varchar(6)),
            (varchar(5), plain(Pg::TEXT)),
        ] {
            assert!(widens(narrow, wide) && !widens(wide, narrow), "{narrow} to {wide}");
        }
        assert!(!widens(numeric(5, 2), numeric(5, 3)));
        assert!(!widens(plain(Pg::INT4), plain(Pg::TEXT)));
    }
}
