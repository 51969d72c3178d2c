//! Checks the part of the stream between the slot's confirmed LSN and the stored position.
//!
//! The slot is behind after a crash on either side, and also after the server's files were restored
//! from a copy. The transactions that it sends again are discarded, but the last of them must be
//! the commit that was stored as the last. Otherwise the WAL belongs to another history of the
//! server.

use sillage_proto::Result;

use super::Follower;
use crate::source::{
    error::needs_recopy,
    replication::{
        Event,
        pgoutput::{Begin, Message},
    },
    stored::{WalLsn, show},
};

impl Follower {
    /// Reads up to the position. Returns the `Begin` of the first new transaction, if that message
    /// is what ended the replay.
    pub(super) async fn replay(&mut self, confirmed: WalLsn) -> Result<Option<Begin>> {
        let (position, mut last, mut is_open) = (self.source.position, None, false);
        if confirmed == position {
            return Ok(None);
        }
        let first = loop {
            match self.stream.next().await? {
                Event::Keepalive(lsn) if lsn >= position && !is_open => break None,
                Event::Message(Message::Begin(begin)) if begin.commit.start >= position => {
                    break Some(begin);
                }
                Event::Message(Message::Begin(begin)) => {
                    (last, is_open) = (Some(begin.commit), true)
                }
                Event::Message(Message::Commit(_)) => is_open = false,
                Event::Message(Message::Relation(relation)) => {
                    drop(self.described.insert(relation.oid, relation))
                }
                _ => {}
            }
        };
        if last != self.source.last.filter(|stored| stored.start >= confirmed) {
            return Err(needs_recopy(format!(
                "PostgreSQL's WAL before {} has other commits than were mirrored, as after a \
                 restore",
                show(position)
            )));
        }
        Ok(first)
    }
}
