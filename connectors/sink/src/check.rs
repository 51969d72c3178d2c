//! Finds all that would keep a sync from running, and changes nothing. For a sync that has run, its
//! loaded tables are judged by what the target remembers of them.

use sillage_client::{Client, SnapshotRead};
use sillage_connector::{Checked, Neighbour, Setting};
use sillage_proto::{
    Error, Result, name,
    v1::{self, Instance, JobReport, SyncTable, Table, job::Kind, job_report::Problem},
};

use crate::{
    loops, plan,
    state::{Known, State},
    stop, table,
    target::{self, Access, Target, problem},
    value::Dialect,
};

/// How many capture instances a table can have.
const INSTANCES: usize = 2;

/// Messages give the cause, and after the last semicolon the next step.
fn finding(error: Error) -> Problem {
    match error.message.rsplit_once("; ") {
        Some((cause, fix)) => problem(cause, fix),
        None => problem(&error.message, "check the URL, the user and the password"),
    }
}

pub async fn check(setting: &Setting, neighbours: &[Neighbour]) -> Result<Checked> {
    let mut checked = Checked { job: setting.job.clone(), ..Default::default() };
    let (client, mut sync) = (&setting.client, plan::settings(setting)?.clone());
    let (ours, instances) = (client.list_tables().await?, client.list_instances().await?);
    let (mut target, state) = match open(setting).await {
        Ok(opened) => opened,
        Err(error) => {
            checked.report.problems.push(finding(error));
            return Ok(checked);
        }
    };
    let report = &mut checked.report;
    report.problems.clone_from(&target.about().problems);
    list_tables(&mut sync, &state, &ours, report);
    let mut planned = Vec::<Known>::new();
    for rules in sync.tables.iter().filter(|rules| !state.dropped.contains(&rules.table)) {
        report.tables.push(rules.table.clone());
        if let Some(known) = state.known(&rules.table) {
            planned.push(known.clone());
            continue;
        }
        let Ok(table) = plan::find(&ours, &rules.table) else { continue };
        let one = async {
            check_condition(client, rules, table).await?;
            let rules = &plan::inherit(rules, state.former(&rules.table), table)?;
            let known =
                plan::introduce(target.about(), &sync, rules, table, key(&instances, table)?)?;
            planned.push(known);
            Ok(())
        };
        report.problems.extend(one.await.err().map(finding));
    }
    for (place, known) in planned.iter().enumerate() {
        let is_same =
            |other: &&Known| name::matches(&other.target.to_string(), &known.target.to_string());
        if let Some(other) = planned[..place].iter().find(is_same) {
            let cause =
                format!("{} and {} would both be {}", other.listed, known.listed, known.target);
            report.problems.push(problem(cause, "use --rename-table or --rename-schema"));
        } else if state.known(&known.listed).is_none() {
            let judged = check_target(&mut *target, known, &planned, report).await;
            report.problems.extend(judged.err().map(finding));
        }
    }
    checked.end.identity.clone_from(&target.about().identity);
    checked.end.tables = planned.iter().map(|known| known.target.to_string()).collect();
    checked.job.kind = Some(Kind::Sync(sync));
    let names = Vec::from_iter(planned.into_iter().map(|known| known.target));
    let relatives = target.relatives(&names).await?;
    check_neighbours(&client.status().await?.cluster_id, neighbours, relatives, &mut checked);
    Ok(checked)
}

async fn open(setting: &Setting) -> Result<(Box<dyn Target>, State)> {
    let mut target = target::connect(setting, Access::Existing).await?;
    let state = State::decode(&target.stored().await?.unwrap_or_default().state)?;
    Ok((target, state))
}

/// The error for a table that has gone from the target, if one has. Each kind of target words a
/// write to it in its own way, and then cannot always be asked on the same connection.
pub async fn missing_table(setting: &Setting) -> Option<Error> {
    let (mut target, state) = open(setting).await.ok()?;
    for known in &state.tables {
        if target.describe(&known.target).await.ok()?.is_none() {
            return Some(table::missing(&known.target));
        }
    }
    None
}

/// Gives each table its full name, and puts the tables that there are in the place of `all`.
fn list_tables(sync: &mut v1::SyncSettings, state: &State, ours: &[Table], report: &mut JobReport) {
    let mut ids = Vec::new();
    for rules in sync.tables.iter_mut().filter(|rules| !state.dropped.contains(&rules.table)) {
        let id = match (state.known(&rules.table), plan::find(ours, &rules.table)) {
            (Some(known), _) => known.id,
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
        report
            .problems
            .push(problem("the sync has no table", "name one, or a database that has some"));
    }
}

/// The key of the instance that would feed a table.
fn key<'a>(instances: &'a [Instance], table: &'a Table) -> Result<&'a [String]> {
    if let Some(instance) = plan::instance_of(instances, table) {
        return Ok(&instance.key);
    }
    let schemas = instances.iter().filter_map(|instance| instance.schema.as_ref());
    let own =
        schemas.filter(|own| own.table_schema == table.schema && own.table_name == table.name);
    match own.count() {
        ..INSTANCES => Ok(plan::default_key(table)),
        _ => Err(stop(format!(
            "{} has two capture instances, and neither has all of its rows and columns; \
             disable one",
            table.full_name()
        ))),
    }
}

/// Has the cluster bind a condition, by reading one row under it.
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
        .map_err(|error| stop(format!("the condition on {name} fails: {}", error.message)))
}

async fn check_target(
    target: &mut dyn Target,
    known: &Known,
    all: &[Known],
    report: &mut JobReport,
) -> Result<()> {
    let name = &known.target;
    let Some(shape) = target.describe(name).await? else { return Ok(()) };
    let (problems, warnings) = table::findings(known, &shape);
    report.problems.extend(problems);
    report.warnings.extend(warnings);
    for child in shape.unguarded_children.iter().filter(|&c| all.iter().all(|own| own.target != *c))
    {
        report.warnings.push(problem(
            format!("the foreign key from {child} to {name} will neither check nor cascade"),
            "sync that table too, or clear out its orphans yourself",
        ));
    }
    if target.about().dialect == Dialect::Postgres && !shape.references.is_empty() {
        report.warnings.push(problem(
            format!(
                "the foreign keys of {name} make its changes go one after another, which is slow"
            ),
            "GRANT SET ON PARAMETER session_replication_role to the user",
        ));
    }
    if target.has_rows(name).await? {
        report.warnings.push(problem(
            format!("{name} has rows, which will be overwritten where ours differ"),
            "if they are to stay, use --rename-table",
        ));
    }
    Ok(())
}

fn check_neighbours(
    cluster: &str,
    neighbours: &[Neighbour],
    relatives: Vec<String>,
    checked: &mut Checked,
) {
    let Checked { report, job, end } = checked;
    let fix = "give another database, or other tables, as its target";
    if end.identity == loops::identity(cluster, &job.database) {
        let cause = "the sync would feed itself, as its target is the database that it reads";
        report.problems.push(problem(cause, "give another database as its target"));
    } else if let Some(other) = loops::closer(cluster, job, (end, relatives), neighbours) {
        let cause = format!("the sync would feed its own source, through the job {}", other.name);
        report.problems.push(problem(cause, fix));
    }
    let is_sync = |other: &&Neighbour| matches!(other.job.kind, Some(Kind::Sync(_)));
    for other in neighbours.iter().filter(is_sync).filter(|own| own.end.identity == end.identity) {
        if let Some(table) = end.tables.iter().find(|table| other.end.tables.contains(table)) {
            let cause = format!("the sync {} writes {table} already", other.job.name);
            report.problems.push(problem(cause, fix));
        }
    }
}
