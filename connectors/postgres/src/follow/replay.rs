//! The stream between the slot's place and the position. The slot lags after a crash on either
//! side, and also when the server's files have been put back from a copy. What it sends again is
//! dropped, but must end with the commit that was stored as the last. Otherwise the WAL is of
//! another history.

use sillage_proto::Result;

use super::Follower;
use crate::{
    error::needs_recopy,
    replication::{
        Event,
        pgoutput::{Begin, Message},
    },
    stored::{Wal, show},
};

impl Follower {
    /// Gives the first new transaction, if it was that which showed the replay to be over.
    pub(super) async fn replay(&mut self, confirmed: Wal) -> Result<Option<Begin>> {
        let (position, mut last, mut is_open) = (self.source.position, None, false);
        if confirmed == position {
            return Ok(None);
        }
        let first = loop {
            match self.feed.next().await? {
                Event::Passed(place) if place >= position && !is_open => break None,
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
