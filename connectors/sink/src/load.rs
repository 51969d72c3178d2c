//! A first load or a recopy. Missing tables are first created empty. One transaction then alters
//! the tables to the snapshot's columns and fills them, so a reader of the target sees all of a
//! load or none of it.

use std::collections::BTreeMap;

use sillage_connector::retry;
use sillage_proto::{
    Result,
    v1::{OnDestructive, Snapshot, SyncTable},
};

use crate::{
    dropped::begin_dropping,
    evolve::{Evolution, ddl_error},
    plan, reconcile,
    session::Session,
    state::SyncedTable,
};

/// Makes the target's tables equal to `snapshot`, and drops `gone`. `rules` has one entry for each
/// of the snapshot's tables, in order.
pub async fn load(
    session: &mut Session<'_>,
    snapshot: &Snapshot,
    rules: &[&SyncTable],
    gone: &[SyncedTable],
    is_recopy: bool,
) -> Result<()> {
    let (lsn, instances) = (snapshot.lsn.parse()?, session.client().list_instances().await?);
    let (on_destructive, fills) = (session.sync.on_destructive(), &BTreeMap::new());
    let (mut after, mut changed) = (session.state.tables.clone(), Vec::new());
    for (&rules, table) in rules.iter().zip(&snapshot.tables) {
        let instance = plan::instance_of(&instances, table)
            .ok_or_else(|| retry(format!("{} has just lost its capture instance", rules.table)))?;
        let evolution =
            Evolution { rules, on_destructive, columns: &table.columns, fills, is_load: true };
        let old = session.state.synced(&rules.table).cloned();
        let is_there = match &old {
            Some(old) => session.target.describe(&old.target).await?.is_some(),
            None => false,
        };
        let mut new = match &old {
            Some(old) => evolution.outcome(session.target.info(), old)?,
            None => {
                let rules = &plan::inherit(rules, session.state.former(&rules.table), table)?;
                plan::new_table(session.target.info(), session.sync, rules, table, &instance.key)?
            }
        };
        new.instance.clone_from(&instance.instance);
        new.key = plan::key_ids(&rules.table, &new.columns, &instance.key)?;
        let index = after.iter().position(|own| own.listed == rules.table).unwrap_or(after.len());
        after.splice(index..after.len().min(index + 1), [new]);
        changed.extend(old.filter(|_| is_there).map(|old| (index, old, evolution)));
    }
    session.attach(&after, lsn).await?;
    let is_loaded = |synced: &&SyncedTable| rules.iter().any(|own| own.table == synced.listed);
    let (remade, gone): (Vec<_>, Vec<_>) = gone.iter().cloned().partition(|old| is_loaded(&old));
    if !remade.is_empty() {
        begin_dropping(session, &remade).await?;
        session.end_ddl().await?;
        session.target.commit(&session.stored.position, None).await?;
    }
    session.state.former.retain(|synced| !is_loaded(&synced));
    for synced in after.iter().filter(is_loaded) {
        create(session, synced).await?;
    }
    begin_dropping(session, &gone).await?;
    for (index, old, evolution) in &changed {
        evolution.apply(&mut *session.target, old, &mut after[*index]).await?;
    }
    session.end_ddl().await?;
    (session.state.tables, session.state.inside) = (after, None);
    session.map_tables().await?;
    reconcile::copy(session, snapshot, is_recopy || on_destructive == OnDestructive::Apply).await?;
    session.commit(lsn).await
}

/// Creates a table in the target, unless it exists.
async fn create(session: &mut Session<'_>, synced: &SyncedTable) -> Result<()> {
    if session.target.describe(&synced.target).await?.is_some() {
        return Ok(());
    }
    let columns = Vec::from_iter(synced.columns.iter().map(|column| column.column()));
    let name = |id: &u32| columns.iter().find(|own| own.id == *id).map(|own| own.name.clone());
    let key = Vec::from_iter(synced.key.iter().filter_map(name));
    let what = format!("{} cannot be created", synced.target);
    let created = session.target.create(&synced.target, &columns, &key).await;
    created.map_err(|error| ddl_error(error, &what, "create it by hand, and resume"))
}
