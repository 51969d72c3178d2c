//! Numbers that are given out once: object ids, row numbers and identity values.
//!
//! Like a PostgreSQL sequence, a counter is outside the transaction: a transaction on a snapshot
//! has the leader reserve its numbers at once, so two transactions never conflict over a counter,
//! and a rollback leaves a gap. The exception is a counter that the transaction itself has created,
//! which nobody else can see yet.

use bytes::Bytes;
use sillage_log::Id;
use sillage_proto::{Error, Reason, v1::Identity};
use sillage_storage::fault::Result;

use super::txn::{Lock, Txn};
use crate::{
    Counter, Reserve,
    state::{
        PUBLIC, Table,
        cells::Cells,
        keys::{self, Part},
    },
};

pub fn new_id(txn: &mut Txn) -> Result<Id, Error> {
    let one = Reserve { counter: Counter::Ids.into(), count: 1, ..Reserve::default() };
    Ok(reserve(txn, one)? as Id)
}

/// How many row numbers a transaction on a snapshot reserves at a time.
const ROW_NUMBERS: u64 = 1 << 16;

/// The one of two values that an identity reaches later.
pub fn farther(identity: Identity, a: Option<i64>, b: Option<i64>) -> Option<i64> {
    let both = a.into_iter().chain(b);
    if identity.step.unwrap_or(1) > 0 { both.max() } else { both.min() }
}

/// Creates the counters that a table needs.
pub fn start(txn: &mut Txn, table: &Table) {
    let mut create =
        |part| txn.draft.set_cell(keys::table_part(table.def.id, part).into(), Some(Bytes::new()));
    if table.identity().is_some() {
        create(Part::Identity);
    }
    if table.def.version == 1 && table.def.primary_key.is_empty() {
        create(Part::Counter);
    }
}

/// The number of a new row of a table with no primary key.
pub fn take_row_number(txn: &mut Txn, table: Id) -> Result<i64> {
    let ask = Reserve { counter: Counter::Rows.into(), table, count: 1, past: None };
    if txn.leader.is_some() {
        return reserve(txn, ask);
    }
    loop {
        if let Some(number) = txn.draft.row_numbers.get_mut(&table).and_then(Iterator::next) {
            return Ok(number);
        }
        let first = reserve(txn, Reserve { count: ROW_NUMBERS, ..ask })?;
        txn.draft.row_numbers.insert(table, first..first + ROW_NUMBERS as i64);
    }
}

/// The first of `count` values of a table's identity, which follow `past` too.
pub fn take_identities(
    txn: &mut Txn,
    table: &Table,
    count: usize,
    past: Option<i64>,
) -> Result<i64> {
    let (id, identity) = (table.def.id, table.identity().unwrap_or_default().1);
    let past = farther(identity, past, txn.draft.passed.get(&id).copied());
    if count == 0 && !counts_here(txn, &keys::table_part(id, Part::Identity))? {
        txn.draft.passed.extend(past.map(|past| (id, past)));
        return Ok(0);
    }
    let counter = Counter::Identity.into();
    reserve(txn, Reserve { counter, table: id, count: count as u64, past })
}

fn counts_here(txn: &Txn, key: &[u8]) -> Result<bool> {
    Ok(txn.leader.is_some() || txn.draft.written(key)?.is_some())
}

pub fn reserve(txn: &mut Txn, reserve: Reserve) -> Result<i64> {
    let part = if reserve.counter() == Counter::Identity { Part::Identity } else { Part::Counter };
    let key = Bytes::from(keys::table_part(reserve.table, part));
    if !counts_here(txn, &key)?
        && let Some(first) = txn.driver.reserve(reserve)?
    {
        return Ok(first);
    }
    if reserve.counter() == Counter::Ids {
        let message = "the cluster has made all the objects that it ever can; export to a new one";
        let next = Some(*txn.last_id + 1).filter(|&id| id < PUBLIC);
        *txn.last_id = next.ok_or_else(|| Error::limit(PUBLIC, message))?;
        return Ok((*txn.last_id).into());
    }
    let message = "the table has just been altered or dropped; run the transaction again";
    let gone = || Error::new(Reason::Conflict, message);
    let table = txn.database()?.table_by_id(reserve.table).cloned().ok_or_else(gone)?;
    txn.lock(Lock::Table(reserve.table))?;
    let identity = match reserve.counter() {
        Counter::Identity => table.identity().ok_or_else(gone)?.1,
        _ => Identity::default(),
    };
    let (start, step) = (identity.start.unwrap_or(1), identity.step.unwrap_or(1));
    let stored = txn.cell(&key)?.and_then(|stored| stored.body.first_chunk().copied());
    let stored = stored.map(i64::from_be_bytes);
    let past =
        reserve.past.filter(|&past| farther(identity, Some(start), Some(past)) == Some(past));
    let last = farther(identity, stored, past);
    let first = last.map_or(start.into(), |last| i128::from(last) + i128::from(step));
    let spent = |_| {
        let message = format!(
            "the identity of {} has no more values; give values of your own",
            table.quoted()
        );
        Error::new(Reason::InvalidValue, message).with("sqlstate", "2200H")
    };
    let last = match reserve.count {
        0 => last,
        count => {
            Some(i64::try_from(first + i128::from(count - 1) * i128::from(step)).map_err(spent)?)
        }
    };
    if last != stored {
        txn.draft.set_cell(key, last.map(|last| last.to_be_bytes().to_vec().into()));
    }
    Ok(first as i64)
}
