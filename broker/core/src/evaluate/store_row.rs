//! Puts whole rows into a table and takes them out, with their constraints and index entries.
//!
//! A rewrite has two halves. All rows of a statement leave their old keys before any arrives at its
//! new one, so that keys are checked at the statement's end.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use sillage_log::{IndexDef, RowChange, image};
use sillage_proto::{Error, Reason, excerpt, limits, v1::Row};
use sillage_sql::plan::Expression;
use sillage_storage::fault::Result;

use super::{Evaluation, counters::farther, draft::COPIES, locks::Lock, with_fact};
use crate::state::{
    Table,
    cells::Cells,
    keys::{self, Part},
    rows::Found,
};

/// The writes of one statement to one table. [`Evaluation::close`] does what follows from them.
pub struct Pen {
    pub table: Arc<Table>,
    pub checks: Vec<Expression>,
    /// Whether its rows are only stored in another way.
    pub hidden: bool,
    /// Whether a trigger or a foreign key needs the images below.
    pub keeps: bool,
    pub inserted: Vec<Bytes>,
    /// Before and after.
    pub updated: Vec<(Bytes, Bytes)>,
    pub deleted: Vec<Bytes>,
    /// Whether it inserts, updates and deletes, if only no rows.
    pub events: [bool; 3],
    /// The places of the columns that its updates set.
    pub set: Vec<usize>,
    /// The farthest value of the identity among its rows.
    pub farthest: Option<i64>,
}

/// A row that gets new values.
pub struct Rewrite {
    /// Its place among the caller's rows.
    row: usize,
    key: Bytes,
    before: Bytes,
    after: Bytes,
    /// Whether a value of its primary key or of a unique index changes.
    moves: bool,
}

impl Rewrite {
    /// What it will take in the log.
    pub fn bytes(&self) -> usize {
        (1 + usize::from(self.moves))
            * (128 + self.key.len() + self.before.len() + self.after.len())
    }

    fn changes(&self, places: &[u32]) -> bool {
        image::project(&self.before, places) != image::project(&self.after, places)
    }

    /// The indexes in which its entry changes.
    fn reindexed<'t>(&self, table: &'t Table) -> Vec<&'t IndexDef> {
        table
            .def
            .indexes
            .iter()
            .filter(|index| self.moves || (index.shared && self.changes(&index.columns)))
            .collect()
    }
}

fn duplicate(table: &Table, index: Option<&IndexDef>, row: &Row) -> Error {
    let places = table.key_places(index);
    let values: Vec<_> =
        places.iter().map(|&place| row.values[place as usize].to_string()).collect();
    let (columns, values) = (table.names(places), excerpt(&values.join(", ")));
    let what = index.map_or("its primary key".into(), |index| {
        format!("its unique index {}", excerpt(&index.name))
    });
    let message = format!(
        "table {} already has a row with {values} in {what} ({}); change the value, or upsert",
        table.quoted(),
        columns.join(", ")
    );
    let name = index.map_or(&table.def.primary_key_name, |index| &index.name);
    Error::new(Reason::DuplicateKey, message).with("column", &columns[0]).with("constraint", name)
}

fn suffix(row_key: &Bytes) -> Bytes {
    row_key.slice(keys::TABLE_PART_BYTES..)
}

/// Where an index lists the row at `key`, if it does.
fn entry(table: &Table, index: &IndexDef, key: &Bytes, row: &Row) -> Result<Option<Bytes>> {
    let entry = table.key_of(Some(index), &row.values)?;
    Ok(entry.map(|entry| if index.shared { keys::join(&[&entry, &suffix(key)]) } else { entry }))
}

impl Evaluation<'_> {
    pub(super) fn open(&mut self, table: &Arc<Table>, events: [bool; 3]) -> Result<Pen> {
        self.lock(Lock::Table(table.def.id))?;
        let is_parent = !self.database()?.children(table.def.id).is_empty();
        let keeps =
            is_parent || !table.def.triggers.is_empty() || table.references().next().is_some();
        let (hidden, inserted, updated, deleted, set, farthest) = Default::default();
        let (table, checks) = (table.clone(), self.checks_of(table)?);
        Ok(Pen { table, checks, hidden, keeps, inserted, updated, deleted, events, set, farthest })
    }

    /// A few keys can stand for very large rows, so the request's own size bounds nothing.
    pub(super) fn check_size(&self, more_bytes: usize) -> Result<()> {
        if self.draft.request_bytes + more_bytes > limits::CHANGED_BYTES {
            let message = "the rows that are changed take over 512 MiB, before and after; change fewer \
                           at a time, or send them as a streamed transaction";
            return Err(Error::limit(limits::CHANGED_BYTES, message).into());
        }
        Ok(self.draft.make_room(COPIES * more_bytes)?)
    }

    /// The image of a row that is fit to store.
    fn encode(&self, pen: &mut Pen, row: &Row) -> Result<Bytes> {
        if !pen.hidden {
            self.verify(&pen.table, &pen.checks, row)?;
        }
        if let Some((place, identity)) = pen.table.identity() {
            pen.farthest = farther(identity, pen.farthest, row.values[place].as_integer());
        }
        let image = row.encode_to_vec();
        if image.len() > limits::ROW_BYTES {
            let message = format!(
                "a row of {} is over 64 MiB; keep its large values elsewhere",
                pen.table.quoted()
            );
            return Err(Error::limit(limits::ROW_BYTES, message).into());
        }
        Ok(image.into())
    }

    fn log(&mut self, pen: &Pen, change: RowChange) -> Result<()> {
        self.draft.change_row(pen.table.def.id, pen.table.def.version, pen.hidden, change);
        self.driver.tick()?;
        self.check_size(0)
    }

    /// Gives where the row lies.
    pub(super) fn add_row(&mut self, pen: &mut Pen, row: &Row) -> Result<Bytes> {
        let (image, table) = (self.encode(pen, row)?, &pen.table);
        let key = match self.free_primary_key(table, row)? {
            Some(key) => key,
            None => keys::join(&[
                &keys::table_part(table.def.id, Part::Rows),
                &self.row_number(table.def.id)?.to_be_bytes(),
            ]),
        };
        table.def.indexes.iter().try_for_each(|index| self.enter_index(table, index, &key, row))?;
        self.enter_hashes(table, &key, &image)?;
        pen.inserted.extend(pen.keeps.then(|| image.clone()));
        self.draft.outcome.inserted += u64::from(!pen.hidden);
        self.log(pen, RowChange { key: key.clone(), after: Some(image), ..RowChange::default() })
            .map(|()| key)
    }

    pub(super) fn remove_row(&mut self, pen: &mut Pen, found: Found) -> Result<()> {
        let key = self.leave_hashes(&pen.table, found.key, &found.stored.body)?;
        self.log_removal(pen, Found { key, ..found })
    }

    /// Removes a row of a table that is being emptied, so its equal rows need not be found again.
    pub(super) fn discard_row(&mut self, pen: &mut Pen, found: Found) -> Result<()> {
        if pen.table.def.primary_key.is_empty() {
            let top = Bytes::from(pen.table.hash_key(&found.stored.body));
            let link = keys::join(&[&top, &suffix(&found.key)]);
            // Only the bottom row of a stack has no link.
            let own = if self.cell(&link)?.is_some() { link } else { top };
            self.draft.set_cell(own, None);
        }
        self.log_removal(pen, found)
    }

    fn log_removal(&mut self, pen: &mut Pen, Found { key, stored }: Found) -> Result<()> {
        let table = &pen.table;
        self.leave_indexes(table, table.def.indexes.iter().collect(), &key, &stored.body)?;
        pen.deleted.extend(pen.keeps.then(|| stored.body.clone()));
        self.draft.outcome.deleted += u64::from(!pen.hidden);
        self.log(pen, RowChange { key, before: Some(stored.body), ..RowChange::default() })
    }

    /// Plans to give a row new values. `None` if no value changes.
    pub(super) fn plan_rewrite(
        &mut self,
        pen: &mut Pen,
        row: usize,
        found: Found,
        new: &Row,
    ) -> Result<Option<Rewrite>> {
        let (before, after) = (found.stored.body, self.encode(pen, new)?);
        pen.updated.extend(pen.keeps.then(|| (before.clone(), after.clone())));
        self.draft.outcome.updated += 1;
        let mut rewrite = Rewrite { row, key: found.key, before, after, moves: false };
        let mut keys = pen
            .table
            .unique_indexes()
            .map(|index| &index.columns)
            .chain([&pen.table.def.primary_key]);
        rewrite.moves = keys.any(|places| rewrite.changes(places));
        Ok(Some(rewrite).filter(|rewrite| rewrite.before != rewrite.after))
    }

    pub(super) fn rewrite(&mut self, pen: &Pen, mut rewrites: Vec<Rewrite>) -> Result<()> {
        rewrites.iter_mut().try_for_each(|rewrite| self.leave(pen, rewrite))?;
        rewrites.into_iter().try_for_each(|rewrite| {
            let row = rewrite.row;
            self.arrive(pen, rewrite).map_err(|fault| with_fact(fault, "row", row))
        })
    }

    /// Gives rows new values, all at once.
    pub(super) fn rewrite_all(
        &mut self,
        pen: &mut Pen,
        rows: impl IntoIterator<Item = (Found, Row)>,
    ) -> Result<()> {
        let mut rewrites = Vec::new();
        for (n, (found, new)) in rows.into_iter().enumerate() {
            rewrites.extend(self.plan_rewrite(pen, n, found, &new)?);
        }
        self.rewrite(pen, rewrites)
    }

    fn leave(&mut self, pen: &Pen, rewrite: &mut Rewrite) -> Result<()> {
        let table = &pen.table;
        rewrite.key = self.leave_hashes(table, rewrite.key.clone(), &rewrite.before)?;
        self.leave_indexes(table, rewrite.reindexed(table), &rewrite.key, &rewrite.before)?;
        if !rewrite.moves {
            return Ok(());
        }
        let (key, before, after) =
            (rewrite.key.clone(), Some(rewrite.before.clone()), Some(rewrite.after.clone()));
        self.log(pen, RowChange { key, before, after, leaving: true, ..RowChange::default() })
    }

    fn arrive(&mut self, pen: &Pen, rewrite: Rewrite) -> Result<()> {
        let (table, indexes) = (&pen.table, rewrite.reindexed(&pen.table));
        let Rewrite { mut key, before, after, moves, .. } = rewrite;
        if moves || !indexes.is_empty() {
            let new = keys::decode(&after)?;
            if moves {
                key = self.free_primary_key(table, &new)?.unwrap_or(key);
            }
            indexes.into_iter().try_for_each(|index| self.enter_index(table, index, &key, &new))?;
        }
        self.enter_hashes(table, &key, &after)?;
        self.log(
            pen,
            RowChange {
                key,
                before: Some(before),
                after: Some(after),
                arriving: moves,
                ..RowChange::default()
            },
        )
    }

    /// The row's key, which no other row has. `None` if the table has no primary key.
    fn free_primary_key(&self, table: &Table, row: &Row) -> Result<Option<Bytes>> {
        match table.key_of(None, &row.values)?.filter(|_| !table.def.primary_key.is_empty()) {
            Some(key) if self.cell(&key)?.is_some() => Err(duplicate(table, None, row).into()),
            key => Ok(key),
        }
    }

    pub(super) fn enter_index(
        &mut self,
        table: &Table,
        index: &IndexDef,
        key: &Bytes,
        row: &Row,
    ) -> Result<()> {
        let Some(entry) = entry(table, index, key, row)? else { return Ok(()) };
        if !index.shared && self.cell(&entry)?.is_some() {
            return Err(duplicate(table, Some(index), row).into());
        }
        self.draft.set_cell(entry, Some(suffix(key)));
        Ok(())
    }

    fn leave_indexes(
        &mut self,
        table: &Table,
        indexes: Vec<&IndexDef>,
        key: &Bytes,
        image: &[u8],
    ) -> Result<()> {
        let row = if indexes.is_empty() { Row::default() } else { keys::decode(image)? };
        for index in indexes {
            entry(table, index, key, &row)?
                .into_iter()
                .for_each(|entry| self.draft.set_cell(entry, None));
        }
        Ok(())
    }

    /// Equal rows of a table with no primary key form a stack, so each step takes constant time.
    fn enter_hashes(&mut self, table: &Table, key: &Bytes, image: &[u8]) -> Result<()> {
        if table.def.primary_key.is_empty() {
            let top = Bytes::from(table.hash_key(image));
            if let Some(below) = self.cell(&top)? {
                self.draft.set_cell(keys::join(&[&top, &suffix(key)]), Some(below.body));
            }
            self.draft.set_cell(top, Some(suffix(key)));
        }
        Ok(())
    }

    /// Gives the row that leaves. Of equal rows that is the top one, which nobody can tell from `key`.
    fn leave_hashes(&mut self, table: &Table, key: Bytes, image: &[u8]) -> Result<Bytes> {
        if !table.def.primary_key.is_empty() {
            return Ok(key);
        }
        let top = Bytes::from(table.hash_key(image));
        let number = self.cell(&top)?.map_or_else(|| suffix(&key), |top| top.body);
        let link = keys::join(&[&top, &number]);
        let below = self.cell(&link)?.map(|below| below.body);
        if below.is_some() {
            self.draft.set_cell(link, None);
        }
        self.draft.set_cell(top, below);
        Ok(keys::join(&[&key[..keys::TABLE_PART_BYTES], &number]))
    }
}
