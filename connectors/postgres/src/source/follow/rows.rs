//! Turns the stream's row changes into operations on a mirror.
//!
//! Only the key of an old row is used, as its other values can be NULLs that stand for "not
//! logged". The mirror itself supplies the before image, and any unchanged value that was not sent.

use sillage_proto::{
    Result,
    v1::{Row, Value},
};

use crate::source::{
    batch::Batch,
    error::needs_recopy,
    replication::pgoutput::{Cell, Change},
    schema::allow_null,
    stored::TrackedTable,
    types,
};

/// A short key can stand for a large row, which the node holds in memory while changing it. The old
/// rows of a batch may add up to this many times the batch's size limit, if each is as large as the
/// largest seen.
const OLD_ROWS_SHARE: usize = 16;

/// Where the columns of a mirror are in the stream's rows.
pub struct CellMap {
    /// For each column of the mirror, the index of its cell.
    cells: Vec<usize>,
    /// The columns of the mirror that find a row: its key, or else all.
    key: Vec<usize>,
}

impl CellMap {
    pub fn new(tracked: &TrackedTable) -> CellMap {
        let cell = |attnum| tracked.fields.iter().position(|field| field.attnum == attnum);
        let cells = tracked.columns.iter().map(|own| cell(own.attnum).unwrap_or(usize::MAX));
        let cells = Vec::from_iter(cells);
        let key =
            if tracked.key.is_empty() { (0..cells.len()).collect() } else { tracked.key_indexes() };
        CellMap { cells, key }
    }

    fn cell<'a>(&self, cells: &'a [Cell], index: usize) -> Option<&'a Cell<'a>> {
        cells.get(self.cells[index])
    }

    fn read(
        &self,
        tracked: &TrackedTable,
        cells: &[Cell],
        indexes: impl Iterator<Item = usize>,
    ) -> Result<Row> {
        let is_whole = cells.len() == tracked.fields.len();
        let value = |index| match self.cell(cells, index).filter(|_| is_whole) {
            Some(Cell::Null) => Ok(Value::NULL),
            Some(Cell::Text(text)) => types::value(&tracked.columns[index].column, text),
            _ => {
                let (column, table) = (&tracked.columns[index].column.name, &tracked.mirror);
                Err(needs_recopy(format!(
                    "the stream has a row of {table} without its column {column:?}"
                )))
            }
        };
        let mut values = Vec::with_capacity(indexes.size_hint().1.unwrap_or_default());
        indexes.map(value).try_for_each(|value| value.map(|value| values.push(value)))?;
        Ok(Row { values })
    }

    /// Adds a change to a batch. Returns whether `tracked` has changed, and so must be stored.
    pub fn write(
        &self,
        tracked: &mut TrackedTable,
        change: Change,
        batch: &mut Batch,
    ) -> Result<bool> {
        let (all, key, mut is_altered) = (0..self.cells.len(), self.key.iter().copied(), false);
        if let Change::Insert(new) | Change::Update { new, .. } = &change {
            // The stream says nothing of NOT NULL, which may have been dropped and set again by
            // now.
            for index in all.clone().filter(|&index| self.cell(new, index) == Some(&Cell::Null)) {
                let own = &tracked.columns[index];
                if own.column.not_null && !tracked.key.contains(&own.attnum) {
                    batch.extend(allow_null(tracked, index));
                    is_altered = true;
                }
            }
        }
        if !matches!(change, Change::Insert(_)) {
            batch.weigh(tracked.widest() / OLD_ROWS_SHARE);
        }
        match change {
            Change::Insert(new) => {
                let row = self.read(tracked, &new, all)?;
                is_altered |= tracked.measure(0..row.values.len(), &row);
                batch.insert(&tracked.mirror, row);
            }
            Change::Delete(old) => batch.delete(&tracked.mirror, self.read(tracked, &old, key)?),
            Change::Update { old, new } => {
                let old = old.as_ref().unwrap_or(&new);
                let is_sent = |&index: &usize| self.cell(&new, index) != Some(&Cell::Unchanged);
                let is_same =
                    |index| !is_sent(&index) || self.cell(old, index) == self.cell(&new, index);
                let keeps_key = !tracked.key.is_empty() && key.clone().all(is_same);
                let values = self.read(tracked, &new, all.clone().filter(is_sent))?;
                is_altered |= tracked.measure(all.clone().filter(is_sent), &values);
                let name = |index: usize| tracked.columns[index].column.name.clone();
                let columns = match values.values.len() {
                    0 => return Ok(is_altered),
                    sent if sent == all.len() => Vec::new(),
                    _ => all.filter(is_sent).map(name).collect(),
                };
                let key = self.read(tracked, old, key)?;
                batch.update(&tracked.mirror, columns, key, values, keeps_key);
            }
        }
        Ok(is_altered)
    }
}
