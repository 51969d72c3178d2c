//! Creates and drops schemas.

use sillage_log::{Action, SchemaDef};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1::{CreateSchema, DropSchema},
};

use crate::evaluate::{
    access::principals,
    checks::{check_name, taken, unknown_schema},
    txn::{Lock, Txn},
};

pub fn create(txn: &mut Txn, create: &CreateSchema) -> Result<()> {
    check_name("schema", &create.name)?;
    let (database, folded) = (txn.database()?, name::fold(&create.name));
    if name::RESERVED_SCHEMAS.contains(&folded.as_str()) {
        return Err(Error::invalid(format!(
            "the schema name {folded:?} is reserved; choose another"
        )));
    }
    let (exists, lock) =
        (database.schemas.contains_key(&folded), Lock::SchemaName(database.id, folded));
    // Two imports may both bring a schema, as the effect does nothing the second time.
    match (create.if_not_exists, exists) {
        (true, _) => txn.share(lock)?,
        (false, false) => txn.lock(lock)?,
        (false, true) => return Err(taken("schema", &create.name)),
    }
    if !exists {
        let def = SchemaDef { database: database.id, name: create.name.clone() };
        txn.draft.effect(Action::CreateSchema(def));
    }
    Ok(())
}

pub fn remove(txn: &mut Txn, drop: &DropSchema) -> Result<()> {
    let (database, folded) = (txn.database()?, name::fold(&drop.name));
    txn.lock(Lock::SchemaName(database.id, folded.clone()))?;
    if !database.schemas.contains_key(&folded) {
        return Err(unknown_schema(&database, &drop.name));
    }
    if folded == name::DEFAULT_SCHEMA {
        let message = "every database has the schema \"dbo\"; drop its tables instead";
        return Err(Error::new(Reason::InUse, message));
    }
    let views = database.views().map(|def| TableName::new(&def.view.schema, &def.view.name));
    let mut names = database.tables().map(|table| table.name()).chain(views);
    if let Some(held) = names.find(|held| name::matches(&held.schema, &folded)) {
        let message = format!(
            "the schema still holds {}; drop its tables and views first",
            excerpt(&held.to_string())
        );
        return Err(Error::new(Reason::InUse, message));
    }
    principals::forget_schema_grants(txn, database.id, &folded)?;
    txn.draft.effect(Action::DropSchema(SchemaDef { database: database.id, name: folded }));
    Ok(())
}
