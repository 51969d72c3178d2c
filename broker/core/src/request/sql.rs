//! What a SQL session sends to the leader. As with any request, a tag keeps its meaning for ever.

use bytes::Bytes;
use prost::{Enumeration, Message};
use sillage_log::{Effect, Id, Mark};
use sillage_proto::{Error, v1};

/// An INSERT, UPDATE or DELETE.
#[derive(Clone, PartialEq, Message)]
pub struct Statement {
    /// Its text.
    #[prost(string, tag = "1")]
    pub sql: String,
    /// The variables and parameters that it may name, each with its `@` or `$`.
    #[prost(message, repeated, tag = "2")]
    pub variables: Vec<v1::Parameter>,
    /// Whether it may give values to an identity.
    #[prost(bool, tag = "3")]
    pub overriding: bool,
    /// Whether it may keep other writers waiting somewhat longer, before it is [deferred](is_deferred).
    #[prost(bool, tag = "4")]
    pub insists: bool,
}

const DEFERRED: &str = "deferred";

/// Marks an error as one that the statement would not meet in a session.
pub(crate) fn deferred(error: Error) -> Error {
    error.with(DEFERRED, true)
}

/// Whether the leader left a statement to be worked out on a snapshot.
pub fn is_deferred(error: &Error) -> bool {
    error.facts.contains_key(DEFERRED)
}

/// What is counted up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Counter {
    /// The ids of objects.
    Ids = 0,
    /// The numbers of the rows of a table with no primary key.
    Rows = 1,
    /// A table's identity.
    Identity = 2,
}

/// Asks for numbers that no other transaction will get.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Reserve {
    /// Of what.
    #[prost(enumeration = "Counter", tag = "1")]
    pub counter: i32,
    /// Of which table.
    #[prost(uint32, tag = "2")]
    pub table: Id,
    /// How many, one after another.
    #[prost(uint64, tag = "3")]
    pub count: u64,
    /// A value of the identity that they must follow.
    #[prost(sint64, optional, tag = "4")]
    pub past: Option<i64>,
}

/// Some of a transaction that was worked out on a snapshot.
#[derive(Clone, PartialEq, Message)]
pub struct Prepared {
    /// In its first part.
    #[prost(message, optional, tag = "1")]
    pub(crate) basis: Option<Basis>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) effects: Vec<Effect>,
}

impl Prepared {
    /// Gets the first answer to its request id, or else a conflict that leaves the id unused.
    pub fn probe() -> Prepared {
        Prepared { basis: Some(Basis { keeps_id: true, ..Basis::default() }), effects: Vec::new() }
    }
}

/// What a transaction rests on.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Basis {
    #[prost(message, required, tag = "1")]
    pub snapshot: Mark,
    #[prost(uint32, tag = "2")]
    pub database: Id,
    /// The mark of its user's rights.
    #[prost(fixed64, tag = "3")]
    pub rights: u64,
    #[prost(message, repeated, tag = "4")]
    pub shared: Vec<Claim>,
    #[prost(message, repeated, tag = "5")]
    pub exclusive: Vec<Claim>,
    #[prost(message, repeated, tag = "6")]
    pub reads: Vec<Observed>,
    /// The tables of which it read too much to list.
    #[prost(uint32, repeated, tag = "7")]
    pub whole: Vec<Id>,
    #[prost(bool, tag = "8")]
    pub changes_catalog: bool,
    /// The identities that it has given values of its own.
    #[prost(message, repeated, tag = "9")]
    pub passed: Vec<Reserve>,
    /// Whether the caller will try again under the same request id, which a conflict must not use up.
    #[prost(bool, tag = "10")]
    pub keeps_id: bool,
}

/// A lock.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct Claim {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint32, tag = "2")]
    pub id: Id,
    #[prost(string, tag = "3")]
    pub name: String,
}

/// How many cells a key, or a range of keys, had.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Observed {
    #[prost(bytes = "bytes", tag = "1")]
    pub from: Bytes,
    /// The first key after the range. Empty for one key.
    #[prost(bytes = "bytes", tag = "2")]
    pub to: Bytes,
    #[prost(uint64, tag = "3")]
    pub count: u64,
}
