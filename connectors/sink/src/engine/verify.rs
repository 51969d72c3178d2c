//! Compares the target with a snapshot of our tables, by reading it back. The sync follows no changes
//! meanwhile, so the target stays at the snapshot's commit while writes to the cluster go on.

use futures_util::{StreamExt, TryStreamExt};
use sillage_connector::{Comparison, Side, fatal};
use sillage_proto::{
    Result,
    v1::{Snapshot, Table, TableComparison, VerifyJobResponse},
};

use super::{
    follow, load, log, rows,
    session::{SNAPSHOT_KEEP, Session},
    status, survey,
};
use crate::{
    plan::canonical::canonical_row,
    sink::{Form, Reconciled},
};

/// Compares all tables as of one new commit. A repair is one target transaction, and is read back too.
pub async fn verify(session: &mut Session<'_>, repair: bool) -> Result<VerifyJobResponse> {
    if repair && session.sync.log {
        return Err(fatal(
            "a log is only appended to; leave out --repair, or add a snapshot to it with `sillage sync recopy`",
        ));
    }
    let ours = survey::list(session).await?;
    if session.is_following {
        // The target's tables can have been altered by hand.
        survey::open(session).await?;
    }
    load::load_due(session).await?;
    check_in_step(session)?;
    let is_synced = |table: &&Table| session.state.tables.iter().any(|own| own.id == table.id);
    let names =
        Vec::from_iter(ours.iter().filter(is_synced).map(|own| own.full_name().to_string()));
    if names.is_empty() {
        return Ok(VerifyJobResponse { lsn: session.position.to_string(), ..Default::default() });
    }
    let snapshot = session.client().create_snapshot_for(names, SNAPSHOT_KEEP).await?;
    let verified = verify_at(session, &snapshot, repair).await;
    let released = session.client().release_snapshot(&snapshot.id).await;
    verified.and_then(|verified| released.map(|()| verified))
}

fn check_in_step(session: &Session<'_>) -> Result<()> {
    status::report(session);
    match &*session.status.borrow().out_of_step {
        "" => Ok(()),
        why => {
            Err(fatal(format!("the target is not in step, as {why}; see `sillage sync status`")))
        }
    }
}

async fn verify_at(
    session: &mut Session<'_>,
    snapshot: &Snapshot,
    repair: bool,
) -> Result<VerifyJobResponse> {
    follow::catch_up(session, snapshot.lsn.parse()?).await?;
    check_in_step(session)?;
    let (mut tables, mut differing) = (Vec::new(), Vec::new());
    for index in 0..session.state.tables.len() {
        let synced = &session.state.tables[index];
        let dropped =
            || fatal(format!("table {} was dropped; see `sillage sync list`", synced.listed));
        let table = snapshot.tables.iter().find(|own| own.id == synced.id).ok_or_else(dropped)?;
        let found = match session.sync.log {
            true => log::compare(session, index, table, snapshot.lsn.parse()?).await?,
            false => compare(session, &snapshot.id, index, table).await?,
        };
        differing.extend((repair && found.differences > 0).then_some((index, table)));
        tables.push(found);
    }
    // What was read is of this commit only if no later run has written meanwhile.
    session.check_target().await?;
    if !differing.is_empty() {
        mend(session, &snapshot.id, &differing).await?;
    }
    Ok(VerifyJobResponse { lsn: snapshot.lsn.clone(), tables, repaired: !differing.is_empty() })
}

async fn mend(session: &mut Session<'_>, snapshot: &str, tables: &[(usize, &Table)]) -> Result<()> {
    let mut all = Vec::new();
    for &(index, table) in tables {
        let pages = rows::encoded_pages(session, snapshot, index, &rows::start_of(table))?;
        all.push(Reconciled {
            index,
            pages: pages.boxed(),
            trail: Default::default(),
            deletes: true,
        });
    }
    session.sink.begin().await?;
    session.sink.reconcile(all).await.map_err(|error| fatal(error.message))?;
    session.save(session.position, None).await?;
    for &(index, table) in tables {
        let TableComparison { table, differences, .. } =
            compare(session, snapshot, index, table).await?;
        if differences > 0 {
            return Err(fatal(format!(
                "rows of {table} still differ after the repair, {differences} in all; look in the target for a \
                 trigger, another writer, or a column that alters its values"
            )));
        }
    }
    Ok(())
}

async fn compare(
    session: &mut Session<'_>,
    snapshot: &str,
    index: usize,
    table: &Table,
) -> Result<TableComparison> {
    let mut pages = rows::pages(session, snapshot, index, &rows::start_of(table))?;
    let synced = &session.state.tables[index];
    let columns = synced.columns.iter().zip(session.sink.forms(index)).enumerate();
    let (places, columns): (Vec<_>, Vec<_>) = columns
        .filter(|(_, (_, form))| *form != Form::Computed)
        .map(|(at, (own, form))| (at, (own.column(), form)))
        .unzip();
    let same = |row| canonical_row(&columns, row);
    let key = synced.key.iter().filter_map(|id| columns.iter().position(|(own, _)| own.id == *id));
    let mut comparison =
        Comparison::new(&table.full_name().to_string(), key.collect(), &session.context.temp);
    while let Some(page) = pages.try_next().await? {
        let rows = page.rows.into_iter().map(|row| same(rows::pick(&places, row)));
        comparison.push(Side::Origin, rows.collect()).await?;
    }
    let names = Vec::from_iter(columns.iter().map(|(own, _)| own.name.clone()));
    rows::compare_target(session, index, &names, comparison, |row| Some(same(row))).await
}
