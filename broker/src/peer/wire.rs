//! The messages between peers. Nodes of different releases meet during an upgrade, so a tag keeps
//! its meaning for ever. Every call but a greeting names the cluster and the node that it is for.

use bytes::Bytes;
use prost::{Message, Oneof};
use sillage_core::replication::{self, MemberChange, Members, NodeId};
use sillage_log::Mark;
use sillage_proto::v1;

include!(concat!(env!("OUT_DIR"), "/sillage.peer.v1.Peer.rs"));

#[derive(Clone, PartialEq, Message)]
pub struct Nothing {}

/// What a node says of itself to anyone.
#[derive(Clone, PartialEq, Message)]
pub struct Greeting {
    #[prost(fixed64, tag = "1")]
    pub id: NodeId,
    #[prost(string, tag = "2")]
    pub name: String,
    /// `None` until it has a cluster.
    #[prost(message, optional, tag = "3")]
    pub members: Option<Members>,
    #[prost(fixed64, tag = "4")]
    pub history: u64,
    /// Until it has a cluster, the sorted names of those that it would found one with.
    #[prost(string, repeated, tag = "5")]
    pub founders: Vec<String>,
    #[prost(bool, tag = "6")]
    pub leads: bool,
    #[prost(bool, tag = "7")]
    pub has_leader: bool,
    #[prost(message, optional, tag = "8")]
    pub report: Option<v1::NodeReport>,
    /// Its time for cleanup.
    #[prost(int64, optional, tag = "9")]
    pub clock: Option<i64>,
    /// The last comparison that it made.
    #[prost(message, optional, tag = "10")]
    pub comparison: Option<v1::ReplicaComparison>,
    /// The level of the log's format that it can read.
    #[prost(uint32, tag = "11")]
    pub level: u32,
}

/// One item of a stream of Raft messages. The first has only an opening.
#[derive(Clone, PartialEq, Message)]
pub struct Envelope {
    #[prost(message, optional, tag = "1")]
    pub opening: Option<Opening>,
    #[prost(message, optional, tag = "2")]
    pub message: Option<replication::Message>,
    /// Whether the sender is short of disk.
    #[prost(bool, tag = "3")]
    pub disk_full: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Opening {
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    #[prost(fixed64, tag = "2")]
    pub to: NodeId,
    #[prost(fixed64, tag = "3")]
    pub from: NodeId,
    /// The receiver may be too far behind to have the sender among its members.
    #[prost(string, tag = "4")]
    pub from_address: String,
    /// As in a greeting.
    #[prost(uint32, tag = "5")]
    pub level: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Call {
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    #[prost(fixed64, tag = "2")]
    pub to: NodeId,
    #[prost(oneof = "Ask", tags = "3, 4, 5, 6, 7, 8")]
    pub ask: Option<Ask>,
    /// Who asks for a Raft snapshot.
    #[prost(fixed64, tag = "15")]
    pub from: NodeId,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Ask {
    /// An encoded `Request` for the leader. The answer is an `Outcome`.
    #[prost(bytes = "bytes", tag = "3")]
    Submit(Bytes),
    /// A page from the peer's own snapshots.
    #[prost(message, tag = "4")]
    ReadSnapshot(SnapshotRead),
    /// For any member, which passes it on to the leader. The answer is empty.
    #[prost(message, tag = "5")]
    ChangeMembers(MemberChange),
    /// Has the leader start to hand over to this node, or to any if it is 0. The answer is empty.
    #[prost(fixed64, tag = "6")]
    HandOver(NodeId),
    /// The `Fingerprint` of the state that is held at this mark.
    #[prost(message, tag = "7")]
    Fingerprint(Mark),
    /// A call of `JobService`, for the leader. The answer is its response.
    #[prost(message, boxed, tag = "8")]
    Job(Box<JobCall>),
}

#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    /// The encoded answer.
    #[prost(bytes = "bytes", tag = "1")]
    pub answer: Bytes,
}

/// A page of a snapshot, and who asks for it.
#[derive(Clone, PartialEq, Message)]
pub struct SnapshotRead {
    #[prost(message, required, tag = "1")]
    pub request: v1::ReadSnapshotRequest,
    #[prost(message, required, tag = "2")]
    pub login: sillage_core::state::Login,
}

#[derive(Clone, PartialEq, Message)]
pub struct JobCall {
    #[prost(oneof = "JobRequest", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub request: Option<JobRequest>,
    /// Whether the leader has passed it on to the node that runs the job.
    #[prost(bool, tag = "8")]
    pub is_forwarded: bool,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum JobRequest {
    #[prost(message, tag = "1")]
    Check(v1::CheckJobRequest),
    #[prost(message, tag = "2")]
    Add(v1::AddJobRequest),
    #[prost(message, tag = "3")]
    Alter(v1::AlterJobRequest),
    #[prost(message, tag = "4")]
    List(v1::ListJobsRequest),
    #[prost(message, tag = "5")]
    Control(v1::ControlJobRequest),
    #[prost(message, tag = "6")]
    Drop(v1::DropJobRequest),
    #[prost(message, tag = "7")]
    Verify(v1::VerifyJobRequest),
}
