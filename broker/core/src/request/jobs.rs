//! The requests that change jobs, and the stamp on the writes of a source. A protobuf tag keeps its
//! meaning for ever.

use bytes::Bytes;
use prost::Message;
use sillage_log::{Id, JobDef, Mark};
use sillage_proto::v1::Origin;

/// Adds, replaces or drops a source or a sync, unless it has changed since it was read.
#[derive(Clone, PartialEq, Message)]
pub struct JobEdit {
    /// It, with the revision that it had, which is 0 for a new one.
    #[prost(message, required, tag = "1")]
    pub def: JobDef,
    /// Whether to drop it.
    #[prost(bool, tag = "2")]
    pub remove: bool,
}

/// Makes a write one of a source.
#[derive(Clone, PartialEq, Message)]
pub struct Stamp {
    /// The source.
    #[prost(uint32, tag = "1")]
    pub source: Id,
    /// The commit by which this run claimed it.
    #[prost(message, required, tag = "2")]
    pub run: Mark,
    /// Counts the run's commits, from 1.
    #[prost(uint64, tag = "3")]
    pub sequence: u64,
    /// How far the source has come with this commit.
    #[prost(bytes = "bytes", tag = "4")]
    pub position: Bytes,
    /// The rest of what it keeps, if that changes.
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub state: Option<Bytes>,
    /// What its changes say of where they came from.
    #[prost(message, optional, tag = "6")]
    pub origin: Option<Origin>,
    /// The mirrors that are hidden no more.
    #[prost(string, repeated, tag = "7")]
    pub reveal: Vec<String>,
    /// A mirror to remove some more rows of. The answer counts them, and is 0 once it is empty.
    #[prost(string, optional, tag = "8")]
    pub drain: Option<String>,
}
