//! The effects of a commit. The leader logs every cascade explicitly, so each effect can be applied
//! without looking at any other.

use bytes::Bytes;
use prost::{Message, Oneof};
use sillage_proto::v1::{CaptureJob, Gap, Retention};

use crate::{
    Alteration, DatabaseDef, Id, Index, InstanceDef, JobDef, Mark, PrincipalDef, SchemaDef,
    TableDef, TopicDef, TopicRule, ViewDef, time::Micros,
};

/// One step of a commit.
#[derive(Clone, PartialEq, Message)]
pub struct Effect {
    #[prost(
        oneof = "Action",
        tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29"
    )]
    /// `None` only if a newer release wrote the effect.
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
    /// Writes keys that are not rows, and are never captured: index entries, counters and
    /// consumers.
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
    /// Creates a table, or replaces its definition. If the new definition lacks an index, that
    /// index's entries are removed too.
    #[prost(message, boxed, tag = "7")]
    DefineTable(Box<TableDef>),
    /// Drops a table that has no instances left, with its rows.
    #[prost(uint32, tag = "8")]
    DropTable(Id),
    /// Enables or disables capture in a database.
    #[prost(message, tag = "9")]
    SetCapture(CaptureSwitch),
    /// Creates a capture instance.
    #[prost(message, boxed, tag = "10")]
    CreateInstance(Box<InstanceDef>),
    /// Drops a capture instance with its change table.
    #[prost(uint32, tag = "11")]
    DropInstance(Id),
    /// Makes each node keep a snapshot of tables as of this commit, which is the last of its entry.
    #[prost(message, tag = "12")]
    HoldSnapshot(SnapshotDef),
    /// Releases the snapshot that was taken at this mark, the end of a commit.
    #[prost(message, tag = "13")]
    ReleaseSnapshot(Mark),
    /// Replaces the retention of a database or an instance.
    #[prost(message, tag = "14")]
    SetRetention(RetentionDef),
    /// Replaces a database's capture job, from the end of this entry on.
    #[prost(message, tag = "15")]
    SetCaptureJob(CaptureJobDef),
    /// Removes old changes.
    #[prost(message, tag = "16")]
    CleanUp(Cleanup),
    /// Replaces an instance's definition, as its table has been altered.
    #[prost(message, boxed, tag = "17")]
    AlterInstance(Box<Alteration>),
    /// Creates or replaces a view.
    #[prost(message, boxed, tag = "18")]
    DefineView(Box<ViewDef>),
    /// Drops a view.
    #[prost(uint32, tag = "19")]
    DropView(Id),
    /// Creates or replaces a user or a role.
    #[prost(message, boxed, tag = "20")]
    DefinePrincipal(Box<PrincipalDef>),
    /// Drops a user or a role.
    #[prost(uint32, tag = "21")]
    DropPrincipal(Id),
    /// Creates or replaces a job: a source or a sync.
    #[prost(message, boxed, tag = "22")]
    DefineJob(Box<JobDef>),
    /// Drops a job.
    #[prost(uint32, tag = "23")]
    DropJob(Id),
    /// Says that this commit sets commit time back: whatever their timestamps, no earlier commit
    /// really happened after this commit's time.
    #[prost(message, tag = "24")]
    RewindTime(()),
    /// Puts a gap event in each capture instance of a mirror.
    #[prost(message, boxed, tag = "25")]
    NoteGap(Box<GapDef>),
    /// Creates or replaces a topic.
    #[prost(message, boxed, tag = "26")]
    DefineTopic(Box<TopicDef>),
    /// Drops a topic, with its cells.
    #[prost(uint32, tag = "27")]
    DropTopic(Id),
    /// Removes the initial rows of a topic.
    #[prost(uint32, tag = "28")]
    DropInitialRows(Id),
    /// Replaces a database's rule for topics.
    #[prost(message, boxed, tag = "29")]
    SetTopicRule(Box<TopicRule>),
}

/// Changes of a mirrored table that its source has missed.
#[derive(Clone, PartialEq, Message)]
pub struct GapDef {
    /// The mirror.
    #[prost(uint32, tag = "1")]
    pub table: Id,
    /// What was missed.
    #[prost(message, required, tag = "2")]
    pub gap: Gap,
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
    /// Whether the rows are only being rewritten in a new stored form, so nothing is captured.
    #[prost(bool, tag = "4")]
    pub hidden: bool,
}

/// A change of one row.
///
/// An update that changes a primary key or a unique index is logged in two halves: first as
/// `leaving`, under its old key, and then, once all rows of the statement have left, as `arriving`,
/// under its new key. Each capture instance makes of these either a delete and an insert, or one
/// update, depending on whether its own key changed.
#[derive(Clone, PartialEq, Message)]
pub struct RowChange {
    /// The key under which the row is stored.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// The before image. `None` for an insert.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub before: Option<Bytes>,
    /// The after image. `None` for a delete.
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub after: Option<Bytes>,
    /// Whether this is the first half of such an update, which removes `key`.
    #[prost(bool, tag = "4")]
    pub leaving: bool,
    /// The instances whose capture filters the before image does not meet.
    #[prost(uint32, repeated, tag = "5")]
    pub omit_before: Vec<Id>,
    /// The instances whose capture filters the after image does not meet.
    #[prost(uint32, repeated, tag = "6")]
    pub omit_after: Vec<Id>,
    /// Whether this is the second half of such an update.
    #[prost(bool, tag = "7")]
    pub arriving: bool,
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

/// Enables or disables capture in a database.
#[derive(Clone, PartialEq, Message)]
pub struct CaptureSwitch {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The id for the database's timeline, used only if it has no timeline yet. `None` disables
    /// capture, and is logged only once no instance is left.
    #[prost(uint32, optional, tag = "2")]
    pub timeline: Option<Id>,
}

/// A snapshot of tables.
#[derive(Clone, PartialEq, Message)]
pub struct SnapshotDef {
    /// The tables.
    #[prost(uint32, repeated, tag = "1")]
    pub tables: Vec<Id>,
    /// How long the snapshot is kept while nobody reads it.
    #[prost(int64, tag = "2")]
    pub keep_for: Micros,
    /// For a snapshot of the past, the end of the commit that it shows. The changes after that are held too.
    #[prost(message, optional, tag = "3")]
    pub past: Option<Mark>,
}

/// How long changes are kept.
#[derive(Clone, PartialEq, Message)]
pub struct RetentionDef {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The instance that the setting is for, or the database itself.
    #[prost(uint32, tag = "2")]
    pub object: Id,
    /// The setting.
    #[prost(message, required, tag = "3")]
    pub retention: Retention,
}

/// The settings of a database's capture job.
#[derive(Clone, PartialEq, Message)]
pub struct CaptureJobDef {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The settings. A capture job that never pauses has no interval and no limit.
    #[prost(message, required, tag = "2")]
    pub job: CaptureJob,
    /// Whether a capture job that was stopped, and stays stopped, still reads up to this entry.
    #[prost(bool, tag = "3")]
    pub scan: bool,
}

/// The leader's new low-water marks for one database.
#[derive(Clone, PartialEq, Message)]
pub struct Cleanup {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The entry up to which the leader had captured the database. No cut is later.
    #[prost(uint64, tag = "2")]
    pub captured: Index,
    /// One cut for each change table or timeline that loses records.
    #[prost(message, repeated, tag = "3")]
    pub cuts: Vec<Cut>,
    /// The consumers whose holds were ignored because they had already expired. The leader checks
    /// that none of them has moved since, and leaves this list out of the log.
    #[prost(string, repeated, tag = "4")]
    pub expired: Vec<String>,
}

/// The new low-water mark of one change table or timeline.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Cut {
    /// The id of an instance or of a timeline.
    #[prost(uint32, tag = "1")]
    pub table: Id,
    /// Every record up to here is removed. This is always the end of a commit.
    #[prost(message, required, tag = "2")]
    pub through: Mark,
    /// Whether a caller named the cut. If so, SQL shows the next LSN as the instance's lowest.
    #[prost(bool, tag = "3")]
    pub is_floor: bool,
}
