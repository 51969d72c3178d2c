//! The checkpoint that a source stores with its commits: a short position, and a state that seldom
//! changes.
//!
//! This is a stored format. Tags are never reused, and a change that an older release would misread
//! needs a new [`VERSION`].

use bytes::Bytes;
use prost::Message;
use sillage_connector::{Checkpoint, fatal};
use sillage_proto::{
    Result,
    v1::{Column, Row},
};

const VERSION: u32 = 1;

/// An LSN of PostgreSQL's WAL. As a position it stands for exactly the commits that start before
/// it.
pub type WalLsn = u64;
/// The number that names a column for the life of its table.
pub type Attnum = i32;

/// An LSN as PostgreSQL prints it, such as "0/16B3748".
pub fn show(wal: WalLsn) -> String {
    tokio_postgres::types::PgLsn::from(wal).to_string()
}

#[derive(Clone, PartialEq, Message)]
struct Position {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(uint64, tag = "2")]
    wal: u64,
    #[prost(message, optional, tag = "3")]
    last: Option<Commit>,
}

/// Identifies a commit, well enough to tell it from a commit at the same LSN in another history of
/// the server.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Commit {
    /// The LSN at which the commit record starts.
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// The commit time, since 1970.
    #[prost(int64, tag = "2")]
    pub time_micros: i64,
}

/// The part of the checkpoint that seldom changes.
#[derive(Clone, PartialEq, Message)]
pub struct SourceState {
    /// The server's system identifier. Empty until the first copy is done.
    #[prost(string, tag = "1")]
    pub system: String,
    #[prost(string, tag = "2")]
    pub timeline: String,
    /// The publication's OID and xmin, which change whenever it is recreated or altered.
    #[prost(string, tag = "3")]
    pub publication: String,
    /// How many of the requested recopies have been made.
    #[prost(uint64, tag = "4")]
    pub recopies: u64,
    /// The tables whose copy is complete.
    #[prost(message, repeated, tag = "5")]
    pub tables: Vec<TrackedTable>,
}

/// A PostgreSQL table as of the position, and its mirror. Tag 12 is retired.
#[derive(Clone, PartialEq, Message)]
pub struct TrackedTable {
    /// The mirror's name, which is the table's name in the job.
    #[prost(string, tag = "1")]
    pub mirror: String,
    /// The table's OID. Zero if a recopy found the table gone, and its mirror then stays as it was.
    #[prost(uint32, tag = "2")]
    pub oid: u32,
    /// The OID of the table's row in `pg_publication_rel`.
    #[prost(uint32, tag = "3")]
    pub membership: u32,
    /// The columns of the stream's rows, in order. A field that is not among `columns` is excluded.
    #[prost(message, repeated, tag = "4")]
    pub fields: Vec<Field>,
    /// The mirror's columns, in order.
    #[prost(message, repeated, tag = "5")]
    pub columns: Vec<MirrorColumn>,
    /// The attnums of the key. Empty if rows are found by all their values.
    #[prost(int32, repeated, tag = "6")]
    pub key: Vec<i32>,
    /// The highest attnum seen. A column with a higher attnum is new.
    #[prost(int32, tag = "7")]
    pub last_attnum: i32,
    /// The files that hold the rows: the table's own, or its partitions'.
    #[prost(message, repeated, tag = "8")]
    pub files: Vec<File>,
    /// The sum of the columns' xmins, which changes whenever a column is altered.
    #[prost(uint64, tag = "9")]
    pub touched: u64,
    /// The LSN of the table's copy, while the stream has not reached it and the mirror is hidden.
    #[prost(uint64, optional, tag = "10")]
    pub hidden_until: Option<u64>,
    /// Whether rows may have changed with no message in the stream, so that a comparison is due.
    #[prost(bool, tag = "11")]
    pub is_suspect: bool,
}

/// A column of the stream's rows.
#[derive(Clone, PartialEq, Message)]
pub struct Field {
    #[prost(int32, tag = "1")]
    pub attnum: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub type_oid: u32,
    #[prost(int32, tag = "4")]
    pub typmod: i32,
}

/// A column of a mirror.
#[derive(Clone, PartialEq, Message)]
pub struct MirrorColumn {
    #[prost(int32, tag = "1")]
    pub attnum: i32,
    #[prost(message, required, tag = "2")]
    pub column: Column,
    /// An upper bound on the bytes of the values seen in the column.
    #[prost(uint64, tag = "3")]
    pub widest: u64,
}

/// A table that has rows of its own, and its `relfilenode`, which every rewrite changes.
#[derive(Clone, PartialEq, Message)]
pub struct File {
    #[prost(uint32, tag = "1")]
    pub table: u32,
    #[prost(uint32, tag = "2")]
    pub node: u32,
}

impl TrackedTable {
    pub fn is_gone(&self) -> bool {
        self.oid == 0
    }

    /// Records the sizes of `values`, which belong to the columns at `indexes`. Returns whether a
    /// bound has grown, which is rare.
    pub fn measure(&mut self, indexes: impl Iterator<Item = usize>, values: &Row) -> bool {
        let mut has_grown = false;
        for (index, value) in indexes.zip(&values.values) {
            let (widest, bytes) = (&mut self.columns[index].widest, value.encoded_len() as u64);
            if bytes > *widest {
                (*widest, has_grown) = (bytes + bytes / 4, true);
            }
        }
        has_grown
    }

    /// An upper bound on the bytes of a row. Columns are measured separately, as an update omits
    /// the large values that it leaves unchanged.
    pub fn widest(&self) -> usize {
        self.columns.iter().map(|own| own.widest as usize).sum()
    }

    /// The indexes of the key's columns in a row of the mirror.
    pub fn key_indexes(&self) -> Vec<usize> {
        let index = |attnum| self.columns.iter().position(|own| own.attnum == attnum);
        self.key.iter().copied().filter_map(index).collect()
    }
}

/// The position's version also covers the state, which is never stored without a position.
pub fn encode_position(wal: WalLsn, last: Option<Commit>) -> Bytes {
    Position { version: VERSION, wal, last }.encode_to_vec().into()
}

pub fn decode(progress: &Checkpoint) -> Result<(WalLsn, Option<Commit>, SourceState)> {
    let damaged = |_| fatal("the source's stored progress is damaged; drop it, and add it again");
    let position = Position::decode(&progress.position[..]).map_err(damaged)?;
    if position.version > VERSION {
        return Err(fatal("a newer release has run this source; upgrade every node"));
    }
    Ok((position.wal, position.last, SourceState::decode(&progress.state[..]).map_err(damaged)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_grew_column_by_column_is_weighed_whole() {
        let mut tracked =
            TrackedTable { columns: vec![MirrorColumn::default(); 20], ..TrackedTable::default() };
        let value = sillage_proto::row!["x".repeat(1000)];
        assert!((0..20).all(|index| tracked.measure(index..=index, &value)));
        assert!(!tracked.measure(0..1, &value));
        assert!((20_000..30_000).contains(&tracked.widest()));
    }

    #[test]
    fn a_position_keeps_its_bytes_and_a_newer_one_is_refused() {
        let read = |bytes: &'static [u8]| {
            decode(&Checkpoint { position: bytes.into(), ..Checkpoint::default() })
        };
        assert_eq!(encode_position(300, None), &[8, 1, 16, 0xAC, 2][..]);
        assert_eq!(read(&[8, 1, 16, 0xAC, 2]).unwrap().0, 300);
        assert!(read(&[8, 2, 16, 1]).unwrap_err().message.contains("upgrade"));
    }
}
