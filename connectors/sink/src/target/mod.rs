//! What a sync needs of a database. A target is one connection, with one transaction at a time.
//!
//! Where it can, a target turns off its foreign keys and triggers for that connection: the source
//! has enforced its own, and their effects arrive as changes. A [`Shape`] says what is still on.

mod mysql;
mod postgres;
mod sillage;
mod sqlite;

use std::fmt;

use async_trait::async_trait;
use prost::Message;
use serde::{Deserialize, Serialize};
use sillage_connector::Setting;
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1::{Column, Row, Value, job_report::Problem},
};
use tokio::sync::mpsc;

use crate::{
    again,
    value::{Dialect, Holds},
};

/// The table in which syncs keep their state.
pub const STATE_TABLE: &str = "sillage_sync";
/// About how many encoded bytes of rows are handled at a time.
pub const BATCH_BYTES: usize = 1 << 20;

#[async_trait]
pub trait Target: Send + Sync {
    fn about(&self) -> &About;

    /// The sync's row of the state table, without waiting for a writer.
    async fn stored(&mut self) -> Result<Option<Stored>>;
    /// Stores a lease, unless a later one is there, and so shuts out earlier writers.
    async fn claim(&mut self, lease: &str) -> Result<()>;
    /// Removes the sync's row.
    async fn forget(&mut self) -> Result<()>;

    /// Begins a transaction that can commit only while the claimed lease is the stored one.
    async fn begin(&mut self) -> Result<()>;
    /// Stores the position, and the state if that has changed, and commits.
    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()>;

    /// A table as the open transaction sees it, or `None` if there is none.
    async fn describe(&mut self, table: &Name) -> Result<Option<Shape>>;
    /// The tables that share rows with these, as "schema.table".
    async fn relatives(&mut self, _: &[Name]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// Creates a table, outside any transaction.
    async fn create(&mut self, table: &Name, columns: &[Column], key: &[String]) -> Result<()>;
    /// Changes a table: in the open transaction, or outside any if DDL is not atomic.
    async fn alter(&mut self, table: &Name, alter: Alter<'_>) -> Result<()>;

    async fn has_rows(&mut self, table: &Name) -> Result<bool>;
    /// Sends all rows of a table that the open transaction has not written.
    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()>;
    /// Writes rows of distinct keys. If it fails as [`refused`] with several rows, it has written
    /// none, and the transaction can go on.
    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()>;
    /// Deletes by `keys` and then inserts `rows`, with no foreign key checked between. Gives false,
    /// and has changed nothing, if that is refused or the target has no such statement.
    async fn exchange(&mut self, _: &Layout, _keys: &[Row], _rows: &[Row]) -> Result<bool> {
        Ok(false)
    }
}

/// What a connection has found out.
pub struct About {
    pub dialect: Dialect,
    /// As `End.identity`.
    pub identity: String,
    /// Where the tables of "dbo" go. `None` if the target has no schemas.
    pub default_schema: Option<String>,
    /// Whether a transaction can hold DDL.
    pub atomic_ddl: bool,
    pub problems: Vec<Problem>,
}

/// Whether a connection may create its database.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Existing,
    Create,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub lease: String,
    pub position: String,
    pub state: String,
}

/// A table's name in a target. The schema is empty where there are none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub table: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.schema {
            "" => f.write_str(&self.table),
            schema => TableName::new(schema, &self.table).fmt(f),
        }
    }
}

/// A table of a target.
#[derive(Clone, Default)]
pub struct Shape {
    pub slots: Vec<Slot>,
    /// The sets of columns that rows can be found by, as no two rows are equal in them.
    pub keys: Vec<Vec<String>>,
    /// The columns of all uniqueness that is checked row by row, and not at a statement's end.
    pub unique: Vec<String>,
    /// Its foreign keys that are enforced on us.
    pub references: Vec<Reference>,
    /// Whether such a foreign key of any table refers to it.
    pub is_referenced: bool,
    /// Whether it has [`Target::exchange`], and no such foreign key does anything but check.
    pub allows_exchange: bool,
    /// The tables whose foreign keys to it are not enforced on us.
    pub unguarded_children: Vec<Name>,
    /// Those that fire for us.
    pub triggers: Vec<String>,
    pub problems: Vec<Problem>,
}

impl Shape {
    pub fn slot(&self, wanted: &str) -> Option<&Slot> {
        name::position(self.slots.iter().map(|slot| &*slot.name), wanted).map(|at| &self.slots[at])
    }
}

#[derive(Clone)]
pub struct Reference {
    pub parent: Name,
    pub columns: Vec<String>,
}

/// A column of a target.
#[derive(Clone)]
pub struct Slot {
    pub name: String,
    pub holds: Holds,
    /// Its type as the target writes it.
    pub declared: String,
    /// That type without its sizes, where values are cast to it.
    pub cast: String,
    pub not_null: bool,
    /// Whether an insert can leave it out.
    pub has_default: bool,
    /// The target works it out, so it is neither written nor compared.
    pub is_generated: bool,
    /// An update cannot set it.
    pub is_fixed: bool,
    /// If it takes different texts for equal, how to mend that.
    pub merges: Option<String>,
}

impl Slot {
    pub fn new(name: String, holds: Holds, declared: String, not_null: bool) -> Slot {
        let (cast, has_default, is_generated, is_fixed, merges) = Default::default();
        Slot { name, holds, declared, cast, not_null, has_default, is_generated, is_fixed, merges }
    }
}

/// The columns that rows are written and read with.
#[derive(Clone)]
pub struct Layout {
    pub name: Name,
    pub slots: Vec<Slot>,
    /// Places among the slots. Empty if there is no key.
    pub key: Vec<usize>,
}

impl Layout {
    /// The columns of the rows of an operation.
    pub fn slots_of(&self, op: Op) -> Vec<&Slot> {
        match op {
            Op::Delete if !self.key.is_empty() => {
                self.key.iter().map(|&at| &self.slots[at]).collect()
            }
            _ => self.slots.iter().collect(),
        }
    }

    /// The columns that an update sets.
    fn settable(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.slots.iter().enumerate().filter(|(at, slot)| !self.key.contains(at) && !slot.is_fixed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// Removes rows by key or, with no key, one equal row for each. A missing one is passed over.
    Delete,
    /// Sets rows by key, in place, and adds those that are missing.
    Update,
    Insert,
}

/// One change of a table's definition.
#[derive(Clone, Copy)]
pub enum Alter<'a> {
    /// Adds a column that takes NULL. The value is for a target that fills it at once.
    Add(&'a Column, &'a Value),
    /// Sets a column in all rows. A target that fills a column as it adds it does nothing.
    Fill(&'a Slot, &'a Value),
    Rename(&'a Slot, &'a str),
    /// Gives a column the type for ours. The number is the length of the key, if it is in that.
    Retype(&'a Slot, &'a Column, usize),
    AllowNull(&'a Slot),
    Drop(&'a Slot),
    DropTable,
}

pub async fn connect(setting: &Setting, access: Access) -> Result<Box<dyn Target>> {
    let (address, mark) = (&setting.address, setting.mark.clone());
    Ok(match address.url().scheme() {
        "postgres" | "postgresql" => Box::new(postgres::Postgres::connect(address, mark).await?),
        "mysql" | "mariadb" => Box::new(mysql::Mysql::connect(address, mark).await?),
        "sqlite" => Box::new(sqlite::Sqlite::open(address, mark, access).await?),
        "sillage" => Box::new(sillage::Sillage::connect(address, mark).await?),
        other => {
            return Err(Error::invalid(format!(
                "a sync cannot write to {}; give a postgres://, mysql://, mariadb://, sqlite:// \
                 or sillage:// URL",
                excerpt(other)
            )));
        }
    })
}

/// The target will not take one of the rows.
pub fn refused(message: impl Into<String>) -> Error {
    Error::new(Reason::ConstraintViolated, message)
}

pub fn fenced() -> Error {
    again("another run of the sync has taken its target over; this one starts anew")
}

pub fn problem(cause: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { cause: cause.into(), fix: fix.into() }
}

fn list<T>(items: impl IntoIterator<Item = T>, by: &str, show: impl FnMut(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(show)).join(by)
}

/// Gathers rows into batches.
#[derive(Default)]
struct Gather {
    rows: Vec<Row>,
    bytes: usize,
}

impl Gather {
    /// Gives a batch when it is full.
    fn push(&mut self, row: Row) -> Option<Vec<Row>> {
        self.bytes += row.encoded_len() + 8;
        self.rows.push(row);
        (self.bytes >= BATCH_BYTES).then(|| std::mem::take(self).rows)
    }
}

fn unread<T>(_: T) -> Error {
    again("the comparison was given up; ask for it again")
}
