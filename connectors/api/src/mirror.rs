//! How a source writes to its mirrors, and reads them.
//!
//! Each commit stores the source's checkpoint atomically with its rows, and takes effect only
//! directly after the source's previous commit. No change is therefore lost or applied twice, even
//! after a crash or while a deposed leader still runs the source.
//!
//! A source sends the same operations as any client, each as an encoded `Operation`, with these differences:
//!
//! - A table that it creates is a mirror, and stays hidden until a commit reveals it.
//! - Rows are written one by one. An `Insert` replaces the row with its key, an `Update` of every
//!   column adds a missing row, and other changes of a missing row are passed over. Each of those is
//!   a *misfit*, which the commit reports.
//! - `AddPrimaryKey` replaces the key of the mirror and its instances, and no columns mean no key.
//!   Rows that would have no key, or the key of another row, are deleted.
//! - It can send a `Cascade`. A row that may or may not refer to the parent is a misfit too.
//! - A change of type converts no value.
//! - A refusal has the fact `table`, if it is about one mirror.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use sillage_proto::{
    Lsn, Result,
    name::TableName,
    v1::{Cascade, Gap, Origin, Row},
};

/// How far a source has come. The bytes are in the source's own stored format.
#[derive(Clone, Default)]
pub struct Checkpoint {
    /// Stored with every commit, so it should be short. Empty before the first commit.
    pub position: Bytes,
    /// The part that seldom changes. Empty until a commit sets it.
    pub state: Bytes,
    /// What the source keeps of each table, by a number of its choice.
    pub records: Vec<(u32, Bytes)>,
    /// The mirrors that are hidden.
    pub hidden: Vec<String>,
    /// The mirrors that have had a misfit since they were last revealed.
    pub misfits: Vec<String>,
}

/// What a commit stores beside its rows.
#[derive(Clone, Default)]
pub struct CommitMetadata {
    /// The new [`Checkpoint::position`].
    pub position: Bytes,
    /// The new [`Checkpoint::state`], if that changes.
    pub state: Option<Bytes>,
    /// Those of [`Checkpoint::records`] that change. An empty record is removed.
    pub records: BTreeMap<u32, Bytes>,
    /// The origin that consumers see on the commit's changes.
    pub origin: Option<Origin>,
    /// The user that they see. Empty names the source.
    pub user: String,
    /// The context that they see.
    pub context: String,
    /// The mirrors that are in step, and so neither hidden nor mistyped any more.
    pub reveal: Vec<String>,
    /// The mirrors whose rows no longer have their columns' types. Clients cannot read those rows.
    pub mistyped: Vec<String>,
    /// The gaps to note, by mirror.
    pub gaps: BTreeMap<String, Gap>,
}

/// A durable commit.
#[derive(Clone, Default)]
pub struct Committed {
    /// Its LSN.
    pub lsn: Lsn,
    /// The mirrors in which it met a misfit.
    pub misfits: Vec<String>,
    /// Its cascades that were to be reported, each with all the steps that it took.
    pub cascades: Vec<Cascade>,
    /// Whether those were too many to list.
    pub lacks_cascades: bool,
}

/// The writer of one run of a source. After any error, only [`Mirror::progress`] can be called.
#[async_trait]
pub trait Mirror: Send + Sync {
    /// Fences out any earlier run, and returns the committed checkpoint. It must be called before
    /// the first commit.
    async fn progress(&self) -> Result<Checkpoint>;

    /// Queues a transaction of up to a few megabytes, waiting for room, and returns a future that
    /// ends once it is durable. Transactions commit in the order of these calls, so many can be in
    /// flight. A transaction with no operations only stores its metadata.
    async fn commit(
        &self,
        operations: Vec<Bytes>,
        metadata: CommitMetadata,
    ) -> Result<BoxFuture<'static, Result<Committed>>>;

    /// Begins a transaction of any size, after all queued transactions. Dropping it aborts it.
    async fn begin(&self) -> Result<Box<dyn LargeTransaction>>;

    /// The source's database with every commit up to `lsn`, and any later ones that are durable.
    async fn view(&self, lsn: Lsn) -> Result<Arc<dyn MirrorView>>;
}

/// A transaction that is sent in parts of about a megabyte. The node keeps it alive between parts.
#[async_trait]
pub trait LargeTransaction: Send {
    /// Runs one part of the transaction.
    async fn send(&mut self, operations: Vec<Bytes>) -> Result<()>;

    /// Runs a last part, and commits.
    async fn commit(
        self: Box<Self>,
        operations: Vec<Bytes>,
        metadata: CommitMetadata,
    ) -> Result<Committed>;
}

/// A source's database as of one commit.
#[async_trait]
pub trait MirrorView: Send + Sync {
    /// Whether a view, or a table that is no mirror of this source, has this name.
    fn is_taken(&self, name: &TableName) -> bool;

    /// The table of the capture instance of this name, if there is one.
    fn captured_by(&self, instance: &str) -> Option<TableName>;

    /// The row of each of the first `keys`: of at least one, and of as many as fill a page.
    async fn rows(&self, table: &str, keys: Vec<Row>) -> Result<Vec<Option<Row>>>;

    /// A page of rows from `cursor` on, and the next page's cursor. An empty cursor is the start of
    /// the table, or its end. A cursor stays valid in later views, while the table keeps its key.
    async fn scan(&self, table: &str, cursor: Bytes) -> Result<(Vec<Row>, Bytes)>;
}
