//! Writes transactions to the mirrors. Small transactions are pipelined: each is queued without
//! waiting for the last. A transaction that outgrows a batch is sent in parts, so memory does not
//! grow with its size. A background task awaits the commits in order, and publishes how far they
//! are durable.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use sillage_connector::{CommitMetadata, Committed, LargeTransaction, Mirror, MirrorView, retry};
use sillage_proto::{Error, Lsn, Result, Timestamp, v1::Cascade};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::batch::Batch;

/// A transaction's id, and the steps that its cascades took, unless those were too many.
pub type Report = (u64, Option<Vec<Cascade>>);

/// How far the queued commits have become durable.
#[derive(Clone, Default)]
pub struct Durable {
    pub offset: u64,
    /// When the last durable transaction committed upstream.
    pub time: Option<Timestamp>,
    pub lsn: Lsn,
    /// The mirrors in which commits have met a misfit, until the engine takes them.
    misfits: BTreeSet<String>,
    /// The same of their cascades.
    reports: Vec<Report>,
    commits: u64,
    failure: Option<Error>,
}

struct Queued {
    commit: BoxFuture<'static, Result<Committed>>,
    offset: u64,
    time: Option<Timestamp>,
    /// Its transaction's id, if it reports its cascades.
    reporter: Option<u64>,
}

pub struct Writer {
    /// What the open transaction has not sent yet.
    pub batch: Batch,
    pub durable: watch::Sender<Durable>,
    mirror: Arc<dyn Mirror>,
    large: Option<Box<dyn LargeTransaction>>,
    /// The commits in flight. [`Mirror::commit`] bounds their number.
    queue: mpsc::UnboundedSender<Queued>,
    commits: u64,
    /// The number, among `commits`, of the last commit that had any operation.
    last_change: u64,
    /// The same of the last that revealed a mirror.
    last_reveal: u64,
    /// The same of the last that reports its cascades.
    last_report: u64,
    /// The open transaction's id, if it does.
    reporter: Option<u64>,
    _task: JoinSet<()>,
}

async fn await_in_order(
    mut queue: mpsc::UnboundedReceiver<Queued>,
    durable: watch::Sender<Durable>,
) {
    while let Some(Queued { commit, offset, time, reporter }) = queue.recv().await {
        let Committed { lsn, misfits, cascades, lacks_cascades } = match commit.await {
            Ok(committed) => committed,
            Err(failure) => return durable.send_modify(|durable| durable.failure = Some(failure)),
        };
        durable.send_modify(|durable| {
            (durable.offset, durable.time, durable.lsn) = (offset, time.or(durable.time), lsn);
            durable.misfits.extend(misfits);
            let cascades = Some(cascades).filter(|_| !lacks_cascades);
            durable.reports.extend(reporter.map(|txid| (txid, cascades)));
            durable.commits += 1;
        });
    }
}

impl Writer {
    pub fn new(mirror: Arc<dyn Mirror>, offset: u64) -> Writer {
        let durable = watch::Sender::new(Durable { offset, ..Durable::default() });
        let ((queue, queued), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
        task.spawn(await_in_order(queued, durable.clone()).boxed());
        Writer {
            batch: Batch::default(),
            durable,
            mirror,
            large: None,
            queue,
            commits: 0,
            last_change: 0,
            last_reveal: 0,
            last_report: 0,
            reporter: None,
            _task: task,
        }
    }

    pub fn has_changes(&self) -> bool {
        self.large.is_some() || !self.batch.is_empty()
    }

    /// Whether some change is not yet durable.
    pub fn is_busy(&self) -> bool {
        self.has_changes() || self.durable.borrow().commits < self.last_change
    }

    /// Whether a commit that reveals a mirror is not yet durable.
    pub fn is_revealing(&self) -> bool {
        self.durable.borrow().commits < self.last_reveal
    }

    /// Notes that the open transaction, whose id is `txid`, has a cascade that is reported.
    pub fn expect_report(&mut self, txid: u64) {
        (self.reporter, self.last_report) = (Some(txid), self.commits + 1);
    }

    /// Waits until every commit that reports a cascade is durable.
    pub async fn await_reports(&mut self) -> Result<()> {
        let is_due = self.durable.borrow().commits < self.last_report;
        if is_due { self.settle().await } else { Ok(()) }
    }

    /// What the durable commits have reported since the last call.
    pub fn take_cascades(&self) -> Vec<Report> {
        self.take(|durable| &mut durable.reports)
    }

    /// Sends the batch as one part of the open transaction, which stays open.
    pub async fn spill(&mut self) -> Result<()> {
        let mut large = match self.large.take() {
            Some(large) => large,
            None => {
                self.settle().await?;
                self.mirror.begin().await?
            }
        };
        large.send(self.batch.take()).await?;
        self.large = Some(large);
        Ok(())
    }

    /// Commits the open transaction, without waiting for it to be durable.
    pub async fn commit(&mut self, offset: u64, metadata: CommitMetadata) -> Result<()> {
        let time = metadata.origin.as_ref().and_then(|origin| origin.time);
        if self.has_changes() {
            self.last_change = self.commits + 1;
        }
        if !metadata.reveal.is_empty() {
            self.last_reveal = self.commits + 1;
        }
        let commit = match self.large.take() {
            Some(large) => {
                std::future::ready(Ok(large.commit(self.batch.take(), metadata).await?)).boxed()
            }
            None => match self.mirror.commit(self.batch.take(), metadata).await {
                Ok(commit) => commit,
                // An earlier commit has the cause, if one failed.
                Err(error) => return self.settle().await.and(Err(error)),
            },
        };
        self.commits += 1;
        match self.queue.send(Queued { commit, offset, time, reporter: self.reporter.take() }) {
            Ok(()) => Ok(()),
            Err(_) => self.settle().await,
        }
    }

    /// Waits until every commit is durable.
    pub async fn settle(&mut self) -> Result<()> {
        let commits = self.commits;
        let is_settled = |now: &Durable| now.commits == commits || now.failure.is_some();
        let stopping = |_| retry("the node is stopping; the next leader goes on");
        self.durable.subscribe().wait_for(is_settled).await.map(drop).map_err(stopping)?;
        self.check()
    }

    /// The mirrors with every commit that has been queued, but without the open transaction.
    pub async fn view(&mut self) -> Result<Arc<dyn MirrorView>> {
        self.settle().await?;
        let lsn = self.durable.borrow().lsn;
        self.mirror.view(lsn).await
    }

    /// The mirrors in which a durable commit has met a misfit since the last call.
    pub fn take_misfits(&self) -> BTreeSet<String> {
        self.take(|durable| &mut durable.misfits)
    }

    fn take<T: Default>(&self, part: impl FnOnce(&mut Durable) -> &mut T) -> T {
        let mut taken = T::default();
        self.durable.send_if_modified(|durable| {
            taken = std::mem::take(part(durable));
            false
        });
        taken
    }

    /// Fails if a queued commit has failed.
    pub fn check(&self) -> Result<()> {
        self.durable.borrow().failure.clone().map_or(Ok(()), Err)
    }
}
