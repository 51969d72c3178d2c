//! The [`Driver`] of syncs, and the main loop of a run.

use std::convert::Infallible;

use async_trait::async_trait;
use sillage_client::Pull;
use sillage_connector::{CheckOutcome, Driver, JobContext, OtherJob, RunContext, Verification};
use sillage_proto::{
    Result,
    v1::{JobState, TableState},
};
use tokio::{select, sync::mpsc, time::sleep};

use crate::{
    apply::{RELOAD, pull},
    check,
    follow::{self, TICK},
    reconcile,
    session::{Session, consumer_name},
    start::start,
    target::{Access, BATCH_BYTES, Connect},
};

/// How long a load waits for a source's heals.
const HEAL_TICKS: usize = 3600;

/// The driver of syncs into one kind of database.
pub struct SyncDriver {
    /// How to connect to that kind of database.
    pub connect: Connect,
}

#[async_trait]
impl Driver for SyncDriver {
    async fn check(&self, context: &JobContext, others: &[OtherJob]) -> Result<CheckOutcome> {
        check::check(context, self.connect, others).await
    }

    async fn run(&self, context: &JobContext, run: &mut RunContext) -> Result<Infallible> {
        let mut reloads = false;
        loop {
            let mut session = Session::open(context, self.connect, run).await?;
            match start(&mut session, run.recopies, std::mem::take(&mut reloads)).await {
                Err(error) if error.facts.contains_key(RELOAD) => {
                    reloads = true;
                    continue;
                }
                started => started?,
            }
            let served = serve(&mut session, &mut run.verifications).await;
            let may_be_early =
                session.has_met_heal && session.tables.iter().any(|table| table.is_referenced);
            drop(session);
            match served {
                Err(error) if error.facts.contains_key(RELOAD) => reloads = true,
                // A load writes parents first, and meets any other fault again.
                Err(error) if !error.is_retryable() && may_be_early => {
                    until_healed(context).await?;
                    reloads = true;
                }
                Err(error) if !error.is_retryable() => {
                    return Err(check::missing_table(context, self.connect).await.unwrap_or(error));
                }
                served => served?,
            }
        }
    }

    async fn remove(&self, context: &JobContext) -> Result<String> {
        context.client.drop_consumer_if_exists(&consumer_name(context)).await?;
        let mut target = (self.connect)(context, Access::Existing).await?;
        if target.stored().await?.is_some() {
            target.forget().await?;
        }
        Ok(String::new())
    }
}

/// Waits until no source of the database heals. A table that is kept by comparison always does.
async fn until_healed(context: &JobContext) -> Result<()> {
    for _ in 0..HEAL_TICKS {
        let jobs = context.client.list_jobs().await?;
        let mut statuses = jobs.iter().flat_map(|job| &job.status);
        if statuses.all(|status| status.tables.iter().all(|own| own.state() != TableState::Healing))
        {
            break;
        }
        sleep(TICK).await;
    }
    Ok(())
}

/// Follows changes, and verifies on request. Returns `Ok` when a verification has failed or was
/// abandoned, as the sync then needs a new connection.
async fn serve(session: &mut Session<'_>, asked: &mut mpsc::Receiver<Verification>) -> Result<()> {
    follow::report_position(session);
    session.status.send_modify(|status| {
        status.set_state(JobState::Following);
        status.copy_table.clear();
    });
    let more = Pull::new().max_bytes(BATCH_BYTES as u32);
    let first = more.clone().wait(TICK);
    loop {
        select! {
            biased;
            Some(Verification { repair, mut answer }) = asked.recv() => {
                let verified = select! {
                    verified = reconcile::verify(session, repair) => verified,
                    () = answer.closed() => return Ok(()),
                };
                let has_failed = verified.is_err();
                let _ = answer.send(verified);
                if has_failed {
                    return Ok(());
                }
            }
            page = pull(session.consumer()?, &first) => {
                follow::step(session, page?, &more).await?;
            }
        }
    }
}
