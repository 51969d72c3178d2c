//! A Raft snapshot is all of a node's data as one stream of bytes. It brings a node that is far
//! behind up to date, and it is also the backup file, so it is a stored format.
//!
//! ```text
//! snapshot = header[16]  (length:u32  crc:u32  piece)*                    (little-endian)
//! pieces   = start  pairs*  block*  entries*  end
//! ```
//!
//! The state and the change tables are each copied as they are, although they reflect different
//! positions in the log. The log comes last, from the oldest entry that either of the two needs up
//! to what is committed by then. So writes continue during an export, and a node that starts from a
//! Raft snapshot recovers as after a crash.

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

/// One checksummed frame of the stream.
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
    /// The log reader's checkpoint.
    #[prost(bytes = "bytes", tag = "1")]
    checkpoint: Bytes,
    /// The entry before the first one that the Raft snapshot holds.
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
