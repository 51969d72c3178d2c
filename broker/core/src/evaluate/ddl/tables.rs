//! Creates and drops tables. A table that a source creates is a mirror, and is hidden until its
//! first copy is done.

use sillage_log::{Action, TableDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::TableName,
    v1::{CreateTable, Index},
};

use super::{capture, columns, constraints, define};
use crate::{
    evaluate::{
        counters,
        txn::{Lock, Txn},
    },
    state::Table,
};

pub fn create(txn: &mut Txn, create: CreateTable) -> sillage_storage::fault::Result<()> {
    let (database, name) = (txn.database()?, create.table.parse::<TableName>()?);
    let mut def = TableDef {
        schema: define::claim_name(txn, &database, &name)?,
        database: database.id,
        name: name.table,
        version: 1,
        owner: txn.rights.user().id,
        source: txn.rights.source,
        hidden: txn.rights.source.is_some(),
        ..TableDef::default()
    };
    columns::append(&mut def, create.columns)?;
    def.id = counters::new_id(txn)?;
    if !create.primary_key.is_empty() {
        let key = Index { name: create.primary_key_name, columns: create.primary_key };
        def = constraints::with_primary_key(def, key)?;
    }
    for index in create.unique_indexes {
        let index = Index { name: index.name, columns: index.columns };
        def = constraints::with_index(txn, def, index, false)?;
    }
    for index in create.indexes {
        def = constraints::with_index(txn, def, index, true)?;
    }
    def = create.checks.into_iter().try_fold(def, constraints::with_check)?;
    for key in create.foreign_keys {
        def = constraints::with_reference(txn, def, key)?;
    }
    txn.lock(Lock::Table(def.id))?;
    let table = define::table(txn, def)?;
    counters::start(txn, &table);
    Ok(())
}

pub fn remove(txn: &mut Txn, table: &Table) -> Result<()> {
    let database = txn.database()?;
    define::lock_table_name(txn, &database, &table.name())?;
    let id = table.def.id;
    let child = database.children(id).iter().find(|child| child.def.id != id);
    let filter =
        database.filtered().iter().find(|def| def.table != id && def.lookups.contains(&id));
    let needs =
        (child.map(|child| format!("a foreign key of {}; drop that", child.quoted())))
            .or(filter.map(|def| {
                format!("the filter of instance {}; disable that", excerpt(&def.schema.instance))
            }));
    if let Some(needs) = needs {
        let message = format!("table {} is needed by {needs} first", table.quoted());
        return Err(Error::new(Reason::InUse, message));
    }
    capture::drop_instances(txn, |instance| instance.table == id)?;
    txn.draft.effect(Action::DropTable(id));
    Ok(())
}
