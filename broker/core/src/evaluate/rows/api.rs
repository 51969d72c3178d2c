//! The gRPC operations that write rows: insert, update, upsert and delete. Each completes the
//! caller's values into whole rows.

use std::{collections::BTreeSet, sync::Arc};

use sillage_proto::{
    Error, excerpt,
    v1::{Delete, Insert, Row, Update, Upsert, Value},
};
use sillage_storage::fault::{Fault, Result};

use super::{defaults, triggers, writes};
use crate::{
    evaluate::{checks::with_fact, txn::Txn},
    state::{Table, keys, rows::Access},
};

/// The columns that an operation's rows give.
pub struct Given<'a> {
    table: &'a Table,
    /// `None` if they are all, in order.
    places: Option<Vec<u32>>,
}

impl<'a> Given<'a> {
    pub fn new(table: &'a Table, columns: &[String]) -> Result<Given<'a>, Error> {
        let all = columns.is_empty()
            || columns.iter().eq(table.def.columns.iter().map(|column| &column.name));
        Ok(Given { table, places: if all { None } else { Some(table.places(columns)?) } })
    }

    fn place(&self, n: usize) -> usize {
        self.places.as_ref().map_or(n, |places| places[n] as usize)
    }

    fn count(&self) -> usize {
        self.places.as_ref().map_or(self.table.def.columns.len(), Vec::len)
    }

    pub fn admit(&self, row: &mut Row) -> Result<(), Error> {
        let (given, expected) = (row.values.len(), self.count());
        if given != expected {
            return Err(self.table.miscounted(given, expected));
        }
        let mut values = row.values.iter_mut().enumerate();
        values.try_for_each(|(n, value)| self.table.admit(self.place(n), value))
    }

    fn lacks(&self, place: usize) -> bool {
        self.places.as_ref().is_some_and(|places| !places.contains(&(place as u32)))
    }

    /// The places of the columns.
    fn all(&self) -> Vec<usize> {
        (0..self.count()).map(|n| self.place(n)).collect()
    }

    /// The whole row that has the given values, and elsewhere those of the image `old`, or NULL.
    pub fn fill(&self, given: Row, old: Option<&[u8]>) -> Result<Row> {
        let Some(places) = &self.places else { return Ok(given) };
        let nulls = || Ok(Row { values: vec![Value::NULL; self.table.def.columns.len()] });
        let mut row = old.map_or_else(nulls, keys::decode)?;
        for (&place, value) in places.iter().zip(given.values) {
            row.values[place as usize] = value;
        }
        Ok(row)
    }
}

fn each_row<R>(
    txn: &mut Txn,
    rows: Vec<R>,
    mut run: impl FnMut(&mut Txn, usize, R) -> Result<()>,
) -> Result<()> {
    rows.into_iter()
        .enumerate()
        .try_for_each(|(n, row)| run(txn, n, row).map_err(|fault| with_fact(fault, "row", n)))
}

pub fn insert(txn: &mut Txn, table: &Arc<Table>, insert: Insert) -> Result<()> {
    let (given, mut batch) =
        (Given::new(table, &insert.columns)?, writes::open(txn, table, [true, false, false])?);
    // A short row can stand for a wide one, so only some are whole at a time.
    let (mut rest, mut done) = (insert.rows.into_iter().peekable(), 0);
    while rest.peek().is_some() {
        let at = |n: usize| move |fault| with_fact(fault, "row", done + n);
        let whole = |(n, mut row)| {
            given.admit(&mut row).map_err(Fault::from).map_err(at(n))?;
            given.fill(row, None).map_err(at(n))
        };
        let mut rows =
            rest.by_ref().take(4096).enumerate().map(whole).collect::<Result<Vec<_>>>()?;
        defaults::fill(txn, table, &mut rows, |_, place| given.lacks(place))?;
        rows.iter().enumerate().try_for_each(|(n, row)| {
            writes::add_row(txn, &mut batch, row).map(drop).map_err(at(n))
        })?;
        done += rows.len();
    }
    triggers::end_statement(txn, batch)
}

pub fn update(txn: &mut Txn, table: &Arc<Table>, update: Update) -> Result<()> {
    let (given, access) = (Given::new(table, &update.columns)?, table.access(&update.index)?);
    let mut batch = writes::open(txn, table, [false, true, false])?;
    batch.set = given.all();
    let (mut seen, mut rewrites, mut bytes) = (BTreeSet::new(), Vec::new(), 0);
    each_row(txn, update.rows, |txn, n, row| {
        let mut values = row.values.unwrap_or_default();
        given.admit(&mut values)?;
        let Some(found) = table.find(txn, access, &mut row.key.unwrap_or_default())? else {
            return Ok(());
        };
        if !seen.insert(found.key.clone()) {
            let message = "an update names one row twice; name it once, or use two updates";
            return Err(Error::invalid(message).into());
        }

        let new = given.fill(values, Some(&found.stored.body))?;
        if let Some(rewrite) = writes::plan_rewrite(txn, &mut batch, n, found, &new)? {
            bytes += rewrite.bytes();
            rewrites.push(rewrite);
        }
        txn.check_size(bytes)
    })?;
    writes::rewrite(txn, &batch, rewrites)?;
    triggers::end_statement(txn, batch)
}

pub fn upsert(txn: &mut Txn, table: &Arc<Table>, upsert: Upsert) -> Result<()> {
    let (given, access) = (Given::new(table, &upsert.columns)?, table.access(&upsert.index)?);
    let key_places = match access {
        Access::Primary => &table.def.primary_key,
        Access::Unique(index) => &index.columns,
        Access::WholeRow => {
            let table = table.quoted();
            let message = format!(
                "table {table} has no primary key to upsert by; name a unique index, or insert"
            );
            return Err(Error::invalid(message).into());
        }
    };
    let find_given = |&place: &u32| match &given.places {
        None => Ok(place as usize),
        Some(places) => places.iter().position(|other| *other == place).ok_or_else(|| {
            let column = excerpt(&table.def.columns[place as usize].name);
            Error::invalid(format!(
                "an upsert must give the key column {column}; add it to the columns"
            ))
        }),
    };
    let key_among_given: Vec<usize> =
        key_places.iter().map(find_given).collect::<Result<_, _>>()?;
    let mut batch = writes::open(txn, table, [true, true, false])?;
    batch.set = given.all();
    each_row(txn, upsert.rows, |txn, _, mut row| {
        given.admit(&mut row)?;
        let mut key = key_among_given.iter().map(|&n| row.values[n].clone()).collect();
        let Some(found) = table.find(txn, access, &mut key)? else {
            let mut rows = [given.fill(row, None)?];
            defaults::fill(txn, table, &mut rows, |_, place| given.lacks(place))?;
            return writes::add_row(txn, &mut batch, &rows[0]).map(drop);
        };

        let new = given.fill(row, Some(&found.stored.body))?;
        writes::rewrite_all(txn, &mut batch, [(found, new)])
    })?;
    triggers::end_statement(txn, batch)
}

pub fn delete(txn: &mut Txn, table: &Arc<Table>, delete: Delete) -> Result<()> {
    let mut batch = writes::open(txn, table, [false, false, true])?;
    let access = table.access(&delete.index)?;
    each_row(txn, delete.keys, |txn, _, mut key| match table.find(txn, access, &mut key)? {
        Some(found) => writes::remove_row(txn, &mut batch, found),
        None => Ok(()),
    })?;
    triggers::end_statement(txn, batch)
}
