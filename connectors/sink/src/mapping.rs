//! Maps one of our tables to its table in the target.
//!
//! A row passes through [`Mapping::pick`], which selects the layout's columns, and
//! [`Mapping::fit`], which converts each value to the target's form. Rows are written and compared
//! in that form.

use std::mem::take;

use sillage_connector::{fatal, join, key_of, problem, retry};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    v1::{Column, Row, Value, job_report::Problem},
};

use crate::{
    dialect::Dialect,
    state::SyncedTable,
    target::{Layout, Op, TableDef, TableRef, Target},
    value::Coverage,
};

/// How the rows of one table are converted and written.
pub struct Mapping {
    /// The table's index in the sync's state, and in the session's mappings.
    pub index: usize,
    /// The table's name in the job's settings.
    pub listed: String,
    pub layout: Layout,
    /// For each column of the layout, our column, under our name for it.
    ours: Vec<Column>,
    dialect: &'static Dialect,
    /// The indexes of the columns outside the key in which two rows can violate uniqueness.
    pub unique: Vec<usize>,
    /// Each foreign key that is enforced on the sync: its columns' indexes, and its parent table.
    pub references: Vec<(Vec<usize>, TableRef)>,
    /// Whether such a foreign key refers to this table.
    pub is_referenced: bool,
    /// Whether the target could notice a reordering of changes, or an update written as a delete
    /// and an insert. If not, the changes are collapsed into net changes.
    pub is_ordered: bool,
    /// Whether rows can collide in unique values, and [`Target::exchange`] is safe for the table.
    pub can_exchange: bool,
}

/// The problems that keep a table of the target from taking our rows, and the warnings.
pub fn findings(synced: &SyncedTable, def: &TableDef) -> (Vec<Problem>, Vec<Problem>) {
    let (name, mut problems, mut warnings) = (&synced.target, def.problems.clone(), Vec::new());
    let mut key = Vec::new();
    for column in &synced.columns {
        let (ours, quoted) = (column.column(), excerpt(&column.target));
        let of = ours.column_type();
        let Some(theirs) = def.column(&column.target) else {
            let fix = "add it there, or use --exclude or --rename-column";
            problems.push(problem(format!("{name} lacks the column {quoted} ({of})"), fix));
            continue;
        };
        let cause =
            |verdict| format!("column {quoted} of {name} is {}, {verdict} {of}", theirs.declared);
        match theirs.data_type.coverage(&ours) {
            _ if theirs.is_generated => {}
            Coverage::None => problems.push(problem(
                cause("which cannot be trusted to hold"),
                "give it a type of the same kind or a text type, or use --exclude",
            )),
            Coverage::Partial => warnings.push(problem(
                cause("which may not hold every"),
                "widen it, or the sync will stop at a value that does not fit",
            )),
            Coverage::Full => {}
        }
        if synced.key.contains(&column.id) {
            key.push(&theirs.name);
            if let Some(fix) = &theirs.collation_fix {
                let cause =
                    format!("key column {quoted} of {name} takes different texts for equal");
                problems.push(problem(cause, fix));
            }
            if theirs.is_generated {
                let cause = format!("key column {quoted} of {name} is generated");
                problems.push(problem(cause, "make it an ordinary column"));
            }
        }
    }
    let is_it = |own: &Vec<String>| own.len() == key.len() && own.iter().all(|c| key.contains(&c));
    if !key.is_empty() && !def.keys.iter().any(is_it) {
        let columns = join(key, ", ", String::clone);
        let cause = format!("{name} has no primary key or unique index on ({columns})");
        problems.push(problem(cause, "create one"));
    }
    let written = Vec::from_iter(synced.columns.iter().filter_map(|own| def.column(&own.target)));
    let is_written = |name: &str| written.iter().any(|theirs| theirs.name == name);
    for theirs in def.columns.iter().filter(|theirs| !is_written(&theirs.name)) {
        if theirs.not_null && !theirs.has_default && !theirs.is_generated {
            let cause =
                format!("column {} of {name} needs a value, and gets none", excerpt(&theirs.name));
            problems.push(problem(cause, "give it a default, or let it take NULL"));
        }
    }
    for trigger in &def.triggers {
        let cause =
            format!("trigger {} of {name} will fire for the sync's writes", excerpt(trigger));
        warnings
            .push(problem(cause, "drop it if the source has it too, as its effects arrive anyway"));
    }
    (problems, warnings)
}

pub fn missing(name: &TableRef) -> Error {
    fatal(format!("the target no longer has {name}; run `sillage sync recopy` to make it anew"))
}

/// The definition of a table that must exist in the target.
pub async fn describe(target: &mut dyn Target, name: &TableRef) -> Result<TableDef> {
    target.describe(name).await?.ok_or_else(|| missing(name))
}

impl Mapping {
    /// Reads the table's definition from the target. Fails at the first problem in it.
    pub async fn new(target: &mut dyn Target, synced: &SyncedTable, index: usize) -> Result<Self> {
        let def = describe(target, &synced.target).await?;
        if let Some(Problem { cause, fix }) = findings(synced, &def).0.first() {
            return Err(fatal(format!("{cause}; mend that ({fix}), and resume the sync")));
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
        Ok(Mapping {
            index,
            listed: synced.listed.clone(),
            references: references.collect(),
            layout: Layout { name: synced.target.clone(), columns, key },
            ours,
            dialect: target.info().dialect,
            unique,
            is_referenced: def.is_referenced,
            is_ordered,
            can_exchange,
        })
    }

    /// For each column of the layout, its index in a row that has `columns`.
    pub fn indexes(&self, columns: &[Column]) -> Result<Vec<usize>> {
        let listed = &self.listed;
        let altered =
            || retry(format!("{listed} was altered while it was read; the sync starts anew"));
        let find = |ours: &Column| columns.iter().position(|column| column.id == ours.id);
        self.ours.iter().map(|ours| find(ours).ok_or_else(altered)).collect()
    }

    /// Projects a row to the layout's columns, given their [`Mapping::indexes`].
    pub fn pick(indexes: &[usize], mut row: Row) -> Row {
        if indexes.iter().copied().eq(0..row.values.len()) {
            return row;
        }
        indexes.iter().map(|&at| row.values.get_mut(at).map(take).unwrap_or_default()).collect()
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

    pub fn fit_all(&self, rows: Vec<Row>) -> Result<Vec<Row>> {
        rows.into_iter().map(|row| self.fit(row)).collect()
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
            fatal(format!(
                "the target cannot hold column {} of {}, as that is {} there and {why}; change the \
                 column in the target and resume the sync, or mend the row at its origin (for a \
                 mirror, in the source's database) and run `sillage sync recopy`",
                excerpt(&ours.name),
                self.describe(&self.key(row)),
                theirs.declared
            ))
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

    /// Names the row with this key, for an error message.
    pub fn describe(&self, key: &Row) -> String {
        let show = |value: &Value| match value.as_text() {
            Some(text) => excerpt(text),
            None => value.to_string().chars().take(100).collect(),
        };
        let key = join(key.values.iter().take(8), ", ", show);
        format!("the row ({key}) of {}", self.listed)
    }

    /// Writes changes from the stream. A recopy would get past a refused row.
    pub async fn write(&self, target: &mut dyn Target, op: Op, rows: &[Row]) -> Result<()> {
        let remedy = "mend the target and resume the sync, or run `sillage sync recopy` to go on \
                      from the tables as they are now";
        self.write_or_advise(target, op, rows, remedy).await
    }

    /// Writes the differences of a repair. A recopy would only meet a refused row again.
    pub async fn repair(&self, target: &mut dyn Target, op: Op, rows: &[Row]) -> Result<()> {
        let mut remedy = "in the target, lift that constraint or delete the rows in the way and \
                          those that refer to them, and run `sillage sync recopy`"
            .to_owned();
        let has_foreign_keys = self.is_referenced || !self.references.is_empty();
        if let Some(grant) = self.dialect.foreign_key_grant.filter(|_| has_foreign_keys) {
            remedy += &format!(", or {grant} to the sync's user, and resume the sync");
        }
        self.write_or_advise(target, op, rows, &remedy).await
    }

    /// Writes rows. If the target refuses them, bisects until the error can name one row.
    async fn write_or_advise(
        &self,
        target: &mut dyn Target,
        op: Op,
        rows: &[Row],
        remedy: &str,
    ) -> Result<()> {
        let mut parts = vec![rows];
        while let Some(part) = parts.pop().filter(|part| !part.is_empty()) {
            match (target.write(&self.layout, op, part).await, part) {
                (Err(Error { reason: Reason::ConstraintViolated, message, .. }), [row]) => {
                    let key = if op == Op::Delete { row.clone() } else { self.key(row) };
                    let row = self.describe(&key);
                    return Err(fatal(format!("the target refuses {row}: {message}; {remedy}")));
                }
                (Err(error), _) if error.reason == Reason::ConstraintViolated => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                (result, _) => result?,
            }
        }
        Ok(())
    }
}
