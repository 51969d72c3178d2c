//! Raft replication, which keeps one log the same on every node.
//!
//! The [`Replica`] runs raft-rs over the write-ahead log, the [`Wal`], and never looks inside an
//! entry's data. It publishes how far the log is both committed and durable on this node. The
//! machine and the log reader each read the log up to that index, at their own pace.

mod hard_state;
mod members;
mod membership;
mod message;
mod reads;
mod replica;
mod status;
mod storage;
mod wal;

pub use hard_state::HardState;
pub use members::{Member, Members, Seat};
pub use membership::{MemberChange, MemberEdit};
pub use message::Message;
pub use replica::Replica;
pub use status::{Proposal, RaftStatus, Reign, ReplicaOutput};
pub use wal::{Hold, LogEntry, Wal, WalWriter};

/// Names a node. It is random, made with the data folder, and never 0.
pub type NodeId = u64;
/// A Raft term.
pub type Term = u64;
