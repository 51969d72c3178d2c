//! Puts whole rows into a table and takes them out, with their constraints and index entries.
//!
//! A rewrite has two halves. All rows of a statement leave their old keys before any arrives at its
//! new one, so that keys are checked at the statement's end.

use bytes::Bytes;
use prost::Message;
use sillage_capture::{
    Result,
    log::{IndexDef, RowChange, image},
};
use sillage_proto::{Error, Reason, excerpt, limits, v1::Row};

use super::Evaluation;
use crate::state::{
    Table,
    keys::{self, Cells, Part},
    rows::Found,
};

/// A row that gets new values.
pub struct Rewrite {
    key: Bytes,
    before: Bytes,
    after: Bytes,
    /// Whether a value of its primary key or of a unique index changes.
    moves: bool,
}

impl Rewrite {
    /// `None` if no value changes.
    pub fn new(table: &Table, found: Found, new: &Row) -> Result<Option<Rewrite>, Error> {
        let (before, after) = (found.stored.body, encode(table, new)?);
        let mut keys =
            table.def.indexes.iter().map(|index| &index.columns).chain([&table.def.primary_key]);
        let moves =
            keys.any(|places| image::project(&before, places) != image::project(&after, places));
        Ok((before != after).then_some(Rewrite { key: found.key, before, after, moves }))
    }

    /// What it will take in the log.
    pub fn bytes(&self) -> usize {
        (1 + usize::from(self.moves))
            * (128 + self.key.len() + self.before.len() + self.after.len())
    }
}

/// The image of a row that is fit to store.
fn encode(table: &Table, row: &Row) -> Result<Bytes, Error> {
    let mut columns = table.def.columns.iter().zip(&row.values);
    if let Some((column, _)) = columns.find(|(column, value)| column.not_null && value.is_null()) {
        let message = format!(
            "column {} of {} takes no NULL; give it a value",
            excerpt(&column.name),
            table.quoted()
        );
        return Err(Error::new(Reason::InvalidValue, message).with("column", &column.name));
    }
    let image = row.encode_to_vec();
    if image.len() > limits::ROW_BYTES {
        let message =
            format!("a row of {} is over 64 MiB; keep its large values elsewhere", table.quoted());
        return Err(Error::limit(limits::ROW_BYTES, message));
    }
    Ok(image.into())
}

fn duplicate(table: &Table, index: Option<&IndexDef>, row: &Row) -> Error {
    let places = index.map_or(&table.def.primary_key, |index| &index.columns);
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
    Error::new(Reason::DuplicateKey, message).with("column", &columns[0])
}

fn suffix(row_key: &Bytes) -> Bytes {
    row_key.slice(keys::TABLE_PART_BYTES..)
}

impl Evaluation<'_> {
    pub(super) fn add_row(&mut self, table: &Table, row: &Row) -> Result<()> {
        let image = encode(table, row)?;
        let key = match self.free_primary_key(table, row)? {
            Some(key) => key,
            None => self.next_row_number(table)?,
        };
        self.enter_indexes(table, &key, row)?;
        self.enter_hashes(table, &key, &image)?;
        self.draft.change_row(
            &table.def,
            RowChange { key, before: None, after: Some(image), leaving: false },
        );
        self.draft.outcome.inserted += 1;
        Ok(())
    }

    pub(super) fn remove_row(&mut self, table: &Table, Found { key, stored }: Found) -> Result<()> {
        if !table.def.indexes.is_empty() {
            self.leave_indexes(table, &keys::decode(&stored.body)?)?;
        }
        self.leave_hashes(table, &key, &stored.body)?;
        self.draft.change_row(
            &table.def,
            RowChange { key, before: Some(stored.body), after: None, leaving: false },
        );
        self.draft.outcome.deleted += 1;
        Ok(())
    }

    pub(super) fn leave(&mut self, table: &Table, rewrite: &Rewrite) -> Result<()> {
        if rewrite.moves {
            self.leave_indexes(table, &keys::decode(&rewrite.before)?)?;
            let (before, after) = (Some(rewrite.before.clone()), Some(rewrite.after.clone()));
            self.draft.change_row(
                &table.def,
                RowChange { key: rewrite.key.clone(), before, after, leaving: true },
            );
        }
        self.leave_hashes(table, &rewrite.key, &rewrite.before)
    }

    pub(super) fn arrive(&mut self, table: &Table, rewrite: Rewrite) -> Result<()> {
        let Rewrite { mut key, before, after, moves } = rewrite;
        if moves {
            let new = keys::decode(&after)?;
            key = self.free_primary_key(table, &new)?.unwrap_or(key);
            self.enter_indexes(table, &key, &new)?;
        }
        self.enter_hashes(table, &key, &after)?;
        self.draft.change_row(
            &table.def,
            RowChange { key, before: Some(before), after: Some(after), leaving: false },
        );
        Ok(())
    }

    /// The row's key, which no other row has. `None` if the table has no primary key.
    fn free_primary_key(&self, table: &Table, row: &Row) -> Result<Option<Bytes>> {
        match table.key_of(None, &row.values)?.filter(|_| !table.def.primary_key.is_empty()) {
            Some(key) if self.cell(&key)?.is_some() => Err(duplicate(table, None, row).into()),
            key => Ok(key),
        }
    }

    fn next_row_number(&mut self, table: &Table) -> Result<Bytes> {
        let counter = Bytes::from(keys::table_part(table.def.id, Part::Counter));
        let number = self
            .cell(&counter)?
            .and_then(|stored| stored.body.first_chunk().copied())
            .unwrap_or([0; 8]);
        let next = u64::from_be_bytes(number) + 1;
        self.draft.set_cell(counter, Some(Bytes::copy_from_slice(&next.to_be_bytes())));
        Ok(keys::join(&[&keys::table_part(table.def.id, Part::Rows), &number]))
    }

    fn enter_indexes(&mut self, table: &Table, key: &Bytes, row: &Row) -> Result<()> {
        for index in &table.def.indexes {
            let Some(entry) = table.key_of(Some(index), &row.values)? else { continue };
            if self.cell(&entry)?.is_some() {
                return Err(duplicate(table, Some(index), row).into());
            }
            self.draft.set_cell(entry, Some(suffix(key)));
        }
        Ok(())
    }

    fn leave_indexes(&mut self, table: &Table, row: &Row) -> Result<()> {
        for index in &table.def.indexes {
            table
                .key_of(Some(index), &row.values)?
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

    /// A row that was found is the top of its stack: one found by a unique index has no equal.
    fn leave_hashes(&mut self, table: &Table, key: &Bytes, image: &[u8]) -> Result<()> {
        if table.def.primary_key.is_empty() {
            let top = Bytes::from(table.hash_key(image));
            let link = keys::join(&[&top, &suffix(key)]);
            let below = self.cell(&link)?.map(|below| below.body);
            if below.is_some() {
                self.draft.set_cell(link, None);
            }
            self.draft.set_cell(top, below);
        }
        Ok(())
    }
}
