//! Changes of the members and of the leader, and what the members say of themselves.

use std::time::Duration;

use futures_util::future::join_all;
use sillage_core::replication::{Member, MemberChange, MemberEdit, NodeId, Replica, Seat};
use sillage_proto::{Error, Reason, Result, excerpt};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    Node, PATIENCE,
    replica_thread::{Barrier, ReplicaInput},
    unavailable,
};
use crate::{
    config,
    peer::wire::{Ask, Greeting},
};

const POLL: Duration = Duration::from_millis(20);
/// How long a leader that is stopping waits for another to take over.
const HAND_OVER: Duration = Duration::from_secs(2);

impl Node {
    /// Has the replica's thread do something.
    async fn on_replica<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Replica<Barrier>) -> T + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        let _ = self
            .replica
            .send(ReplicaInput::Errand(Box::new(|replica| drop(done.send(errand(replica))))));
        result.await.map_err(|_| unavailable("the node is stopping; try another"))
    }

    /// Returns once the leader has made the change.
    pub async fn change_members(&self, change: MemberChange) -> Result<()> {
        let edit = change
            .edit
            .clone()
            .ok_or_else(|| Error::invalid("no change of the members is named"))?;
        let deadline = Instant::now() + 2 * PATIENCE;
        while Instant::now() < deadline {
            let (leader, step) = (self.find_leader(deadline).await?, edit.clone());
            let made = match leader == self.profile.id {
                true => self.on_replica(move |replica| replica.change_members(&step)).await?,
                false => {
                    self.call_peer(leader, Ask::ChangeMembers(change.clone())).await.map(|_| true)
                }
            };
            match made {
                Ok(true) => return Ok(()),
                Err(error)
                    if error.reason == Reason::AlreadyExists && self.has_just_gone(&edit).await =>
                {
                    sleep(POLL).await
                }
                Err(error) if !error.is_retryable() => return Err(error),
                _ => sleep(POLL).await,
            }
        }
        Err(unavailable("the change of the members has not committed yet; try again"))
    }

    /// Whether the member whose name `edit` takes answers no more. The leader counts it as running
    /// for a little longer, and its successor can be quicker than that.
    async fn has_just_gone(&self, edit: &MemberEdit) -> bool {
        let MemberEdit::Add(new) = edit else { return false };
        let Ok(old) = self.member(&new.name) else { return true };
        let address = self.address_of(old.id).unwrap_or(old.address);
        !self.peers.hello(&address).await.is_ok_and(|greeting| greeting.id == old.id)
    }

    pub fn member(&self, name: &str) -> Result<Member> {
        self.progress().members.named(name).cloned().ok_or_else(|| {
            Error::new(
                Reason::UnknownMember,
                format!("the cluster has no member {}; list the members", excerpt(name)),
            )
        })
    }

    /// Adds the node that waits at `address`, and gives its name.
    pub async fn add_member(&self, address: String, seat: Seat) -> Result<String> {
        config::check_address(&address).map_err(Error::invalid)?;
        let silent = |_| {
            Error::invalid(format!(
                "no node answers at {address}; start one with --standby, and give its peer address"
            ))
        };
        let Greeting { id, name, members, .. } =
            self.peers.hello(&address).await.map_err(silent)?;
        config::check_name(&name).map_err(Error::invalid)?;
        self.latest_view().await?;
        // A node with data would take its own log for this cluster's.
        if members.is_some_and(|theirs| {
            theirs.cluster != self.cluster || self.progress().members.get(id).is_none()
        }) {
            let message = format!(
                "the node at {address} has the data of another cluster, or was removed; start it on an empty folder with --standby"
            );
            return Err(Error::new(Reason::InUse, message));
        }
        let member = Member { id, name: name.clone(), address, seat: seat.into() };
        self.change_members(MemberChange { edit: Some(MemberEdit::Add(member)) })
            .await
            .map(|()| name)
    }

    pub async fn hand_over_here(&self, to: Option<NodeId>) -> Result<()> {
        if self.on_replica(move |replica| replica.hand_over(to)).await? {
            return Ok(());
        }
        Err(match self.leads() {
            true => Error::new(
                Reason::InUse,
                "no such voter is running to take over; see the members, and name another",
            ),
            false => unavailable("the leader has just changed; try again"),
        })
    }

    /// Returns once `to` leads or, with none named, another than now. It gives the leader.
    pub async fn transfer_leadership(&self, to: Option<NodeId>) -> Result<NodeId> {
        let deadline = Instant::now() + 2 * PATIENCE;
        let first = self.find_leader(deadline).await?;
        while Instant::now() < deadline {
            let leader = self.find_leader(deadline).await?;
            if to.map_or(leader != first, |to| leader == to) {
                return Ok(leader);
            }
            let asked = match leader == self.profile.id {
                true => self.hand_over_here(to).await,
                false => self.call_peer(leader, Ask::HandOver(to.unwrap_or(0))).await.map(drop),
            };
            asked.or_else(|error| if error.is_retryable() { Ok(()) } else { Err(error) })?;
            let _ = timeout(PATIENCE / 3, self.leader_lost(leader)).await;
        }
        Err(unavailable("the lead has not passed, as the voter has not caught up; try again"))
    }

    /// Hands the lead to a peer, if this node has it, and then ends the calls that wait.
    pub async fn retire(&self) {
        let another_leads =
            |leader: &Option<NodeId>| leader.is_some_and(|leader| leader != self.profile.id);
        if self.on_replica(|replica| replica.hand_over(None)).await == Ok(true) {
            let _ = timeout(HAND_OVER, self.leader.subscribe().wait_for(another_leads)).await;
        }
        self.retiring.send_replace(true);
    }

    /// Each member, with its greeting if it answers.
    pub async fn survey(&self) -> Vec<(Member, Option<Greeting>)> {
        let greet = async |member: Member| {
            if member.id == self.profile.id {
                // After a move or a restore the list is stale for a moment, and joiners go by this.
                let address = self.profile.peer_address.clone();
                return (Member { address, ..member }, Some(self.greeting()));
            }
            let greeting = self.peers.hello(&self.address_of(member.id).unwrap_or_default()).await;
            let greeting = greeting.ok().filter(|greeting| greeting.id == member.id);
            (member, greeting)
        };
        join_all(self.progress().members.list.iter().cloned().map(greet)).await
    }
}
