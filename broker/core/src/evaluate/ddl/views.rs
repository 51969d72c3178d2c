//! Creates and drops views. A view is stored as text, so its names are resolved each time it is
//! read.

use sillage_log::{Action, ViewDef};
use sillage_proto::{
    name::TableName,
    v1::{CreateView, DropView, View},
};
use sillage_sql::{Binder, Variables, error::misuse, syntax::Script};
use sillage_storage::fault::{Fault, Result};

use super::define;
use crate::{
    evaluate::{
        checks::{check_name, check_stored, unknown_view},
        counters,
        host::{SqlHost, Surroundings},
        txn::Txn,
    },
    is_deferred,
};

pub fn create(txn: &mut Txn, create: CreateView) -> Result<()> {
    let (database, name) = (txn.database()?, create.view.parse::<TableName>()?);
    let (id, schema) = match database.find_view(&name).filter(|_| create.or_replace) {
        Some(old) => {
            define::lock_table_name(txn, &database, &name)?;
            (old.id, old.view.schema.clone())
        }
        None => {
            let schema = define::claim_name(txn, &database, &name)?;
            (counters::new_id(txn)?, schema)
        }
    };
    check_stored("view", &[&*create.query, &create.columns.join(",")].concat())?;
    create.columns.iter().try_for_each(|column| check_name("column", column))?;
    let query = Script::parse_query(&create.query)?;
    let names = create.columns.len();
    let view = View { schema, name: name.table, query: create.query, columns: create.columns };
    let mut def =
        ViewDef { id, database: database.id, view, owner: txn.rights.user().id, given: Vec::new() };
    txn.draft.effect(Action::DefineView(Box::new(def.clone())));
    // With the view in place, one that reads itself is found too.
    match Binder::new(&SqlHost::new(txn, Surroundings::of(&Variables::default()))).query(&query) {
        Ok(plan) if plan.columns.len() < names => {
            Err(misuse("42601", "the view has more names than columns; give fewer").into())
        }
        // The leader cannot look into change tables, so those are checked when it is read.
        Err(Fault::Refused(error)) if is_deferred(&error) => Ok(()),
        bound => {
            def.given = bound?.columns.into_iter().map(|column| column.name).collect();
            txn.draft.effect(Action::DefineView(Box::new(def)));
            Ok(())
        }
    }
}

pub fn remove(txn: &mut Txn, drop: &DropView) -> Result<()> {
    let (database, name) = (txn.database()?, drop.view.parse()?);
    define::lock_table_name(txn, &database, &name)?;
    let view = database.find_view(&name).ok_or_else(|| unknown_view(&name))?;
    txn.draft.effect(Action::DropView(view.id));
    Ok(())
}
