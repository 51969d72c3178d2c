//! The block: the unit in which a change table is compressed, stored and read. A stored format.
//!
//! ```text
//! block  = summary  length:u32  lz4(record*)
//! summary = mark[18]  time:i64  count:u64  hash:u64
//! record = mark[18]  time:i64  schema:u32  length:u32  payload        (big-endian)
//! ```
//!
//! A change's payload is its element of `Page.changes`, already in the wire format.

use bytes::{Buf, BufMut, Bytes};
use lz4::block::CompressionMode;
use prost::Message;
use sillage_log::{Mark, time::Micros};
use sillage_storage::{Error, File, Result, segment};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// How far LZ4 skips ahead where it finds no match. Most of the gain is in the long matches between
/// one record and the next, and most of the time goes on looking for short matches.
const LZ4_ACCELERATION: i32 = 6;
const RECORD_HEAD: usize = Mark::BYTES + 16;

/// A table up to some point: the mark and time of its last record, and its totals by then.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Summary {
    #[prost(message, required, tag = "1")]
    pub mark: Mark,
    #[prost(int64, tag = "2")]
    pub time: Micros,
    #[prost(uint64, tag = "3")]
    pub count: u64,
    /// A running hash of all records so far, including removed records. Replicas compare it.
    #[prost(fixed64, tag = "4")]
    pub hash: u64,
}

impl Summary {
    pub const BYTES: usize = Mark::BYTES + 24;

    /// The summary after one more record.
    pub fn with(self, record: &Record<'_>) -> Summary {
        let place = xxh3_64_with_seed(&record.mark.to_bytes(), self.hash ^ record.time as u64);
        let hash = xxh3_64_with_seed(record.payload, place);
        Summary { mark: record.mark, time: record.time, count: self.count + 1, hash }
    }

    pub fn put(self, out: &mut Vec<u8>) {
        out.put_slice(&self.mark.to_bytes());
        out.put_i64(self.time);
        out.put_u64(self.count);
        out.put_u64(self.hash);
    }

    pub fn take(bytes: &mut impl Buf) -> Summary {
        let (mark, time) = (Mark::take(bytes), bytes.get_i64());
        Summary { mark, time, count: bytes.get_u64(), hash: bytes.get_u64() }
    }
}

/// One change or, in a timeline, one commit.
pub struct Record<'a> {
    pub mark: Mark,
    pub time: Micros,
    pub schema: u32,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.mark.to_bytes());
        out.put_i64(self.time);
        out.put_u32(self.schema);
        out.put_u32(self.payload.len() as u32);
        out.put_slice(self.payload);
    }

    /// The record at the start of `records`.
    pub fn first(mut records: &'a [u8]) -> Option<Record<'a>> {
        if records.len() < RECORD_HEAD {
            return None;
        }
        let (mark, time) = (Mark::take(&mut records), records.get_i64());
        let (schema, length) = (records.get_u32(), records.get_u32() as usize);
        Some(Record { mark, time, schema, payload: records.get(..length)? })
    }

    pub fn size(&self) -> usize {
        RECORD_HEAD + self.payload.len()
    }
}

/// Appends a block of `records`, whose summary is `end`, and returns the block's offset.
pub fn write(writer: &mut segment::Writer, end: Summary, records: &[u8]) -> Result<u64> {
    let mut head = Vec::new();
    end.put(&mut head);
    head.put_u32(records.len() as u32);
    let compressed =
        lz4::block::compress(records, Some(CompressionMode::FAST(LZ4_ACCELERATION)), false);
    let compressed = compressed.map_err(Error::io(writer.file().path()))?;
    Ok(writer.append(&[&head, &compressed]))
}

/// A block that has been read and checked, but not decompressed.
pub struct Stored {
    pub end: Summary,
    pub next_offset: u64,
    length: usize,
    compressed: Bytes,
}

impl Stored {
    pub fn read(file: &File, offset: u64) -> Result<Stored> {
        let (mut body, next_offset) = segment::read(file, offset)?;
        if body.len() < Summary::BYTES + 4 {
            let what = format!("the block at byte {offset} is short");
            return Err(Error::damaged(file.path(), what));
        }
        let (end, length) = (Summary::take(&mut body), body.get_u32() as usize);
        Ok(Stored { end, next_offset, length, compressed: body })
    }

    pub fn records(&self, file: &File) -> Result<Bytes> {
        // LZ4 cannot expand further than this, so a wrong length allocates no more.
        let length = self.length.min(self.compressed.len().saturating_mul(256));
        let records =
            lz4::block::decompress(&self.compressed, Some(length.try_into().unwrap_or(0)));
        records.map(Bytes::from).map_err(|error| Error::damaged(file.path(), error))
    }
}
