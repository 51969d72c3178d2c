//! Raft's hard state, which a node must keep durably beside its log. Its file is named `ballot`.

use prost::Message;
use sillage_storage::{Dir, Error, Result, segment::Format, whole};

use super::{Members, NodeId, Term};

const FORMAT: Format = Format { kind: b"BALL", version: 1 };
const NAME: &str = "ballot";

/// A node's term and vote, and the members as far as it has applied the log.
#[derive(Clone, PartialEq, Message)]
pub struct HardState {
    /// The highest term that the node has seen.
    #[prost(uint64, tag = "1")]
    pub term: Term,
    /// The node that it voted for in that term, or 0.
    #[prost(fixed64, tag = "2")]
    pub vote: NodeId,
    /// The members.
    #[prost(message, required, tag = "3")]
    pub members: Members,
}

impl HardState {
    /// Durably replaces the hard state in the log's folder.
    pub fn write(&self, dir: &Dir) -> Result<()> {
        whole::write(dir, NAME, FORMAT, self)
    }

    /// Reads the hard state in the log's folder.
    pub fn read(dir: &Dir) -> Result<HardState> {
        let damaged = |what| Error::damaged(&dir.path().join(NAME), what);
        let hard_state: HardState =
            whole::read(dir, NAME, FORMAT)?.ok_or_else(|| damaged("it is missing"))?;
        if hard_state.term > Term::MAX / 2 {
            return Err(damaged("no cluster reaches its term"));
        }
        Ok(hard_state)
    }
}
