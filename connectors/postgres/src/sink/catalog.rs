//! Maps types between PostgreSQL and Sillage, and reads a target table's definition from the
//! catalog.

use std::sync::Arc;

use sillage_connector::problem;
use sillage_proto::{
    Result,
    name::quote,
    v1::{Column, TypeKind as T, Value},
};
use sillage_sink::{
    ColumnDef, DataType, Reference, TableDef, TableRef,
    value::{Coverage, CustomType, Fitted, text},
};

use super::{Postgres, table};
use crate::connection::get;

/// The longest `varchar(n)`.
const VARCHAR_CHARS: u32 = 10 << 20;

/// A table's columns. A domain is described by its base type, and an enum as text.
const COLUMNS: &str = "
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), format_type(b.oid, -1),
        modifier, a.attnotnull,
        a.atthasdef OR a.attidentity <> '', a.attgenerated <> '', a.attidentity = 'a',
        NOT coalesce(c.collisdeterministic, true),
        CASE WHEN b.typtype = 'e' THEN 'text' ELSE format_type(b.oid, modifier) END
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type b ON b.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
    LEFT JOIN pg_collation c ON c.oid = a.attcollation,
    LATERAL (SELECT CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE a.atttypmod END) m(modifier)
    WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

/// For each unique or exclusion index: whether it can serve as a key, and the columns that it
/// depends on. An index with an expression or a predicate can depend on any column.
const INDEXES: &str = "
    SELECT i.indisunique AND i.indisvalid AND i.indexprs IS NULL AND i.indpred IS NULL,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = i.indrelid AND attnum > 0
            AND (attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                OR i.indexprs IS NOT NULL OR i.indpred IS NOT NULL))
    FROM pg_index i WHERE i.indrelid = to_regclass($1) AND (i.indisunique OR i.indisexclusion)";

/// For each foreign key from or to the table: whether it is from the table, the other table, the
/// referring columns, and whether it is NO ACTION.
const REFERENCES: &str = "
    SELECT side.is_own, n.nspname::text, r.relname::text, ARRAY(SELECT attname::text
        FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)),
        k.confdeltype = 'a' AND k.confupdtype = 'a'
    FROM pg_constraint k, LATERAL (VALUES (true, k.conrelid, k.confrelid),
        (false, k.confrelid, k.conrelid)) side(is_own, here, there)
    JOIN pg_class r ON r.oid = side.there JOIN pg_namespace n ON n.oid = r.relnamespace
    WHERE k.contype = 'f' AND side.here = to_regclass($1)";

const TRIGGERS: &str = "
    SELECT tgname::text FROM pg_trigger
    WHERE tgrelid = to_regclass($1) AND NOT tgisinternal AND tgenabled::text IN ('A', $2)";

const DENIED: &str = "
    SELECT quote_ident(current_user) FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) needed
    WHERE NOT has_table_privilege(to_regclass($1), needed) LIMIT 1";

/// The type `json`, which keeps text as it is and so holds the JSON of any origin, unlike `jsonb`.
struct Json;

impl CustomType for Json {
    fn coverage(&self, ours: &Column) -> Coverage {
        match ours.column_type().kind() {
            T::Json => Coverage::Full,
            _ => DataType::Foreign("postgres:json".into()).coverage(ours),
        }
    }

    fn fit(&self, _: &Column, value: &Value) -> Fitted {
        Ok(text(value).into_owned().into())
    }
}

fn data_type(base: &str, modifier: i32, sized: &str) -> DataType {
    let size = u32::try_from(modifier.saturating_sub(4)).ok();
    let digits = u32::try_from(modifier).unwrap_or(6);
    match base {
        "boolean" => DataType::Bool,
        "smallint" => DataType::signed(16),
        "integer" => DataType::signed(32),
        "bigint" => DataType::signed(64),
        "real" => DataType::Float32("postgres:real"),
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
        _ => DataType::Foreign(format!("postgres:{sized}")),
    }
}

/// Guards against SQL injection: anyone who can create a table can set `source_type`, which goes
/// into DDL.
fn is_type_name(text: &str) -> bool {
    let is_plain = |part: &str| part.chars().all(|c| c.is_alphanumeric() || " _.,()[]".contains(c));
    text.matches('"').count().is_multiple_of(2)
        && text.replace(",-", ",").split('"').step_by(2).all(is_plain)
}

impl Postgres {
    /// The type for one of our columns: the type that it was mirrored from if the target has that
    /// type, and otherwise the closest to ours.
    pub(super) async fn type_for(&self, column: &Column) -> Result<String> {
        let original = column.source_name().strip_prefix("postgres:");
        if let Some(own) = original.filter(|name| is_type_name(name)) {
            let sql = "SELECT 1 WHERE to_regtype($1) IS NOT NULL";
            if !self.query(sql, &[Some(own)]).await?.is_empty() {
                return Ok(own.into());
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
                T::Time => "time",
                T::Timestamp => "timestamp",
                T::TimestampTz => "timestamptz",
                T::Uuid => "uuid",
                T::Json => "json",
            }
            .into(),
        })
    }

    pub(super) async fn table_def(&self, name: &TableRef) -> Result<Option<TableDef>> {
        let quoted = table(name);
        if !self.exists(&quoted).await? {
            return Ok(None);
        }
        let of = [Some(&*quoted)];
        let mut def = TableDef { allows_exchange: true, ..TableDef::default() };
        for row in &self.query(COLUMNS, &of).await? {
            let (own, declared, cast): (String, String, String) =
                (get(row, 0)?, get(row, 1)?, get(row, 2)?);
            let collation_fix = get::<bool>(row, 8)?.then(|| {
                format!("ALTER TABLE {quoted} ALTER {} TYPE {declared} COLLATE \"C\";", quote(&own))
            });
            let data_type = data_type(&cast, get(row, 3)?, get(row, 9)?);
            def.columns.push(ColumnDef {
                cast,
                has_default: get(row, 5)?,
                is_generated: get(row, 6)?,
                is_fixed: get(row, 7)?,
                collation_fix,
                ..ColumnDef::new(own, data_type, declared, get(row, 4)?)
            });
        }
        for row in &self.query(INDEXES, &of).await? {
            let columns: Vec<String> = get(row, 1)?;
            def.unique.extend(columns.clone());
            def.keys.extend(get::<bool>(row, 0)?.then_some(columns));
        }
        for row in &self.query(REFERENCES, &of).await? {
            let other = TableRef { schema: get(row, 1)?, table: get(row, 2)? };
            match (get(row, 0)?, self.is_replica) {
                (true, true) => {}
                (true, false) => {
                    def.references.push(Reference { parent: other, columns: get(row, 3)? })
                }
                (false, true) => def.unguarded_children.push(other),
                (false, false) => {
                    def.is_referenced = true;
                    def.allows_exchange &= get::<bool>(row, 4)?;
                }
            }
        }
        let firing = Some(if self.is_replica { "R" } else { "O" });
        for row in &self.query(TRIGGERS, &[of[0], firing]).await? {
            def.triggers.push(get(row, 0)?);
        }
        for row in &self.query(DENIED, &of).await? {
            let fix = format!("GRANT ALL ON {quoted} TO {};", get::<&str>(row, 0)?);
            def.problems.push(problem(format!("the user cannot read and write {name}"), fix));
        }
        Ok(Some(def))
    }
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
