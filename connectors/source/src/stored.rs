//! What a source stores with its commits: a short position, a record of each table, and a state that
//! seldom changes. A commit stores only the records that it has changed.
//!
//! This is a stored format. Tags are never reused, and a change that an older release would misread
//! needs a new [`VERSION`].

use bytes::Bytes;
use prost::{Enumeration, Message};
use sillage_connector::fatal;
use sillage_proto::{
    Error, Result, Timestamp,
    v1::{Column, Gap, SourceSettings},
};

/// Version 1 has no records, and a state that only its upstream can read.
pub(crate) const VERSION: u32 = 2;

/// Set in the number of a record that the upstream keeps, which is not a table's.
pub(crate) const KEPT: u32 = 1 << 31;

/// A place between two transactions of the upstream's log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    /// The position stands for exactly the commits that start before this offset.
    pub offset: u64,
    /// What else the upstream needs to go on from there.
    pub detail: Bytes,
}

/// The version also covers the state and the records, which are never stored without a position.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct StoredPosition {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub detail: Bytes,
    /// When the last transaction before it committed.
    #[prost(message, optional, tag = "4")]
    pub time: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SourceState {
    /// The upstream's own state. Empty until a stream has begun.
    #[prost(bytes = "bytes", tag = "1")]
    pub upstream: Bytes,
    /// How many of the requested recopies have begun.
    #[prost(uint64, tag = "2")]
    pub recopies: u64,
    /// The settings by which the records were last chosen.
    #[prost(message, optional, tag = "3")]
    pub settings: Option<SourceSettings>,
    /// The names of the last mirrors whose tables were dropped.
    #[prost(string, repeated, tag = "4")]
    pub ended: Vec<String>,
    /// Why the stream is being started anew, if it is.
    #[prost(string, tag = "5")]
    pub lost: String,
    /// Whether the settings are from a release that stored `all` as a list of tables.
    #[prost(bool, tag = "6")]
    pub may_mean_all: bool,
    /// The records of the last mirrors that had secret columns and were dropped.
    #[prost(message, repeated, tag = "7")]
    pub former: Vec<Record>,
}

/// An upstream table as of the position, and its mirror.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    /// The mirror's name.
    #[prost(string, tag = "1")]
    pub mirror: String,
    /// The table's id, or 0 while the mirror follows no table.
    #[prost(uint64, tag = "2")]
    pub id: u64,
    /// The table's columns, in its order.
    #[prost(message, repeated, tag = "3")]
    pub fields: Vec<Field>,
    /// The mirror's columns, in order.
    #[prost(message, repeated, tag = "4")]
    pub columns: Vec<MirrorColumn>,
    /// The ids of the key's columns. Empty if rows are found by all their values.
    #[prost(int32, repeated, tag = "5")]
    pub key: Vec<i32>,
    /// The highest id that a column of the table is known to have had.
    #[prost(int32, tag = "6")]
    pub last_field: i32,
    /// The hashes of the table's [marks](crate::Mark), ascending.
    #[prost(fixed64, repeated, tag = "7")]
    pub marks: Vec<u64>,
    /// How the stream had its changes at the last survey.
    #[prost(message, required, tag = "8")]
    pub coverage: Coverage,
    /// As [`Description::unstreamed`](crate::Description::unstreamed).
    #[prost(string, optional, tag = "9")]
    pub unstreamed: Option<String>,
    /// The heal, or the first copy, that is due or under way.
    #[prost(message, optional, tag = "10")]
    pub heal: Option<Heal>,
    /// Whether the mirror is hidden until that is done.
    #[prost(bool, tag = "11")]
    pub is_hidden: bool,
    /// The open transactions whose writes to the table the stream may lack.
    #[prost(uint64, repeated, tag = "12")]
    pub awaited: Vec<u64>,
    /// How many of the requested recopies of this table alone have begun.
    #[prost(uint64, tag = "13")]
    pub recopies: u64,
    /// When the last walk of the table ended.
    #[prost(message, optional, tag = "14")]
    pub verify_time: Option<Timestamp>,
    /// Whether the mirror stays although it has no table, as the first release left such mirrors.
    #[prost(bool, tag = "15")]
    pub is_orphan: bool,
    /// How far the search for drift has come.
    #[prost(message, required, tag = "16")]
    pub(crate) drift: Cursor,
    /// Whether the mirror is gone, and the record is kept only for its secret columns.
    #[prost(bool, tag = "17")]
    pub(crate) is_former: bool,
}

/// A column of an upstream table.
#[derive(Clone, PartialEq, Message)]
pub struct Field {
    /// Its id.
    #[prost(int32, tag = "1")]
    pub id: i32,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The upstream's id of its type.
    #[prost(uint32, tag = "3")]
    pub type_id: u32,
    /// What else the upstream says of its type, such as a length.
    #[prost(int32, tag = "4")]
    pub type_modifier: i32,
    /// The same for types that give a stored value the same text. 0 if that is not known.
    #[prost(uint32, tag = "5")]
    pub form: u32,
    /// Whether the mirror lacks it, and why.
    #[prost(enumeration = "LeftOut", tag = "6")]
    pub left_out: i32,
}

/// Why a mirror lacks a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum LeftOut {
    /// It has it.
    No = 0,
    /// The settings exclude it.
    Excluded = 1,
    /// It may hold what an excluded column does.
    Withheld = 2,
    /// No mirror can have it, under its name or beside so many others.
    Unfit = 3,
}

/// A column of a mirror.
#[derive(Clone, PartialEq, Message)]
pub struct MirrorColumn {
    /// The id of its field.
    #[prost(int32, tag = "1")]
    pub id: i32,
    /// Its definition.
    #[prost(message, required, tag = "2")]
    pub column: Column,
}

/// Tells whether the stream has had all of a table's changes between two surveys.
#[derive(Clone, PartialEq, Message)]
pub struct Coverage {
    /// Names each thing that brings the table's inserts. One of them must last.
    #[prost(uint64, repeated, tag = "1")]
    pub inserts: Vec<u64>,
    /// Names what brings its updates and deletes, or is 0. It must last while `identity` does.
    #[prost(uint64, tag = "2")]
    pub updates: u64,
    /// Changes whenever the table may have been unable to stream its updates.
    #[prost(uint64, tag = "3")]
    pub identity: u64,
    /// Changes whenever the choice of changes to stream is edited. 0 while it leaves any kind out.
    #[prost(uint64, tag = "4")]
    pub edition: u64,
    /// Changes with an edit that was about something else, such as an owner.
    #[prost(uint64, tag = "5")]
    pub other_terms: u64,
}

/// A walk that must end before a table is in step.
#[derive(Clone, PartialEq, Message)]
pub struct Heal {
    /// Why it is needed.
    #[prost(string, tag = "1")]
    pub cause: String,
    #[prost(message, required, tag = "2")]
    pub(crate) cursor: Cursor,
    /// Whether another must follow, as rows behind the cursor may have changed since.
    #[prost(bool, tag = "3")]
    pub(crate) again: bool,
    /// Whether a person waits for it.
    #[prost(bool, tag = "4")]
    pub(crate) is_requested: bool,
    /// Whether another must follow, as a cascade may have left rows that it should have changed.
    #[prost(bool, tag = "5")]
    pub(crate) after_cascade: bool,
    /// If a difference would mean that changes were missed, the gap to note then.
    #[prost(message, optional, tag = "6")]
    pub(crate) suspected: Option<Gap>,
}

/// How far a walk has come.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Cursor {
    #[prost(enumeration = "Phase", tag = "1")]
    pub phase: i32,
    /// Where the phase goes on. Empty at its start.
    #[prost(bytes = "bytes", tag = "2")]
    pub after: Bytes,
    /// The upstream's rows so far, and their size.
    #[prost(uint64, tag = "3")]
    pub rows: u64,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
}

/// The two sides order keys differently, so a walk goes through each side in its own order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(crate) enum Phase {
    /// Through the mirror's keys, to find the rows that the table lacks.
    Mirror = 0,
    /// Through the table's rows, to find those that the mirror lacks or has wrong.
    Table = 1,
    /// All is read. A later survey must show that the table was not altered meanwhile.
    Done = 2,
}

impl Heal {
    /// A heal from the start.
    pub fn new(cause: impl Into<String>) -> Heal {
        Heal { cause: cause.into(), ..Heal::default() }
    }
}

impl Field {
    /// Whether the column's values must not reach the cluster.
    pub fn is_secret(&self) -> bool {
        matches!(self.left_out(), LeftOut::Excluded | LeftOut::Withheld)
    }
}

impl Record {
    /// The field with this id.
    pub fn field(&self, id: i32) -> Option<&Field> {
        self.fields.iter().find(|field| field.id == id)
    }

    /// The places of the key's columns in a row of the mirror.
    pub fn key_places(&self) -> impl Iterator<Item = usize> {
        self.key.iter().filter_map(|&id| self.columns.iter().position(|own| own.id == id))
    }
}

pub(crate) fn damaged() -> Error {
    fatal("the source's stored progress is damaged; drop it, and add it again")
}

/// Reads a part of what a source has stored.
pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|_| damaged())
}

pub(crate) fn decode_position(bytes: &[u8]) -> Result<StoredPosition> {
    Some(decode::<StoredPosition>(bytes)?)
        .filter(|position| position.version <= VERSION)
        .ok_or_else(|| fatal("a newer release has run this source; upgrade every node"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_position_reads_and_a_newer_one_is_refused() {
        let first = decode_position(&[8, 1, 16, 0xAC, 2, 26, 2, 8, 7]).unwrap();
        assert_eq!((first.version, first.offset, &first.detail[..]), (1, 300, &[8, 7][..]));
        assert!(decode_position(&[8, 3, 16, 1]).unwrap_err().message.contains("upgrade"));
    }
}
