//! One table of a lake, and the transaction that is open on it.
//!
//! `rows` writes changes through the `layout` into `data` files, finds rows by the `index`, and keeps the
//! `contents` that a commit lists. `evolve` alters the schema. After a commit, `compaction` chooses files to write
//! again, and `sweep` deletes those that are no longer needed. Every file is named by its `attempt`.

mod attempt;
mod compaction;
mod contents;
mod data;
mod evolve;
mod index;
mod layout;
mod rows;
mod sweep;

use std::{collections::BTreeMap, sync::Arc};

use sillage_connector::fatal;
use sillage_parquet::{Cell, Field};
use sillage_proto::{Result, excerpt, v1::Row};
use sillage_sink::{
    BATCH_BYTES, EncodedChange, RowPage, Step, SyncedTable, TableRef, Trail, miscounted, unfit,
    unwritable,
};

pub use self::{
    attempt::random_id, evolve::first_schema, index::Scratch, layout::Layout, sweep::purge,
};
use self::{
    attempt::{Attempt, origins},
    compaction::Size,
    contents::Contents,
    evolve::{Evolution, Rewrite},
    rows::Rows,
};
use crate::{
    catalog::{Catalog, Loaded},
    ledger::{MARK, Mark},
    options::Options,
    spec::metadata::{Schema, Snapshot, Update, now_ms},
};

/// The key of a snapshot's summary that has the LSN which it is as of.
const LSN: &str = "sillage.lsn";

/// What all tables of a lake share.
pub struct Shared {
    pub catalog: Box<dyn Catalog>,
    pub options: Options,
    pub scratch: Scratch,
}

/// Which of the rows that a load does not bring it must not delete.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    None,
    /// Those in files that another engine has written.
    Others,
    All,
}

/// Whether more upkeep can be due.
pub enum Tended {
    Fully,
    Partly,
}

pub struct Table {
    name: TableRef,
    shared: Arc<Shared>,
    pub loaded: Loaded,
    /// With the changes of the open transaction, as is the highest id so far.
    pub schema: Schema,
    last_id: i32,
    /// Read when they are first needed. With no open transaction, they are those of `loaded`.
    rows: Option<Rows>,
    attempt: Option<Attempt>,
    /// Made when it is first needed in a transaction, and after each step.
    layout: Option<Layout>,
    needs_sweep: bool,
}

impl Table {
    pub fn new(name: TableRef, shared: Arc<Shared>, loaded: Loaded) -> Table {
        let (schema, last_id) = (loaded.metadata.schema(), loaded.metadata.last_column_id);
        Table {
            name,
            shared,
            loaded,
            schema,
            last_id,
            rows: None,
            attempt: None,
            layout: None,
            needs_sweep: true,
        }
    }

    pub fn is_open(&self) -> bool {
        self.attempt.is_some()
    }

    /// Takes newer metadata. What is known of the rows stays if they are still those of the snapshot `known`.
    fn adopt(&mut self, loaded: Loaded, known: Option<i64>) {
        let is_same = loaded.metadata.table_uuid == self.loaded.metadata.table_uuid
            && loaded.metadata.current().map(|own| own.snapshot_id) == known;
        let (rows, needs_sweep) = (self.rows.take().filter(|_| is_same), self.needs_sweep);
        *self = Table {
            rows,
            needs_sweep,
            ..Table::new(self.name.clone(), self.shared.clone(), loaded)
        };
    }

    pub fn refresh(&mut self, loaded: Loaded) {
        assert!(!self.is_open());
        self.adopt(loaded, self.loaded.metadata.current().map(|own| own.snapshot_id));
    }

    fn fields(&self) -> Result<Vec<Field>> {
        layout::fields(&self.name, &self.schema).map_err(|own| unwritable(&own))
    }

    fn rows(&mut self) -> Result<&mut Rows> {
        let rows =
            self.rows.take().map_or_else(|| Contents::read(&self.loaded).map(Rows::new), Ok)?;
        Ok(self.rows.insert(rows))
    }

    /// The rows and the attempt, which this begins if it has not begun.
    fn open(&mut self) -> Result<(&mut Rows, &mut Attempt)> {
        self.rows()?;
        let attempt = self.attempt.get_or_insert_with(|| Attempt::new(&self.loaded));
        Ok((self.rows.as_mut().expect("they have just been read"), attempt))
    }

    /// Begins a transaction, which will have a snapshot even if nothing changes.
    pub fn begin(&mut self, synced: &SyncedTable) -> Result<()> {
        self.open()?;
        while self.evolve(synced, |own| own.make_text())? {}
        Ok(())
    }

    /// Does something with the rows, as our table `synced` lies in them.
    fn write<T>(
        &mut self,
        synced: &SyncedTable,
        work: impl FnOnce(&mut Rows, (&mut Attempt, &Layout, &Scratch)) -> Result<T>,
    ) -> Result<T> {
        let (shared, known) = (self.shared.clone(), self.layout.take());
        let is_new = known.is_none();
        let layout = known
            .map_or_else(|| Layout::new(synced, &self.schema), Ok)
            .map_err(|own| unwritable(&own))?;
        let (rows, attempt) = self.open()?;
        if is_new {
            rows.fit(&layout);
        }
        let done = attempt
            .files
            .waiter
            .step()
            .and_then(|()| work(rows, (attempt, &layout, &shared.scratch)));
        self.layout = Some(layout);
        done
    }

    pub fn apply(&mut self, synced: &SyncedTable, changes: &[EncodedChange]) -> Result<()> {
        self.write(synced, |rows, (attempt, layout, scratch)| {
            match rows.apply((attempt, layout, scratch), changes)? {
                Some(row) => Err(miscounted(
                    &synced.target,
                    format!("the lake lacks {}; run `sillage sync recopy`", layout.describe(&row)),
                )),
                None => Ok(()),
            }
        })
    }

    /// Makes the table equal to a load's pages.
    pub fn replace(
        &mut self,
        synced: &SyncedTable,
        load: (impl Iterator<Item = Result<RowPage>>, &Trail),
        guard: Guard,
    ) -> Result<()> {
        let origin = origins(&self.loaded.metadata);
        let is_guarded =
            |file: &str| guard == Guard::All || (guard == Guard::Others && origin(file).is_none());
        match self.write(synced, |rows, with| rows.replace(with, load, is_guarded))? {
            0 => Ok(()),
            lost => Err(fatal(format!(
                "{} has rows that this sync has not written, {lost} in all; run `sillage sync recopy` to delete them",
                self.name
            ))),
        }
    }

    pub fn alter(&mut self, after: &SyncedTable, step: &Step) -> Result<()> {
        self.evolve(after, |own| own.take(step)).map(drop)
    }

    /// Changes the schema, and returns whether that had the rows written again.
    fn evolve(
        &mut self,
        table: &SyncedTable,
        change: impl FnOnce(&mut Evolution) -> Option<Rewrite>,
    ) -> Result<bool> {
        self.close()?;
        self.layout = None;
        let (schema, last_id, options) =
            (&mut self.schema, &mut self.last_id, &self.shared.options);
        let Some(rewrite) = change(&mut Evolution { schema, last_id, options, table }) else {
            return Ok(false);
        };
        let (Rewrite::Fill(at, _) | Rewrite::Convert(at, ..)) = rewrite;
        let to = self.fields()?;
        let (mut from, of) = (to.clone(), to[at].of);
        if let Rewrite::Convert(_, old, _) = &rewrite {
            (from[at].id, from[at].of) = (old.id, old.of().unwrap_or(of));
        }
        let convert = |cells: &mut [Cell]| {
            let value = match &rewrite {
                Rewrite::Fill(_, value) => value.clone(),
                Rewrite::Convert(_, _, column) => {
                    let mut value = from[at].of.value(cells[at].clone()).unwrap_or_default();
                    let _ = column.admit(&mut value);
                    value
                }
            };
            cells[at] = match of.cell(&value) {
                Ok(cell) => cell.into_owned(),
                // The load that follows has the value.
                Err(_) if table.is_due() => Cell::Null,
                Err(why) => {
                    let (column, name) = (excerpt(&to[at].name), &table.target);
                    return Err(unfit(
                        name,
                        format!(
                            "the lake cannot hold column {column} of {name}, as {why}; run `sillage sync recopy`"
                        ),
                    ));
                }
            };
            Ok(())
        };
        let (rows, attempt) = self.open()?;
        for first in Vec::from_iter(rows.contents.data.keys().copied()) {
            rows.rewrite(attempt, &[first], (&from, &to), &convert)?;
        }
        Ok(true)
    }

    fn close(&mut self) -> Result<()> {
        self.rows
            .as_mut()
            .zip(self.attempt.as_ref())
            .map_or(Ok(()), |(rows, attempt)| rows.close(attempt))
    }

    pub fn waiting_bytes(&self) -> usize {
        self.rows.as_ref().map_or(0, Rows::waiting_bytes)
    }

    /// Frees the memory of the rows that wait.
    pub fn flush(&mut self) -> Result<()> {
        self.rows.as_mut().map_or(Ok(()), Rows::flush)
    }

    pub fn has_rows(&mut self) -> Result<bool> {
        self.close()?;
        Ok(self.rows()?.contents.data.values().any(|own| own.live_rows() > 0))
    }

    /// Gives all rows to `send`, with these columns.
    pub fn read(
        &mut self,
        columns: &[String],
        mut send: impl FnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        self.close()?;
        let (all, files) = (self.fields()?, self.loaded.files.clone());
        let fields = Vec::from_iter(
            columns.iter().filter_map(|name| all.iter().find(|own| own.name == *name).cloned()),
        );
        let (contents, mut page, mut bytes) = (&self.rows()?.contents, Vec::new(), 0);
        contents.check_known()?;
        for file in contents.data.values() {
            data::scan(&files, (&file.listed.entry, &file.deleted), &fields, &mut |cells| {
                let row = cells
                    .iter()
                    .zip(&fields)
                    .map(|(cell, field)| field.of.value(cell.clone()))
                    .collect::<Option<Row>>();
                let row = row.ok_or_else(|| {
                    data::unreadable(
                        &file.listed.entry.location,
                        "it has a value that is out of range",
                    )
                })?;
                bytes += prost::Message::encoded_len(&row) + 1;
                page.push(row);
                if bytes < BATCH_BYTES {
                    return Ok(());
                }
                bytes = 0;
                send(std::mem::take(&mut page))
            })?;
        }
        send(page)
    }

    /// Commits the open transaction. `mark` makes the table's mark, given the id of the new snapshot.
    pub fn commit(&mut self, mark: impl FnOnce(i64) -> Mark) -> Result<Commit> {
        let (rows, attempt) = self.open()?;
        rows.close(attempt)?;
        rows.end_transaction();
        let mark = mark(attempt.snapshot);
        let json = serde_json::to_string(&mark).map_err(|error| fatal(error.to_string()))?;
        let expired = self.loaded.metadata.expired(self.shared.options.keep, now_ms());
        self.needs_sweep |= !expired.is_empty();
        self.publish(
            [(LSN.into(), mark.bookmark.lsn)].into(),
            [(MARK.into(), json)].into(),
            expired,
        )
    }

    fn publish(
        &mut self,
        summary: BTreeMap<String, String>,
        properties: BTreeMap<String, String>,
        expired: Vec<i64>,
    ) -> Result<Commit> {
        let (mut attempt, rows) =
            self.attempt.take().zip(self.rows.as_mut()).expect("a transaction is open");
        let (metadata, id) = (&self.loaded.metadata, attempt.snapshot);
        let schema = metadata.number(self.schema.clone());
        let mut snapshot = Snapshot {
            snapshot_id: id,
            parent_snapshot_id: metadata.current().map(|own| own.snapshot_id),
            sequence_number: attempt.sequence,
            timestamp_ms: 0,
            manifest_list: String::new(),
            summary,
            schema_id: Some(schema.schema_id),
        };
        rows.contents.write(&mut attempt, (&schema, metadata.default_spec_id), &mut snapshot)?;
        snapshot.timestamp_ms = now_ms().max(metadata.last_updated_ms + 1);
        attempt.files.waiter.step()?;
        attempt.send();
        let update = Update { schema, snapshot, properties, expired };
        Ok(Commit {
            snapshot: id,
            loaded: self.shared.catalog.commit(&self.name, &self.loaded, update)?,
        })
    }

    /// Goes on from a commit that has succeeded.
    pub fn settle(&mut self, commit: Commit) {
        self.adopt(commit.loaded, Some(commit.snapshot));
    }

    /// Compacts and sweeps after a commit at `lsn`. If that fails, the table can still be written.
    pub fn tend(&mut self, lsn: &str) -> Result<Tended> {
        let compacted = self.compact(lsn).inspect_err(|_| (self.rows, self.attempt) = (None, None));
        if self.needs_sweep {
            sweep::sweep(&self.loaded)?;
            self.needs_sweep = false;
        }
        compacted
    }

    fn compact(&mut self, lsn: &str) -> Result<Tended> {
        // If they are not known, another engine has committed since.
        let Some(rows) = &mut self.rows else { return Ok(Tended::Fully) };
        let size = |own: &contents::DataFile| Size {
            bytes: own.listed.entry.bytes,
            rows: own.listed.entry.rows,
            deleted: own.deleted.len(),
        };
        let (firsts, sizes): (Vec<_>, Vec<_>) =
            rows.contents.data.iter().map(|(first, own)| (*first, size(own))).unzip();
        let runs = compaction::plan(&sizes);
        if runs.is_empty() {
            return Ok(Tended::Fully);
        }
        let fields = self.fields()?;
        let (rows, attempt) = self.open()?;
        runs.into_iter().try_for_each(|run| {
            rows.rewrite(attempt, &firsts[run], (&fields, &fields), &|_| Ok(()))
        })?;
        let summary = [(LSN.into(), lsn.into()), ("operation".into(), "replace".into())];
        self.publish(summary.into(), BTreeMap::new(), Vec::new())
            .map(|commit| self.settle(commit))?;
        Ok(Tended::Partly)
    }
}

/// A snapshot that the catalog has taken, and the table after it.
pub struct Commit {
    pub snapshot: i64,
    loaded: Loaded,
}
