//! Tracks which members are short of disk.
//!
//! Every Raft message says whether its sender is short. A voter must store every entry, so while a
//! running voter is short, the leader refuses writes of rows, and accepts only what frees space or
//! changes definitions.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use sillage_core::replication::NodeId;

use super::{Node, writes::MachineInput};
use crate::reserve::Reserve;

/// How long a peer that has fallen silent still counts as short. It may just be recovering.
const MEMORY: Duration = Duration::from_secs(3);

pub fn note(node: &Node, peer: NodeId, is_full: bool) {
    let mut peers = node.membership.disks.peers.lock();
    match is_full {
        true => peers.insert(peer, Instant::now()),
        false => peers.remove(&peer),
    };
}

pub async fn watch(node: &Node, reserve: &Arc<Reserve>) {
    let reserve = reserve.clone();
    match node.reads.read_disk(move || Ok(reserve.check()?)).await {
        Ok(is_full) => set_own(node, is_full),
        Err(error) => tracing::warn!("cannot tell how much disk is free: {error}"),
    }
}

/// Says whether this node is short of disk, and tells the machine of any voter that is.
pub fn set_own(node: &Node, is_full: bool) {
    match (node.membership.disks.own.swap(is_full, Ordering::Relaxed), is_full) {
        (false, true) => {
            node.reads.changes.allow_spilling(false);
            tracing::warn!("short of disk: rows are refused until twice --disk-reserve is free")
        }
        (true, false) => {
            node.reads.changes.allow_spilling(true);
            tracing::info!("there is enough disk again");
        }
        _ => {}
    }
    let (members, mut peers) = (node.raft.status().members, node.membership.disks.peers.lock());
    peers.retain(|_, said| said.elapsed() < MEMORY);
    let short = members
        .voters()
        .find(|&id| if id == node.raft.profile.id { is_full } else { peers.contains_key(&id) });
    let short = short.and_then(|id| Some(members.get(id)?.name.clone()));
    if std::mem::replace(&mut *node.membership.disks.told.lock(), short.clone()) != short {
        let _ = node.writes.machine.send(MachineInput::DiskFull(short));
    }
}
