//! Sends Raft snapshots, to peers and as backups, and fetches one when this node is behind the
//! start of the leader's log.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::Stream;
use sillage_core::{
    Folder, Settings,
    raft_snapshot::Received,
    replication::{NodeId, RaftStatus},
};
use sillage_proto::{Error, Lsn, Reason, Result};
use sillage_storage::fault::Fault;
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{Node, raft::ReplicaInput, unavailable};
use crate::{Failure, peer::wire::Call};

/// A Raft snapshot keeps files from being deleted, so a side that takes or gives nothing for this long is
/// dropped.
const STALL: Duration = Duration::from_secs(60);

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What a Raft snapshot is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Peer(NodeId),
    Backup,
    /// A backup with no majority. This node may have forgotten how far its log is committed, so it
    /// takes all of it: a write that was never answered is allowed to take effect.
    Salvage,
}

/// The chunks of a Raft snapshot, and then its last LSN with no bytes.
pub fn export(
    node: &Arc<Node>,
    purpose: Purpose,
) -> Result<impl Stream<Item = Result<(Bytes, Option<Lsn>)>> + use<>> {
    let message = "this node is sending four copies of its data; try again, or another node";
    let busy = |_| Error::new(Reason::Overloaded, message);
    let turn = node.exports.clone().try_acquire_owned().map_err(busy)?;
    let ((parts, stream), node) = (mpsc::channel(3), node.clone());
    // The end must get through even after a stall, or the stream would seem to be whole.
    let end = parts.clone().try_reserve_owned().map_err(|_| unavailable("the caller has gone"))?;
    spawn_blocking(move || {
        let _turn = turn;
        let mut sink = |chunk| {
            // This thread can outlive the runtime, so it uses none of its timers.
            let (mut part, since) = (Ok((chunk, None)), std::time::Instant::now());
            loop {
                match parts.try_send(part) {
                    Ok(()) => return Ok(()),
                    Err(mpsc::error::TrySendError::Full(unsent)) if since.elapsed() < STALL => {
                        part = unsent
                    }
                    Err(_) => {
                        let message = "the copy was not read for a minute; start it again";
                        return Err(unavailable(message).into());
                    }
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        };
        let status = || match purpose {
            Purpose::Salvage => {
                RaftStatus { committed: node.raft.wal.last(), ..node.raft.status() }
            }
            Purpose::Peer(_) | Purpose::Backup => node.raft.status(),
        };
        let hold = node.raft.wal.hold();
        let lsn = node.raft_snapshot_source.export(status, &mut sink);
        if let (Purpose::Peer(peer), Ok(last)) = (purpose, lsn.as_ref().map(|lsn| lsn.index())) {
            let _ = node.raft.replica.send(ReplicaInput::Call(Box::new(move |replica| {
                replica.sent_raft_snapshot(peer, last);
                drop(hold);
            })));
        }
        end.send(node.reads.check(lsn).map(|lsn| (Bytes::new(), Some(lsn))));
    });
    Ok(ReceiverStream::new(stream))
}

/// Waits until this node needs a Raft snapshot, and then until it has one.
pub async fn fetch(node: &Node, folder: &Folder, settings: &Settings) -> Result<Received, Failure> {
    let mut needs = node.raft.needs_snapshot.subscribe();
    loop {
        needs.changed().await.map_err(Failure::internal)?;
        let leader = *needs.borrow_and_update();
        tracing::info!("the leader's log starts after this node's ends; copying its data");
        match receive(node, leader, folder.clone(), *settings).await {
            Ok(raft_snapshot) => return Ok(raft_snapshot),
            Err(Fault::Storage(fault)) => return Err(fault.into()),
            Err(Fault::Refused(error)) => {
                tracing::warn!("copying failed, and will start again: {error}")
            }
        }
        folder.abandon_generation()?;
        sleep(RETRY_PAUSE).await;
        needs.mark_unchanged();
    }
}

async fn receive(
    node: &Node,
    from: NodeId,
    folder: Folder,
    settings: Settings,
) -> Result<Received, Fault> {
    let unknown = || unavailable("the leader's address is not known");
    let address = node.raft.address_of(from).ok_or_else(unknown)?;
    let call = Call { cluster: node.raft.cluster, to: from, ask: None, from: node.raft.profile.id };
    let response = node.raft.peers.client(&address)?.raft_snapshot(call).await;
    let mut parts = response.map_err(Error::from)?.into_inner();
    let (chunks, mut to_write) = mpsc::channel::<Bytes>(2);
    let writer = spawn_blocking(move || {
        let mut incoming = folder.receive(&settings)?;
        while let Some(chunk) = to_write.blocking_recv() {
            incoming.push(&chunk)?;
        }
        incoming.finish()
    });
    let download = async move {
        let stalled = |_| unavailable("the leader stalled");
        while let Some(part) = timeout(STALL, parts.message()).await.map_err(stalled)?? {
            if chunks.send(part.answer).await.is_err() {
                break;
            }
        }
        Ok::<_, Error>(())
    };
    match (download.await, writer.await.map_err(|error| unavailable(error.to_string()))?) {
        (Err(broken), Err(Fault::Refused(_))) => Err(broken.into()),
        (_, written) => written,
    }
}
