//! The operations that write rows: from a caller's values to whole rows.

use std::{collections::BTreeSet, sync::Arc};

use sillage_proto::{
    Error, excerpt,
    v1::{Delete, Insert, Row, Update, Upsert, Value},
};
use sillage_storage::fault::Result;

use super::{Evaluation, with_fact};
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

    fn lacks(&self, place: usize) -> bool {
        self.places.as_ref().is_some_and(|places| !places.contains(&(place as u32)))
    }

    /// The places of the columns.
    fn all(&self) -> Vec<usize> {
        (0..self.places.as_ref().map_or(self.table.def.columns.len(), Vec::len))
            .map(|n| self.place(n))
            .collect()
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
    fn each_row<R>(
        &mut self,
        rows: Vec<R>,
        mut run: impl FnMut(&mut Self, usize, R) -> Result<()>,
    ) -> Result<()> {
        rows.into_iter()
            .enumerate()
            .try_for_each(|(n, row)| run(self, n, row).map_err(|fault| with_fact(fault, "row", n)))
    }

    pub(super) fn insert(&mut self, table: &Arc<Table>, insert: Insert) -> Result<()> {
        let (given, mut pen) =
            (Given::new(table, &insert.columns)?, self.open(table, [true, false, false])?);
        // A short row can stand for a wide one, so only some are whole at a time.
        let (mut rest, mut done) = (insert.rows.into_iter().peekable(), 0);
        while rest.peek().is_some() {
            let at = |n: usize| move |fault| with_fact(fault, "row", done + n);
            let whole = |(n, mut row)| {
                given
                    .admit(&mut row)
                    .map_err(Into::into)
                    .and_then(|()| given.fill(row, None))
                    .map_err(at(n))
            };
            let mut rows =
                rest.by_ref().take(4096).enumerate().map(whole).collect::<Result<Vec<_>>>()?;
            self.complete(table, &mut rows, |_, place| given.lacks(place))?;
            rows.iter()
                .enumerate()
                .try_for_each(|(n, row)| self.add_row(&mut pen, row).map(drop).map_err(at(n)))?;
            done += rows.len();
        }
        self.close(pen)
    }

    /// A key that matches no row is passed over, but a mirror that lacks one has gone wrong.
    fn pass_over(&self, table: &Table) -> Result<()> {
        let message = || {
            format!(
                "the mirror {} lacks a row that its source has changed; recopy the source",
                table.quoted()
            )
        };
        self.rights.source.map_or(Ok(()), |_| {
            Err(Error::new(sillage_proto::Reason::CheckFailed, message()).into())
        })
    }

    pub(super) fn update(&mut self, table: &Arc<Table>, update: Update) -> Result<()> {
        let (given, access) = (Given::new(table, &update.columns)?, table.access(&update.index)?);
        let mut pen = self.open(table, [false, true, false])?;
        pen.set = given.all();
        let (mut seen, mut rewrites, mut bytes) = (BTreeSet::new(), Vec::new(), 0);
        self.each_row(update.rows, |this, n, row| {
            let mut values = row.values.unwrap_or_default();
            given.admit(&mut values)?;
            let Some(found) = table.find(this, access, &mut row.key.unwrap_or_default())? else {
                return this.pass_over(table);
            };
            if !seen.insert(found.key.clone()) {
                let message = "an update names one row twice; name it once, or use two updates";
                return Err(Error::invalid(message).into());
            }

            let new = given.fill(values, Some(&found.stored.body))?;
            if let Some(rewrite) = this.plan_rewrite(&mut pen, n, found, &new)? {
                bytes += rewrite.bytes();
                rewrites.push(rewrite);
            }
            this.check_size(bytes)
        })?;
        self.rewrite(&pen, rewrites)?;
        self.close(pen)
    }

    pub(super) fn upsert(&mut self, table: &Arc<Table>, upsert: Upsert) -> Result<()> {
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
        let mut pen = self.open(table, [true, true, false])?;
        pen.set = given.all();
        self.each_row(upsert.rows, |this, _, mut row| {
            given.admit(&mut row)?;
            let mut key = key_among_given.iter().map(|&n| row.values[n].clone()).collect();
            let Some(found) = table.find(this, access, &mut key)? else {
                let mut rows = [given.fill(row, None)?];
                this.complete(table, &mut rows, |_, place| given.lacks(place))?;
                return this.add_row(&mut pen, &rows[0]).map(drop);
            };

            let new = given.fill(row, Some(&found.stored.body))?;
            this.rewrite_all(&mut pen, [(found, new)])
        })?;
        self.close(pen)
    }

    pub(super) fn delete(&mut self, table: &Arc<Table>, delete: Delete) -> Result<()> {
        let mut pen = self.open(table, [false, false, true])?;
        let access = table.access(&delete.index)?;
        self.each_row(delete.keys, |this, _, mut key| {
            match table.find(this, access, &mut key)? {
                Some(found) => this.remove_row(&mut pen, found),
                None => this.pass_over(table),
            }
        })?;
        self.close(pen)
    }
}
