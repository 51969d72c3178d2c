//! `ALTER TABLE`: dispatches its actions, and renames tables and drops constraints.
//!
//! A new constraint must hold for the existing rows. Nothing is dropped that a foreign key, a
//! capture instance or a capture filter still needs.

use std::sync::Arc;

use sillage_log::TableDef;
use sillage_proto::{
    Error, Reason, excerpt,
    name::{TableName, matches, quote},
    v1::{AlterTable, Index, alter_table::Action},
};
use sillage_storage::fault::{Fault, Result};

use super::{
    capture, columns,
    constraints::{self, has_part},
    define,
};
use crate::{
    evaluate::{
        checks::{check_name, unknown_object},
        rows::filters,
        txn::Txn,
    },
    state::Table,
};

const STATEMENT_BYTES: usize = 4096;

/// The action as SQL, for the actions that readers are told of by an event.
fn describe(table: &Table, action: &Action) -> String {
    let change = match action {
        Action::AddColumn(column) => {
            format!("ADD {} {}", quote(&column.name), column.column_type().sql_name())
        }
        Action::DropColumn(column) => format!("DROP COLUMN {}", quote(column)),
        Action::RenameColumn(rename) => {
            format!("RENAME COLUMN {} TO {}", quote(&rename.column), quote(&rename.name))
        }
        Action::RenameTo(name) => format!("RENAME TO {}", quote(name)),
        Action::AlterColumn(alter) => {
            let default = |sql: &str| {
                if sql.is_empty() { "DROP DEFAULT".into() } else { format!("SET DEFAULT {sql}") }
            };
            let not_null = |set| if set { "SET NOT NULL" } else { "DROP NOT NULL" }.into();
            let changes = [
                alter.r#type.map(|of| format!("TYPE {}", of.sql_name())),
                alter.not_null.map(not_null),
                alter.default_expression.as_deref().map(default),
            ];
            let clause = |change| format!("ALTER COLUMN {} {change}", quote(&alter.column));
            Vec::from_iter(changes.into_iter().flatten().map(clause)).join(", ")
        }
        _ => String::new(),
    };
    let text =
        format!("ALTER TABLE {}.{} {change}", quote(&table.def.schema), quote(&table.def.name));
    text[..text.floor_char_boundary(STATEMENT_BYTES)].into()
}

/// Whether what an action adds is there, or what it drops is not.
fn is_done(table: &Table, action: &Action) -> bool {
    match action {
        Action::AddColumn(column) => table.place(&column.name).is_ok(),
        Action::DropColumn(column) => table.place(column).is_err(),
        Action::AddPrimaryKey(_) => !table.def.primary_key.is_empty(),
        Action::AddUniqueIndex(index) => has_part(&table.def, &index.name),
        Action::AddIndex(index) => has_part(&table.def, &index.name),
        Action::AddCheck(check) => has_part(&table.def, &check.name),
        Action::AddForeignKey(key) => has_part(&table.def, &key.name),
        Action::DropConstraint(name) => !has_part(&table.def, name),
        Action::RenameColumn(_) | Action::AlterColumn(_) | Action::RenameTo(_) => false,
    }
}

pub fn run(txn: &mut Txn, old: &Arc<Table>, alter: AlterTable) -> Result<()> {
    let action =
        alter.action.ok_or_else(|| Error::invalid("no change of the table is named; set one"))?;
    if alter.statement.len() > STATEMENT_BYTES {
        return Err(Error::limit(STATEMENT_BYTES, "`statement` is over 4 KiB; shorten it").into());
    }
    if alter.lenient && is_done(old, &action) {
        return Ok(());
    }
    let statement =
        &if alter.statement.is_empty() { describe(old, &action) } else { alter.statement };
    let def = old.next_version();
    match action {
        Action::AddColumn(column) => columns::add(txn, old, column, statement)?,
        Action::DropColumn(column) => columns::remove(txn, old, old.place(&column)?, statement)?,
        Action::RenameColumn(rename) => columns::rename(txn, old, rename, statement)?,
        Action::AlterColumn(alter) => columns::alter(txn, old, alter, statement)?,
        Action::RenameTo(name) => rename_table(txn, old, name, statement)?,
        Action::AddPrimaryKey(key) => {
            let def =
                constraints::with_primary_key(def, Index { name: key.name, columns: key.columns })?;
            columns::verify_all(txn, &Table::new(def.clone()))?;
            define::rebuild(txn, old, def)?;
        }
        Action::AddUniqueIndex(index) => {
            let index = Index { name: index.name, columns: index.columns };
            let def = constraints::with_index(txn, def, index, false)?;
            define::fill_index(txn, def)?;
        }
        Action::AddIndex(index) => {
            let def = constraints::with_index(txn, def, index, true)?;
            define::fill_index(txn, def)?;
        }
        Action::AddForeignKey(key) => {
            let def = constraints::with_reference(txn, def, key)?;
            define::fill_index(txn, def)?;
        }
        Action::AddCheck(check) => {
            let def = constraints::with_check(def, check)?;
            let table = define::table(txn, def)?;
            columns::verify_all(txn, &table)?;
        }
        Action::DropConstraint(name) => drop_part(txn, old, &name)?,
    }
    check_filters(txn, old)
}

/// Checks that the capture filters which read a table still fit it.
fn check_filters(txn: &mut Txn, altered: &Table) -> Result<()> {
    let (database, id) = (txn.database()?, altered.def.id);
    for instance in
        database.filtered().iter().filter(|def| def.table == id || def.lookups.contains(&id))
    {
        let Some(table) = database.table_by_id(instance.table) else { continue };
        match filters::check(txn, table, instance) {
            Err(Fault::Refused(error)) if !error.is_retryable() => {
                let (table, name) = (altered.quoted(), excerpt(&instance.schema.instance));
                let message = format!(
                    "the capture filter of instance {name} needs {table} as it is; disable that instance first"
                );
                return Err(Error::new(Reason::InUse, message).into());
            }
            other => drop(other?),
        }
    }
    Ok(())
}

fn rename_table(txn: &mut Txn, old: &Table, name: String, statement: &str) -> Result<()> {
    let database = txn.database()?;
    define::lock_table_name(txn, &database, &old.name())?;
    check_name("table", &name)?;
    if !matches(&name, &old.def.name) {
        define::claim_name(txn, &database, &TableName::new(&old.def.schema, &name))?;
    }
    let table = define::table(txn, TableDef { name, ..old.next_version() })?;
    Ok(capture::announce(txn, &table, statement, |filter| Ok(filter.into()))?)
}

pub fn drop_part(txn: &mut Txn, old: &Arc<Table>, name: &str) -> Result<()> {
    if !has_part(&old.def, name) {
        let what = format!("constraint or index of {} named", old.quoted());
        return Err(unknown_object(&what, name).into());
    }
    let (database, mut def) = (txn.database()?, old.next_version());
    let is_primary = matches(name, &def.primary_key_name);
    let index = def.indexes.extract_if(.., |index| matches(&index.name, name)).next();
    def.checks.retain(|check| !matches(&check.name, name));
    for column in def.columns.iter_mut().filter(|column| matches(&column.default_name, name)) {
        (column.default_expression, column.default_name) = Default::default();
    }
    let refers = |child: &&Arc<Table>| {
        let is_it = |wanted: Option<_>| {
            if is_primary {
                wanted.is_none()
            } else {
                index.as_ref().is_some_and(|index| wanted == Some(index.id))
            }
        };
        child.references().any(|(_, reference)| reference.table == def.id && is_it(reference.index))
    };
    let child = database.children(def.id).iter().find(refers);
    let keyed = database.instances().find(|instance| {
        instance.table == def.id
            && !instance.key.is_empty()
            && matches(&instance.index, if is_primary { "" } else { name })
    });
    let needs = (child
        .map(|child| format!("a foreign key of {} refers to it; drop that", child.quoted())))
    .or(keyed.map(|def| {
        format!("it is the key of instance {}; disable that", excerpt(&def.schema.instance))
    }));
    if let Some(needs) = needs {
        let message = format!("{} cannot be dropped, as {needs} first", excerpt(name));
        return Err(Error::new(Reason::InUse, message).into());
    }
    if !is_primary {
        return define::table(txn, def).map(drop);
    }
    let def = TableDef { primary_key: Vec::new(), primary_key_name: String::new(), ..def };
    define::rebuild(txn, old, def).map(drop)
}
