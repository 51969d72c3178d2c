//! Who is short of disk. Each Raft message says so of its sender. A voter cannot go on without
//! taking every entry, so while one that is up is short, the leader writes no rows.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sillage_core::replication::NodeId;

use super::{Node, threads::MachineInput};
use crate::reserve::Reserve;

/// How long a peer that has fallen silent still counts as short. It may just be recovering.
const MEMORY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Disks {
    own: AtomicBool,
    /// When each peer last said that it is short.
    peers: Mutex<BTreeMap<NodeId, Instant>>,
    /// What the machine was last told.
    told: Mutex<Option<String>>,
}

impl Disks {
    pub fn own_is_full(&self) -> bool {
        self.own.load(Ordering::Relaxed)
    }
}

impl Node {
    pub fn note_disk(&self, peer: NodeId, is_full: bool) {
        let mut peers = self.disks.peers.lock();
        if is_full {
            peers.insert(peer, Instant::now())
        } else {
            peers.remove(&peer)
        };
    }

    pub(super) async fn watch_disks(&self, reserve: &Arc<Reserve>) {
        let reserve = reserve.clone();
        match self.read_disk(move || Ok(reserve.check()?)).await {
            Ok(is_full) => self.set_own_disk(is_full),
            Err(error) => tracing::warn!("cannot tell how much disk is free: {error}"),
        }
    }

    /// Says whether this node is short of disk, and tells the machine of any voter that is.
    pub fn set_own_disk(&self, is_full: bool) {
        match (self.disks.own.swap(is_full, Ordering::Relaxed), is_full) {
            (false, true) => {
                self.changes.allow_spilling(false);
                tracing::warn!("short of disk: rows are refused until twice --disk-reserve is free")
            }
            (true, false) => {
                self.changes.allow_spilling(true);
                tracing::info!("there is enough disk again");
            }
            _ => {}
        }
        let (members, mut peers) = (self.progress().members, self.disks.peers.lock());
        peers.retain(|_, said| said.elapsed() < MEMORY);
        let short = members
            .voters()
            .find(|&id| if id == self.profile.id { is_full } else { peers.contains_key(&id) });
        let short = short.and_then(|id| Some(members.get(id)?.name.clone()));
        if std::mem::replace(&mut *self.disks.told.lock(), short.clone()) != short {
            let _ = self.machine.send(MachineInput::DiskFull(short));
        }
    }
}
