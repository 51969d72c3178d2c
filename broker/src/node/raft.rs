//! The node's side of Raft: who it is, who leads, and the way to its replica and its peers.
//!
//! The replica runs on its own thread. It takes [`ReplicaInput`]s from a queue, and publishes its
//! status through the watches here.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use sillage_core::replication::{
    Member, Message, NodeId, Proposal, RaftStatus, Replica, Seat, Wal,
};
use sillage_log::Index;
use sillage_proto::{Error, Result};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};

use super::{PATIENCE, unavailable};
use crate::{
    net::Tls,
    peer::{Peers, wire::Ask},
};

/// This node's place in the Raft group, as the replica's thread last reported it.
pub struct Raft {
    pub profile: Profile,
    pub cluster: u64,
    pub peers: Peers,
    pub wal: Arc<Wal>,
    pub(super) status: watch::Sender<RaftStatus>,
    /// Changes far more seldom than `status`.
    pub leader: watch::Sender<Option<NodeId>>,
    /// Becomes true when the node takes no more calls.
    pub(super) retiring: watch::Sender<bool>,
    /// Is sent the leader whose log starts after this node's ends.
    pub(super) needs_snapshot: watch::Sender<NodeId>,
    pub(super) needs: LogNeeds,
    pub(super) replica: crossbeam_channel::Sender<ReplicaInput>,
    inbound_room: Arc<Semaphore>,
}

impl Raft {
    pub fn new(
        profile: Profile,
        tls: Arc<Tls>,
        replica: &Replica<Barrier>,
        inputs: crossbeam_channel::Sender<ReplicaInput>,
    ) -> Raft {
        Raft {
            profile,
            cluster: replica.status().members.cluster,
            peers: Peers::new(tls),
            wal: replica.wal().clone(),
            status: watch::Sender::new(replica.status().clone()),
            leader: Default::default(),
            retiring: Default::default(),
            needs_snapshot: Default::default(),
            needs: Default::default(),
            replica: inputs,
            inbound_room: Arc::new(Semaphore::new(INBOUND_BYTES)),
        }
    }

    /// Ends once this node has gone without a leader for too long to be worth waiting on.
    pub async fn cut_off(&self) {
        let mut leader = self.leader.subscribe();
        loop {
            let _ = leader.wait_for(Option::is_none).await;
            if timeout(PATIENCE, leader.wait_for(Option::is_some)).await.is_err() {
                return;
            }
        }
    }

    /// Asks the leader how far the log is committed (ReadIndex).
    pub async fn barrier(&self) -> Result<Index> {
        let (caller, index) = oneshot::channel();
        let _ = self.replica.send(ReplicaInput::Barrier(caller));
        index.await.ok().flatten().ok_or_else(no_leader)
    }

    /// Has the replica's thread do something.
    pub async fn on_replica<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Replica<Barrier>) -> T + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        let call: Call = Box::new(|replica| drop(done.send(call(replica))));
        let _ = self.replica.send(ReplicaInput::Call(call));
        result.await.map_err(|_| unavailable("the node is stopping; try another"))
    }

    /// The leader, once there is one.
    pub async fn find_leader(&self, deadline: Instant) -> Result<NodeId> {
        if let Some(leader) = *self.leader.borrow() {
            return Ok(leader);
        }
        let mut leader = self.leader.subscribe();
        let found = timeout_at(deadline, leader.wait_for(Option::is_some)).await;
        found.ok().and_then(|leader| *leader.ok()?).ok_or_else(no_leader)
    }

    /// Ends when `leader` is the leader no more.
    pub async fn leader_lost(&self, leader: NodeId) {
        let _ = self.leader.subscribe().wait_for(|now| *now != Some(leader)).await;
    }

    pub async fn call_peer(&self, peer: NodeId, ask: Ask) -> Result<Bytes> {
        let address = self.address_of(peer).ok_or_else(no_leader)?;
        self.peers.call(&address, self.cluster, peer, ask).await
    }

    pub fn status(&self) -> RaftStatus {
        self.status.borrow().clone()
    }

    pub fn leads(&self) -> bool {
        *self.leader.borrow() == Some(self.profile.id)
    }

    /// Where a peer is.
    pub fn address_of(&self, peer: NodeId) -> Option<String> {
        let heard = self.peers.heard_at.lock().get(&peer).cloned();
        heard.or_else(|| Some(self.status.borrow().members.get(peer)?.address.clone()))
    }

    /// Hands a peer's message to the replica, once there is room for it.
    pub async fn deliver(&self, from: NodeId, message: Message) {
        let weight = message.weight().min(INBOUND_BYTES) as u32;
        if let Ok(room) = self.inbound_room.clone().acquire_many_owned(weight).await {
            let _ = self.replica.send(ReplicaInput::Message(from, message, room));
        }
    }

    /// Ends once the node takes no more calls.
    pub async fn retired(&self) {
        let _ = self.retiring.subscribe().wait_for(|&retiring| retiring).await;
    }
}

pub fn no_leader() -> Error {
    unavailable(
        "this node can reach no leader; check that most nodes are running, or try another node",
    )
}

/// A caller that waits for a ReadIndex.
pub type Barrier = oneshot::Sender<Option<Index>>;

/// Work for the replica's thread that is too rare to have an input of its own.
pub type Call = Box<dyn FnOnce(&mut Replica<Barrier>) + Send>;

pub enum ReplicaInput {
    Message(NodeId, Message, OwnedSemaphorePermit),
    Propose(Proposal),
    Barrier(Barrier),
    Call(Call),
    Stop,
}

/// What may wait for the replica, of messages from peers.
const INBOUND_BYTES: usize = 64 << 20;

/// Who a node is, and where.
#[derive(Clone)]
pub struct Profile {
    pub id: NodeId,
    pub name: String,
    pub api_address: String,
    pub peer_address: String,
    /// Empty if it has no Kafka port.
    pub kafka_address: String,
}

impl Profile {
    /// Where callers can reach it. A node that listens on all addresses is known by its peers' name for it.
    pub fn public_address(&self) -> String {
        match (self.api_address.parse::<std::net::SocketAddr>(), self.peer_address.rsplit_once(':'))
        {
            (Ok(own), Some((host, _))) if own.ip().is_unspecified() => {
                format!("{host}:{}", own.port())
            }
            _ => self.api_address.clone(),
        }
    }

    pub fn as_member(&self, seat: Seat) -> Member {
        let (name, address) = (self.name.clone(), self.peer_address.clone());
        Member { id: self.id, name, address, seat: seat.into() }
    }
}

/// The oldest entries that the machine and the log reader would need after a crash.
#[derive(Default)]
pub struct LogNeeds {
    pub machine: AtomicU64,
    pub reader: AtomicU64,
}

impl LogNeeds {
    pub fn least(&self) -> Index {
        self.machine.load(Ordering::Acquire).min(self.reader.load(Ordering::Acquire))
    }
}
