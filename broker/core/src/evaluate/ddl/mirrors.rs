//! The alterations of a mirror that store all its rows anew, in bounded memory: a change of its key
//! and, if it has no key, of its columns.
//!
//! Such an operation runs twice. First it queues a sweep that lifts every row out of the table. Then
//! it alters the empty table, and queues a sweep that puts the rows back. Neither is captured, but
//! for the rows that a new key has no place for, which are deleted.

use std::sync::Arc;

use sillage_log::TableDef;
use sillage_proto::{
    name::quote,
    v1::{AlterTable, Index, alter_table::Action, operation::Kind},
};
use sillage_storage::fault::Result;

use super::{alter, capture, constraints, define};
use crate::{
    evaluate::txn::{Sweep, Txn, Work},
    state::Table,
};

/// Alters a mirror. Returns the operation if it must run again.
pub fn alter(txn: &mut Txn, old: &Arc<Table>, alter: AlterTable) -> Result<Option<Kind>> {
    let old = &match &alter.action {
        Some(Action::DropColumn(column)) => unlink(txn, old, column)?,
        Some(Action::AlterColumn(own)) if own.r#type.is_some() => unlink(txn, old, &own.column)?,
        _ => old.clone(),
    };
    let rekeyed = match &alter.action {
        Some(Action::AddPrimaryKey(key)) => Some(with_key(old, &key.columns)?),
        Some(Action::AddColumn(_) | Action::DropColumn(_)) if old.def.primary_key.is_empty() => {
            None
        }
        _ => return alter::run(txn, old, alter).map(|()| None),
    };
    if !std::mem::take(&mut txn.draft.has_lifted) {
        let into = rekeyed.filter(|def| !def.primary_key.is_empty()).map(Table::new).map(Arc::new);
        txn.draft.sweeps.push_back(Sweep::new(old.clone(), Work::Lift(into)));
        txn.draft.has_lifted = true;
        return Ok(Some(Kind::AlterTable(alter)));
    }
    match rekeyed {
        Some(def) => {
            let table = define::table(txn, def)?;
            capture::announce(txn, &table, &describe(&table), |filter| Ok(filter.into()))?;
        }
        None => alter::run(txn, old, alter)?,
    }
    let table = txn.database()?.table(&old.name().to_string())?.clone();
    txn.draft.sweeps.push_back(Sweep::new(table, Work::Settle(old.def.version)));
    Ok(None)
}

/// Drops the link indexes that have a column. The next cascade makes them anew.
fn unlink(txn: &mut Txn, old: &Arc<Table>, column: &str) -> Result<Arc<Table>> {
    let (mut def, place) = (old.next_version(), old.place(column)? as u32);
    def.indexes.retain(|index| !index.columns.contains(&place));
    if def.indexes == old.def.indexes { Ok(old.clone()) } else { define::table(txn, def) }
}

fn with_key(old: &Table, columns: &[String]) -> Result<TableDef> {
    let (primary_key, primary_key_name) = Default::default();
    let keyless = TableDef { primary_key, primary_key_name, ..old.next_version() };
    if columns.is_empty() {
        return Ok(keyless);
    }
    let key = Index { name: String::new(), columns: columns.into() };
    Ok(constraints::with_primary_key(keyless, key)?)
}

fn describe(table: &Table) -> String {
    let key = Vec::from_iter(table.names(&table.def.primary_key).iter().map(|name| quote(name)));
    let change = match key.is_empty() {
        true => "DROP PRIMARY KEY".into(),
        false => format!("ADD PRIMARY KEY ({})", key.join(", ")),
    };
    format!("ALTER TABLE {}.{} {change}", quote(&table.def.schema), quote(&table.def.name))
}
