//! Creates and drops databases, and holds snapshots of their tables.

use sillage_log::{Action, DatabaseDef, Id, MAIN, SchemaDef, SnapshotDef, time::Micros};
use sillage_proto::{Error, Reason, Result, limits};

use super::{Evaluation, check_name, schema::taken};
use crate::{CreateSnapshot, state::keys::Guard};

impl Evaluation<'_> {
    pub(super) fn create_database(&mut self, may_exist: bool) -> Result<()> {
        check_name("database", self.database)?;
        if self.draft.catalog.database(self.database).is_ok() {
            return if may_exist { Ok(()) } else { Err(taken("database", self.database)) };
        }
        let def = DatabaseDef { id: self.new_id()?, name: self.database.to_owned() };
        self.draft.effect(Action::CreateDatabase(def));
        Ok(())
    }

    pub(super) fn drop_database(&mut self, may_be_missing: bool) -> Result<()> {
        let database = match self.database() {
            Err(_) if may_be_missing => return Ok(()),
            database => database?,
        };
        if database.id == MAIN {
            return Err(Error::new(
                Reason::InUse,
                "the database \"main\" always exists; drop its tables instead",
            ));
        }
        if let Some(def) = database.jobs.values().next() {
            let message = format!(
                "the database has the source or sync {}; drop that first",
                sillage_proto::excerpt(&def.job.name)
            );
            return Err(Error::new(Reason::InUse, message));
        }
        self.disable_database_capture()?;
        database.tables().for_each(|table| self.draft.effect(Action::DropTable(table.def.id)));
        database.views().for_each(|view| self.draft.effect(Action::DropView(view.id)));
        for name in database.schemas.keys() {
            self.draft.effect(Action::DropSchema(SchemaDef {
                database: database.id,
                name: name.clone(),
            }));
        }
        self.draft.effect(Action::DropDatabase(database.id));
        Ok(())
    }

    pub(super) fn create_snapshot(&mut self, create: &CreateSnapshot) -> Result<()> {
        let database = self.database()?;
        let tables: Vec<_> =
            create.tables.iter().map(|name| database.table(name)).collect::<Result<_>>()?;
        let mut ids: Vec<_> = tables.iter().map(|table| table.def.id).collect();
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() || ids.len() < tables.len() {
            return Err(Error::invalid("a snapshot needs at least one table, and each only once"));
        }
        self.draft.outcome.tables = tables.iter().map(|table| table.describe(&database)).collect();
        self.pass_guard(database.id, Guard::Holds);
        self.hold(ids, create.keep_for)
    }

    pub(super) fn hold(&mut self, tables: Vec<Id>, keep_for: Micros) -> Result<()> {
        if self.leader.is_some_and(|leader| leader.snapshots >= limits::SNAPSHOTS) {
            let message = "the cluster holds 256 snapshots; release one, or wait until an unread one is dropped";
            return Err(Error::limit(limits::SNAPSHOTS, message));
        }
        self.draft.effect(Action::HoldSnapshot(SnapshotDef { tables, keep_for }));
        self.draft.ends_entry = true;
        Ok(())
    }
}
