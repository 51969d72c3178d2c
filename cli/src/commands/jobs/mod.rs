//! `sillage source` and `sillage sync`. A source and a sync are both jobs, and have the same
//! subcommands. [`Command`] defines those once, and is generic over the [`NewJob`] that supplies
//! the options and help text of each kind.

mod options;
mod source;
mod status;
mod sync;
pub mod verify;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use sillage_client::{
    Client,
    v1::{
        AlterJobRequest, Job, JobAction, JobReport, JobState, JobStatus, TableState, TableStatus,
        job::Kind, job_report::Problem,
    },
};
use sillage_proto::{excerpt, name};

use self::options::{NewJob, PasswordOptions};
pub use self::{source::NewSource, sync::NewSync};
use crate::{
    amount,
    output::{self, Format, count},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command<J: NewJob> {
    #[command(about = J::HELP.add)]
    Add {
        #[command(flatten)]
        new: J,
        /// Return at once, and not when the first copy is done
        #[arg(long)]
        no_wait: bool,
    },
    #[command(about = J::HELP.check)]
    Check(J),
    #[command(about = J::HELP.alter)]
    Alter {
        name: String,
        #[arg(long, help = J::HELP.url)]
        url: Option<String>,
        #[command(flatten)]
        password: PasswordOptions,
        #[command(flatten)]
        options: J::Alteration,
        /// Return at once, and not when the new tables are copied
        #[arg(long)]
        no_wait: bool,
    },
    /// List them, with state, lag, rate and last error
    List,
    /// Show each of its tables, with state, progress and what is wrong
    Status { name: String },
    /// Stop one where it is
    Pause { name: String },
    /// Go on after a pause, or after a failure whose cause is mended
    Resume { name: String },
    /// Compare a fresh copy with what it has written, write the differences, and go on from there
    Recopy {
        name: String,
        /// Only this table. Repeat it for more
        #[arg(long, value_name = "SCHEMA.TABLE")]
        table: Vec<String>,
        /// Return at once, and not when the copy is done
        #[arg(long)]
        no_wait: bool,
    },
    /// Drop one. The tables that it has written stay
    Drop {
        name: String,
        /// Drop it even if the other database cannot be reached
        #[arg(long)]
        force: bool,
    },
}

pub async fn run<J: NewJob>(command: Command<J>, client: &Client, format: Format) -> Result<()> {
    let locate = async |name: &str| locate(client, Some(J::NOUN), name).await;
    match command {
        Command::Add { new, no_wait } => {
            let job = new.job(client)?;
            let (name, client) = (job.name.clone(), client.with_database(&job.database));
            print_report(&client.add_job(job).await?)?;
            follow_copy(&client, &name, no_wait, &[]).await?;
        }
        Command::Check(new) => print_report(&client.check_job(new.job(client)?).await?)?,
        Command::Alter { name, url, password, options, no_wait } => {
            let (client, connection) = (locate(&name).await?, password.new_connection(url)?);
            let (job, before) = find(&client, &name).await?;
            let change = J::alteration(options, job)?;
            let change = AlterJobRequest { name: name.clone(), connection, ..change };
            print_report(&client.alter_job(change).await?)?;
            follow_copy(&client, &name, no_wait, &before.tables).await?;
        }
        Command::List => list(J::NOUN, client, format).await?,
        Command::Status { name } => {
            let (job, status) = find(&locate(&name).await?, &name).await?;
            status::print(&job, &status, format)?;
        }
        Command::Pause { name } => {
            locate(&name).await?.control_job(&name, JobAction::Pause).await?;
            output::note(format_args!("Paused {name}"));
        }
        Command::Resume { name } => {
            locate(&name).await?.control_job(&name, JobAction::Resume).await?;
            output::note(format_args!("Resumed {name}"));
        }
        Command::Recopy { name, table, no_wait } => {
            let client = locate(&name).await?;
            client.recopy_tables(&name, table).await?;
            follow_copy(&client, &name, no_wait, &[]).await.inspect_err(|_| {
                output::note(format_args!(
                    "Any part of the recopy that is left goes on when {name} does"
                ));
            })?;
        }
        Command::Drop { name, force } => {
            let left = locate(&name).await?.drop_job(&name, force).await?;
            output::note(format_args!("Dropped {name}"));
            if !left.is_empty() {
                output::note(format_args!("Left behind: {left}"));
            }
        }
    }
    Ok(())
}

/// The subcommands of `sync`: those of any job, and two of webhooks.
#[derive(clap::Subcommand)]
pub enum SyncCommand {
    #[command(flatten)]
    Job(Box<Command<NewSync>>),
    /// Have a webhook go on without the change that its receiver keeps refusing, and keep that for a replay
    Skip {
        name: String,
        /// The change's id, so that no other is skipped
        change: Option<String>,
    },
    /// Have a webhook post the changes that it has skipped
    Replay { name: String },
}

pub async fn run_sync(command: SyncCommand, client: &Client, format: Format) -> Result<()> {
    match command {
        SyncCommand::Job(command) => return run(*command, client, format).await,
        SyncCommand::Skip { name, change } => {
            let client = locate(client, Some(NewSync::NOUN), &name).await?;
            let change = change.unwrap_or(find(&client, &name).await?.1.refused_change);
            ensure!(
                !change.is_empty(),
                "{name} is not blocked at a change; see `sillage sync status {name}`"
            );
            client.skip_change(&name, &change).await?;
            output::note(format_args!(
                "Skipped {change}. Post it later with `sillage sync replay {name}`"
            ));
        }
        SyncCommand::Replay { name } => {
            let client = locate(client, Some(NewSync::NOUN), &name).await?;
            client.control_job(&name, JobAction::Replay).await?;
            let status = loop {
                let status = find(&client, &name).await?.1;
                if status.state() != JobState::Starting {
                    break status;
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            };
            let is_stuck = matches!(status.state(), JobState::Retrying | JobState::Stopped);
            if let Some(first) = status.skipped_changes.first() {
                let left = count(status.skipped_changes.len() as u64, "change");
                let why = if is_stuck { &status.last_error } else { &first.answer };
                bail!("{name} still keeps {left}, such as {}: {why}", first.id);
            }
            output::note(format_args!("{name} has no skipped change left"));
        }
    }
    Ok(())
}

fn noun(job: &Job) -> &'static str {
    if matches!(job.kind, Some(Kind::Source(_))) { "source" } else { "sync" }
}

/// The jobs of all databases with their status. `kind` keeps only sources or only syncs.
async fn jobs(client: &Client, kind: Option<&str>) -> Result<Vec<(Job, JobStatus)>> {
    let entries = client.list_jobs().await?.into_iter();
    let jobs =
        entries.map(|entry| (entry.job.unwrap_or_default(), entry.status.unwrap_or_default()));
    Ok(jobs.filter(|(job, _)| kind.is_none_or(|kind| kind == noun(job))).collect())
}

/// Returns a client for the database that has the job `wanted`. That is the client's own database,
/// or, if the client is in the default database, the only database with such a job.
async fn locate(client: &Client, kind: Option<&str>, wanted: &str) -> Result<Client> {
    let jobs = jobs(client, kind).await?;
    let named = jobs.iter().filter(|(job, _)| name::matches(&job.name, wanted));
    let databases = Vec::from_iter(named.map(|(job, _)| &job.database));
    let own = name::database_or_default(client.database());
    let (what, wanted) = (kind.unwrap_or("source or sync"), excerpt(wanted));
    match &databases[..] {
        _ if databases.iter().any(|database| name::matches(database, own)) => Ok(client.clone()),
        [database] if own == name::DEFAULT_DATABASE => Ok(client.with_database(database)),
        [] => bail!("there is no {what} {wanted}; see `sillage {} list`", kind.unwrap_or("sync")),
        [database, ..] => bail!(
            "{what} {wanted} is not in database {}; name its own, as in --database {}",
            excerpt(own),
            excerpt(database)
        ),
    }
}

/// The job of this name in the client's database.
async fn find(client: &Client, wanted: &str) -> Result<(Job, JobStatus)> {
    let database = name::database_or_default(client.database());
    let is_it =
        |job: &Job| name::matches(&job.name, wanted) && name::matches(&job.database, database);
    let found = jobs(client, None).await?.into_iter().find(|(job, _)| is_it(job));
    found.ok_or_else(|| anyhow::anyhow!("{wanted} was dropped meanwhile"))
}

fn print_notes(job: &Job, status: &JobStatus) {
    for Problem { cause, fix } in &status.notes {
        let (cause, fix) = (output::printable(cause), output::printable(fix));
        output::note(format_args!("note on {}: {cause}\n  {fix}", job.name));
    }
}

async fn list(kind: &str, client: &Client, format: Format) -> Result<()> {
    let lag = if kind == "source" { "lag_bytes" } else { "lag_changes" };
    let mut names =
        vec!["database", "name", "url", "state", "position", lag, "lag_seconds", "rows_per_second"];
    names.extend(["node", "out_of_step", "last_error"]);
    let jobs = jobs(client, Some(kind)).await?;
    jobs.iter().for_each(|(job, status)| print_notes(job, status));
    let objects = jobs.into_iter().map(|(job, status)| {
        let millis =
            status.lag_time.map(|lag| lag.seconds * 1000 + i64::from(lag.nanos) / 1_000_000);
        json!({
            "database": job.database,
            "name": job.name,
            "url": job.connection.unwrap_or_default().url,
            "state": output::label(status.state().as_str_name()),
            "position": output::unless_empty(&status.position),
            lag: status.lag_bytes.or(status.lag_changes),
            "lag_seconds": millis.map(|millis| millis as f64 / 1000.0),
            "rows_per_second": status.rows_per_second.round() as u64,
            "node": output::unless_empty(&status.node),
            "out_of_step": output::unless_empty(&status.out_of_step),
            "last_error": output::unless_empty(&status.last_error),
        })
    });
    Ok(output::objects(format, &names, objects)?)
}

/// Prints the warnings and estimates of a job's check. Fails if the check found problems.
fn print_report(report: &JobReport) -> Result<()> {
    for warning in &report.warnings {
        output::note(format_args!("warning: {}\n  {}", warning.cause, warning.fix));
    }
    if !report.problems.is_empty() {
        let show = |one: &Problem| format!("\n\n{}\n  Fix: {}", one.cause, one.fix);
        let problems = String::from_iter(report.problems.iter().map(show));
        let found = count(report.problems.len() as u64, "problem");
        bail!("the check found {found}, so nothing was changed{problems}");
    }
    let rows =
        report.rows.map(|rows| format!(", about {}", count(rows, "row"))).unwrap_or_default();
    let size = report.bytes.map(amount::size_text);
    let disk = size.map(|size| format!(" and {size} of disk on each node")).unwrap_or_default();
    if !report.tables.is_empty() {
        let tables = count(report.tables.len() as u64, "table");
        output::note(format_args!("Checked {tables}{rows}{disk}"));
    }
    Ok(())
}

fn progress(table: &TableStatus) -> String {
    let left = table.time_left.map(|left| format!(", {} s left", left.seconds));
    format!(" ({}{})", amount::size_text(table.bytes), left.unwrap_or_default())
}

/// Shows the progress of a job's copy, until the job follows changes. Interrupting this does not
/// stop the job. It fails for a blocked table, unless that was blocked `before` too.
async fn follow_copy(
    client: &Client,
    wanted: &str,
    no_wait: bool,
    before: &[TableStatus],
) -> Result<()> {
    if no_wait {
        return Ok(());
    }
    let bar = output::spinner("{spinner} {human_pos} rows {elapsed} {msg}");
    let mut reported = String::new();
    loop {
        let (job, status) = find(client, wanted).await?;
        let total =
            status.copy_total.map(|total| format!("of about {total}, ")).unwrap_or_default();
        bar.set_position(status.copied_rows);
        let table = status.tables.iter().find(|own| own.table == status.copy_table);
        let progress = table.map(progress).unwrap_or_default();
        bar.set_message(format!("{total}{}{progress}", output::printable(&status.copy_table)));
        match status.state() {
            JobState::Following | JobState::Healing => {
                drop(bar);
                let is_blocked = |own: &&TableStatus| own.state() == TableState::Blocked;
                let is_new = |own: &&TableStatus| {
                    before.iter().filter(is_blocked).all(|old| old.table != own.table)
                };
                if let Some(blocked) = status.tables.iter().filter(is_blocked).find(is_new) {
                    let (table, cause) = (&blocked.table, &blocked.cause);
                    bail!("{wanted} follows its other tables, but {table} is blocked: {cause}");
                }
                if !status.out_of_step.is_empty() {
                    output::note(format_args!("Not in step yet: {}", status.out_of_step));
                }
                output::note(format_args!(
                    "The copy is done, and {} {wanted} of database {} follows changes",
                    noun(&job),
                    job.database
                ));
                return Ok(());
            }
            JobState::Blocked if !status.refused_change.is_empty() => {
                bail!("{wanted} is blocked: {}", status.last_error)
            }
            JobState::Stopped => bail!("{wanted} has stopped: {}", status.last_error),
            JobState::Paused => {
                bail!("{wanted} is paused; go on with `sillage {} resume {wanted}`", noun(&job))
            }
            _ if status.last_error != reported && !status.last_error.is_empty() => {
                bar.suspend(|| output::note(format_args!("Trying again: {}", status.last_error)));
                reported = status.last_error;
            }
            _ => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
