//! Positions in the stream of changes, and ids of table snapshots. Clients get both as [`Token`]s.

use prost::Message;
use sillage_log::{Id, Mark};
use sillage_proto::{Error, Reason, Result};

use crate::token::Token;

/// How far a reader of some instances has come.
#[derive(Clone, PartialEq, Message)]
pub struct Position {
    /// The id of the cluster history that the marks belong to.
    #[prost(fixed64, tag = "1")]
    pub history: u64,
    /// The instances, by ascending id. An instance that is dropped and enabled again has a new id.
    #[prost(uint32, repeated, tag = "2")]
    pub instances: Vec<Id>,
    /// Every change up to here has been delivered. Inside a net range, this is the range's start.
    #[prost(message, required, tag = "3")]
    pub after: Mark,
    /// Set while a net range is only partly delivered.
    #[prost(message, optional, tag = "4")]
    pub net: Option<NetProgress>,
    /// Set for a holder of a consumer's shards.
    #[prost(message, optional, tag = "5")]
    pub share: Option<Share>,
}

/// What a position says of the shards that its reader holds.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Share {
    /// The commit that last changed which those are.
    #[prost(message, required, tag = "1")]
    pub epoch: Mark,
    /// The end of the last page that has had changes since.
    #[prost(message, required, tag = "2")]
    pub delivered: Mark,
}

/// How far a net range has been delivered.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct NetProgress {
    #[prost(message, required, tag = "1")]
    pub(crate) end: Mark,
    #[prost(message, required, tag = "2")]
    pub(crate) reached: Mark,
}

impl Position {
    /// Whether this position is later than `other`.
    pub fn is_past(&self, other: &Position) -> bool {
        let progress = |p: &Position| (p.after, p.net.map(|net| (net.end, net.reached)));
        progress(self) > progress(other)
    }
}

impl Token for Position {
    const LETTER: char = 'P';
    const WHAT: &'static str = "the position of a page";
}

/// Checks that a token's `history` is this cluster's, which is `own`.
pub(crate) fn check_history(own: u64, history: u64) -> Result<()> {
    if history == own {
        return Ok(());
    }
    let message = "the position or snapshot comes from another cluster; check the endpoints, or \
                   load a new snapshot from this one";
    Err(Error::new(Reason::PositionDiverged, message))
}

/// Names a snapshot of tables.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SnapshotId {
    /// The id of the cluster history that the snapshot belongs to.
    #[prost(fixed64, tag = "1")]
    pub history: u64,
    /// The end of the commit that the snapshot shows.
    #[prost(message, required, tag = "2")]
    pub at: Mark,
    /// For a snapshot of the past, the end of the later commit at which it was taken.
    #[prost(message, optional, tag = "3")]
    pub taken: Option<Mark>,
}

impl SnapshotId {
    /// The end of the commit at which the nodes pinned their state for it.
    pub fn pin(&self) -> Mark {
        self.taken.unwrap_or(self.at)
    }
}

impl Token for SnapshotId {
    const LETTER: char = 'S';
    const WHAT: &'static str = "the id of a snapshot";
}

#[cfg(test)]
mod tests {
    use sillage_proto::Lsn;

    use super::*;

    #[test]
    fn a_changed_token_is_never_read_as_another() {
        let after = Mark::end_of(Lsn::new(42, 3));
        let position =
            Position { history: 7, instances: vec![3, 4], after, net: None, share: None };
        let token = position.to_token();
        assert_eq!(Position::from_token(&token), Ok(position));
        for at in 0..token.len() {
            assert!(Position::from_token(&token[..at]).is_err());
            let mut changed = token.clone();
            changed.replace_range(at..=at, if &token[at..=at] == "A" { "B" } else { "A" });
            assert!(Position::from_token(&changed).is_err());
        }
    }
}
