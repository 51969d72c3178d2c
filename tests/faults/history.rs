//! The record of a run. Every write has a value that no other has, so each can be traced.

use sillage_client::Lsn;

pub type Key = i64;
pub type Value = i64;
/// A count that all clients share, so it orders their calls and answers as real time does.
pub type Moment = u64;

/// What a client asked. An absent register is `None`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Read(Key),
    Write(Key, Value),
    Swap { key: Key, from: Option<Value>, to: Value },
    Append(Value),
}

/// What it was told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Found(Option<Value>),
    Committed(Lsn),
    /// The register did not hold what a swap expected.
    Mismatch,
    /// The cluster said that nothing was written.
    Refused,
    /// No answer. A write may take effect at any later time, or never.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub node: usize,
    pub action: Action,
    pub outcome: Outcome,
    pub began: Moment,
    pub ended: Moment,
}

/// A captured change: of a register if it has a key, and else an append.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub lsn: Lsn,
    pub key: Option<Key>,
    pub before: Option<Value>,
    pub after: Value,
}

/// All that one node gave when it was asked, in the order of these fields.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub node: usize,
    pub began: Moment,
    pub appends: Vec<Value>,
    pub registers: Vec<(Key, Value)>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// The last three are one of each node, after the clients had stopped.
    pub sightings: Vec<Sighting>,
    /// What the consumer was given.
    pub consumed: Vec<Change>,
}

impl Action {
    pub fn key(self) -> Option<Key> {
        match self {
            Action::Read(key) | Action::Write(key, _) | Action::Swap { key, .. } => Some(key),
            Action::Append(_) => None,
        }
    }

    /// The value that it would write.
    pub fn value(self) -> Option<Value> {
        match self {
            Action::Read(_) => None,
            Action::Write(_, value) | Action::Swap { to: value, .. } | Action::Append(value) => {
                Some(value)
            }
        }
    }
}
