//! What `sillage source` and `sillage sync` share: finding a job, its check, its first copy, and the
//! commands that are the same for both.

pub mod source;
pub mod sync;
pub mod verify;

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use sillage_client::{
    Client,
    v1::{
        Connection, Job, JobAction, JobReport, JobState, JobStatus, connection::Password, job::Kind,
    },
};
use sillage_proto::{excerpt, name};

use crate::output::{self, Format};

const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Secret {
    /// A file on every node that holds the password, which is then not stored
    #[arg(long, value_name = "PATH")]
    password_file: Option<std::path::PathBuf>,
    /// An environment variable of every node that holds it
    #[arg(long, value_name = "NAME", conflicts_with = "password_file")]
    password_env: Option<String>,
}

impl Secret {
    fn connection(self, url: String) -> Result<Connection> {
        let file = self.password_file.map(std::path::absolute).transpose()?;
        let file = file.map(|path| Password::PasswordFile(path.to_string_lossy().into()));
        Ok(Connection { url, password: file.or(self.password_env.map(Password::PasswordEnv)) })
    }

    fn new_connection(self, url: Option<String>) -> Result<Option<Connection>> {
        if url.is_none() && (self.password_file.is_some() || self.password_env.is_some()) {
            bail!("a password goes with its URL; add --url");
        }
        url.map(|url| self.connection(url)).transpose()
    }
}

#[derive(clap::Subcommand)]
pub enum Manage {
    /// List them, with state, lag, rate and last error
    List,
    /// Stop one where it is
    Pause { name: String },
    /// Go on after a pause, or after a failure whose cause is mended
    Resume { name: String },
    /// Compare a fresh copy with what it has written, write the differences, and go on from there
    Recopy {
        name: String,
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

fn noun(job: &Job) -> &'static str {
    if matches!(job.kind, Some(Kind::Source(_))) { "source" } else { "sync" }
}

/// The jobs that are a `kind`, or all.
async fn jobs(client: &Client, kind: Option<&str>) -> Result<Vec<(Job, JobStatus)>> {
    let entries = client.list_jobs().await?.into_iter();
    let jobs =
        entries.map(|entry| (entry.job.unwrap_or_default(), entry.status.unwrap_or_default()));
    Ok(jobs.filter(|(job, _)| kind.is_none_or(|kind| kind == noun(job))).collect())
}

/// A client of the database that has this job: the one that was named, or else the only one.
async fn locate(client: &Client, kind: Option<&str>, wanted: &str) -> Result<Client> {
    let jobs = jobs(client, kind).await?;
    let databases: Vec<_> = jobs
        .iter()
        .filter(|(job, _)| name::matches(&job.name, wanted))
        .map(|(job, _)| &job.database)
        .collect();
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

async fn manage(command: Manage, kind: &str, client: &Client, format: Format) -> Result<()> {
    let control = async |name: &str, action| {
        let client = locate(client, Some(kind), name).await?;
        client.control_job(name, action).await.map(|()| client).map_err(anyhow::Error::from)
    };
    match command {
        Manage::List => list(kind, client, format).await?,
        Manage::Pause { name } => control(&name, JobAction::Pause)
            .await
            .map(|_| output::note(format_args!("Paused {name}")))?,
        Manage::Resume { name } => control(&name, JobAction::Resume)
            .await
            .map(|_| output::note(format_args!("Resumed {name}")))?,
        Manage::Recopy { name, no_wait } => {
            follow_copy(&control(&name, JobAction::Recopy).await?, &name, no_wait).await?
        }
        Manage::Drop { name, force } => {
            let left = locate(client, Some(kind), &name).await?.drop_job(&name, force).await?;
            output::note(format_args!("Dropped {name}"));
            output::unless_empty(&left)
                .inspect(|left| output::note(format_args!("Left behind: {left}")));
        }
    }
    Ok(())
}

async fn list(kind: &str, client: &Client, format: Format) -> Result<()> {
    let lag = if kind == "source" { "lag_bytes" } else { "lag_changes" };
    let names = [
        "database",
        "name",
        "url",
        "state",
        "position",
        lag,
        "lag_seconds",
        "rows_per_second",
        "out_of_step",
        "last_error",
    ];
    let shown = |place: usize| kind == "sync" || names[place] != "out_of_step";
    let records = jobs(client, Some(kind)).await?.into_iter().map(|(job, status)| {
        let state = status.state().as_str_name().trim_start_matches("JOB_STATE_").to_lowercase();
        let seconds = status
            .lag_time
            .map(|time| (time.seconds * 1000 + i64::from(time.nanos) / 1_000_000) as f64 / 1000.0);
        let record = json!([
            job.database,
            job.name,
            job.connection.unwrap_or_default().url,
            state,
            output::unless_empty(&status.position),
            status.lag_bytes.or(status.lag_changes),
            seconds,
            status.rows_per_second.round() as u64,
            output::unless_empty(&status.out_of_step),
            output::unless_empty(&status.last_error),
        ]);
        (0..names.len()).filter(|&place| shown(place)).map(|place| record[place].clone()).collect()
    });
    let names: Vec<_> =
        (0..names.len()).filter(|&place| shown(place)).map(|place| names[place]).collect();
    Ok(output::records(format, &names, records)?)
}

/// Tells what a check found, and fails if that is a problem.
fn tell(report: &JobReport) -> Result<()> {
    for warning in &report.warnings {
        output::note(format_args!("warning: {}\n  {}", warning.cause, warning.fix));
    }
    if !report.problems.is_empty() {
        let problems: String = report
            .problems
            .iter()
            .map(|problem| format!("\n\n{}\n  Fix: {}", problem.cause, problem.fix))
            .collect();
        bail!(
            "the check found {}, so nothing was changed{problems}",
            output::count(report.problems.len() as u64, "problem")
        );
    }
    let rows = report
        .rows
        .map(|rows| format!(", about {}", output::count(rows, "row")))
        .unwrap_or_default();
    let disk = report
        .bytes
        .map(|bytes| format!(" and {} of disk on each node", bytesize::ByteSize(bytes)))
        .unwrap_or_default();
    if !report.tables.is_empty() {
        output::note(format_args!(
            "Checked {}{rows}{disk}",
            output::count(report.tables.len() as u64, "table")
        ));
    }
    Ok(())
}

async fn add(client: &Client, job: Job, no_wait: bool) -> Result<()> {
    let (name, client) = (job.name.clone(), client.with_database(&job.database));
    tell(&client.add_job(job).await?)?;
    follow_copy(&client, &name, no_wait).await
}

/// Shows a job's copy until it follows. Ending this does not end the job.
async fn follow_copy(client: &Client, wanted: &str, no_wait: bool) -> Result<()> {
    if no_wait {
        return Ok(());
    }
    let (bar, mut told) =
        (output::spinner("{spinner} {human_pos} rows {elapsed} {msg}"), String::new());
    loop {
        let is_it = |job: &Job| {
            name::matches(&job.name, wanted)
                && name::matches(&job.database, name::database_or_default(client.database()))
        };
        let Some((job, status)) = jobs(client, None).await?.into_iter().find(|(job, _)| is_it(job))
        else {
            bail!("{wanted} was dropped meanwhile");
        };
        let total =
            status.copy_total.map(|total| format!("of about {total}, ")).unwrap_or_default();
        bar.set_position(status.copied_rows);
        bar.set_message(format!("{total}{}", output::printable(&status.copy_table)));
        match status.state() {
            JobState::Following => {
                drop(bar);
                output::note(format_args!(
                    "The copy is done, and {} {wanted} of database {} follows changes",
                    noun(&job),
                    job.database
                ));
                return Ok(());
            }
            JobState::Stopped => bail!("{wanted} has stopped: {}", status.last_error),
            JobState::Paused => {
                bail!("{wanted} is paused; go on with `sillage {} resume {wanted}`", noun(&job))
            }
            _ if status.last_error != told && !status.last_error.is_empty() => {
                bar.suspend(|| output::note(format_args!("Trying again: {}", status.last_error)));
                told = status.last_error;
            }
            _ => {}
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// Splits `schema.table.column`.
fn split_column(text: &str) -> Result<(&str, &str)> {
    let split =
        text.rsplit_once('.').filter(|(table, column)| !table.is_empty() && !column.is_empty());
    split.ok_or_else(|| anyhow::anyhow!("{} names no column; write table.column", excerpt(text)))
}

/// The settings of a table. With `--all`, they are made if no `--table` names it.
fn settings<'a, T>(
    tables: &'a mut Vec<(String, T)>,
    all: bool,
    table: &str,
    schema: &str,
) -> Result<&'a mut T>
where
    T: Default,
{
    let full =
        |name: &str| if name.contains('.') { name.to_owned() } else { format!("{schema}.{name}") };
    let place = match tables.iter().position(|(known, _)| name::matches(&full(known), &full(table)))
    {
        Some(place) => place,
        None if all => {
            tables.push((table.into(), T::default()));
            tables.len() - 1
        }
        None => bail!("an option is for {}, which no --table names; add that", excerpt(table)),
    };
    Ok(&mut tables[place].1)
}
