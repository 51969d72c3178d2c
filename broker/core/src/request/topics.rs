//! The requests that change topics and Kafka groups. A protobuf tag keeps its meaning for ever.

use prost::{Message, Oneof};
use sillage_log::{Id, Mark};
use sillage_proto::v1::{AcceptTopicGapRequest, AddTopicsRequest, DropTopicsRequest};

use crate::state::{Committed, InitialRows, Milestone};

/// Changes topics of the request's database.
#[derive(Clone, PartialEq, Message)]
pub struct TopicCommand {
    /// How.
    #[prost(oneof = "TopicEdit", tags = "1, 2, 3, 4, 5")]
    pub edit: Option<TopicEdit>,
}

/// A change of topics.
#[derive(Clone, PartialEq, Oneof)]
pub enum TopicEdit {
    /// Adds some.
    #[prost(message, tag = "1")]
    Add(AddTopicsRequest),
    /// Drops some.
    #[prost(message, tag = "2")]
    Drop(DropTopicsRequest),
    /// Accepts a gap that the topic is known to end at.
    #[prost(message, tag = "3")]
    AcceptGap(AcceptTopicGapRequest),
    /// Adds those that the database's rule calls for.
    #[prost(message, tag = "4")]
    FollowRule(()),
    /// Stores what has been worked out for one.
    #[prost(message, tag = "5")]
    Prepare(Preparation),
}

/// Rows or milestones of a topic. One that is not ready is begun anew by a later `start`, which shuts out the
/// rest of an earlier attempt.
#[derive(Clone, PartialEq, Message)]
pub struct Preparation {
    /// The topic's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The topic's id.
    #[prost(uint32, tag = "2")]
    pub topic: Id,
    /// The start that this was worked out for.
    #[prost(message, required, tag = "3")]
    pub start: Mark,
    /// The next chunks of initial rows.
    #[prost(message, repeated, tag = "4")]
    pub rows: Vec<InitialRows>,
    /// Makes the topic ready, with this as its floor.
    #[prost(message, optional, tag = "5")]
    pub floor: Option<Milestone>,
    /// With a floor, the entry as of which no change after `start` had been removed.
    #[prost(uint64, tag = "6")]
    pub checked_at: u64,
    /// For a topic that is ready, or that this makes so.
    #[prost(message, repeated, tag = "7")]
    pub milestones: Vec<Milestone>,
}

/// Offsets of a Kafka group, in topics of the request's database.
#[derive(Clone, PartialEq, Message)]
pub struct OffsetCommit {
    /// The group.
    #[prost(string, tag = "1")]
    pub group: String,
    /// The member that commits. Empty if the group is to have no members.
    #[prost(string, tag = "2")]
    pub member: String,
    /// The generation that the member knows.
    #[prost(int32, tag = "3")]
    pub generation: i32,
    /// The offsets that change. `first_ends` counts only for a topic in which the group has none yet.
    #[prost(message, repeated, tag = "4")]
    pub topics: Vec<Committed>,
}
