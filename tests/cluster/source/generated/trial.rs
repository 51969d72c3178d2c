//! Plays one script against a source, on a node of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{sleep, timeout};

use super::{
    application::{Application, DATABASE},
    promises,
    script::{Action, EXCLUDED, MARK, Step},
    seeds::Trial,
};
use crate::support::{
    BINARY, Client, Cluster, Connection, Job, JobAction, JobState, JobStatus, Postgres,
    SourceSettings, SourceTable, job, list_jobs_response,
};

const JOB: &str = "shop";
/// For a first copy, or for all heals. It only tells a hang from a busy machine.
const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const LOG_LINES: usize = 60;

pub struct WithSource {
    pub cluster: Cluster,
    pub client: Client,
}

impl Trial for WithSource {
    async fn start(_: u64, last: Option<Self>) -> WithSource {
        drop(last);
        let cluster = Cluster::start(BINARY, 1).await;
        WithSource { client: cluster.client().with_database(JOB), cluster }
    }

    async fn act(&mut self, step: &Step, url: &str, application: &Application) -> Result<()> {
        match &step.action {
            Action::AddSource => self.add(url).await?,
            Action::Pause => {
                self.status().await?;
                self.client.control_job(JOB, JobAction::Pause).await?;
            }
            Action::Resume => {
                self.status().await?;
                self.client.control_job(JOB, JobAction::Resume).await?;
            }
            Action::KillNode => {
                self.status().await?;
                self.cluster[0].kill();
            }
            Action::StartNode => self.cluster[0].start().await,
            Action::Verify => drop(self.until_verified().await?),
            Action::Check(expected) => {
                let status = self.until_verified().await?;
                promises::check(&self.client, &application.main, &status, expected).await?;
            }
            Action::Run { .. } | Action::Linger(_) | Action::CrashPostgres => {}
        }
        Ok(())
    }

    async fn finish(&mut self, application: &Application) -> Result<()> {
        ensure!(!self.cluster[0].log().contains(MARK), "the node has logged the excluded column");
        promises::harmless(&self.client, &application.main, JOB).await
    }

    async fn evidence(&self, postgres: &Postgres) -> String {
        let jobs = self.cluster[0].impatient_client();
        let jobs = timeout(DEADLINE, jobs.list_jobs()).await;
        let status = jobs.map(|jobs| jobs.map(source_status));
        let tail = |log: String| {
            let lines = Vec::from_iter(log.lines().map(|line| format!("{line:.400}")));
            lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
        };
        format!(
            "--- the status ---\n{status:#?}\n--- the node's log ---\n{}\n--- PostgreSQL's log ---\n{}",
            tail(self.cluster[0].log()),
            tail(postgres.log())
        )
    }
}

fn source_status(jobs: Vec<list_jobs_response::Entry>) -> Option<JobStatus> {
    jobs.into_iter().find(|own| own.job.as_ref().is_some_and(|job| job.name == JOB))?.status
}

impl WithSource {
    async fn add(&self, url: &str) -> Result<()> {
        let [table, column] = EXCLUDED;
        let private = SourceTable {
            table: format!("public.{table}"),
            excluded_columns: vec![column.into()],
            ..Default::default()
        };
        let settings = SourceSettings { tables: vec![private], all: true, ..Default::default() };
        let job = Job {
            database: DATABASE.into(),
            name: JOB.into(),
            connection: Some(Connection { url: url.into(), password: None }),
            kind: Some(job::Kind::Source(settings)),
        };
        let problems = self.client.add_job(job).await?.problems;
        ensure!(problems.is_empty(), "the source was refused: {problems:?}");
        let start = Instant::now();
        while self.status().await?.state() != JobState::Following {
            ensure!(start.elapsed() < DEADLINE, "unattended: the first copy does not end");
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Fails if the source has stopped.
    async fn status(&self) -> Result<JobStatus> {
        let status = source_status(self.client.list_jobs().await?).context("the source is gone")?;
        promises::never_stopped(&status).map(|()| status)
    }

    /// Waits until the source says that it follows after a `verify`, which must find no difference.
    async fn until_verified(&self) -> Result<JobStatus> {
        let start = Instant::now();
        loop {
            let found = timeout(DEADLINE, self.client.verify_job(JOB, false)).await;
            let found = found.context("unattended: verify does not end")?;
            let status = self.status().await?;
            match found {
                Ok(found) if status.state() == JobState::Following => {
                    let different = found.tables.iter().find(|table| table.differences > 0);
                    ensure!(different.is_none(), "candid: it follows, but has {different:?}");
                    return Ok(status);
                }
                found if start.elapsed() > DEADLINE => {
                    bail!("unattended: the source does not get in step; verify says {found:?}")
                }
                _ => sleep(POLL).await,
            }
        }
    }
}
