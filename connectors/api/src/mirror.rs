//! How a source writes to its mirrors.
//!
//! Each commit stores the source's checkpoint atomically with its rows, and takes effect only
//! directly after the source's previous commit. No change is therefore lost or applied twice, even
//! after a crash or while a deposed leader still runs the source.
//!
//! A source uses the same operations as any client, with these differences:
//!
//! - A table that it creates is a mirror, and stays hidden until a commit reveals it.
//! - An `Update` or a `Delete` of a missing row fails with `CheckFailed`, and the facts `operation`
//!   and `row`.
//! - Only the source can write, alter or drop its mirrors.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use sillage_proto::{
    Lsn, Result,
    v1::{Operation, Origin, Table},
};

/// How far a source has come. The bytes are in the source's own stored format.
#[derive(Clone, Default)]
pub struct Checkpoint {
    /// Stored with every commit, so it should be short. Empty before the first commit.
    pub position: Bytes,
    /// The part that seldom changes. Empty until a commit sets it.
    pub state: Bytes,
    /// All of the source's mirrors, each with whether it is hidden.
    pub tables: Vec<(Table, bool)>,
}

/// What a commit stores beside its rows.
#[derive(Clone, Default)]
pub struct CommitMetadata {
    /// The new [`Checkpoint::position`].
    pub position: Bytes,
    /// The new [`Checkpoint::state`], if that changes.
    pub state: Option<Bytes>,
    /// The origin that consumers see on the commit's changes.
    pub origin: Option<Origin>,
    /// The hidden mirrors that the commit reveals. The same commit should enable their capture.
    pub reveal: Vec<String>,
}

/// The writer of one run of a source. After any error it is unusable, and the run must end.
#[async_trait]
pub trait Mirror: Send + Sync {
    /// Fences out any earlier run, and returns the committed checkpoint. It must be called before
    /// the first commit, and can be called again whenever no commit is in flight.
    async fn progress(&self) -> Result<Checkpoint>;

    /// Queues a transaction of up to a few megabytes, waiting for room, and returns a future that
    /// gives its LSN once it is durable. Transactions commit in the order of these calls, so many
    /// can be in flight. A transaction with no operations only stores its metadata.
    async fn commit(
        &self,
        operations: Vec<Operation>,
        metadata: CommitMetadata,
    ) -> Result<BoxFuture<'static, Result<Lsn>>>;

    /// Begins a transaction of any size, after all queued transactions. Dropping it aborts it.
    async fn begin(&self) -> Result<Box<dyn LargeTransaction>>;
}

/// A transaction that is sent in parts of about a megabyte. The node keeps it alive between parts.
#[async_trait]
pub trait LargeTransaction: Send {
    /// Runs one part of the transaction.
    async fn send(&mut self, operations: Vec<Operation>) -> Result<()>;

    /// Removes all rows of a table of any size. The `Truncate` operation takes only small tables.
    async fn truncate(&mut self, table: &str) -> Result<()>;

    /// Runs a last part, and commits.
    async fn commit(
        self: Box<Self>,
        operations: Vec<Operation>,
        metadata: CommitMetadata,
    ) -> Result<Lsn>;
}
