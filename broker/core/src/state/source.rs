//! The replicated record of how far a source has come.

use bytes::Bytes;
use prost::Message;
use sillage_log::Mark;

/// Written atomically with each commit of a source. It is a stored format.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SourceCheckpoint {
    /// The commit by which the current run claimed the source, which serves as a fencing token.
    #[prost(message, required, tag = "1")]
    pub run: Mark,
    /// How many commits that run has made.
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    /// The position in the upstream database, in the connector's own encoding.
    #[prost(bytes = "bytes", tag = "3")]
    pub position: Bytes,
}
