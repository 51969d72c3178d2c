//! The part of `sillage status` that shows the flow of data and its problems. The stages of a
//! database's flow are listed in the order that data passes them: sources, capture instances, syncs
//! and consumers.

use std::io::{self, Write};

use serde_json::{Value, json};
use sillage_client::v1::{Consumer, DatabaseOverview, GetOverviewResponse, Problem, job::Kind};

use crate::{
    amount,
    output::{self, Format, label, printable},
};

const COLUMNS: [&str; 8] =
    ["database", "kind", "name", "state", "per_second", "lag_changes", "lag", "expires_in"];

/// A problem as a JSON object.
pub fn problem(problem: &Problem) -> Value {
    json!({
        "severity": label(problem.severity().as_str_name()),
        "subject": label(problem.subject().as_str_name()),
        "database": output::unless_empty(&problem.database),
        "name": output::unless_empty(&problem.name),
        "cause": problem.cause,
        "remedy": problem.remedy,
    })
}

/// A problem and its remedy, as two lines of text.
pub fn problem_text(problem: &Problem) -> String {
    let Problem { database, name, cause, remedy, .. } = problem;
    let [severity, subject] =
        [problem.severity().as_str_name(), problem.subject().as_str_name()].map(label);
    let name = if name.is_empty() { String::new() } else { format!(" {name}") };
    let place = if database.is_empty() { String::new() } else { format!(" of {database}") };
    let head = format!("{severity}: {subject}{name}{place}: {cause}");
    format!("{}\n  -> {}", printable(&head), printable(remedy))
}

pub fn print_problems(problems: &[Problem]) -> io::Result<()> {
    problems.iter().try_for_each(|problem| writeln!(io::stdout(), "{}\n", problem_text(problem)))
}

/// The stages of one database, as objects. Each has only the [`COLUMNS`] that apply to its kind.
fn stages(format: Format, database: &DatabaseOverview) -> Vec<Value> {
    let time = |span| amount::seconds_cell(format, span);
    let rate = |per_second: f64| (per_second * 10.0).round() / 10.0;
    let stage = |kind: &str, name: &str, state: Option<&str>, per_second: Option<f64>| {
        json!({
            "database": database.name,
            "kind": kind,
            "name": name,
            "state": state,
            "per_second": per_second.map(rate),
        })
    };
    let with_lag = |mut stage: Value, consumer: &Consumer| {
        stage["lag_changes"] = json!(consumer.lag_changes);
        stage["lag"] = time(consumer.lag_time);
        stage["expires_in"] = time(consumer.expires_in);
        stage
    };
    let mut consumers = Vec::from_iter(&database.consumers);
    let (mut sources, mut syncs) = (Vec::new(), Vec::new());
    for entry in &database.jobs {
        let (job, status) = (entry.job.clone().unwrap_or_default(), entry.status.as_ref());
        let state = status.map(|status| label(status.state().as_str_name()));
        let per_second = status.map(|status| status.rows_per_second);
        if matches!(job.kind, Some(Kind::Source(_))) {
            let mut source = stage("source", &job.name, state.as_deref(), per_second);
            source["lag"] = time(status.and_then(|status| status.lag_time));
            sources.push(source);
        } else {
            // A sync reads through a consumer of its own, which is shown as part of the sync.
            let own =
                consumers.extract_if(.., |one| one.name == format!("sync.{}", job.name)).next();
            let sync = stage("sync", &job.name, state.as_deref(), per_second);
            syncs.push(own.into_iter().fold(sync, with_lag));
        }
    }
    let instances = database.instances.iter().filter_map(|one| {
        let name = &one.instance.as_ref()?.schema.as_ref()?.instance;
        Some(stage("instance", name, None, Some(one.changes_per_second)))
    });
    let consumers = consumers.into_iter().map(|one| {
        let state = match (one.problem.is_empty(), one.dropped_instances.is_empty()) {
            _ if one.gap.is_some() => Some("gap"),
            (false, true) => Some("expired"),
            (false, false) => Some("ended"),
            (true, _) if one.paused => Some("paused"),
            (true, false) => Some("ending"),
            (true, true) => None,
        };
        with_lag(
            stage(
                if one.position.is_empty() { "group" } else { "consumer" },
                &one.name,
                state,
                None,
            ),
            one,
        )
    });
    sources.into_iter().chain(instances).chain(syncs).chain(consumers).collect()
}

/// The stages of all databases, for JSON output. A column that does not apply is null.
pub fn objects(overview: &GetOverviewResponse) -> Vec<Value> {
    let all = overview.databases.iter().flat_map(|database| stages(Format::Json, database));
    all.map(|stage| COLUMNS.iter().map(|&name| (name, stage[name].clone())).collect()).collect()
}

/// Prints the stages of all databases as a table, if there are any.
pub fn print(overview: &GetOverviewResponse) -> io::Result<()> {
    let all = overview.databases.iter().flat_map(|database| stages(Format::Table, database));
    let all = Vec::from_iter(all);
    if !all.is_empty() {
        writeln!(io::stdout())?;
        output::objects(Format::Table, &COLUMNS, all)?;
    }
    Ok(())
}
