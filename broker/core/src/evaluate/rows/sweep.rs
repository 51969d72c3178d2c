//! Sweeps: work on every row of a table, one slice at a time, to empty the table or fill a new
//! index.
//!
//! An operation only queues its sweeps, and they finish before the next operation begins. On the
//! leader the transaction pauses after each slice, as a streamed transaction that holds the table's
//! lock. Its effects then go to the log and its own writes spill to disk, so memory does not grow
//! with the table, and writers of other tables go on.

use std::{ops::ControlFlow, sync::Arc};

use sillage_log::{Id, image};
use sillage_proto::{Reason, cause_of};
use sillage_storage::fault::{Fault, Result};

use super::{
    references::{self, Link},
    writes,
};
use crate::{
    evaluate::txn::{Sweep, Txn},
    state::{
        Table, cells,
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
        let flow = slice(txn, &mut sweep);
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
pub fn slice(txn: &mut Txn, sweep: &mut Sweep) -> Result<ControlFlow<()>> {
    let end = cells::after(&keys::table_part(sweep.table.def.id, Part::Rows));
    let (mut rows, mut bytes, most) = (Vec::new(), 0, txn.draft.chunk_bytes);
    let has_more = sweep.table.walk(txn, None, (&sweep.from, &end), |found| {
        bytes += 64 + found.stored.body.len();
        rows.push(found);
        Ok(if bytes < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    if let Some(last) = rows.last() {
        sweep.from = keys::join(&[&last.key, &[0]]);
    }
    match sweep.index {
        Some(index) => index_rows(txn, &sweep.table, index, &rows)?,
        None => remove_rows(txn, &sweep.table, rows)?,
    }
    Ok(if has_more.is_break() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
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
