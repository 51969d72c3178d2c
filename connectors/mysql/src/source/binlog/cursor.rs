//! A place in the log, between two transactions. This is a stored format.
//!
//! An *offset* has a file's number in its top 24 bits, and a count of bytes in the rest. The log's own
//! counts have 32 bits, and wrap in a file that one large transaction has made longer.

use prost::Message;

use super::gtid::Gtids;

const POSITION_BITS: u32 = 40;

#[derive(Clone, PartialEq, Message)]
pub struct Cursor {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    /// When its file was begun, which tells that from another of its name. 0 if the offset is only a lower
    /// bound, and the place must be found by `gtids`.
    #[prost(uint32, tag = "2")]
    pub birth: u32,
    /// The size of the event before it, or 0, and a hash of that.
    #[prost(uint32, tag = "3")]
    pub last_size: u32,
    #[prost(fixed32, tag = "4")]
    pub last_hash: u32,
    /// All the transactions before it.
    #[prost(message, required, tag = "5")]
    pub gtids: Gtids,
    /// Whether the last of those had no GTID.
    #[prost(bool, tag = "6")]
    pub is_anonymous: bool,
}

/// The offset of a count of bytes in a file such as `binlog.000007`.
pub fn offset(file: &str, position: u64) -> Option<u64> {
    let number = file.rsplit_once('.')?.1.parse::<u64>().ok()?;
    let fits = number >> (64 - POSITION_BITS) == 0 && position >> POSITION_BITS == 0;
    fits.then_some(number << POSITION_BITS | position)
}

/// The file's number, and the count of bytes.
pub fn split(offset: u64) -> (u64, u64) {
    (offset >> POSITION_BITS, offset % (1 << POSITION_BITS))
}
