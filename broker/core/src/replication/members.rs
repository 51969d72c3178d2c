//! The members of a cluster. An entry that changes the members holds the whole new list, not a
//! difference, so a node can take any later list in place of its own.

use prost::{Enumeration, Message};
use sillage_log::Index;

use super::NodeId;

/// The members of a cluster.
#[derive(Clone, PartialEq, Message)]
pub struct Members {
    /// The cluster's id. It is random, and a restore makes a new one.
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    /// The entry that made this list, or 0 for the list of the founders.
    #[prost(uint64, tag = "2")]
    pub index: Index,
    /// The members, in order of name.
    #[prost(message, repeated, tag = "3")]
    pub list: Vec<Member>,
}

/// One member.
#[derive(Clone, PartialEq, Message)]
pub struct Member {
    /// Its id.
    #[prost(fixed64, tag = "1")]
    pub id: NodeId,
    /// Its name, which is unique in the cluster.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Where its peers reach it.
    #[prost(string, tag = "3")]
    pub address: String,
    /// Whether it votes.
    #[prost(enumeration = "Seat", tag = "4")]
    pub seat: i32,
}

/// Whether a member votes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Seat {
    /// Votes, and counts towards the majority.
    Voter = 0,
    /// Is promoted to a voter once it has caught up.
    Learner = 1,
    /// Follows the log, and never votes.
    Replica = 2,
}

impl Members {
    /// The member with this id.
    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.list.iter().find(|member| member.id == id)
    }

    /// The member with this name.
    pub fn named(&self, name: &str) -> Option<&Member> {
        self.list.iter().find(|member| sillage_proto::name::matches(&member.name, name))
    }

    /// The ids of the members that vote.
    pub fn voters(&self) -> impl Iterator<Item = NodeId> {
        self.list.iter().filter(|member| member.seat() == Seat::Voter).map(|member| member.id)
    }

    pub(super) fn conf_state(&self) -> raft::prelude::ConfState {
        let others = self.list.iter().filter(|member| member.seat() != Seat::Voter);
        (self.voters(), others.map(|member| member.id)).into()
    }
}
