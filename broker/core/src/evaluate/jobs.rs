//! Sources and syncs in the catalog, and the commits of sources.
//!
//! A source's commit takes effect only on top of the one before it in the same run. So many can be
//! in flight, and one that fails takes all later ones with it.

use prost::Message;
use sillage_log::{Action, Id, JobDef, Mark, TableDef};
use sillage_proto::{Error, Reason, excerpt, name, v1::Privilege};
use sillage_storage::fault::Result;

use super::{Evaluation, authorize, locks::Lock, sweep::Sweep};
use crate::{
    JobEdit, Stamp,
    jobs::SourceCheckpoint,
    state::{cells::Cells, keys},
};

fn superseded() -> Error {
    Error::new(
        Reason::Unavailable,
        "the source was paused, or an earlier commit of it failed; it goes on from its stored position",
    )
}

impl Evaluation<'_> {
    pub(super) fn edit_job(&mut self, JobEdit { def, remove }: JobEdit) -> Result<()> {
        let database = self.database()?;
        self.share(Lock::Database(database.id))?;
        let known = database.jobs.get(&name::fold(&def.job.name));
        if known.map_or((0, 0), |known| (known.id, known.revision)) != (def.id, def.revision) {
            let message =
                format!("job {} has just been changed; try again", excerpt(&def.job.name));
            return Err(Error::new(Reason::Conflict, message).into());
        }
        if remove {
            return self.drop_job(def.id);
        }
        let id = if known.is_some() { def.id } else { self.new_id()? };
        let def = JobDef {
            id,
            database: database.id,
            revision: def.revision + 1,
            since: self.lsn.index(),
            ..def
        };
        self.draft.effect(Action::DefineJob(Box::new(def)));
        Ok(())
    }

    /// A source's mirrors become ordinary tables, but for those whose copy is not done.
    fn drop_job(&mut self, id: Id) -> Result<()> {
        for table in self.database()?.tables().filter(|table| table.def.source == Some(id)) {
            self.lock(Lock::Table(table.def.id))?;
            match table.def.hidden {
                true => self.drop_table(table)?,
                false => drop(self.define(TableDef { source: None, ..table.next_version() })?),
            }
        }
        keys::source(id).into_iter().for_each(|key| self.draft.set_cell(key, None));
        self.draft.effect(Action::DropJob(id));
        Ok(())
    }

    fn progress(&mut self, source: Id) -> Result<SourceCheckpoint> {
        self.database()?.job(source).filter(|def| !def.paused).ok_or_else(superseded)?;
        Ok(keys::decode(
            &self.cell(&keys::source(source)[0])?.map(|stored| stored.body).unwrap_or_default(),
        )?)
    }

    fn save_progress(&mut self, source: Id, progress: &SourceCheckpoint) {
        let [key, _] = keys::source(source);
        self.draft.set_cell(key, Some(progress.encode_to_vec().into()));
    }

    pub(super) fn claim_source(&mut self, source: Id) -> Result<()> {
        let progress =
            SourceCheckpoint { run: Mark::end_of(self.lsn), sequence: 0, ..self.progress(source)? };
        self.save_progress(source, &progress);
        Ok(())
    }

    /// Runs a source's transaction, or a part of one.
    pub(super) fn mirror(
        &mut self,
        stamp: Stamp,
        operations: Vec<bytes::Bytes>,
        commits: bool,
    ) -> Result<()> {
        let stored = self.progress(stamp.source)?;
        if (stored.run, stored.sequence + 1) != (stamp.run, stamp.sequence) {
            return Err(superseded().into());
        }
        self.rights.source = Some(stamp.source);
        self.encoded_operations(operations, false)?;
        if let Some(table) = &stamp.drain {
            self.drain(table)?;
        }
        if !commits {
            return Ok(());
        }
        for name in &stamp.reveal {
            let database = self.database()?;
            let table = authorize::altered(&self.rights, &database, name)?;
            self.lock(Lock::Table(table.def.id))?;
            self.define(TableDef { hidden: false, ..table.next_version() })?;
        }
        self.save_progress(
            stamp.source,
            &SourceCheckpoint {
                run: stamp.run,
                sequence: stamp.sequence,
                position: stamp.position,
            },
        );
        if stamp.state.is_some() {
            let [_, key] = keys::source(stamp.source);
            self.draft.set_cell(key, stamp.state);
        }
        self.draft.origin = stamp.origin;
        Ok(())
    }

    /// Removes the next rows of a table. A part that finds none has emptied it.
    fn drain(&mut self, name: &str) -> Result<()> {
        let database = self.database()?;
        let table = authorize::table(&self.rights, &database, name, Privilege::Delete)?;
        self.lock(Lock::Table(table.def.id))?;
        let resumed = self.draft.draining.take().filter(|sweep| sweep.is_of(&table));
        let (mut sweep, before) =
            (resumed.unwrap_or_else(|| Sweep::emptying(table)), self.draft.outcome.deleted);
        let _ = self.slice(&mut sweep)?;
        self.draft.drained = self.draft.outcome.deleted - before;
        self.draft.draining = Some(sweep).filter(|_| self.draft.drained > 0);
        Ok(())
    }
}
