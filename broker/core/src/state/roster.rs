//! The members of a Kafka group, which are a stored format. Its offsets are in a named consumer, in each database
//! whose topics it reads.

use std::ops::ControlFlow;

use bytes::Bytes;
use prost::Message;
use sillage_log::Id;
use sillage_storage::Result;

use super::{
    View,
    cells::Cells,
    keys::{self, Stored},
};

/// The members of a group, as of its last rebalance. With it, a new coordinator needs no rebalance.
#[derive(Clone, PartialEq, Message)]
pub struct Roster {
    /// The group.
    #[prost(string, tag = "1")]
    pub group: String,
    /// Rises with each rebalance.
    #[prost(int32, tag = "2")]
    pub generation: i32,
    /// The user whose process joined first.
    #[prost(uint32, tag = "3")]
    pub owner: Id,
    /// The kind of the members, such as `consumer`.
    #[prost(string, tag = "4")]
    pub protocol_type: String,
    /// The name of the assignor that they have agreed on.
    #[prost(string, tag = "5")]
    pub protocol: String,
    /// The first is the leader. A roster with none is not stored.
    #[prost(message, repeated, tag = "6")]
    pub members: Vec<GroupMember>,
}

/// One process of a group.
#[derive(Clone, PartialEq, Message)]
pub struct GroupMember {
    /// The id that its coordinator gave it.
    #[prost(string, tag = "1")]
    pub id: String,
    /// Its `group.instance.id`.
    #[prost(string, optional, tag = "2")]
    pub instance: Option<String>,
    /// Its `client.id`.
    #[prost(string, tag = "3")]
    pub client: String,
    /// Its address.
    #[prost(string, tag = "4")]
    pub host: String,
    /// How long it may be silent, in milliseconds.
    #[prost(uint32, tag = "5")]
    pub session_timeout: u32,
    /// How long it may take to rejoin, in milliseconds.
    #[prost(uint32, tag = "6")]
    pub rebalance_timeout: u32,
    /// The names of its assignors, the preferred first.
    #[prost(string, repeated, tag = "7")]
    pub protocols: Vec<String>,
    /// What it tells the leader under each of those. Only clients read this, and the next field.
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub subscriptions: Vec<Bytes>,
    /// What the leader has given it.
    #[prost(bytes = "bytes", tag = "9")]
    pub assignment: Bytes,
}

impl Roster {
    pub(crate) fn find(cells: &(impl Cells + ?Sized), group: &str) -> Result<Option<Roster>> {
        cells.cell(&keys::roster(group))?.map(|stored| keys::decode(&stored.body)).transpose()
    }
}

impl View {
    /// The roster of a group that has members.
    pub fn roster(&self, group: &str) -> Result<Option<Roster>> {
        Roster::find(&*self.store, group)
    }

    /// The rosters of all such groups.
    pub fn rosters(&self) -> Result<Vec<Roster>> {
        let mut found = Vec::new();
        self.store.scan_prefix(&keys::roster(""), &mut |_, value| {
            found.push(keys::decode(Stored::split(value).1));
            ControlFlow::Continue(())
        })?;
        found.into_iter().collect()
    }
}
