//! What one commit does to the change tables.

use std::sync::Arc;

use parking_lot::{MappedRwLockWriteGuard, RwLockWriteGuard};
use sillage_log::{Action, Alteration, CaptureJobDef, Cleanup, Commit, Effects, Id, Log, Mark};
use sillage_proto::{Lsn, name};
use sillage_storage::Result;

use super::{LogReader, emit::Emitter};
use crate::{
    Changes,
    catalog::{Database, Instance},
    dropped::Dropped,
    history::{ScanReport, TOMBSTONES, Tombstone, Version},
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
        let (mut emitter, mut enabled, mut alterations) = (None, false, 0);
        while let Some(actions) = effects.next(log)? {
            for action in actions {
                let is_control = matches!(
                    action,
                    Action::SetCaptureJob(_) | Action::CleanUp(_) | Action::DropDatabase(_)
                );
                if pass == if is_control { Pass::Rest } else { Pass::Control } {
                    continue;
                }
                let rows = match action {
                    Action::Rows(rows) if !rows.hidden => rows,
                    Action::AlterInstance(alteration) => {
                        alterations += 1;
                        let emitter = emitter.get_or_insert_with(|| Emitter::new(lsn, &commit));
                        self.alter(*alteration, emitter, commit.time)?;
                        continue;
                    }
                    action => {
                        enabled |= self.follow(log, lsn, &commit, action)?;
                        continue;
                    }
                };
                let Some(instances) = self.captured.get(&rows.table) else { continue };
                self.changed.extend(instances.iter().map(|instance| instance.def.id));
                let emitter = emitter.get_or_insert_with(|| Emitter::new(lsn, &commit));
                for row in &rows.changes {
                    instances.iter().try_for_each(|instance| emitter.row(instance, row))?;
                }
            }
        }
        let changes = emitter.map_or(0, |emitter| emitter.count());
        if enabled || changes > 0 {
            let report = ScanReport {
                first: lsn,
                last: lsn,
                last_time: commit.time,
                commits: 1,
                changes,
                alterations,
                ..ScanReport::default()
            };
            self.reports.entry(commit.database.unwrap_or_default()).or_default().add(&report);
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

    /// Readers get the new schema before any change that names it.
    fn alter(
        &mut self,
        alteration: Alteration,
        emitter: &mut Emitter,
        time: sillage_log::time::Micros,
    ) -> Result<()> {
        let Alteration { instance: def, statement } = alteration;
        let mut instances = self.captured.get_mut(&def.table).into_iter().flatten();
        let Some(instance) = instances.find(|instance| instance.def.id == def.id) else {
            return Ok(());
        };
        self.changed.insert(def.id);
        let mut versions = instance.versions.clone();
        versions.push(Arc::new(Version::new(&def, emitter.next_mark(), time, statement.clone())));
        *instance =
            Arc::new(Instance { def, versions, table: instance.table.clone(), ..**instance });
        if let Some(mut database) = self.changes.edit(instance.def.database) {
            database.instances.insert(name::fold(&instance.def.schema.instance), instance.clone());
        }
        emitter.alteration(instance, statement)
    }

    fn new_table(&self, id: Id, filegroup: &str) -> Result<Arc<ChangeTable>> {
        let home = Home { places: &self.changes.places, index: &self.index, tuning: self.tuning };
        let state =
            TableState { filegroup: home.places.choose(filegroup), ..TableState::default() };
        ChangeTable::open(&home, id, state).map(Arc::new)
    }

    /// Follows an effect that changes no rows, and says whether it enables capture.
    fn follow(&mut self, log: &dyn Log, lsn: Lsn, commit: &Commit, action: Action) -> Result<bool> {
        let changes = self.changes.clone();
        match action {
            Action::CreateDatabase(def) => {
                changes
                    .catalog
                    .write()
                    .add(def.id, Database { name: def.name, ..Database::default() });
            }
            Action::DropDatabase(id) => {
                self.scans.remove(&id);
                let database = changes.catalog.write().remove(id);
                database.iter().flat_map(Database::tables).for_each(|table| self.drop_table(table));
            }
            Action::SetCapture(switch) => {
                let has_one = changes
                    .edit(switch.database)
                    .is_none_or(|database| database.timeline.is_some());
                if switch.timeline.is_some() != has_one {
                    let new = switch.timeline.map(|id| self.new_table(id, "")).transpose()?;
                    let old = changes
                        .edit(switch.database)
                        .and_then(|mut database| std::mem::replace(&mut database.timeline, new));
                    old.iter().for_each(|table| self.drop_table(table));
                    // They cannot be read without their timeline.
                    let dropped = changes
                        .edit(switch.database)
                        .map(|mut own| std::mem::take(&mut own.dropped));
                    dropped
                        .unwrap_or_default()
                        .values()
                        .for_each(|one| self.drop_table(&one.instance.table));
                    return Ok(!has_one);
                }
            }
            Action::CreateInstance(def) => {
                let table = self.new_table(def.id, &def.filegroup)?;
                let first = Version::new(&def, Mark::new(lsn, 0), commit.time, String::new());
                let (versions, create_time) = (vec![Arc::new(first)], commit.time);
                let instance =
                    Arc::new(Instance { def: *def, start: lsn, create_time, table, versions });
                let instances = self.captured.entry(instance.def.table).or_default();
                instances.push(instance.clone());
                instances.sort_by_key(|instance| instance.def.id);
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
                if let (Some(database), Some((_, instance))) = (&mut database, gone) {
                    self.stop_capturing(id);
                    let dropped =
                        Dropped { instance: instance.clone(), at: lsn, time: commit.time };
                    database.dropped.insert(id, dropped);
                    let schema = &instance.def.schema;
                    database.tombstones.push(Tombstone {
                        instance: schema.instance.clone(),
                        table: instance.def.table,
                        table_name: name::TableName::new(&schema.table_schema, &schema.table_name)
                            .to_string(),
                        at: Mark::end_of(lsn),
                        with_table: false,
                        last: Some(instance.table.end())
                            .filter(|end| end.count > 0)
                            .map(|end| end.mark),
                    });
                    if database.tombstones.len() > TOMBSTONES {
                        database.tombstones.remove(0);
                    }
                }
            }
            Action::DropTable(id) => {
                let mut database = commit.database.and_then(|database| changes.edit(database));
                let tombstones = database.iter_mut().flat_map(|database| &mut database.tombstones);
                tombstones
                    .for_each(|gone| gone.with_table |= gone.table == id && gone.at.lsn() == lsn);
            }
            Action::SetCaptureJob(def) => {
                // A job that ran earlier in this entry has read up to here.
                let ran = self
                    .new_jobs
                    .get(&def.database)
                    .is_some_and(|earlier| earlier.scan || !earlier.job.stopped);
                self.new_jobs.insert(def.database, CaptureJobDef { scan: def.scan || ran, ..def });
            }
            Action::RewindTime(()) => {
                let catalog = changes.catalog.read();
                let timelines = catalog.databases.values().flat_map(|database| &database.timeline);
                timelines.for_each(|table| table.note_rewind(Mark::new(lsn, 0), commit.time));
            }
            Action::CleanUp(cleanup) => self.clean_up(log, &cleanup)?,
            _ => {}
        }
        Ok(false)
    }

    fn stop_capturing(&mut self, id: Id) {
        self.changed.insert(id);
        self.captured.retain(|_, instances| {
            instances.retain(|instance| instance.def.id != id);
            !instances.is_empty()
        });
    }

    fn drop_table(&mut self, table: &Arc<ChangeTable>) {
        table.mark_dropped();
        self.stop_capturing(table.id());
        self.spent.push((table.clone(), None));
    }

    /// Deletes the dropped instances that no consumer needs.
    pub(super) fn delete_released(&mut self) {
        let (changes, released) =
            (self.changes.clone(), std::mem::take(&mut *self.changes.released.lock()));
        if released.is_empty() {
            return;
        }
        for database in changes.catalog.write().databases.values_mut() {
            for (_, gone) in database.dropped.extract_if(.., |id, _| released.contains(id)) {
                self.drop_table(&gone.instance.table);
                self.unsaved_bytes += 1;
            }
        }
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
            if cut.is_floor {
                table.raise_floor(cut.through);
            }
            self.spent.extend(segments.into_iter().map(|segment| (table.clone(), Some(segment))));
        }
        Ok(())
    }
}
