//! Applies committed entries to the store.
//!
//! Every batch that applies entries also writes the *marker*, which records how far the log is
//! applied, so after a crash the state resumes at the right entry. A large commit, whose effects
//! lie in the log as fragments, takes many batches. The marker then records how far into that
//! commit the state has come, readers keep the previous [`View`] meanwhile, and a restart finishes
//! the commit before anything is read.

use std::{collections::VecDeque, ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_log::{
    Action, Commit, Effect, Effects, Id, Index, Log, MAIN, Mark, Receipt, SnapshotDef, time::Micros,
};
use sillage_proto::Lsn;
use sillage_storage::{
    Error, Result,
    store::{Batch, Read, Store},
};

use super::{
    Catalog, Outcome, Pins, Rewind, View,
    garbage::Garbage,
    keys::{self, Guard, Stored, TopicPart},
    receipts::Receipts,
    sync_policy::SyncPolicy,
};
use crate::{Now, Settings};

const VERSION: u32 = 1;

/// How far the log is applied. It is a stored format.
#[derive(Clone, Copy, PartialEq, Message)]
struct Marker {
    /// The version of the store's layout.
    #[prost(uint32, tag = "1")]
    version: u32,
    /// The end of the last entry that is applied in full.
    #[prost(message, required, tag = "2")]
    applied: Mark,
    /// The oldest entry that is needed to resume from `applied`. It lies at or before `applied`
    /// while a transaction with fragments is open.
    #[prost(uint64, tag = "3")]
    keep_from: Index,
    /// The time of the last commit.
    #[prost(int64, tag = "4")]
    time: Micros,
    /// The highest id that has been given to a catalog object.
    #[prost(uint32, tag = "5")]
    last_id: Id,
    /// Requests that were first sent up to this time may have been forgotten.
    #[prost(int64, optional, tag = "6")]
    horizon: Option<Micros>,
    /// How far the next entry is applied, if a batch ended inside it.
    #[prost(message, optional, tag = "7")]
    partial: Option<Partial>,
    #[prost(message, optional, tag = "8")]
    rewind: Option<Rewind>,
}

/// A position inside an entry.
#[derive(Clone, Copy, PartialEq, Message)]
struct Partial {
    /// The commit's place in its entry.
    #[prost(uint32, tag = "1")]
    place: u32,
    #[prost(uint64, tag = "2")]
    fragments_left: u64,
}

impl Marker {
    /// Durably replaces the marker in `store`.
    fn save(&self, store: &dyn Store) -> Result<()> {
        store.write(&Batch::from_iter([(keys::MARKER, Some(self.encode_to_vec()))]))?;
        store.sync()
    }

    /// A view of `store`, which must be at this marker.
    fn view(&self, store: &dyn Store, catalog: &Arc<Catalog>) -> Arc<View> {
        let (store, catalog, lsn) = (store.snapshot(), catalog.clone(), self.applied.lsn());
        Arc::new(View { store, catalog, lsn, time: self.time, rewind: self.rewind })
    }
}

/// Reads [`Marker::keep_from`] from an encoded marker.
fn keep_from(marker: Option<Bytes>) -> Result<Index> {
    keys::decode(&marker.unwrap_or_default()).map(|marker: Marker| marker.keep_from)
}

/// The rest of the entry that is being applied.
struct Unfinished {
    lsn: Lsn,
    commits: VecDeque<Commit>,
    /// The remaining effects of the first of `commits`, once that commit has begun.
    effects: Option<Effects>,
    end: Lsn,
    keep_from: Index,
}

/// The only writer of the replicated state.
pub struct State {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) catalog: Arc<Catalog>,
    marker: Marker,
    receipts: Receipts,
    garbage: Garbage,
    pins: Arc<Pins>,
    view: Arc<View>,
    unfinished: Option<Unfinished>,
    batch: Batch,
    batch_bytes: usize,
    /// The table snapshot that the last commit asked for, with its database. It is pinned once the
    /// batch is written.
    to_pin: Option<(Option<Id>, SnapshotDef)>,
    /// Garbage under whose prefix the next commit writes. It is deleted once the batch is written.
    to_clear: Option<Bytes>,
    sync_policy: SyncPolicy,
    settings: Settings,
}

impl State {
    /// Sets up an empty store for a log that has no entries yet.
    pub fn format(store: &dyn Store) -> Result<()> {
        let applied = Mark::end_of(Lsn::ZERO);
        Marker { version: VERSION, applied, keep_from: 1, last_id: MAIN, ..Marker::default() }
            .save(store)
    }

    /// Opens the state in `store`, which lies at `path`.
    pub fn open(
        store: Arc<dyn Store>,
        path: &std::path::Path,
        log: &dyn Log,
        settings: &Settings,
    ) -> Result<State> {
        let marker = store.get(keys::MARKER)?.ok_or_else(|| Error::damaged(path, "it is empty"))?;
        let marker: Marker = keys::decode(&marker)?;
        if marker.version > VERSION {
            return Err(Error::Newer { path: path.into(), found: marker.version, known: VERSION });
        }
        let mut effects = Vec::new();
        store.scan_prefix(keys::CATALOG, &mut |_, value| {
            effects.push(keys::decode::<Effect>(value));
            ControlFlow::Continue(())
        })?;
        let mut catalog = Catalog::default();
        for effect in effects {
            catalog.apply(
                &effect?.action.ok_or_else(|| Error::damaged(path, "a newer release wrote it"))?,
            );
        }
        let catalog = Arc::new(catalog);
        let rewound_to = marker.rewind.map(|rewind| rewind.to);
        let mut state = State {
            view: marker.view(&*store, &catalog),
            receipts: Receipts::load(&*store, marker.horizon, rewound_to)?,
            garbage: Garbage::load(&*store)?,
            store,
            catalog,
            marker,
            pins: Arc::default(),
            unfinished: None,
            batch: Batch::default(),
            batch_bytes: 0,
            to_pin: None,
            to_clear: None,
            sync_policy: SyncPolicy::default(),
            settings: *settings,
        };
        while state.marker.partial.is_some() {
            state.apply(log, marker.applied.lsn().index() + 1, Now::default())?;
        }
        state.note_synced()?;
        Ok(state)
    }

    /// Applies again what a crash has lost, up to an entry that is known to be committed. Table
    /// snapshots that those entries asked for are not restored, as they may have expired long ago.
    pub(crate) fn catch_up(&mut self, log: &dyn Log, committed: Index) -> Result<()> {
        while self.apply(log, committed, Now::default())? {
            self.pins = Arc::default();
        }
        Ok(())
    }

    /// The oldest entry that is needed to resume from the state in `store`.
    pub(crate) fn needed_by(store: &dyn Read) -> Result<Index> {
        keep_from(store.get(keys::MARKER)?)
    }

    /// For a restore: applies the log up to the entry `last`, and then durably moves the marker to
    /// the entry `to` of a new log.
    pub(crate) fn jump(mut self, log: &dyn Log, last: Index, to: Index) -> Result<()> {
        while self.apply(log, last, Now::default())? {}
        let applied = Mark::end_of(Lsn::new(to, 0));
        Marker { applied, keep_from: to + 1, ..self.marker }.save(&*self.store)
    }

    /// The state at the end of the last entry that is applied in full.
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    /// The table snapshots that this node holds.
    pub fn pins(&self) -> &Arc<Pins> {
        &self.pins
    }

    /// The last entry that is applied in full.
    pub fn applied(&self) -> Index {
        self.marker.applied.lsn().index()
    }

    /// The oldest entry that recovery from a crash would need.
    pub fn needs_from(&self) -> Index {
        self.sync_policy.needs_from
    }

    /// Whether the last applied entry retains the log for the fragments of an open transaction.
    pub(crate) fn keeps_fragments(&self) -> bool {
        self.marker.keep_from <= self.applied()
    }

    pub(crate) fn last_id(&self) -> Id {
        self.marker.last_id
    }

    /// The stored outcome of a request that was made before, or `None` if the request is new.
    pub(crate) fn outcome_of(
        &self,
        request: &Receipt,
        time: Micros,
    ) -> sillage_storage::fault::Result<Option<Outcome>> {
        self.receipts.find(&*self.store, request, time)
    }

    /// Makes all that is applied durable, so that the log before it can go.
    pub fn sync(&mut self) -> Result<()> {
        self.store.sync()?;
        self.note_synced()
    }

    /// Reads the durable marker, to learn how much of the log recovery still needs.
    fn note_synced(&mut self) -> Result<()> {
        self.sync_policy.needs_from = keep_from(self.store.get_synced(keys::MARKER)?)?;
        Ok(())
    }

    /// Starts a sync if one is due, and does not wait for it. `log_bytes` gives the size of the log
    /// from an index on.
    pub(crate) fn tend_store(&mut self, log_bytes: impl Fn(Index) -> u64, now: Now) -> Result<()> {
        let (keep_from, sync_bytes) = (self.marker.keep_from, self.settings.sync_bytes);
        if self.sync_policy.is_due(log_bytes, keep_from, sync_bytes, now.steady) {
            self.store.start_sync()?;
        }
        self.note_synced()
    }

    /// Deletes a bounded number of obsolete keys, and returns whether there were any.
    pub fn collect_garbage(&mut self) -> Result<bool> {
        self.garbage.collect(&*self.store)
    }

    /// Applies one batch of the entries up to `committed`, and returns whether there were any.
    pub fn apply(&mut self, log: &dyn Log, committed: Index, now: Now) -> Result<bool> {
        if self.applied() >= committed {
            return Ok(false);
        }
        while self.applied() < committed
            && self.batch_bytes < self.settings.entry_bytes
            && self.to_pin.is_none()
            && self.to_clear.is_none()
        {
            let entry = match self.unfinished.take() {
                Some(entry) => entry,
                None => self.begin_entry(log)?,
            };
            self.unfinished = self.apply_entry(log, entry)?;
        }
        self.receipts.save(&mut self.batch);
        self.marker.horizon = self.receipts.horizon;
        self.batch.put(keys::MARKER, &[&self.marker.encode_to_vec()]);
        self.store.write(&self.batch)?;
        self.batch.clear();
        if let Some(prefix) = self.to_clear.take() {
            self.garbage.finish(&prefix, &*self.store)?;
        }
        if self.unfinished.is_none() {
            self.view = self.marker.view(&*self.store, &self.catalog);
            if let Some((database, def)) = self.to_pin.take() {
                self.pins.hold(self.view.clone(), database, def, now.steady);
            }
        }
        self.batch_bytes = 0;
        Ok(true)
    }

    fn begin_entry(&mut self, log: &dyn Log) -> Result<Unfinished> {
        let index = self.applied() + 1;
        let entry = log.entry(index)?;
        self.batch_bytes += 64 + entry.fragment.len();
        let (end, keep_from) = (entry.last_lsn(index), entry.keep_from(index));
        let (mut commits, mut effects) = (VecDeque::from(entry.commits), None);
        let partial = self.marker.partial.unwrap_or_default();
        commits.drain(..commits.len().min(partial.place as usize));
        if let Some(commit) = commits.front_mut().filter(|_| self.marker.partial.is_some()) {
            effects.insert(Effects::take(index, commit)).resume(partial.fragments_left as usize);
        }
        let lsn = Lsn::new(index, partial.place as u16);
        Ok(Unfinished { lsn, commits, effects, end, keep_from })
    }

    /// Applies an entry. If the batch must end inside it, returns what is left.
    fn apply_entry(&mut self, log: &dyn Log, mut entry: Unfinished) -> Result<Option<Unfinished>> {
        while let Some(commit) = entry.commits.front_mut() {
            let mut effects =
                entry.effects.take().unwrap_or_else(|| Effects::take(entry.lsn.index(), commit));
            self.to_clear = (commit.receipt.as_ref())
                .and_then(|receipt| self.receipts.opens(commit.time, receipt))
                .filter(|prefix| self.garbage.holds(prefix));
            if self.to_clear.is_some() {
                return Ok(Some(self.pause(entry, effects)));
            }
            while let Some(actions) = effects.next(log)? {
                actions
                    .into_iter()
                    .for_each(|action| self.apply_effect(entry.lsn, commit.database, action));
                if effects.fragments_left() > 0 && self.batch_bytes >= self.settings.entry_bytes {
                    return Ok(Some(self.pause(entry, effects)));
                }
            }
            if commit.time < self.marker.time {
                self.marker.rewind = Some(Rewind { from: self.marker.time, to: commit.time });
                self.receipts.rewind(commit.time);
            }
            self.marker.time = commit.time;
            while let Some(prefix) = self.receipts.forget(commit.time, &mut self.batch) {
                self.garbage.add(prefix, &mut self.batch);
            }
            if let Some(receipt) = &commit.receipt {
                self.batch_bytes += 64 + receipt.key.len() + receipt.outcome.len();
                self.receipts.add(entry.lsn, commit.time, receipt, &mut self.batch);
            }
            entry.commits.pop_front();
            entry.lsn = entry.lsn.next();
        }
        self.marker = Marker {
            applied: Mark::end_of(entry.end),
            keep_from: entry.keep_from,
            partial: None,
            ..self.marker
        };
        Ok(None)
    }

    /// Notes in the marker that `effects` are left of the first commit of `entry`.
    fn pause(&mut self, entry: Unfinished, effects: Effects) -> Unfinished {
        let (place, fragments_left) = (entry.lsn.place().into(), effects.fragments_left() as u64);
        self.marker.partial = Some(Partial { place, fragments_left });
        Unfinished { effects: Some(effects), ..entry }
    }

    fn put(&mut self, key: Bytes, value: Option<&[u8]>) {
        self.batch_bytes += 64 + key.len() + value.map_or(0, <[u8]>::len);
        self.batch.set(&key, value);
    }

    fn store_cell(&mut self, key: &[u8], lsn: Lsn, version: u32, body: Option<&Bytes>) {
        self.batch_bytes += 64 + key.len() + body.map_or(0, Bytes::len);
        match body {
            Some(body) => self.batch.put(key, &[&Stored::head(lsn, version), body]),
            None => self.batch.remove(key),
        }
    }

    fn apply_effect(&mut self, lsn: Lsn, database: Option<Id>, action: Action) {
        let (key, exists, last_id) = match &action {
            Action::Rows(rows) => {
                for row in &rows.changes {
                    // The before image is not stored, but reading it was work, so it counts.
                    self.batch_bytes += row.before.as_ref().map_or(0, Bytes::len);
                    let after = row.after.as_ref().filter(|_| !row.leaving);
                    self.store_cell(&row.key, lsn, rows.version, after);
                }
                return;
            }
            Action::Cells(cells) => {
                for cell in &cells.cells {
                    self.store_cell(&cell.key, lsn, 0, cell.value.as_ref());
                }
                return;
            }
            Action::HoldSnapshot(def) => return self.to_pin = Some((database, def.clone())),
            Action::ReleaseSnapshot(at) => return self.pins.release(at.lsn()),
            Action::CreateDatabase(def) => (keys::object(def.id), true, def.id),
            Action::DropDatabase(id) => {
                self.garbage.add(keys::consumer(*id, ""), &mut self.batch);
                let guards = [Guard::Holds, Guard::Cleanup].map(|guard| keys::guard(*id, guard));
                guards
                    .into_iter()
                    .chain([keys::retention(*id), keys::capture_job(*id)])
                    .for_each(|key| self.put(key, None));
                (keys::object(*id), false, 0)
            }
            Action::CreateSchema(def) => {
                let known = self.catalog.database_by_id(def.database);
                if known.is_some_and(|database| database.has_schema(&def.name)) {
                    return;
                }
                (keys::schema(def.database, &def.name), true, 0)
            }
            Action::DropSchema(def) => (keys::schema(def.database, &def.name), false, 0),
            Action::DefineTable(def) => {
                let known = self.catalog.database_by_id(def.database).filter(|_| def.version > 1);
                let old = known.and_then(|database| database.table_by_id(def.id));
                for index in old.iter().flat_map(|old| &old.def.indexes) {
                    if def.indexes.iter().all(|kept| kept.id != index.id) {
                        self.garbage.add(keys::index(def.id, index.id).into(), &mut self.batch);
                    }
                }
                let last_id = def.indexes.iter().fold(def.id, |last, index| last.max(index.id));
                (keys::object(def.id), true, last_id)
            }
            Action::AlterInstance(change) => {
                (keys::object(change.instance.id), true, change.instance.schema.id)
            }
            Action::DefineView(def) => (keys::object(def.id), true, def.id),
            Action::DefineJob(def) => (keys::object(def.id), true, def.id),
            Action::DropView(id) | Action::DropJob(id) => (keys::object(*id), false, 0),
            Action::DefinePrincipal(def) => {
                (keys::principal(def.id), true, if def.id < super::PUBLIC { def.id } else { 0 })
            }
            Action::DropPrincipal(id) => (keys::principal(*id), false, 0),
            Action::DropTable(id) => {
                self.garbage.add(keys::table(*id), &mut self.batch);
                (keys::object(*id), false, 0)
            }
            Action::SetCapture(switch) => {
                let key = keys::capture_switch(switch.database);
                (key, switch.timeline.is_some(), switch.timeline.unwrap_or(0))
            }
            Action::CreateInstance(def) => (keys::object(def.id), true, def.id.max(def.schema.id)),
            Action::DropInstance(id) => {
                self.put(keys::retention(*id), None);
                (keys::object(*id), false, 0)
            }
            Action::SetRetention(def) => (keys::retention(def.object), true, 0),
            Action::SetCaptureJob(def) => (keys::capture_job(def.database), true, 0),
            Action::DefineTopic(def) => (keys::object(def.id), true, def.id),
            Action::DropTopic(id) => {
                self.garbage.add(keys::topic(*id), &mut self.batch);
                (keys::object(*id), false, 0)
            }
            Action::DropInitialRows(id) => {
                return self
                    .garbage
                    .add(keys::topic_part(*id, TopicPart::Rows, &[]), &mut self.batch);
            }
            Action::SetTopicRule(rule) => {
                (keys::topic_rule(rule.database), rule.settings.is_some(), 0)
            }
            Action::CleanUp(_) | Action::RewindTime(()) | Action::NoteGap(_) => return,
        };
        self.sync_policy.has_new_rights |=
            matches!(action, Action::DefinePrincipal(_) | Action::DropPrincipal(_));
        self.marker.last_id = self.marker.last_id.max(last_id);
        Arc::make_mut(&mut self.catalog).apply(&action);
        self.put(key, exists.then(|| Effect::from(action).encode_to_vec()).as_deref());
    }
}
