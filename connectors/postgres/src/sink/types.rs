//! Maps types between PostgreSQL and Sillage.

use std::sync::Arc;

use sillage_proto::{
    Result,
    v1::{Column, TypeKind as T, Value},
};
use sillage_sink::{
    DataType,
    value::{Coverage, CustomType, Fitted, text, unqualified},
};

use super::Postgres;

/// The longest `varchar(n)`.
const VARCHAR_CHARS: u32 = 10 << 20;

/// The type `json`, which keeps text as it is and so holds the JSON of any origin, unlike `jsonb`.
struct Json;

impl CustomType for Json {
    fn coverage(&self, ours: &Column) -> Coverage {
        match ours.column_type().kind() {
            T::Json => Coverage::Full,
            _ => DataType::Foreign(vec!["postgres:json".into()]).coverage(ours),
        }
    }

    fn fit(&self, _: &Column, value: &Value) -> Fitted {
        Ok(text(value).into_owned().into())
    }
}

pub fn data_type(base: &str, modifier: i32, sized: &str, declared: &str) -> DataType {
    let size = u32::try_from(modifier.saturating_sub(4)).ok();
    let digits = u32::try_from(modifier).unwrap_or(6);
    match base {
        "boolean" => DataType::Bool,
        "smallint" => DataType::signed(16),
        "integer" => DataType::signed(32),
        "bigint" => DataType::signed(64),
        "real" => DataType::Float32,
        "double precision" => DataType::Float64,
        // A scale below zero, or above the precision, is none of ours.
        "numeric" if size.is_none_or(|size| size & 0xFFFF <= size >> 16) => DataType::Decimal {
            precision: size.map(|size| size >> 16),
            scale: size.map(|size| size & 0xFFFF),
        },
        "text" | "character varying" | "bpchar" => {
            DataType::Text { chars: size.map(u64::from), bytes: None, padded: base == "bpchar" }
        }
        "bytea" => DataType::Bytes { least: 0, most: u64::MAX },
        "date" => DataType::Date,
        "time without time zone" => DataType::Time(digits),
        "timestamp without time zone" => DataType::Timestamp(digits),
        "timestamp with time zone" => DataType::Instant(digits),
        "uuid" => DataType::Uuid,
        "money" => DataType::Decimal { precision: Some(19), scale: Some(2) },
        _ if sized == "text" => DataType::TEXT,
        _ if sized == "json" => DataType::Custom(Arc::new(Json)),
        // MySQL's TIME can be negative, or many days.
        _ if sized == "interval" => {
            let spans = (0..=6).map(|digits| format!("mysql:time({digits})"));
            let own = [sized, declared].map(|name| format!("postgres:{name}"));
            DataType::Foreign(own.into_iter().chain(spans).collect())
        }
        _ => DataType::Foreign([sized, declared].map(|name| format!("postgres:{name}")).into()),
    }
}

/// Guards against SQL injection: anyone who can create a table can set `source_type`, which goes
/// into DDL.
fn is_type_name(text: &str) -> bool {
    let is_plain = |part: &str| part.chars().all(|c| c.is_alphanumeric() || " _.,()[]".contains(c));
    text.matches('"').count().is_multiple_of(2)
        && text.replace(",-", ",").split('"').step_by(2).all(is_plain)
}

/// The type for one of our columns: the type that it was mirrored from if the target has that
/// type, and otherwise the closest to ours.
pub async fn type_for(target: &Postgres, column: &Column) -> Result<String> {
    let original = column.source_name().strip_prefix("postgres:");
    if let Some(own) = original.filter(|name| is_type_name(name)) {
        let sql = "SELECT 1 WHERE to_regtype($1) IS NOT NULL";
        if !target.query(sql, &[Some(own)]).await?.is_empty() {
            return Ok(own.into());
        }
        // An extension can be in another schema here.
        let bare = unqualified(column.source_name()).1;
        if bare != own && !target.query(sql, &[Some(bare)]).await?.is_empty() {
            return Ok(bare.into());
        }
    }
    let of = column.column_type();
    Ok(match (of.kind(), of.precision, of.max_length) {
        (T::Decimal, Some(all), _) => format!("numeric({all},{})", of.scale.unwrap_or(0)),
        (T::Text, _, Some(most @ ..=VARCHAR_CHARS)) => format!("varchar({most})"),
        (kind, ..) => match kind {
            T::Bool => "boolean",
            T::Int16 => "smallint",
            T::Int32 => "integer",
            T::Int64 => "bigint",
            T::Float64 => "double precision",
            T::Decimal => "numeric",
            T::Text | T::Unspecified => "text",
            T::Bytes => "bytea",
            T::Date => "date",
            T::Time if column.is_of_mysql() => "interval",
            T::Time => "time",
            T::Timestamp => "timestamp",
            T::TimestampTz => "timestamptz",
            T::Uuid => "uuid",
            T::Json => "json",
        }
        .into(),
    })
}

#[cfg(test)]
mod tests {
    use super::is_type_name;

    #[test]
    fn only_the_name_of_a_type_goes_into_ddl() {
        for name in ["numeric(10,-2)", "timestamp(3) with time zone[]", "shop.\"My; type\""] {
            assert!(is_type_name(name), "{name}");
        }
        for text in ["int --", "int; SELECT 1", "int /*", "\"open", "int DEFAULT 'x'"] {
            assert!(!is_type_name(text), "{text}");
        }
    }
}
