//! Finds everything that would keep a sync from running, and changes nothing. A table that the sync
//! has already loaded is taken as the state in the target describes it, and is not checked again.

use std::time::Duration;

use sillage_client::{Client, SnapshotRead};
use sillage_connector::{CheckOutcome, JobContext, OtherJob, fatal, problem, problem_from};
use sillage_proto::{
    Error, Result,
    v1::{
        JobReport, OnDestructive, SyncSettings, SyncTable, Table, job::Kind, job_report::Problem,
    },
};
use tokio::time::timeout;

use super::{PATIENCE, silent};
use crate::{
    plan::{loops, names},
    sink::{Access, Connect, Examination, Sink, StateRow, missing, moved, unwritable},
    stored::{SyncState, SyncedTable},
};

/// The longest `commit_every`.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

fn finding(error: Error) -> Problem {
    problem_from(&error.message, "check the URL, the user and the password")
}

pub async fn check(
    context: &JobContext,
    connect: Connect,
    others: &[OtherJob],
) -> Result<CheckOutcome> {
    let mut outcome = CheckOutcome { job: context.job.clone(), ..Default::default() };
    let (client, mut sync) = (&context.client, names::settings(context)?.clone());
    let (ours, instances) = (client.list_tables().await?, client.list_instances().await?);
    let (mut sink, state) = match open(context, connect).await {
        Ok(opened) => opened,
        Err(error) => {
            outcome.report.problems.push(finding(error));
            return Ok(outcome);
        }
    };
    let report = &mut outcome.report;
    report.problems.clone_from(&sink.info().problems);
    report.problems.extend(check_options(context, &mut sync));
    let meant = list_tables(&mut sync, &state, &ours, report);
    if sync.tables.is_empty() && meant.is_empty() && context.stored.is_none() {
        report
            .problems
            .push(problem("the sync has no table", "name one, or a database that has some"));
    }
    let old = context.stored.as_ref().and_then(|job| match &job.kind {
        Some(Kind::Sync(old)) => Some(old),
        _ => None,
    });
    // A table that `all` has found since, and that is blocked, must not stand in the way of other settings.
    let add = |report: &mut JobReport, listed: &str, found: Vec<Problem>| match old
        .is_some_and(|old| old.all)
        && meant.iter().any(|own| own.table == listed)
    {
        true => report.warnings.extend(found),
        false => report.problems.extend(found),
    };
    let mut planned = Vec::<SyncedTable>::new();
    for rules in
        sync.tables.iter().chain(&meant).filter(|rules| !state.dropped.contains(&rules.table))
    {
        report.tables.push(rules.table.clone());
        if let Some(synced) = state.synced(&rules.table) {
            let plain = SyncTable { table: rules.table.clone(), ..SyncTable::default() };
            if old.is_some_and(|old| names::rules(old, &rules.table).unwrap_or(plain) != *rules) {
                let cause = format!("{} is synced already, with other options", rules.table);
                let fix =
                    "remove it with --remove-table while the sync runs, and then add it again";
                report.problems.push(problem(cause, fix));
            }
            planned.push(synced.clone());
            continue;
        }
        let Ok(table) = names::find(&ours, &rules.table) else { continue };
        let one = async {
            check_condition(client, rules, table).await?;
            let rules = &names::inherit(rules, state.former(&rules.table), table)?;
            let synced =
                names::new_table(sink.info(), &sync, rules, table, names::key(&instances, table)?)?;
            planned.push(synced);
            Ok(())
        };
        add(report, &rules.table, Vec::from_iter(one.await.err().map(finding)));
    }
    for (index, synced) in planned.iter().enumerate() {
        let is_same = |other: &&SyncedTable| other.target.matches(&synced.target);
        if let Some(other) = planned[..index].iter().find(is_same) {
            let cause =
                format!("{} and {} would both be {}", other.listed, synced.listed, synced.target);
            let fix = "use --rename-table or --rename-schema";
            add(report, &synced.listed, vec![problem(cause, fix)]);
        } else if state.synced(&synced.listed).is_none() {
            let found = timeout(PATIENCE, sink.examine(synced, &planned)).await.map_err(silent)?;
            let found = found.unwrap_or_else(|error| Examination {
                problems: vec![finding(error)],
                ..Default::default()
            });
            add(report, &synced.listed, found.problems);
            report.warnings.extend(found.warnings);
            if found.has_rows && !sync.log {
                let cause = format!(
                    "{} has rows, which will be overwritten where ours differ",
                    synced.target
                );
                let fix = "if they are to stay, use --rename-table; any that we lack are deleted \
                           by a recopy or under --on-destructive apply, and otherwise stop the sync";
                report.warnings.push(problem(cause, fix));
            }
        }
    }
    outcome.remote.identity.clone_from(&sink.info().identity);
    outcome.remote.tables = planned.iter().map(|synced| synced.target.to_string()).collect();
    outcome.job.kind = Some(Kind::Sync(sync));
    let names = Vec::from_iter(planned.into_iter().map(|synced| synced.target));
    let relatives = sink.relatives(&names).await?;
    check_other_jobs(&client.status().await?.cluster_id, others, relatives, &mut outcome);
    Ok(outcome)
}

/// Refuses options that do not go together, and spells out what a log does at a destructive change.
fn check_options(context: &JobContext, sync: &mut SyncSettings) -> Vec<Problem> {
    let every = sync.commit_every.map_or(Ok(Duration::ZERO), Duration::try_from);
    if sync.log && sync.on_destructive() == OnDestructive::Unspecified {
        sync.set_on_destructive(OnDestructive::Keep);
    }
    let faults = [
        (
            sync.no_initial_rows && !sync.log,
            "--no-initial-rows is for webhooks and logs",
            "leave it out",
        ),
        (
            sync.allow_http && !context.address.url().scheme().contains("http"),
            "--allow-http is for webhooks and catalogs",
            "leave it out",
        ),
        (
            sync.log && sync.on_destructive() != OnDestructive::Keep,
            "a log keeps every table and column that it has had",
            "leave out --on-destructive",
        ),
        (
            !every.is_ok_and(|every| every <= LONGEST_WAIT),
            "--commit-every is from 0 to 1 day",
            "give another time",
        ),
    ];
    faults.into_iter().filter(|fault| fault.0).map(|(_, cause, fix)| problem(cause, fix)).collect()
}

async fn open(context: &JobContext, connect: Connect) -> Result<(Box<dyn Sink>, SyncState)> {
    let mut sink = connect(context, Access::Existing).await?;
    let stored = timeout(PATIENCE, sink.stored()).await.map_err(silent)??;
    Ok((sink, SyncState::decode(&stored.unwrap_or_default().state)?))
}

/// What lies behind the failure of a session that last saw `stored`, if the target has been restored or a
/// table there can no longer be written. Each target words those in its own way, and the failed connection may be unusable.
pub async fn true_cause(
    context: &JobContext,
    connect: Connect,
    stored: &StateRow,
) -> Option<Error> {
    let mut sink = match connect(context, Access::Existing).await {
        Ok(sink) => sink,
        Err(error) => return Some(error).filter(Error::is_retryable),
    };
    if sink.stored().await.ok()?.unwrap_or_default() != *stored {
        return Some(moved()).filter(|_| !stored.position.is_empty());
    }
    let state = SyncState::decode(&stored.state).ok()?;
    // One with no fingerprint can be half altered.
    for synced in state.tables.iter().filter(|own| own.due.is_none() && !own.fingerprint.is_empty())
    {
        let found = sink.examine(synced, &[]).await.ok()?;
        if found.columns.is_empty() {
            return Some(missing(&synced.target));
        } else if let Some(problem) = found.problems.first() {
            return Some(unwritable(problem));
        }
    }
    None
}

/// Gives each table in the settings its full name, and returns the other tables that `all` means.
fn list_tables(
    sync: &mut SyncSettings,
    state: &SyncState,
    ours: &[Table],
    report: &mut JobReport,
) -> Vec<SyncTable> {
    let mut ids = Vec::new();
    for rules in sync.tables.iter_mut().filter(|rules| !state.dropped.contains(&rules.table)) {
        let id = match (state.synced(&rules.table), names::find(ours, &rules.table)) {
            (Some(synced), _) => synced.id,
            (None, Ok(table)) => {
                rules.table = table.full_name().to_string();
                table.id
            }
            (None, Err(error)) => {
                report.problems.push(finding(error));
                continue;
            }
        };
        if ids.contains(&id) {
            report.problems.push(problem(format!("{} comes twice", rules.table), "name it once"));
        }
        ids.push(id);
    }
    for pattern in sync.except.iter_mut().filter(|pattern| !pattern.contains('.')) {
        *pattern = format!("*.{pattern}");
    }
    let mut meant = Vec::new();
    for table in ours.iter().filter(|own| sync.all && !ids.contains(&own.id)) {
        let name = table.full_name();
        if names::is_state(&name.table) {
            report.warnings.push(problem(
                format!("{name} is left out, as syncs keep their state by that name"),
                "if it is a table of yours, add it under another name with --rename-table",
            ));
        } else if names::is_meant(sync, &name) {
            let synced = state.tables.iter().find(|own| own.id == table.id);
            let table = synced.map_or(name.to_string(), |own| own.listed.clone());
            meant.push(SyncTable { table, ..Default::default() });
        }
    }
    meant
}

/// Checks a table's row filter by having the cluster read one row under it.
pub async fn check_condition(client: &Client, rules: &SyncTable, table: &Table) -> Result<()> {
    if rules.condition.is_empty() {
        return Ok(());
    }
    let name = table.full_name().to_string();
    let snapshot = client.create_snapshot([name.clone()]).await?;
    let read = SnapshotRead::new(&snapshot.id, &name).condition(&rules.condition).max_rows(1);
    let page = client.read_snapshot(read).try_next().await;
    client.release_snapshot(&snapshot.id).await?;
    page.map(drop)
        .map_err(|error| fatal(format!("the condition on {name} fails: {}", error.message)))
}

/// Refuses a sync that would form a loop, or write a table that another sync writes.
fn check_other_jobs(
    cluster: &str,
    others: &[OtherJob],
    relatives: Vec<String>,
    outcome: &mut CheckOutcome,
) {
    let CheckOutcome { report, job, remote } = outcome;
    let fix = "give another database, or other tables, as its target";
    if remote.identity == loops::cluster_identity(cluster, &job.database) {
        let cause = "the sync would feed itself, as its target is the database that it reads";
        report.problems.push(problem(cause, "give another database as its target"));
    } else if let Some(other) = loops::closing_job(cluster, job, remote, relatives, others) {
        let cause = format!("the sync would feed its own source, through the job {}", other.name);
        report.problems.push(problem(cause, fix));
    }
    let is_sync = |other: &&OtherJob| matches!(other.job.kind, Some(Kind::Sync(_)));
    let syncs = others.iter().filter(is_sync);
    for other in syncs.filter(|own| own.remote.identity == remote.identity) {
        let written = &other.remote.tables;
        if let Some(table) = remote.tables.iter().find(|table| written.contains(table)) {
            let cause = format!("the sync {} writes {table} already", other.job.name);
            report.problems.push(problem(cause, fix));
        }
    }
}
