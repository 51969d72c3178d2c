//! Notices what the stream does not tell: our new tables, and what others have done to the target's. Both
//! take about 2% of the sync's time at most, and the target's tables take turns.

use std::{collections::BTreeSet, time::Duration};

use sillage_connector::fatal;
use sillage_proto::{
    Result, cause_of,
    v1::{OnDestructive, SyncTable, Table},
};
use tokio::time::Instant;

use super::{evolve, session::Session};
use crate::{plan::names, stored::Due};

/// The least pause between two looks, and that pause in looks' durations.
const PACE: (Duration, u32) = (Duration::from_secs(1), 50);
/// How long one turn inspects tables.
const TURN: Duration = Duration::from_millis(20);

fn next_after(began: Instant) -> Instant {
    Instant::now() + PACE.0.max(began.elapsed() * PACE.1)
}

pub async fn if_due(session: &mut Session<'_>) -> Result<()> {
    if session.state.inside.is_some() {
        return Ok(());
    }
    let began = Instant::now();
    if began >= session.next_listing && (session.sync.all || !session.state.dropped.is_empty()) {
        list(session).await?;
        session.next_listing = next_after(began);
    }
    let (began, (at, first)) = (Instant::now(), session.next_inspection);
    if began >= at {
        let (count, mut done) = (session.state.tables.len(), 0);
        let turn = (first..first + count).take_while(|_| began.elapsed() < TURN);
        inspect(session, turn.inspect(|_| done += 1).map(|index| index % count)).await?;
        session.next_inspection = (next_after(began), first + done);
    }
    Ok(())
}

/// Looks for tables of ours that are new, or have new names.
pub async fn list(session: &mut Session<'_>) -> Result<Vec<Table>> {
    let ours = session.client().list_tables().await?;
    find_wanted(session, &ours, false)?;
    if session.is_following {
        session.store().await?;
    }
    Ok(ours)
}

/// Opens the sink, and inspects all its tables.
pub async fn open(session: &mut Session<'_>) -> Result<()> {
    evolve::take_stored(session).await?;
    session.sink.open(&session.state.tables);
    inspect(session, 0..session.state.tables.len()).await
}

/// A table whose fingerprint has changed becomes due. So does one that cannot be written, as it may have
/// lost rows meanwhile, and that stops the sync.
pub async fn inspect(
    session: &mut Session<'_>,
    indexes: impl Iterator<Item = usize>,
) -> Result<()> {
    let (mark, mut has_changed) = (session.mark(), false);
    for index in indexes {
        let (found, table) = (session.sink.inspect(index).await?, &mut session.state.tables[index]);
        match found {
            // What is done to it during its load is noticed afterwards.
            Ok(found) if table.due.is_some() && table.fingerprint.is_empty() => {
                table.fingerprint = found.fingerprint
            }
            _ if table.due.is_some() => {}
            // It is between two steps of a change.
            Err(_) if session.state.inside.is_some() && table.fingerprint.is_empty() => {}
            Ok(found) => {
                let parts = found.was.as_ref().unwrap_or(&found.fingerprint);
                // The owner of a log may prune it.
                let has_lost =
                    !session.sync.log && table.fingerprint.iter().any(|part| !parts.contains(part));
                if has_lost || found.is_altered {
                    table.make_due("it was altered or emptied in the target", mark.clone());
                }
                has_changed |= table.fingerprint != found.fingerprint;
                table.fingerprint = found.fingerprint;
                session.notes.insert(table.id, found.notes);
            }
            // A load would pass over changes that the log is to get.
            Err(error) if session.sync.log => return Err(error),
            Err(error) => {
                table.make_due(cause_of(&error.message), mark);
                return session.store().await.and(Err(error));
            }
        }
    }
    if has_changed { session.store().await } else { Ok(()) }
}

pub fn find_mirrors(session: &mut Session<'_>, ours: &[Table]) {
    session.mirrors = ours.iter().filter(|own| !own.source.is_empty()).map(|own| own.id).collect();
}

/// Finds the tables that the settings mean, and that the sync lacks.
pub fn find_wanted(session: &mut Session<'_>, ours: &[Table], is_recopy: bool) -> Result<()> {
    names::relist(session.sync, &mut session.state.tables, ours);
    let (sync, state) = (session.sync, &session.state);
    let applies = sync.on_destructive() == OnDestructive::Apply || sync.log;
    let mut known = BTreeSet::from_iter(state.tables.iter().map(|synced| synced.id));
    let mut wanted = Vec::new();
    for rules in sync.tables.iter().filter(|rules| state.synced(&rules.table).is_none()) {
        match names::find(ours, &rules.table) {
            Ok(table) if known.insert(table.id) => wanted.push((rules.clone(), table.id, true)),
            Err(error) if !state.dropped.contains(&rules.table) => return Err(error),
            _ => {}
        }
    }
    let others = ours.iter().filter(|table| !known.contains(&table.id));
    for table in others.filter(|table| names::is_meant(sync, &table.full_name())) {
        let rules = SyncTable { table: table.full_name().to_string(), ..SyncTable::default() };
        // A successor waits until the sync has come to the drop.
        if state.synced(&rules.table).is_none_or(|old| ours.iter().any(|own| own.id == old.id)) {
            wanted.push((rules, table.id, session.stored.position.is_empty()));
        }
    }
    session.wanted.retain(|id, _| wanted.iter().any(|own| own.1 == *id));
    for (rules, id, is_named) in wanted {
        let is_back = state.dropped.contains(&rules.table);
        if is_back && !(applies || is_recopy || session.wanted.contains_key(&id)) {
            return Err(fatal(format!(
                "table {} was dropped, and there is a new one of that name; run `sillage sync \
                 recopy` to make the target's equal to that",
                rules.table
            )));
        }
        let is_requested = is_named || (is_back && is_recopy);
        let due = Due { deletes: is_requested && is_recopy, is_requested, ..Due::default() };
        session.wanted.entry(id).or_insert((rules, due));
    }
    find_mirrors(session, ours);
    session.legacy.blocked.retain(|id, _| ours.iter().any(|table| table.id == *id));
    Ok(())
}
