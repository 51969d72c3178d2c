//! The interface that a database implements to be the target of a sync.
//!
//! Where it can, a target turns off foreign keys and triggers for the sync's connection: the origin
//! of the rows has enforced its own, and their effects arrive as changes. A [`TableDef`] says which
//! of them are still on.

use std::fmt;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use prost::Message;
use serde::{Deserialize, Serialize};
use sillage_connector::{JobContext, retry};
use sillage_proto::{
    Error, Reason, Result,
    name::{self, TableName},
    v1::{Column, Row, Value, job_report::Problem},
};
use tokio::sync::mpsc;

use crate::{dialect::Dialect, value::DataType};

/// The table in which syncs keep their state.
pub const STATE_TABLE: &str = "sillage_sync";
/// About how many encoded bytes of rows are handled at a time.
pub const BATCH_BYTES: usize = 1 << 20;

/// Opens a connection to a job's target.
pub type Connect = for<'a> fn(&'a JobContext, Access) -> BoxFuture<'a, Result<Box<dyn Target>>>;

/// One connection to a target, for one sync, with at most one open transaction.
#[async_trait]
pub trait Target: Send + Sync {
    /// What the connection found out when it opened.
    fn info(&self) -> &TargetInfo;

    /// Reads the sync's row of the state table, without waiting for a writer.
    async fn stored(&mut self) -> Result<Option<StateRow>>;
    /// Stores `lease` unless a later lease is stored, which fences out earlier runs.
    async fn claim(&mut self, lease: &str) -> Result<()>;
    /// Removes the sync's row of the state table.
    async fn forget(&mut self) -> Result<()>;

    /// Begins a transaction that can commit only while the claimed lease is the stored one.
    async fn begin(&mut self) -> Result<()>;
    /// Stores the position, and the state if one is given, and commits.
    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()>;

    /// A table as the open transaction sees it, or `None` if it does not exist.
    async fn describe(&mut self, table: &TableRef) -> Result<Option<TableDef>>;
    /// The tables that share rows with the given tables, such as partitions, as "schema.table".
    async fn relatives(&mut self, _: &[TableRef]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// Creates a table, outside any transaction.
    async fn create(&mut self, table: &TableRef, columns: &[Column], key: &[String]) -> Result<()>;
    /// Changes a table: in the open transaction, or outside any if DDL is not atomic.
    async fn alter(&mut self, table: &TableRef, alter: Alter<'_>) -> Result<()>;

    /// Whether a table has at least one row.
    async fn has_rows(&mut self, table: &TableRef) -> Result<bool>;
    /// Sends all rows of a table, in batches. The open transaction has not written that table.
    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()>;
    /// Writes rows with distinct keys. If several rows fail as [`refused`], none of them has been
    /// written, and the transaction can go on.
    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()>;
    /// Deletes by `keys` and then inserts `rows`, with no foreign key checked in between. Returns
    /// false, having changed nothing, if that is refused or the database has no such statement.
    async fn exchange(&mut self, _: &Layout, _keys: &[Row], _rows: &[Row]) -> Result<bool> {
        Ok(false)
    }
}

/// What a connection knows of its database.
pub struct TargetInfo {
    /// The traits of this kind of database.
    pub dialect: &'static Dialect,
    /// As [`RemoteTables::identity`](sillage_connector::RemoteTables::identity).
    pub identity: String,
    /// The schema that the tables of "dbo" go to. `None` if the target has no schemas.
    pub default_schema: Option<String>,
    /// What keeps any sync from running there, for a check's report.
    pub problems: Vec<Problem>,
}

/// Whether a connection may create its database.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It must create nothing, as for a check or a removal.
    Existing,
    /// It may create the database, as for a run.
    Create,
}

/// A sync's row of the [`STATE_TABLE`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateRow {
    /// The fencing token of the run that claimed the target last. A later lease sorts higher.
    pub lease: String,
    /// The LSN up to which the target has every commit. Empty before the first load.
    pub position: String,
    /// The engine's state, which a target does not interpret.
    pub state: String,
}

/// A table's name in a target.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableRef {
    /// Empty if the target has no schemas.
    pub schema: String,
    /// The name within the schema.
    pub table: String,
}

impl fmt::Display for TableRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.schema {
            "" => f.write_str(&self.table),
            schema => TableName::new(schema, &self.table).fmt(f),
        }
    }
}

/// The definition of a table of a target, as far as it matters to a sync.
#[derive(Clone, Default)]
pub struct TableDef {
    /// All of the table's columns.
    pub columns: Vec<ColumnDef>,
    /// The sets of columns that identify a row: the primary key and the plain unique indexes.
    pub keys: Vec<Vec<String>>,
    /// The columns of every uniqueness rule that is checked row by row, not at a statement's end.
    pub unique: Vec<String>,
    /// The table's foreign keys that are enforced on the sync.
    pub references: Vec<Reference>,
    /// Whether an enforced foreign key of any table refers to this table.
    pub is_referenced: bool,
    /// Whether the target has [`Target::exchange`], and the enforced foreign keys to this table
    /// only check, with no cascade or other action.
    pub allows_exchange: bool,
    /// The tables whose foreign keys to this table are not enforced on the sync.
    pub unguarded_children: Vec<TableRef>,
    /// The triggers that fire for the sync's writes.
    pub triggers: Vec<String>,
    /// What keeps a sync from writing the table.
    pub problems: Vec<Problem>,
}

impl TableDef {
    /// Finds a column by name, as [`name::position`] does.
    pub fn column(&self, wanted: &str) -> Option<&ColumnDef> {
        let names = self.columns.iter().map(|column| &*column.name);
        name::position(names, wanted).map(|at| &self.columns[at])
    }
}

/// A foreign key.
#[derive(Clone)]
pub struct Reference {
    /// The table that the key refers to.
    pub parent: TableRef,
    /// The referring columns.
    pub columns: Vec<String>,
}

/// The definition of a column of a target.
#[derive(Clone)]
pub struct ColumnDef {
    /// The name as the target spells it.
    pub name: String,
    /// Which values the column holds.
    pub data_type: DataType,
    /// The type in the target's own SQL.
    pub declared: String,
    /// The type without its sizes, in a target that casts values to it.
    pub cast: String,
    /// Whether the column refuses NULL.
    pub not_null: bool,
    /// Whether an insert can leave the column out.
    pub has_default: bool,
    /// Whether the target computes the column, which is then neither written nor compared.
    pub is_generated: bool,
    /// Whether an update cannot set the column.
    pub is_fixed: bool,
    /// If the column's collation takes different texts for equal, how to change that.
    pub collation_fix: Option<String>,
}

impl ColumnDef {
    /// An ordinary column with no default.
    pub fn new(name: String, data_type: DataType, declared: String, not_null: bool) -> ColumnDef {
        ColumnDef {
            name,
            data_type,
            declared,
            cast: String::new(),
            not_null,
            has_default: false,
            is_generated: false,
            is_fixed: false,
            collation_fix: None,
        }
    }
}

/// The columns of a table that a sync writes and reads, in the order of a row's values.
#[derive(Clone)]
pub struct Layout {
    /// The table.
    pub name: TableRef,
    /// One column for each value of a row.
    pub columns: Vec<ColumnDef>,
    /// The indexes in `columns` of the key. Empty if the table has no key.
    pub key: Vec<usize>,
}

impl Layout {
    /// The columns that the rows of `op` have: only the key for a delete by key, and otherwise all.
    pub fn columns_of(&self, op: Op) -> Vec<&ColumnDef> {
        if op == Op::Delete && !self.key.is_empty() {
            return self.key.iter().map(|&at| &self.columns[at]).collect();
        }
        self.columns.iter().collect()
    }

    /// The columns that an update sets, with their indexes.
    pub fn settable(&self) -> impl Iterator<Item = (usize, &ColumnDef)> {
        let all = self.columns.iter().enumerate();
        all.filter(|(at, column)| !self.key.contains(at) && !column.is_fixed)
    }
}

/// What a write does with its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// Removes rows by key or, with no key, one equal row for each. A missing row is skipped.
    Delete,
    /// Updates rows in place by key, and inserts those that are missing.
    Update,
    /// Inserts rows.
    Insert,
}

/// One change of a table's definition.
#[derive(Clone, Copy)]
pub enum Alter<'a> {
    /// Adds a nullable column. The value is for a target that fills a column as it adds it.
    Add(&'a Column, &'a Value),
    /// Sets a column in all rows. A target that fills a column as it adds it does nothing.
    Fill(&'a ColumnDef, &'a Value),
    /// Gives a column a new name.
    Rename(&'a ColumnDef, &'a str),
    /// Gives a column the target's type for our column. The number is how many columns the key has
    /// if this column is in the key, and otherwise 0.
    Retype(&'a ColumnDef, &'a Column, usize),
    /// Drops a column's NOT NULL.
    AllowNull(&'a ColumnDef),
    /// Drops a column.
    Drop(&'a ColumnDef),
    /// Drops the table, if it exists.
    DropTable,
}

/// The error for a write that the target refuses because of one of its rows.
pub fn refused(message: impl Into<String>) -> Error {
    Error::new(Reason::ConstraintViolated, message)
}

/// The error for a run whose lease is no longer the stored lease.
pub fn fenced() -> Error {
    retry("another run of the sync has taken its target over; this one starts anew")
}

/// Collects the rows of a [`Target::read`] into batches of about [`BATCH_BYTES`].
#[derive(Default)]
pub struct RowBatcher {
    rows: Vec<Row>,
    bytes: usize,
}

impl RowBatcher {
    /// Adds a row, and returns the batch if that is now full.
    pub fn push(&mut self, row: Row) -> Option<Vec<Row>> {
        self.bytes += row.encoded_len() + 8;
        self.rows.push(row);
        (self.bytes >= BATCH_BYTES).then(|| std::mem::take(self).rows)
    }

    /// Returns the last batch, which can be empty.
    pub fn finish(self) -> Vec<Row> {
        self.rows
    }
}

/// The error for a [`Target::read`] whose rows nobody receives any more.
pub fn receiver_gone<T>(_: T) -> Error {
    retry("the comparison was given up; ask for it again")
}
