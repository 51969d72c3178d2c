//! A source's writes to the rows of its mirrors.
//!
//! A mirror can lack rows, or have stale ones, while it is copied or healed, and no change is
//! refused for that. An insert replaces the row that has its key, an update that gives every column
//! adds a missing row, and other changes of a missing row are passed over. Each of those is a
//! *misfit*, which the source is told of.
//!
//! Whole rows stay in the encoding that the source gave them, which is mostly their stored form.
//!
//! A short key can stand for a very large row, so only here is it known what an operation costs.
//! An operation that has grown [heavy](is_heavy) stops, and returns the rows that it has not done.

use std::{mem::take, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_proto::{
    Reason,
    v1::{Delete, Row, operation::Kind},
};
use sillage_storage::fault::{Fault, Result};

use super::{
    api::Given,
    writes::{self, TableWrites},
};
use crate::{
    evaluate::txn::Txn,
    operations::{Change, Images, Inserted, Updated, malformed},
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
fn put(txn: &mut Txn, batch: &mut TableWrites, image: Bytes) -> Result<bool> {
    let image = writes::vet(txn, batch, image)?;
    let keyed = batch.table.keyed_values(&image)?;
    match writes::add_image(txn, batch, image.clone(), &keyed) {
        Err(Fault::Refused(error)) if error.reason == Reason::DuplicateKey => {
            let key = batch.table.key_of(None, &keyed.values)?.unwrap_or_default();
            let found = batch.table.row_at(txn, key)?.ok_or(error)?;
            let rewrites = Vec::from_iter(writes::plan_image(txn, batch, 0, found, image));
            writes::rewrite(txn, batch, rewrites).map(|()| false)
        }
        added => added.map(|_| true),
    }
}

/// Gives a row a new image. Says whether no other row had its new key.
pub fn replace(txn: &mut Txn, batch: &mut TableWrites, found: Found, new: Bytes) -> Result<bool> {
    let (table, old_key) = (batch.table.clone(), found.key.clone());
    let image = writes::vet(txn, batch, new.clone())?;
    let Some(rewrite) = writes::plan_image(txn, batch, 0, found, image) else { return Ok(true) };
    let new_key = match rewrite.moves {
        true => table.key_of(None, &table.keyed_values(&new)?.values)?,
        false => None,
    };
    let new_key = new_key.filter(|key| *key != old_key);
    let in_the_way = new_key.map(|key| table.row_at(txn, key)).transpose()?.flatten();
    let fits = in_the_way.is_none();
    in_the_way.map(|stale| writes::remove_row(txn, batch, stale)).transpose()?;
    writes::rewrite(txn, batch, vec![rewrite]).map(|()| fits)
}

/// Gives what is left of the operation.
pub fn write(txn: &mut Txn, table: &Arc<Table>, write: Images) -> Result<Option<Images>> {
    Ok(match write {
        Images::Insert(mut own) => {
            let add = |txn: &mut Txn, batch: &mut _, row| put(txn, batch, table.admit_image(row)?);
            let rest = each(txn, table, take(&mut own.rows), add)?;
            rest.map(|rows| Images::Insert(Inserted { rows, ..own }))
        }
        Images::Update(mut own) => {
            let given = Given::new(table, &own.columns)?;
            let given = Some(&given).filter(|_| !own.columns.is_empty());
            let rest = each(txn, table, take(&mut own.rows), |txn, batch, row| {
                update(txn, batch, given, row)
            })?;
            rest.map(|rows| Images::Update(Updated { rows, ..own }))
        }
    })
}

/// `given` has the columns that are set, unless all are.
fn update(
    txn: &mut Txn,
    batch: &mut TableWrites,
    given: Option<&Given>,
    row: Change,
) -> Result<bool> {
    let Some(given) = given else {
        let image = batch.table.admit_image(row.values)?;
        return match find(txn, &batch.table, row.key)? {
            Some(found) => replace(txn, batch, found, image),
            None => put(txn, batch, image).map(|_| false),
        };
    };
    let mut values = Row::decode(row.values).map_err(malformed)?;
    given.admit(&mut values)?;
    let Some(found) = find(txn, &batch.table, row.key)? else { return Ok(false) };
    let new = given.fill(values, Some(&found.stored.body))?;
    replace(txn, batch, found, new.encode_to_vec().into())
}

pub fn delete(txn: &mut Txn, table: &Arc<Table>, delete: Delete) -> Result<Option<Kind>> {
    let rest = each(txn, table, delete.keys, |txn, batch, key| match find(txn, table, key)? {
        Some(found) => writes::remove_row(txn, batch, found).map(|()| true),
        None => Ok(false),
    })?;
    Ok(rest.map(|keys| Kind::Delete(Delete { keys, ..delete })))
}
