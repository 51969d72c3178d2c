//! What the engine needs of a target: it opens at its stored position, takes changes, and commits a
//! position. It can also be loaded from a snapshot and, if it says so, be read back.
//!
//! A sink names a table by its index in the last [`Sink::open`]. A row has one value for each of that
//! table's [columns](SyncedTable::columns), in our own form.

use std::{mem::take, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{future::BoxFuture, stream::BoxStream};
use prost::Message;
use sillage_connector::{JobContext, fatal, retry};
use sillage_proto::{
    EncodedRows, Error, Reason, Result,
    v1::{Change, Row, job_report::Problem},
};
use tokio::sync::mpsc;

use crate::{
    stored::{Step, SyncedTable, TableRef},
    trail::Trail,
};

/// The table in which syncs keep their state.
pub const STATE_TABLE: &str = "sillage_sync";
/// About how many encoded bytes of rows are handled at a time.
pub const BATCH_BYTES: usize = 1 << 20;

/// The fact on an error that names a table of the target which a load would get past it.
pub(crate) const RELOAD: &str = "reload";
/// The fact on an error that names the target's table which has refused a row, where a foreign key can
/// be the cause.
pub(crate) const UNORDERED: &str = "unordered";
/// The fact on an error that names a table of the target which cannot hold one of our values.
pub(crate) const UNFIT: &str = "unfit_table";
/// The fact on an error after which nothing is wrong, but the sink must be opened again.
pub(crate) const REOPEN: &str = "reopen";

/// Opens a job's sink.
pub type Connect = for<'a> fn(&'a JobContext, Access) -> BoxFuture<'a, Result<Box<dyn Sink>>>;

/// The rows that a table should have, page by page.
pub type Pages = BoxStream<'static, Result<RowPage>>;

/// A page of a snapshot. Its rows stay encoded until a sink wants them otherwise.
pub struct RowPage {
    /// With all of our columns.
    pub encoded: EncodedRows,
    /// For each of the table's columns, its place in such a row. One past the end is NULL.
    pub places: Arc<[usize]>,
}

impl RowPage {
    /// Its rows, with the table's columns.
    pub fn rows(&self) -> Result<Vec<Row>> {
        self.encoded.rows().map(|row| decode_row(row, &self.places)).collect()
    }
}

/// A change of a row.
pub struct EncodedChange {
    /// Its table.
    pub index: usize,
    /// As [`RowPage::places`].
    pub places: Arc<[usize]>,
    /// Its rows.
    pub images: Images,
}

/// The fields of a [`Change`] that a sink needs, with each row still encoded.
#[derive(Message)]
#[allow(missing_docs)]
pub struct Images {
    #[prost(uint32, tag = "4")]
    pub schema_id: u32,
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub before: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub after: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "14")]
    pub other_key: Option<Bytes>,
}

pub(crate) fn undecodable(error: prost::DecodeError) -> Error {
    fatal(format!("a row does not read ({error}); run `sillage member compare`"))
}

/// An encoded row's values at `places`.
pub fn decode_row(encoded: &[u8], places: &[usize]) -> Result<Row> {
    Row::decode(encoded).map(|row| pick(places, row)).map_err(undecodable)
}

/// Projects a row to the columns at `indexes`.
pub(crate) fn pick(indexes: &[usize], mut row: Row) -> Row {
    if indexes.iter().copied().eq(0..row.values.len()) {
        return row;
    }
    indexes.iter().map(|&at| row.values.get_mut(at).map(take).unwrap_or_default()).collect()
}

/// One connection to a target, for one sync, with at most one open transaction. After an error it is
/// dropped, which rolls that back.
#[async_trait]
pub trait Sink: Send + Sync {
    /// What the connection found out when it opened.
    fn info(&self) -> &SinkInfo;

    /// Reads what the sync has stored, without waiting for a writer.
    async fn stored(&mut self) -> Result<Option<StateRow>>;
    /// Stores `lease` unless a later lease is stored, which fences out earlier runs.
    async fn claim(&mut self, lease: &str) -> Result<()>;
    /// Removes what the sync has stored.
    async fn forget(&mut self) -> Result<()>;
    /// Removes what the sync has added to a table for its own use, outside any transaction.
    async fn release(&mut self, table: &SyncedTable) -> Result<()>;
    /// Says who keeps another connection of this sync waiting, if the target can tell.
    async fn blocker(&mut self) -> Result<Option<String>>;

    /// Finds what would keep the target from taking a table, beside the sync's tables `all`.
    async fn examine(&mut self, table: &SyncedTable, all: &[SyncedTable]) -> Result<Examination>;
    /// The tables that share rows with the given tables, such as partitions, as "schema.table".
    async fn relatives(&mut self, tables: &[TableRef]) -> Result<Vec<String>>;
    /// Creates a table unless it exists, outside any transaction.
    async fn create(&mut self, table: &SyncedTable) -> Result<()>;
    /// Names the sync's tables. One that is new at its index must be inspected before it is written.
    fn open(&mut self, tables: &[SyncedTable]);
    /// Gets ready to write a table as the target has it now, outside any transaction. The inner error
    /// keeps that table from being written.
    async fn inspect(&mut self, index: usize) -> Result<Result<Inspection>>;
    /// A table's [fingerprint](Inspection::fingerprint) as the open transaction has it. Empty if the table
    /// cannot be written.
    async fn fingerprint(&mut self, index: usize) -> Result<Vec<u32>>;

    /// Begins a transaction that can commit only while the claimed lease is the stored one.
    async fn begin(&mut self) -> Result<()>;
    /// Takes the next changes of rows, each with its table. They can be written as late as the commit.
    async fn write(&mut self, changes: Vec<(usize, Change)>) -> Result<()>;
    /// The same for changes that are still encoded, which only a sink that [asks](SinkInfo::takes_encoded) gets.
    async fn write_encoded(&mut self, _: Vec<EncodedChange>) -> Result<()> {
        unreachable!("the sink has not asked for these")
    }
    /// Takes a step that leaves the table as `after`. A step that is done already does nothing. If DDL
    /// is not [atomic](SinkInfo::atomic_ddl), no transaction is open.
    async fn alter(&mut self, index: usize, after: &SyncedTable, step: &Step) -> Result<()>;
    /// Drops a table, if it exists, as [`Sink::alter`] would.
    async fn drop_table(&mut self, table: &TableRef) -> Result<()>;
    /// Stores the position, and the state if one is given, and commits. The tables are those of the last
    /// [`Sink::open`].
    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()>;

    /// Does any upkeep that is due, outside any transaction. It is called after each commit, and about once a
    /// second between them.
    async fn tend(&mut self) -> Result<()> {
        Ok(())
    }

    /// Those of `tables` that can be filled across many transactions, in the order to do that in. Each
    /// comes with whether a fill of it has begun; any other must be empty.
    async fn fillable(&mut self, tables: &[(usize, bool)]) -> Result<Vec<usize>>;
    /// Adds rows to a table that is being filled, or to a log.
    async fn fill(&mut self, index: usize, rows: Vec<Row>) -> Result<()>;
    /// Makes tables equal to their pages, in a transaction that has not written their rows yet.
    async fn reconcile(&mut self, tables: Vec<Reconciled>) -> Result<()>;
    /// The tables that a row of this one can depend on, or that can depend on it, itself included.
    fn bound_to(&self, index: usize) -> Vec<usize>;

    /// How each of a table's columns is read back.
    fn forms(&self, index: usize) -> Vec<Form>;
    /// Sends all rows of a table as the target gives them, with only these columns.
    async fn read(
        &mut self,
        table: &TableRef,
        columns: &[String],
        rows: mpsc::Sender<Vec<Row>>,
    ) -> Result<()>;
}

/// What a connection knows of its target.
pub struct SinkInfo {
    /// Whether a transaction can hold DDL. If not, each step commits by itself.
    pub atomic_ddl: bool,
    /// Whether each table commits by itself, with a [`Bookmark`](crate::Bookmark). A commit is then costly, and
    /// a table may be committed only as of a whole commit of ours.
    pub commits_tables_apart: bool,
    /// Whether it reads values in place, so that changes are best not decoded for it.
    pub takes_encoded: bool,
    /// Whether a schema, a table or a column cannot have a name.
    pub refuses_name: fn(&str) -> bool,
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
    /// It may create a missing database, where the target can.
    Create,
}

/// What a sync has stored in its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateRow {
    /// The fencing token of the run that claimed the target last. A later lease sorts higher.
    pub lease: String,
    /// The LSN up to which the target has every commit. Empty before the first load.
    pub position: String,
    /// The engine's state, which a sink does not interpret.
    pub state: String,
}

/// What a target has under a table's name.
#[derive(Default)]
pub struct Examination {
    /// The names of its columns. Empty if there is no such table.
    pub columns: Vec<String>,
    /// Whether it has a row.
    pub has_rows: bool,
    /// Whether a row there has more to it than we write, such as other columns or children.
    pub has_own_data: bool,
    /// What keeps the sync from writing it.
    pub problems: Vec<Problem>,
    /// What is worth knowing.
    pub warnings: Vec<Problem>,
}

/// What is known of a table that can be written.
pub struct Inspection {
    /// A hash of each thing that holds the table's values, such as a file or a column. When one is gone,
    /// the values may have changed.
    pub fingerprint: Vec<u32>,
    /// The fingerprint that it had before the inspection itself altered it, if that did.
    pub was: Option<Vec<u32>>,
    /// Whether the target can tell that it is no longer as the sync has left it.
    pub is_altered: bool,
    /// What can change its rows without the sync's knowing.
    pub notes: Vec<Problem>,
}

/// One table of a [`Sink::reconcile`].
pub struct Reconciled {
    /// The table.
    pub index: usize,
    /// The rows that it should have.
    pub pages: Pages,
    /// What has become of its keys since it last followed changes, as far as that is known.
    pub trail: Trail,
    /// Whether a row that only the target has may be deleted though the trail does not account for it.
    /// If not, such a row is an error.
    pub deletes: bool,
}

/// How a target gives a column's values back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// As the values that it was given, or as text that reads as those.
    Exact,
    /// With any number of spaces at the end.
    Padded,
    /// In single precision.
    Real,
    /// As JSON of the same meaning.
    Json,
    /// The target computes it, so it is not compared.
    Computed,
}

/// The error for a run whose lease is no longer the stored lease.
pub fn fenced() -> Error {
    retry("another run of the sync has taken its target over; this one starts anew")
}

/// The error after which nothing is wrong, but the sink must be opened again.
pub fn reopen(why: impl Into<String>) -> Error {
    retry(why).with(REOPEN, true)
}

/// Explains a DDL statement that the target has refused. A retryable error stays as it is.
pub(crate) fn ddl_error(error: Error, what: &str, fix: &str) -> Error {
    if error.is_retryable() { error } else { fatal(format!("{what}: {}; {fix}", error.message)) }
}

pub(crate) fn moved() -> Error {
    retry("the sync's position in its target has moved; it goes on from there")
}

/// The error for a table that cannot be written.
pub fn unwritable(Problem { cause, fix }: &Problem) -> Error {
    fatal(format!("{cause}; mend that ({}), and resume the sync", fix.trim_end_matches(';')))
}

/// The error for a table that the target has lost.
pub fn missing(name: &TableRef) -> Error {
    fatal(format!("the target no longer has {name}; run `sillage sync recopy` to make it anew"))
}

/// The error for a write that has changed more rows of a table than it should have, or fewer.
pub fn miscounted(table: &TableRef, what: impl Into<String>) -> Error {
    Error::new(Reason::JobFailed, what).with(RELOAD, table)
}

/// The error for a value that a table cannot hold. That table is blocked, and the others go on.
pub fn unfit(table: &TableRef, what: impl Into<String>) -> Error {
    miscounted(table, what).with(UNFIT, table)
}

/// The error for a [`Sink::read`] whose rows nobody receives any more.
pub fn receiver_gone<T>(_: T) -> Error {
    retry("the comparison was given up; ask for it again")
}
