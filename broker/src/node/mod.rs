//! A running node, as the services see it.
//!
//! The core's replica, machine and log reader each run on a thread of their own ([`threads`]),
//! since each waits for the disk. Work goes to them through queues that are bounded in bytes, and
//! their progress comes back through watches. [`Node`] only holds the parts that stand in front of
//! those threads. Each part has its own state, and uses only the parts before it:
//!
//! - `raft`: who leads, and the way to the replica and to the peers.
//! - `reads`: the tables and change tables, and waiting until they are up to date.
//! - `pages`, `writes`, `logins` and `membership`.
//!
//! Work that needs several parts, such as [`cleanup`] or a backup, is a plain function of the node.

pub mod admin;
pub mod changes;
pub mod chores;
pub mod cleanup;
mod clock;
pub mod compare;
pub mod disk;
mod logins;
mod membership;
mod pages;
mod raft;
pub mod raft_snapshots;
mod reads;
mod replica_thread;
pub mod snapshots;
pub mod threads;
mod throttle;
pub mod topics;
mod wakes;
mod writes;

use std::{
    sync::{Arc, LazyLock, atomic::AtomicBool},
    time::{Duration, Instant, SystemTime},
};

pub use changes::{Follow, LeasedPage};
pub use logins::{Caller, HOW_TO_USE_TLS};
pub use pages::Rows;
pub use raft::Profile;
pub use raft_snapshots::Purpose;
use sillage_core::{Now, raft_snapshot::RaftSnapshotSource};
use sillage_log::time;
use sillage_memory::Memory;
use sillage_proto::{Error, Reason};
use tokio::sync::{Semaphore, mpsc};
pub use writes::WriteStream;

use crate::{Failure, net::Tls};

/// How long a call waits for a leader, a lock or this node's progress, before it is told to retry.
const PATIENCE: Duration = Duration::from_secs(3);

/// Takes the failure that stops the process.
type Failures = mpsc::UnboundedSender<Failure>;

/// The parts of a running node.
pub struct Node {
    pub raft: Arc<raft::Raft>,
    pub reads: Arc<reads::Reads>,
    pub pages: pages::Pages,
    pub writes: writes::Writes,
    pub logins: logins::Logins,
    pub membership: membership::Membership,
    pub tls: Arc<Tls>,
    /// The budget that statements, transactions, calls, pages and jobs draw on.
    pub memory: Memory,
    /// A permit for each subscription that may be open.
    pub subscriptions: Arc<Semaphore>,
    /// A permit for each SQL session that may be open.
    pub sessions: Arc<Semaphore>,
    /// Whether the node takes calls, and keeps up with a leader.
    pub is_ready: AtomicBool,
    raft_snapshot_source: RaftSnapshotSource,
    /// A permit for each Raft snapshot or backup that may be sent at once.
    exports: Arc<Semaphore>,
    failures: Failures,
}

impl Node {
    /// Stops the process.
    pub fn fail(&self, failure: Failure) {
        let _ = self.failures.send(failure);
    }
}

pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let wall = SystemTime::UNIX_EPOCH.elapsed().map_or(0, time::span);
    Now { wall, steady: time::span(START.elapsed()) }
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(Reason::Unavailable, message)
}
