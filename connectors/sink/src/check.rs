//! Finds everything that would keep a sync from running, and changes nothing. A table that the sync
//! has already loaded is taken as the state in the target describes it, and is not checked again.

use sillage_client::{Client, SnapshotRead};
use sillage_connector::{CheckOutcome, JobContext, OtherJob, fatal, problem, problem_from};
use sillage_proto::{
    Error, Result, name,
    v1::{Instance, JobReport, SyncSettings, SyncTable, Table, job::Kind, job_report::Problem},
};

use crate::{
    loops, mapping, plan,
    state::{SyncState, SyncedTable},
    target::{Access, Connect, Target},
};

/// How many capture instances a table can have.
const INSTANCES: usize = 2;

fn finding(error: Error) -> Problem {
    problem_from(&error.message, "check the URL, the user and the password")
}

pub async fn check(
    context: &JobContext,
    connect: Connect,
    others: &[OtherJob],
) -> Result<CheckOutcome> {
    let mut outcome = CheckOutcome { job: context.job.clone(), ..Default::default() };
    let (client, mut sync) = (&context.client, plan::settings(context)?.clone());
    let (ours, instances) = (client.list_tables().await?, client.list_instances().await?);
    let (mut target, state) = match open(context, connect).await {
        Ok(opened) => opened,
        Err(error) => {
            outcome.report.problems.push(finding(error));
            return Ok(outcome);
        }
    };
    let report = &mut outcome.report;
    report.problems.clone_from(&target.info().problems);
    list_tables(&mut sync, &state, &ours, report);
    let mut planned = Vec::<SyncedTable>::new();
    for rules in sync.tables.iter().filter(|rules| !state.dropped.contains(&rules.table)) {
        report.tables.push(rules.table.clone());
        if let Some(synced) = state.synced(&rules.table) {
            planned.push(synced.clone());
            continue;
        }
        let Ok(table) = plan::find(&ours, &rules.table) else { continue };
        let one = async {
            check_condition(client, rules, table).await?;
            let rules = &plan::inherit(rules, state.former(&rules.table), table)?;
            let synced =
                plan::new_table(target.info(), &sync, rules, table, key(&instances, table)?)?;
            planned.push(synced);
            Ok(())
        };
        report.problems.extend(one.await.err().map(finding));
    }
    for (index, synced) in planned.iter().enumerate() {
        let is_same = |other: &&SyncedTable| {
            name::matches(&other.target.to_string(), &synced.target.to_string())
        };
        if let Some(other) = planned[..index].iter().find(is_same) {
            let cause =
                format!("{} and {} would both be {}", other.listed, synced.listed, synced.target);
            report.problems.push(problem(cause, "use --rename-table or --rename-schema"));
        } else if state.synced(&synced.listed).is_none() {
            let compared = check_target(&mut *target, synced, &planned, report).await;
            report.problems.extend(compared.err().map(finding));
        }
    }
    outcome.remote.identity.clone_from(&target.info().identity);
    outcome.remote.tables = planned.iter().map(|synced| synced.target.to_string()).collect();
    outcome.job.kind = Some(Kind::Sync(sync));
    let names = Vec::from_iter(planned.into_iter().map(|synced| synced.target));
    let relatives = target.relatives(&names).await?;
    check_other_jobs(&client.status().await?.cluster_id, others, relatives, &mut outcome);
    Ok(outcome)
}

async fn open(context: &JobContext, connect: Connect) -> Result<(Box<dyn Target>, SyncState)> {
    let mut target = connect(context, Access::Existing).await?;
    let state = SyncState::decode(&target.stored().await?.unwrap_or_default().state)?;
    Ok((target, state))
}

/// The error for a synced table that has been dropped in the target, if there is such a table. Each
/// database words a write to a missing table in its own way, and the failed connection may be
/// unusable, so this connects again.
pub async fn missing_table(context: &JobContext, connect: Connect) -> Option<Error> {
    let (mut target, state) = open(context, connect).await.ok()?;
    for synced in &state.tables {
        if target.describe(&synced.target).await.ok()?.is_none() {
            return Some(mapping::missing(&synced.target));
        }
    }
    None
}

/// Gives each table in the settings its full name, and replaces `all` with the tables that exist.
fn list_tables(sync: &mut SyncSettings, state: &SyncState, ours: &[Table], report: &mut JobReport) {
    let mut ids = Vec::new();
    for rules in sync.tables.iter_mut().filter(|rules| !state.dropped.contains(&rules.table)) {
        let id = match (state.synced(&rules.table), plan::find(ours, &rules.table)) {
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
    if std::mem::take(&mut sync.all) {
        let others = ours.iter().filter(|own| !ids.contains(&own.id));
        let (skipped, others): (Vec<_>, Vec<_>) = others.partition(|own| plan::is_state(&own.name));
        report.warnings.extend(skipped.iter().map(|own| {
            problem(
                format!("{} is left out, as syncs keep their state by that name", own.full_name()),
                "if it is a table of yours, add it under another name with --rename-table",
            )
        }));
        let rules =
            |own: &Table| SyncTable { table: own.full_name().to_string(), ..Default::default() };
        sync.tables.extend(others.into_iter().map(rules));
    }
    if sync.tables.is_empty() {
        let fix = "name one, or a database that has some";
        report.problems.push(problem("the sync has no table", fix));
    }
}

/// The key of the capture instance that would feed a table.
fn key<'a>(instances: &'a [Instance], table: &'a Table) -> Result<&'a [String]> {
    if let Some(instance) = plan::instance_of(instances, table) {
        return Ok(&instance.key);
    }
    let schemas = instances.iter().filter_map(|instance| instance.schema.as_ref());
    match schemas.filter(|own| plan::captures(own, table)).count() {
        ..INSTANCES => Ok(plan::default_key(table)),
        _ => Err(fatal(format!(
            "{} has two capture instances, and neither has all of its rows and columns; \
             disable one",
            table.full_name()
        ))),
    }
}

/// Checks a table's row filter by having the cluster read one row under it.
async fn check_condition(client: &Client, rules: &SyncTable, table: &Table) -> Result<()> {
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

/// Checks that a table which already exists in the target can take our rows.
async fn check_target(
    target: &mut dyn Target,
    synced: &SyncedTable,
    all: &[SyncedTable],
    report: &mut JobReport,
) -> Result<()> {
    let name = &synced.target;
    let Some(def) = target.describe(name).await? else { return Ok(()) };
    let (problems, warnings) = mapping::findings(synced, &def);
    report.problems.extend(problems);
    report.warnings.extend(warnings);
    for child in def.unguarded_children.iter().filter(|&c| all.iter().all(|own| own.target != *c)) {
        let cause =
            format!("the foreign key from {child} to {name} will neither check nor cascade");
        let fix = "sync that table too, or clear out its orphans yourself";
        report.warnings.push(problem(cause, fix));
    }
    let grant = target.info().dialect.foreign_key_grant;
    if let Some(grant) = grant.filter(|_| !def.references.is_empty()) {
        let cause = format!(
            "the foreign keys of {name} make its changes go one after another, which is slow"
        );
        report.warnings.push(problem(cause, format!("{grant} to the user")));
    }
    if target.has_rows(name).await? {
        let cause = format!("{name} has rows, which will be overwritten where ours differ");
        report.warnings.push(problem(cause, "if they are to stay, use --rename-table"));
    }
    Ok(())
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
