//! A Raft snapshot is all of a node's data as one stream. It brings a far-behind node up to date, and it
//! is the backup file. It is a stored format.
//!
//! ```text
//! Raft snapshot = header[16]  (length:u32  crc:u32  piece)*                    (little-endian)
//! piece = start  pairs*  block*  entries*  end
//! ```
//!
//! The tables and the change tables are each taken as they are, at different places in the log.
//! The log follows, from what either needs up to what is committed when the rest has been sent. So
//! writes go on meanwhile, and whoever starts from a Raft snapshot recovers as after a crash.

mod export;
mod import;

use bytes::Bytes;
pub use export::RaftSnapshotSource;
pub use import::{Incoming, Received};
use prost::{Message, Oneof};
use sillage_capture::Block;
use sillage_log::{Cells, Index};
use sillage_storage::segment::Format;

use crate::replication::{LogEntry, Members, Term};

const FORMAT: Format = Format { kind: b"IMAG", version: 1 };
const FRAME_HEAD: usize = 8;

#[derive(Clone, PartialEq, Message)]
struct Piece {
    /// Counts the pieces from 0, so that none can go missing.
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(oneof = "Content", tags = "2, 3, 4, 5, 6")]
    content: Option<Content>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Content {
    #[prost(message, tag = "2")]
    Start(Start),
    /// Keys and values of the state's store.
    #[prost(message, tag = "3")]
    Pairs(Cells),
    #[prost(message, tag = "4")]
    Block(Block),
    #[prost(message, tag = "5")]
    Entries(Entries),
    /// The members as of the last entry.
    #[prost(message, tag = "6")]
    End(Members),
}

#[derive(Clone, PartialEq, Message)]
struct Start {
    /// The log reader's.
    #[prost(bytes = "bytes", tag = "1")]
    checkpoint: Bytes,
    /// The entry before the first of the Raft snapshot.
    #[prost(uint64, tag = "2")]
    index: Index,
    #[prost(uint64, tag = "3")]
    term: Term,
}

#[derive(Clone, PartialEq, Message)]
struct Entries {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<LogEntry>,
}
