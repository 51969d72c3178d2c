//! Creates and alters a target's tables.

use rusqlite::{Connection, OptionalExtension};
use sillage_connector::{join, string_literal};
use sillage_proto::{
    name::quote,
    v1::{Column, TypeKind as T},
};
use sillage_sink::Alter;

use crate::affinity::Affinity;

/// The names of a row's id. A column can hide any of them.
pub const ROW_IDS: [&str; 3] = ["_rowid_", "rowid", "oid"];
/// How the names of the sync's own indexes start. The table's name follows.
pub const ROW_INDEX: &str = "sillage_rows_";
const KEY_INDEX: &str = "sillage_key_";

fn type_for(column: &Column) -> &'static str {
    match column.column_type().kind() {
        T::Bool | T::Int16 | T::Int32 | T::Int64 => "INTEGER",
        T::Float64 => "REAL",
        T::Bytes => "BLOB",
        _ => "TEXT",
    }
}

fn primary_key(key: &[String]) -> String {
    format!(", PRIMARY KEY ({}))", join(key, ", ", |name| quote(name)))
}

/// Only key columns are NOT NULL, as SQLite cannot lift that rule later.
pub fn create(table: &str, columns: &[Column], key: &[String]) -> String {
    let parts = join(columns, ", ", |column| {
        let rule = if key.contains(&column.name) { " NOT NULL" } else { "" };
        format!("{} {}{rule}", quote(&column.name), type_for(column))
    });
    let end = if key.is_empty() { ")".into() } else { primary_key(key) };
    format!("CREATE TABLE IF NOT EXISTS {} ({parts}{end}", quote(table))
}

/// The statements for a change, other than a fill or the loss of a key.
///
/// SQLite adds, drops and renames no column that is called as a row's id is. Such a column has another name
/// meanwhile, which is written straight into the table's definition.
pub fn alter(table: &str, alter: Alter<'_>) -> String {
    let names = match alter {
        Alter::Add(column, _) => vec![&*column.name],
        Alter::Rename(column, to) => vec![&*column.name, to],
        Alter::Retype { theirs, .. } | Alter::Drop(theirs) => vec![&*theirs.name],
        _ => Vec::new(),
    };
    let is_row_id = |name: &str| ROW_IDS.iter().any(|own| own.eq_ignore_ascii_case(name));
    let stand_in =
        |name: &str| quote(&format!("{}{name}", if is_row_id(name) { "__$" } else { "" }));
    let rewrite = |from: &str, to: &str| {
        format!(
            "; PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, '{from}', '{to}') \
             WHERE tbl_name = {}; PRAGMA writable_schema = RESET;",
            string_literal(table)
        )
    };
    let row_ids = names.into_iter().filter(|name| is_row_id(name));
    row_ids.fold(statements(table, alter, stand_in), |sql, name| {
        let (own, other) = (quote(name), stand_in(name));
        rewrite(&own, &other) + &sql + &rewrite(&other, &own)
    })
}

/// `column_name` quotes the name of a column that changes.
fn statements(table: &str, alter: Alter<'_>, column_name: impl Fn(&str) -> String) -> String {
    let name = quote(table);
    let (head, index) = (format!("ALTER TABLE {name}"), |kind| quote(&format!("{kind}{table}")));
    match alter {
        Alter::Add(column, _) => {
            format!("{head} ADD {} {}", column_name(&column.name), type_for(column))
        }
        Alter::Rename(column, to) => {
            format!("{head} RENAME {} TO {}", column_name(&column.name), column_name(to))
        }
        Alter::Retype { theirs: column, ours, .. }
            if Affinity::of(type_for(ours)) != Affinity::of(&column.declared) =>
        {
            let (own, to) = (column_name(&column.name), type_for(ours));
            format!(
                "{head} ADD \"__$new\" {to}; UPDATE {name} SET \"__$new\" = {own}; \
                 {head} DROP {own}; {head} RENAME \"__$new\" TO {own}"
            )
        }
        Alter::AllowNull(column) => format!("{head} ALTER {} DROP NOT NULL", quote(&column.name)),
        Alter::Drop(column) => format!("{head} DROP {}", column_name(&column.name)),
        Alter::AddKey(key) => {
            let names = join(key, ", ", |own| quote(&own.name));
            format!("CREATE UNIQUE INDEX {} ON {name} ({names})", index(KEY_INDEX))
        }
        Alter::IndexRows(layout) => {
            let names =
                join(&layout.columns, ", ", |own| format!("{} COLLATE BINARY", quote(&own.name)));
            format!("CREATE INDEX {} ON {name} ({names})", index(ROW_INDEX))
        }
        Alter::UnindexRows => format!("DROP INDEX IF EXISTS {}", index(ROW_INDEX)),
        Alter::DropTable => format!("DROP TABLE IF EXISTS {name}"),
        Alter::Retype { .. } | Alter::Fill(..) | Alter::DropKey(_) | Alter::LengthenKey(_) => {
            String::new()
        }
    }
}

/// The statements that take a key from a table. SQLite cannot drop a primary key, so the table is made
/// anew from its own definition, with its indexes and triggers. `None` unless that ends as [`create`]'s does.
pub fn drop_key(db: &Connection, table: &str, key: &[String]) -> rusqlite::Result<Option<String>> {
    let (name, index) = (quote(table), quote(&format!("{KEY_INDEX}{table}")));
    let names = |sql| {
        db.prepare(sql)?.query_map([table], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()
    };
    let primary = names("SELECT name FROM pragma_table_xinfo(?1) WHERE pk ORDER BY pk")?;
    if primary.len() != key.len() || primary.iter().any(|own| !key.contains(own)) {
        return Ok(Some(format!("DROP INDEX IF EXISTS {index}")));
    }
    let sql = "SELECT sql FROM sqlite_schema WHERE name = ?1";
    let created: String =
        db.query_row(sql, [table], |row| row.get(0)).optional()?.unwrap_or_default();
    let Some(columns) = created.strip_prefix(&format!("CREATE TABLE {name} ")) else {
        return Ok(None);
    };
    let Some(columns) = columns.strip_suffix(&primary_key(&primary)) else { return Ok(None) };
    let stored =
        join(names("SELECT name FROM pragma_table_xinfo(?1) WHERE hidden = 0")?, ", ", |own| {
            quote(&own)
        });
    let others = names(
        "SELECT sql FROM sqlite_schema WHERE tbl_name = ?1 AND type <> 'table' AND sql IS NOT NULL",
    )?;
    Ok(Some(format!(
        "CREATE TABLE \"__$new\" {columns}); INSERT INTO \"__$new\" ({stored}) SELECT {stored} FROM {name}; \
         DROP TABLE {name}; PRAGMA legacy_alter_table = ON; ALTER TABLE \"__$new\" RENAME TO {name}; \
         PRAGMA legacy_alter_table = OFF; {}",
        others.join(";\n")
    )))
}
