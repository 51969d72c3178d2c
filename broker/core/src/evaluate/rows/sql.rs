//! SQL's `INSERT`, `UPDATE` and `DELETE`. A statement computes all of its rows before it writes
//! any, so it never reads its own writes (the Halloween problem).

use std::{collections::BTreeSet, ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_log::IndexDef;
use sillage_proto::{
    name::matches,
    v1::{Privilege, Row, Value},
};
use sillage_sql::{
    Binder, Datum, Executor,
    error::{bad_value, misuse},
    plan::{ConflictPlan, WritePlan},
    syntax::{Conflict, Write, WriteKind},
};
use sillage_storage::fault::Result;

use super::{
    defaults,
    writes::{self, TableWrites},
};
use crate::{
    Written,
    evaluate::{
        host::{SqlHost, Surroundings, relation},
        txn::{Lock, Txn},
    },
    state::{Table, keys, rows::Found},
};

/// The keys that ON CONFLICT goes by. `None` is the primary key.
fn arbiters<'t>(table: &'t Table, conflict: &Conflict) -> Result<Vec<Option<&'t IndexDef>>> {
    let wanted = BTreeSet::from_iter(table.places(&conflict.columns)?);
    let is_named = |index: &Option<&IndexDef>| match &conflict.constraint {
        Some(name) => matches(name, index.map_or(&table.def.primary_key_name, |index| &index.name)),
        None => wanted.is_empty() || wanted == table.key_places(*index).iter().copied().collect(),
    };
    let primary = (!table.def.primary_key.is_empty()).then_some(None);
    let keys: Vec<_> =
        primary.into_iter().chain(table.unique_indexes().map(Some)).filter(is_named).collect();
    if keys.is_empty() && (conflict.constraint.is_some() || !wanted.is_empty()) {
        let message = format!(
            "ON CONFLICT names no key of {}; name its primary key or a unique index",
            table.quoted()
        );
        return Err(misuse("42P10", message).into());
    }
    Ok(keys)
}

/// Binds a write that the current user may make.
pub fn bind_write(
    txn: &Txn,
    binder: &mut Binder<'_>,
    write: &Write,
    overriding: bool,
) -> Result<(Arc<Table>, WritePlan)> {
    let database = txn.draft.catalog.database(txn.database)?;
    write.table.check_database(&database.name)?;
    let table = database.table(&write.table.table().to_string())?.clone();
    let privilege = match write.kind {
        WriteKind::Insert(_) => Privilege::Insert,
        WriteKind::Update(..) => Privilege::Update,
        WriteKind::Delete(_) => Privilege::Delete,
    };
    txn.rights.on_table(privilege, &table)?;
    let (plan, reads) = binder.write(write, &relation(&table), overriding)?;
    let updates = plan.conflict.as_ref().is_some_and(|conflict| !conflict.assignments.is_empty());
    for (is_needed, privilege) in [(reads, Privilege::Select), (updates, Privilege::Update)] {
        if is_needed {
            txn.rights.on_table(privilege, &table)?;
        }
    }
    Ok((table, plan))
}

/// Writes the rows of a statement. The caller must then end it, with what this gives.
pub fn execute(
    txn: &mut Txn,
    write: &Write,
    around: Surroundings<'_>,
    overriding: bool,
) -> Result<(Written, TableWrites)> {
    let database = txn.database()?.id;
    let (table, plan) =
        bind_write(txn, &mut Binder::new(&SqlHost::new(txn, around)), write, overriding)?;
    txn.share(Lock::Database(database))?;
    txn.check_disk()?;
    let updates =
        plan.conflict.iter().flat_map(|conflict| &conflict.assignments).map(|(place, _)| *place);
    let (events, set): (_, Vec<_>) = match write.kind {
        WriteKind::Insert(_) => {
            ([true, updates.clone().next().is_some(), false], updates.collect())
        }
        WriteKind::Update(..) => ([false, true, false], plan.places.clone()),
        WriteKind::Delete(_) => ([false, false, true], Vec::new()),
    };
    let mut batch = TableWrites { set, ..writes::open(txn, &table, events)? };
    let (found, mut rows) = gather(txn, &table, &plan, around, !events[0])?;
    let says_default = |n: usize, given: usize| {
        plan.defaults.get(if events[0] { n } else { 0 }).is_some_and(|row| row[given])
    };
    let mut given = vec![None; table.def.columns.len()];
    plan.places.iter().enumerate().for_each(|(n, &place)| given[place] = Some(n));
    defaults::fill(txn, &table, &mut rows, |n, place| {
        given[place].map_or(events[0], |given| says_default(n, given))
    })?;
    match &write.kind {
        WriteKind::Insert(insert) => match insert.conflict.as_ref().zip(plan.conflict.as_ref()) {
            Some((conflict, plan)) => {
                rows = upsert_rows(txn, &mut batch, rows, (conflict, plan), around)?
            }
            None => {
                rows.iter().try_for_each(|row| writes::add_row(txn, &mut batch, row).map(drop))?
            }
        },
        WriteKind::Update(..) => {
            writes::rewrite_all(txn, &mut batch, found.into_iter().zip(rows.iter().cloned()))?
        }
        WriteKind::Delete(_) => {
            found.into_iter().try_for_each(|found| writes::remove_row(txn, &mut batch, found))?
        }
    }
    let written = report(txn, &table, &plan, rows, around)?;
    Ok((Written { identity: written.identity.filter(|_| events[0]), ..written }, batch))
}

/// The whole rows that a statement gives and, if it `locates` them, where each lies now.
fn gather(
    txn: &Txn,
    table: &Table,
    plan: &WritePlan,
    around: Surroundings<'_>,
    locates: bool,
) -> Result<(Vec<Found>, Vec<Row>)> {
    let (mut found, mut rows, mut seen, mut bytes) = (Vec::new(), Vec::new(), BTreeSet::new(), 0);
    Executor::new(&SqlHost::new(txn, around)).rows(&plan.rows, &mut |mut values| {
        let mut row = Row { values: vec![Value::NULL; table.def.columns.len()] };
        if locates {
            // A join can give a row many times, and a left join none.
            let key = values.pop().and_then(|key| key.as_bytes().map(Bytes::copy_from_slice));
            let key = key.filter(|key| seen.insert(key.clone()));
            let Some(old) = key.map(|key| table.row_at(txn, key)).transpose()?.flatten() else {
                return Ok(ControlFlow::Continue(()));
            };
            row = keys::decode(&old.stored.body)?;
            bytes += old.stored.body.len();
            found.push(old);
        }
        for (&place, value) in plan.places.iter().zip(values) {
            row.values[place] = value.to_stored(&table.def.columns[place])?;
        }
        bytes += 128 + row.encoded_len() + size_of_val(&row.values[..]);
        rows.push(row);
        txn.check_size(bytes).map(ControlFlow::Continue)
    })?;
    Ok((found, rows))
}

/// Gives the rows that were added or changed.
fn upsert_rows(
    txn: &mut Txn,
    batch: &mut TableWrites,
    rows: Vec<Row>,
    (conflict, plan): (&Conflict, &ConflictPlan),
    around: Surroundings<'_>,
) -> Result<Vec<Row>> {
    let (table, mut written, mut seen) = (batch.table.clone(), Vec::new(), BTreeSet::new());
    let (keys, columns) = (arbiters(&table, conflict)?, &table.def.columns);
    for row in rows {
        let mut taken = None;
        for &index in &keys {
            let Some(entry) = table.key_of(index, &row.values)?.filter(|_| taken.is_none()) else {
                continue;
            };
            taken = if index.is_some() {
                table.follow(txn, &entry)?
            } else {
                table.row_at(txn, entry)?
            };
        }
        let Some(found) = taken else {
            seen.insert(writes::add_row(txn, batch, &row)?);
            written.push(row);
            continue;
        };
        if plan.assignments.is_empty() {
            continue;
        }
        if seen.contains(&found.key) {
            let message = "ON CONFLICT would update one row twice; give each key once";
            return Err(bad_value("21000", message).into());
        }
        let mut new: Row = keys::decode(&found.stored.body)?;
        let both = [Datum::from_row(new.clone(), columns), Datum::from_row(row, columns)].concat();
        let host = SqlHost::new(txn, around);
        let run = Executor::new(&host);
        if let Some(test) = &plan.condition
            && !run.value(test, &both)?.is_true()
        {
            continue;
        }
        for (place, value) in &plan.assignments {
            new.values[*place] = run.value(value, &both)?.to_stored(&columns[*place])?;
        }
        drop(run);
        seen.insert(found.key.clone());
        writes::rewrite_all(txn, batch, [(found, new.clone())])?;
        written.push(new);
    }
    Ok(written)
}

fn report(
    txn: &Txn,
    table: &Table,
    plan: &WritePlan,
    rows: Vec<Row>,
    around: Surroundings<'_>,
) -> Result<Written> {
    let identity = table.identity().and_then(|(place, _)| rows.last()?.values[place].as_integer());
    let mut written = Written { count: rows.len() as u64, identity, ..Written::default() };
    let Some((columns, outputs)) = &plan.returning else { return Ok(written) };
    let (host, mut bytes) = (SqlHost::new(txn, around), 0);
    let run = Executor::new(&host);
    for row in rows {
        let (row, mut given) = (Datum::from_row(row, &table.def.columns), Row::default());
        for output in outputs {
            let value = run.value(output, &row)?;
            bytes += value.size();
            txn.check_size(bytes)?;
            given.values.push(value.to_value());
        }
        written.rows.push(given);
    }
    Ok(Written { columns: columns.clone(), ..written })
}
