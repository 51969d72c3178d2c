//! The node's [`Mirror`], through which one run of a source writes.
//!
//! Commits go straight to this node's machine, in order and pipelined. They need no request id: a
//! run whose commit is in doubt ends, and the next run reads the stored position.
//!
//! The machine refuses a commit that turns out to be large, and so all that are queued behind it.
//! Each is then sent again as a stream, after its predecessor, and new commits wait for that.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use sillage_connector::{
    Checkpoint, CommitMetadata, Committed, LargeTransaction, Mirror, MirrorView, retry,
};
use sillage_core::{Command, Outcome, Part, RESEND, Request, Stamp, Write};
use sillage_log::{HEALING_LEVEL, Id, JobDef, Mark, TableDef};
use sillage_proto::{Error, Lsn, Reason, Result, excerpt, limits};
use tokio::sync::{Mutex, Semaphore, oneshot};

use super::view::NodeView;
use crate::{
    node::{Node, WriteStream},
    task,
};

/// What one source has in flight. It keeps the machine busy through a slow sync of the log.
const ROOM_BYTES: usize = 4 << 20;
const COMMIT_BYTES: usize = 512;

pub struct NodeMirror {
    node: Arc<Node>,
    source: Id,
    header: Request,
    run: Mutex<Run>,
    room: Arc<Semaphore>,
    is_resending: Arc<AtomicBool>,
}

#[derive(Default)]
struct Run {
    /// The commit that claimed the source.
    claim: Mark,
    /// How many commits have been queued since.
    count: u64,
    /// Closes when the last of them has its answer.
    last: Option<oneshot::Receiver<()>>,
}

impl Run {
    fn next(&mut self, source: Id) -> Stamp {
        self.count += 1;
        Stamp { source, run: self.claim, sequence: self.count, ..Stamp::default() }
    }
}

fn committed(outcome: Outcome) -> Committed {
    let Outcome { commit, misfits, cascades, cascade_steps, .. } = outcome;
    let listed = cascades.iter().map(|own| own.steps.len() as u64).sum::<u64>();
    let lacks_cascades = listed < cascade_steps;
    Committed { lsn: commit.unwrap_or_default().lsn(), misfits, cascades, lacks_cascades }
}

fn stamped(next: Stamp, metadata: CommitMetadata) -> Option<Box<Stamp>> {
    let CommitMetadata { position, state, records, origin, user, context, reveal, mistyped, gaps } =
        metadata;
    let Stamp { source, run, sequence, .. } = next;
    Some(Box::new(Stamp {
        source,
        run,
        sequence,
        position,
        state,
        origin,
        reveal,
        gaps,
        mistyped,
        records,
        user,
        context,
    }))
}

impl NodeMirror {
    pub fn new(node: Arc<Node>, def: &JobDef) -> NodeMirror {
        let header = Request {
            user: format!("source:{}", def.job.name),
            database: def.job.database.clone(),
            login: Some(sillage_core::state::Login::CLUSTER),
            ..Request::default()
        };
        let (run, is_resending) = Default::default();
        let room = Arc::new(Semaphore::new(ROOM_BYTES));
        NodeMirror { node, source: def.id, header, run, room, is_resending }
    }

    /// Fails while a member cannot read what a source writes. A member that has not been heard from
    /// counts only against a source of an earlier release, as the cluster has then been upgraded.
    async fn check_level(&self, is_earlier: bool) -> Result<()> {
        for (member, greeting) in self.node.membership.survey().await {
            let level = self.node.membership.level_of(&member, &greeting);
            if level.map_or(is_earlier, |level| level < HEALING_LEVEL) {
                return Err(retry(format!(
                    "the source waits until member {} runs this release; upgrade and start that",
                    excerpt(&member.name)
                )));
            }
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Mirror for NodeMirror {
    async fn progress(&self) -> Result<Checkpoint> {
        let (mut run, source) = (self.run.lock().await, self.source);
        let claim = Request { command: Some(Command::ClaimSource(source)), ..self.header.clone() };
        let lsn = committed(self.node.writes.submit_here(0, claim).await.into_result()?).lsn;
        *run = Run { claim: Mark::end_of(lsn), ..Run::default() };
        let name = self.header.database.clone();
        let read = move |view: &sillage_core::state::View| {
            let (database, (position, state)) =
                (view.catalog.database(&name)?, view.source_progress(source)?);
            let mirrors = |is_it: fn(&TableDef) -> bool| {
                let all = database.tables().filter(|table| table.def.source == Some(source));
                all.filter(|table| is_it(&table.def))
                    .map(|table| table.name().to_string())
                    .collect()
            };
            let (hidden, misfits) = (mirrors(|def| def.hidden), mirrors(|def| def.has_misfit));
            Ok(Checkpoint {
                position,
                state,
                records: view.source_records(source)?,
                hidden,
                misfits,
            })
        };
        let view = self.node.reads.view_at(lsn.index()).await?;
        let checkpoint = self.node.reads.read_view(view, read).await?;
        if checkpoint.records.is_empty() {
            self.check_level(!checkpoint.position.is_empty()).await?;
        }
        Ok(checkpoint)
    }

    async fn commit(
        &self,
        operations: Vec<Bytes>,
        metadata: CommitMetadata,
    ) -> Result<BoxFuture<'static, Result<Committed>>> {
        let mut run = self.run.lock().await;
        if self.is_resending.load(Relaxed) {
            drop(self.room.acquire_many(ROOM_BYTES as u32).await);
            self.is_resending.store(false, Relaxed);
        }
        let bytes = operations.iter().map(|operation| operation.len()).sum::<usize>();
        let weight = (bytes + COMMIT_BYTES).min(ROOM_BYTES) as u32;
        let room = self.room.clone().acquire_many_owned(weight).await;
        let write = Write { operations, stamp: stamped(run.next(self.source), metadata) };
        let command = Some(Command::Write(write.clone()));
        let request = Request { command, ..self.header.clone() };
        let outcome = self.node.writes.enqueue(bytes, request).await?;
        let (ends, ended) = oneshot::channel();
        let (earlier, header) = (run.last.replace(ended), self.header.clone());
        let (node, is_resending) = (self.node.clone(), self.is_resending.clone());
        // The room comes back whether or not the source looks at the answer.
        let answered = task::spawn(async move {
            let _held = (room, ends);
            match outcome.await.into_result() {
                Err(error) if error.facts.contains_key(RESEND) => {
                    is_resending.store(true, Relaxed);
                    if let Some(earlier) = earlier {
                        let _ = earlier.await;
                    }
                    Box::pin(resend(&node, header, write)).await
                }
                outcome => outcome,
            }
        });
        let stopping = |_| Error::new(Reason::Unavailable, "the node is stopping");
        Ok(answered.map(move |outcome| outcome.map_err(stopping)?.map(committed)).boxed())
    }

    async fn begin(&self) -> Result<Box<dyn LargeTransaction>> {
        let mut run = self.run.lock().await;
        drop(self.room.acquire_many(ROOM_BYTES as u32).await);
        let (stream, stamp, header) =
            (WriteStream::new(self.node.clone()), run.next(self.source), self.header.clone());
        let parts = Arc::new(Mutex::new(Parts { stream, stamp, header, failure: None }));
        let idle = Arc::downgrade(&parts);
        task::spawn(async move {
            loop {
                tokio::time::sleep(limits::STREAM_IDLE / 3).await;
                let Some(parts) = idle.upgrade() else { return };
                let _ = parts.lock().await.send(Part::default()).await;
            }
        });
        Ok(Box::new(Large(parts)))
    }

    async fn view(&self, lsn: Lsn) -> Result<Arc<dyn MirrorView>> {
        let view = self.node.reads.view_at(lsn.index()).await?;
        let database = view.catalog.database(&self.header.database)?.clone();
        Ok(Arc::new(NodeView { node: self.node.clone(), view, database, source: self.source }))
    }
}

/// Sends a commit as a stream of one part, which can pause.
async fn resend(node: &Node, header: Request, write: Write) -> Result<Outcome> {
    let Write { operations, stamp } = write;
    let bytes = operations.iter().map(|operation| operation.len()).sum();
    let stream = fastrand::u64(..);
    let part = Part { stream, operations, commit: true, stamp, ..Part::default() };
    let request = Request { command: Some(Command::Part(part)), ..header };
    node.writes.submit_here(bytes, request).await.into_result()
}

struct Parts {
    stream: WriteStream,
    stamp: Stamp,
    header: Request,
    /// Set once the transaction has ended.
    failure: Option<Error>,
}

impl Parts {
    async fn send(&mut self, mut part: Part) -> Result<Outcome> {
        self.failure.clone().map_or(Ok(()), Err)?;
        part.stamp.get_or_insert_with(|| Box::new(self.stamp.clone()));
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
    async fn send(&mut self, operations: Vec<Bytes>) -> Result<()> {
        let part = Part { operations, ..Part::default() };
        self.0.lock().await.send(part).await.map(drop)
    }

    async fn commit(
        self: Box<Self>,
        operations: Vec<Bytes>,
        metadata: CommitMetadata,
    ) -> Result<Committed> {
        let mut parts = self.0.lock().await;
        let stamp = stamped(parts.stamp.clone(), metadata);
        parts.send(Part { operations, commit: true, stamp, ..Part::default() }).await.map(committed)
    }
}
