//! Creates and alters a target's tables.

use rusqlite::{Connection, OptionalExtension};
use sillage_connector::{join, string_literal};
use sillage_proto::{
    name::quote,
    v1::{Column, TypeKind as T},
};
use sillage_sink::{Alter, ColumnDef};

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

fn is_row_id(name: &str) -> bool {
    ROW_IDS.iter().any(|own| own.eq_ignore_ascii_case(name))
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

/// The statements for a change, other than a fill, a retype or the loss of a key.
///
/// SQLite adds, drops and renames no column that is called as a row's id is. Such a column has another name
/// meanwhile, which is written straight into the table's definition.
pub fn alter(table: &str, alter: Alter<'_>) -> String {
    let names = match alter {
        Alter::Add(column, _) => vec![&*column.name],
        Alter::Rename(column, to) => vec![&*column.name, to],
        Alter::Drop(theirs) => vec![&*theirs.name],
        _ => Vec::new(),
    };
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

/// Gives a column the affinity for `ours`, in the table's definition itself, so that it keeps its default, its
/// constraints and its indexes. False if its type is not found there, or is that of the rows' ids.
pub fn retype(
    db: &Connection,
    table: &str,
    theirs: &ColumnDef,
    ours: &Column,
) -> rusqlite::Result<bool> {
    let (name, own, to) = (quote(table), quote(&theirs.name), type_for(ours));
    let is_key = "SELECT 1 FROM pragma_table_xinfo(?1) WHERE name = ?2 AND pk";
    if Affinity::of(to) == Affinity::of(&theirs.declared) {
        return Ok(true);
    } else if db.prepare(is_key)?.exists([table, &theirs.name])? {
        return Ok(false);
    } else if !is_row_id(&theirs.name) {
        // This puts the name in quotes.
        db.execute_batch(&format!("ALTER TABLE {name} RENAME {own} TO {own}"))?;
    }
    let row = "type = 'table' AND name = ?1 COLLATE NOCASE";
    let sql: String =
        db.query_row(&format!("SELECT sql FROM sqlite_schema WHERE {row}"), [table], |row| {
            row.get(0)
        })?;
    let edit = |(at, _)| {
        let (head, rest) = sql.split_at(at + own.len());
        let (declared, rest) = rest.trim_start().split_at_checked(theirs.declared.len())?;
        let is_it = head[..at].trim_end().ends_with(['(', ','])
            && declared.eq_ignore_ascii_case(&theirs.declared);
        is_it.then(|| format!("{head} {to}{}{rest}", if declared.is_empty() { " " } else { "" }))
    };
    let Some(edited) = sql.match_indices(&own).find_map(edit) else { return Ok(false) };
    let version: i64 = db.query_row("PRAGMA schema_version", [], |row| row.get(0))?;
    db.execute_batch("PRAGMA writable_schema = ON")?;
    db.execute(&format!("UPDATE sqlite_schema SET sql = ?2 WHERE {row}"), [table, &edited])?;
    db.execute_batch(&format!(
        "PRAGMA schema_version = {}; PRAGMA writable_schema = RESET; UPDATE {name} SET {own} = {own}",
        version + 1
    ))?;
    Ok(true)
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
