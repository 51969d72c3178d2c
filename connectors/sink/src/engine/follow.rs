//! Moves a sync forward page by page. Around each target transaction it reports the position, commits
//! the consumer, and checks that no other run has taken the target over.

use std::time::Duration;

use sillage_client::Pull;
use sillage_connector::retry;
use sillage_proto::{
    Error, Lsn, Reason, Result,
    v1::{End, Page},
};
use tokio::time::Instant;

use super::{
    apply::{pull, transact},
    session::Session,
};
use crate::sink::BATCH_BYTES;

/// How long a pull waits for a change, and how often the consumer is committed.
pub const TICK: Duration = Duration::from_secs(1);
/// How often an idle sync checks that the target still has its lease and position.
const IDLE_CHECK: Duration = Duration::from_secs(5);

/// Follows up to the commit `lsn`, and no further.
pub async fn catch_up(session: &mut Session<'_>, lsn: Lsn) -> Result<()> {
    let range = Pull::new().max_bytes(BATCH_BYTES as u32).to(End::lsn(lsn));
    while session.position < lsn {
        let page = pull(session.consumer()?, &range).await?;
        if step(session, page, &range).await? && session.position < lsn {
            let message = "the database's capture job is stopped; start it, and try again";
            return Err(Error::new(Reason::CaptureStopped, message));
        }
    }
    Ok(())
}

/// Applies `page`, and any further pages of the same target transaction. Returns true if no more
/// changes can come because the capture job is stopped.
pub async fn step(session: &mut Session<'_>, mut page: Page, more: &Pull) -> Result<bool> {
    let is_idle = page.changes.is_empty() && !page.partial_transaction;
    if is_idle {
        session.position = session.position.max(page.through_lsn.parse()?);
    } else {
        page = transact(session, page, more).await?;
    }
    session.context.pulse.beat();
    session.status.send_modify(|status| status.position = session.position.to_string());
    // Before a wait for the next commit too, or the changes that the target has would count as lag.
    if session.next_commit.max(Instant::now()) >= session.released_at + TICK
        || (is_idle && !page.more)
    {
        release(session, &page).await?;
    }
    let has_come_to_rest = std::mem::replace(&mut session.is_idle, is_idle) != is_idle && is_idle;
    if has_come_to_rest || session.checked_at.elapsed() >= IDLE_CHECK {
        session.check_target().await?;
    }
    Ok(page.capture_stopped && !page.more)
}

/// Commits the consumer at `page`, which has been applied, if it holds any change.
async fn release(session: &mut Session<'_>, page: &Page) -> Result<()> {
    let gone = |error: Error| retry(error.message);
    let consumer =
        session.client().get_consumer(&session.context.consumer()).await.map_err(gone)?;
    if consumer.lag_changes > 0 {
        // Changes that were filtered out move the position, too.
        if session.stored.position != session.position.to_string() {
            session.sink.begin().await?;
            session.save(session.position, None).await?;
        }
        session.consumer()?.commit(&page.position).await.map_err(gone)?;
    }
    session.released_at = Instant::now();
    Ok(())
}
