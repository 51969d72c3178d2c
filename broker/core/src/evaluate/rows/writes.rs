//! Stores and removes whole rows, with their constraints and index entries.
//!
//! An update has two phases: every row of the statement leaves its old keys, and only then does any
//! row take its new ones. So uniqueness is checked at the end of the statement, and `SET id = id +
//! 1` works.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_log::{IndexDef, RowChange, image};
use sillage_proto::{
    Error, Reason, excerpt, limits,
    v1::{Column, Row},
};
use sillage_sql::plan::Expression;
use sillage_storage::fault::Result;

use super::defaults;
use crate::{
    evaluate::{
        checks::with_fact,
        counters::{self, farther},
        txn::{Lock, Txn},
    },
    state::{
        Table,
        cells::Cells,
        keys::{self, Part},
        rows::Found,
    },
};

/// All rows of a table. `copies` says how many times each will be in the log.
pub fn all_rows(txn: &Txn, table: &Table, copies: usize) -> Result<Vec<Found>> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    let _ = table.each_row(txn, |found| {
        bytes += copies * (128 + found.stored.body.len());
        rows.push(found);
        txn.check_size(bytes).map(ControlFlow::Continue)
    })?;
    Ok(rows)
}

/// The writes of one statement to one table. [`end_statement`](super::triggers::end_statement) takes it.
pub struct TableWrites {
    pub table: Arc<Table>,
    pub checks: Vec<Expression>,
    /// Whether the rows are only being stored in another form, and so are not captured.
    pub hidden: bool,
    /// Whether a trigger or a foreign key needs the images below.
    pub keeps: bool,
    pub inserted: Vec<Bytes>,
    /// Before and after.
    pub updated: Vec<(Bytes, Bytes)>,
    pub deleted: Vec<Bytes>,
    /// Whether the statement is an insert, an update or a delete, even if it finds no rows.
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
    pub moves: bool,
}

impl Rewrite {
    /// What it will take in the log.
    pub fn bytes(&self) -> usize {
        (1 + usize::from(self.moves))
            * (128 + self.key.len() + self.before.len() + self.after.len())
    }

    fn changes(&self, places: &[u32]) -> bool {
        image::differ(&self.before, &self.after, places)
    }

    /// The indexes in which its entry changes.
    fn reindexed<'t>(&self, table: &'t Table) -> Vec<&'t IndexDef> {
        let is_changed =
            |index: &&IndexDef| self.moves || (index.shared && self.changes(&index.columns));
        table.def.indexes.iter().filter(is_changed).collect()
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

/// Begins a statement on a table, and locks the table. `events` is [`TableWrites::events`].
pub fn open(txn: &mut Txn, table: &Arc<Table>, events: [bool; 3]) -> Result<TableWrites> {
    txn.lock(Lock::Table(table.def.id))?;
    let is_parent = !txn.database()?.children(table.def.id).is_empty();
    let keeps = is_parent || !table.def.triggers.is_empty() || table.references().next().is_some();
    let (hidden, inserted, updated, deleted, set, farthest) = Default::default();
    let (table, checks) = (table.clone(), defaults::checks_of(txn, table)?);
    Ok(TableWrites {
        table,
        checks,
        hidden,
        keeps,
        inserted,
        updated,
        deleted,
        events,
        set,
        farthest,
    })
}

/// The image of a row that is fit to store.
fn encode(txn: &Txn, batch: &mut TableWrites, row: &Row) -> Result<Bytes> {
    if !batch.hidden {
        defaults::verify(txn, &batch.table, &batch.checks, row)?;
    }
    if let Some((place, identity)) = batch.table.identity() {
        batch.farthest = farther(identity, batch.farthest, row.values[place].as_integer());
    }
    let image = row.encode_to_vec();
    if image.len() > limits::ROW_BYTES {
        let message = format!(
            "a row of {} is over 64 MiB; keep its large values elsewhere",
            batch.table.quoted()
        );
        return Err(Error::limit(limits::ROW_BYTES, message).into());
    }
    Ok(image.into())
}

/// As [`encode`], for a row that is encoded already. It is decoded only if a rule could refuse it.
pub fn vet(txn: &Txn, batch: &mut TableWrites, image: Bytes) -> Result<Bytes> {
    let (table, columns) = (&batch.table, &batch.table.def.columns);
    let required = columns.iter().rposition(|column| column.not_null).map_or(0, |last| last + 1);
    let is_missing = |(column, value): (&Column, &[u8])| column.not_null && value == image::NULL;
    if columns[..required].iter().zip(image::values(&image)).any(is_missing)
        || table.identity().is_some()
        || !batch.checks.is_empty()
        || image.len() > limits::ROW_BYTES
    {
        return encode(txn, batch, &keys::decode(&image)?);
    }
    // The image may be a slice of its whole request, which a stream would keep for longer than it pays.
    Ok(if txn.draft.locks.is_some() { Bytes::copy_from_slice(&image) } else { image })
}

fn log(txn: &mut Txn, batch: &TableWrites, change: RowChange) -> Result<()> {
    txn.draft.change_row(batch.table.def.id, batch.table.def.version, batch.hidden, change);
    txn.driver.tick()?;
    txn.check_size(0)
}

/// Inserts a row, and gives its key.
pub fn add_row(txn: &mut Txn, batch: &mut TableWrites, row: &Row) -> Result<Bytes> {
    let image = encode(txn, batch, row)?;
    add_image(txn, batch, image, row)
}

/// Inserts a row that is fit to store. Of its values, `row` needs only the [keyed](Table::keyed_values).
pub fn add_image(txn: &mut Txn, batch: &mut TableWrites, image: Bytes, row: &Row) -> Result<Bytes> {
    let table = &batch.table;
    let key = match free_primary_key(txn, table, row)? {
        Some(key) => key,
        None => keys::join(&[
            &keys::table_part(table.def.id, Part::Rows),
            &counters::take_row_number(txn, table.def.id)?.to_be_bytes(),
        ]),
    };
    table.def.indexes.iter().try_for_each(|index| enter_index(txn, table, index, &key, row))?;
    enter_hashes(txn, table, &key, &image)?;
    batch.inserted.extend(batch.keeps.then(|| image.clone()));
    txn.draft.outcome.inserted += u64::from(!batch.hidden);
    log(txn, batch, RowChange { key: key.clone(), after: Some(image), ..RowChange::default() })
        .map(|()| key)
}

pub fn remove_row(txn: &mut Txn, batch: &mut TableWrites, found: Found) -> Result<()> {
    let key = leave_hashes(txn, &batch.table, found.key, &found.stored.body)?;
    log_removal(txn, batch, Found { key, ..found })
}

/// Removes a row of a table that is being emptied, so its equal rows need not be found again.
pub fn discard_row(txn: &mut Txn, batch: &mut TableWrites, found: Found) -> Result<()> {
    if batch.table.def.primary_key.is_empty() {
        let top = Bytes::from(batch.table.hash_key(&found.stored.body));
        let link = keys::join(&[&top, &suffix(&found.key)]);
        // Only the bottom row of a stack has no link.
        let own = if txn.cell(&link)?.is_some() { link } else { top };
        txn.draft.set_cell(own, None);
    }
    log_removal(txn, batch, found)
}

fn log_removal(txn: &mut Txn, batch: &mut TableWrites, Found { key, stored }: Found) -> Result<()> {
    let table = &batch.table;
    leave_indexes(txn, table, table.def.indexes.iter().collect(), &key, &stored.body)?;
    batch.deleted.extend(batch.keeps.then(|| stored.body.clone()));
    txn.draft.outcome.deleted += u64::from(!batch.hidden);
    log(txn, batch, RowChange { key, before: Some(stored.body), ..RowChange::default() })
}

/// Plans to give a row new values. `None` if no value changes.
pub fn plan_rewrite(
    txn: &mut Txn,
    batch: &mut TableWrites,
    row: usize,
    found: Found,
    new: &Row,
) -> Result<Option<Rewrite>> {
    let after = encode(txn, batch, new)?;
    Ok(plan_image(txn, batch, row, found, after))
}

/// As [`plan_rewrite`], with an image that is fit to store.
pub fn plan_image(
    txn: &mut Txn,
    batch: &mut TableWrites,
    row: usize,
    found: Found,
    after: Bytes,
) -> Option<Rewrite> {
    let before = found.stored.body;
    batch.updated.extend(batch.keeps.then(|| (before.clone(), after.clone())));
    txn.draft.outcome.updated += 1;
    let mut rewrite = Rewrite { row, key: found.key, before, after, moves: false };
    let unique = batch.table.unique_indexes().map(|index| &index.columns);
    let mut keys = unique.chain([&batch.table.def.primary_key]);
    rewrite.moves = keys.any(|places| rewrite.changes(places));
    Some(rewrite).filter(|rewrite| rewrite.before != rewrite.after)
}

pub fn rewrite(txn: &mut Txn, batch: &TableWrites, mut rewrites: Vec<Rewrite>) -> Result<()> {
    rewrites.iter_mut().try_for_each(|rewrite| leave(txn, batch, rewrite))?;
    rewrites.into_iter().try_for_each(|rewrite| {
        let row = rewrite.row;
        arrive(txn, batch, rewrite).map_err(|fault| with_fact(fault, "row", row))
    })
}

/// Gives rows new values, all at once.
pub fn rewrite_all(
    txn: &mut Txn,
    batch: &mut TableWrites,
    rows: impl IntoIterator<Item = (Found, Row)>,
) -> Result<()> {
    let mut rewrites = Vec::new();
    for (n, (found, new)) in rows.into_iter().enumerate() {
        rewrites.extend(plan_rewrite(txn, batch, n, found, &new)?);
    }
    rewrite(txn, batch, rewrites)
}

fn leave(txn: &mut Txn, batch: &TableWrites, rewrite: &mut Rewrite) -> Result<()> {
    let table = &batch.table;
    rewrite.key = leave_hashes(txn, table, rewrite.key.clone(), &rewrite.before)?;
    leave_indexes(txn, table, rewrite.reindexed(table), &rewrite.key, &rewrite.before)?;
    if !rewrite.moves {
        return Ok(());
    }
    let (key, before, after) =
        (rewrite.key.clone(), Some(rewrite.before.clone()), Some(rewrite.after.clone()));
    log(txn, batch, RowChange { key, before, after, leaving: true, ..RowChange::default() })
}

fn arrive(txn: &mut Txn, batch: &TableWrites, rewrite: Rewrite) -> Result<()> {
    let (table, indexes) = (&batch.table, rewrite.reindexed(&batch.table));
    let Rewrite { mut key, before, after, moves, .. } = rewrite;
    if moves || !indexes.is_empty() {
        let new = table.keyed_values(&after)?;
        if moves {
            key = free_primary_key(txn, table, &new)?.unwrap_or(key);
        }
        indexes.into_iter().try_for_each(|index| enter_index(txn, table, index, &key, &new))?;
    }
    enter_hashes(txn, table, &key, &after)?;
    let (before, after) = (Some(before), Some(after));
    log(txn, batch, RowChange { key, before, after, arriving: moves, ..RowChange::default() })
}

/// The row's key, which no other row has. `None` if the table has no primary key.
fn free_primary_key(txn: &Txn, table: &Table, row: &Row) -> Result<Option<Bytes>> {
    match table.key_of(None, &row.values)?.filter(|_| !table.def.primary_key.is_empty()) {
        Some(key) if txn.cell(&key)?.is_some() => Err(duplicate(table, None, row).into()),
        key => Ok(key),
    }
}

pub fn enter_index(
    txn: &mut Txn,
    table: &Table,
    index: &IndexDef,
    key: &Bytes,
    row: &Row,
) -> Result<()> {
    let Some(entry) = entry(table, index, key, row)? else { return Ok(()) };
    if !index.shared && txn.cell(&entry)?.is_some() {
        return Err(duplicate(table, Some(index), row).into());
    }
    txn.draft.set_cell(entry, Some(suffix(key)));
    Ok(())
}

fn leave_indexes(
    txn: &mut Txn,
    table: &Table,
    indexes: Vec<&IndexDef>,
    key: &Bytes,
    image: &[u8],
) -> Result<()> {
    let row = if indexes.is_empty() { Row::default() } else { table.keyed_values(image)? };
    for index in indexes {
        entry(table, index, key, &row)?
            .into_iter()
            .for_each(|entry| txn.draft.set_cell(entry, None));
    }
    Ok(())
}

/// Equal rows of a table with no primary key form a stack, so each step takes constant time.
fn enter_hashes(txn: &mut Txn, table: &Table, key: &Bytes, image: &[u8]) -> Result<()> {
    if table.def.primary_key.is_empty() {
        let top = Bytes::from(table.hash_key(image));
        if let Some(below) = txn.cell(&top)? {
            txn.draft.set_cell(keys::join(&[&top, &suffix(key)]), Some(below.body));
        }
        txn.draft.set_cell(top, Some(suffix(key)));
    }
    Ok(())
}

/// Gives the row that leaves. Of equal rows that is the top one, which nobody can tell from `key`.
fn leave_hashes(txn: &mut Txn, table: &Table, key: Bytes, image: &[u8]) -> Result<Bytes> {
    if !table.def.primary_key.is_empty() {
        return Ok(key);
    }
    let top = Bytes::from(table.hash_key(image));
    let number = txn.cell(&top)?.map_or_else(|| suffix(&key), |top| top.body);
    let link = keys::join(&[&top, &number]);
    let below = txn.cell(&link)?.map(|below| below.body);
    if below.is_some() {
        txn.draft.set_cell(link, None);
    }
    txn.draft.set_cell(top, below);
    Ok(keys::join(&[&key[..keys::TABLE_PART_BYTES], &number]))
}
