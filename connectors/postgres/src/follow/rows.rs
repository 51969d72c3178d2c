//! The stream's rows as operations on a mirror. Of an old row only the key is used, as its other
//! values can be false NULLs. The mirror itself has the before image, and any value that was not
//! sent.

use sillage_proto::{
    Result,
    v1::{Row, Value},
};

use crate::{
    batch::Batch,
    error::needs_recopy,
    replication::pgoutput::{Cell, Change},
    reshape::allow_null,
    stored::Shape,
    types,
};

/// A short key can stand for a large row, which the node holds as it changes it. So a batch may
/// stand for this many times its own size, if every row is as large as the largest.
const OLD_ROWS_SHARE: usize = 16;

/// Where the columns of a mirror are in the stream's rows.
pub struct Layout {
    /// For each column of the mirror, its cell.
    cells: Vec<usize>,
    /// The columns of the mirror that find a row: its key, or else all.
    key: Vec<usize>,
}

impl Layout {
    pub fn new(shape: &Shape) -> Layout {
        let cell = |attnum| shape.fields.iter().position(|field| field.attnum == attnum);
        let cells =
            Vec::from_iter(shape.columns.iter().map(|own| cell(own.attnum).unwrap_or(usize::MAX)));
        let key =
            if shape.key.is_empty() { (0..cells.len()).collect() } else { shape.key_places() };
        Layout { cells, key }
    }

    fn cell<'a>(&self, cells: &'a [Cell], place: usize) -> Option<&'a Cell<'a>> {
        cells.get(self.cells[place])
    }

    fn read(
        &self,
        shape: &Shape,
        cells: &[Cell],
        places: impl Iterator<Item = usize>,
    ) -> Result<Row> {
        let value =
            |place| match self.cell(cells, place).filter(|_| cells.len() == shape.fields.len()) {
                Some(Cell::Null) => Ok(Value::NULL),
                Some(Cell::Text(text)) => types::value(&shape.columns[place].column, text),
                _ => {
                    let (column, table) = (&shape.columns[place].column.name, &shape.mirror);
                    Err(needs_recopy(format!(
                        "the stream has a row of {table} without its column {column:?}"
                    )))
                }
            };
        let mut values = Vec::with_capacity(places.size_hint().1.unwrap_or_default());
        places.map(value).try_for_each(|value| value.map(|value| values.push(value)))?;
        Ok(Row { values })
    }

    /// Adds a change to a batch. Says whether the shape had to change for it.
    pub fn write(&self, shape: &mut Shape, change: Change, batch: &mut Batch) -> Result<bool> {
        let (all, key, mut is_altered) = (0..self.cells.len(), self.key.iter().copied(), false);
        if let Change::Insert(new) | Change::Update { new, .. } = &change {
            // The stream says nothing of NOT NULL, which may have been dropped and set again by
            // now.
            for place in all.clone().filter(|&place| self.cell(new, place) == Some(&Cell::Null)) {
                if shape.columns[place].column.not_null
                    && !shape.key.contains(&shape.columns[place].attnum)
                {
                    batch.extend(allow_null(shape, place));
                    is_altered = true;
                }
            }
        }
        if !matches!(change, Change::Insert(_)) {
            batch.weigh(shape.widest() / OLD_ROWS_SHARE);
        }
        match change {
            Change::Insert(new) => {
                let row = self.read(shape, &new, all)?;
                is_altered |= shape.measure(0..row.values.len(), &row);
                batch.insert(&shape.mirror, row);
            }
            Change::Delete(old) => batch.delete(&shape.mirror, self.read(shape, &old, key)?),
            Change::Update { old, new } => {
                let old = old.as_ref().unwrap_or(&new);
                let is_sent = |&place: &usize| self.cell(&new, place) != Some(&Cell::Unchanged);
                let is_same =
                    |place| !is_sent(&place) || self.cell(old, place) == self.cell(&new, place);
                let keeps_key = !shape.key.is_empty() && key.clone().all(is_same);
                let values = self.read(shape, &new, all.clone().filter(is_sent))?;
                is_altered |= shape.measure(all.clone().filter(is_sent), &values);
                let columns = match values.values.len() {
                    0 => return Ok(is_altered),
                    sent if sent == all.len() => Vec::new(),
                    _ => all
                        .filter(is_sent)
                        .map(|place| shape.columns[place].column.name.clone())
                        .collect(),
                };
                batch.update(
                    &shape.mirror,
                    columns,
                    self.read(shape, old, key)?,
                    values,
                    keeps_key,
                );
            }
        }
        Ok(is_altered)
    }
}
