//! The thread that runs the Raft replica.
//!
//! All the input that arrives during one fsync is handled before the next, which is what makes
//! commits share an fsync (group commit).

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::Receiver;
use sillage_core::replication::{Member, Message, NodeId, RaftStatus, Replica, ReplicaOutput};
use sillage_log::Index;
use sillage_storage::Result;
use tokio::runtime::Handle;

use super::{
    Node,
    raft::{Barrier, Raft, ReplicaInput},
    writes::MachineInput,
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

pub struct ReplicaThread {
    node: Arc<Node>,
    runtime: Handle,
    links: BTreeMap<NodeId, Link>,
    /// The peers to which messages were lost in this round.
    lost: Vec<NodeId>,
    tick: Duration,
}

impl ReplicaThread {
    pub fn new(node: Arc<Node>, tick: Duration) -> ReplicaThread {
        let runtime = Handle::current();
        ReplicaThread { node, runtime, links: BTreeMap::new(), lost: Vec::new(), tick }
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
                    ReplicaInput::Call(call) => call(&mut replica),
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
                replica.trim(self.node.raft.needs.least())?;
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
            let Raft { cluster, profile, .. } = &*self.node.raft;
            let opening = Opening {
                cluster: *cluster,
                to,
                from: profile.id,
                from_address: profile.peer_address.clone(),
                level: sillage_log::LEVEL,
            };
            let address = self.node.raft.address_of(to)?;
            let link = Link::open(&self.runtime, address, self.node.tls.clone(), opening);
            self.lost.extend(self.links.insert(to, link).map(|_| to));
        }
        self.links.get(&to)
    }
}

impl ReplicaOutput<Barrier> for ReplicaThread {
    fn send(&mut self, to: NodeId, message: Message) {
        let disk_full = self.node.membership.disks.own_is_full();
        if !self.link(to).is_some_and(|link| link.send(message, disk_full)) {
            self.lost.push(to);
        }
    }

    fn status(&mut self, status: &RaftStatus) {
        let before = self.node.raft.status.send_replace(status.clone());
        let _ = self.node.writes.machine.send(MachineInput::RaftStatus(status.clone()));
        let _ = self.node.reads.wake_reader.try_send(());
        if before.leader != status.leader {
            self.node.raft.leader.send_replace(status.leader);
            match status.leader.and_then(|id| status.members.get(id)) {
                Some(leader) => {
                    METERS.elections.inc();
                    tracing::info!(term = status.term, "the leader is {}", leader.name)
                }
                None => tracing::info!(term = status.term, "no leader is known"),
            }
        }
        if before.members.index != status.members.index {
            self.links.retain(|id, _| status.members.get(*id).is_some());
            self.node.raft.peers.heard_at.lock().retain(|id, _| {
                before.members.get(*id).is_none() || status.members.get(*id).is_some()
            });
            let describe = |member: &Member| format!("{} ({:?})", member.name, member.seat());
            let names: Vec<_> = status.members.list.iter().map(describe).collect();
            tracing::info!("the members are {}", names.join(", "));
        }
    }

    fn barrier(&mut self, caller: Barrier, index: Option<Index>) {
        let _ = caller.send(index);
    }

    fn needs_raft_snapshot(&mut self, leader: NodeId) {
        self.node.raft.needs_snapshot.send_replace(leader);
    }
}
