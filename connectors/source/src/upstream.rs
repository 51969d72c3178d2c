//! What the engine needs of a database: it describes tables, reads ranges of their keys, streams
//! transactions from a position, and takes a confirmation of one.
//!
//! A place in the database's log is an *offset*. A table and a column each have an id that lasts
//! through renames. Only the upstream orders keys, and its order need not be ours.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use sillage_connector::{fatal, retry};
use sillage_proto::{
    EncodedRow, Error, Result, Timestamp,
    name::TableName,
    v1::{Column, ReferentialAction, Row, Value, job_report::Problem},
};

use crate::stored::{Coverage, Field, MirrorColumn, Position, Record, damaged};

pub(crate) const LOST: &str = "lost";
pub(crate) const MOVED: &str = "moved";
pub(crate) const UNREADABLE: &str = "unreadable";
pub(crate) const REOPEN: &str = "reopen";
pub(crate) const BUSY: &str = "busy";

/// The log after the position cannot be had. The engine notes a gap, and starts a new stream.
pub fn lost(cause: impl Into<String>) -> Error {
    retry(cause).with(LOST, true)
}

/// Whether an error is one of [`lost`].
pub fn is_lost(error: &Error) -> bool {
    error.facts.contains_key(LOST)
}

/// The database is not the one that was copied. Only a person can say that this is meant.
pub fn moved(cause: impl Into<String>) -> Error {
    fatal(cause).with(MOVED, true)
}

/// The log cannot be read from here on. Only a person can say that the source is to pass over the rest.
pub fn unreadable(cause: impl Into<String>) -> Error {
    fatal(cause).with(UNREADABLE, true)
}

/// Nothing is wrong, but the stream must be opened again.
pub fn reopen() -> Error {
    retry("the stream is opened again").with(REOPEN, true)
}

/// A table cannot be read just now, as it is locked or has just been altered.
pub fn busy(cause: impl Display) -> Error {
    retry(cause.to_string()).with(BUSY, true)
}

/// One database, for one run of a source. The engine makes one survey, one read and one scan at a
/// time, and can drop any of them.
#[async_trait]
pub trait Upstream: Send + Sync {
    /// An offset as the database prints it.
    fn show(&self, offset: u64) -> String;

    /// How many bytes of the log lie between two offsets.
    fn bytes_between(&self, from: u64, to: u64) -> u64 {
        to.saturating_sub(from)
    }

    /// Takes what its streams have [kept](Event::Keep) up to the stored position, before any is opened.
    fn recall(&self, _kept: BTreeMap<u32, Bytes>) -> Result<()> {
        Ok(())
    }

    /// Reads the state that a source of the first release stored.
    async fn upgrade(&self, _state: Bytes) -> Result<Upgraded> {
        Err(damaged())
    }

    /// Starts a stream at the end of the log, in place of any earlier one.
    async fn start(&self) -> Result<Opened>;

    /// Goes on with the stream from `position`. Fails with [`lost`] or [`moved`] if it cannot.
    async fn resume(&self, position: &Position, state: &[u8]) -> Result<Opened>;

    /// Describes the tables that the source selects by name, and those with the ascending ids
    /// `followed`.
    async fn survey(&self, followed: Vec<u64>) -> Result<Survey>;

    /// Reads a range of a table that has a key, in one short transaction. Fails with [`busy`]
    /// unless the table has the columns that are asked for.
    async fn read(&self, read: Read, range: Range) -> Result<Page>;

    /// Reads a whole table as of one moment.
    async fn scan(&self, read: Read) -> Result<(Watermark, BoxStream<'static, Result<Vec<Row>>>)>;
}

/// The first release's state, in today's form.
pub struct Upgraded {
    /// As [`Opened::state`]. Empty if the first copy was not done.
    pub state: Bytes,
    /// How many of the requested recopies have been made.
    pub recopies: u64,
    /// The tables.
    pub records: Vec<Record>,
}

/// A stream that has begun.
pub struct Opened {
    /// Its events, which begin at `position`.
    pub stream: Box<dyn Stream>,
    /// Where it begins.
    pub position: Position,
    /// The ids and offsets of the transactions before that which have not been confirmed.
    pub unproven: Vec<(u64, u64)>,
    /// What the upstream wants back when it resumes.
    pub state: Bytes,
}

/// The committed transactions, whole and in commit order.
#[async_trait]
pub trait Stream: Send + Sync {
    /// The next event, if it has arrived.
    fn next(&mut self) -> Result<Option<Event>>;

    /// Waits for more to arrive. Cancel safe.
    async fn fill(&mut self) -> Result<()>;

    /// The columns of the table's rows from the last event on, which is in the transaction `txid`.
    /// `known` is the record of the mirror that follows the table, if one does.
    async fn layout(&mut self, table: u64, txid: u64, known: Option<&Record>) -> Result<Layout>;

    /// The columns that a table has now, which is no earlier than the last layout's transaction.
    async fn fields(&mut self, table: u64) -> Result<Vec<Field>>;

    /// Reads the row of an event. `cells` has the place of each of the record's columns, from the
    /// table's layout.
    fn decode(&self, row: &[u8], record: &Record, cells: &[Option<usize>]) -> Result<Change>;

    /// Orders tables so that each comes before those that it refers to, as far as cycles allow.
    async fn children_first(&mut self, tables: Vec<u64>) -> Result<Vec<u64>>;

    /// Lets the database free its log before `offset`.
    fn confirm(&self, offset: u64);

    /// The end of the log and what reads see, if the stream knows that better than the last survey.
    fn horizon(&self) -> Option<Watermark> {
        None
    }
}

/// One step of a stream.
#[derive(Debug)]
pub enum Event {
    /// No commit that has yet to come starts before this offset.
    Reached(u64),
    /// The same, with all that it takes to go on from there.
    Passed(Position),
    /// A transaction begins.
    Begin(Begin),
    /// The table's layout may have changed.
    Redefined(u64),
    /// The table has been created, renamed or altered just here, which can be between transactions.
    Altered(u64),
    /// The rows of this table, or of any, have changed in a way that the log does not show, for this
    /// cause. It can come between transactions.
    Unlogged(Option<u64>, Unlogged, String),
    /// These bytes are to be stored with the position, under a number below 2^31. Empty ones are removed.
    /// It can come between transactions.
    Keep(u32, Bytes),
    /// A foreign key has acted, and the log does not have the rows that it changed.
    Cascade(Cascade),
    /// A row of the table has changed.
    Row(u64, Bytes),
    /// These tables have been emptied.
    Truncate(Vec<u64>),
    /// The application's own user and context for the transaction.
    Author(String, String),
    /// The transaction ends, and this is the position after it.
    Commit(Position),
}

/// What a change that the log does not show means to a consumer of all changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unlogged {
    /// A change of schema has made it, so the differences that a heal finds are all there is to it.
    Rewritten,
    /// There may have been writes. If a heal finds a difference, that is a gap.
    Suspected,
    /// There have been writes, so it is a gap.
    Missed,
}

/// The parents that one foreign key has acted on.
#[derive(Debug)]
pub struct Cascade {
    /// All foreign keys that act, in the order of their parents' ids.
    pub links: Arc<[Link]>,
    /// The index of this one.
    pub link: usize,
    /// The old key of each parent, and its new one. Either all were deleted, and have none, or none was.
    pub parents: Vec<(Row, Option<Row>)>,
}

/// A foreign key that acts on its table's rows. Tables and columns are named by their ids.
#[derive(Clone, Debug)]
pub struct Link {
    /// Its table.
    pub child: u64,
    /// Its columns.
    pub columns: Vec<i32>,
    /// The table that it refers to.
    pub parent: u64,
    /// The columns there.
    pub referred: Vec<i32>,
    /// `Cascade`, `SetNull`, or `Unspecified` if a parent's delete changes no row.
    pub on_delete: ReferentialAction,
    /// The same for a change of the parent's key.
    pub on_update: ReferentialAction,
    /// Which rows refer to a parent.
    pub matching: Matching,
}

/// Which values a foreign key takes for its parent's, from the plainest rule to the least plain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Matching {
    /// The same value. Among printable ASCII, also the same text in another case.
    CaseBlind,
    /// The same value.
    Exact,
    /// The same value, and others that only the database knows.
    Wider,
    /// Not even the same value need match.
    Other,
}

/// The start of a transaction in a stream.
#[derive(Clone, Debug)]
pub struct Begin {
    /// The offset of its commit.
    pub offset: u64,
    /// Its id.
    pub txid: u64,
    /// What the database calls it.
    pub name: String,
    /// When it committed.
    pub time: Timestamp,
}

/// A change of a row. A key is the values of the mirror's key or, if it has none, the whole row.
pub enum Change {
    /// The new row.
    Insert(Image),
    /// The old key, and the new row.
    Update(Image, Image),
    /// The old key.
    Delete(Image),
}

/// Values of a mirror's columns.
#[derive(Default)]
pub struct Image {
    /// One value for each column.
    pub row: EncodedRow,
    /// The ascending places of the values that the stream does not have, and which are NULL here.
    pub unknown: Vec<usize>,
}

/// Which transactions a read saw, and how far the stream must come to have them all.
///
/// The log's order is not that in which transactions become visible, so one that is before `offset`
/// may still be unseen. Of the transactions that changed one row, the unseen ones are the last.
#[derive(Clone, Debug, Default)]
pub struct Watermark {
    /// Every commit that was seen starts before this offset.
    pub offset: u64,
    /// No transaction from this id on is known to have been seen.
    pub next_txid: u64,
    /// Nor were these.
    pub open: Vec<u64>,
    /// Some transactions from `next_txid` up to this id may have been seen after all. That matters only to
    /// a table with no key, to which a change that is counted twice is not the same as one.
    pub unsure_until: u64,
}

impl Watermark {
    /// Whether the transaction had surely ended for the read.
    pub fn sees(&self, txid: u64) -> bool {
        txid < self.next_txid && !self.open.contains(&txid)
    }
}

/// A table's name, columns and key, at one moment.
#[derive(Clone, Debug)]
pub struct Shape {
    /// Never 0.
    pub id: u64,
    /// Its name.
    pub name: TableName,
    /// The columns that the stream carries.
    pub columns: Vec<UpstreamColumn>,
    /// The ids of the columns by which the stream finds a row. Empty if there are none.
    pub key: Vec<i32>,
    /// The tables that it takes columns or rows from, as a parent's or a partition's.
    pub relatives: Vec<u64>,
    /// Whether the stream has had its inserts ever since it was created.
    pub is_covered: bool,
}

/// A column of a [`Shape`].
#[derive(Clone, Debug, Default)]
pub struct UpstreamColumn {
    /// Its id, name and type there.
    pub field: Field,
    /// The column that holds its values here.
    pub column: Column,
    /// The value that rows older than the column have, unless the table has been rewritten.
    pub fill: Option<Result<Value>>,
    /// The ids of the columns that it is generated from.
    pub inputs: Vec<i32>,
}

/// A table as the rows of a stream have it.
pub struct Layout {
    /// The table at that moment.
    pub shape: Shape,
    /// The place of each of the shape's columns in a row. `None` if it is not there, or if the place
    /// may be that of a column that is left out.
    pub cells: Vec<Option<usize>>,
    /// Whether the columns are known to be the ones that their ids say.
    pub is_sure: bool,
    /// [Marks](Mark) that the table is known to have had at that moment.
    pub marks: Vec<u64>,
    /// The table's name now, if it still exists and is one that `all` means.
    pub current_name: Option<TableName>,
}

/// The catalog as of one moment.
pub struct Survey {
    /// That moment.
    pub watermark: Watermark,
    /// The tables. While nothing changes, each survey has the same allocation.
    pub tables: Arc<Vec<Description>>,
    /// The other tables that `all` would add.
    pub unselected: Vec<TableName>,
    /// Why the stream can no longer be trusted, if it cannot.
    pub lost: Option<String>,
}

/// A table as the catalog has it.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its columns and key.
    pub shape: Shape,
    /// Whether `all` means it.
    pub is_ordinary: bool,
    /// Its fingerprint.
    pub marks: Vec<Mark>,
    /// How the stream comes to have its changes.
    pub coverage: Coverage,
    /// Why the stream lacks some of its changes, and after a semicolon the fix, if it does.
    pub unstreamed: Option<String>,
    /// The open transactions that have written to it.
    pub writers: Vec<u64>,
    /// About how many rows it has, if that is known.
    pub rows: Option<u64>,
    /// What a person should know of it.
    pub notes: Vec<Problem>,
}

/// One fact that decides a table's rows or their text without showing in the stream, such as its
/// file, a partition or an enum's label. A table that loses a mark is healed.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// A hash of the fact, which is the same in every release.
    pub hash: u64,
    /// What it means if the mark is new.
    pub if_new: IfNew,
}

/// What a new [`Mark`] means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IfNew {
    /// It is proven to change no row.
    Harmless,
    /// The table must be healed.
    Heal,
    /// The same, and again when its open writers have ended, as the stream lacks what they wrote.
    HealAfterWriters,
}

/// Which columns of which table to read.
#[derive(Clone)]
pub struct Read {
    /// The table's id.
    pub table: u64,
    /// The columns, each with the type that it must have there.
    pub columns: Vec<(Field, MirrorColumn)>,
    /// The places of the key's columns among those.
    pub key: Vec<usize>,
}

/// Which rows to read.
pub enum Range {
    /// The next rows in the upstream's order of keys. An empty cursor is the table's start.
    After(Bytes),
    /// The keys, and no other columns, of the rows that have these keys.
    Keys(Vec<Row>),
}

/// A few megabytes of rows, or one large row.
pub struct Page {
    /// The moment of the read.
    pub watermark: Watermark,
    /// The rows.
    pub rows: Vec<Row>,
    /// The cursor after them. Empty at the table's end.
    pub next: Bytes,
}
