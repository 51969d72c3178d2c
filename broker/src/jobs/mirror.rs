//! The node's [`Mirror`], through which one run of a source writes.
//!
//! Commits go straight to this node's machine, in order and pipelined. They need no request id: a
//! run whose commit is in doubt ends, and the next run reads the stored position.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use sillage_connector::{Checkpoint, CommitMetadata, LargeTransaction, Mirror};
use sillage_core::{Command, Outcome, Part, Request, Write, operations::encode};
use sillage_log::{Id, JobDef, Mark};
use sillage_proto::{Error, Lsn, Reason, Result, limits, v1::Operation};
use tokio::sync::{Mutex, Semaphore};

use crate::node::{Node, WriteStream};

/// What one source has in flight, so that it leaves the leader room for others. With more, rows leave
/// the CPU's caches while they queue, and the reads of a sync wait behind them.
const ROOM_BYTES: usize = 512 << 10;
const COMMIT_BYTES: usize = 512;

pub struct NodeMirror {
    node: Arc<Node>,
    source: Id,
    header: Request,
    /// The commit that claimed the source, and how many have been queued since.
    run: Mutex<Option<(Mark, u64)>>,
    room: Arc<Semaphore>,
}

fn lsn_of(outcome: Outcome) -> Result<Lsn> {
    Ok(outcome.into_result()?.commit.unwrap_or_default().lsn())
}

impl NodeMirror {
    pub fn new(node: Arc<Node>, def: &JobDef) -> NodeMirror {
        let header = Request {
            user: format!("source:{}", def.job.name),
            database: def.job.database.clone(),
            login: Some(sillage_core::state::Login::CLUSTER),
            ..Request::default()
        };
        NodeMirror {
            node,
            source: def.id,
            header,
            run: Mutex::new(None),
            room: Arc::new(Semaphore::new(ROOM_BYTES)),
        }
    }

    /// The stamp of the run's next commit.
    fn next(&self, run: &mut Option<(Mark, u64)>) -> Result<sillage_core::Stamp> {
        let (claim, count) = run.as_mut().ok_or_else(|| {
            Error::new(Reason::Internal, "a source wrote before it read its progress")
        })?;
        *count += 1;
        Ok(sillage_core::Stamp {
            source: self.source,
            run: *claim,
            sequence: *count,
            ..Default::default()
        })
    }
}

fn stamped(
    next: sillage_core::Stamp,
    CommitMetadata { position, state, origin, reveal }: CommitMetadata,
) -> Option<Box<sillage_core::Stamp>> {
    Some(Box::new(sillage_core::Stamp { position, state, origin, reveal, ..next }))
}

#[tonic::async_trait]
impl Mirror for NodeMirror {
    async fn progress(&self) -> Result<Checkpoint> {
        let (mut run, source) = (self.run.lock().await, self.source);
        let claim = Request { command: Some(Command::ClaimSource(source)), ..self.header.clone() };
        let lsn = lsn_of(self.node.writes.submit_here(0, claim).await)?;
        *run = Some((Mark::end_of(lsn), 0));
        let name = self.header.database.clone();
        let read = move |view: &sillage_core::state::View| {
            let (database, (position, state)) =
                (view.catalog.database(&name)?, view.source_progress(source)?);
            let mirrors = database.tables().filter(|table| table.def.source == Some(source));
            Ok(Checkpoint {
                position,
                state,
                tables: mirrors.map(|table| (table.describe(database), table.def.hidden)).collect(),
            })
        };
        self.node.reads.read_view(self.node.reads.view_at(lsn.index()).await?, read).await
    }

    async fn commit(
        &self,
        operations: Vec<Operation>,
        stamp: CommitMetadata,
    ) -> Result<BoxFuture<'static, Result<Lsn>>> {
        let mut run = self.run.lock().await;
        let operations = encode(operations);
        let bytes = operations.iter().map(|operation| operation.len()).sum::<usize>();
        let room = self
            .room
            .clone()
            .acquire_many_owned((bytes + COMMIT_BYTES).min(ROOM_BYTES) as u32)
            .await;
        let write = Write { operations, stamp: stamped(self.next(&mut run)?, stamp) };
        let outcome = self
            .node
            .writes
            .enqueue(bytes, Request { command: Some(Command::Write(write)), ..self.header.clone() })
            .await?;
        // The room comes back whether or not the source looks at the answer.
        let answered = crate::task::spawn(outcome.map(move |outcome| (drop(room), outcome).1));
        Ok(answered
            .map(|outcome| {
                lsn_of(
                    outcome.map_err(|_| Error::new(Reason::Unavailable, "the node is stopping"))?,
                )
            })
            .boxed())
    }

    async fn begin(&self) -> Result<Box<dyn LargeTransaction>> {
        let mut run = self.run.lock().await;
        drop(self.room.acquire_many(ROOM_BYTES as u32).await);
        let (stream, stamp, header) =
            (WriteStream::new(self.node.clone()), self.next(&mut run)?, self.header.clone());
        let parts = Arc::new(Mutex::new(Parts { stream, stamp, header, failure: None }));
        let idle = Arc::downgrade(&parts);
        crate::task::spawn(async move {
            loop {
                tokio::time::sleep(limits::STREAM_IDLE / 3).await;
                let Some(parts) = idle.upgrade() else { return };
                let _ = parts.lock().await.send(Part::default(), None).await;
            }
        });
        Ok(Box::new(Large(parts)))
    }
}

struct Parts {
    stream: WriteStream,
    stamp: sillage_core::Stamp,
    header: Request,
    /// Set once the transaction has ended.
    failure: Option<Error>,
}

impl Parts {
    async fn send(&mut self, mut part: Part, drain: Option<&str>) -> Result<Outcome> {
        self.failure.clone().map_or(Ok(()), Err)?;
        part.stamp.get_or_insert_with(|| {
            Box::new(sillage_core::Stamp { drain: drain.map(Into::into), ..self.stamp.clone() })
        });
        self.failure =
            Some(Error::new(Reason::TransactionAborted, "the source's transaction has ended"));
        let (is_last, outcome) = (part.commit, self.stream.send(self.header.clone(), part).await);
        if !is_last {
            self.failure = outcome.as_ref().err().cloned();
        }
        outcome
    }
}

struct Large(Arc<Mutex<Parts>>);

#[tonic::async_trait]
impl LargeTransaction for Large {
    async fn send(&mut self, operations: Vec<Operation>) -> Result<()> {
        let part = Part { operations: encode(operations), ..Part::default() };
        self.0.lock().await.send(part, None).await.map(drop)
    }

    async fn truncate(&mut self, table: &str) -> Result<()> {
        while self.0.lock().await.send(Part::default(), Some(table)).await?.deleted > 0 {}
        Ok(())
    }

    async fn commit(
        self: Box<Self>,
        operations: Vec<Operation>,
        stamp: CommitMetadata,
    ) -> Result<Lsn> {
        let (mut parts, operations) = (self.0.lock().await, encode(operations));
        let stamp = stamped(parts.stamp.clone(), stamp);
        lsn_of(parts.send(Part { operations, commit: true, stamp, ..Part::default() }, None).await?)
    }
}
