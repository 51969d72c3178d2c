//! Decides which of the tables that are due or new can be loaded now. The others are *blocked* for a
//! while, and the sync goes on without them.

use std::time::Duration;

use sillage_proto::{
    Error, Result, cause_of, excerpt, name,
    v1::{Instance, Job, JobState, Table, job},
};
use tokio::time::Instant;

use super::session::{Blocked, Session};
use crate::{
    plan::names,
    sink::{REOPEN, UNFIT},
    stored::{SyncState, SyncedTable},
};

/// How long a blocked table waits, for its source and for a person.
const HEALING_PAUSE: Duration = Duration::from_millis(500);
const BLOCKED_PAUSE: Duration = Duration::from_secs(3);
/// The same after a load that has failed, which is costly to repeat.
const UNFIT_PAUSE: Duration = Duration::from_secs(900);

fn block(session: &mut Session<'_>, id: u64, cause: String, pause: Duration) {
    let until = Instant::now() + pause;
    session.legacy.blocked.insert(id, Blocked { cause, until, is_unfit: false });
}

/// Blocks the tables whose load has failed for a row that refers to one which is yet to come, and returns the
/// error that ends the session.
pub fn postpone(session: &mut Session<'_>, error: Error) -> Error {
    let cause = format!("it waits for other tables, as {}", cause_of(&error.message));
    for id in session.loading.clone() {
        block(session, id, cause.clone(), BLOCKED_PAUSE);
    }
    error.with(REOPEN, true)
}

/// Blocks the table that cannot hold a value, if that is what a load has failed for. Returns the error that ends
/// the session.
pub fn set_aside(session: &mut Session<'_>, error: Error) -> Error {
    let is_it = |own: &&SyncedTable| {
        own.due.is_some() && error.facts.get(UNFIT) == Some(&own.target.to_string())
    };
    let Some(id) = session.state.tables.iter().find(is_it).map(|own| own.id) else { return error };
    let (cause, until) = (error.message.clone(), Instant::now() + UNFIT_PAUSE);
    session.legacy.blocked.insert(id, Blocked { cause, until, is_unfit: true });
    error.with(REOPEN, true)
}

/// The tables to load now, each of which has a capture instance.
pub async fn ready(session: &mut Session<'_>) -> Result<Vec<Table>> {
    let is_free =
        |id: &u64| session.legacy.blocked.get(id).is_none_or(|own| own.until <= Instant::now());
    let due = session.state.due().map(|index| session.state.tables[index].id);
    let ids = Vec::from_iter(due.chain(session.wanted.keys().copied()).filter(is_free));
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let (mut ready, mut taken) = (Vec::new(), session.state.tables.clone());
    let (tables, instances) =
        (session.client().list_tables().await?, session.client().list_instances().await?);
    let secrets = secrets(&session.state, &tables);
    let (free, others): (Vec<_>, Vec<_>) =
        tables.into_iter().partition(|own| ids.contains(&own.id));
    for table in free {
        match obstacle(session, (&instances, &secrets), &table, &mut taken).await? {
            Some(cause) if table.unreadable => block(session, table.id, cause, HEALING_PAUSE),
            Some(cause) => block(session, table.id, cause, BLOCKED_PAUSE),
            None => ready.push(table),
        }
    }
    if !ready.is_empty() {
        // Tables that refer to each other may load only together, whenever each was blocked.
        let due = Vec::from_iter(session.state.due().map(|index| session.state.tables[index].id));
        let is_unfit = |id| session.legacy.blocked.get(&id).is_some_and(|own| own.is_unfit);
        ready.extend(
            others
                .into_iter()
                .filter(|own| due.contains(&own.id) && !own.unreadable && !is_unfit(own.id)),
        );
    }
    let enable = names::capture_missing(&instances, &ready);
    if !enable.is_empty() {
        session.client().write(enable).await?;
    }
    Ok(ready)
}

/// Whether a source of the database may have mirrors that are as of different commits.
pub async fn is_healing(session: &Session<'_>) -> Result<bool> {
    let is_own_source = |job: &Job| {
        job.database == session.context.job.database
            && matches!(job.kind, Some(job::Kind::Source(_)))
    };
    let mut jobs = session.client().list_jobs().await?.into_iter();
    Ok(jobs.any(|own| {
        own.job.is_some_and(|job| is_own_source(&job))
            && own.status.is_some_and(|status| status.state() != JobState::Following)
    }))
}

/// The names of the excluded columns: as the sync last saw them, and as they are now.
fn secrets(state: &SyncState, ours: &[Table]) -> Vec<String> {
    let mut names = Vec::new();
    for synced in state.tables.iter().chain(&state.former).filter(|own| !own.excluded.is_empty()) {
        let columns = ours.iter().filter(|own| own.id == synced.id).flat_map(|own| &own.columns);
        let now = columns.filter(|own| synced.excluded.contains(&own.id)).map(|own| &own.name);
        names.extend(synced.excluded_names.values().chain(now).cloned());
    }
    names
}

/// What a table must wait for, if anything. No person has seen a check of a table that `all` has found
/// later, so that is held to more. A table that is admitted joins `taken`.
async fn obstacle(
    session: &mut Session<'_>,
    (instances, secrets): (&[Instance], &[String]),
    table: &Table,
    taken: &mut Vec<SyncedTable>,
) -> Result<Option<String>> {
    if table.unreadable {
        return Ok(Some("its mirror is healing after a change of type".into()));
    }
    let Some((rules, _)) = session.wanted.get(&table.id).filter(|(_, due)| !due.is_requested)
    else {
        return Ok(None);
    };
    if session.state.synced(&rules.table).is_some() {
        let cause =
            "the sync knows a table that has been renamed by that name; give this one another";
        return Ok(Some(cause.into()));
    }
    let planned = names::key(instances, table)
        .and_then(|key| names::new_table(session.sink.info(), session.sync, rules, table, key));
    let synced = match planned {
        Ok(synced) => synced,
        Err(error) => return Ok(Some(error.message)),
    };
    let found = session.sink.examine(&synced, &[]).await?;
    let secret =
        secrets.iter().find(|it| table.columns.iter().any(|own| name::matches(&own.name, it)));
    let cause = if let Some(problem) = found.problems.first() {
        return Ok(Some(format!("{}; {}", problem.cause, problem.fix)));
    } else if let Some(secret) = secret {
        format!("it has a column {}, as is excluded from another table", excerpt(secret))
    } else if found.has_rows || taken.iter().any(|own| own.target.matches(&synced.target)) {
        format!("the target has a table {} already", synced.target)
    } else {
        taken.push(synced);
        return Ok(None);
    };
    Ok(Some(format!(
        "{cause}; name it, with any options, by `sillage sync alter {} --table {}`, or leave it out \
         with --except",
        session.context.job.name,
        name::shell_word(&synced.listed)
    )))
}
