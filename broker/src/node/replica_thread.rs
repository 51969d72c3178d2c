//! The thread of the replica. All that arrives during one sync is handled before the next, which
//! is what groups commits.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::Receiver;
use sillage_core::replication::{Message, NodeId, Proposal, RaftStatus, Replica, ReplicaOutput};
use sillage_log::Index;
use sillage_storage::Result;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, oneshot},
};

use super::{
    Node,
    threads::{MachineInput, Needs},
};
use crate::{
    meters::METERS,
    peer::{Link, wire::Opening},
};

/// How much is taken between syncs, so that no heartbeat waits long behind one.
const BATCH_BYTES: usize = 4 << 20;
/// How long the news of a commit waits for an entry to carry it to the followers.
const NEWS_WAIT: Duration = Duration::from_millis(1);
const TRIM_EVERY: Duration = Duration::from_millis(500);

pub type Barrier = oneshot::Sender<Option<Index>>;
pub type Errand = Box<dyn FnOnce(&mut Replica<Barrier>) + Send>;

pub enum ReplicaInput {
    Message(NodeId, Message, OwnedSemaphorePermit),
    Propose(Proposal),
    Barrier(Barrier),
    Errand(Errand),
    Stop,
}

pub struct ReplicaThread {
    node: Arc<Node>,
    runtime: Handle,
    links: BTreeMap<NodeId, Link>,
    /// The peers to which messages were lost in this round.
    lost: Vec<NodeId>,
    needs: Arc<Needs>,
    tick: Duration,
}

impl ReplicaThread {
    pub fn new(node: Arc<Node>, needs: Arc<Needs>, tick: Duration) -> ReplicaThread {
        ReplicaThread {
            node,
            runtime: Handle::current(),
            links: BTreeMap::new(),
            lost: Vec::new(),
            needs,
            tick,
        }
    }

    pub fn run(
        mut self,
        mut replica: Replica<Barrier>,
        inputs: &Receiver<ReplicaInput>,
    ) -> Result<()> {
        let (mut next_tick, mut next_trim) = (Instant::now(), Instant::now());
        let mut news_due = None;
        loop {
            let due = news_due.map_or(next_tick, |news: Instant| news.min(next_tick));
            let (mut input, mut bytes) = (inputs.recv_deadline(due).ok(), 0);
            while let Some(taken) = input {
                bytes += 256;
                match taken {
                    ReplicaInput::Message(from, message, _room) => {
                        bytes += message.weight();
                        replica.receive(from, message)?;
                    }
                    ReplicaInput::Propose(proposal) => {
                        bytes += proposal.data.len();
                        replica.propose(proposal);
                    }
                    ReplicaInput::Barrier(caller) => replica.barrier(caller),
                    ReplicaInput::Errand(errand) => errand(&mut replica),
                    ReplicaInput::Stop => return Ok(()),
                }
                input = (bytes < BATCH_BYTES).then(|| inputs.try_recv().ok()).flatten();
            }
            // Ticks that were missed are not made up: a node that stalled must first hear its peers.
            let now = Instant::now();
            if now >= next_tick {
                replica.tick()?;
                next_tick = now + self.tick;
            }
            if now >= next_trim {
                replica.trim(self.needs.least())?;
                next_trim = now + TRIM_EVERY;
            }
            if news_due.take_if(|due| now >= *due || !replica.has_news()).is_some()
                && replica.has_news()
            {
                replica.announce();
            }
            self.lost.drain(..).for_each(|peer| replica.lost_contact(peer));
            replica.flush(&mut self)?;
            news_due = news_due.or_else(|| replica.has_news().then(|| Instant::now() + NEWS_WAIT));
        }
    }

    fn link(&mut self, to: NodeId) -> Option<&Link> {
        if self.links.get(&to).is_none_or(Link::is_over) {
            let Node { cluster, profile, .. } = &*self.node;
            let opening = Opening {
                cluster: *cluster,
                to,
                from: profile.id,
                from_address: profile.peer_address.clone(),
                level: sillage_log::LEVEL,
            };
            let link = Link::open(
                &self.runtime,
                self.node.address_of(to)?,
                self.node.tls.clone(),
                opening,
            );
            self.lost.extend(self.links.insert(to, link).map(|_| to));
        }
        self.links.get(&to)
    }
}

impl ReplicaOutput<Barrier> for ReplicaThread {
    fn send(&mut self, to: NodeId, message: Message) {
        let disk_full = self.node.disks.own_is_full();
        if !self.link(to).is_some_and(|link| link.send(message, disk_full)) {
            self.lost.push(to);
        }
    }

    fn progress(&mut self, progress: &RaftStatus) {
        let before = self.node.progress.send_replace(progress.clone());
        let _ = self.node.machine.send(MachineInput::RaftStatus(progress.clone()));
        let _ = self.node.wake_reader.try_send(());
        if before.leader != progress.leader {
            self.node.leader.send_replace(progress.leader);
            match progress.leader.and_then(|id| progress.members.get(id)) {
                Some(leader) => {
                    METERS.elections.inc();
                    tracing::info!(term = progress.term, "the leader is {}", leader.name)
                }
                None => tracing::info!(term = progress.term, "no leader is known"),
            }
        }
        if before.members.index != progress.members.index {
            self.links.retain(|id, _| progress.members.get(*id).is_some());
            self.node.peers.heard_at.lock().retain(|id, _| {
                before.members.get(*id).is_none() || progress.members.get(*id).is_some()
            });
            let names: Vec<_> = progress
                .members
                .list
                .iter()
                .map(|member| format!("{} ({:?})", member.name, member.seat()))
                .collect();
            tracing::info!("the members are {}", names.join(", "));
        }
    }

    fn barrier(&mut self, caller: Barrier, index: Option<Index>) {
        let _ = caller.send(index);
    }

    fn needs_raft_snapshot(&mut self, leader: NodeId) {
        self.node.needs_raft_snapshot.send_replace(leader);
    }
}
