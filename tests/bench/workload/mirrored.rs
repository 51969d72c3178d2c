//! A PostgreSQL server and one node, with a source of all its tables. Waits have no deadline but
//! a very long one, since a slow start is a figure to report.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sillage_client::{
    Client,
    v1::{Connection, Job, JobAction, JobState, SourceSettings, job::Kind},
};
use sillage_harness::{Cluster, Postgres, Release};
use tokio::time::sleep;

const JOB: &str = "shop";
const DEADLINE: Duration = Duration::from_secs(1800);
const SETTINGS: [&str; 4] =
    ["fsync = on", "wal_level = logical", "shared_buffers = 1GB", "max_wal_size = 8GB"];

pub struct Mirrored {
    pub client: Client,
    session: tokio_postgres::Client,
    cluster: Cluster,
    server: Postgres,
}

impl Mirrored {
    /// With no source yet.
    pub async fn start() -> Mirrored {
        let server = Postgres::start_with(Release::OnPath, &SETTINGS).await;
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_sillage-tested"), 1).await;
        let (client, session) = (cluster.client().with_database(JOB), server.connect().await);
        Mirrored { client, session, cluster, server }
    }

    pub fn pid(&self) -> u32 {
        self.cluster[0].pid()
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.session.batch_execute(sql).await?)
    }

    /// Runs PL/pgSQL in a transaction for each `n` below `count`, with no wait for the disk.
    pub async fn run_each(&self, count: u64, body: &str) -> Result<()> {
        self.run(&format!(
            "DO $$ BEGIN FOR n IN 0..{count} - 1 LOOP
                SET LOCAL synchronous_commit = off; {body}; COMMIT;
            END LOOP; END $$"
        ))
        .await?;
        self.run("CHECKPOINT").await
    }

    /// Adds the source, and waits until it follows.
    pub async fn add(&self) -> Result<()> {
        let job = Job {
            database: JOB.into(),
            name: JOB.into(),
            connection: Some(Connection { url: self.server.url(), password: None }),
            kind: Some(Kind::Source(SourceSettings { all: true, ..Default::default() })),
        };
        let problems = self.client.add_job(job).await?.problems;
        ensure!(problems.is_empty(), "the source was refused: {problems:?}");
        self.until_following().await
    }

    pub async fn control(&self, action: JobAction) -> Result<()> {
        Ok(self.client.control_job(JOB, action).await?)
    }

    pub async fn until_following(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            let job = self.client.list_jobs().await?.pop();
            let status = job.and_then(|job| job.status).context("the source is gone")?;
            if status.state() == JobState::Following {
                return Ok(());
            }
            let (state, error) = (status.state(), status.last_error);
            ensure!(state != JobState::Stopped && start.elapsed() < DEADLINE, "{state:?}: {error}");
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits for the source to catch up, and checks that the mirrors have their `rows`.
    pub async fn verify(&self, rows: u64) -> Result<()> {
        self.until_following().await?;
        let tables = self.client.verify_job(JOB, false).await?.tables;
        let different = tables.iter().find(|table| table.differences > 0);
        ensure!(different.is_none(), "a mirror differs: {different:?}");
        let compared: u64 = tables.iter().map(|table| table.rows).sum();
        ensure!(compared == rows, "{compared} rows were compared, not {rows}");
        Ok(())
    }
}
