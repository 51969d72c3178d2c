//! Creates and alters a target's tables.
//!
//! A statement that waits for its lock keeps every later reader of the table waiting too. So each gives
//! up after a moment, and is tried again.

use std::time::Duration;

use sillage_connector::{join, problem};
use sillage_proto::{
    Result, excerpt,
    name::quote,
    v1::{Column, TypeKind as T, job_report::Problem},
};
use sillage_sink::{Alter, ColumnDef, DataType, Layout, TableRef, refused, value::unqualified};

use super::{Postgres, arrays::text, is_about_a_row, table, types::type_for};
use crate::connection::get;

const LOCK_WAIT: &str = "500ms";
const LOCK_PAUSE: Duration = Duration::from_millis(500);
/// How the names of the indexes of [`Alter::IndexRows`] start.
pub const ROW_INDEX: &str = "sillage_rows_";

const PRIMARY_KEY: &str = "
SELECT conname::text, ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY(conkey))
FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype = 'p'";

const DEFAULT: &str = "
SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
WHERE adrelid = to_regclass($1) AND attname = $2";

const ROW_INDEXES: &str = "
SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class c ON c.oid = indexrelid
WHERE indrelid = to_regclass($1) AND starts_with(relname, $2)";

const MAY_CREATE: &str = "
SELECT quote_ident(current_user), current_database()::text, n.oid IS NOT NULL FROM (SELECT) one
    LEFT JOIN pg_namespace n ON nspname = $1
WHERE NOT coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE'))";

/// How many columns a row's hash has at most, as the definition of an index must fit a page.
const HASHED_COLUMNS: usize = 32;

/// SQL for a hash of a row, whose values are given by `value`.
pub fn row_hash(layout: &Layout, value: impl Fn(usize) -> String) -> String {
    let part = |(at, column): (usize, &ColumnDef)| match column.data_type {
        DataType::Custom(_) => Some(format!("{}::text", value(at))),
        _ => column.is_indexable.then(|| value(at)),
    };
    let parts = layout.columns.iter().enumerate().filter_map(part).take(HASHED_COLUMNS);
    format!("hash_record(ROW({}))", join(parts, ", ", String::from))
}

pub async fn rehearse(
    target: &Postgres,
    name: &TableRef,
    columns: &[Column],
) -> Result<(Vec<Problem>, Vec<Problem>)> {
    let (mut problems, mut warnings) = (Vec::new(), Vec::new());
    for row in target.query(MAY_CREATE, &[Some(&name.schema)]).await? {
        let place = match get(&row, 2)? {
            true => format!("SCHEMA {}", quote(&name.schema)),
            false => format!("DATABASE {}", quote(get(&row, 1)?)),
        };
        let fix = format!("GRANT CREATE ON {place} TO {};", get::<&str>(&row, 0)?);
        problems.push(problem(format!("the user cannot create {name}"), fix));
    }
    for column in columns.iter().filter(|own| own.source_type.starts_with("postgres:")) {
        let original = unqualified(column.source_name()).1;
        let made = type_for(target, column).await?;
        if made == "text" && original != "text" {
            warnings.push(problem(
                format!(
                    "column {} of {name} will be text, as the target lacks the type {original}",
                    excerpt(&column.name)
                ),
                "create that type, or its extension, on the user's search path first",
            ));
        }
    }
    Ok((problems, warnings))
}

pub async fn create(
    target: &Postgres,
    name: &TableRef,
    columns: &[Column],
    key: &[String],
) -> Result<()> {
    let mut parts = Vec::new();
    for column in columns {
        let rule = if column.not_null { " NOT NULL" } else { "" };
        parts.push(format!("{} {}{rule}", quote(&column.name), type_for(target, column).await?));
    }
    if !key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", join(key, ", ", |name| quote(name))));
    }
    let schema = "SELECT 1 FROM pg_namespace WHERE nspname = $1";
    if target.query(schema, &[Some(&name.schema)]).await?.is_empty() {
        target.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(&name.schema))).await?;
    }
    target.run(&format!("CREATE TABLE IF NOT EXISTS {} ({})", table(name), parts.join(", "))).await
}

pub async fn alter(target: &Postgres, name: &TableRef, alter: Alter<'_>) -> Result<()> {
    let (only, name) = (target.only(name), table(name));
    let primary_key = async || -> Result<Option<(String, Vec<String>)>> {
        let found = target.query(PRIMARY_KEY, &[Some(&name)]).await?.pop();
        found.map(|row| Ok((get(&row, 0)?, get(&row, 1)?))).transpose()
    };
    let statement = match alter {
        Alter::Add(column, _) => {
            format!(
                "ALTER TABLE {name} ADD {} {}",
                quote(&column.name),
                type_for(target, column).await?
            )
        }
        Alter::Fill(column, value) => {
            let sql = format!("UPDATE {only} SET {} = $1::{}", quote(&column.name), column.cast);
            return target.query(&sql, &[text(value).as_deref()]).await.map(drop);
        }
        Alter::Rename(column, to) => {
            format!("ALTER TABLE {name} RENAME {} TO {}", quote(&column.name), quote(to))
        }
        Alter::Retype { theirs: column, ours, .. } => {
            let (own, to) = (quote(&column.name), type_for(target, ours).await?);
            // Any type is read from text, but text would lose a rounding or the padding.
            let numbers = [T::Int16, T::Int32, T::Int64, T::Decimal, T::Float64];
            let is_direct = match column.data_type {
                DataType::Decimal { .. } | DataType::Float32 | DataType::Float64 => {
                    numbers.contains(&ours.column_type().kind())
                        && ![&*column.cast, &to].contains(&"money")
                }
                DataType::Text { padded, .. } => padded && to == "bpchar",
                _ => false,
            };
            let by = if is_direct { "" } else { "::text" };
            let retype = format!("ALTER {own} TYPE {to} USING {own}{by}::{to}");
            // A trigger's function would keep its plans for the old type.
            target.run("DISCARD PLANS").await?;
            match run(target, &format!("ALTER TABLE {name} {retype}")).await {
                // Only its default has no cast of its own accord.
                Err(error) if error.sqlstate() == "42804" => {
                    let found = target.query(DEFAULT, &[Some(&name), Some(&column.name)]).await?;
                    let default = get::<&str>(found.first().ok_or(error)?, 0)?;
                    let set = format!("ALTER {own} SET DEFAULT ({default}){by}::{to}");
                    format!("ALTER TABLE {name} ALTER {own} DROP DEFAULT, {retype}, {set}")
                }
                retyped => return retyped,
            }
        }
        Alter::AllowNull(column) => {
            format!("ALTER TABLE {name} ALTER {} DROP NOT NULL", quote(&column.name))
        }
        Alter::Drop(column) => format!("ALTER TABLE {only} DROP {}", quote(&column.name)),
        Alter::DropKey(columns) => match primary_key().await? {
            Some((key, own))
                if own.len() == columns.len() && own.iter().all(|it| columns.contains(it)) =>
            {
                format!("ALTER TABLE {name} DROP CONSTRAINT {}", quote(&key))
            }
            _ => return Ok(()),
        },
        Alter::AddKey(columns) => {
            let kind = if primary_key().await?.is_some() { "UNIQUE" } else { "PRIMARY KEY" };
            format!(
                "ALTER TABLE {name} ADD {kind} ({})",
                join(columns, ", ", |own| quote(&own.name))
            )
        }
        Alter::LengthenKey(_) => return Ok(()),
        Alter::IndexRows(layout) => {
            let hash = row_hash(layout, |at| quote(&layout.columns[at].name));
            let id = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
            format!("CREATE INDEX IF NOT EXISTS {ROW_INDEX}{id:016x} ON {name} (({hash}))")
        }
        Alter::UnindexRows => {
            match target.query(ROW_INDEXES, &[Some(&name), Some(ROW_INDEX)]).await?.pop() {
                Some(row) => format!("DROP INDEX {}", get::<&str>(&row, 0)?),
                None => return Ok(()),
            }
        }
        Alter::DropTable => format!("DROP TABLE IF EXISTS {name}"),
    };
    run(target, &statement).await
}

async fn run(target: &Postgres, statement: &str) -> Result<()> {
    let (begin, keep, undo) = match target.is_open {
        // A table with checks still pending cannot be altered.
        true => (
            "SAVEPOINT ddl; SET CONSTRAINTS ALL IMMEDIATE",
            "SET LOCAL lock_timeout = 0; SET CONSTRAINTS ALL DEFERRED; RELEASE ddl",
            "ROLLBACK TO ddl; RELEASE ddl",
        ),
        false => ("BEGIN", "COMMIT", "ROLLBACK"),
    };
    loop {
        let sql = format!("{begin}; SET LOCAL lock_timeout = '{LOCK_WAIT}'; {statement}; {keep}");
        let Err(error) = target.run(&sql).await else { return Ok(()) };
        if target.run(undo).await.is_err() || error.sqlstate() != "55P03" {
            return Err(if is_about_a_row(&error) { refused(error.message) } else { error });
        }
        tokio::time::sleep(LOCK_PAUSE).await;
    }
}
