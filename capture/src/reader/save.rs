//! Takes the log reader to a checkpoint, and back from one.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, RwLock};
use sillage_log::{Id, Index, Log, MAIN, Mark};
use sillage_proto::{Lsn, name};
use sillage_storage::{Dir, Result, store};

use super::{
    LogReader,
    checkpoint::{self, Checkpoint, DatabaseState, DroppedState, InstanceState, TimelineState},
};
use crate::{
    Changes, Places, Tuning,
    catalog::{Catalog, Database, Gap, Instance, Lane},
    dropped::Dropped,
    read::Plans,
    table::{self, ChangeTable, Home},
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

impl LogReader {
    /// Sets up the empty folder `home` for a log that has no entries yet.
    pub fn format(home: &Dir, history: u64) -> Result<()> {
        let main =
            DatabaseState { id: MAIN, name: name::DEFAULT_DATABASE.into(), ..Default::default() };
        let frontier = Mark::end_of(Lsn::ZERO);
        Checkpoint { history, frontier, keep_from: 1, databases: vec![main], gaps: Vec::new() }
            .write(home)
    }

    /// Goes back to the last checkpoint. `index` may have lost any of its latest writes, or all.
    pub fn open(places: Places, index: Arc<dyn store::Index>, tuning: Tuning) -> Result<LogReader> {
        let saved = Checkpoint::read(&places.home)?;
        let home = Home { places: &places, index: &index, tuning };
        let mut catalog = Catalog {
            frontier: saved.frontier.lsn(),
            gaps: saved.gaps.clone().into(),
            ..Catalog::default()
        };
        let mut captured: BTreeMap<Id, Vec<Arc<Instance>>> = BTreeMap::new();
        let open = |id, state| ChangeTable::open(&home, id, state).map(Arc::new);
        let open_instance = |InstanceState { def, start, create_time, table, versions }| {
            let (versions, start) = (versions.into_iter().map(Arc::new).collect(), start.lsn());
            open(def.id, table)
                .map(|table| Arc::new(Instance { def, start, create_time, table, versions }))
        };
        for state in saved.databases.clone() {
            let timeline =
                state.timeline.map(|timeline| open(timeline.id, timeline.table)).transpose()?;
            let mut instances = BTreeMap::new();
            for instance in state.instances {
                let instance = open_instance(instance)?;
                captured.entry(instance.def.table).or_default().push(instance.clone());
                instances.insert(name::fold(&instance.def.schema.instance), instance);
            }
            let mut dropped = BTreeMap::new();
            for DroppedState { instance, at, time } in state.dropped {
                let instance = open_instance(instance)?;
                dropped.insert(instance.def.id, Dropped { instance, at: at.lsn(), time });
            }
            catalog.add(
                state.id,
                Database {
                    name: state.name,
                    lane: state.lane,
                    timeline,
                    instances,
                    dropped,
                    tombstones: state.tombstones,
                    reports: Vec::new(),
                },
            );
        }
        captured
            .values_mut()
            .for_each(|instances| instances.sort_by_key(|instance| instance.def.id));
        let kept: BTreeMap<_, _> =
            saved.tables().map(|(id, state)| (table::dir_name(id), &*state.filegroup)).collect();
        for (group, dir) in
            places.filegroups.iter().map(|(name, dir)| (&**name, dir)).chain([("", &places.home)])
        {
            let is_stale =
                |name: &&String| *name != checkpoint::NAME && kept.get(*name) != Some(&group);
            dir.list()?.iter().filter(is_stale).try_for_each(|name| dir.remove(name))?;
        }

        let lanes = saved.databases.iter().filter(|database| database.lane.is_some());
        let (reports, new_jobs, spent, unlisted, earlier) = Default::default();
        Ok(LogReader {
            changed: Default::default(),
            index,
            tuning,
            captured,
            frontier: saved.frontier.lsn(),
            keep_from: saved.keep_from,
            scans: lanes.map(|database| (database.id, Default::default())).collect(),
            changes: Arc::new(Changes {
                history: saved.history,
                catalog: RwLock::new(catalog),
                plans: Plans::new(places.spill.clone(), tuning),
                places,
                awaited: Mutex::default(),
                released: Mutex::default(),
                saved: Mutex::new(Arc::new(saved)),
            }),
            unsaved_bytes: 0,
            new_jobs,
            reports,
            spent,
            unlisted,
            earlier,
        })
    }

    /// Makes all that it has read durable, so that the log before it can go.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.unsaved_bytes == 0 {
            return Ok(());
        }
        // This is the catalog's only writer, so the lock holds nobody up.
        let (catalog, mut databases) = (self.changes.catalog.read(), Vec::new());
        for (&id, database) in &catalog.databases {
            let mut state = DatabaseState {
                id,
                name: database.name.clone(),
                lane: database.lane,
                tombstones: database.tombstones.clone(),
                ..Default::default()
            };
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
            databases.push(state);
        }
        let (history, frontier) = (self.changes.history, Mark::end_of(self.frontier));
        let checkpoint = Checkpoint {
            history,
            frontier,
            keep_from: self.keep_from,
            databases,
            gaps: catalog.gaps.to_vec(),
        };
        drop(catalog);
        checkpoint.write(&self.changes.places.home)?;
        let replaced = std::mem::replace(&mut *self.changes.saved.lock(), Arc::new(checkpoint));
        self.earlier.push(Arc::downgrade(&replaced));
        self.unlisted.append(&mut self.spent);
        self.unsaved_bytes = 0;
        Ok(())
    }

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

    /// For a restore: captures all up to the entry `last`, whatever the jobs say, and then durably
    /// goes on after the entry `to` of a new log.
    pub fn jump(mut self, log: &dyn Log, last: Index, to: Index) -> Result<()> {
        while self.step(log, last, 0)? {}
        let (frontier, keep_from) = (Lsn::new(to, 0), to + 1);
        for id in self.scans.clone().into_keys() {
            self.catch_up(log, id, last)?;
            if let Some(lane) =
                self.changes.edit(id).as_mut().and_then(|database| database.lane.as_mut())
            {
                *lane = Lane {
                    frontier: Mark::end_of(frontier),
                    keep_from,
                    stop: lane.stop.map(|_| to),
                    ..*lane
                };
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
