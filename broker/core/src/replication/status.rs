//! What a [`Replica`](super::Replica) exchanges with the rest of its node: proposals come in, and
//! its status, its messages and the answers to read barriers go out.

use std::sync::Arc;

use bytes::Bytes;
use sillage_log::Index;

use super::{Members, Message, NodeId, Term};

/// A stretch of one leader's term in which every entry is one that its machine proposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reign {
    /// Counts the reigns of this replica.
    pub number: u64,
    /// The last entry before the reign. That entry is of the same term.
    pub after: Index,
}

/// An entry that the machine has computed.
pub struct Proposal {
    /// The reign that it was computed in.
    pub reign: Reign,
    /// The index that it was computed for.
    pub index: Index,
    /// The encoded entry.
    pub data: Bytes,
}

/// What a replica publishes of its role and its log.
#[derive(Clone, Default, PartialEq)]
pub struct RaftStatus {
    /// Its term.
    pub term: Term,
    /// The leader, if it knows of one.
    pub leader: Option<NodeId>,
    /// Set while the replica leads and takes proposals.
    pub reign: Option<Reign>,
    /// The log is committed, and durable on this node, up to this entry.
    pub committed: Index,
    /// The members as of the entry `committed`, or later.
    pub members: Arc<Members>,
    /// Whether the replica needs a proposal, even an empty one, to carry a change of the members.
    pub wants_entry: bool,
}

/// Receives the effects of a replica's inputs. `T` identifies a caller that waits for a barrier.
pub trait ReplicaOutput<T> {
    /// Sends a message. Delivery need not be reliable.
    fn send(&mut self, to: NodeId, message: Message);
    /// Publishes a status that has changed.
    fn status(&mut self, status: &RaftStatus);
    /// Answers a barrier: the read is linearizable once the log is applied up to `index`. `None` if
    /// no leader answered in time.
    fn barrier(&mut self, ticket: T, index: Option<Index>);
    /// This node cannot catch up from what `leader` retains of the log, and must fetch a Raft
    /// snapshot.
    fn needs_raft_snapshot(&mut self, leader: NodeId);
}
