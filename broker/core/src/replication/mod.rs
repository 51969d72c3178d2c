//! Replication: one log, the same on every node.
//!
//! The [`Replica`] runs raft-rs over the [`Wal`]. It never looks inside an entry's data. It says
//! how far the log is committed and durable here, and the machine and the log reader each read
//! the log up to there at their own pace.

mod hard_state;
mod members;
mod membership;
mod message;
mod reads;
mod replica;
mod storage;
mod wal;

pub use hard_state::HardState;
pub use members::{Member, Members, Seat};
pub use membership::{MemberChange, MemberEdit};
pub use message::Message;
pub use replica::{Proposal, RaftStatus, Reign, Replica, ReplicaOutput};
pub use wal::{Hold, LogEntry, Wal, WalWriter};

/// Names a node. It is random, made with the data folder, and never 0.
pub type NodeId = u64;
/// A Raft term.
pub type Term = u64;
