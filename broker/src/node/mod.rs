//! A running node, as the services see it.
//!
//! The replica, the machine and the log reader each have a thread, since each waits for the disk.
//! Work goes to them through queues that are bounded in bytes, and what they have reached comes
//! back through watches.

mod admin;
mod changes;
pub mod chores;
mod cleanup;
mod clock;
mod compare;
mod disk;
mod logins;
mod members;
mod pages;
mod raft_snapshots;
mod reads;
mod replica_thread;
mod threads;
mod throttle;
mod wakes;
mod writes;

use std::{
    sync::{Arc, LazyLock, atomic::AtomicBool},
    time::{Duration, Instant, SystemTime},
};

pub use changes::{Follow, Made};
pub use logins::{Caller, HOW_TO_USE_TLS};
pub use pages::Rows;
use parking_lot::Mutex;
pub use raft_snapshots::Purpose;
use replica_thread::ReplicaInput;
use sillage_capture::Changes;
use sillage_core::{
    Now,
    raft_snapshot::RaftSnapshotSource,
    replication::{Member, Message, NodeId, RaftStatus, Seat, Wal},
    state::{CleanupClock, Pins, View},
};
use sillage_log::time;
use sillage_memory::Memory;
use sillage_proto::{
    Error, Lsn, Reason, Result,
    v1::{NodeReport, ReplicaComparison},
};
use sillage_storage::fault::Fault;
use threads::MachineInput;
use tokio::sync::{Semaphore, mpsc, watch};
pub use writes::WriteStream;

use crate::{
    Failure,
    net::Tls,
    peer::{Peers, wire::Greeting},
};

/// How long a call waits for a leader, a lock or this node's progress, before it is told to retry.
const PATIENCE: Duration = Duration::from_secs(3);
/// What may wait for the replica, of messages from peers.
const INBOUND_BYTES: usize = 64 << 20;

/// Who a node is, and where.
#[derive(Clone)]
pub struct Profile {
    pub id: NodeId,
    pub name: String,
    pub api_address: String,
    pub peer_address: String,
}

impl Profile {
    /// Where callers can reach it. A node that listens on all addresses is known by its peers' name for it.
    fn public_address(&self) -> String {
        match (self.api_address.parse::<std::net::SocketAddr>(), self.peer_address.rsplit_once(':'))
        {
            (Ok(own), Some((host, _))) if own.ip().is_unspecified() => {
                format!("{host}:{}", own.port())
            }
            _ => self.api_address.clone(),
        }
    }

    pub fn as_member(&self, seat: Seat) -> Member {
        Member {
            id: self.id,
            name: self.name.clone(),
            address: self.peer_address.clone(),
            seat: seat.into(),
        }
    }
}

pub struct Node {
    pub profile: Profile,
    pub cluster: u64,
    pub peers: Peers,
    pub tls: Arc<Tls>,
    pub changes: Arc<Changes>,
    pub pins: Arc<Pins>,
    pub wal: Arc<Wal>,
    /// What statements, transactions, calls, pages and jobs draw on.
    pub memory: Memory,
    raft_snapshot_source: RaftSnapshotSource,

    progress: watch::Sender<RaftStatus>,
    /// Changes far more seldom than `progress`.
    pub leader: watch::Sender<Option<NodeId>>,
    view: watch::Sender<Arc<View>>,
    /// Changes with the catalog, which is far more seldom than `view`.
    pub catalog: watch::Sender<()>,
    frontier: watch::Sender<Lsn>,
    retiring: watch::Sender<bool>,
    /// The leader whose log starts after this node's ends.
    needs_raft_snapshot: watch::Sender<NodeId>,
    disks: disk::Disks,
    cleanup_clock: Mutex<CleanupClock>,
    comparison: Mutex<Option<ReplicaComparison>>,

    replica: crossbeam_channel::Sender<ReplicaInput>,
    machine: crossbeam_channel::Sender<MachineInput>,
    wake_reader: crossbeam_channel::Sender<()>,
    machine_nap: wakes::Nap,
    reader_nap: wakes::Nap,
    bells: wakes::Bells,
    pace: wakes::Pace,
    /// While this is being read, the machine waits a little for more requests.
    cork: parking_lot::RwLock<()>,
    inbound_room: Arc<Semaphore>,
    request_room: Arc<Semaphore>,
    /// Net ranges can take long to work out, so they get only some of the threads that read.
    net_readers: Arc<Semaphore>,
    /// What the sorts of a net range hold.
    sort_bytes: usize,
    page_makers: Arc<Semaphore>,
    /// For the transactions of calls that hold several.
    pub shared_writes: Semaphore,
    pub subscriptions: Arc<Semaphore>,
    pub sessions: Arc<Semaphore>,
    checked: logins::Checked,
    pub throttle: throttle::Throttle,
    /// Whether "admin" has yet to get the password that this node was started with.
    pub awaits_secret: AtomicBool,
    /// Whether it takes calls, and keeps up with a leader.
    pub is_ready: AtomicBool,
    /// Logs this node's own jobs in as "admin". It is random, and never stored.
    pub own_token: String,
    /// As [`Config::insecure`](crate::Config::insecure).
    pub insecure: bool,
    exports: Arc<Semaphore>,
    failures: mpsc::UnboundedSender<Failure>,
}

pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let wall = SystemTime::UNIX_EPOCH.elapsed().map_or(0, time::span);
    Now { wall, steady: time::span(START.elapsed()) }
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(Reason::Unavailable, message)
}

impl Node {
    /// Stops the process.
    pub fn fail(&self, failure: Failure) {
        let _ = self.failures.send(failure);
    }

    pub fn progress(&self) -> RaftStatus {
        self.progress.borrow().clone()
    }

    pub fn leads(&self) -> bool {
        *self.leader.borrow() == Some(self.profile.id)
    }

    /// The tables as this node has them.
    pub fn own_view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Where a peer is.
    pub fn address_of(&self, peer: NodeId) -> Option<String> {
        let heard = self.peers.heard_at.lock().get(&peer).cloned();
        heard.or_else(|| Some(self.progress.borrow().members.get(peer)?.address.clone()))
    }

    pub fn greeting(&self) -> Greeting {
        let (progress, now) = (self.progress(), now());
        let jump = self.cleanup_clock.lock().jump(now);
        Greeting {
            id: self.profile.id,
            name: self.profile.name.clone(),
            members: Some((*progress.members).clone()),
            history: self.changes.history(),
            founders: Vec::new(),
            level: sillage_log::LEVEL,
            leads: progress.leader == Some(self.profile.id),
            has_leader: progress.leader.is_some(),
            report: Some(NodeReport {
                address: self.profile.public_address(),
                version: env!("CARGO_PKG_VERSION").into(),
                applied_lsn: self.view.borrow().lsn.to_string(),
                captured_lsn: self.changes.frontier().to_string(),
                log_bytes: self.wal.bytes_from(0),
                disk_full: self.disks.own_is_full(),
                certificate_expire_time: self.tls.current().expires.map(Into::into),
                time: Some(time::to_timestamp(now.wall)),
                believed_time: (jump != 0).then(|| time::to_timestamp(now.wall - jump)),
            }),
            clock: Some(self.cleanup_clock.lock().read(now)),
            comparison: self.comparison.lock().clone(),
        }
    }

    /// Hands a peer's message to the replica, once there is room for it.
    pub async fn deliver(&self, from: NodeId, message: Message) {
        let weight = message.weight().min(INBOUND_BYTES) as u32;
        if let Ok(room) = self.inbound_room.clone().acquire_many_owned(weight).await {
            let _ = self.replica.send(ReplicaInput::Message(from, message, room));
        }
    }

    /// Runs a read of the disk off the threads that serve calls. Damage stops the node.
    async fn read_disk<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let result = tokio::task::spawn_blocking(read).await;
        self.vet(result.map_err(|error| Error::new(Reason::Internal, error.to_string()))?)
    }

    fn vet<T>(&self, result: Result<T, Fault>) -> Result<T> {
        result.map_err(|fault| self.report(fault))
    }

    /// What a caller is told of a fault.
    pub fn report(&self, fault: Fault) -> Error {
        match fault {
            Fault::Storage(damage @ sillage_storage::Error::Damaged { .. }) => {
                let error = unavailable(damage.to_string());
                self.fail(damage.into());
                error
            }
            fault => fault.into(),
        }
    }

    /// Ends once the node takes no more calls.
    pub async fn retired(&self) {
        let _ = self.retiring.subscribe().wait_for(|&retiring| retiring).await;
    }
}
