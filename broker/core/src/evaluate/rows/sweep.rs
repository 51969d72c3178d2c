//! Sweeps: work on every row of a table, one slice at a time, to empty the table, fill a new
//! index, or store a mirror's rows anew.
//!
//! An operation only queues its sweeps, and they finish before the next operation begins. On the
//! leader the transaction pauses after each slice, as a streamed transaction that holds the table's
//! lock. Its effects then go to the log and its own writes spill to disk, so memory does not grow
//! with the table, and writers of other tables go on.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use sillage_log::{Id, image};
use sillage_proto::{Reason, cause_of, v1::Row};
use sillage_storage::fault::{Fault, Result};

use super::{
    references::{self, Link},
    writes,
};
use crate::{
    evaluate::{
        checks::with_fact,
        txn::{Sweep, Txn, Work},
    },
    state::{
        Table,
        cells::{self, Cells},
        keys::{self, Part},
        rows::Found,
    },
};

/// "Do less at a time" is no help with a whole table.
fn by_itself(mut fault: Fault) -> Fault {
    if let Fault::Refused(error) = &mut fault
        && error.reason == Reason::LimitExceeded
    {
        let cause = cause_of(&error.message);
        error.message = format!(
            "{cause}; send TRUNCATE or CREATE INDEX by itself, outside a transaction, where it \
             works on a table of any size"
        );
    }
    fault
}

/// Works on the queued sweeps, and says whether all have ended.
pub fn run(txn: &mut Txn, may_pause: bool) -> Result<bool> {
    while let Some(mut sweep) = txn.draft.sweeps.pop_front() {
        let flow = slice(txn, &mut sweep).map_err(|fault| match txn.rights.source {
            Some(_) => with_fact(fault, "table", sweep.table.name()),
            None => fault,
        });
        let flow = if may_pause { flow } else { flow.map_err(by_itself) };
        if flow?.is_continue() {
            txn.draft.sweeps.push_front(sweep);
            if may_pause {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Does the next rows, which fill about one entry of the log. It breaks at the table's end.
fn slice(txn: &mut Txn, sweep: &mut Sweep) -> Result<ControlFlow<()>> {
    let (table, end) = (&sweep.table, cells::after(&sweep.from[..keys::TABLE_PART_BYTES]));
    let (mut rows, mut bytes, most) = (Vec::new(), 0, txn.draft.chunk_bytes);
    let has_more = cells::walk(txn, (&sweep.from, &end), |key, mut stored| {
        if let Work::Settle(version) = sweep.work {
            stored.version = version;
        }
        bytes += 64 + stored.body.len();
        rows.push(Found { key, stored: table.upgrade(stored) });
        let is_full = bytes >= most;
        Ok::<_, Fault>(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    if let Some(last) = rows.last() {
        sweep.from = keys::join(&[&last.key, &[0]]);
    }
    match &sweep.work {
        Work::Remove => remove_rows(txn, table, rows)?,
        Work::Index(index) => index_rows(txn, table, *index, &rows)?,
        Work::Lift(into) => lift_rows(txn, table, into.as_deref(), rows)?,
        Work::Settle(_) => settle_rows(txn, table, rows)?,
    }
    Ok(if has_more.is_break() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
}

/// A row's key in another definition of its table. `None` if the row cannot have one there.
fn key_in(table: &Table, image: &[u8]) -> Result<Option<Bytes>> {
    let row: Row = keys::decode(image)?;
    let fits = |&place: &u32| {
        let mut value = row.values[place as usize].clone();
        table.admit(place as usize, &mut value).is_ok() && value == row.values[place as usize]
    };
    let key = table.def.primary_key.iter().all(fits).then(|| table.key_of(None, &row.values));
    Ok(key.and_then(Result::ok).flatten())
}

fn lift_rows(
    txn: &mut Txn,
    table: &Arc<Table>,
    into: Option<&Table>,
    rows: Vec<Found>,
) -> Result<()> {
    let mut batch = writes::open(txn, table, [false; 3])?;
    let lifted = keys::table_part(table.def.id, Part::Lifted);
    for found in rows {
        let image = found.stored.body.clone();
        let key = into.map_or(Ok(Some(found.key.clone())), |into| key_in(into, &image))?;
        let key = key.map(|key| keys::join(&[&lifted, &key[keys::TABLE_PART_BYTES..]]));
        let key = match key {
            Some(key) if txn.cell(&key)?.is_none() => Some(key),
            _ => None,
        };
        batch.hidden = key.is_some();
        writes::discard_row(txn, &mut batch, found)?;
        key.into_iter().for_each(|key| txn.draft.set_cell(key, Some(image.clone())));
    }
    Ok(())
}

fn settle_rows(txn: &mut Txn, table: &Arc<Table>, rows: Vec<Found>) -> Result<()> {
    let mut batch = writes::open(txn, table, [false; 3])?;
    batch.hidden = true;
    for Found { key, stored } in rows {
        txn.draft.set_cell(key, None);
        writes::add_row(txn, &mut batch, &keys::decode(&stored.body)?)?;
    }
    Ok(())
}

fn remove_rows(txn: &mut Txn, table: &Arc<Table>, rows: Vec<Found>) -> Result<()> {
    let (database, mut batch) = (txn.database()?, writes::open(txn, table, [false; 3])?);
    rows.into_iter().try_for_each(|found| writes::discard_row(txn, &mut batch, found))?;
    // The table's own children go too.
    let mut links = Link::to(&database, table).filter(|link| link.child.def.id != table.def.id);
    links.try_for_each(|link| references::check_lost(txn, &link, &batch))
}

fn index_rows(txn: &mut Txn, table: &Arc<Table>, index: Id, rows: &[Found]) -> Result<()> {
    let index = table.def.indexes.iter().find(|def| def.id == index);
    let index = index.expect("a sweep has the definition that added its index");
    for Found { key, stored } in rows {
        writes::enter_index(txn, table, index, key, &keys::decode(&stored.body)?)?;
        txn.check_size(0)?;
    }
    let database = txn.database()?;
    let link = Link::from(&database, table).find(|link| link.index.id == index.id);
    let keys = rows.iter().map(|found| image::project(&found.stored.body, &index.columns));
    link.map_or(Ok(()), |link| references::check_link(txn, &link, keys.collect()))
}
