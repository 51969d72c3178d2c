//! Handles synced tables that were dropped here, and their *successors*: new tables with the same
//! name. A sync never looks healthy while a table in its settings exists and is not followed.

use sillage_connector::fatal;
use sillage_proto::{
    Result,
    v1::{OnDestructive, Table},
};

use super::session::Session;
use crate::{
    plan::{evolve, names},
    sink::ddl_error,
    stored::SyncedTable,
};

/// Removes dropped tables from the session's state, as far as `on_destructive` allows, and returns
/// them. A successor is then loaded like any new table.
pub fn remove_from_state(
    session: &mut Session<'_>,
    ours: &[Table],
    is_recopy: bool,
) -> Result<Vec<SyncedTable>> {
    let (state, policy) = (&mut session.state, session.sync.on_destructive());
    let is_gone = |synced: &mut SyncedTable| ours.iter().all(|own| own.id != synced.id);
    let gone = Vec::from_iter(state.tables.extract_if(.., is_gone));
    let is_back = |listed: &str| {
        names::find(ours, listed).is_ok_and(|new| state.tables.iter().all(|own| own.id != new.id))
    };
    for synced @ SyncedTable { listed, target, .. } in &gone {
        if !is_back(listed) && evolve::is_stop(policy) {
            return Err(evolve::destructive(format!("table {listed} was dropped")));
        } else if is_back(listed)
            && !is_recopy
            && !session.sync.log
            && policy != OnDestructive::Apply
        {
            return Err(fatal(format!(
                "table {listed} was made anew; run `sillage sync alter` with --on-destructive apply \
                 to have {target} made anew too, or drop that or give it the new key yourself, and \
                 run `sillage sync recopy`"
            )));
        }
        let is_listed = session.sync.tables.iter().any(|rules| rules.table == *listed);
        if is_listed || policy != OnDestructive::Apply {
            state.dropped.push(listed.clone());
        }
        state.former.retain(|former| former.listed != *listed);
        state.former.extend(is_listed.then(|| SyncedTable { due: None, ..synced.clone() }));
    }
    Ok(gone)
}

/// Drops `gone` in the target or lets go of them, and stores the state that lacks those tables.
pub async fn drop_in_target(session: &mut Session<'_>, gone: &[SyncedTable]) -> Result<()> {
    if gone.is_empty() {
        return Ok(());
    }
    if session.sync.on_destructive() != OnDestructive::Apply {
        for table in gone {
            session.sink.release(table).await?;
        }
        return session.store().await;
    }
    let is_atomic = session.sink.info().atomic_ddl;
    session.sink.begin().await?;
    if !is_atomic {
        session.save(session.position, None).await?;
    }
    // One can depend on another, so those that fail are tried again while any other goes.
    let mut left = Vec::from_iter(gone.iter().map(|own| &own.target));
    while !left.is_empty() {
        let mut failed = Vec::new();
        for &target in &left {
            match session.sink.drop_table(target).await {
                Err(error) if !error.is_retryable() => failed.push((target, error)),
                dropped => dropped?,
            }
        }
        if failed.len() == left.len() {
            let (target, error) = failed.remove(0);
            let what = format!("{target} cannot be dropped");
            return Err(ddl_error(
                error,
                &what,
                "detach what depends on it and resume the sync, or run `sillage sync alter` \
 with --on-destructive keep",
            ));
        }
        left = failed.into_iter().map(|(target, _)| target).collect();
    }
    if !is_atomic {
        session.sink.begin().await?;
    }
    session.commit(session.position).await
}
