//! What a transaction has done so far: its effects for the log, and its writes for its own reads.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_capture::log::{Action, Cell, Cells, Effect, Id, RowChange, Rows, TableDef};
use sillage_proto::Lsn;
use sillage_storage::{Result, store::Store};

use super::Locks;
use crate::{
    Outcome,
    state::{Catalog, keys::Stored},
};

/// What a write costs beside its bytes, in the log or in memory.
const WRITE_OVERHEAD_BYTES: usize = 16;

pub struct Draft {
    /// The catalog at the head of the log, with this transaction's changes.
    pub catalog: Arc<Catalog>,
    /// Those changes.
    catalog_changes: Vec<Action>,
    pub database: Option<Id>,
    /// `None` removes a key.
    pub writes: BTreeMap<Bytes, Option<Bytes>>,
    pub write_bytes: usize,
    /// The earlier writes of a large transaction. A value is a 1 and its body, or empty if removed.
    spilled: Option<Arc<dyn Store>>,
    /// The effects that are not yet in the log, in runs of about `run_bytes`. Each is applied alone.
    runs: Vec<Run>,
    run_bytes: usize,
    /// Kept only for a streamed transaction.
    pub locks: Option<Locks>,
    pub operations: u64,
    /// The memory that the request, or the part, being evaluated has taken.
    pub request_bytes: usize,
    pub outcome: Outcome,
    /// Whether its commit must be the last of its entry.
    pub ends_entry: bool,
}

/// Rows and cells share no keys, so a run's cells can all follow its other effects.
#[derive(Default)]
pub struct Run {
    effects: Vec<Effect>,
    cells: Vec<Cell>,
    pub bytes: usize,
}

impl Run {
    pub fn into_effects(mut self) -> Vec<Effect> {
        self.close_cells();
        self.effects
    }

    fn close_cells(&mut self) {
        if !self.cells.is_empty() {
            let cells = std::mem::take(&mut self.cells);
            self.effects.push(Action::Cells(Cells { cells }).into());
        }
    }
}

impl Draft {
    pub fn new(catalog: Arc<Catalog>, run_bytes: usize) -> Draft {
        Draft {
            catalog,
            catalog_changes: Vec::new(),
            database: None,
            writes: BTreeMap::new(),
            write_bytes: 0,
            spilled: None,
            runs: Vec::new(),
            run_bytes,
            locks: None,
            operations: 0,
            request_bytes: 0,
            outcome: Outcome::default(),
            ends_entry: false,
        }
    }

    /// Puts its changes of the catalog on top of a later one. Its locks have kept them valid.
    pub fn rebase(&mut self, head: &Arc<Catalog>) {
        self.catalog = head.clone();
        self.catalog_changes
            .iter()
            .for_each(|action| Arc::make_mut(&mut self.catalog).apply(action));
    }

    /// What it has made of `key`, or `None` if it has not written it.
    pub fn written(&self, key: &[u8]) -> Result<Option<Option<Stored>>> {
        let body = match (self.writes.get(key), &self.spilled) {
            (Some(body), _) => Some(body.clone()),
            (None, Some(store)) => {
                store.get(key)?.map(|value| (!value.is_empty()).then(|| value.slice(1..)))
            }
            (None, None) => None,
        };
        // It has no LSN yet, and no commit will ever have this one.
        Ok(body.map(|body| body.map(|body| Stored { lsn: Lsn::MAX, body })))
    }

    /// Moves its writes out of memory, into a store that `open` makes the first time.
    pub fn spill(&mut self, open: impl FnOnce() -> Result<Arc<dyn Store>>) -> Result<()> {
        let store = self.spilled.take().map_or_else(open, Ok)?;
        let value = |body: Option<Bytes>| {
            body.map(|body| [&[1], &body[..]].concat().into()).unwrap_or_default()
        };
        self.write_bytes = 0;
        let batch = std::mem::take(&mut self.writes)
            .into_iter()
            .map(|(key, body)| (key, Some(value(body))));
        self.spilled.insert(store).write(batch.collect())
    }

    pub fn take_runs(&mut self) -> Vec<Run> {
        std::mem::take(&mut self.runs)
    }

    /// Takes the runs that can grow no more.
    pub fn take_full_runs(&mut self) -> Vec<Run> {
        let open = self.runs.pop_if(|run| run.bytes < self.run_bytes);
        std::mem::replace(&mut self.runs, open.into_iter().collect())
    }

    fn run(&mut self, bytes: usize) -> &mut Run {
        self.request_bytes += bytes + 8 * WRITE_OVERHEAD_BYTES;
        if self.runs.last().is_none_or(|run| run.bytes >= self.run_bytes) {
            self.runs.push(Run::default());
        }
        let run = self.runs.last_mut().expect("one was just pushed");
        run.bytes += bytes + WRITE_OVERHEAD_BYTES;
        run
    }

    fn write(&mut self, key: &Bytes, body: Option<&Bytes>) {
        self.write_bytes += 8 * WRITE_OVERHEAD_BYTES + key.len() + body.map_or(0, Bytes::len);
        self.writes.insert(key.clone(), body.cloned());
    }

    /// Adds an effect that is neither a row nor a cell.
    pub fn effect(&mut self, action: Action) {
        if !matches!(
            action,
            Action::HoldSnapshot(_) | Action::ReleaseSnapshot(_) | Action::CleanUp(_)
        ) {
            Arc::make_mut(&mut self.catalog).apply(&action);
            self.catalog_changes.push(action.clone());
        }
        let effect = Effect::from(action);
        let run = self.run(effect.encoded_len());
        // Nothing is written under a table once it is dropped.
        run.close_cells();
        run.effects.push(effect);
    }

    pub fn set_cell(&mut self, key: Bytes, value: Option<Bytes>) {
        self.write(&key, value.as_ref());
        self.run(key.len() + value.as_ref().map_or(0, Bytes::len)).cells.push(Cell { key, value });
    }

    pub fn change_row(&mut self, table: &TableDef, change: RowChange) {
        self.write(&change.key, change.after.as_ref().filter(|_| !change.leaving));
        let images = [&change.before, &change.after].into_iter().flatten().map(Bytes::len);
        let run = self.run(change.key.len() + images.sum::<usize>());
        match run.effects.last_mut() {
            Some(Effect { action: Some(Action::Rows(rows)) }) if rows.table == table.id => {
                rows.changes.push(change)
            }
            _ => {
                let rows = Rows { table: table.id, version: table.version, changes: vec![change] };
                run.effects.push(Action::Rows(rows).into());
            }
        }
    }
}
