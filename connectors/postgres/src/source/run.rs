//! The context of one run of a source: its SQL connection, its writer, and its progress as of the
//! last commit that it has queued.

use prost::Message;
use sillage_connector::{CommitMetadata, JobContext, RunContext};
use sillage_proto::{
    Error, Result, limits,
    name::{TableName, fold},
    v1::{EnableCapture, EnableDatabaseCapture, Job, JobStatus, Origin, job, operation::Kind},
};
use tokio::sync::watch;

use super::{
    catalog::Catalog,
    stored::{self, Commit, SourceState, TrackedTable, WalLsn, show},
    writer::Writer,
};
use crate::connection::Server;

/// A table in the job's settings, and its excluded columns.
#[derive(Clone)]
pub struct JobTable {
    pub name: TableName,
    pub excluded: Vec<String>,
}

pub struct SourceRun {
    pub context: JobContext,
    pub server: Server,
    /// The tables in the job's settings.
    pub wanted: Vec<JobTable>,
    pub catalog: Catalog,
    pub writer: Writer,
    pub status: watch::Sender<JobStatus>,
    /// The mirrors have every commit that starts before this LSN, once the queued commits are
    /// durable.
    pub position: WalLsn,
    /// The last commit that the slot has sent, if it has sent any.
    pub last: Option<Commit>,
    pub state: SourceState,
    /// Whether the next commit has to store `state`.
    pub is_dirty: bool,
    /// The mirrors that were hidden when the run began.
    pub hidden: Vec<String>,
    reveals: Vec<String>,
}

/// The tables of a job, each once. A name with no schema is in "public".
pub fn job_tables(job: &Job) -> Result<Vec<JobTable>> {
    let Some(job::Kind::Source(source)) = &job.kind else {
        return Err(Error::invalid("the job is no source; set its `source`"));
    };
    let mut all = Vec::<JobTable>::new();
    for table in &source.tables {
        let name = format!("public.{}", table.table).parse().or_else(|_| table.table.parse())?;
        let excluded = table.excluded_columns.clone();
        match all.iter_mut().find(|other| other.name == name) {
            Some(other) => other.excluded.extend(excluded),
            None => all.push(JobTable { name, excluded }),
        }
    }
    Ok(all)
}

/// The origin of a commit whose changes are differences from a snapshot at `position`.
pub fn resync(position: WalLsn) -> Option<Origin> {
    let time = Some(std::time::SystemTime::now().into());
    Some(Origin { position: show(position), time, resync: true })
}

/// Reports rows of a table as copied.
pub fn count_copied(status: &watch::Sender<JobStatus>, tracked: &TrackedTable, rows: usize) {
    status.send_modify(|status| {
        status.copy_table.clone_from(&tracked.mirror);
        status.copied_rows += rows as u64;
        status.rows += rows as u64;
        status.copy_total = status.copy_total.map(|total| total.max(status.copied_rows));
    });
}

impl SourceRun {
    pub async fn open(context: &JobContext, run: &RunContext) -> Result<SourceRun> {
        let progress = run.mirror.progress().await?;
        let (position, last, state) = stored::decode(&progress)?;
        if !state.system.is_empty() {
            run.status.send_modify(|status| status.position = show(position));
        }
        let server = Server::new(&context.address)?;
        let hidden = progress.tables.iter().filter(|(_, is_hidden)| *is_hidden);
        Ok(SourceRun {
            hidden: hidden.map(|(table, _)| table.full_name().to_string()).collect(),
            context: context.clone(),
            wanted: job_tables(&context.job)?,
            catalog: Catalog::connect(&server, context).await?,
            server,
            writer: Writer::new(run.mirror.clone(), position),
            status: run.status.clone(),
            position,
            last,
            state,
            is_dirty: false,
            reveals: Vec::new(),
        })
    }

    pub fn excluded(&self, mirror: &str) -> Vec<String> {
        let wanted = self.wanted.iter().find(|wanted| wanted.name.to_string() == mirror);
        wanted.map(|wanted| wanted.excluded.clone()).unwrap_or_default()
    }

    /// Has the next commit reveal the mirror of `state.tables[table]`, and enable its capture.
    pub fn reveal(&mut self, table: usize) -> Result<()> {
        let default = |mirror: &str| {
            mirror.parse().map(|name: TableName| format!("{}_{}", name.schema, name.table))
        };
        let tracked = &self.state.tables[table];
        let mut instance = default(&tracked.mirror)?;
        // "a_b.c" and "a.b_c" have one default name. The one that came first keeps it.
        let is_taken = self.state.tables[..table]
            .iter()
            .any(|other| default(&other.mirror).is_ok_and(|other| fold(&other) == fold(&instance)));
        if is_taken || instance.chars().count() > limits::INSTANCE_NAME_CHARS {
            let start: String = instance.chars().take(limits::INSTANCE_NAME_CHARS - 11).collect();
            instance = format!("{start}_{}", tracked.oid);
        }
        let enable =
            EnableCapture { table: tracked.mirror.clone(), instance, ..Default::default() };
        self.writer.batch.push(Kind::EnableDatabaseCapture(EnableDatabaseCapture {}));
        self.reveals.push(enable.table.clone());
        self.writer.batch.push(Kind::EnableCapture(enable));
        (self.state.tables[table].hidden_until, self.is_dirty) = (None, true);
        Ok(())
    }

    /// Queues the open transaction, with the current position and state.
    pub async fn commit(&mut self, origin: Option<Origin>) -> Result<()> {
        let state = std::mem::take(&mut self.is_dirty).then(|| self.state.encode_to_vec().into());
        let position = stored::encode_position(self.position, self.last);
        let metadata =
            CommitMetadata { position, state, origin, reveal: std::mem::take(&mut self.reveals) };
        self.writer.commit(self.position, metadata).await
    }

    /// Commits, and waits until the commit is durable. That also proves that no later run has
    /// fenced this run out.
    pub async fn commit_durably(&mut self, origin: Option<Origin>) -> Result<()> {
        self.commit(origin).await?;
        self.writer.settle().await
    }
}
