//! The [`Driver`] of syncs, and the main loop of a run.
//!
//! A run is a series of [`Session`]s, each of which ends at its first error. `start` brings a session
//! to where it can follow, and `follow` and `apply` take the stream. `load` and `fill` bring the tables
//! that are due into step, once `admit` lets them, and `survey` notices what has changed on either side.

mod admit;
mod apply;
mod check;
mod drain;
mod dropped;
mod evolve;
mod fill;
mod follow;
mod load;
mod log;
mod rows;
mod session;
mod start;
mod status;
mod survey;
mod verify;

use std::{convert::Infallible, time::Duration};

use async_trait::async_trait;
use sillage_client::Pull;
use sillage_connector::{
    CheckOutcome, Driver, JobContext, OtherJob, RunContext, Verification, join, retry,
};
use sillage_proto::{
    Error, Reason, Result, cause_of,
    v1::{JobStatus, Page},
};
use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

pub use self::check::check_condition;
use self::{
    apply::pull,
    follow::TICK,
    session::{Legacy, Session},
};
use crate::{
    sink::{Access, BATCH_BYTES, Connect, REOPEN, reopen},
    stored::{SyncState, SyncedTable},
};

/// How long a sync waits for its target before it asks what holds that up.
const ASK_AFTER: Duration = Duration::from_secs(4);
/// How long a call that a person waits for waits for the target.
const PATIENCE: Duration = Duration::from_secs(8);
/// The pause between two sessions of a run.
const REOPEN_PAUSE: Duration = Duration::from_millis(50);

/// The driver of syncs into one kind of target.
pub struct SyncDriver {
    /// How to connect to that kind of target.
    pub connect: Connect,
    /// Whether its targets are files of one node.
    pub is_local: bool,
    /// As [`Driver::memory_bytes`].
    pub memory_bytes: usize,
}

fn silent<T>(_: T) -> Error {
    retry("the target does not answer, or is locked; check it, and try again")
}

#[async_trait]
impl Driver for SyncDriver {
    async fn check(&self, context: &JobContext, others: &[OtherJob]) -> Result<CheckOutcome> {
        check::check(context, self.connect, others).await
    }

    async fn run(&self, context: &JobContext, run: &mut RunContext) -> Result<Infallible> {
        let watch = self.name_blockers(context, run.status.clone());
        let work = async {
            let mut legacy = Legacy::default();
            loop {
                let Err(error) = self.attempt(context, run, &mut legacy).await;
                if !error.facts.contains_key(REOPEN) {
                    legacy.verification.take().map(|asked| asked.answer.send(Err(error.clone())));
                    return Err(error);
                }
                sleep(REOPEN_PAUSE).await;
            }
        };
        select! {
            failed = work => failed,
            never = watch => Ok(never),
        }
    }

    async fn remove(&self, context: &JobContext) -> Result<String> {
        context.client.drop_consumer_if_exists(&context.consumer()).await?;
        let (deadline, mut indexed) = (Instant::now() + PATIENCE, Vec::new());
        let forget = async {
            let mut sink = (self.connect)(context, Access::Existing).await?;
            if let Some(stored) = sink.stored().await? {
                indexed = SyncState::decode(&stored.state).unwrap_or_default().tables;
                sink.forget().await?;
            }
            Ok::<_, Error>(sink)
        };
        let mut sink = timeout_at(deadline, forget).await.map_err(silent)??;
        indexed.retain(|table| table.key.is_empty());
        while let Some(table) = indexed.last()
            && let Ok(Ok(())) = timeout_at(deadline, sink.release(table)).await
        {
            indexed.pop();
        }
        let left = |table: &SyncedTable| format!("any index sillage_rows… of {}", table.target);
        Ok(join(&indexed, ", ", left))
    }

    fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    fn is_local(&self) -> bool {
        self.is_local
    }
}

impl SyncDriver {
    async fn attempt(
        &self,
        context: &JobContext,
        run: &mut RunContext,
        legacy: &mut Legacy,
    ) -> Result<Infallible> {
        let mut session = Session::open(context, self.connect, run, legacy).await?;
        let served = async {
            start::start(&mut session, run).await?;
            serve(&mut session, run).await
        };
        let Err(error) = served.await;
        if let Some(due) = load::mends(&session, &error) {
            tracing::warn!(
                job = context.job.name,
                "tables are loaded again: {}",
                cause_of(&error.message)
            );
            session.legacy.due.extend(due);
            return Err(error.with(REOPEN, true));
        }
        let stored = std::mem::take(&mut session.stored);
        drop(session);
        if error.is_retryable() {
            return Err(error);
        } else if matches!(error.reason, Reason::UnknownInstance | Reason::UnknownTable) {
            // It has just been dropped, which the next run deals with.
            return Err(retry(error.message));
        }
        let found = timeout(PATIENCE, check::true_cause(context, self.connect, &stored)).await;
        Err(found.ok().flatten().unwrap_or(error))
    }

    /// Says in the status who holds the target up, while the run makes no progress.
    async fn name_blockers(
        &self,
        context: &JobContext,
        status: watch::Sender<JobStatus>,
    ) -> Infallible {
        loop {
            sleep(TICK).await;
            // DDL waits for its lock only now and then.
            let ask = async {
                let mut sink = (self.connect)(context, Access::Existing).await?;
                loop {
                    match sink.blocker().await? {
                        Some(blocker) => return Ok::<_, Error>(blocker),
                        None => sleep(TICK / 4).await,
                    }
                }
            };
            let blocker = match context.pulse.silence() >= ASK_AFTER {
                true => timeout(ASK_AFTER, ask).await.ok().and_then(Result::ok),
                false => Some(String::new()),
            };
            if let Some(blocker) = blocker {
                status.send_if_modified(|status| {
                    std::mem::replace(&mut status.blocker, blocker) != status.blocker
                });
            }
        }
    }
}

/// Follows changes, and verifies on request.
async fn serve(session: &mut Session<'_>, run: &mut RunContext) -> Result<Infallible> {
    let more = Pull::new().max_bytes(BATCH_BYTES as u32);
    let first = more.clone().wait(TICK);
    loop {
        load::load_due(session).await?;
        status::report(session);
        session.sink.tend().await?;
        if let Some(asked) = session.legacy.verification.take() {
            answer(session, asked).await?;
        }
        select! {
            biased;
            Some(asked) = run.verifications.recv() => {
                // The connection can have been idle for long, so a new one is as likely to work.
                session.legacy.verification = Some(asked);
                session.check_target().await.map_err(|error| error.with(REOPEN, true))?;
            }
            page = next_page(session, &first) => match page? {
                Some(page) => {
                    follow::step(session, page, &more).await?;
                    survey::if_due(session).await?;
                }
                None => {
                    session.check_tables(&session.state.tables).await?;
                    survey::list(session).await?;
                    session.context.pulse.beat();
                }
            }
        }
    }
}

/// With no table in step there is nothing to pull, and this only pauses.
async fn next_page(session: &mut Session<'_>, first: &Pull) -> Result<Option<Page>> {
    if session.is_following {
        // Changes wait here for the target's next commit, and not in a transaction there.
        while Instant::now() < session.next_commit {
            sleep_until(session.next_commit.min(Instant::now() + TICK)).await;
            session.context.pulse.beat();
            session.sink.tend().await?;
        }
        return pull(session.consumer()?, first).await.map(Some);
    }
    sleep(TICK / 2).await;
    Ok(None)
}

/// After a verification that has failed or was abandoned, the sync needs a new connection.
async fn answer(session: &mut Session<'_>, mut asked: Verification) -> Result<()> {
    let reopen = || reopen("a verification has ended early");
    let verified = select! {
        verified = verify::verify(session, asked.repair) => verified,
        () = asked.answer.closed() => return Err(reopen()),
    };
    match verified {
        Err(error)
            if error.facts.contains_key(REOPEN) || load::mends(session, &error).is_some() =>
        {
            session.legacy.verification = Some(asked);
            Err(error)
        }
        verified => {
            let has_failed = verified.is_err();
            let _ = asked.answer.send(verified);
            if has_failed { Err(reopen()) } else { Ok(()) }
        }
    }
}
