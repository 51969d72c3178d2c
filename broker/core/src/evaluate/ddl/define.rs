//! Steps that the other DDL modules share: claiming a name, storing a table definition, and
//! rebuilding rows or an index under it.

use std::sync::Arc;

use sillage_log::{Action, TableDef};
use sillage_proto::{
    Error,
    name::{self, TableName},
};
use sillage_storage::fault::Result;

use crate::{
    evaluate::{
        checks::{check_name, taken, unknown_schema},
        rows::{
            defaults,
            writes::{self, TableWrites},
        },
        txn::{Lock, Sweep, Txn, Work},
    },
    state::{Database, Table, keys},
};

/// Stores every row anew under another definition. Nothing is captured.
pub fn rebuild(txn: &mut Txn, old: &Arc<Table>, def: TableDef) -> Result<Arc<Table>> {
    let rows = writes::all_rows(txn, old, 2)?;
    let images: Vec<_> = rows
        .iter()
        .map(|found| keys::Stored { version: old.def.version, ..found.stored.clone() })
        .collect();
    let mut batch = TableWrites { hidden: true, ..writes::open(txn, old, [false; 3])? };
    rows.into_iter().try_for_each(|found| writes::remove_row(txn, &mut batch, found))?;
    let table = table(txn, def)?;
    let mut batch = TableWrites { hidden: true, ..writes::open(txn, &table, [false; 3])? };
    for stored in images {
        writes::add_row(txn, &mut batch, &keys::decode(&table.upgrade(stored).body)?)?;
    }
    Ok(table)
}

/// Defines a table whose last index is new. A sweep then enters its rows there.
pub fn fill_index(txn: &mut Txn, def: TableDef) -> Result<()> {
    let table = table(txn, def)?;
    let index = table.def.indexes.last().map(|index| index.id);
    txn.draft.sweeps.extend(index.map(|index| Sweep::new(table, Work::Index(index))));
    Ok(())
}

pub fn lock_table_name(txn: &mut Txn, database: &Database, name: &TableName) -> Result<(), Error> {
    txn.share(Lock::SchemaName(database.id, name::fold(&name.schema)))?;
    txn.lock(Lock::TableName(database.id, name::fold(&name.schema), name::fold(&name.table)))
}

/// Checks that a table or a view can get this name, and gives its schema's own spelling.
pub fn claim_name(txn: &mut Txn, database: &Database, name: &TableName) -> Result<String, Error> {
    check_name("table", &name.table)?;
    lock_table_name(txn, database, name)?;
    let used =
        database.find_table(name).map(|_| "table").or(database.find_view(name).map(|_| "view"));
    used.map_or(Ok(()), |what| Err(taken(what, &name.to_string())))?;
    let schema = database.schemas.get(&name::fold(&name.schema));
    schema.cloned().ok_or_else(|| unknown_schema(database, &name.schema))
}

/// Puts a definition in the catalog, once the SQL in it is found to fit.
pub fn table(txn: &mut Txn, def: TableDef) -> Result<Arc<Table>> {
    let name = TableName::new(&def.schema, &def.name).to_string();
    txn.draft.effect(Action::DefineTable(Box::new(def)));
    let table = txn.database()?.table(&name)?.clone();
    (0..table.def.columns.len())
        .try_for_each(|place| defaults::default_of(txn, &table, place).map(drop))?;
    defaults::checks_of(txn, &table).map(|_| table)
}
