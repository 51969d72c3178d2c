//! Creates and drops views. The names in one are looked up each time that it is read.

use sillage_log::{Action, ViewDef};
use sillage_proto::{
    Error, Reason, excerpt,
    name::TableName,
    v1::{CreateView, DropView, View},
};
use sillage_sql::{Binder, Variables, error::misuse, syntax::Script};
use sillage_storage::fault::{Fault, Result};

use super::{Evaluation, Surroundings, check_name, check_stored};
use crate::is_deferred;

pub fn unknown_view(name: &TableName) -> Error {
    let message = format!("there is no view {}; list the views", excerpt(&name.to_string()));
    Error::new(Reason::UnknownObject, message).with("sqlstate", "42P01")
}

impl Evaluation<'_> {
    pub(super) fn create_view(&mut self, create: CreateView) -> Result<()> {
        let (database, name) = (self.database()?, create.view.parse::<TableName>()?);
        let (id, schema) = match database.find_view(&name).filter(|_| create.or_replace) {
            Some(old) => {
                self.lock_table_name(&database, &name)?;
                (old.id, old.view.schema.clone())
            }
            None => {
                let schema = self.claim_name(&database, &name)?;
                (self.new_id()?, schema)
            }
        };
        check_stored("view", &[&*create.query, &create.columns.join(",")].concat())?;
        create.columns.iter().try_for_each(|column| check_name("column", column))?;
        let query = Script::parse_query(&create.query)?;
        let names = create.columns.len();
        let view = View { schema, name: name.table, query: create.query, columns: create.columns };
        let mut def = ViewDef {
            id,
            database: database.id,
            view,
            owner: self.rights.user().id,
            given: Vec::new(),
        };
        self.draft.effect(Action::DefineView(Box::new(def.clone())));
        // With the view in place, one that reads itself is found too.
        match Binder::new(&self.host(Surroundings::of(&Variables::default()))).query(&query) {
            Ok(plan) if plan.columns.len() < names => {
                Err(misuse("42601", "the view has more names than columns; give fewer").into())
            }
            // The leader cannot look into change tables, so those are checked when it is read.
            Err(Fault::Refused(error)) if is_deferred(&error) => Ok(()),
            bound => {
                def.given = bound?.columns.into_iter().map(|column| column.name).collect();
                self.draft.effect(Action::DefineView(Box::new(def)));
                Ok(())
            }
        }
    }

    pub(super) fn drop_view(&mut self, drop: &DropView) -> Result<()> {
        let (database, name) = (self.database()?, drop.view.parse()?);
        self.lock_table_name(&database, &name)?;
        let view = database.find_view(&name).ok_or_else(|| unknown_view(&name))?;
        self.draft.effect(Action::DropView(view.id));
        Ok(())
    }
}
