//! Fills empty tables from a snapshot in many transactions. Each stores how far it has come, so an
//! interrupted load goes on from there.

use std::time::Duration;

use futures_util::TryStreamExt;
use prost::Message;
use sillage_connector::retry;
use sillage_proto::{Reason, Result};
use tokio::{time::Instant, try_join};

use super::{rows, session::Session, status};

/// How long a transaction takes pages.
pub const FILL_FOR: Duration = Duration::from_secs(1);

/// Goes on with the fills that an earlier run has begun, if their snapshot is still held. A table that is
/// blocked needs a later one.
pub async fn resume(session: &mut Session<'_>, snapshot: &str) -> Result<()> {
    let has_begun = |index: &usize| {
        let table = &session.state.tables[*index];
        table.due.as_ref().is_some_and(|due| due.fill.is_some())
            && !session.legacy.blocked.contains_key(&table.id)
    };
    let begun = Vec::from_iter(session.state.due().filter(has_begun).map(|index| (index, true)));
    session.loading = begun.iter().map(|(index, _)| session.state.tables[*index].id).collect();
    let order = session.sink.fillable(&begun).await?;
    match fill(session, snapshot, order).await {
        Err(error) if error.reason != Reason::SnapshotExpired => return Err(error),
        _ => session.state.snapshot = None,
    }
    session.store().await?;
    session.client().release_snapshot(snapshot).await
}

/// Fills tables from where their states say. No transaction is open when it fails to read a first page.
pub async fn fill(session: &mut Session<'_>, snapshot: &str, order: Vec<usize>) -> Result<()> {
    status::report(session);
    let mut began = None;
    for index in order {
        let table = &session.state.tables[index];
        let Some(mut at) = table.due.as_ref().and_then(|due| due.fill.clone()) else { continue };
        let (name, mut pages) = (table.listed.clone(), rows::pages(session, snapshot, index, &at)?);
        let mut next = pages
            .try_next()
            .await
            .map_err(|error| if began.is_some() { retry(error.message) } else { error })?;
        while let Some(page) = next {
            if began.is_none() {
                session.sink.begin().await?;
                began = Some(Instant::now());
            }
            let (rows, bytes) = (page.rows.len() as u64, page.encoded_len() as u64);
            (at.token, at.rows, at.bytes) =
                (page.next_page_token, at.rows + rows, at.bytes + bytes);
            let read = async { pages.try_next().await.map_err(|error| retry(error.message)) };
            next = try_join!(read, session.sink.fill(index, page.rows))?.0;
            status::count(&session.status, &name, rows, bytes);
            let table = &mut session.state.tables[index];
            table.due.get_or_insert_default().fill = Some(at.clone());
            table.due.take_if(|_| next.is_none());
            if began.take_if(|at| at.elapsed() >= FILL_FOR).is_some() {
                session.commit(session.position).await?;
                status::report(session);
            }
        }
    }
    if began.is_some() { session.commit(session.position).await } else { Ok(()) }
}
