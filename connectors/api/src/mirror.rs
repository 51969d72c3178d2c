//! How a source writes. Each commit also stores the source's progress, and takes effect only on top
//! of the commit before it, so nothing is skipped or doubled whoever crashes or is still running.
//!
//! The operations are those of any caller, with these differences. A table that they create is a
//! mirror, and is hidden from everyone until a commit reveals it. An `Update` or a `Delete` whose row
//! is missing fails with `CheckFailed` and the facts `operation` and `row`. Only a source can write,
//! alter or drop its mirrors.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use sillage_proto::{
    Lsn, Result,
    v1::{Operation, Origin, Table},
};

/// How far a source has come. What the bytes mean is the source's own stored format.
#[derive(Clone, Default)]
pub struct Checkpoint {
    /// Stored with every commit, so it should be short. Empty before the first.
    pub position: Bytes,
    /// For what seldom changes. Empty until it is first set.
    pub state: Bytes,
    /// Its mirrors, hidden ones too, each with whether it is hidden.
    pub tables: Vec<(Table, bool)>,
}

/// What a commit stores beside its rows.
#[derive(Clone, Default)]
pub struct Stamp {
    /// The new [`Checkpoint::position`].
    pub position: Bytes,
    /// The new [`Checkpoint::state`], if that changes.
    pub state: Option<Bytes>,
    /// What its changes say of where they came from.
    pub origin: Option<Origin>,
    /// The mirrors that it shows to everyone. It is the place to enable their capture, too.
    pub reveal: Vec<String>,
}

/// The writer of one run of a source. After any error it is spent, and the run must end.
#[async_trait]
pub trait Mirror: Send + Sync {
    /// All that is committed. It must be called once before the first commit, and shuts out any
    /// earlier run. It can be called again whenever no commit is in flight.
    async fn progress(&self) -> Result<Checkpoint>;

    /// Queues a transaction of up to a few megabytes, once there is room, and gives a future for its
    /// LSN when it is durable. Transactions commit in the order of these calls, so many can be in
    /// flight. One with no operations only stores its stamp.
    async fn commit(
        &self,
        operations: Vec<Operation>,
        stamp: Stamp,
    ) -> Result<BoxFuture<'static, Result<Lsn>>>;

    /// Begins a transaction of any size, after all that are queued. Dropping it aborts it.
    async fn begin(&self) -> Result<Box<dyn LargeTransaction>>;
}

/// A transaction that is sent in parts of about a megabyte. It is kept alive between them.
#[async_trait]
pub trait LargeTransaction: Send {
    /// Runs a part.
    async fn send(&mut self, operations: Vec<Operation>) -> Result<()>;

    /// Removes all rows of a table, however many. The `Truncate` operation takes only small ones.
    async fn truncate(&mut self, table: &str) -> Result<()>;

    /// Runs a last part, and commits.
    async fn commit(self: Box<Self>, operations: Vec<Operation>, stamp: Stamp) -> Result<Lsn>;
}
