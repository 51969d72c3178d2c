//! Compares the target with a snapshot of our tables, and writes the differences. Loads,
//! verifications and repairs all use this.
//!
//! Both sides are compared in the target's form of values. The sync does not follow changes
//! meanwhile, so the target stays at the snapshot's commit while writes to the cluster go on.

use futures_util::{Stream, StreamExt, TryStreamExt};
use sillage_client::SnapshotRead;
use sillage_connector::{Comparison, Difference, Side, fatal, retry};
use sillage_proto::{
    Reason, Result,
    v1::{Row, Snapshot, Table, TableComparison, VerifyJobResponse},
};
use tokio::{sync::mpsc, try_join};

use crate::{
    dropped, follow,
    mapping::Mapping,
    repair::Repair,
    session::{SNAPSHOT_KEEP, Session},
};

/// Asks a comparison to collect its differences for repair.
struct RepairMode<'a> {
    waiting: &'a mut Repair,
    /// Whether rows that only the target has may be deleted. If not, such a row stops the sync.
    deletes: bool,
}

/// The snapshot's table for the synced table at `index`, if the snapshot has it.
fn table_at<'s>(session: &Session, snapshot: &'s Snapshot, index: usize) -> Option<&'s Table> {
    snapshot.tables.iter().find(|table| table.id == session.state.tables[index].id)
}

/// The rows that the target's table should have, [picked](Mapping::pick).
fn pages(
    session: &Session<'_>,
    snapshot: &Snapshot,
    index: usize,
    table: &Table,
) -> Result<impl Stream<Item = Result<Vec<Row>>> + use<>> {
    let indexes = session.tables[index].indexes(&table.columns)?;
    let read = SnapshotRead::new(&snapshot.id, &table.full_name().to_string());
    let read = read.condition(&session.rules(&session.tables[index].listed)?.condition);
    Ok(session.client().read_snapshot(read).map(move |page| match page {
        Ok(page) => Ok(page.rows.into_iter().map(|row| Mapping::pick(&indexes, row)).collect()),
        Err(error) if error.reason == Reason::SnapshotExpired => Err(retry(error.message)),
        Err(error) => Err(error),
    }))
}

async fn compare(
    session: &mut Session<'_>,
    snapshot: &Snapshot,
    index: usize,
    table: &Table,
    mode: Option<RepairMode<'_>>,
) -> Result<TableComparison> {
    let (mut pages, mapping) = (pages(session, snapshot, index, table)?, &session.tables[index]);
    let (name, key) = (table.full_name().to_string(), mapping.layout.key.clone());
    let mut comparison = Comparison::new(&name, key, &session.context.temp);
    while let Some(rows) = pages.try_next().await? {
        comparison.push(Side::Origin, mapping.fit_all(rows)?).await?;
    }
    let (sender, mut receiver) = mpsc::channel::<Vec<Row>>(1);
    let take = async {
        while let Some(rows) = receiver.recv().await {
            let rows = rows.into_iter().map(|row| mapping.normalize(row)).collect();
            comparison.push(Side::Copy, rows).await?;
        }
        Ok(())
    };
    try_join!(session.target.read(&mapping.layout, sender), take)?;
    let Some(RepairMode { waiting, deletes }) = mode else {
        return comparison.finish(None).await;
    };
    let (sender, mut receiver) = mpsc::channel(64);
    let take = async move {
        while let Some(difference) = receiver.recv().await {
            if let (Difference::Extra(row), false) = (&difference, deletes) {
                return Err(fatal(format!(
                    "the target already has {}, and we do not; run `sillage sync recopy` to \
                     have such rows deleted, or move them away and resume the sync",
                    mapping.describe(&mapping.key(row))
                )));
            }
            waiting.push(mapping, difference).await?;
        }
        Ok(())
    };
    Ok(try_join!(comparison.finish(Some(sender)), take)?.0)
}

fn count_copied(session: &Session<'_>, rows: u64) {
    session.status.send_modify(|status| {
        status.copied_rows += rows;
        status.rows += rows;
    });
}

/// Makes the target equal to the snapshot's tables, in the open transaction. An empty table is
/// filled straight from the snapshot, with no comparison.
pub async fn copy(session: &mut Session<'_>, snapshot: &Snapshot, deletes: bool) -> Result<()> {
    let mut waiting = Repair::new(&session.tables, &session.context.temp);
    session.status.send_modify(|status| status.copied_rows = 0);
    for index in waiting.order.clone() {
        let Some(table) = table_at(session, snapshot, index) else { continue };
        session.status.send_modify(|status| status.copy_table = table.full_name().to_string());
        if session.target.has_rows(&session.tables[index].layout.name).await? {
            let mode = RepairMode { waiting: &mut waiting, deletes };
            let compared = compare(session, snapshot, index, table, Some(mode)).await?;
            waiting.write(&mut *session.target, &session.tables[index]).await?;
            count_copied(session, compared.rows);
            continue;
        }
        let mut pages = pages(session, snapshot, index, table)?;
        let mapping = &session.tables[index];
        let mut next = pages.try_next().await?;
        while let Some(rows) = next {
            let rows = mapping.fit_all(rows)?;
            count_copied(session, rows.len() as u64);
            let insert = waiting.insert(&mut *session.target, mapping, rows);
            next = try_join!(pages.try_next(), insert)?.0;
        }
    }
    waiting.finish(&mut *session.target, &session.tables).await
}

/// Compares all tables as of one new commit. A repair is one target transaction.
pub async fn verify(session: &mut Session<'_>, repair: bool) -> Result<VerifyJobResponse> {
    let mut ours = session.client().list_tables().await?;
    dropped::check_followed(session, &ours)?;
    ours.retain(|table| session.state.tables.iter().any(|synced| synced.id == table.id));
    let names = Vec::from_iter(ours.iter().map(|table| table.full_name().to_string()));
    let snapshot = session.client().create_snapshot_for(names, SNAPSHOT_KEEP).await?;
    let verified = verify_at(session, &snapshot, repair).await;
    let released = session.client().release_snapshot(&snapshot.id).await;
    verified.and_then(|verified| released.map(|()| verified))
}

async fn verify_at(
    session: &mut Session<'_>,
    snapshot: &Snapshot,
    repair: bool,
) -> Result<VerifyJobResponse> {
    follow::catch_up(session, snapshot.lsn.parse()?).await?;
    // The target's tables can have been altered by hand.
    session.map_tables().await?;
    let mut waiting = Repair::new(&session.tables, &session.context.temp);
    let mut tables = Vec::new();
    for index in 0..session.tables.len() {
        let Some(table) = table_at(session, snapshot, index) else { continue };
        let mode = repair.then_some(RepairMode { waiting: &mut waiting, deletes: true });
        tables.push(compare(session, snapshot, index, table, mode).await?);
    }
    // What was read is of this commit only if no later run has written meanwhile.
    session.check_target().await?;
    let repaired = repair && tables.iter().any(|table| table.differences > 0);
    if repaired {
        session.target.begin().await?;
        waiting.finish(&mut *session.target, &session.tables).await?;
        session.save(session.position, None).await?;
    }
    Ok(VerifyJobResponse { lsn: snapshot.lsn.clone(), tables, repaired })
}
