//! The requests that change jobs, and the stamp on the writes of a source. A protobuf tag keeps its
//! meaning for ever.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use sillage_log::{Id, JobDef, Mark};
use sillage_proto::v1::{Gap, Origin};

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

/// The fact on the refusal of a source's commit that can succeed as a stream, once its predecessor
/// has committed.
pub const RESEND: &str = "resend";

/// Makes a write one of a source. Tag 8 is retired.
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
    /// The mirrors that are in step, and so no longer hidden, mistyped or misfitted.
    #[prost(string, repeated, tag = "7")]
    pub reveal: Vec<String>,
    /// The gaps to note, by mirror, after the commit's changes.
    #[prost(btree_map = "string, message", tag = "9")]
    pub gaps: BTreeMap<String, Gap>,
    /// The mirrors whose rows no longer have their columns' types.
    #[prost(string, repeated, tag = "10")]
    pub mistyped: Vec<String>,
    /// Its records of tables that change, by number. An empty record is removed.
    #[prost(btree_map = "uint32, bytes", tag = "11")]
    pub records: BTreeMap<u32, Bytes>,
    /// The commit's user, if that is not the source.
    #[prost(string, tag = "12")]
    pub user: String,
    /// The commit's context.
    #[prost(string, tag = "13")]
    pub context: String,
}
