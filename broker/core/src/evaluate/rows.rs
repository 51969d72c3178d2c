//! Insert, update, upsert and delete: from a caller's values to whole rows.

use std::{collections::BTreeSet, sync::Arc};

use sillage_capture::Result;
use sillage_proto::{
    Error, excerpt, limits,
    v1::{Delete, Insert, Row, Update, Upsert, Value},
};

use super::{Evaluation, locks::Lock, store_row::Rewrite, with_fact};
use crate::state::{Table, keys, rows::Access};

/// The columns that an operation's rows give.
struct Given<'a> {
    table: &'a Table,
    /// `None` if they are all, in order.
    places: Option<Vec<u32>>,
}

impl<'a> Given<'a> {
    fn new(table: &'a Table, columns: &[String]) -> Result<Given<'a>, Error> {
        let all = columns.is_empty()
            || columns.iter().eq(table.def.columns.iter().map(|column| &column.name));
        Ok(Given { table, places: if all { None } else { Some(table.places(columns)?) } })
    }

    fn place(&self, n: usize) -> usize {
        self.places.as_ref().map_or(n, |places| places[n] as usize)
    }

    fn admit(&self, row: &mut Row) -> Result<(), Error> {
        let (given, expected) =
            (row.values.len(), self.places.as_ref().map_or(self.table.def.columns.len(), Vec::len));
        if given != expected {
            let table = self.table.quoted();
            return Err(Error::invalid(format!(
                "a row for {table} has {given} values for {expected} columns; give one for each"
            )));
        }
        row.values
            .iter_mut()
            .enumerate()
            .try_for_each(|(n, value)| self.table.admit(self.place(n), value))
    }

    /// The whole row that has the given values, and elsewhere those of the image `old`, or NULL.
    fn fill(&self, given: Row, old: Option<&[u8]>) -> Result<Row> {
        let Some(places) = &self.places else { return Ok(given) };
        let nulls = || Ok(Row { values: vec![Value::NULL; self.table.def.columns.len()] });
        let mut row = old.map_or_else(nulls, keys::decode)?;
        places
            .iter()
            .zip(given.values)
            .for_each(|(&place, value)| row.values[place as usize] = value);
        Ok(row)
    }
}

impl Evaluation<'_> {
    /// The table that an operation writes or checks.
    pub(super) fn locked_table(&mut self, name: &str) -> Result<Arc<Table>, Error> {
        let table = self.database()?.table(name)?.clone();
        self.lock(Lock::Table(table.def.id))?;
        Ok(table)
    }

    fn each_row<R>(
        &mut self,
        rows: Vec<R>,
        mut run: impl FnMut(&mut Self, usize, R) -> Result<()>,
    ) -> Result<()> {
        rows.into_iter().enumerate().try_for_each(|(n, row)| {
            run(self, n, row)
                .and_then(|()| self.check_size(0))
                .map_err(|fault| with_fact(fault, "row", n))
        })
    }

    /// A few keys can stand for very large rows, so the request's own size bounds nothing.
    fn check_size(&self, more_bytes: usize) -> Result<()> {
        if self.draft.request_bytes + more_bytes > limits::CHANGED_BYTES {
            let message = "the rows that the request changes take over 512 MiB, before and after; send it \
                           as a streamed transaction, with fewer rows in each part";
            return Err(Error::limit(limits::CHANGED_BYTES, message).into());
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, insert: Insert) -> Result<()> {
        let table = self.locked_table(&insert.table)?;
        let given = Given::new(&table, &insert.columns)?;
        self.each_row(insert.rows, |this, _, mut row| {
            given.admit(&mut row)?;
            this.add_row(&table, &given.fill(row, None)?)
        })
    }

    pub(super) fn update(&mut self, update: Update) -> Result<()> {
        let table = self.locked_table(&update.table)?;
        let (given, access) = (Given::new(&table, &update.columns)?, table.access(&update.index)?);
        let (mut seen, mut rewrites, mut bytes) = (BTreeSet::new(), Vec::new(), 0);
        self.each_row(update.rows, |this, n, row| {
            let mut values = row.values.unwrap_or_default();
            given.admit(&mut values)?;
            let Some(found) = table.find(this, access, &mut row.key.unwrap_or_default())? else {
                return Ok(());
            };
            if !seen.insert(found.key.clone()) {
                let message = "an update names one row twice; name it once, or use two updates";
                return Err(Error::invalid(message).into());
            }
            this.draft.outcome.updated += 1;
            let new = given.fill(values, Some(&found.stored.body))?;
            if let Some(rewrite) = Rewrite::new(&table, found, &new)? {
                bytes += rewrite.bytes();
                rewrites.push((n, rewrite));
            }
            this.check_size(bytes)
        })?;
        rewrites.iter().try_for_each(|(_, rewrite)| self.leave(&table, rewrite))?;
        rewrites.into_iter().try_for_each(|(n, rewrite)| {
            self.arrive(&table, rewrite).map_err(|fault| with_fact(fault, "row", n))
        })
    }

    pub(super) fn upsert(&mut self, upsert: Upsert) -> Result<()> {
        let table = self.locked_table(&upsert.table)?;
        let (given, access) = (Given::new(&table, &upsert.columns)?, table.access(&upsert.index)?);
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
        self.each_row(upsert.rows, |this, _, mut row| {
            given.admit(&mut row)?;
            let mut key = key_among_given.iter().map(|&n| row.values[n].clone()).collect();
            let Some(found) = table.find(this, access, &mut key)? else {
                return this.add_row(&table, &given.fill(row, None)?);
            };
            this.draft.outcome.updated += 1;
            let new = given.fill(row, Some(&found.stored.body))?;
            let Some(rewrite) = Rewrite::new(&table, found, &new)? else { return Ok(()) };
            this.leave(&table, &rewrite)?;
            this.arrive(&table, rewrite)
        })
    }

    pub(super) fn delete(&mut self, delete: Delete) -> Result<()> {
        let table = self.locked_table(&delete.table)?;
        let access = table.access(&delete.index)?;
        self.each_row(delete.keys, |this, _, mut key| match table.find(this, access, &mut key)? {
            Some(found) => this.remove_row(&table, found),
            None => Ok(()),
        })
    }
}
