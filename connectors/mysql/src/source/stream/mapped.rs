//! A table as a table map has it, and the changes that its rows make.

use std::sync::Arc;

use sillage_connector::fatal;
use sillage_proto::{
    EncodedRow, Result, excerpt,
    v1::{Row, Value},
};
use sillage_source::{Change, Image, Record};

use crate::source::{
    binlog::rows::{Cell, Kind},
    schema::table::Table,
    value::{
        charset::Charset,
        log::{Storage, patched},
    },
};

const BEFORE: usize = 0;
const AFTER: usize = 1;

/// A parent's key as it was, and as it is unless the row is gone.
type LostKey = (Row, Option<Row>);

pub struct Mapped {
    pub table: Arc<Table>,
    /// Those of the table's definition, and then any that the server hides.
    pub columns: Vec<Storage>,
    pub charsets: Vec<Charset>,
    /// The places of the columns that have a label which is not known for sure.
    pub unsure: Vec<usize>,
    /// Whether its cascades can come back to it.
    pub is_in_cycle: bool,
}

/// Whether rows that are stored so can be of this table. An index on an expression or a hash has a hidden column.
pub fn fits(table: &Table, stored: &[Storage]) -> bool {
    let Some((own, hidden)) = stored.split_at_checked(table.columns.len()) else { return false };
    let has_expression = table.indexes.iter().any(|index| index.columns().contains(&0));
    let may_hash =
        table.indexes.iter().any(|index| index.is_unique && index.columns() != table.key);
    own.iter().zip(&table.columns).all(|(storage, column)| storage.fits(column))
        && (has_expression
            || hidden.iter().all(|storage| may_hash && *storage == Storage::Integer(8)))
}

/// One row of an event.
pub struct Images<'a> {
    pub mapped: &'a Mapped,
    pub bytes: &'a [u8],
    pub cells: &'a [Vec<Cell>; 2],
}

impl Images<'_> {
    /// Appends a value to a row, and says whether the image has it.
    fn read(&self, side: usize, at: usize, into: &mut EncodedRow) -> Result<bool> {
        let Mapped { table, columns, charsets, .. } = self.mapped;
        let done = match (&self.cells[side][at], self.cells[BEFORE].get(at)) {
            (Cell::Absent, _) => return Ok(false),
            (Cell::Null, _) => {
                into.push(&Value::NULL);
                Some(())
            }
            (Cell::Value(own), _) => columns[at].decode(
                &self.bytes[own.clone()],
                &table.columns[at],
                &charsets[at],
                into,
            ),
            (Cell::Partial(own), Some(Cell::Value(old))) => {
                patched(&self.bytes[old.clone()], &self.bytes[own.clone()])
                    .map(|new| into.push(&new))
            }
            (Cell::Partial(_), _) => None,
        };
        let name = || excerpt(&table.columns[at].name);
        done.map(|()| true).ok_or_else(|| {
            fatal(format!("a value of its column {} cannot be had from the log", name()))
        })
    }

    fn image(&self, side: usize, cells: impl Iterator<Item = Option<usize>>) -> Result<Image> {
        let mut image = Image::default();
        for (place, at) in cells.enumerate() {
            if !at.map_or(Ok(false), |at| self.read(side, at, &mut image.row))? {
                image.row.push(&Value::NULL);
                image.unknown.push(place);
            }
        }
        Ok(image)
    }

    /// `cells` has the place in a row of each of the record's columns.
    pub fn change(&self, kind: Kind, record: &Record, cells: &[Option<usize>]) -> Result<Change> {
        let whole = |side| self.image(side, cells.iter().copied());
        let key = || match record.key.is_empty() {
            true => whole(BEFORE),
            false => self.image(BEFORE, record.key_places().map(|place| cells[place])),
        };
        Ok(match kind {
            Kind::Delete => Change::Delete(key()?),
            Kind::Update => Change::Update(key()?, whole(AFTER)?),
            Kind::Insert => match whole(AFTER)? {
                image if image.unknown.is_empty() => Change::Insert(image),
                _ => {
                    return Err(fatal(
                        "an insert was logged without all its columns; keep binlog_row_image at FULL",
                    ));
                }
            },
        })
    }

    /// What has become of the row's values in these columns, unless they have stayed.
    pub fn lost_key(&self, ids: &[i32]) -> Result<Option<LostKey>> {
        let columns = &self.mapped.table.columns;
        let places = || ids.iter().map(|id| columns.iter().position(|own| own.id == *id));
        let is_kept = |at: usize| match (&self.cells[BEFORE][at], self.cells[AFTER].get(at)) {
            (Cell::Value(old), Some(Cell::Value(new))) => {
                self.bytes[old.clone()] == self.bytes[new.clone()]
            }
            (old, new) => new.is_some_and(|new| new == old || *new == Cell::Absent),
        };
        if places().flatten().all(is_kept) {
            return Ok(None);
        }
        let Image { row, unknown } = self.image(BEFORE, places())?;
        let old = row.decode();
        if !unknown.is_empty() {
            return Err(fatal("its image is partial"));
        }
        let new =
            (!self.cells[AFTER].is_empty()).then(|| self.image(AFTER, places())).transpose()?;
        let new = new.map(|Image { row, unknown }| {
            let mut row = row.decode();
            unknown.into_iter().for_each(|at| row.values[at] = old.values[at].clone());
            row
        });
        Ok((!old.values.iter().any(Value::is_null)).then_some((old, new)))
    }
}
