//! A source's writes to the rows of its mirrors.
//!
//! A mirror can lack rows, or have stale ones, while it is copied or healed, and no change is
//! refused for that. An insert replaces the row that has its key, an update that gives every column
//! adds a missing row, and other changes of a missing row are passed over. Each of those is a
//! *misfit*, which the source is told of.
//!
//! A short key can stand for a very large row, so only here is it known what an operation costs.
//! An operation that has grown [heavy](is_heavy) stops, and returns the rows that it has not done.

use std::sync::Arc;

use prost::Message;
use sillage_proto::{
    Reason,
    v1::{Delete, Insert, Row, RowUpdate, Update, operation::Kind},
};
use sillage_storage::fault::{Fault, Result};

use super::{
    api::Given,
    writes::{self, TableWrites},
};
use crate::{
    evaluate::txn::Txn,
    state::{
        Table,
        rows::{Access, Found},
    },
};

const HEAVY_BYTES: usize = 8 << 20;

/// Whether the request should pause, so that its effects can go to the log.
pub fn is_heavy(txn: &Txn) -> bool {
    txn.draft.request_bytes >= HEAVY_BYTES
}

/// Writes rows until the request is heavy, and returns the rest, if any. `write` says whether its
/// row fitted.
fn each<R>(
    txn: &mut Txn,
    table: &Arc<Table>,
    rows: Vec<R>,
    mut write: impl FnMut(&mut Txn, &mut TableWrites, R) -> Result<bool>,
) -> Result<Option<Vec<R>>> {
    let (mut batch, mut rows) = (writes::open(txn, table, [false; 3])?, rows.into_iter());
    let mut fits = true;
    for row in rows.by_ref() {
        fits &= write(txn, &mut batch, row)?;
        if is_heavy(txn) {
            break;
        }
    }
    if !fits {
        txn.draft.misfits.insert(table.def.id);
    }
    Ok((rows.len() > 0).then(|| rows.collect()))
}

/// A row of a table with no key is first looked for as it is given, as a stale row can have values
/// that its columns no longer take.
fn find(txn: &Txn, table: &Table, mut key: Row) -> Result<Option<Found>> {
    let access = table.access("")?;
    if matches!(access, Access::WholeRow)
        && let Some(found) = table.follow(txn, &table.hash_key(&key.encode_to_vec()))?
    {
        return Ok(Some(found));
    }
    table.find(txn, access, &mut key)
}

/// Adds a row, or replaces the one with its key. Says whether it was added.
fn put(txn: &mut Txn, batch: &mut TableWrites, row: Row) -> Result<bool> {
    match writes::add_row(txn, batch, &row) {
        Err(Fault::Refused(error)) if error.reason == Reason::DuplicateKey => {
            let key = batch.table.key_of(None, &row.values)?.unwrap_or_default();
            let found = batch.table.row_at(txn, key)?.ok_or(error)?;
            writes::rewrite_all(txn, batch, [(found, row)]).map(|()| false)
        }
        added => added.map(|_| true),
    }
}

/// Gives a row new values. Says whether no other row had its new key.
pub fn replace(txn: &mut Txn, batch: &mut TableWrites, found: Found, new: &Row) -> Result<bool> {
    let (table, old_key) = (batch.table.clone(), found.key.clone());
    let Some(rewrite) = writes::plan_rewrite(txn, batch, 0, found, new)? else { return Ok(true) };
    let new_key = if rewrite.moves { table.key_of(None, &new.values)? } else { None };
    let new_key = new_key.filter(|key| *key != old_key);
    let in_the_way = new_key.map(|key| table.row_at(txn, key)).transpose()?.flatten();
    let fits = in_the_way.is_none();
    in_the_way.map(|stale| writes::remove_row(txn, batch, stale)).transpose()?;
    writes::rewrite(txn, batch, vec![rewrite]).map(|()| fits)
}

pub fn insert(txn: &mut Txn, table: &Arc<Table>, insert: Insert) -> Result<Option<Kind>> {
    let given = Given::new(table, &[])?;
    let rest = each(txn, table, insert.rows, |txn, batch, mut row| {
        given.admit(&mut row)?;
        put(txn, batch, row)
    })?;
    Ok(rest.map(|rows| Kind::Insert(Insert { rows, ..insert })))
}

pub fn update(txn: &mut Txn, table: &Arc<Table>, update: Update) -> Result<Option<Kind>> {
    let given = Given::new(table, &update.columns)?;
    let rest = each(txn, table, update.rows, |txn, batch, RowUpdate { key, values }| {
        let mut values = values.unwrap_or_default();
        given.admit(&mut values)?;
        let Some(found) = find(txn, table, key.unwrap_or_default())? else {
            if update.columns.is_empty() {
                put(txn, batch, values)?;
            }
            return Ok(false);
        };
        let new = given.fill(values, Some(&found.stored.body))?;
        replace(txn, batch, found, &new)
    })?;
    Ok(rest.map(|rows| Kind::Update(Update { rows, ..update })))
}

pub fn delete(txn: &mut Txn, table: &Arc<Table>, delete: Delete) -> Result<Option<Kind>> {
    let rest = each(txn, table, delete.keys, |txn, batch, key| match find(txn, table, key)? {
        Some(found) => writes::remove_row(txn, batch, found).map(|()| true),
        None => Ok(false),
    })?;
    Ok(rest.map(|keys| Kind::Delete(Delete { keys, ..delete })))
}
