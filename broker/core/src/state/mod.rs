//! The replicated state: tables, catalog, consumers and request ids, as of one entry of the log.
//! This is the bottom layer of the core, and knows nothing of Raft or of how a request is
//! evaluated.
//!
//! All of the state lies in one store, together with the log position that it reflects, so the two
//! are always saved atomically. The log holds results, not statements, so applying an entry is a
//! series of blind writes: it takes no decisions, and only the disk can make it fail. [`State`] is
//! the only writer. Readers use a [`View`], an immutable snapshot that is only ever taken at the
//! end of an entry.

mod access;
mod apply;
mod catalog;
pub(crate) mod cells;
mod clock;
mod condition;
mod consumer;
mod describe;
mod fingerprint;
mod garbage;
pub(crate) mod keys;
pub(crate) mod order;
mod outcome;
pub mod past;
mod pins;
mod principals;
mod receipts;
mod retention;
mod roster;
pub(crate) mod rows;
mod sharing;
mod source;
mod sync_policy;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod view;

pub use access::Rights;
pub use apply::State;
pub use catalog::{Catalog, Database};
pub use clock::{CleanupClock, Rewind, SavedClock};
pub use condition::read_filters;
pub use consumer::{Committed, ConsumerState};
pub use fingerprint::Fingerprint;
pub use outcome::{Outcome, Written};
pub use pins::Pins;
pub use principals::{ADMIN, Login, PUBLIC, Principals, SYSADMIN, secret_mark};
pub use roster::{GroupMember, Roster};
pub use sharing::Sharing;
pub(crate) use source::SourceCheckpoint;
pub use table::Table;
pub use topic::{InitialRows, Milestone, TopicPlan, unknown_topic};
pub use view::{PAGE_OVERHEAD_BYTES, View};
