//! What a session needs of its node, and of its caller.

use std::sync::Arc;

use sillage_capture::Changes;
use sillage_core::{Now, Outcome, Part, Request, state::View};
use sillage_log::Index;
use sillage_memory::Memory;
use sillage_proto::{
    Error, Lsn, Result,
    v1::{Column, Operation, Row, sql_result},
};
use sillage_storage::fault::Fault;

/// A node.
pub trait Cluster: Send + Sync {
    /// The tables with all that is committed.
    fn latest(&self) -> Result<Arc<View>>;

    /// The change tables, once a database is captured up to the entry `index` or its job is stopped.
    fn changes(&self, database: &str, index: Index) -> Result<&Changes>;

    /// Has the leader run a request.
    fn submit(&self, request: Request) -> Result<Outcome>;

    /// Begins a streamed transaction. Dropping that aborts it.
    fn stream(&self) -> Box<dyn Stream>;

    /// Removes an instance's changes before an LSN, unless a consumer needs them.
    fn clean_up(&self, database: &str, instance: &str, before: Lsn) -> Result<()>;

    /// Puts hashes in place of the passwords and tokens in operations.
    fn hash_secrets(&self, operations: &mut [Operation]) -> Result<()>;

    /// What the caller is told of a fault. Damage also stops the node.
    fn report(&self, fault: Fault) -> Error;

    /// The node's budget of memory.
    fn memory(&self) -> &Memory;

    /// The node's clocks.
    fn now(&self) -> Now;
}

/// A streamed transaction.
pub trait Stream {
    /// Runs its next part. `header` counts only for the first.
    fn send(&mut self, header: Request, part: Part) -> Result<Outcome>;
}

/// Whoever has sent the text that is running.
pub trait Client {
    /// Gives a result, once there is room for it.
    fn send(&self, result: sql_result::Kind) -> Result<()>;

    /// Likewise for what may have committed, so that a cancel no longer counts.
    fn confirm(&self, result: sql_result::Kind) -> Result<()> {
        self.send(result)
    }

    /// Fails if it could not be sent these rows, which it may be given only after a commit.
    fn vet(&self, _columns: &[Column], _rows: &[Row]) -> Result<()> {
        Ok(())
    }

    /// Fails once the text is canceled.
    fn check(&self) -> Result<()>;

    /// Asks for the rows of a COPY.
    fn start_copy(
        &self,
        columns: Vec<Column>,
        options: Vec<(String, Option<String>)>,
    ) -> Result<()>;

    /// The next of those rows, or `None` at their end.
    fn copied(&self) -> Result<Option<Vec<Row>>>;
}
