//! The [`Driver`] of syncs, and the main loop of a run.

use std::convert::Infallible;

use async_trait::async_trait;
use sillage_client::Pull;
use sillage_connector::{CheckOutcome, Driver, JobContext, OtherJob, RunContext, Verification};
use sillage_proto::{Result, v1::JobState};
use tokio::{select, sync::mpsc};

use crate::{
    apply::pull,
    check,
    follow::{self, TICK},
    reconcile,
    session::{Session, consumer_name},
    start::start,
    target::{Access, BATCH_BYTES, Connect},
};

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
        loop {
            let mut session = Session::open(context, self.connect, run).await?;
            start(&mut session, run.recopies).await?;
            match serve(session, &mut run.verifications).await {
                Err(error) if !error.is_retryable() => {
                    return Err(check::missing_table(context, self.connect).await.unwrap_or(error));
                }
                served => served?,
            }
        }
    }

    async fn remove(&self, context: &JobContext) -> Result<()> {
        context.client.drop_consumer_if_exists(&consumer_name(context)).await?;
        let mut target = (self.connect)(context, Access::Existing).await?;
        match target.stored().await? {
            Some(_) => target.forget().await,
            None => Ok(()),
        }
    }
}

/// Follows changes, and verifies on request. Returns `Ok` when a verification has failed or was
/// abandoned, as the sync then needs a new connection.
async fn serve(mut session: Session<'_>, asked: &mut mpsc::Receiver<Verification>) -> Result<()> {
    follow::report_position(&session);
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
                    verified = reconcile::verify(&mut session, repair) => verified,
                    () = answer.closed() => return Ok(()),
                };
                let has_failed = verified.is_err();
                let _ = answer.send(verified);
                if has_failed {
                    return Ok(());
                }
            }
            page = pull(session.consumer()?, &first) => {
                follow::step(&mut session, page?, &more).await?;
            }
        }
    }
}
