//! Writes transactions to the mirrors. Small transactions are pipelined: each is queued without
//! waiting for the last. A transaction that outgrows a batch is sent in parts, so memory does not
//! grow with its size. A background task awaits the commits in order, and publishes how far they
//! are durable.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use sillage_connector::{CommitMetadata, LargeTransaction, Mirror, retry};
use sillage_proto::{Error, Lsn, Result, Timestamp};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{batch::Batch, stored::WalLsn};

/// How far the queued commits have become durable.
#[derive(Clone, Default)]
pub struct Durable {
    pub position: WalLsn,
    /// When the last durable transaction committed in PostgreSQL.
    pub time: Option<Timestamp>,
    commits: u64,
    failure: Option<Error>,
}

struct Queued {
    commit: BoxFuture<'static, Result<Lsn>>,
    position: WalLsn,
    time: Option<Timestamp>,
}

pub struct Writer {
    /// What the open transaction has not sent yet.
    pub batch: Batch,
    pub durable: watch::Receiver<Durable>,
    mirror: Arc<dyn Mirror>,
    large: Option<Box<dyn LargeTransaction>>,
    /// The commits in flight. [`Mirror::commit`] bounds their number.
    queue: mpsc::UnboundedSender<Queued>,
    commits: u64,
    /// The number, among `commits`, of the last commit that had any operation.
    last_change: u64,
    _task: JoinSet<()>,
}

async fn await_in_order(
    mut queue: mpsc::UnboundedReceiver<Queued>,
    durable: watch::Sender<Durable>,
) {
    while let Some(Queued { commit, position, time }) = queue.recv().await {
        if let Err(failure) = commit.await {
            return durable.send_modify(|durable| durable.failure = Some(failure));
        }
        durable.send_modify(|durable| {
            (durable.position, durable.time) = (position, time.or(durable.time));
            durable.commits += 1;
        });
    }
}

impl Writer {
    pub fn new(mirror: Arc<dyn Mirror>, position: WalLsn) -> Writer {
        let (sender, durable) = watch::channel(Durable { position, ..Durable::default() });
        let ((queue, queued), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
        task.spawn(await_in_order(queued, sender));
        Writer {
            batch: Batch::default(),
            durable,
            mirror,
            large: None,
            queue,
            commits: 0,
            last_change: 0,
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

    /// Sends the batch as one part of the open transaction, which stays open.
    async fn spill(&mut self) -> Result<&mut Box<dyn LargeTransaction>> {
        let mut large = match self.large.take() {
            Some(large) => large,
            None => {
                self.settle().await?;
                self.mirror.begin().await?
            }
        };
        if !self.batch.is_empty() {
            large.send(self.batch.take()).await?;
        }
        Ok(self.large.insert(large))
    }

    /// Spills the batch if it is full.
    pub async fn make_room(&mut self) -> Result<()> {
        if self.batch.is_full() { self.spill().await.map(drop) } else { Ok(()) }
    }

    pub async fn truncate(&mut self, table: &str) -> Result<()> {
        self.spill().await?.truncate(table).await
    }

    /// Commits the open transaction, without waiting for it to be durable.
    pub async fn commit(&mut self, position: WalLsn, metadata: CommitMetadata) -> Result<()> {
        let time = metadata.origin.as_ref().and_then(|origin| origin.time);

        if self.has_changes() {
            self.last_change = self.commits + 1;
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
        match self.queue.send(Queued { commit, position, time }) {
            Ok(()) => Ok(()),
            Err(_) => self.settle().await,
        }
    }

    /// Waits until every commit is durable.
    pub async fn settle(&mut self) -> Result<()> {
        let commits = self.commits;
        let is_settled = |now: &Durable| now.commits == commits || now.failure.is_some();
        let stopping = |_| retry("the node is stopping; the next leader goes on");
        self.durable.wait_for(is_settled).await.map(drop).map_err(stopping)?;
        self.check()
    }

    /// Fails if a queued commit has failed.
    pub fn check(&self) -> Result<()> {
        self.durable.borrow().failure.clone().map_or(Ok(()), Err)
    }
}
