//! The checkers of a source's three promises. They see only what a user sees: the public API, and
//! PostgreSQL's own tables.

pub mod mirror;
pub mod replay;
mod table;

use anyhow::{Context, Result, ensure};

use self::mirror::Mirror;
use super::script::{Expected, ExpectedMirror, MARK, OUTBOX};
use crate::support::{ChangeKind, Client, JobState, JobStatus, TableState};

/// Checks all that can be checked while the source exists. Call it when `verify` has found no
/// difference, `status` is from after that, and nothing writes.
pub async fn check(
    client: &Client,
    session: &tokio_postgres::Client,
    status: &JobStatus,
    expected: &Expected,
) -> Result<()> {
    let mirrors = Mirror::read_all(client, "public").await?;
    for mirror in &mirrors {
        ensure!(!mirror.mentions(MARK), "the excluded column has flowed into {}", mirror.name);
    }
    candid(session, status, &mirrors, &expected.mirrors).await.context("candid")?;
    unattended(status, &mirrors, expected.events).context("unattended")
}

/// Each table has one mirror, which equals it, and whose changes lead to its rows.
async fn candid(
    session: &tokio_postgres::Client,
    status: &JobStatus,
    mirrors: &[Mirror],
    expected: &[ExpectedMirror],
) -> Result<()> {
    let behind = status.tables.iter().find(|table| table.state() != TableState::Following);
    ensure!(behind.is_none(), "the source says that it follows, but has {behind:?}");
    for (expected, mirror) in pair(session, status, expected, mirrors).await? {
        let which = || format!("the mirror {} of the table {}", mirror.name, expected.table);
        table::compare(session, expected, mirror, &status.notes).await.with_context(which)?;
        replay::check(mirror).with_context(which)?;
    }
    Ok(())
}

/// A mirror belongs to the table that has its name, or else to one that had it.
async fn pair<'a>(
    session: &tokio_postgres::Client,
    status: &JobStatus,
    expected: &'a [ExpectedMirror],
    mirrors: &'a [Mirror],
) -> Result<Vec<(&'a ExpectedMirror, &'a Mirror)>> {
    let (mut tables, mut left) = (Vec::from_iter(expected), Vec::from_iter(mirrors));
    let mut pairs = Vec::new();
    while !tables.is_empty() {
        let fits = |table: &ExpectedMirror, mirror: &Mirror| {
            let namesake = expected.iter().find(|other| other.table == mirror.name);
            table.names.contains(&mirror.name)
                && namesake.is_none_or(|other| other.table == table.table)
        };
        // Two tables can have had one name, so that with less choice goes first.
        tables.sort_by_key(|table| left.iter().filter(|mirror| fits(table, mirror)).count());
        let table = tables.remove(0);
        let own = left.iter().position(|mirror| mirror.name == table.table && fits(table, mirror));
        let mut at = own;
        // After a swap, which of its names a table's mirror has depends on when the source looked.
        for (n, mirror) in left.iter().enumerate().filter(|(_, own)| fits(table, own)) {
            let is_equal =
                async || table::compare(session, table, mirror, &status.notes).await.is_ok();
            if at.is_none() || (own.is_none() && is_equal().await) {
                at = Some(n);
            }
        }
        let at =
            at.with_context(|| format!("{} has no mirror in {:?}", table.table, table.names))?;
        pairs.push((table, left.remove(at)));
    }
    let left = Vec::from_iter(left.iter().map(|mirror| &mirror.name));
    ensure!(left.is_empty(), "no table is left for the mirrors {left:?}");
    Ok(pairs)
}

/// A stop lasts until a person ends it, so a look before each pause, kill and check finds any.
pub fn never_stopped(status: &JobStatus) -> Result<()> {
    ensure!(status.state() != JobState::Stopped, "unattended: stopped: {}", status.last_error);
    Ok(())
}

/// With no person's help, nothing was missed, and each event came once and in order, by the stream.
pub fn unattended(status: &JobStatus, mirrors: &[Mirror], events: u32) -> Result<()> {
    never_stopped(status)?;
    for mirror in mirrors {
        let gap = mirror.events.iter().find(|event| event.change.kind() == ChangeKind::Gap);
        ensure!(gap.is_none(), "{} has a gap: {gap:?}", mirror.name);
    }
    let [table, column] = OUTBOX;
    let outbox = mirrors.iter().find(|mirror| mirror.name == table).context("no outbox")?;
    let mut came = Vec::new();
    for event in outbox.events.iter().filter(|event| event.change.kind() == ChangeKind::Insert) {
        let number = event.after(column).and_then(|value| value.as_integer());
        let is_streamed = event.change.origin.as_ref().is_some_and(|origin| !origin.resync);
        ensure!(is_streamed, "the event {number:?} came by a resync");
        came.push(number.context("an event came without its number")?);
    }
    ensure!(came.iter().copied().eq(1..=events.into()), "of {events} events, these came: {came:?}");
    Ok(())
}

/// Drops the source, which must leave nothing behind. The application checks the rest of the
/// promise, at each statement.
pub async fn harmless(client: &Client, session: &tokio_postgres::Client, job: &str) -> Result<()> {
    client.drop_job(job, false).await.context("harmless: the source cannot be dropped")?;
    let query = "SELECT slot_name FROM pg_replication_slots UNION ALL \
                 SELECT pubname FROM pg_publication UNION ALL SELECT evtname FROM pg_event_trigger";
    let left = session.query(query, &[]).await?;
    let left = Vec::from_iter(left.iter().map(|row| row.get::<_, &str>(0)));
    ensure!(left.is_empty(), "harmless: the source has left {left:?}");
    Ok(())
}
