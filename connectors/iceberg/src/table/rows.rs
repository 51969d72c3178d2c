//! Adds, removes and rewrites a table's rows, for its next snapshot.
//!
//! A new row goes to the end of an open data file, and a removed one is found through the index, and marked in
//! its file. An update is both. The index is built from the files when the first row is removed, so a table
//! that is only appended to never has one.

use std::collections::HashMap;

use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};
use sillage_parquet::{Cell, Field};
use sillage_proto::{Result, v1::Row};
use sillage_sink::{EncodedChange, Images, RowPage, Trail};

use super::{
    attempt::Attempt,
    compaction::FULL_BYTES,
    contents::{Contents, DataFile, id_range},
    data::{self, Draft},
    index::{Index, Scratch},
    layout::{Indexed, Layout, Split},
};

/// A data file ends at this many rows, however small they are, which bounds the cost of its deletes.
const FULL_ROWS: u64 = 4 << 20;

/// The values of a row's foreign columns.
type Foreign = Vec<Cell<'static>>;

/// The data file that takes new rows.
struct Open {
    draft: Draft,
    first_id: u64,
    deleted: RoaringBitmap,
}

pub struct Rows {
    pub contents: Contents,
    /// With what it was built for.
    index: Option<(Index, Indexed)>,
    open: Option<Open>,
    /// What rows that have left their keys take with them, by their new keys.
    moving: HashMap<Vec<u8>, Foreign>,
}

impl Rows {
    pub fn new(contents: Contents) -> Rows {
        Rows { contents, index: None, open: None, moving: HashMap::new() }
    }

    /// The size of the rows that wait in memory.
    pub fn waiting_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.draft.writer.waiting_bytes())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.open.as_mut().map_or(Ok(()), |open| open.draft.flush())
    }

    /// Ends the open file.
    pub fn close(&mut self, attempt: &Attempt) -> Result<()> {
        let Some(Open { draft, first_id, deleted }) = self.open.take() else { return Ok(()) };
        let entry = draft.finish(attempt)?;
        let ids = id_range(first_id, entry.rows);
        self.contents.data.insert(first_id, DataFile::new(entry, ids, deleted));
        Ok(())
    }

    /// Forgets the index, unless it suits this layout.
    pub fn fit(&mut self, layout: &Layout) {
        self.index.take_if(|own| own.1 != layout.indexed());
    }

    fn add(
        &mut self,
        attempt: &mut Attempt,
        layout: &Layout,
        cells: &mut [Cell],
        foreign: Foreign,
    ) -> Result<()> {
        layout.foreign.iter().zip(foreign).for_each(|(&at, cell)| cells[at] = cell);
        let id = self.contents.next_id;
        let open = match &mut self.open {
            Some(open) => open,
            None => self.open.insert(Open {
                draft: Draft::new(attempt, &layout.fields)?,
                first_id: id,
                deleted: RoaringBitmap::new(),
            }),
        };
        open.draft.push(cells)?;
        self.contents.next_id += 1;
        if let Some((index, _)) = &mut self.index {
            index.push(
                layout.identity.iter().map(|&at| &cells[at]),
                id,
                layout.foreign.iter().map(|&at| &cells[at]),
            )?;
        }
        let is_full = open.draft.writer.written_bytes() as u64 >= FULL_BYTES
            || open.draft.writer.rows() >= FULL_ROWS;
        if is_full { self.close(attempt) } else { Ok(()) }
    }

    fn build_index(
        &mut self,
        attempt: &Attempt,
        layout: &Layout,
        scratch: &Scratch,
    ) -> Result<Index> {
        self.close(attempt)?;
        self.contents.check_known()?;
        let mut index = scratch.index(!layout.key.is_empty(), attempt.files.waiter.clone())?;
        let fields = Vec::from_iter(
            layout.identity.iter().chain(&layout.foreign).map(|&at| layout.fields[at].clone()),
        );
        for file in self.contents.data.values() {
            let mut ids = live_ids(file);
            data::scan(
                &attempt.files,
                (&file.listed.entry, &file.deleted),
                &fields,
                &mut |cells| {
                    let (identity, foreign) = cells.split_at(layout.identity.len());
                    index.push(identity.iter(), ids.next().unwrap_or(u64::MAX), foreign.iter())
                },
            )?;
        }
        Ok(index)
    }

    /// Marks a row as deleted, and returns whether it was there.
    fn delete(&mut self, id: u64) -> bool {
        match &mut self.open {
            Some(open) if id >= open.first_id => open.deleted.insert((id - open.first_id) as u32),
            _ => self.contents.delete(id),
        }
    }

    /// What a row has taken with it from another key.
    fn arrive(&mut self, layout: &Layout, row: &Split) -> Option<Foreign> {
        if self.moving.is_empty() { None } else { self.moving.remove(&layout.key_of(row)) }
    }

    /// Applies changes, and returns the first row that was to be removed and is not there.
    pub fn apply(
        &mut self,
        (attempt, layout, scratch): (&mut Attempt, &Layout, &Scratch),
        changes: &[EncodedChange],
    ) -> Result<Option<Row>> {
        let (mut row, mut cells) = (Split::default(), Vec::new());
        for EncodedChange { places, images: Images { before, after, other_key, .. }, .. } in changes
        {
            let mut foreign = Foreign::new();
            if let Some(before) = before {
                layout.read(row.take(before, places), Some(&layout.identity), &mut cells)?;
                let index = match &mut self.index {
                    Some((index, _)) => index,
                    None => {
                        let index = self.build_index(attempt, layout, scratch)?;
                        &mut self.index.insert((index, layout.indexed())).0
                    }
                };
                let Some(found) = index.pop(cells.iter())?.filter(|found| self.delete(found.0))
                else {
                    return row.decode().map(Some);
                };
                foreign = found.1;
            }
            match (after, other_key) {
                (Some(after), _) => {
                    layout.read(row.take(after, places), None, &mut cells)?;
                    let moved = other_key.as_ref().and_then(|_| self.arrive(layout, &row));
                    self.add(attempt, layout, &mut cells, moved.unwrap_or(foreign))?;
                }
                (None, Some(key)) if foreign.iter().any(|own| *own != Cell::Null) => {
                    self.moving.insert(key.to_vec(), foreign);
                }
                (None, _) => {}
            }
        }
        Ok(None)
    }

    /// Replaces all rows with those of `pages`, which keep their foreign columns. Returns how many rows that
    /// has deleted of the files that are `guarded`, beside those that `trail` shows to be ours.
    pub fn replace(
        &mut self,
        (attempt, layout, scratch): (&mut Attempt, &Layout, &Scratch),
        (pages, trail): (impl Iterator<Item = Result<RowPage>>, &Trail),
        guarded: impl Fn(&str) -> bool,
    ) -> Result<u64> {
        self.close(attempt)?;
        let is_guarded = |file: &&DataFile| guarded(&file.listed.entry.location);
        let old = Vec::from_iter(self.contents.data.keys().copied());
        let needs_old =
            self.contents.data.values().any(|own| is_guarded(&own) || !layout.foreign.is_empty());
        let mut index = match self.index.take().filter(|_| needs_old) {
            None if needs_old => Some(self.build_index(attempt, layout, scratch)?),
            built => built.map(|own| own.0),
        };
        // The old row with this identity, which is then accounted for.
        let mut take = |rows: &mut Rows, identity: Option<Vec<Cell>>| -> Result<Option<Foreign>> {
            let Some((index, identity)) = index.as_mut().zip(identity) else { return Ok(None) };
            Ok(index
                .pop(identity.iter())?
                .filter(|found| rows.contents.delete(found.0))
                .map(|found| found.1))
        };
        for (old, new) in if needs_old { trail.moves() } else { Vec::new() } {
            let foreign = take(self, layout.of_key(&old))?;
            self.moving.extend(foreign.map(|foreign| (new.encode_to_vec(), foreign)));
        }
        for page in pages {
            let (page, mut row, mut cells) = (page?, Split::default(), Vec::new());
            for encoded in page.encoded.rows() {
                layout.read(row.take(encoded, &page.places), None, &mut cells)?;
                let identity = needs_old
                    .then(|| layout.identity.iter().map(|&at| cells[at].clone()).collect());
                let foreign = take(self, identity)?;
                let foreign = self.arrive(layout, &row).or(foreign);
                self.add(attempt, layout, &mut cells, foreign.unwrap_or_default())?;
            }
        }
        for key in trail.left() {
            while take(self, layout.of_key(&key))?.is_some() {}
        }
        self.close(attempt)?;
        let lost = old
            .iter()
            .map(|first| &self.contents.data[first])
            .filter(is_guarded)
            .map(DataFile::live_rows)
            .sum();
        old.into_iter().for_each(|first| self.contents.remove(first));
        self.contents.clear_deletes();
        Ok(lost)
    }

    /// Writes the live rows of neighbouring files as one file. They are read as `from`, and written as `to`.
    pub fn rewrite(
        &mut self,
        attempt: &mut Attempt,
        run: &[u64],
        (from, to): (&[Field], &[Field]),
        convert: &dyn Fn(&mut [Cell]) -> Result<()>,
    ) -> Result<()> {
        self.contents.check_known()?;
        let (mut draft, mut ids) = (Draft::new(attempt, to)?, RoaringTreemap::new());
        for first in run {
            let file = &self.contents.data[first];
            data::scan(&attempt.files, (&file.listed.entry, &file.deleted), from, &mut |cells| {
                convert(cells)?;
                draft.push(cells)
            })?;
            ids.append(live_ids(file)).expect("the files are in the order of their ids");
            self.contents.remove(*first);
        }
        self.contents
            .data
            .insert(run[0], DataFile::new(draft.finish(attempt)?, ids, RoaringBitmap::new()));
        Ok(())
    }

    pub fn end_transaction(&mut self) {
        self.moving = HashMap::new();
    }
}

/// The ids of a file's rows that are not deleted, in their order.
fn live_ids(file: &DataFile) -> impl Iterator<Item = u64> {
    let mut deleted = file.deleted.iter().peekable();
    file.ids
        .iter()
        .zip(0..)
        .filter(move |(_, at)| deleted.next_if_eq(at).is_none())
        .map(|own| own.0)
}
