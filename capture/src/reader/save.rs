//! Saves the log reader's state as a checkpoint, and recovers the reader from a checkpoint.
//!
//! The tables are synced before the checkpoint that lists them is written. A file is deleted only
//! once neither the last checkpoint nor a copy in progress lists it.

use std::{collections::BTreeMap, sync::Arc};

use sillage_log::{Id, Index, Log, MAIN, Mark};
use sillage_proto::{Lsn, name};
use sillage_storage::{Dir, Result, store};

use super::LogReader;
use crate::{
    Changes, Places, Tuning,
    catalog::{Catalog, Database, Dropped, Gap, Instance, Lane},
    checkpoint::{self, Checkpoint, DatabaseState, DroppedState, InstanceState, TimelineState},
    table::{self, ChangeTable, TableContext},
};

fn save_instance(instance: &Instance) -> Result<InstanceState> {
    Ok(InstanceState {
        def: instance.def.clone(),
        start: Mark::end_of(instance.start),
        create_time: instance.create_time,
        table: instance.table.sync()?,
        versions: instance.versions.iter().map(|version| (**version).clone()).collect(),
    })
}

fn save_database(id: Id, database: &Database) -> Result<DatabaseState> {
    let (name, tombstones) = (database.name.clone(), database.tombstones.clone());
    let mut state =
        DatabaseState { id, name, lane: database.lane, tombstones, ..Default::default() };
    if let Some(timeline) = &database.timeline {
        state.timeline = Some(TimelineState { id: timeline.id(), table: timeline.sync()? });
    }
    for instance in database.instances.values() {
        state.instances.push(save_instance(instance)?);
    }
    for Dropped { instance, at, time } in database.dropped.values() {
        let (instance, at) = (save_instance(instance)?, Mark::end_of(*at));
        state.dropped.push(DroppedState { instance, at, time: *time });
    }
    Ok(state)
}

fn open_instance(context: &TableContext<'_>, state: InstanceState) -> Result<Arc<Instance>> {
    let InstanceState { def, start, create_time, table, versions } = state;
    let table = Arc::new(ChangeTable::open(context, def.id, table)?);
    let versions = versions.into_iter().map(Arc::new).collect();
    Ok(Arc::new(Instance { def, start: start.lsn(), create_time, table, versions }))
}

fn open_database(context: &TableContext<'_>, state: DatabaseState) -> Result<Database> {
    let DatabaseState { name, lane, tombstones, .. } = state;
    let mut database = Database { name, lane, tombstones, ..Database::default() };
    if let Some(TimelineState { id, table }) = state.timeline {
        database.timeline = Some(Arc::new(ChangeTable::open(context, id, table)?));
    }
    for instance in state.instances {
        database.put_instance(open_instance(context, instance)?);
    }
    for DroppedState { instance, at, time } in state.dropped {
        let instance = open_instance(context, instance)?;
        database.dropped.insert(instance.def.id, Dropped { instance, at: at.lsn(), time });
    }
    Ok(database)
}

/// Removes from the home folder and from each filegroup whatever the checkpoint does not put there.
fn remove_unlisted_tables(places: &Places, saved: &Checkpoint) -> Result<()> {
    let kept: BTreeMap<_, _> =
        saved.tables().map(|(id, state)| (table::dir_name(id), &*state.filegroup)).collect();
    let filegroups = places.filegroups.iter().map(|(name, dir)| (&**name, dir));
    for (group, dir) in filegroups.chain([("", &places.home)]) {
        let is_stale =
            |name: &&String| *name != checkpoint::NAME && kept.get(*name) != Some(&group);
        dir.list()?.iter().filter(is_stale).try_for_each(|name| dir.remove(name))?;
    }
    Ok(())
}

impl LogReader {
    /// Sets up the empty folder `home` for a log that has no entries yet.
    pub fn format(home: &Dir, history: u64) -> Result<()> {
        let main =
            DatabaseState { id: MAIN, name: name::DEFAULT_DATABASE.into(), ..Default::default() };
        let frontier = Mark::end_of(Lsn::ZERO);
        Checkpoint { history, frontier, keep_from: 1, databases: vec![main], gaps: Vec::new() }
            .write(home)
    }

    /// Recovers from the last checkpoint. `index` may have lost any of its writes, or all.
    pub fn open(places: Places, index: Arc<dyn store::Index>, tuning: Tuning) -> Result<LogReader> {
        let saved = Checkpoint::read(&places.home)?;
        let context = TableContext { places: &places, index: &index, tuning };
        let mut catalog = Catalog::new(saved.frontier.lsn(), &saved.gaps);
        for state in saved.databases.clone() {
            catalog.add(state.id, open_database(&context, state)?);
        }
        let mut captured: BTreeMap<Id, Vec<Arc<Instance>>> = BTreeMap::new();
        for instance in catalog.databases.values().flat_map(|database| database.instances.values())
        {
            captured.entry(instance.def.table).or_default().push(instance.clone());
        }
        captured.values_mut().for_each(|list| list.sort_by_key(|instance| instance.def.id));
        remove_unlisted_tables(&places, &saved)?;

        let lanes = saved.databases.iter().filter(|database| database.lane.is_some());
        let (reports, new_capture_jobs, obsolete, unlisted, earlier) = Default::default();
        Ok(LogReader {
            changed: Default::default(),
            index,
            tuning,
            captured,
            frontier: saved.frontier.lsn(),
            keep_from: saved.keep_from,
            scans: lanes.map(|database| (database.id, Default::default())).collect(),
            changes: Arc::new(Changes::new(saved, catalog, places, tuning)),
            unsaved_bytes: 0,
            new_capture_jobs,
            reports,
            obsolete,
            unlisted,
            earlier,
        })
    }

    /// Makes everything read so far durable, so that the log before it can be trimmed.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.unsaved_bytes == 0 {
            return Ok(());
        }
        // The log reader is the catalog's only writer, so this read lock blocks nobody.
        let catalog = self.changes.catalog.read();
        let databases = catalog.databases.iter().map(|(&id, database)| save_database(id, database));
        let checkpoint = Checkpoint {
            history: self.changes.history(),
            frontier: Mark::end_of(self.frontier),
            keep_from: self.keep_from,
            databases: databases.collect::<Result<_>>()?,
            gaps: catalog.gaps.to_vec(),
        };
        drop(catalog);
        checkpoint.write(&self.changes.places.home)?;
        let replaced = std::mem::replace(&mut *self.changes.saved.lock(), Arc::new(checkpoint));
        self.earlier.push(Arc::downgrade(&replaced));
        self.unlisted.append(&mut self.obsolete);
        self.unsaved_bytes = 0;
        Ok(())
    }

    /// Deletes the files that no checkpoint lists, unless a copy still uses an earlier checkpoint.
    pub(super) fn delete_unlisted(&mut self) -> Result<()> {
        self.earlier.retain(|checkpoint| checkpoint.strong_count() > 0);
        if !self.earlier.is_empty() {
            return Ok(());
        }
        self.unlisted.drain(..).try_for_each(|(table, segment)| match segment {
            Some(segment) => table.delete_segment(segment),
            None => table.delete(&self.changes.places),
        })
    }

    /// For a restore. Captures every entry up to `last`, even for capture jobs that are stopped or
    /// paced, and then writes a checkpoint that continues after the entry `to` of a new log.
    pub fn jump(mut self, log: &dyn Log, last: Index, to: Index) -> Result<()> {
        while self.step(log, last, 0)? {}
        let (frontier, keep_from) = (Lsn::new(to, 0), to + 1);
        for id in self.scans.clone().into_keys() {
            self.catch_up(log, id, last)?;
            let Some(mut database) = self.changes.catalog.edit(id) else { continue };
            if let Some(lane) = &mut database.lane {
                let stop = lane.stop.map(|_| to);
                *lane = Lane { frontier: Mark::end_of(frontier), keep_from, stop, ..*lane };
            }
        }
        let mut catalog = self.changes.catalog.write();
        catalog.gaps =
            catalog.gaps.iter().copied().chain([Gap { after: last, before: to }]).collect();
        drop(catalog);
        (self.frontier, self.keep_from, self.unsaved_bytes) = (frontier, keep_from, 1);
        self.checkpoint()
    }
}
