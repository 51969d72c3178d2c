//! What a session does before it follows changes: it deals with tables that were dropped or removed,
//! finds those that are due, and claims the target.

use sillage_connector::{RunContext, fatal, retry};
use sillage_proto::{
    Error, Reason, Result,
    name::fold,
    v1::{SyncSettings, Table},
};

use super::{drain, dropped, session::Session, survey};
use crate::{
    plan::names,
    stored::{SyncState, SyncedTable},
};

pub async fn start(session: &mut Session<'_>, run: &RunContext) -> Result<()> {
    let ours = session.client().list_tables().await?;
    survey::find_mirrors(session, &ours);
    let Err(error) = prepare(session, &ours, run).await else { return Ok(()) };
    // A table that has just been dropped can be the cause, and the next run knows of that.
    let now = session.client().list_tables().await?;
    let is_gone = |old: &Table| now.iter().all(|table| table.id != old.id);
    Err(if ours.iter().any(is_gone) { retry(error.message) } else { error })
}

async fn prepare(session: &mut Session<'_>, ours: &[Table], run: &RunContext) -> Result<()> {
    let mark = session.mark();
    let (state, sync) = (&mut session.state, session.sync);
    let is_recopy = run.recopies > state.recopies;
    state.recopies = state.recopies.max(run.recopies);
    let is_removed = |synced: &mut SyncedTable| names::rules(sync, &synced.listed).is_none();
    let removed = Vec::from_iter(state.tables.extract_if(.., is_removed));
    state.dropped.retain(|listed| names::rules(sync, listed).is_some());
    let asked = take_table_recopies(state, sync, ours, run);
    for synced in &mut state.tables {
        if is_recopy || asked.contains(&synced.id) {
            let due = synced.make_due("a recopy was asked for", mark.clone());
            (due.deletes, due.is_requested, due.fill) = (true, true, None);
            state.snapshot = None;
        }
        if let Some((_, cause)) = session.legacy.due.iter().find(|own| own.0 == synced.listed) {
            synced.make_due(cause, mark.clone());
        }
    }
    for table in &removed {
        session.sink.release(table).await?;
    }
    if !is_recopy {
        drain::drain(session, ours).await?;
    }
    let gone = dropped::remove_from_state(session, ours, is_recopy)?;
    survey::find_wanted(session, ours, is_recopy)?;
    let state = &session.state;
    if state.due().count() < state.tables.len() || state.snapshot.is_some() {
        match session.attach(&session.state.tables.clone(), session.position).await {
            Ok(()) => session.is_following = true,
            Err(error) => lose_changes(session, error)?,
        }
    }
    let has_fewer = !(gone.is_empty() && removed.is_empty());
    if has_fewer && !session.is_following {
        // The consumer may be of instances that are gone, but its lease still fences. If there is none, no
        // run can follow changes.
        match session.acquire().await {
            Err(error) if error.reason == Reason::UnknownConsumer => session.claim().await?,
            acquired => acquired?,
        }
    }
    dropped::drop_in_target(session, &gone).await?;
    if has_fewer || session.is_following {
        session.store().await?;
    }
    if session.is_following {
        survey::open(session).await?;
    } else if session.state.tables.is_empty() && session.wanted.is_empty() {
        session.client().drop_consumer_if_exists(&session.context.consumer()).await?;
        if !(sync.all || sync.tables.is_empty()) {
            return Err(fatal("all tables of the sync were dropped; drop the sync, too"));
        }
    }
    Ok(())
}

/// The ids of the tables that the requests since the last call mean. Each request counts once, so it never
/// lets a later table of the same name delete rows.
fn take_table_recopies(
    state: &mut SyncState,
    sync: &SyncSettings,
    ours: &[Table],
    run: &RunContext,
) -> Vec<u64> {
    if state.table_recopies == run.table_recopies {
        return Vec::new();
    }
    let (mut tables, mut ids) = (state.tables.clone(), Vec::new());
    names::relist(sync, &mut tables, ours);
    for (name, &asked) in &run.table_recopies {
        let served = state.table_recopies.entry(name.clone()).or_default();
        if asked > *served {
            *served = asked;
            ids.extend(tables.iter().filter(|own| fold(&own.listed) == *name).map(|own| own.id));
        }
    }
    ids
}

/// Has every table loaded if the changes that the target needs next have expired.
fn lose_changes(session: &mut Session<'_>, error: Error) -> Result<()> {
    use Reason::*;
    match error.reason {
        LsnExpired | UnknownInstance => {
            let (cause, mark) =
                ("the changes that the target lacks are no longer kept", session.mark());
            for synced in &mut session.state.tables {
                let due = synced.make_due(cause, mark.clone());
                (due.deletes, due.fill) = (due.deletes || due.since.is_some(), None);
            }
            session.state.snapshot = None;
            Ok(())
        }
        // The target has commits that we have lost, which only a person may take from it.
        LsnInFuture | PositionDiverged => Err(fatal(format!(
            "the changes that the target needs next are not there ({}); run `sillage sync recopy`",
            error.message
        ))),
        _ => Err(error),
    }
}
