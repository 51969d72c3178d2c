//! What an SQL database implements to be the inside of a [`TableSink`](super::TableSink).
//!
//! Where it can, a target turns off foreign keys and triggers for the sync's connection: the origin
//! of the rows has enforced its own, and their effects arrive as changes. A [`TableDef`] says which
//! of them are still on.

use async_trait::async_trait;
use prost::Message;
use sillage_connector::fatal;
use sillage_proto::{
    Error, Reason, Result, name,
    v1::{Column, Row, Value, job_report::Problem},
};
use tokio::sync::mpsc;

use super::{dialect::Dialect, value::DataType};
use crate::{
    sink::{BATCH_BYTES, StateRow, UNORDERED},
    stored::TableRef,
};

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
    /// As [`Sink::blocker`](crate::Sink::blocker).
    async fn blocker(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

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
    /// The problems and the warnings about the user's rights on a table, which need not exist.
    async fn review_rights(&mut self, _: &TableRef) -> Result<(Vec<Problem>, Vec<Problem>)> {
        Ok(Default::default())
    }
    /// The problems and the warnings of a table that is yet to be created.
    async fn rehearse(
        &mut self,
        _: &TableRef,
        _: &[Column],
    ) -> Result<(Vec<Problem>, Vec<Problem>)> {
        Ok(Default::default())
    }
    /// Creates a table, outside any transaction.
    async fn create(&mut self, table: &TableRef, columns: &[Column], key: &[String]) -> Result<()>;
    /// Changes a table: in the open transaction, or outside any. If it fails with an error that is
    /// not retryable, nothing has changed. It never keeps others waiting behind a lock that it waits for.
    async fn alter(&mut self, table: &TableRef, alter: Alter<'_>) -> Result<()>;

    /// Whether a table has at least one row.
    async fn has_rows(&mut self, table: &TableRef) -> Result<bool>;
    /// Sends all rows of a table, in batches.
    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()>;
    /// Writes rows with distinct keys, and returns how many rows that found or added. If several rows,
    /// or [tentative](Layout::is_tentative) ones, fail as [`refused`], none of them has been written, and
    /// the transaction can go on.
    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<u64>;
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

/// The definition of a table of a target, as far as it matters to a sync.
#[derive(Clone, Default)]
pub struct TableDef {
    /// All of the table's columns.
    pub columns: Vec<ColumnDef>,
    /// The sets of columns that identify a row: the primary key and the plain unique indexes.
    pub keys: Vec<Vec<String>>,
    /// The first columns of a key that is too long for an index, if the sync has indexed those instead.
    pub key_start: Vec<String>,
    /// The columns of every uniqueness rule that is checked row by row, not at a statement's end.
    pub unique: Vec<String>,
    /// The table's foreign keys that are enforced on the sync.
    pub references: Vec<Reference>,
    /// Whether one of those can delete or update the table's rows.
    pub is_cascaded: bool,
    /// Whether it has the index of [`Alter::IndexRows`], or needs none.
    pub finds_rows: bool,
    /// Whether a row with no key is found only by all its columns, the target's own included.
    pub finds_whole_rows: bool,
    /// Whether an enforced foreign key of any table refers to this table.
    pub is_referenced: bool,
    /// Whether the target has [`Target::exchange`], and the enforced foreign keys to this table
    /// only check, with no cascade or other action.
    pub allows_exchange: bool,
    /// The foreign keys to this table that are not enforced on the sync.
    pub unguarded_children: Vec<Child>,
    /// What holds its rows, such as files, in words that change when that is replaced.
    pub storage: Vec<String>,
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

/// A foreign key to a table.
#[derive(Clone)]
pub struct Child {
    /// The table that has it.
    pub table: TableRef,
    /// If it is `ON UPDATE CASCADE`, each of its columns with the column that it refers to.
    pub follows: Vec<(String, String)>,
}

/// The definition of a column of a target.
#[derive(Clone)]
pub struct ColumnDef {
    /// The name as the target spells it.
    pub name: String,
    /// What tells it from an earlier column of that name, if the target has such a number.
    pub number: u32,
    /// Whether the index of [`Alter::IndexRows`] can have it.
    pub is_indexable: bool,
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
    /// The table that the column is inherited from, which alone can alter it.
    pub owner: Option<TableRef>,
    /// If the column's collation takes different texts for equal, how to change that.
    pub collation_fix: Option<String>,
}

impl ColumnDef {
    /// An ordinary column with no default.
    pub fn new(name: String, data_type: DataType, declared: String, not_null: bool) -> ColumnDef {
        ColumnDef {
            name,
            number: 0,
            is_indexable: true,
            data_type,
            declared,
            cast: String::new(),
            not_null,
            has_default: false,
            is_generated: false,
            is_fixed: false,
            owner: None,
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
    /// Whether the transaction goes on after a refusal of even a single row.
    pub is_tentative: bool,
}

impl Layout {
    pub(super) fn new(name: TableRef, columns: Vec<ColumnDef>, key: Vec<usize>) -> Layout {
        Layout { name, columns, key, is_tentative: false }
    }

    /// The columns that find a row: the key's, or all if there is none.
    pub fn key_columns(&self) -> impl Iterator<Item = &ColumnDef> {
        let all = self.columns.iter().filter(|_| self.key.is_empty());
        self.key.iter().map(|&at| &self.columns[at]).chain(all)
    }

    /// The columns that the rows of `op` have.
    pub fn columns_of(&self, op: Op) -> Vec<&ColumnDef> {
        match op {
            Op::Delete => self.key_columns().collect(),
            Op::Move => self.columns.iter().chain(self.key_columns()).collect(),
            _ => self.columns.iter().collect(),
        }
    }

    /// For an update or a move, each column that finds the row, with its index in the given row. A
    /// column that cannot be set must have its value already.
    pub fn matched(&self, op: Op) -> Vec<(usize, &ColumnDef)> {
        let old = |n: usize| if op == Op::Move { self.columns.len() + n } else { self.key[n] };
        let fixed = self.columns.iter().enumerate().filter(|(_, column)| column.is_fixed);
        let key = self.key_columns().enumerate().map(|(n, column)| (old(n), column));
        key.chain(fixed.filter(|(at, _)| !self.key.contains(at))).collect()
    }

    /// The columns that an update or a move sets, with their indexes.
    pub fn settable(&self, op: Op) -> impl Iterator<Item = (usize, &ColumnDef)> {
        let all = self.columns.iter().enumerate();
        all.filter(
            move |(at, own)| if self.key.contains(at) { op == Op::Move } else { !own.is_fixed },
        )
    }
}

/// What a write does with its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// Removes rows. Each is given as its key or, with no key, stands for one equal row.
    Delete,
    /// Updates rows in place by key.
    Update,
    /// Gives rows other keys in place. Each is given as its new values, and then its old key. With no
    /// key, there is one row, which stands for one that equals its old values.
    Move,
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
    /// Gives a column the target's type for one of ours. Fails as [`refused`] if a value has no such form.
    Retype {
        /// The column.
        theirs: &'a ColumnDef,
        /// Our column.
        ours: &'a Column,
        /// Our columns of the key, if it is among them.
        key: &'a [Column],
        /// The sync's tables, whose columns may be retyped with it where a foreign key demands that.
        synced: &'a [TableRef],
    },
    /// Drops a column's NOT NULL.
    AllowNull(&'a ColumnDef),
    /// Drops a column.
    Drop(&'a ColumnDef),
    /// Drops the primary key, if it is on these columns. Fails as [`Reason::Unsupported`] if it cannot.
    DropKey(&'a [String]),
    /// Makes rows unique in these columns, which are ours.
    AddKey(&'a [Column]),
    /// Lets the key's columns, which are ours, hold longer values than an index does. Fails as
    /// [`Reason::Unsupported`] unless the sync has made them, and had to make them short.
    LengthenKey(&'a [Column]),
    /// Adds an index by which the rows of a table with no key are found.
    IndexRows(&'a Layout),
    /// Drops that index, if it exists.
    UnindexRows,
    /// Drops the table, if it exists.
    DropTable,
}

/// The error for a write that the target refuses because of one of its rows.
pub fn refused(message: impl Into<String>) -> Error {
    Error::new(Reason::ConstraintViolated, message)
}

/// The fact on an error of [`collided`].
pub(super) const COLLIDED: &str = "collided";

/// As [`refused`], for a unique index or a foreign key, which can take the row once others are written.
pub fn collided(message: impl Into<String>) -> Error {
    refused(message).with(COLLIDED, true)
}

/// The error for a commit that a deferred foreign key of `table` refuses.
pub fn dangling(table: &TableRef, message: &str) -> Error {
    let remedy = "mend the target and resume the sync, or run `sillage sync recopy`";
    fatal(format!("the target refuses a row of {table}: {message}; {remedy}"))
        .with(UNORDERED, table)
}

/// The error for an [`Alter`] that the target has no way to make.
pub fn unsupported(message: impl Into<String>) -> Error {
    Error::new(Reason::Unsupported, message)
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
