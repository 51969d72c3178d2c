//! Sources and syncs in the catalog, and the commits of sources.
//!
//! A source's commit takes effect only on top of the one before it in the same run. So many can be
//! in flight, and one that fails takes all later ones with it.

use std::ops::ControlFlow;

use prost::Message;
use sillage_capture::{
    Mark, Result,
    log::{Action, Id, TableDef, TaskDef},
};
use sillage_proto::{
    Error, Reason, excerpt, name,
    v1::{DropTable, Privilege},
};

use super::{Evaluation, locks::Lock};
use crate::{
    Stamp, TaskEdit,
    state::{
        cells::{self, Cells},
        keys::{self, Part},
    },
    tasks::Progress,
};

/// What one part drains of a table.
const DRAIN_BYTES: usize = 2 << 20;

fn superseded() -> Error {
    Error::new(
        Reason::Unavailable,
        "the source was paused, or an earlier commit of it failed; it goes on from its stored position",
    )
}

impl Evaluation<'_> {
    pub(super) fn edit_task(&mut self, TaskEdit { def, remove }: TaskEdit) -> Result<()> {
        self.rights.require_admin()?;
        let database = self.database()?;
        self.share(Lock::Database(database.id))?;
        let known = database.tasks.get(&name::fold(&def.job.name));
        if known.map_or((0, 0), |known| (known.id, known.revision)) != (def.id, def.revision) {
            let message =
                format!("job {} has just been changed; try again", excerpt(&def.job.name));
            return Err(Error::new(Reason::Conflict, message).into());
        }
        if remove {
            return self.drop_task(def.id);
        }
        let id = if known.is_some() { def.id } else { self.new_id()? };
        let def = TaskDef {
            id,
            database: database.id,
            revision: def.revision + 1,
            since: self.lsn.index(),
            ..def
        };
        self.draft.effect(Action::DefineTask(Box::new(def)));
        Ok(())
    }

    /// A source's mirrors become ordinary tables, but for those whose copy is not done.
    fn drop_task(&mut self, id: Id) -> Result<()> {
        self.rights.source = Some(id);
        for table in self.database()?.tables().filter(|table| table.def.source == Some(id)) {
            self.lock(Lock::Table(table.def.id))?;
            match table.def.hidden {
                true => self
                    .drop_table(&DropTable { table: table.name().to_string(), if_exists: false })?,
                false => drop(self.define(TableDef { source: None, ..table.next_version() })?),
            }
        }
        keys::source(id).into_iter().for_each(|key| self.draft.set_cell(key, None));
        self.draft.effect(Action::DropTask(id));
        Ok(())
    }

    fn progress(&mut self, source: Id) -> Result<Progress> {
        self.rights.require_admin()?;
        self.database()?.task(source).filter(|task| !task.paused).ok_or_else(superseded)?;
        Ok(keys::decode(
            &self.cell(&keys::source(source)[0])?.map(|stored| stored.body).unwrap_or_default(),
        )?)
    }

    fn save_progress(&mut self, source: Id, progress: &Progress) {
        let [key, _] = keys::source(source);
        self.draft.set_cell(key, Some(progress.encode_to_vec().into()));
    }

    pub(super) fn claim_source(&mut self, source: Id) -> Result<()> {
        let progress =
            Progress { run: Mark::end_of(self.lsn), sequence: 0, ..self.progress(source)? };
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
        self.encoded_operations(operations)?;
        if let Some(table) = &stamp.drain {
            self.drain(table)?;
        }
        if !commits {
            return Ok(());
        }
        for name in &stamp.reveal {
            let table = self.altered_table(name)?;
            self.define(TableDef { hidden: false, ..table.next_version() })?;
        }
        self.save_progress(
            stamp.source,
            &Progress { run: stamp.run, sequence: stamp.sequence, position: stamp.position },
        );
        if stamp.state.is_some() {
            let [_, key] = keys::source(stamp.source);
            self.draft.set_cell(key, stamp.state);
        }
        self.draft.origin = stamp.origin;
        Ok(())
    }

    /// Removes the next rows of a table. Of equal rows another can go than the one that was found,
    /// so it ends only with a pass from the start that finds none.
    fn drain(&mut self, name: &str) -> Result<()> {
        let table = self.locked_table(name, Privilege::Delete)?;
        let start = keys::table_part(table.def.id, Part::Rows);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let resumed = self.draft.draining.take().filter(|from| from.starts_with(&start));
        for from in resumed.as_deref().into_iter().chain([&start[..]]) {
            if rows.is_empty() {
                let _ = table.walk(self, None, (from, &cells::after(&start)), |found| {
                    bytes += 64 + found.stored.body.len();
                    rows.push(found);
                    Ok(if bytes < DRAIN_BYTES {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    })
                })?;
            }
        }
        (self.draft.draining, self.draft.drained) =
            (rows.last().map(|found| found.key.clone()), rows.len() as u64);
        let mut pen = self.open(&table, [false; 3])?;
        rows.into_iter().try_for_each(|found| self.remove_row(&mut pen, found))
    }
}
