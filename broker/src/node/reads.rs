//! Linearizable reads, by Raft's ReadIndex.
//!
//! A *barrier* asks the leader how far the log is committed. Once this node's tables, or its change
//! tables, have reached that index, they hold every write that was acknowledged before the call.
//! Leases are never used, so no read depends on a clock.

use std::sync::Arc;

use crossbeam_channel::Sender;
use sillage_capture::{Changes, SnapshotId, token::Token};
use sillage_core::state::{Pins, State, View};
use sillage_log::{Id, Index};
use sillage_proto::{Error, Lsn, Reason, Result};
use sillage_storage::fault::Fault;
use sillage_topic::Topics;
use tokio::{sync::watch, time::timeout};

use super::{
    Failures, PATIENCE,
    raft::Raft,
    unavailable,
    wakes::{Linger, Notifier},
};

/// The tables and change tables of this node, and how far each has come in the log.
pub struct Reads {
    raft: Arc<Raft>,
    pub changes: Arc<Changes>,
    pub topics: Arc<Topics>,
    pub pins: Arc<Pins>,
    pub(super) view: watch::Sender<Arc<View>>,
    /// Changes with the catalog, which is far more seldom than `view`.
    pub catalog: watch::Sender<()>,
    /// The last commit that the log reader has read.
    pub(super) frontier: watch::Sender<Lsn>,
    pub(super) wake_reader: Sender<()>,
    pub(super) machine_linger: Linger,
    pub(super) reader_linger: Linger,
    pub(super) notifier: Notifier,
    failures: Failures,
}

impl Reads {
    pub fn new(
        raft: Arc<Raft>,
        state: &State,
        (changes, topics): (Arc<Changes>, Topics),
        wake_reader: Sender<()>,
        failures: Failures,
    ) -> Reads {
        let (catalog, machine_linger, reader_linger, notifier) = Default::default();
        Reads {
            raft,
            pins: state.pins().clone(),
            view: watch::Sender::new(state.view().clone()),
            frontier: watch::Sender::new(changes.frontier()),
            changes,
            topics: Arc::new(topics),
            catalog,
            wake_reader,
            machine_linger,
            reader_linger,
            notifier,
            failures,
        }
    }

    /// Waits until `part` has reached `index`. A node that merely has work to do, such as a large
    /// commit, is waited for. One that lacks the log is given up on.
    async fn reach<T>(
        &self,
        (part, linger): (&watch::Sender<T>, &Linger),
        index: Index,
        has_reached: impl Fn(&T) -> bool,
    ) -> Result<()> {
        if has_reached(&part.borrow()) {
            return Ok(());
        }
        let mut part = linger.watch(part);
        while timeout(PATIENCE, part.wait_for(&has_reached)).await.is_err() {
            if self.raft.status.borrow().committed < index || *self.raft.retiring.borrow() {
                let message = "this node is still catching up with the cluster; try another";
                return Err(unavailable(message));
            }
        }
        Ok(())
    }

    /// Waits until the tables hold the entry `index`.
    pub async fn view_at(&self, index: Index) -> Result<Arc<View>> {
        self.reach((&self.view, &self.machine_linger), index, |view| view.lsn.index() >= index)
            .await?;
        Ok(self.view.borrow().clone())
    }

    pub async fn latest_view(&self) -> Result<Arc<View>> {
        self.view_at(self.raft.barrier().await?).await
    }

    /// Waits until a database is captured up to the entry `index`, or up to where its job is stopped.
    pub async fn capture_through(&self, database: &str, index: Index) -> Result<()> {
        let is_captured = |_: &_| {
            if self.changes.hurry(database, index) {
                let _ = self.wake_reader.try_send(());
            }
            self.changes.has_captured(database, index)
        };
        self.reach((&self.frontier, &self.reader_linger), index, is_captured).await
    }

    /// Waits until the log reader has come to the entry `index`, whatever a job has put off.
    pub async fn read_log_through(&self, index: Index) -> Result<()> {
        let is_read = |frontier: &Lsn| frontier.index() >= index;
        self.reach((&self.frontier, &self.reader_linger), index, is_read).await
    }

    /// Ends once `has_news` holds, which only a change of one of `instances` can bring about.
    pub async fn news(&self, instances: &[Id], has_news: impl Fn() -> bool) {
        let _awake = self.reader_linger.watch(&self.frontier);
        loop {
            let notified = self.notifier.any(instances);
            if has_news() {
                return;
            }
            notified.await;
        }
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

    pub async fn capture_latest(&self, database: &str) -> Result<()> {
        self.capture_through(database, self.raft.barrier().await?).await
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

    /// The tables as this node has them.
    pub fn own_view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Runs a read of the disk off the threads that serve calls. Damage stops the node.
    pub async fn read_disk<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let result = crate::task::blocking(read).await;
        self.check(result.map_err(|error| Error::new(Reason::Internal, error.to_string()))?)
    }

    pub fn check<T>(&self, result: Result<T, Fault>) -> Result<T> {
        result.map_err(|fault| self.report(fault))
    }

    /// What a caller is told of a fault.
    pub fn report(&self, fault: Fault) -> Error {
        match fault {
            Fault::Storage(damage @ sillage_storage::Error::Damaged { .. }) => {
                let error = unavailable(damage.to_string());
                let _ = self.failures.send(damage.into());
                error
            }
            fault => fault.into(),
        }
    }
}
