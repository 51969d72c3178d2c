//! What a session needs from the node that it runs on.

use std::sync::Arc;

use sillage_capture::Changes;
use sillage_core::{Now, Outcome, Part, Request, state::View};
use sillage_log::{Id, Index, time::Micros};
use sillage_memory::Memory;
use sillage_proto::{Error, Lsn, Result, v1::Operation};
use sillage_storage::fault::Fault;

/// The cluster, as reached through the local node. Any call may block.
pub trait Cluster: Send + Sync {
    /// A snapshot of the tables that includes every commit so far.
    fn latest(&self) -> Result<Arc<View>>;

    /// Returns the change tables, after waiting until the database is captured through the log
    /// entry `index` or its capture job is stopped.
    fn changes(&self, database: &str, index: Index) -> Result<&Changes>;

    /// The last commit at `time`, by the clock of `source` or else the cluster's, and a snapshot that has it.
    /// Waits until no earlier commit can still come.
    fn commit_at(
        &self,
        database: &str,
        source: Option<Id>,
        time: Micros,
    ) -> Result<(Arc<View>, Lsn)>;

    /// Sends a request to the leader, and waits for the outcome.
    fn submit(&self, request: Request) -> Result<Outcome>;

    /// Begins a streamed transaction, which aborts if it is dropped uncommitted.
    fn stream(&self) -> Box<dyn Stream>;

    /// Removes an instance's changes before an LSN, unless a consumer needs them.
    fn clean_up(&self, database: &str, instance: &str, before: Lsn) -> Result<()>;

    /// Replaces the passwords and tokens in `operations` with their hashes.
    fn hash_secrets(&self, operations: &mut [Operation]) -> Result<()>;

    /// Turns a fault into the error for the client. Damaged storage also stops the node.
    fn report(&self, fault: Fault) -> Error;

    /// The node's memory budget.
    fn memory(&self) -> &Memory;

    /// The node's clocks.
    fn now(&self) -> Now;
}

/// A streamed transaction: one that is sent to the leader in parts.
pub trait Stream {
    /// Runs the next part. `header` is used only with the first part.
    fn send(&mut self, header: Request, part: Part) -> Result<Outcome>;
}

/// The LSN of the commit that a request made, if it made one.
pub(crate) fn lsn_of(outcome: &Outcome) -> Option<Lsn> {
    outcome.commit.map(|commit| commit.lsn())
}
