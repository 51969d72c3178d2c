//! Entries, commits and fragments, and how to read them back from a [`Log`].

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use prost::Message;
use sillage_proto::Lsn;
use sillage_storage::{Error, Result};

use crate::{Action, Effect, Id, Index, time::Micros};

/// The newest level of the log's format that this release reads.
///
/// A release that adds a kind of effect, or a field that must not be ignored, raises the level and
/// marks the entries that need it. A leader writes no such entry until every member has announced
/// that level.
pub const LEVEL: u32 = 4;
/// The level from which a commit can have an earlier time than the one before it.
pub const REWIND_LEVEL: u32 = 2;
/// The level from which a source stores each table's state apart, notes gaps, and gives an instance
/// another key.
pub const HEALING_LEVEL: u32 = 3;
/// The level from which there are topics, Kafka groups, consumers with shards, webhooks, Iceberg syncs
/// and logs.
pub const TOPIC_LEVEL: u32 = 4;

/// Read access to committed entries.
pub trait Log {
    /// The bytes of the entry at `index`.
    fn data(&self, index: Index) -> Result<Bytes>;

    /// The error for an entry that passed its checksum but makes no sense.
    fn damaged(&self, index: Index, what: &str) -> Error;

    /// The entry at `index`.
    fn entry(&self, index: Index) -> Result<Entry> {
        self.parse(index, self.data(index)?)
    }

    /// Decodes `data`, the bytes of the entry at `index`, and refuses a level above [`LEVEL`].
    fn parse(&self, index: Index, data: Bytes) -> Result<Entry> {
        match Entry::decode(data).map_err(|error| self.damaged(index, &error.to_string()))? {
            Entry { level: found, .. } if found > LEVEL => {
                Err(Error::Newer { path: format!("log entry {index}").into(), found, known: LEVEL })
            }
            entry => Ok(entry),
        }
    }
}

/// One entry: a group of commits, or a fragment. A new leader's first entry is empty.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    /// Up to 65,536 commits, in order.
    #[prost(message, repeated, tag = "1")]
    pub commits: Vec<Commit>,
    /// Part of an encoded [`EffectList`].
    #[prost(bytes = "bytes", tag = "2")]
    pub fragment: Bytes,
    /// Whether the list goes on in the commit's next fragment.
    #[prost(bool, tag = "3")]
    pub continues: bool,
    /// The oldest fragment that a later commit may still list. The log is kept from that entry on.
    #[prost(uint64, optional, tag = "4")]
    pub open_since: Option<Index>,
    /// The lowest [`LEVEL`] that reads the entry correctly. Left out for the first level.
    #[prost(uint32, tag = "5")]
    pub level: u32,
}

impl Entry {
    /// The LSN of the entry's last commit, given the entry's `index`. It stands for the whole
    /// entry, even if that has no commits.
    pub fn last_lsn(&self, index: Index) -> Lsn {
        Lsn::new(index, self.commits.len().saturating_sub(1) as u16)
    }

    /// The oldest entry that is needed to continue after this entry, given its `index`.
    pub fn keep_from(&self, index: Index) -> Index {
        self.open_since.unwrap_or(index + 1)
    }
}

/// One transaction. A refused transaction has no effects.
#[derive(Clone, PartialEq, Message)]
pub struct Commit {
    /// The commit time, which the leader assigns.
    #[prost(int64, tag = "1")]
    pub time: Micros,
    /// The database that the transaction ran in, if any.
    #[prost(uint32, optional, tag = "2")]
    pub database: Option<Id>,
    /// The user who ran the transaction.
    #[prost(string, tag = "3")]
    pub user: String,
    /// The caller's context text.
    #[prost(string, tag = "4")]
    pub context: String,
    /// The entries that hold the effects, for a commit too large to have them in `effects`.
    #[prost(uint64, repeated, tag = "5")]
    pub fragments: Vec<Index>,
    /// What the transaction does, in order.
    #[prost(message, repeated, tag = "6")]
    pub effects: Vec<Effect>,
    /// The answer to the request, which is stored for retries.
    #[prost(message, optional, tag = "7")]
    pub receipt: Option<Receipt>,
    /// The upstream transaction, if a source made this commit.
    #[prost(message, optional, boxed, tag = "8")]
    pub origin: Option<Box<sillage_proto::v1::Origin>>,
    /// Whether the two halves of a change of key name each other. An earlier release's log reader would
    /// not do that, so it is set only where a [placed](crate::JobDef::node) sync shows that there is none.
    #[prost(bool, tag = "9")]
    pub links_keys: bool,
}

/// The answer to a request that has an id.
#[derive(Clone, PartialEq, Message)]
pub struct Receipt {
    /// The user, and the token of the request id.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// When the caller first sent the request.
    #[prost(int64, tag = "2")]
    pub first_sent: Micros,
    /// The encoded answer.
    #[prost(bytes = "bytes", tag = "3")]
    pub outcome: Bytes,
}

/// The message that a sequence of fragments holds, once they are concatenated.
#[derive(Clone, PartialEq, Message)]
pub struct EffectList {
    /// The effects, in order.
    #[prost(message, repeated, tag = "1")]
    pub effects: Vec<Effect>,
}

/// Reads a commit's effects a batch at a time, so that memory does not grow with the commit's size.
pub struct Effects {
    index: Index,
    inline: Option<Vec<Effect>>,
    fragments: VecDeque<Index>,
}

impl Effects {
    /// Takes the effects out of a commit of the entry at `index`.
    pub fn take(index: Index, commit: &mut Commit) -> Effects {
        let inline =
            Some(std::mem::take(&mut commit.effects)).filter(|effects| !effects.is_empty());
        Effects { index, inline, fragments: std::mem::take(&mut commit.fragments).into() }
    }

    /// How many fragments are still to be read.
    pub fn fragments_left(&self) -> usize {
        self.fragments.len()
    }

    /// Skips ahead to where [`Effects::fragments_left`] was `left`.
    pub fn resume(&mut self, left: usize) {
        self.fragments.drain(..self.fragments.len().saturating_sub(left));
    }

    /// The next batch of effects, or `None` at the end.
    pub fn next(&mut self, log: &dyn Log) -> Result<Option<Vec<Action>>> {
        let mut joined = BytesMut::new();
        let effects = loop {
            let Some(index) = self.fragments.pop_front() else {
                match self.inline.take() {
                    Some(effects) => break effects,
                    None => return Ok(None),
                }
            };
            let entry = log.entry(index)?;
            joined.extend_from_slice(&entry.fragment);
            if !entry.continues {
                let list = EffectList::decode(joined.freeze());
                break list.map_err(|error| log.damaged(index, &error.to_string()))?.effects;
            }
        };
        let unknown = || log.damaged(self.index, "it was written by a newer release");
        effects
            .into_iter()
            .map(|effect| effect.action.ok_or_else(unknown))
            .collect::<Result<_>>()
            .map(Some)
    }
}
