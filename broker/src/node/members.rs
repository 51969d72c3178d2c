//! Changes of the members and of the leader, and what the members say of themselves.

use std::time::Duration;

use futures_util::future::join_all;
use sillage_core::replication::{Member, MemberChange, Replica};
use sillage_proto::{Error, Result};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    Node, PATIENCE,
    replica_thread::{Barrier, ReplicaInput},
    unavailable,
};
use crate::peer::wire::{Ask, Greeting};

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
            let (leader, edit) = (self.find_leader(deadline).await?, edit.clone());
            let made = match leader == self.profile.id {
                true => self.on_replica(move |replica| replica.change_members(&edit)).await?,
                false => {
                    self.call_peer(leader, Ask::ChangeMembers(change.clone())).await.map(|_| true)
                }
            };
            match made {
                Ok(true) => return Ok(()),
                Err(error) if !error.is_retryable() => return Err(error),
                _ => sleep(POLL).await,
            }
        }
        Err(unavailable("the change of the members has not committed yet; try again"))
    }

    /// Hands the lead to a peer, if this node has it, and then ends the calls that wait.
    pub async fn retire(&self) {
        let another_leads =
            |leader: &Option<u64>| leader.is_some_and(|leader| leader != self.profile.id);
        if self.on_replica(|replica| replica.hand_over(None)).await == Ok(true) {
            let _ = timeout(HAND_OVER, self.leader.subscribe().wait_for(another_leads)).await;
        }
        self.retiring.send_replace(true);
    }

    /// Each member, with its greeting if it answers.
    pub async fn survey(&self) -> Vec<(Member, Option<Greeting>)> {
        let greet = async |member: Member| {
            if member.id == self.profile.id {
                return (member, Some(self.greeting()));
            }
            let greeting = self.peers.hello(&self.address_of(member.id).unwrap_or_default()).await;
            let greeting = greeting.ok().filter(|greeting| greeting.id == member.id);
            (member, greeting)
        };
        join_all(self.progress().members.list.iter().cloned().map(greet)).await
    }
}
