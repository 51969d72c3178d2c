//! A transaction's work so far: its effects, which go to the log, and its writes, which its own
//! reads see.
//!
//! A streamed transaction keeps its draft between requests. Full [`Chunk`]s of effects go to the
//! log as fragments and old writes spill to a scratch store, so the draft's memory stays bounded
//! however large the transaction grows.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use sillage_log::{Action, Cell, Cells, Effect, Id, RowChange, Rows};
use sillage_memory::{Lease, Memory};
use sillage_proto::Lsn;
use sillage_storage::{
    Result,
    store::{self, Key, Store},
};

use super::{locks::Locks, reads::Unlocked};
use crate::{
    Outcome, Stamp,
    state::{
        Catalog, Table,
        cells::{self, Batch},
        keys::{self, Part, Stored},
    },
};

/// Work on a whole table that is under way; see [`sweep`](crate::evaluate::rows::sweep).
pub struct Sweep {
    pub table: Arc<Table>,
    pub work: Work,
    /// The first key that is not done.
    pub from: Bytes,
}

/// What a sweep does with each row.
pub enum Work {
    Remove,
    /// Enters it in this index.
    Index(Id),
    /// Moves it to [`Part::Lifted`], under its key in this definition or else under its old key.
    Lift(Option<Arc<Table>>),
    /// Moves it back from there. It has the columns of this version of the table.
    Settle(u32),
}

impl Sweep {
    pub fn new(table: Arc<Table>, work: Work) -> Sweep {
        let part = if matches!(work, Work::Settle(_)) { Part::Lifted } else { Part::Rows };
        Sweep { from: keys::table_part(table.def.id, part).into(), table, work }
    }
}

/// What a write costs beside its bytes, in the log or in memory.
const WRITE_OVERHEAD_BYTES: usize = 16;

/// How many times its size a change takes in memory, on its way to the log.
pub const COPIES: usize = 3;

/// The most memory of the store that a draft spills into. A small node gives it less.
const SPILL_BYTES: usize = 40 << 20;

pub struct Draft {
    /// The catalog at the head of the log, with this transaction's changes.
    pub catalog: Arc<Catalog>,
    /// This transaction's changes of the catalog.
    pub catalog_changes: Vec<Action>,
    pub database: Option<Id>,
    /// The keys that the transaction has written. `None` is a removal.
    pub writes: BTreeMap<Key, Option<Stored>>,
    /// The tables under which the transaction has written keys.
    pub tables: BTreeSet<Id>,
    pub write_bytes: usize,
    /// Once there is a savepoint: each write's key, with what `writes` had there before.
    journal: Option<Vec<(Key, Option<Option<Stored>>)>>,
    /// The earlier writes of a large transaction. A value is as in the store, or empty if removed.
    spilled: Option<Arc<dyn Store>>,
    /// The effects that are not yet in the log, in chunks of about `chunk_bytes`. Each is applied alone.
    chunks: Vec<Chunk>,
    pub chunk_bytes: usize,
    /// Kept only for a streamed transaction.
    pub locks: Option<Locks>,
    /// What a streamed transaction has read without a lock. Kept only on the leader.
    pub unlocked: Option<RefCell<Unlocked>>,
    /// The work on whole tables that the last operation has yet to do.
    pub sweeps: VecDeque<Sweep>,
    /// The operations of the request that wait for the sweeps.
    pub backlog: Vec<Bytes>,
    /// The transaction's share of the node's memory.
    pub lease: Lease,
    /// The memory that is still held for earlier requests.
    kept_bytes: usize,
    pub operations: u64,
    /// The memory that the request, or the part, being evaluated has taken.
    pub request_bytes: usize,
    pub outcome: Outcome,
    /// Whether the commit must be the last in its log entry.
    pub ends_entry: bool,
    /// How many of the latest row changes have yet to meet the capture filters.
    pub unfiltered: usize,
    /// How many times the capture filters have been applied.
    pub filterings: usize,
    /// On a snapshot: the row numbers that are reserved and not yet used, by table.
    pub row_numbers: BTreeMap<Id, Range<i64>>,
    /// On a snapshot: the farthest value that has been given to each table's identity.
    pub passed: BTreeMap<Id, i64>,
    /// What triggers have printed.
    pub notices: Vec<String>,
    /// Whether a conflict leaves the request id unused, as the caller will retry under it.
    pub keeps_id: bool,
    /// Where the commit came from, if a source makes it.
    pub origin: Option<sillage_proto::v1::Origin>,
    /// The user and the context that a source's upstream transaction named.
    pub author: (String, String),
    /// The stamp of a source's request that has paused.
    pub stamp: Option<Box<Stamp>>,
    /// The mirrors that a change of a source did not fit.
    pub misfits: BTreeSet<Id>,
    /// Whether the next operation's table has had its rows lifted.
    pub has_lifted: bool,
    /// The lowest level of the log's format that reads the commit.
    pub level: u32,
}

/// Effects that fill about one log entry. Rows and cells share no keys, so a chunk's cells can all
/// follow its other effects.
#[derive(Default)]
pub struct Chunk {
    effects: Vec<Effect>,
    cells: Vec<Cell>,
    pub bytes: usize,
}

impl Chunk {
    pub fn into_effects(mut self) -> Vec<Effect> {
        self.close_cells();
        self.effects
    }

    fn last_rows(&mut self) -> Option<&mut Vec<RowChange>> {
        match &mut self.effects.last_mut()?.action {
            Some(Action::Rows(rows)) => Some(&mut rows.changes),
            _ => None,
        }
    }

    fn close_cells(&mut self) {
        if !self.cells.is_empty() {
            let cells = std::mem::take(&mut self.cells);
            self.effects.push(Action::Cells(Cells { cells }).into());
        }
    }
}

/// A draft on a snapshot as it was between two statements. Locks and reserved numbers are not part of it.
pub struct Savepoint {
    catalog: Arc<Catalog>,
    tables: BTreeSet<Id>,
    passed: BTreeMap<Id, i64>,
    /// The lengths of `catalog_changes`, `journal` and `chunks`.
    lengths: [usize; 3],
    /// Of the last chunk: its bytes, its effects, and the rows of the last effect.
    last_chunk: [usize; 3],
    counts: [usize; 3],
    filterings: usize,
    ends_entry: bool,
    level: u32,
}

fn unspill(value: Bytes) -> Option<Stored> {
    (!value.is_empty()).then(|| Stored::decode(value))
}

impl Draft {
    pub fn new(catalog: Arc<Catalog>, chunk_bytes: usize, memory: &Memory) -> Draft {
        Draft {
            catalog,
            catalog_changes: Vec::new(),
            database: None,
            writes: BTreeMap::new(),
            write_bytes: 0,
            journal: None,
            spilled: None,
            chunks: Vec::new(),
            chunk_bytes,
            locks: None,
            unlocked: None,
            sweeps: VecDeque::new(),
            backlog: Vec::new(),
            lease: memory.lease("the transaction"),
            kept_bytes: 0,
            operations: 0,
            request_bytes: 0,
            outcome: Outcome::default(),
            ends_entry: false,
            tables: BTreeSet::new(),
            unfiltered: 0,
            filterings: 0,
            row_numbers: BTreeMap::new(),
            passed: BTreeMap::new(),
            notices: Vec::new(),
            keeps_id: false,
            origin: None,
            author: Default::default(),
            stamp: None,
            misfits: BTreeSet::new(),
            has_lifted: false,
            level: 0,
        }
    }

    /// Starts recording locks and unlocked reads, so the transaction can go on in a later request.
    pub fn may_stream(&mut self) {
        (self.locks, self.unlocked) = (Some(Locks::default()), Some(RefCell::default()));
    }

    /// Whether the current request has stopped with work left.
    pub fn is_paused(&self) -> bool {
        !self.sweeps.is_empty() || !self.backlog.is_empty()
    }

    /// Draws on the node's memory for all that it holds, and `more_bytes`. That includes the store
    /// that its writes may soon spill into, as spilling cannot be refused.
    pub fn make_room(&self, more_bytes: usize) -> Result<(), sillage_proto::Error> {
        let may_spill = self.unlocked.is_some() && self.write_bytes >= SPILL_BYTES / 8;
        let store = if may_spill || self.spilled.is_some() { self.spill_bytes() } else { 0 };
        self.lease.cover(self.kept_bytes + store + COPIES * self.request_bytes + more_bytes)
    }

    fn spill_bytes(&self) -> usize {
        SPILL_BYTES.min(self.lease.memory().bytes() / 3)
    }

    /// Gives back the memory of the effects that have gone to the log.
    pub fn end_request(&mut self) {
        let reads = self.unlocked.as_ref().map_or(0, |unlocked| unlocked.borrow().bytes());
        let backlog = self.backlog.iter().map(Bytes::len).sum::<usize>();
        let chunks = self.chunks.iter().map(|chunk| COPIES * chunk.bytes).sum::<usize>();
        (self.request_bytes, self.kept_bytes) = (0, self.write_bytes + reads + backlog + chunks);
        let store = if self.spilled.is_some() { self.spill_bytes() } else { 0 };
        // If it cannot grow to this now, its next request is refused.
        let _ = self.lease.resize(self.kept_bytes + store);
    }

    /// Replays the draft's catalog changes on a later catalog. Its locks have kept them valid.
    pub fn rebase(&mut self, head: &Arc<Catalog>) {
        self.catalog = head.clone();
        self.catalog_changes
            .iter()
            .for_each(|action| Arc::make_mut(&mut self.catalog).apply(action));
    }

    /// Notes the state of a draft that never spills. The caller keeps `more_bytes` with it.
    pub fn save(&mut self, more_bytes: usize) -> Savepoint {
        self.request_bytes += (more_bytes + 16 * (self.tables.len() + self.passed.len())) / COPIES;
        let last_chunk = self.chunks.last_mut().map(|chunk| {
            chunk.close_cells();
            [chunk.bytes, chunk.effects.len(), chunk.last_rows().map_or(0, |rows| rows.len())]
        });
        Savepoint {
            catalog: self.catalog.clone(),
            tables: self.tables.clone(),
            passed: self.passed.clone(),
            lengths: [
                self.catalog_changes.len(),
                self.journal.get_or_insert_default().len(),
                self.chunks.len(),
            ],
            last_chunk: last_chunk.unwrap_or_default(),
            counts: [self.write_bytes, self.request_bytes, self.unfiltered],
            filterings: self.filterings,
            ends_entry: self.ends_entry,
            level: self.level,
        }
    }

    /// Undoes all that was done since `saved`, even by a statement that failed halfway.
    pub fn restore(&mut self, saved: &Savepoint) {
        let ([catalog_changes, journal, chunks], [bytes, effects, rows]) =
            (saved.lengths, saved.last_chunk);
        for (key, replaced) in self.journal.get_or_insert_default().drain(journal..).rev() {
            match replaced {
                Some(stored) => self.writes.insert(key, stored),
                None => self.writes.remove(&key),
            };
        }
        self.catalog_changes.truncate(catalog_changes);
        self.chunks.truncate(chunks);
        if let Some(chunk) = self.chunks.last_mut() {
            (chunk.bytes, chunk.cells) = (bytes, Vec::new());
            chunk.effects.truncate(effects);
            chunk.last_rows().into_iter().for_each(|changes| changes.truncate(rows));
        }
        (self.catalog, self.tables, self.passed) =
            (saved.catalog.clone(), saved.tables.clone(), saved.passed.clone());
        [self.write_bytes, self.request_bytes, self.unfiltered] = saved.counts;
        (self.ends_entry, self.level, self.has_lifted) = (saved.ends_entry, saved.level, false);
        (self.sweeps, self.backlog, self.notices) = Default::default();
        if std::mem::replace(&mut self.filterings, saved.filterings) != saved.filterings {
            // These rows will meet the filters anew.
            self.unfiltered_rows()
                .for_each(|(.., row)| (row.omit_before, row.omit_after) = Default::default());
        }
    }

    /// The transaction's own write of `key`, if any. `Some(None)` is a removal.
    pub fn written(&self, key: &[u8]) -> Result<Option<Option<Stored>>> {
        Ok(match (self.writes.get(&key.into()), &self.spilled) {
            (Some(stored), _) => Some(stored.clone()),
            (None, Some(store)) => store.get(key)?.map(unspill),
            (None, None) => None,
        })
    }

    /// Puts the transaction's writes on top of a batch that was read from `span`.
    pub fn over(
        &self,
        mut batch: Batch<Stored>,
        span: (&[u8], &[u8]),
        most: usize,
    ) -> Result<Batch<Stored>> {
        if let Some(store) = &self.spilled {
            batch = batch.under(cells::read_batch(&**store, span, most, unspill)?);
        }
        Ok(batch.under_map(&self.writes, span, most, Option::clone))
    }

    /// The row changes that have yet to meet the capture filters, with their tables, the last first.
    pub fn unfiltered_rows(&mut self) -> impl Iterator<Item = (Id, bool, &mut RowChange)> {
        let effects = self.chunks.iter_mut().rev().flat_map(|chunk| chunk.effects.iter_mut().rev());
        let rows = effects.filter_map(|effect| match &mut effect.action {
            Some(Action::Rows(rows)) => Some(rows),
            _ => None,
        });
        let changes = rows.flat_map(|Rows { table, hidden, changes, .. }| {
            changes.iter_mut().rev().map(|change| (*table, *hidden, change))
        });
        changes.take(self.unfiltered)
    }

    /// Moves the transaction's writes out of memory, into a store that `open` makes the first time.
    pub fn spill(&mut self, open: impl FnOnce() -> Result<Arc<dyn Store>>) -> Result<()> {
        let store = self.spilled.take().map_or_else(open, Ok)?;
        let mut batch = store::Batch::default();
        for (key, stored) in std::mem::take(&mut self.writes) {
            match stored {
                Some(Stored { lsn, version, body }) => {
                    batch.put(&key.to_bytes(), &[&Stored::head(lsn, version), &body]);
                }
                None => batch.put(&key.to_bytes(), &[]),
            }
        }
        self.write_bytes = 0;
        self.spilled.insert(store).write(&batch)
    }

    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.chunks)
    }

    /// Takes the chunks that can grow no more.
    pub fn take_full_chunks(&mut self) -> Vec<Chunk> {
        let open = self.chunks.pop_if(|chunk| chunk.bytes < self.chunk_bytes);
        std::mem::replace(&mut self.chunks, open.into_iter().collect())
    }

    fn chunk(&mut self, bytes: usize) -> &mut Chunk {
        self.request_bytes += bytes + 8 * WRITE_OVERHEAD_BYTES;
        if self.chunks.last().is_none_or(|chunk| chunk.bytes >= self.chunk_bytes) {
            self.chunks.push(Chunk::default());
        }
        let chunk = self.chunks.last_mut().expect("one was just pushed");
        chunk.bytes += bytes + WRITE_OVERHEAD_BYTES;
        chunk
    }

    fn write(&mut self, key: &Bytes, version: u32, body: Option<&Bytes>) {
        self.tables.extend(keys::table_of(key));
        self.write_bytes += 8 * WRITE_OVERHEAD_BYTES + key.len() + body.map_or(0, Bytes::len);
        // It has no LSN yet, and no commit will ever have this one.
        let stored = body.map(|body| Stored { lsn: Lsn::MAX, version, body: body.clone() });
        let replaced = self.writes.insert(key[..].into(), stored);
        if let Some(journal) = &mut self.journal {
            journal.push((key[..].into(), replaced));
        }
    }

    /// Adds an effect that is neither a row nor a cell.
    pub fn effect(&mut self, action: Action) {
        if !matches!(
            action,
            Action::HoldSnapshot(_)
                | Action::ReleaseSnapshot(_)
                | Action::CleanUp(_)
                | Action::RewindTime(())
                | Action::NoteGap(_)
                | Action::DropInitialRows(_)
        ) {
            Arc::make_mut(&mut self.catalog).apply(&action);
            self.catalog_changes.push(action.clone());
        }
        self.ends_entry |= matches!(action, Action::SetCaptureJob(_));
        let effect = Effect::from(action);
        let chunk = self.chunk(effect.encoded_len());
        // Nothing is written under a table once it is dropped.
        chunk.close_cells();
        chunk.effects.push(effect);
    }

    pub fn set_cell(&mut self, key: Bytes, value: Option<Bytes>) {
        self.write(&key, 0, value.as_ref());
        let chunk = self.chunk(key.len() + value.as_ref().map_or(0, Bytes::len));
        chunk.cells.push(Cell { key, value });
    }

    /// Adds a change of a row. A `hidden` change is not captured.
    pub fn change_row(&mut self, table: Id, version: u32, hidden: bool, change: RowChange) {
        self.unfiltered += 1;
        self.write(&change.key, version, change.after.as_ref().filter(|_| !change.leaving));
        let images = [&change.before, &change.after].into_iter().flatten().map(Bytes::len);
        let chunk = self.chunk(change.key.len() + images.sum::<usize>());
        match chunk.effects.last_mut() {
            Some(Effect { action: Some(Action::Rows(rows)) })
                if (rows.table, rows.version, rows.hidden) == (table, version, hidden) =>
            {
                rows.changes.push(change)
            }
            _ => {
                let rows = Rows { table, version, hidden, changes: vec![change] };
                chunk.effects.push(Action::Rows(rows).into());
            }
        }
    }
}
