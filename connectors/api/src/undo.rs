//! What a connector adds to the script that takes a commit back: its database's rules, and its SQL.
//!
//! The node puts the commit's rows in an order that the rules accept, as [`Step`]s. A [`Dialect`] writes each
//! step as SQL that either does just that, or keeps the whole script from committing.

use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::TableName,
    v1::{Column, ReferentialAction, Value, value::Kind},
};

/// A table that the commit has changed. The node gives the first three fields.
#[derive(Clone)]
pub struct Table {
    /// Its name.
    pub name: TableName,
    /// The columns of its rows.
    pub columns: Vec<Column>,
    /// The places of the columns that a row is known by. Empty if rows can be equal.
    pub key: Vec<usize>,
    /// The places of the columns that the database computes.
    pub generated: Vec<usize>,
    /// The places of the columns that no UPDATE may set.
    pub fixed: Vec<usize>,
    /// The columns of each unique index, with whether it is checked only at the commit.
    pub uniques: Vec<(Vec<usize>, bool)>,
}

/// A foreign key from or to such a table.
#[derive(Clone)]
pub struct Link {
    /// The table that has it, and its columns.
    pub child: (TableName, Vec<String>),
    /// The table that it refers to, and the columns there.
    pub parent: (TableName, Vec<String>),
    /// What a delete of a parent does.
    pub on_delete: ReferentialAction,
    /// What a change of a parent's key does.
    pub on_update: ReferentialAction,
    /// Whether it is checked only at the commit.
    pub is_deferred: bool,
}

/// The database that a script is for.
pub struct Target {
    /// The tables, in the order in which they were given.
    pub tables: Vec<Table>,
    /// Their foreign keys, and those to them.
    pub links: Vec<Link>,
    /// What a person should know before running the script.
    pub notes: Vec<String>,
    /// Its SQL.
    pub dialect: Box<dyn Dialect>,
}

/// One thing that a script does about a row.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// Adds this many copies of it.
    Insert(u64),
    /// Gives it these values, if it is there with all of its own.
    Update(&'a [Value]),
    /// Removes the first count of copies, if it is there with all its values. The second count stays.
    Delete(u64, u64),
    /// Checks that it is there this many times, with all its values.
    Count(u64),
    /// Checks that this many rows refer to its values at these places.
    Children(&'a Link, &'a [usize], u64),
}

/// Writes a database's SQL.
pub trait Dialect: Send {
    /// Its name, such as "PostgreSQL".
    fn name(&self) -> &'static str;

    /// Whether a row that refers to itself counts as its own child.
    fn is_own_child(&self) -> bool {
        false
    }

    /// Whether triggers stay on, so that every row must be checked again at the end.
    fn has_triggers(&self) -> bool {
        false
    }

    /// The statements that open the transaction.
    fn begin(&self) -> String;

    /// The statements of a step for `row` of the table at `place`. `failure` is the message for a check that
    /// fails. Refuses a value that SQL cannot write exactly.
    fn step(
        &mut self,
        table: (usize, &Table),
        row: &[Value],
        step: Step<'_>,
        failure: &str,
    ) -> Result<String>;

    /// The statements that commit.
    fn end(&self) -> String;
}

/// The error for a commit that cannot be undone. `why` ends with the next step.
pub fn refusal(why: &str) -> Error {
    Error::new(Reason::Unsupported, format!("the commit cannot be undone exactly, as {why}"))
}

/// Whether two rows differ at any of these places. A NaN equals itself, and the two zeros differ.
pub fn differ(a: &[Value], b: &[Value], places: impl IntoIterator<Item = usize>) -> bool {
    places.into_iter().any(|place| match (&a[place].kind, &b[place].kind) {
        (Some(Kind::DoubleValue(a)), Some(Kind::DoubleValue(b))) => {
            a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan())
        }
        (a, b) => a != b,
    })
}

/// The next step after most refusals.
pub const BY_HAND: &str = "read the old rows with FOR SYSTEM_TIME, and write back what you need";

impl Table {
    /// A table with no rule but its key.
    pub fn new(name: TableName, columns: Vec<Column>, key: Vec<usize>) -> Table {
        Table { name, columns, key, generated: Vec::new(), fixed: Vec::new(), uniques: Vec::new() }
    }

    /// The places of these columns, if it has them all.
    pub fn places(&self, names: &[String]) -> Option<Vec<usize>> {
        let all = || self.columns.iter().map(|column| &*column.name);
        names.iter().map(|name| sillage_proto::name::position(all(), name)).collect()
    }

    /// The places of the columns that a statement gives values to.
    pub fn written(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|place| !self.generated.contains(place))
    }

    /// Holds a mirror's columns against its source's, each of which comes with whether it is generated. Returns
    /// the place among those of each of the mirror's.
    pub fn match_columns(&mut self, theirs: &[(&str, bool)]) -> Result<Vec<usize>> {
        let table = excerpt(&self.name.to_string());
        let is_lacking = |(name, is_generated): &&(&str, bool)| {
            !is_generated && self.columns.iter().all(|own| own.name != *name)
        };
        if let Some((name, _)) = theirs.iter().find(is_lacking) {
            return Err(refusal(&format!(
                "the mirror of {table} lacks column {}; {BY_HAND}",
                excerpt(name)
            )));
        }
        let places =
            self.columns.iter().map(|own| theirs.iter().position(|(name, _)| *name == own.name));
        let places: Vec<_> = places.collect::<Option<_>>().ok_or_else(|| {
            refusal(&format!("{table} has been altered or dropped at its source; let the mirror catch up, and try again"))
        })?;
        self.generated = (0..places.len()).filter(|&own| theirs[places[own]].1).collect();
        Ok(places)
    }
}
