//! The rules by which a leader changes the members.
//!
//! Members change one at a time. A new member starts as a learner, and votes only once it has
//! caught up, so adding it never costs the majority. A removal is refused unless a majority of the
//! remaining voters is running.

use prost::{Message, Oneof};
use sillage_proto::{Error, Reason, Result, excerpt, limits};

use super::{Member, Members, NodeId, Seat};

/// Asks for a change of the members.
#[derive(Clone, PartialEq, Message)]
pub struct MemberChange {
    /// What to change.
    #[prost(oneof = "MemberEdit", tags = "1, 2")]
    pub edit: Option<MemberEdit>,
}

/// A change of the members.
#[derive(Clone, PartialEq, Oneof)]
pub enum MemberEdit {
    /// Adds a node, or records the new address of a member. A member that has the same name and is
    /// down is removed first.
    #[prost(message, tag = "1")]
    Add(Member),
    /// Removes the node with this id.
    #[prost(fixed64, tag = "2")]
    Remove(NodeId),
}

impl Members {
    /// The next list on the way to `edit`, or `None` if the edit is complete. `is_up` says whether
    /// a member has been heard from lately.
    pub(super) fn next_for(
        &self,
        edit: &MemberEdit,
        is_up: impl Fn(NodeId) -> bool,
    ) -> Result<Option<Members>> {
        let new = match edit {
            MemberEdit::Remove(id) => {
                return self.get(*id).map(|old| self.without(old, is_up)).transpose();
            }
            MemberEdit::Add(new) => new,
        };
        if let Some(known) = self.get(new.id) {
            let moved = Member { address: new.address.clone(), ..known.clone() };
            return Ok((moved != *known).then(|| self.with(moved)));
        }
        if let Some(old) = self.named(&new.name) {
            if is_up(old.id) {
                let message = format!(
                    "the cluster has a running member named {}, at {}; give this node another --name",
                    excerpt(&old.name),
                    old.address
                );
                return Err(Error::new(Reason::AlreadyExists, message));
            }
            return self.without(old, is_up).map(Some);
        }
        if self.list.len() >= limits::MEMBERS {
            let message = "a cluster has up to 32 members; remove one first";
            return Err(Error::limit(limits::MEMBERS, message));
        }
        let seat = if new.seat() == Seat::Replica { Seat::Replica } else { Seat::Learner };
        Ok(Some(self.with(Member { seat: seat.into(), ..new.clone() })))
    }

    pub(super) fn with(&self, member: Member) -> Members {
        let mut next = self.clone();
        next.list.retain(|other| other.id != member.id);
        next.list.push(member);
        next.list.sort_by(|a, b| a.name.cmp(&b.name));
        next
    }

    fn without(&self, old: &Member, is_up: impl Fn(NodeId) -> bool) -> Result<Members> {
        let mut next = self.clone();
        next.list.retain(|other| other.id != old.id);
        if next.voters().filter(|&id| is_up(id)).count() <= next.voters().count() / 2 {
            let message = format!(
                "without {} no majority of the voters would be running; first add a member, or start \
                 or remove those that are down",
                excerpt(&old.name)
            );
            return Err(Error::new(Reason::InUse, message));
        }
        Ok(next)
    }
}
