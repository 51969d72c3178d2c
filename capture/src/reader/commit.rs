//! What one commit does to the change tables.

use std::sync::Arc;

use parking_lot::{MappedRwLockWriteGuard, RwLockWriteGuard};
use sillage_proto::{Lsn, name};
use sillage_storage::Result;

use super::{LogReader, emit::Emitter};
use crate::{
    Changes, Mark,
    catalog::{Database, Instance},
    log::{Action, Cleanup, Commit, Effects, Id, JobDef, Log},
    table::{ChangeTable, Home, Record, TableState},
};

/// Which effects of a commit to follow. That of a database with a lane is read twice.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// All of them.
    Whole,
    /// Those that cannot wait for its job: a new job, cleanup, and the end of the database.
    Control,
    /// The others.
    Rest,
}

impl Changes {
    pub(super) fn edit(&self, database: Id) -> Option<MappedRwLockWriteGuard<'_, Database>> {
        RwLockWriteGuard::try_map(self.catalog.write(), |catalog| {
            catalog.databases.get_mut(&database)
        })
        .ok()
    }
}

impl LogReader {
    pub(super) fn read_commit(
        &mut self,
        log: &dyn Log,
        lsn: Lsn,
        mut commit: Commit,
        pass: Pass,
    ) -> Result<()> {
        let mut effects = Effects::take(lsn.index(), &mut commit);
        let (mut emitter, mut enabled) = (None, false);
        while let Some(actions) = effects.next(log)? {
            for action in actions {
                let is_control = matches!(
                    action,
                    Action::SetJob(_) | Action::CleanUp(_) | Action::DropDatabase(_)
                );
                if pass == if is_control { Pass::Rest } else { Pass::Control } {
                    continue;
                }
                let Action::Rows(rows) = action else {
                    enabled |= self.follow(log, lsn, &commit, action)?;
                    continue;
                };
                let Some(instances) = self.captured.get(&rows.table) else { continue };
                let emitter = emitter.get_or_insert_with(|| Emitter::new(lsn, &commit));
                for row in &rows.changes {
                    instances.iter().try_for_each(|instance| emitter.row(instance, row))?;
                }
            }
        }
        if enabled || emitter.is_some_and(|emitter| emitter.captured()) {
            let catalog = self.changes.catalog.read();
            let timeline =
                commit.database.and_then(|id| catalog.databases.get(&id)?.timeline.clone());
            drop(catalog);
            let record =
                Record { mark: Mark::new(lsn, 0), time: commit.time, schema: 0, payload: &[] };
            timeline.map_or(Ok(()), |timeline| timeline.append(&record))?;
        }
        Ok(())
    }

    fn new_table(&self, id: Id, by_time: bool, filegroup: &str) -> Result<Arc<ChangeTable>> {
        let home = Home { places: &self.changes.places, index: &self.index, tuning: self.tuning };
        let state =
            TableState { filegroup: home.places.choose(filegroup), ..TableState::default() };
        ChangeTable::open(&home, id, by_time, state).map(Arc::new)
    }

    /// Follows an effect that changes no rows, and says whether it enables capture.
    fn follow(&mut self, log: &dyn Log, lsn: Lsn, commit: &Commit, action: Action) -> Result<bool> {
        let changes = self.changes.clone();
        match action {
            Action::CreateDatabase(def) => {
                changes
                    .catalog
                    .write()
                    .databases
                    .insert(def.id, Database { name: def.name, ..Database::default() });
            }
            Action::DropDatabase(id) => {
                self.scans.remove(&id);
                let database = changes.catalog.write().databases.remove(&id);
                database.iter().flat_map(Database::tables).for_each(|table| self.drop_table(table));
            }
            Action::SetCapture(switch) => {
                let has_one = changes
                    .edit(switch.database)
                    .is_none_or(|database| database.timeline.is_some());
                if switch.timeline.is_some() != has_one {
                    let new = switch.timeline.map(|id| self.new_table(id, true, "")).transpose()?;
                    let old = changes
                        .edit(switch.database)
                        .and_then(|mut database| std::mem::replace(&mut database.timeline, new));
                    old.iter().for_each(|table| self.drop_table(table));
                    return Ok(!has_one);
                }
            }
            Action::CreateInstance(def) => {
                let table = self.new_table(def.id, false, &def.filegroup)?;
                let instance =
                    Arc::new(Instance { def: *def, start: lsn, create_time: commit.time, table });
                self.captured.entry(instance.def.table).or_default().push(instance.clone());
                if let Some(mut database) = changes.edit(instance.def.database) {
                    database.instances.insert(name::fold(&instance.def.schema.instance), instance);
                }
                return Ok(true);
            }
            Action::DropInstance(id) => {
                let mut database = commit.database.and_then(|database| changes.edit(database));
                let gone = database.as_mut().and_then(|database| {
                    database.instances.extract_if(.., |_, instance| instance.def.id == id).next()
                });
                gone.iter().for_each(|(_, instance)| self.drop_table(&instance.table));
            }
            Action::SetJob(def) => {
                // A job that ran earlier in this entry has read up to here.
                let ran = self
                    .new_jobs
                    .get(&def.database)
                    .is_some_and(|earlier| earlier.scan || !earlier.job.stopped);
                self.new_jobs.insert(def.database, JobDef { scan: def.scan || ran, ..def });
            }
            Action::CleanUp(cleanup) => self.clean_up(log, &cleanup)?,
            _ => {}
        }
        Ok(false)
    }

    fn drop_table(&mut self, table: &Arc<ChangeTable>) {
        table.mark_dropped();
        self.captured.retain(|_, instances| {
            instances.retain(|instance| instance.def.id != table.id());
            !instances.is_empty()
        });
        self.spent.push((table.clone(), None));
    }

    fn clean_up(&mut self, log: &dyn Log, cleanup: &Cleanup) -> Result<()> {
        // Whatever its job, this node first captures what the leader had, so it removes the same.
        // And no reader may see a change removed that lies beyond the frontier.
        self.catch_up(log, cleanup.database, cleanup.captured)?;
        self.publish_frontier();
        let catalog = self.changes.catalog.read();
        let tables: std::collections::BTreeMap<_, _> = catalog
            .databases
            .get(&cleanup.database)
            .into_iter()
            .flat_map(Database::tables)
            .map(|table| (table.id(), table.clone()))
            .collect();
        drop(catalog);
        for (table, cut) in
            cleanup.cuts.iter().filter_map(|cut| Some((tables.get(&cut.table)?, cut)))
        {
            let segments = table.remove_through(cut.through)?;
            self.spent.extend(segments.into_iter().map(|segment| (table.clone(), Some(segment))));
        }
        Ok(())
    }
}
