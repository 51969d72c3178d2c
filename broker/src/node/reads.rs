//! Linearizable reads. A barrier asks the leader how far the log is committed; once this node has
//! come that far, what it holds is at least as new as the call.

use std::{sync::Arc, time::Duration};

use sillage_capture::{Changes, Limits, SnapshotId, token::Token};
use sillage_core::{Command, Request, state::View};
use sillage_log::{
    Index,
    time::{self, Micros},
};
use sillage_memory::Lease;
use sillage_proto::{
    Error, Reason, Result,
    v1::{End, ReadSnapshotRequest, ReadSnapshotResponse, Start, end, start},
};
use sillage_storage::fault::Fault;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    Node, PATIENCE, Rows, now, pages::Page, replica_thread::ReplicaInput, unavailable, wakes::Nap,
    writes::no_leader,
};
use crate::peer::{
    self,
    wire::{Ask, SnapshotRead},
};

/// How far a caller's clock may run ahead before its "now" counts as the future.
const SKEW: Duration = Duration::from_secs(2);

impl Node {
    async fn barrier(&self) -> Result<Index> {
        let (caller, index) = oneshot::channel();
        let _ = self.replica.send(ReplicaInput::Barrier(caller));
        index.await.ok().flatten().ok_or_else(no_leader)
    }

    /// Waits until `part` has reached `index`. A node that merely has work to do, such as a large
    /// commit, is waited for. One that lacks the log is given up on.
    async fn reach<T>(
        &self,
        (part, nap): (&watch::Sender<T>, &Nap),
        index: Index,
        has_reached: impl Fn(&T) -> bool,
    ) -> Result<()> {
        if has_reached(&part.borrow()) {
            return Ok(());
        }
        let mut part = nap.watch(part);
        while timeout(PATIENCE, part.wait_for(&has_reached)).await.is_err() {
            if self.progress.borrow().committed < index || *self.retiring.borrow() {
                return Err(unavailable(
                    "this node is still catching up with the cluster; try another",
                ));
            }
        }
        Ok(())
    }

    /// Waits until the tables hold the entry `index`.
    pub async fn view_at(&self, index: Index) -> Result<Arc<View>> {
        self.reach((&self.view, &self.machine_nap), index, |view| view.lsn.index() >= index)
            .await?;
        Ok(self.view.borrow().clone())
    }

    pub async fn latest_view(&self) -> Result<Arc<View>> {
        self.view_at(self.barrier().await?).await
    }

    /// Waits until a database is captured up to the entry `index`, or up to where its job is stopped.
    pub async fn capture_through(&self, database: &str, index: Index) -> Result<()> {
        let is_captured = |_: &_| {
            if self.changes.hurry(database, index) {
                let _ = self.wake_reader.try_send(());
            }
            self.changes.has_captured(database, index)
        };
        self.reach((&self.frontier, &self.reader_nap), index, is_captured).await
    }

    /// Waits until the log reader has come to the entry `index`, whatever a job has put off.
    pub async fn read_log_through(&self, index: Index) -> Result<()> {
        self.reach((&self.frontier, &self.reader_nap), index, |frontier| frontier.index() >= index)
            .await
    }

    /// Waits until the node has dealt with all that is committed.
    pub async fn keep_up(&self) -> Result<Arc<View>> {
        let view = self.latest_view().await?;
        self.read_log_through(view.lsn.index()).await.map(|()| view)
    }

    /// Waits until a database's tables and change tables both hold all that is committed.
    pub async fn catch_up(&self, database: &str) -> Result<Arc<View>> {
        let view = self.latest_view().await?;
        self.capture_through(database, view.lsn.index()).await.map(|()| view)
    }

    async fn capture_latest(&self, database: &str) -> Result<()> {
        self.capture_through(database, self.barrier().await?).await
    }

    /// Captures all that is committed, and gives a time before which no commit can still come. If
    /// one of the ends is a time that has passed, or is about to, it is later than that.
    pub async fn settle(&self, database: &str, from: &Start, to: Option<&End>) -> Result<Micros> {
        let from = if let Some(start::At::Time(at)) = from.at { Some(at) } else { None };
        let to = if let Some(End { at: Some(end::At::Time(at)) }) = to { Some(*at) } else { None };
        let (deadline, near) = (Instant::now() + SKEW + SKEW / 4, now().wall + time::span(SKEW));
        let times: Vec<_> = from.into_iter().chain(to).map(time::ceil).collect();
        if times.is_empty() {
            return self.capture_latest(database).await.map(|()| 0);
        }
        let wanted = times.into_iter().filter(|&time| time <= near).max();
        let mut view = self.catch_up(database).await?;
        while let Some(wanted) =
            wanted.filter(|&wanted| view.time <= wanted && Instant::now() < deadline)
        {
            // An empty commit moves the cluster's time on to the leader's.
            sleep(Duration::from_micros((wanted - now().wall).max(0) as u64)).await;
            let empty = Request::of_cluster("", Command::Write(Default::default()));
            if self.submit(empty).await?.time <= wanted {
                sleep(SKEW / 8).await;
            }
            view = self.catch_up(database).await?;
        }
        Ok(view.time)
    }

    pub async fn read_view<T: Send + 'static>(
        &self,
        view: Arc<View>,
        read: impl FnOnce(&View) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        self.read_disk(move || read(&view)).await
    }

    /// Reads the change tables as they are.
    pub async fn read_changes<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Changes) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let changes = self.changes.clone();
        self.read_disk(move || read(&changes)).await
    }

    pub fn snapshot_id(&self, token: &str) -> Result<SnapshotId> {
        let id = SnapshotId::from_token(token)?;
        self.changes.check_history(id.history).map(|()| id)
    }

    /// Reads a page of a snapshot that this node holds.
    pub async fn read_own_snapshot(
        &self,
        SnapshotRead { request, login }: SnapshotRead,
    ) -> Result<(ReadSnapshotResponse, Lease)> {
        let (lsn, pins) = (self.snapshot_id(&request.snapshot)?.at.lsn(), self.pins.clone());
        let mut view = self.own_view();
        // A privilege can have been granted or revoked just now.
        if view.lsn < lsn
            || !view.catalog.principals.rights(login).is_ok_and(|rights| rights.is_admin())
        {
            view = self.latest_view().await?;
        }
        let rights = view.catalog.principals.rights(login)?;
        let asked = Limits::new(request.limits)?;
        let read = move |limits: Limits| {
            let request =
                ReadSnapshotRequest { limits: Some(limits.to_message()), ..request.clone() };
            let message = "the snapshot was released, went unread too long, or was lost as the nodes \
                           restarted; make a new one, and read it from its start";
            let page = pins.read(lsn, &request, &rights, now().steady)?;
            Ok(Rows(page.ok_or_else(|| Error::new(Reason::SnapshotExpired, message))?))
        };
        self.make_page(asked, false, read).await.map(|(Rows(page), lease)| (page, lease))
    }

    /// Reads a page of a snapshot that any node holds.
    pub async fn read_snapshot(
        &self,
        request: SnapshotRead,
    ) -> Result<(ReadSnapshotResponse, Lease)> {
        let mut failure = match self.read_own_snapshot(request.clone()).await {
            Err(error) if error.reason == Reason::SnapshotExpired => error,
            result => return result,
        };
        for member in
            self.progress().members.list.iter().filter(|member| member.id != self.profile.id)
        {
            match self.call_peer(member.id, Ask::ReadSnapshot(request.clone())).await {
                Err(error) if error.reason == Reason::SnapshotExpired => {}
                // A peer that is down has lost its snapshots, but one that is only busy has not.
                Err(error) if error.is_retryable() => {
                    if self
                        .peers
                        .hello(&self.address_of(member.id).unwrap_or_default())
                        .await
                        .is_ok()
                    {
                        failure = error;
                    }
                }
                page => {
                    let page = page?;
                    let bytes = 2 * page.len() + Rows::<()>::overhead(page.len());
                    let lease = self.wait_for_memory("the page", bytes).await?;
                    return Ok((peer::decode(page)?, lease));
                }
            }
        }
        Err(failure)
    }
}
