//! The definitions of topics.

use prost::Message;
use sillage_proto::v1::TopicSettings;

use crate::{Id, InstanceDef, Mark, time::Micros};

/// A topic: a view of one instance's changes after `start`, behind the rows that its table had then.
#[derive(Clone, PartialEq, Message)]
pub struct TopicDef {
    /// The topic's id.
    #[prost(uint32, tag = "1")]
    pub id: Id,
    /// The topic's database.
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The topic's name.
    #[prost(string, tag = "3")]
    pub name: String,
    /// The instance that it is a view of.
    #[prost(uint32, tag = "4")]
    pub instance: Id,
    /// That instance as it was when the topic was added, with no columns. Rights go by this once it is dropped.
    #[prost(message, required, tag = "5")]
    pub first_instance: InstanceDef,
    /// Its settings, with the defaults filled in.
    #[prost(message, required, tag = "6")]
    pub settings: TopicSettings,
    /// For a mirror, the identity of its source's database, such as `postgres:<system identifier>:<name>`.
    #[prost(string, tag = "7")]
    pub upstream: String,
    /// Whether it can be read. Until then, the next two fields can still rise.
    #[prost(bool, tag = "8")]
    pub is_ready: bool,
    /// The end of the commit after which its changes begin.
    #[prost(message, required, tag = "9")]
    pub start: Mark,
    /// How many chunks its initial rows are stored in.
    #[prost(uint64, tag = "10")]
    pub chunks: u64,
    /// If an earlier topic had its name, when it was added, and otherwise 0.
    #[prost(int64, tag = "11")]
    pub name_reused: Micros,
    /// The end of the last gap's commit that has been accepted.
    #[prost(message, required, tag = "12")]
    pub accepted: Mark,
}

/// Gives each table of a database a topic, once.
#[derive(Clone, PartialEq, Message)]
pub struct TopicRule {
    /// The database.
    #[prost(uint32, tag = "1")]
    pub database: Id,
    /// The settings of those topics. `None` removes the rule.
    #[prost(message, optional, tag = "2")]
    pub settings: Option<TopicSettings>,
    /// The ascending ids of the tables that have had one.
    #[prost(uint32, repeated, tag = "3")]
    pub served: Vec<Id>,
}
