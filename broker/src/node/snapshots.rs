//! Reads pages of table snapshots.
//!
//! Every member pins a snapshot when it applies the commit that created it, and loses it at a
//! restart. So a node that lacks a snapshot asks its peers for the page.

use sillage_capture::Limits;
use sillage_memory::Lease;
use sillage_proto::{EncodedRows, Error, Reason, Result, v1::ReadSnapshotRequest};

use super::{
    Node, now,
    pages::{Page, Rows},
};
use crate::peer::{
    self,
    wire::{Ask, SnapshotRead},
};

/// Reads a page of a snapshot that this node holds.
pub async fn read_own(
    node: &Node,
    SnapshotRead { request, login }: SnapshotRead,
) -> Result<(EncodedRows, Lease)> {
    let (id, pins) = (node.reads.snapshot_id(&request.snapshot)?, node.reads.pins.clone());
    let (lsn, changes, memory) = (id.pin().lsn(), node.reads.changes.clone(), node.memory.clone());
    let mut view = node.reads.own_view();
    // A privilege can have been granted or revoked just now.
    if view.lsn < lsn
        || !view.catalog.principals.rights(login).is_ok_and(|rights| rights.is_admin())
    {
        view = node.reads.latest_view().await?;
    }
    let rights = view.catalog.principals.rights(login)?;
    if let Some(database) = id.taken.and_then(|_| view.catalog.database_by_id(pins.database(lsn)?))
    {
        node.reads.capture_through(&database.name, lsn.index()).await?;
    }
    let asked = Limits::new(request.limits)?;
    let read = move |limits: Limits| {
        let request = ReadSnapshotRequest { limits: Some(limits.to_message()), ..request.clone() };
        let message = "the snapshot was released, went unread too long, or was lost as the nodes \
                       restarted; make a new one, and read it from its start";
        let page = pins.read((id, &request), &changes, (&rights, &memory), now().steady)?;
        Ok(Rows { message: page.ok_or_else(|| Error::new(Reason::SnapshotExpired, message))? })
    };
    node.pages.make_page(asked, false, read).await.map(|(rows, lease)| (rows.message, lease))
}

/// Reads a page of a snapshot that any node holds.
pub async fn read(node: &Node, request: SnapshotRead) -> Result<(EncodedRows, Lease)> {
    let mut failure = match read_own(node, request.clone()).await {
        Err(error) if error.reason == Reason::SnapshotExpired => error,
        result => return result,
    };
    let members = node.raft.status().members;
    for member in members.list.iter().filter(|member| member.id != node.raft.profile.id) {
        match node.raft.call_peer(member.id, Ask::ReadSnapshot(request.clone())).await {
            Err(error) if error.reason == Reason::SnapshotExpired => {}
            // A peer that is down has lost its snapshots, but one that is only busy has not.
            Err(error) if error.is_retryable() => {
                let address = node.raft.address_of(member.id).unwrap_or_default();
                if node.raft.peers.hello(&address).await.is_ok() {
                    failure = error;
                }
            }
            page => {
                let page = page?;
                let bytes = 2 * page.len() + Rows::<()>::overhead(page.len());
                let lease = node.pages.wait_for_memory("the page", bytes).await?;
                return Ok((peer::decode(page)?, lease));
            }
        }
    }
    Err(failure)
}
