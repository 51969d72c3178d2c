//! Applies one commit: row changes go to the change tables, and DDL and cleanup to the catalog.

use std::{
    collections::BTreeMap,
    mem::{replace, take},
    sync::Arc,
};

use sillage_log::{
    Action, Alteration, CaptureJobDef, CaptureSwitch, Cleanup, Commit, Effects, Id, InstanceDef,
    Log, Mark, time::Micros,
};
use sillage_proto::{Lsn, name::TableName};
use sillage_storage::Result;

use super::{LogReader, emit::Emitter};
use crate::{
    catalog::{Database, Dropped, Instance},
    history::{ScanReport, TOMBSTONES, Tombstone, Version},
    table::{ChangeTable, Record, TableContext, TableState},
};

/// Which effects of a commit to apply. A commit in a database with a lane is read twice: at once
/// for `Control`, and later in the lane for `Rest`.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// Every effect.
    Whole,
    /// The effects that cannot wait for the capture job: a change of the capture job itself,
    /// cleanup, and the drop of the database.
    Control,
    /// Every effect that `Control` skips.
    Rest,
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
                    Action::NoteGap(def) => {
                        for instance in self.captured.get(&def.table).into_iter().flatten() {
                            self.changed.insert(instance.def.id);
                            let emitter = emitter.get_or_insert_with(|| Emitter::new(lsn, &commit));
                            emitter.gap(instance, &def.gap)?;
                        }
                        continue;
                    }
                    action => {
                        enabled |= self.apply_action(log, lsn, &commit, action)?;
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

    /// Gives an instance a new schema. Readers see that schema before any change that names it.
    fn alter(&mut self, alteration: Alteration, emitter: &mut Emitter, time: Micros) -> Result<()> {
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
        if let Some(mut database) = self.changes.catalog.edit(instance.def.database) {
            database.put_instance(instance.clone());
        }
        emitter.alteration(instance, statement)
    }

    fn new_table(&self, id: Id, filegroup: &str) -> Result<Arc<ChangeTable>> {
        let context =
            TableContext { places: &self.changes.places, index: &self.index, tuning: self.tuning };
        let state =
            TableState { filegroup: context.places.choose(filegroup), ..TableState::default() };
        ChangeTable::open(&context, id, state).map(Arc::new)
    }

    /// Applies an effect that changes no rows. Returns whether the effect enables capture, for a
    /// database or a table, which puts its commit on the timeline.
    fn apply_action(
        &mut self,
        log: &dyn Log,
        lsn: Lsn,
        commit: &Commit,
        action: Action,
    ) -> Result<bool> {
        let changes = self.changes.clone();
        match action {
            Action::CreateDatabase(def) => {
                let database = Database { name: def.name, ..Database::default() };
                changes.catalog.write().add(def.id, database);
            }
            Action::DropDatabase(id) => {
                self.scans.remove(&id);
                let database = changes.catalog.write().remove(id);
                database.iter().flat_map(Database::tables).for_each(|table| self.drop_table(table));
            }
            Action::SetCapture(switch) => return self.set_capture(&switch),
            Action::CreateInstance(def) => {
                self.create_instance(*def, lsn, commit.time)?;
                return Ok(true);
            }
            Action::DropInstance(id) => self.drop_instance(id, lsn, commit),
            Action::DropTable(id) => {
                let mut database =
                    commit.database.and_then(|database| changes.catalog.edit(database));
                let tombstones = database.iter_mut().flat_map(|database| &mut database.tombstones);
                tombstones
                    .for_each(|gone| gone.with_table |= gone.table == id && gone.at.lsn() == lsn);
            }
            Action::SetCaptureJob(def) => {
                // A capture job that ran earlier in this entry has read up to here.
                let earlier = self.new_capture_jobs.get(&def.database);
                let ran = earlier.is_some_and(|earlier| earlier.scan || !earlier.job.stopped);
                self.new_capture_jobs
                    .insert(def.database, CaptureJobDef { scan: def.scan || ran, ..def });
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

    /// Creates or drops a database's timeline. Returns whether capture has just been enabled.
    fn set_capture(&mut self, switch: &CaptureSwitch) -> Result<bool> {
        let changes = self.changes.clone();
        let edit = || changes.catalog.edit(switch.database);
        let was_enabled = edit().is_none_or(|database| database.timeline.is_some());
        if switch.timeline.is_some() == was_enabled {
            return Ok(false);
        }
        let new = switch.timeline.map(|id| self.new_table(id, "")).transpose()?;
        let old = edit().and_then(|mut database| replace(&mut database.timeline, new));
        old.iter().for_each(|table| self.drop_table(table));
        // Dropped instances cannot be read without their timeline.
        let dropped = edit().map(|mut database| take(&mut database.dropped)).unwrap_or_default();
        dropped.values().for_each(|dropped| self.drop_table(&dropped.instance.table));
        Ok(!was_enabled)
    }

    fn create_instance(&mut self, def: InstanceDef, start: Lsn, create_time: Micros) -> Result<()> {
        let table = self.new_table(def.id, &def.filegroup)?;
        let first = Version::new(&def, Mark::new(start, 0), create_time, String::new());
        let versions = vec![Arc::new(first)];
        let instance = Arc::new(Instance { def, start, create_time, table, versions });
        let instances = self.captured.entry(instance.def.table).or_default();
        instances.push(instance.clone());
        instances.sort_by_key(|instance| instance.def.id);
        if let Some(mut database) = self.changes.catalog.edit(instance.def.database) {
            database.put_instance(instance);
        }
        Ok(())
    }

    /// Moves an instance among the dropped ones, and leaves a tombstone under its name.
    fn drop_instance(&mut self, id: Id, lsn: Lsn, commit: &Commit) {
        let changes = self.changes.clone();
        let Some(mut database) = commit.database.and_then(|id| changes.catalog.edit(id)) else {
            return;
        };
        let gone = database.instances.extract_if(.., |_, instance| instance.def.id == id).next();
        let Some((_, instance)) = gone else { return };
        self.stop_capturing(id);
        let (schema, end) = (&instance.def.schema, instance.table.end());
        database.tombstones.push(Tombstone {
            instance: schema.instance.clone(),
            table: instance.def.table,
            table_name: TableName::new(&schema.table_schema, &schema.table_name).to_string(),
            at: Mark::end_of(lsn),
            with_table: false,
            last: (end.count > 0).then_some(end.mark),
        });
        if database.tombstones.len() > TOMBSTONES {
            database.tombstones.remove(0);
        }
        database.dropped.insert(id, Dropped { instance, at: lsn, time: commit.time });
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
        self.obsolete.push((table.clone(), None));
    }

    /// Deletes the dropped instances that no consumer needs.
    pub(super) fn delete_released(&mut self) {
        let (changes, released) = (self.changes.clone(), take(&mut *self.changes.released.lock()));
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
        // Even if the capture job is stopped or paced, first capture as far as the leader had, so
        // that every node removes the same changes. Publish that, as no read may see a removal
        // beyond its frontier.
        self.catch_up(log, cleanup.database, cleanup.captured)?;
        self.publish_frontier();
        let catalog = self.changes.catalog.read();
        let tables =
            catalog.databases.get(&cleanup.database).into_iter().flat_map(Database::tables);
        let tables = BTreeMap::from_iter(tables.map(|table| (table.id(), table.clone())));
        drop(catalog);
        for cut in &cleanup.cuts {
            let Some(table) = tables.get(&cut.table) else { continue };
            let segments = table.remove_through(cut.through)?;
            if cut.is_floor {
                table.raise_floor(cut.through);
            }
            self.obsolete
                .extend(segments.into_iter().map(|segment| (table.clone(), Some(segment))));
        }
        Ok(())
    }
}
