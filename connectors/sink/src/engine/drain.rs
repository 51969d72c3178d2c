//! Applies the last changes of a table that was dropped here while the sync was behind. They must
//! reach the target before the sync forgets the table, or a transaction that wrote several tables
//! would arrive only in part.

use sillage_client::Pull;
use sillage_connector::{problem, retry};
use sillage_proto::{
    Error, Lsn, Reason, Result, cause_of,
    v1::{End, OnDestructive, Table},
};

use super::{follow, session::Session, survey};
use crate::{sink::BATCH_BYTES, stored::SyncedTable};

/// Follows up to the drop, if a synced table is no longer among `ours`.
pub async fn drain(session: &mut Session<'_>, ours: &[Table]) -> Result<()> {
    let is_gone = |synced: &&SyncedTable| {
        synced.due.is_none() && ours.iter().all(|table| table.id != synced.id)
    };
    let gone = session.state.tables.iter().filter(is_gone).map(|synced| synced.instance.clone());
    let gone = Vec::from_iter(gone);
    if gone.is_empty() {
        return Ok(());
    }
    follow_to_drop(session, gone).await.or_else(|error| check_drained(session, error))
}

/// `gone` names the dropped tables' instances. The consumer is never moved by a seek here, as a
/// seek could attach it to a new instance with the same name.
async fn follow_to_drop(session: &mut Session<'_>, gone: Vec<String>) -> Result<()> {
    let consumer = match session.client().get_consumer(&session.context.consumer()).await {
        Err(error) if error.reason == Reason::UnknownConsumer => Default::default(),
        found => found?,
    };
    if gone.iter().any(|instance| !consumer.instances.contains(instance))
        || consumer.through_lsn.parse::<Lsn>()? > session.position
    {
        // The consumer no longer holds the changes that the target may lack. Asking for the
        // dropped instances gives an error that says whether there were any.
        return session.client().bounds(gone).await.map(drop);
    }
    session.acquire().await?;
    let pull = Pull::new().max_bytes(BATCH_BYTES as u32);
    let written = pull.clone().to(End::lsn(session.position));
    while session.consumer()?.pull(&written).await?.more {}
    let mut page = session.consumer()?.pull(&pull).await?;
    survey::open(session).await?;
    while page.more || !page.changes.is_empty() || page.capture_stopped {
        if follow::step(session, page, &pull).await? {
            return Err(retry("the database's capture job is stopped; start it"));
        }
        page = session.consumer()?.pull(&pull).await?;
    }
    Ok(())
}

/// Succeeds if `error` only means that the consumer can go no further with a dropped table. Nothing can bring
/// back changes of it that are no longer kept, so the sync says that, and goes on.
fn check_drained(session: &mut Session<'_>, error: Error) -> Result<()> {
    use Reason::*;
    if !matches!(error.reason, UnknownInstance | UnknownConsumer | PositionDiverged | LsnExpired) {
        return Err(error);
    }
    let is_lost = error.fact::<Lsn>("last_lsn").is_some_and(|last| last > session.position);
    if is_lost && session.sync.on_destructive() != OnDestructive::Apply {
        let cause = format!(
            "a table that stays in the target lacks its last changes, as {}",
            cause_of(&error.message)
        );
        tracing::warn!(job = session.context.job.name, "{cause}");
        session.legacy.loss =
            Some(problem(cause, "check that table, and resume the sync to end this note"));
    }
    Ok(())
}
