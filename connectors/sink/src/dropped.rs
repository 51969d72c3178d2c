//! Handles synced tables that were dropped here, and their *successors*: new tables with the same
//! name. A sync never keeps running while a table in its settings exists and is not followed.

use sillage_connector::{fatal, retry};
use sillage_proto::{
    Result,
    v1::{OnDestructive, Table},
};

use crate::{evolve, plan, session::Session, state::SyncedTable, target::Alter};

/// Whether the name `listed` now belongs to a table that the sync does not follow.
fn has_successor(ours: &[Table], followed: &[u64], listed: &str) -> bool {
    plan::find(ours, listed).is_ok_and(|table| !followed.contains(&table.id))
}

/// Removes dropped tables from the session's state, as far as `on_destructive` allows, and returns
/// the tables to drop in the target. A successor is then loaded like any new table. If the sync
/// `reloads`, a mirror that has got another key counts as its own successor.
pub fn remove_from_state(
    session: &mut Session<'_>,
    ours: &[Table],
    is_recopy: bool,
    reloads: bool,
) -> Result<Vec<SyncedTable>> {
    let (state, policy) = (&mut session.state, session.sync.on_destructive());
    let is_rekeyed = |synced: &SyncedTable, table: &Table| {
        reloads
            && !table.source.is_empty()
            && evolve::is_rekeyed(synced, &table.columns, &table.primary_key)
    };
    let is_kept = |synced: &&SyncedTable| {
        ours.iter().any(|own| own.id == synced.id && !is_rekeyed(synced, own))
    };
    let followed = Vec::from_iter(state.tables.iter().filter(is_kept).map(|synced| synced.id));
    let is_back = |listed: &str| has_successor(ours, &followed, listed);
    if let Some(listed) = state.dropped.iter().find(|listed| !is_recopy && is_back(listed)) {
        return Err(fatal(format!(
            "table {listed} was dropped, and there is a new one of that name; run `sillage \
             sync recopy` to make the target's equal to that"
        )));
    }
    state.dropped.retain(|listed| !is_back(listed));
    let is_gone = |synced: &mut SyncedTable| !followed.contains(&synced.id);
    let mut gone = Vec::from_iter(state.tables.extract_if(.., is_gone));
    for SyncedTable { listed, target, .. } in &gone {
        if !is_back(listed) {
            if evolve::is_stop(policy) {
                return Err(evolve::destructive(format!("table {listed} was dropped")));
            }
            state.dropped.push(listed.clone());
        } else if !is_recopy && policy != OnDestructive::Apply {
            return Err(fatal(format!(
                "table {listed} was made anew, or has another key; run \
                 `sillage sync alter` with --on-destructive apply to have {target} made anew \
                 too, or drop that or give it the new key yourself, and run `sillage sync \
                 recopy`"
            )));
        }
    }
    state.former.extend(gone.iter().cloned());
    gone.retain(|_| policy == OnDestructive::Apply);
    Ok(gone)
}

/// Ends the run if a table in the settings exists among `ours` and is not followed. The next run
/// loads that table, or says what a person must do.
pub fn check_followed(session: &Session<'_>, ours: &[Table]) -> Result<()> {
    let is_followed = |synced: &SyncedTable| ours.iter().any(|table| table.id == synced.id);
    let followed = Vec::from_iter(session.state.tables.iter().map(|synced| synced.id));
    let mut listed = session.sync.tables.iter().map(|rules| &rules.table);
    let is_left = |listed: &&String| {
        !session.state.synced(listed).is_some_and(is_followed)
            && has_successor(ours, &followed, listed)
    };
    listed.find(is_left).map_or(Ok(()), |listed| {
        Err(retry(format!(
            "table {listed} was made anew, and the sync does not follow it yet; see `sillage \
             sync list`"
        )))
    })
}

/// Drops `gone` in the target, and stores the state that lacks those tables.
pub async fn commit_removal(session: &mut Session<'_>, gone: &[SyncedTable]) -> Result<()> {
    if session.state.encode()? == session.stored.state {
        return Ok(());
    }
    begin_dropping(session, gone).await?;
    session.end_ddl().await?;
    session.commit(session.position).await
}

/// Calls [`Session::begin_ddl`], and drops `tables` in the target. The caller ends the DDL.
pub async fn begin_dropping(session: &mut Session<'_>, tables: &[SyncedTable]) -> Result<()> {
    session.begin_ddl().await?;
    for SyncedTable { target, .. } in tables {
        let (what, fix) = (format!("{target} cannot be dropped"), "drop it by hand, and resume");
        let dropped = session.target.alter(target, Alter::DropTable).await;
        dropped.map_err(|error| evolve::ddl_error(error, &what, fix))?;
    }
    Ok(())
}
