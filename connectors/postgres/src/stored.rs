//! What a source stores with its commits. It is a stored format: tags are never reused, and a
//! change that an older release would misread takes a new [`VERSION`].

use bytes::Bytes;
use prost::Message;
use sillage_connector::Checkpoint;
use sillage_proto::{
    Result,
    v1::{Column, Row},
};

use crate::error::stopped;

const VERSION: u32 = 1;

/// A place in PostgreSQL's WAL. As a position it means: all commits that start before it, and no
/// other.
pub type Wal = u64;
/// The number that names a column for the life of its table.
pub type Attnum = i32;

/// A place as PostgreSQL writes it, such as "0/16B3748".
pub fn show(wal: Wal) -> String {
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

/// Tells a commit from any that another history of the server has in its place.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Commit {
    /// Where its record starts.
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// Since 1970.
    #[prost(int64, tag = "2")]
    pub time_micros: i64,
}

/// What seldom changes.
#[derive(Clone, PartialEq, Message)]
pub struct State {
    /// The server's system identifier. Empty until the first copy is done.
    #[prost(string, tag = "1")]
    pub system: String,
    #[prost(string, tag = "2")]
    pub timeline: String,
    /// Changes whenever the publication is made anew or altered.
    #[prost(string, tag = "3")]
    pub publication: String,
    /// The count of recopies that has been served.
    #[prost(uint64, tag = "4")]
    pub recopies: u64,
    /// The tables whose copy is whole.
    #[prost(message, repeated, tag = "5")]
    pub tables: Vec<Shape>,
}

/// A table as of the position, and its mirror. Tag 12 has been used.
#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    /// The mirror's name, which is the table's name in the job.
    #[prost(string, tag = "1")]
    pub mirror: String,
    /// Zero if a recopy found the table gone. Its mirror then stays as it was.
    #[prost(uint32, tag = "2")]
    pub oid: u32,
    /// The OID of its place in the publication.
    #[prost(uint32, tag = "3")]
    pub membership: u32,
    /// The columns of the stream's rows, in order. One that is not mirrored has been left out.
    #[prost(message, repeated, tag = "4")]
    pub fields: Vec<Field>,
    /// The mirror's columns, in order.
    #[prost(message, repeated, tag = "5")]
    pub columns: Vec<Mirrored>,
    /// Empty if rows are found by all their values.
    #[prost(int32, repeated, tag = "6")]
    pub key: Vec<i32>,
    /// A column with a higher number is new.
    #[prost(int32, tag = "7")]
    pub last_attnum: i32,
    /// Where its rows lie: in the table itself, or in its partitions.
    #[prost(message, repeated, tag = "8")]
    pub files: Vec<File>,
    /// Changes whenever a column is altered.
    #[prost(uint64, tag = "9")]
    pub touched: u64,
    /// The place of its copy, while the stream has not come that far and the mirror is hidden.
    #[prost(uint64, optional, tag = "10")]
    pub hidden_until: Option<u64>,
    /// Whether its rows may have changed with no word in the stream, so that a comparison is owed.
    #[prost(bool, tag = "11")]
    pub doubted: bool,
}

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

#[derive(Clone, PartialEq, Message)]
pub struct Mirrored {
    #[prost(int32, tag = "1")]
    pub attnum: i32,
    #[prost(message, required, tag = "2")]
    pub column: Column,
    /// At least the bytes of the largest value that it has been seen to have.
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

impl Shape {
    pub fn is_gone(&self) -> bool {
        self.oid == 0
    }

    /// Notes the sizes of the values at these places of a row. Says whether that has changed the
    /// shape, which it seldom does.
    pub fn measure(&mut self, places: impl Iterator<Item = usize>, values: &Row) -> bool {
        let mut has_grown = false;
        for (place, value) in places.zip(&values.values) {
            let (widest, bytes) = (&mut self.columns[place].widest, value.encoded_len() as u64);
            if bytes > *widest {
                (*widest, has_grown) = (bytes + bytes / 4, true);
            }
        }
        has_grown
    }

    /// No row is larger. Columns are measured apart, as an update leaves out the large values that
    /// it keeps.
    pub fn widest(&self) -> usize {
        self.columns.iter().map(|own| own.widest as usize).sum()
    }

    /// The places of the key's columns in a row of the mirror.
    pub fn key_places(&self) -> Vec<usize> {
        let place = |attnum| self.columns.iter().position(|own| own.attnum == attnum);
        self.key.iter().copied().filter_map(place).collect()
    }
}

/// The version of the position covers the state, which is never stored without one.
pub fn encode_position(wal: Wal, last: Option<Commit>) -> Bytes {
    Position { version: VERSION, wal, last }.encode_to_vec().into()
}

pub fn decode(progress: &Checkpoint) -> Result<(Wal, Option<Commit>, State)> {
    let damaged = |_| stopped("the source's stored progress is damaged; drop it, and add it again");
    let position = Position::decode(&progress.position[..]).map_err(damaged)?;
    if position.version > VERSION {
        return Err(stopped("a newer release has run this source; upgrade every node"));
    }
    Ok((position.wal, position.last, State::decode(&progress.state[..]).map_err(damaged)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_grew_column_by_column_is_weighed_whole() {
        let mut shape = Shape { columns: vec![Mirrored::default(); 20], ..Shape::default() };
        let value = sillage_proto::row!["x".repeat(1000)];
        assert!((0..20).all(|place| shape.measure(place..=place, &value)));
        assert!(!shape.measure(0..1, &value));
        assert!((20_000..30_000).contains(&shape.widest()));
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
