//! The key layout of the state's store. It is a stored format.
//!
//! ```text
//! 00                            the marker: how far the log is applied
//! 01 id 00                      the effect that made a database, table, view, instance, job or topic
//! 01 database 01 name           the effect that made a schema
//! 01 database 02                the effect that enabled capture
//! 01 id 03                      the effect that set the retention of a database or instance
//! 01 database 04                the effect that set its capture job
//! 01 id 05                      the effect that made a user or a role
//! 01 database 06                the effect that set its rule for topics
//! 02 database name              a consumer
//! 03 bucket                     the latest first-sent time among a bucket of receipts
//! 04 bucket user token          a receipt: the outcome of a request
//! 05 prefix                     all keys with this prefix are to be removed
//! 06 database 00                written when a hold or a retention changes; only its LSN counts
//! 06 database 01                written by each cleanup; only its LSN counts
//! 07 source 00                  a source's checkpoint
//! 07 source 01                  a source's other state
//! 07 source 02 number           a source's record of one of its tables
//! 08 topic 00                   the milestone before a topic's oldest record
//! 08 topic 01 mark chunk        a later milestone
//! 08 topic 02 chunk             some of its initial rows
//! 09 00 name                    says that a topic has had this name
//! 09 01 name                    the roster of a Kafka group, whose name is not folded
//! 10 table 00 key               a row; with no primary key, its key is its number
//! 10 table 01                   the number of the next such row
//! 10 table 02 hash              the number of the last row whose image has this hash
//! 10 table 02 hash number       the number of the equal row before that one
//! 10 table 03 index key         the key of the row that has this unique value
//! 10 table 03 index values row  the same in a non-unique index; 01 precedes a value, 02 is NULL
//! 10 table 03 index odd key row the same in a link index, which has no NULL, and folds text
//! 10 table 04                   the last value of the identity column, if it has had one
//! 10 table 05 key               a row on its way to a new key; gone by the end of its commit
//! ```
//!
//! Ids are four bytes, big-endian, and names are case-folded. The value of a row, or of any other
//! cell that an effect writes, is a [`Stored`].

use bytes::{Buf, BufMut, Bytes};
use sillage_log::Id;
use sillage_proto::{Lsn, name};

pub const MARKER: &[u8] = &[0x00];
pub const CATALOG: &[u8] = &[0x01];
const CONSUMERS: &[u8] = &[0x02];
pub const BUCKETS: &[u8] = &[0x03];
pub const RECEIPTS: &[u8] = &[0x04];
pub const GARBAGE: &[u8] = &[0x05];
const GUARDS: &[u8] = &[0x06];
pub const SOURCES: &[u8] = &[0x07];
const TOPICS: &[u8] = &[0x08];
pub const KAFKA: &[u8] = &[0x09];
pub const TABLES: &[u8] = &[0x10];

/// The kinds of key under a table's prefix.
#[derive(Clone, Copy)]
pub enum Part {
    Rows = 0,
    Counter = 1,
    Hashes = 2,
    Indexes = 3,
    Identity = 4,
    Lifted = 5,
}

/// The length of [`table_part`].
pub const TABLE_PART_BYTES: usize = 6;

pub fn join(parts: &[&[u8]]) -> Bytes {
    parts.concat().into()
}

pub fn object(id: Id) -> Bytes {
    join(&[CATALOG, &id.to_be_bytes(), &[0]])
}

pub fn schema(database: Id, schema: &str) -> Bytes {
    join(&[CATALOG, &database.to_be_bytes(), &[1], name::fold(schema).as_bytes()])
}

pub fn capture_switch(database: Id) -> Bytes {
    join(&[CATALOG, &database.to_be_bytes(), &[2]])
}

pub fn retention(id: Id) -> Bytes {
    join(&[CATALOG, &id.to_be_bytes(), &[3]])
}

pub fn capture_job(database: Id) -> Bytes {
    join(&[CATALOG, &database.to_be_bytes(), &[4]])
}

/// The keys of a source's checkpoint and of its other state.
pub fn source(id: Id) -> [Bytes; 2] {
    [0, 1].map(|part| join(&[SOURCES, &id.to_be_bytes(), &[part]]))
}

/// The prefix of a source's records of its tables.
pub fn source_records(id: Id) -> Bytes {
    join(&[SOURCES, &id.to_be_bytes(), &[2]])
}

pub fn topic_rule(database: Id) -> Bytes {
    join(&[CATALOG, &database.to_be_bytes(), &[6]])
}

/// The kinds of key under a topic's prefix.
#[derive(Clone, Copy)]
pub enum TopicPart {
    Floor = 0,
    Milestones = 1,
    Rows = 2,
}

pub fn topic(topic: Id) -> Bytes {
    join(&[TOPICS, &topic.to_be_bytes()])
}

pub fn topic_part(topic: Id, part: TopicPart, rest: &[u8]) -> Bytes {
    join(&[TOPICS, &topic.to_be_bytes(), &[part as u8], rest])
}

pub fn topic_name(name: &str) -> Bytes {
    join(&[KAFKA, &[0], name.as_bytes()])
}

/// The key of a group's roster or, with an empty name, the prefix of all.
pub fn roster(group: &str) -> Bytes {
    join(&[KAFKA, &[1], group.as_bytes()])
}

pub fn principal(id: Id) -> Bytes {
    join(&[CATALOG, &id.to_be_bytes(), &[5]])
}

/// Cleanup and retention holds use optimistic concurrency. Each is computed from an earlier state,
/// and is refused if a guard key that it depends on has been written since.
#[derive(Clone, Copy)]
pub enum Guard {
    Holds = 0,
    Cleanup = 1,
}

pub fn guard(database: Id, guard: Guard) -> Bytes {
    join(&[GUARDS, &database.to_be_bytes(), &[guard as u8]])
}

/// The key of a consumer or, with an empty name, the prefix of the database's consumers.
pub fn consumer(database: Id, consumer: &str) -> Bytes {
    join(&[CONSUMERS, &database.to_be_bytes(), name::fold(consumer).as_bytes()])
}

pub fn table(table: Id) -> Bytes {
    join(&[TABLES, &table.to_be_bytes()])
}

/// The table whose prefix a key has, if any.
pub fn table_of(key: &[u8]) -> Option<Id> {
    key.strip_prefix(TABLES)?.first_chunk().copied().map(Id::from_be_bytes)
}

pub fn index(table: Id, index: Id) -> Vec<u8> {
    let mut key = table_part(table, Part::Indexes);
    key.put_u32(index);
    key
}

pub fn table_part(table: Id, part: Part) -> Vec<u8> {
    let mut key = Vec::with_capacity(32);
    key.put_slice(TABLES);
    key.put_u32(table);
    key.put_u8(part as u8);
    key
}

/// A value, with the LSN of the commit that wrote it: `lsn[10] version:u32 body`.
#[derive(Clone)]
pub struct Stored {
    pub lsn: Lsn,
    /// For a row, the version of the table's definition that it was written under. Otherwise 0.
    pub version: u32,
    pub body: Bytes,
}

impl Stored {
    const HEAD: usize = 14;

    /// The encoded LSN and version, which precede a body.
    pub fn head(lsn: Lsn, version: u32) -> [u8; Stored::HEAD] {
        let mut head = [0; Stored::HEAD];
        head[..10].copy_from_slice(&lsn.to_bytes());
        head[10..].copy_from_slice(&version.to_be_bytes());
        head
    }

    /// The LSN and the body of an encoded value, without copying.
    pub fn split(value: &[u8]) -> (Lsn, &[u8]) {
        let lsn = value.first_chunk().copied().map(Lsn::from_bytes).unwrap_or_default();
        (lsn, value.get(Stored::HEAD..).unwrap_or_default())
    }

    /// The version of an encoded value.
    pub fn version(value: &[u8]) -> u32 {
        value.get(10..).and_then(<[u8]>::first_chunk).copied().map_or(0, u32::from_be_bytes)
    }

    pub fn decode(mut value: Bytes) -> Stored {
        let (lsn, version) = (Stored::split(&value).0, Stored::version(&value));
        value.advance(value.len().min(Stored::HEAD));
        Stored { lsn, version, body: value }
    }
}

/// Decodes a message that was read from the store. A failure means that the store is damaged.
pub fn decode<M: prost::Message + Default>(bytes: &[u8]) -> sillage_storage::Result<M> {
    M::decode(bytes).map_err(damaged)
}

pub fn damaged(error: prost::DecodeError) -> sillage_storage::Error {
    sillage_storage::Error::damaged("the folder `state`".as_ref(), error)
}
