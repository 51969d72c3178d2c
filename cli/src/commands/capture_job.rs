//! `sillage capture job`: stops, starts and paces a database's capture job, which turns the log
//! into changes. It has nothing to do with sources and syncs, which are in `jobs`.

use anyhow::Result;
use serde_json::json;
use sillage_client::{Client, Transaction, v1::CaptureJob};

use super::database;
use crate::{
    amount::{self, Limit},
    output::{self, Format},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show whether the job runs, its tuning and its backlog
    Show,
    /// Stop capturing. Writes go on, and the log is kept until the job starts again
    Stop,
    /// Capture the backlog, and go on
    Start,
    /// Pace the job. What is not given stays as it is
    Tune(Tuning),
}

#[derive(clap::Args)]
#[group(required = true)]
pub struct Tuning {
    /// The pause between two scans of the log, such as 5s. With 0, each commit is captured at once
    #[arg(long, value_name = "DURATION", value_parser = amount::parse_duration)]
    polling_interval: Option<sillage_proto::Duration>,
    /// The most transactions that one scan captures
    #[arg(long, value_name = "N|none", value_parser = amount::parse_count)]
    max_transactions: Option<Limit<u32>>,
}

impl Command {
    /// The settings of the capture job after this command.
    fn over(&self, old: CaptureJob) -> CaptureJob {
        match self {
            Command::Show => old,
            Command::Stop => CaptureJob { stopped: true, ..old },
            Command::Start => CaptureJob { stopped: false, ..old },
            Command::Tune(Tuning { polling_interval, max_transactions }) => CaptureJob {
                stopped: old.stopped,
                polling_interval: polling_interval.or(old.polling_interval),
                max_transactions: max_transactions.map_or(old.max_transactions, |limit| limit.max),
            },
        }
    }
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    let database = database::current(client).await?;
    let old = database.capture_job.unwrap_or_default();
    let job = command.over(old);
    if job != old {
        client.write(Transaction::new().set_capture_job(job)).await?;
    }

    let captures = client.status().await?.captures;
    let progress = captures.iter().find(|capture| capture.database == database.name);
    let record = json!([
        database.name,
        if database.capture_enabled { state(&job) } else { "disabled" },
        amount::duration_cell(format, job.polling_interval),
        amount::limit_cell(format, job.max_transactions.map(Into::into)),
        progress.map(|progress| &progress.captured_lsn),
        progress.map(|progress| amount::size_cell(format, progress.backlog_bytes))
    ]);
    let names =
        ["database", "state", "polling_interval", "max_transactions", "captured_lsn", "backlog"];
    Ok(output::records(format, &names, [record])?)
}

/// The state of a capture job as it is shown: `stopped`, `paced` or `running`.
pub fn state(job: &CaptureJob) -> &'static str {
    match (job.stopped, pause(job)) {
        (true, _) => "stopped",
        (false, Some(_)) => "paced",
        (false, None) => "running",
    }
}

/// The polling interval between two scans of the log, unless it is zero.
pub fn pause(job: &CaptureJob) -> Option<sillage_proto::Duration> {
    job.polling_interval.filter(|pause| *pause != Default::default())
}
