//! The answer to a request. An [`Outcome`] is stored for retries, and crosses the network when a
//! follower forwards a call, so a tag keeps its meaning for ever.

use std::collections::BTreeMap;

use prost::Message;
use sillage_log::{
    Mark,
    time::{self, Micros},
};
use sillage_proto::{Error, Reason, Result, v1};

use super::ConsumerState;

/// What a request did, or why it was refused.
#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    /// The end of its commit. `None` for a part that did not end its transaction.
    #[prost(message, optional, tag = "1")]
    pub commit: Option<Mark>,
    /// The time of its commit.
    #[prost(int64, tag = "2")]
    pub time: Micros,
    /// The rows that it added.
    #[prost(uint64, tag = "3")]
    pub inserted: u64,
    /// The rows that its updates found.
    #[prost(uint64, tag = "4")]
    pub updated: u64,
    /// The rows that it removed.
    #[prost(uint64, tag = "5")]
    pub deleted: u64,
    /// Why the request was refused, if it was.
    #[prost(message, optional, boxed, tag = "6")]
    refusal: Option<Box<Refusal>>,
    /// The consumer's new state, for a command that returns it.
    #[prost(message, optional, boxed, tag = "7")]
    pub consumer: Option<Box<ConsumerState>>,
    /// The tables of a new table snapshot.
    #[prost(message, repeated, tag = "8")]
    pub tables: Vec<v1::Table>,
    /// The result of a SQL statement.
    #[prost(message, optional, boxed, tag = "9")]
    pub written: Option<Box<Written>>,
    /// The first of the numbers that were reserved.
    #[prost(sint64, tag = "10")]
    pub reserved: i64,
    /// The mirrors that a change of a source's commit did not fit.
    #[prost(string, repeated, tag = "11")]
    pub misfits: Vec<String>,
    /// The cascades of a source's commit that were to be reported, each with the steps that it took.
    #[prost(message, repeated, tag = "12")]
    pub cascades: Vec<v1::Cascade>,
    /// How many such steps there were. Past a limit, `cascades` lacks some.
    #[prost(uint64, tag = "13")]
    pub cascade_steps: u64,
}

/// An [`Error`] in a form that can be stored.
#[derive(Clone, PartialEq, Message)]
struct Refusal {
    #[prost(enumeration = "Reason", tag = "1")]
    reason: i32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(btree_map = "string, string", tag = "3")]
    facts: BTreeMap<String, String>,
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Outcome {
        let refusal =
            Refusal { reason: error.reason.into(), message: error.message, facts: error.facts };
        Outcome { refusal: Some(Box::new(refusal)), ..Outcome::default() }
    }
}

impl Outcome {
    /// Turns a refusal back into its error.
    pub fn into_result(mut self) -> Result<Outcome> {
        let Some(refusal) = self.refusal.take() else { return Ok(self) };
        let mut error = Error::new(refusal.reason(), refusal.message);
        error.facts = refusal.facts;
        Err(error)
    }

    /// The commit, as the API reports it.
    pub fn to_commit(&self) -> v1::Commit {
        v1::Commit {
            lsn: self.commit.unwrap_or_default().lsn().to_string(),
            time: Some(time::to_timestamp(self.time)),
            inserted: self.inserted,
            updated: self.updated,
            deleted: self.deleted,
        }
    }
}

/// The result of an INSERT, UPDATE or DELETE.
#[derive(Clone, PartialEq, Message)]
pub struct Written {
    /// How many rows it wrote, not counting those of cascades and triggers.
    #[prost(uint64, tag = "1")]
    pub count: u64,
    /// The columns of RETURNING.
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<v1::Column>,
    /// The rows of RETURNING.
    #[prost(message, repeated, tag = "3")]
    pub rows: Vec<v1::Row>,
    /// The identity of the last row that it added.
    #[prost(sint64, optional, tag = "4")]
    pub identity: Option<i64>,
    /// What its triggers printed.
    #[prost(string, repeated, tag = "5")]
    pub notices: Vec<String>,
}
