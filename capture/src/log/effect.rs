//! The effects of a commit. The leader spells out every cascade, so each effect stands alone.

use bytes::Bytes;
use prost::{Message, Oneof};
use sillage_proto::v1::{CaptureJob, ChangeSchema, Column, Retention};

use super::{Id, Index};
use crate::{Mark, time::Micros};

/// One step of a commit.
#[derive(Clone, PartialEq, Message)]
pub struct Effect {
    /// `None` only if a newer release wrote it.
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16")]
    pub action: Option<Action>,
}

impl From<Action> for Effect {
    fn from(action: Action) -> Effect {
        Effect { action: Some(action) }
    }
}

/// What an effect does.
#[derive(Clone, PartialEq, Oneof)]
pub enum Action {
    /// Changes rows.
    #[prost(message, tag = "1")]
    Rows(Rows),
    /// Writes keys that the log reader has no use for: index entries, counters and consumers.
    #[prost(message, tag = "2")]
    Cells(Cells),
    /// Creates a database.
    #[prost(message, tag = "3")]
    CreateDatabase(DatabaseDef),
    /// Drops a database that has no tables or schemas left.
    #[prost(uint32, tag = "4")]
    DropDatabase(Id),
    /// Creates a schema, unless it exists.
    #[prost(message, tag = "5")]
    CreateSchema(SchemaDef),
    /// Drops a schema that has no tables left.
    #[prost(message, tag = "6")]
    DropSchema(SchemaDef),
    /// Creates a table.
    #[prost(message, boxed, tag = "7")]
    CreateTable(Box<TableDef>),
    /// Drops a table that has no instances left, with its rows.
    #[prost(uint32, tag = "8")]
    DropTable(Id),
    /// Allows or ends capture in a database.
    #[prost(message, tag = "9")]
    SetCapture(CaptureSwitch),
    /// Creates a capture instance.
    #[prost(message, boxed, tag = "10")]
    CreateInstance(Box<InstanceDef>),
    /// Drops a capture instance with its change table.
    #[prost(uint32, tag = "11")]
    DropInstance(Id),
    /// Has each node hold its tables as of this commit, which is the last of its entry.
    #[prost(message, tag = "12")]
    HoldSnapshot(SnapshotDef),
    /// Lets go of the snapshot at the end of this commit.
    #[prost(message, tag = "13")]
    ReleaseSnapshot(Mark),
    /// Replaces the retention of a database or an instance.
    #[prost(message, tag = "14")]
    SetRetention(RetentionDef),
    /// Replaces a database's capture job, from the end of this entry on.
    #[prost(message, tag = "15")]
    SetJob(JobDef),
    /// Removes old changes.
    #[prost(message, tag = "16")]
    CleanUp(Cleanup),
}

/// Changes of one table's rows, to be applied in order.
#[derive(Clone, PartialEq, Message)]
pub struct Rows {
    /// The table.
    #[prost(uint32, tag = "1")]
    pub table: Id,
    /// The version of the table's definition that the images follow.
    #[prost(uint32, tag = "2")]
    pub version: u32,
    /// The changes.
    #[prost(message, repeated, tag = "3")]
    pub changes: Vec<RowChange>,
}

/// A change of one row. An update that changes a primary key or a unique index comes twice: first
/// as `leaving`, under its old key, and after all of its statement's rows have left, under its new
/// one. Each instance then sees a delete and an insert, or one update, by its own key.
#[derive(Clone, PartialEq, Message)]
pub struct RowChange {
    /// Where the row is stored.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// The encoded row before. `None` for an insert.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub before: Option<Bytes>,
    /// The encoded row after. `None` for a delete.
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub after: Option<Bytes>,
    /// Whether this is the first half of such an update, which removes `key`.
    #[prost(bool, tag = "4")]
    pub leaving: bool,
}

/// Blind writes, to be applied in order.
#[derive(Clone, PartialEq, Message)]
pub struct Cells {
    /// The writes.
    #[prost(message, repeated, tag = "1")]
    pub cells: Vec<Cell>,
}

/// A blind write.
#[derive(Clone, PartialEq, Message)]
pub struct Cell {
    /// The key.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// `None` removes the key.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub value: Option<Bytes>,
}

/// A database.
#[derive(Clone, PartialEq, Message)]
pub struct DatabaseDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A schema.
#[derive(Clone, PartialEq, Message)]
pub struct SchemaDef {
    /// Its database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A table.
#[derive(Clone, PartialEq, Message)]
pub struct TableDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The name of its schema.
    #[prost(string, tag = "3")]
    pub schema: String,
    /// Its name.
    #[prost(string, tag = "4")]
    pub name: String,
    /// The version of this definition, from 1.
    #[prost(uint32, tag = "5")]
    pub version: u32,
    /// Its columns.
    #[prost(message, repeated, tag = "6")]
    pub columns: Vec<Column>,
    /// The places in `columns` of its primary key.
    #[prost(uint32, repeated, tag = "7")]
    pub primary_key: Vec<u32>,
    /// Its unique indexes.
    #[prost(message, repeated, tag = "8")]
    pub indexes: Vec<IndexDef>,
}

/// A unique index.
#[derive(Clone, PartialEq, Message)]
pub struct IndexDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The places of its columns in the table's.
    #[prost(uint32, repeated, tag = "3")]
    pub columns: Vec<u32>,
}

/// Whether a database's tables can be captured.
#[derive(Clone, PartialEq, Message)]
pub struct CaptureSwitch {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The id for its timeline, unless it has one. `None` ends capture, once no instance is left.
    #[prost(uint32, optional, tag = "2")]
    pub timeline: Option<Id>,
}

/// A capture instance, with all that the log reader needs to know of its table.
#[derive(Clone, PartialEq, Message)]
pub struct InstanceDef {
    /// Its id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// Its database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// Its table.
    #[prost(uint32, tag = "3")]
    pub table: Id,
    /// Its name and columns, as pages give them.
    #[prost(message, required, tag = "4")]
    pub schema: ChangeSchema,
    /// The ascending places of the captured columns in the table's. Empty if it has no list.
    #[prost(uint32, repeated, tag = "5")]
    pub projection: Vec<u32>,
    /// The places of its key among the captured columns. Empty if it has no key.
    #[prost(uint32, repeated, tag = "6")]
    pub key: Vec<u32>,
    /// The unique index that is its key, if one is.
    #[prost(string, tag = "7")]
    pub index: String,
    /// The directory that its change table should be in, if not the data folder.
    #[prost(string, tag = "8")]
    pub filegroup: String,
}

/// A snapshot of tables.
#[derive(Clone, PartialEq, Message)]
pub struct SnapshotDef {
    /// The tables.
    #[prost(uint32, repeated, tag = "1")]
    pub tables: Vec<Id>,
    /// How long it is kept unread.
    #[prost(int64, tag = "2")]
    pub keep_for: Micros,
}

/// How long changes are kept.
#[derive(Clone, PartialEq, Message)]
pub struct RetentionDef {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// One of its instances, or itself.
    #[prost(uint32, tag = "2")]
    pub object: Id,
    /// The setting.
    #[prost(message, required, tag = "3")]
    pub retention: Retention,
}

/// How a database is captured.
#[derive(Clone, PartialEq, Message)]
pub struct JobDef {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The setting. One that never pauses has no interval and no limit.
    #[prost(message, required, tag = "2")]
    pub job: CaptureJob,
    /// Whether a job that was stopped, and stays so, reads up to here.
    #[prost(bool, tag = "3")]
    pub scan: bool,
}

/// The leader's new low-water marks for one database.
#[derive(Clone, PartialEq, Message)]
pub struct Cleanup {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// How far the leader had captured it. No cut lies later.
    #[prost(uint64, tag = "2")]
    pub captured: Index,
    /// One for each change table or timeline that loses something.
    #[prost(message, repeated, tag = "3")]
    pub cuts: Vec<Cut>,
    /// The consumers whose holds it passes over, as they had expired. The leader checks that none
    /// has moved since, and leaves them out of the log.
    #[prost(string, repeated, tag = "4")]
    pub expired: Vec<String>,
}

/// Where a table is cut.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Cut {
    /// An instance, or a timeline.
    #[prost(uint32, tag = "1")]
    pub table: Id,
    /// All up to here goes. It is the end of a commit.
    #[prost(message, required, tag = "2")]
    pub through: Mark,
}
