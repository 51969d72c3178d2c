//! Maps one of our tables to its table in the target.
//!
//! A row passes through [`Mapping::pick`], which leaves out the columns that the target computes, and
//! [`Mapping::fit`], which converts each value to the target's form. Rows are written in that form.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sillage_connector::{Pulse, fatal, join, key_of};
use sillage_proto::{
    Error, Result, excerpt,
    v1::{Column, Row, Value},
};

use super::{
    children::{self, Follower},
    dialect::Dialect,
    findings::{self, findings},
    target::{Layout, TableDef, Target},
};
use crate::{
    sink::{Form, Inspection, missing, unwritable},
    stored::{SyncedColumn, SyncedTable, TableRef},
};

/// The fact on an error that says that a key's value does not fit the table at this index.
pub const UNFIT_KEY: &str = "unfit key";

/// How the rows of one table are converted and written.
pub struct Mapping {
    /// The table's index in the sync's state, and in the session's mappings.
    pub index: usize,
    /// The table's name in the job's settings.
    pub listed: String,
    pub layout: Layout,
    /// For each column of the layout, our column, under our name for it.
    pub ours: Vec<Column>,
    /// How each of the synced columns is read back.
    pub forms: Vec<Form>,
    pub pulse: Pulse,
    pub dialect: &'static Dialect,
    /// The indexes of the columns outside the key in which two rows can violate uniqueness.
    pub unique: Vec<usize>,
    /// Each foreign key that is enforced on the sync: its columns' indexes, and its parent table.
    pub references: Vec<(Vec<usize>, TableRef)>,
    /// Whether one of those can have deleted a row, or changed its key, before we do.
    pub is_cascaded: bool,
    pub followers: Vec<Follower>,
    is_relied_on: AtomicBool,
    /// Whether a row there has more to it than we write, so that a new key must not make it anew.
    pub keeps_rows: bool,
    /// Whether it needs an index to find its rows by their values, and has none.
    pub lacks_index: bool,
    /// Whether nothing keeps another writer from adding a second row with the same key.
    pub has_loose_key: bool,
    /// Whether such a foreign key refers to this table.
    pub is_referenced: bool,
    /// Whether the target could notice a reordering of changes, or an update written as a delete
    /// and an insert. If not, the changes are collapsed into net changes.
    pub is_ordered: bool,
    /// Whether rows can collide in unique values, and [`Target::exchange`] is safe for the table.
    pub can_exchange: bool,
}

/// The mapping of each of the sync's tables, or why it has none.
#[derive(Default)]
pub struct Mappings {
    pub all: Vec<Result<Mapping>>,
}

impl Mappings {
    pub fn get(&self, index: usize) -> Result<&Mapping> {
        self.all[index].as_ref().map_err(Error::clone)
    }

    pub fn usable(&self) -> impl Iterator<Item = &Mapping> {
        self.all.iter().flatten()
    }

    /// The indexes of the tables that a table's enforced foreign keys refer to.
    pub fn parents<'a>(&'a self, table: &'a Mapping) -> impl Iterator<Item = usize> {
        let is_parent =
            |own: &&Mapping| table.references.iter().any(|key| key.1 == own.layout.name);
        let count = if table.references.is_empty() { 0 } else { usize::MAX };
        self.usable().take(count).filter(is_parent).map(|own| own.index)
    }
}

/// The definition of a table that must exist in the target.
pub async fn describe(target: &mut dyn Target, name: &TableRef) -> Result<TableDef> {
    target.describe(name).await?.ok_or_else(|| missing(name))
}

impl Mapping {
    /// Reads the definition of the table at `index` from the target. Fails at the first problem in it.
    pub async fn new(
        target: &mut dyn Target,
        tables: &[SyncedTable],
        index: usize,
        pulse: &Pulse,
    ) -> Result<(Self, Inspection)> {
        let synced = &tables[index];
        let def = describe(target, &synced.target).await?;
        if let Some(problem) = findings(synced, &def).0.first() {
            return Err(unwritable(problem));
        }
        let pairs = synced.columns.iter().filter_map(|column| {
            let theirs = def.column(&column.target).filter(|theirs| !theirs.is_generated)?;
            Some((Column { name: column.name.clone(), ..column.column() }, theirs.clone()))
        });
        let (ours, columns): (Vec<_>, Vec<_>) = pairs.unzip();
        let find = |id: &u32| ours.iter().position(|column| column.id == *id);
        let key = Vec::from_iter(synced.key.iter().filter_map(find));
        let indexes = |names: &[String]| {
            Vec::from_iter((0..columns.len()).filter(|&at| names.contains(&columns[at].name)))
        };
        let mut unique = indexes(&def.unique);
        // A generated column can depend on any other.
        if def.columns.iter().any(|own| own.is_generated && def.unique.contains(&own.name)) {
            unique = Vec::from_iter(0..columns.len());
        }
        unique.retain(|at| !key.contains(at));
        let has_own_values = def.columns.iter().filter(|s| !s.is_generated).count() > columns.len();
        let is_ordered = def.is_referenced
            || !def.references.is_empty()
            || !def.triggers.is_empty()
            || (has_own_values && !unique.is_empty());
        let can_exchange = is_ordered
            && def.allows_exchange
            && def.triggers.is_empty()
            && !(has_own_values || unique.is_empty() || key.is_empty());
        let references =
            def.references.iter().map(|own| (indexes(&own.columns), own.parent.clone()));
        let form = |own: &SyncedColumn| match def.column(&own.target) {
            Some(theirs) if !theirs.is_generated => theirs.data_type.form(&own.column()),
            _ => Form::Computed,
        };
        let (forms, references) = (synced.columns.iter().map(form).collect(), references.collect());
        let layout = Layout::new(synced.target.clone(), columns, key);
        let (children, mut followers) = (def.unguarded_children.clone(), Vec::new());
        if !children.is_empty() {
            let names = Vec::from_iter(tables.iter().map(|own| own.target.clone()));
            followers = children::followers(target, &layout, children, &names).await?;
        }
        let inspection = Inspection {
            is_altered: false,
            fingerprint: findings::fingerprint(synced, &def),
            was: None,
            notes: findings::triggers(&synced.target, &def),
        };
        let mapping = Mapping {
            forms,
            is_relied_on: AtomicBool::new(false),
            pulse: pulse.clone(),
            is_cascaded: def.is_cascaded,
            keeps_rows: is_ordered || has_own_values || !followers.is_empty(),
            followers,
            lacks_index: layout.key.is_empty() && !def.finds_rows,
            has_loose_key: !(layout.key.is_empty() || def.key_start.is_empty()),
            index,
            listed: synced.listed.clone(),
            references,
            layout,
            ours,
            dialect: target.info().dialect,
            unique,
            is_referenced: def.is_referenced,
            is_ordered,
            can_exchange,
        };
        Ok((mapping, inspection))
    }

    /// Notes a write that would do harm if the table had gained a column, a child or a trigger since it was
    /// mapped: a change of key, or an update that is written as a delete and an insert.
    pub fn rely(&self) {
        self.is_relied_on.store(true, Relaxed);
    }

    /// Whether there has been one since the last call.
    pub fn take_reliance(&self) -> bool {
        self.is_relied_on.swap(false, Relaxed)
    }

    /// Leaves out of a row the columns that the target computes.
    pub fn pick(&self, row: Row) -> Row {
        if self.forms.len() == self.ours.len() {
            return row;
        }
        let pairs = row.values.into_iter().zip(&self.forms);
        pairs.filter(|(_, form)| **form != Form::Computed).map(|(value, _)| value).collect()
    }

    /// Converts a picked row to the target's form. A value that the target cannot hold exactly
    /// stops the sync.
    pub fn fit(&self, mut row: Row) -> Result<Row> {
        // The key comes last, so that an error names the row as its origin has it.
        let others = (0..self.ours.len()).filter(|at| !self.layout.key.contains(at));
        for at in others.chain(self.layout.key.iter().copied()) {
            self.fit_value(&mut row, at)?;
        }
        Ok(row)
    }

    /// Picks rows, and fits them.
    pub fn fit_all(&self, rows: Vec<Row>) -> Result<Vec<Row>> {
        rows.into_iter().map(|row| self.fit(self.pick(row))).collect()
    }

    /// As [`Mapping::fit`], but returns only what a delete needs: the key, or else the whole row.
    pub fn fit_key(&self, mut row: Row) -> Result<Row> {
        if self.layout.key.is_empty() {
            return self.fit(row);
        }
        self.layout.key.iter().try_for_each(|&at| self.fit_value(&mut row, at))?;
        Ok(self.key(&row))
    }

    fn fit_value(&self, row: &mut Row, at: usize) -> Result<()> {
        let (theirs, ours, value) = (&self.layout.columns[at], &self.ours[at], &mut row.values[at]);
        let fitted = match value.is_null() && theirs.not_null {
            true => Err("it takes no NULL".into()),
            false => theirs.data_type.fit(self.dialect, ours, value),
        };
        fitted.map_err(|why| {
            let error = fatal(format!(
                "the target cannot hold column {} of {}, as that is {} there and {why}; change the \
                 column in the target and resume the sync, or mend the row at its origin (for a \
                 mirror, in the source's database) and run `sillage sync recopy`",
                excerpt(&ours.name),
                self.describe(&self.key(row)),
                theirs.declared
            ));
            if self.layout.key.contains(&at) { error.with(UNFIT_KEY, self.index) } else { error }
        })
    }

    /// As [`Mapping::fit`], for a row that is not going to be stored. A value that does not fit
    /// stays as it is.
    pub fn fit_lenient(&self, mut row: Row) -> Row {
        let columns = self.ours.iter().zip(&self.layout.columns);
        for (value, (ours, theirs)) in row.values.iter_mut().zip(columns) {
            let _ = theirs.data_type.fit(self.dialect, ours, value);
        }
        row
    }

    /// As [`Mapping::fit_lenient`], for a key. With no key, that is a row that is not yet picked.
    pub fn fit_bare_key(&self, mut key: Row) -> Row {
        if self.layout.key.is_empty() {
            return self.fit_lenient(self.pick(key));
        }
        for (value, &at) in key.values.iter_mut().zip(&self.layout.key) {
            let _ = self.layout.columns[at].data_type.fit(self.dialect, &self.ours[at], value);
        }
        key
    }

    /// Converts a row that was read from the target to the form that [`Mapping::fit`] gives.
    pub fn normalize(&self, row: Row) -> Row {
        if self.dialect.reads_text { self.fit_lenient(row) } else { row }
    }

    /// A row's key or, if there is none, all of it.
    pub fn key(&self, row: &Row) -> Row {
        key_of(&self.layout.key, row)
    }

    /// Whether an update changes a unique value, and so can briefly collide with another row.
    pub fn moves(&self, before: &Row, after: &Row) -> bool {
        self.unique.iter().any(|&at| before.values.get(at) != after.values.get(at))
    }

    /// Fails if the row with this key cannot be given another.
    pub fn check_movable(&self, key: &Row) -> Result<()> {
        let Some(column) = self.layout.key_columns().find(|own| own.is_fixed) else {
            return Ok(());
        };
        Err(fatal(format!(
            "{} has another key, and the target's column {} cannot be set; make that generated by \
             default, and resume the sync",
            self.describe(key),
            excerpt(&column.name)
        )))
    }

    /// Names the row with this key, for an error message.
    pub fn describe(&self, key: &Row) -> String {
        let show = |value: &Value| match value.as_text() {
            Some(text) => excerpt(text),
            None => value.to_string().chars().take(100).collect(),
        };
        let key = join(key.values.iter().take(8), ", ", show);
        format!("the row ({key}) of {}", self.listed)
    }
}
