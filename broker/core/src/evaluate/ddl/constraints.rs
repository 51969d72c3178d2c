//! Adds keys, indexes and constraints to a table definition, for `CREATE TABLE` and `ALTER TABLE`
//! alike.
//!
//! All of these are a table's *parts*, and share one namespace within it. Existing rows are not
//! checked here.

use std::collections::BTreeSet;

use sillage_log::{IndexDef, Reference, TableDef};
use sillage_proto::{
    Error, Result, excerpt, limits,
    name::{TableName, matches},
    v1::{CheckConstraint, ForeignKey, Index, ReferentialAction, TypeKind},
};
use sillage_sql::error::misuse;

use super::columns::sort_alike;
use crate::{
    evaluate::{
        checks::{check_name, check_stored, taken},
        counters,
        txn::{Lock, Txn},
    },
    state::Table,
};

/// Whether a key, an index or a constraint has this name.
pub fn has_part(def: &TableDef, name: &str) -> bool {
    let names = def.indexes.iter().map(|index| &index.name);
    let names = names.chain(def.checks.iter().map(|check| &check.name));
    let names = names.chain(def.columns.iter().map(|column| &column.default_name));
    !name.is_empty() && names.chain([&def.primary_key_name]).any(|other| matches(other, name))
}

/// Checks a name or, for none, makes one as PostgreSQL would.
fn name_part(def: &TableDef, given: String, columns: &[String], ending: &str) -> Result<String> {
    if given.is_empty() {
        let stem = [std::slice::from_ref(&def.name), columns].concat().join("_");
        let stem: String = stem.chars().take(limits::NAME_CHARS - 10).collect();
        let mut names = (0..).map(|n| {
            format!("{stem}_{ending}{}", if n > 0 { n.to_string() } else { String::new() })
        });
        return Ok(names.find(|name| !has_part(def, name)).unwrap_or_default());
    }
    let what = if matches!(ending, "key" | "idx" | "pkey") { "index" } else { "constraint" };
    check_name(what, &given)?;
    if has_part(def, &given) { Err(taken(what, &given)) } else { Ok(given) }
}

pub fn key_places(table: &Table, columns: &[String]) -> Result<Vec<u32>> {
    let places = table.places(columns)?;
    let mut columns = places.iter().map(|&place| &table.def.columns[place as usize]);
    match columns.find(|column| column.column_type().kind() == TypeKind::Json) {
        Some(json) => Err(Error::invalid(format!(
            "column {} is JSON, which cannot be part of a key; make it text",
            excerpt(&json.name)
        ))),
        None if places.is_empty() => {
            Err(Error::invalid("a key or an index has no columns; give it at least one"))
        }
        None => Ok(places),
    }
}

pub fn with_primary_key(def: TableDef, key: Index) -> Result<TableDef> {
    let table = Table::new(def);
    if !table.def.primary_key.is_empty() {
        let message = format!("table {} has a primary key; drop that first", table.quoted());
        return Err(misuse("42P16", message));
    }
    let (primary_key, primary_key_name) =
        (key_places(&table, &key.columns)?, name_part(&table.def, key.name, &[], "pkey")?);
    let mut def = TableDef { primary_key, primary_key_name, ..table.def };
    def.primary_key.iter().for_each(|&place| def.columns[place as usize].not_null = true);
    Ok(def)
}

fn push_index(txn: &mut Txn, mut def: TableDef, index: IndexDef) -> Result<TableDef> {
    if def.indexes.len() >= limits::INDEXES {
        let message = "a table has up to 64 indexes and foreign keys; leave some out";
        return Err(Error::limit(limits::INDEXES, message));
    }
    def.indexes.push(IndexDef { id: counters::new_id(txn)?, ..index });
    Ok(def)
}

pub fn with_index(txn: &mut Txn, def: TableDef, index: Index, shared: bool) -> Result<TableDef> {
    let table = Table::new(def);
    let columns = key_places(&table, &index.columns)?;
    let ending = if shared { "idx" } else { "key" };
    let name = name_part(&table.def, index.name, &table.names(&columns), ending)?;
    push_index(txn, table.def, IndexDef { name, columns, shared, ..IndexDef::default() })
}

pub fn with_check(mut def: TableDef, check: CheckConstraint) -> Result<TableDef> {
    check_stored("check constraint", &check.condition)?;
    if def.checks.len() >= limits::INDEXES {
        let message = "a table has up to 64 check constraints; join some";
        return Err(Error::limit(limits::INDEXES, message));
    }
    def.checks.push(CheckConstraint { name: name_part(&def, check.name, &[], "check")?, ..check });
    Ok(def)
}

pub fn with_reference(txn: &mut Txn, def: TableDef, key: ForeignKey) -> Result<TableDef> {
    let (table, database) = (Table::new(def), txn.database()?);
    let wanted: TableName = key.parent_table.parse()?;
    let is_own = matches(&wanted.to_string(), &table.name().to_string());
    let parent = if is_own { &table } else { database.table(&key.parent_table)? };
    txn.lock(Lock::Table(parent.def.id))?;
    let own = key_places(&table, &key.columns)?;
    let theirs = if key.parent_columns.is_empty() {
        parent.def.primary_key.clone()
    } else {
        parent.places(&key.parent_columns)?
    };
    let is_it = |index: &Option<&IndexDef>| {
        BTreeSet::from_iter(parent.key_places(*index)) == theirs.iter().collect()
    };
    let found = [None].into_iter().chain(parent.unique_indexes().map(Some)).find(is_it);
    let index = found.filter(|_| theirs.len() == own.len()).ok_or_else(|| {
        let message = format!("a foreign key names no key of {}; give it the columns of its primary key or of a unique index", parent.quoted());
        misuse("42830", message)
    })?;
    let mut columns = Vec::new();
    for place in parent.key_places(index) {
        let mine = own[theirs.iter().position(|other| other == place).unwrap_or_default()];
        let a = table.def.columns[mine as usize].column_type();
        let b = parent.def.columns[*place as usize].column_type();
        if !sort_alike(a.kind(), b.kind()) {
            let message =
                format!("a foreign key of {a} refers to a key of {b}; give them one type");
            return Err(misuse("42804", message));
        }
        columns.push(mine);
    }
    let is_unknown = |action: i32| ReferentialAction::try_from(action).is_err();
    if is_unknown(key.on_delete) || is_unknown(key.on_update) {
        return Err(Error::invalid(
            "a foreign key has an action that this release does not know; choose another",
        ));
    }
    let reference = Reference {
        table: parent.def.id,
        index: index.map(|index| index.id),
        on_delete: key.on_delete,
        on_update: key.on_update,
    };
    let name = name_part(&table.def, key.name, &table.names(&own), "fkey")?;
    let index = IndexDef { name, columns, shared: true, ..IndexDef::default() };
    push_index(txn, table.def, IndexDef { reference: Some(reference), ..index })
}
