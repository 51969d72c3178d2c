//! The log reader: committed entries in, change tables out.
//!
//! What it builds depends on the log alone. It learns of databases and instances from their
//! effects, and never looks at a table or a clock. Writers do not wait for it.

mod checkpoint;
mod emit;

use std::{collections::BTreeMap, sync::Arc};

use checkpoint::{Checkpoint, DatabaseState, InstanceState, TimelineState};
use emit::Emitter;
use parking_lot::RwLock;
use prost::Message;
use sillage_proto::{Lsn, name};
use sillage_storage::{Dir, Result, store};

use crate::{
    Changes, Mark, Places, Tuning,
    catalog::{Catalog, Database, Instance},
    log::{Action, Commit, Effects, Entry, Id, Index, Log, MAIN},
    read::Plans,
    table::{self, ChangeTable, Home, Record, TableState},
};

/// How much log one step reads, so that the frontier moves while a backlog is worked off.
const STEP_BYTES: usize = 1 << 20;

/// The only writer of a node's change tables.
pub struct LogReader {
    changes: Arc<Changes>,
    places: Places,
    index: Arc<dyn store::Index>,
    tuning: Tuning,
    /// The instances of each captured table, oldest first.
    captured: BTreeMap<Id, Vec<Arc<Instance>>>,
    frontier: Lsn,
    keep_from: Index,
    saved: Arc<Checkpoint>,
    unsaved_bytes: usize,
    /// Tables whose folders go once a checkpoint no longer lists them.
    dropped: Vec<Id>,
}

impl LogReader {
    /// Sets up the empty folder `home` for a log that has no entries yet.
    pub fn format(home: &Dir, history: u64) -> Result<()> {
        let main =
            DatabaseState { id: MAIN, name: name::DEFAULT_DATABASE.into(), ..Default::default() };
        Checkpoint {
            history,
            frontier: Mark::end_of(Lsn::ZERO),
            keep_from: 1,
            databases: vec![main],
        }
        .write(home)
    }

    /// Goes back to the last checkpoint. `index` may have lost any of its latest writes, or all.
    pub fn open(places: Places, index: Arc<dyn store::Index>, tuning: Tuning) -> Result<LogReader> {
        let saved = Checkpoint::read(&places.home)?;
        let home = Home { parent: &places.home, index: &index, tuning };
        let mut catalog = Catalog { frontier: saved.frontier.lsn(), ..Catalog::default() };
        let mut captured: BTreeMap<Id, Vec<Arc<Instance>>> = BTreeMap::new();
        let mut kept = vec![checkpoint::NAME.to_owned()];
        let mut open = |id, by_time, state| {
            kept.push(table::dir_name(id));
            ChangeTable::open(&home, id, by_time, state)
        };
        for state in saved.databases.clone() {
            let timeline = state.timeline.map(|timeline| open(timeline.id, true, timeline.table));
            let timeline = timeline.transpose()?.map(Arc::new);
            let mut instances = BTreeMap::new();
            for InstanceState { def, start, create_time, table } in state.instances {
                let table = open(def.id, false, table)?;
                let instance = Arc::new(Instance { def, start: start.lsn(), create_time, table });
                captured.entry(instance.def.table).or_default().push(instance.clone());
                instances.insert(name::fold(&instance.def.schema.instance), instance);
            }
            catalog.databases.insert(state.id, Database { name: state.name, timeline, instances });
        }
        captured
            .values_mut()
            .for_each(|instances| instances.sort_by_key(|instance| instance.def.id));
        kept.sort();
        for name in places.home.list()?.iter().filter(|name| kept.binary_search(name).is_err()) {
            places.home.remove(name)?;
        }

        let plans = Plans::new(places.spill.clone(), tuning);
        let changes = Changes { history: saved.history, catalog: RwLock::new(catalog), plans };
        Ok(LogReader {
            changes: Arc::new(changes),
            places,
            index,
            tuning,
            captured,
            frontier: saved.frontier.lsn(),
            keep_from: saved.keep_from,
            saved: Arc::new(saved),
            unsaved_bytes: 0,
            dropped: Vec::new(),
        })
    }

    /// The tables that it fills.
    pub fn changes(&self) -> &Arc<Changes> {
        &self.changes
    }

    /// The oldest entry that it would need after a crash.
    pub fn needs_from(&self) -> Index {
        self.saved.keep_from
    }

    /// Reads some of the entries up to `committed`, and says whether there were any.
    pub fn step(&mut self, log: &dyn Log, committed: Index) -> Result<bool> {
        let (start, mut bytes) = (self.frontier, 0);
        while self.frontier.index() < committed && bytes < STEP_BYTES {
            let index = self.frontier.index() + 1;
            let data = log.data(index)?;
            bytes += data.len() + 1;
            let entry =
                Entry::decode(data).map_err(|error| log.damaged(index, &error.to_string()))?;
            (self.frontier, self.keep_from) = (entry.last_lsn(index), entry.keep_from(index));
            for (place, commit) in entry.commits.into_iter().enumerate() {
                self.read_commit(log, Lsn::new(index, place as u16), commit)?;
            }
        }
        self.changes.catalog.write().frontier = self.frontier;
        self.unsaved_bytes += bytes;
        if self.unsaved_bytes >= self.tuning.checkpoint_bytes || !self.dropped.is_empty() {
            self.checkpoint()?;
        }
        Ok(self.frontier != start)
    }

    fn read_commit(&mut self, log: &dyn Log, lsn: Lsn, mut commit: Commit) -> Result<()> {
        let mut effects = Effects::take(lsn.index(), &mut commit);
        let (mut emitter, mut enabled) = (None, false);
        while let Some(actions) = effects.next(log)? {
            for action in actions {
                let Action::Rows(rows) = action else {
                    enabled |= self.follow_catalog(lsn, &commit, action)?;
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

    /// Follows a change of the catalog, and says whether it enables capture.
    fn follow_catalog(&mut self, lsn: Lsn, commit: &Commit, action: Action) -> Result<bool> {
        let home = Home { parent: &self.places.home, index: &self.index, tuning: self.tuning };
        let databases = || {
            parking_lot::RwLockWriteGuard::map(self.changes.catalog.write(), |c| &mut c.databases)
        };
        match action {
            Action::CreateDatabase(def) => {
                let database =
                    Database { name: def.name, timeline: None, instances: BTreeMap::new() };
                databases().insert(def.id, database);
            }
            Action::DropDatabase(id) => drop(databases().remove(&id)),
            Action::SetCapture(switch) => {
                let mut databases = databases();
                let Some(database) = databases.get_mut(&switch.database) else { return Ok(false) };
                match (switch.timeline, &database.timeline) {
                    (Some(id), None) => {
                        let timeline = ChangeTable::open(&home, id, true, TableState::default())?;
                        database.timeline = Some(Arc::new(timeline));
                        return Ok(true);
                    }
                    (None, Some(timeline)) => {
                        self.dropped.push(timeline.id());
                        database.timeline = None;
                    }
                    _ => {}
                }
            }
            Action::CreateInstance(def) => {
                let table = ChangeTable::open(&home, def.id, false, TableState::default())?;
                let instance =
                    Arc::new(Instance { def: *def, start: lsn, create_time: commit.time, table });
                self.captured.entry(instance.def.table).or_default().push(instance.clone());
                if let Some(database) = databases().get_mut(&instance.def.database) {
                    database.instances.insert(name::fold(&instance.def.schema.instance), instance);
                }
                return Ok(true);
            }
            Action::DropInstance(id) => {
                for database in databases().values_mut() {
                    database.instances.retain(|_, instance| instance.def.id != id);
                }
                self.captured
                    .values_mut()
                    .for_each(|list| list.retain(|instance| instance.def.id != id));
                self.captured.retain(|_, instances| !instances.is_empty());
                self.dropped.push(id);
            }
            _ => {}
        }
        Ok(false)
    }

    /// Makes all that it has read durable, so that the log before it can go.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.saved.frontier.lsn() == self.frontier {
            return Ok(());
        }
        let mut databases = Vec::new();
        // This is the catalog's only writer, so the lock holds nobody up.
        for (&id, database) in &self.changes.catalog.read().databases {
            let mut state = DatabaseState { id, name: database.name.clone(), ..Default::default() };
            if let Some(timeline) = &database.timeline {
                state.timeline = Some(TimelineState { id: timeline.id(), table: timeline.sync()? });
            }
            for instance in database.instances.values() {
                let (def, start) = (instance.def.clone(), Mark::end_of(instance.start));
                let (create_time, table) = (instance.create_time, instance.table.sync()?);
                state.instances.push(InstanceState { def, start, create_time, table });
            }
            databases.push(state);
        }
        let (history, frontier) = (self.saved.history, Mark::end_of(self.frontier));
        let checkpoint = Checkpoint { history, frontier, keep_from: self.keep_from, databases };
        checkpoint.write(&self.places.home)?;
        (self.saved, self.unsaved_bytes) = (Arc::new(checkpoint), 0);
        let home = Home { parent: &self.places.home, index: &self.index, tuning: self.tuning };
        self.dropped.drain(..).try_for_each(|id| ChangeTable::destroy(&home, id))
    }
}
