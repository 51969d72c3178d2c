//! The life of a job: it is checked, run by one node after another, and finally removed.

use std::{collections::BTreeMap, convert::Infallible, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use sillage_client::Client;
use sillage_proto::{
    Result,
    v1::{Job, JobReport, JobStatus, VerifyJobResponse, job_report::Problem},
};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{Address, JobStore, Mirror, Pulse, undo};

/// What most jobs take of a memory budget.
pub const JOB_BYTES: usize = 8 << 20;

/// All that Sillage can do with one kind of database. Each connector crate exports one.
pub struct Connector {
    /// The URL schemes that choose this connector, as error messages list them.
    pub schemes: &'static [&'static str],
    /// Other spellings of the schemes, which are accepted and not listed.
    pub aliases: &'static [&'static str],
    /// The driver of sources that read this database, if there is one.
    pub source: Option<&'static dyn Driver>,
    /// The driver of syncs that write to this database, if there is one.
    pub sync: Option<&'static dyn Driver>,
}

/// Runs the sources, or the syncs, of one kind of database.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Finds everything that would keep the job from running, and changes nothing anywhere. An
    /// unreachable database is a problem in the report, not an error.
    async fn check(&self, context: &JobContext, others: &[OtherJob]) -> Result<CheckOutcome>;

    /// Runs the job until it fails. The future can be dropped at any moment, and another node
    /// can briefly still be running the same job. No task that it spawns may outlive it.
    async fn run(&self, context: &JobContext, run: &mut RunContext) -> Result<Infallible>;

    /// Removes what the job has created for its own use, in this cluster and in the remote
    /// database. The job is paused by then, and may never have run. Must be idempotent.
    /// Returns what a person should know stays behind, or else an empty text.
    async fn remove(&self, context: &JobContext) -> Result<String>;

    /// Keeps watch on a source's database until that fails, whether or not the source runs.
    async fn attend(&self, _: &JobContext, _: &watch::Sender<Attendance>) -> Result<Infallible> {
        std::future::pending().await
    }

    /// Reads what a source's database demands of a script that writes `tables`. It changes nothing there.
    async fn dialect(&self, _: &JobContext, _: Vec<undo::Table>) -> Result<undo::Target> {
        Err(undo::refusal("this build cannot read its source; use one that has the connector"))
    }

    /// What a run takes of its node's memory budget.
    fn memory_bytes(&self) -> usize {
        JOB_BYTES
    }

    /// Whether its other database is a file, so that a job must stay with one node.
    fn is_local(&self) -> bool {
        false
    }
}

/// What a watch on a source's database has found.
#[derive(Clone, Default, PartialEq)]
pub struct Attendance {
    /// How many bytes of log the database retains for the source.
    pub slot_bytes: Option<u64>,
    /// What a person should know.
    pub notes: Vec<Problem>,
}

/// A job's settings, and what the node gives a driver to work with.
#[derive(Clone)]
pub struct JobContext {
    /// The settings. Their `connection` has no password.
    pub job: Job,
    /// While new settings of a job are checked, those that it has now.
    pub stored: Option<Job>,
    /// The remote database.
    pub address: Address,
    /// Up to 30 letters, digits and `_` that no other job of any cluster has, for naming what the
    /// job creates in the remote database. Empty while a new job is checked.
    pub uid: String,
    /// A client of this cluster, as "admin", for the job's database. That database may not exist
    /// yet while a new source is checked.
    pub client: Client,
    /// A folder for files that do not outlive the process.
    pub temp: PathBuf,
    /// What a sync beats at each step. The node shows one that stops doing so as blocked.
    pub pulse: Pulse,
    /// Where a sync that has been added can keep its state. A source's is in its commits.
    pub store: Option<Arc<dyn JobStore>>,
}

impl JobContext {
    /// The name of the consumer that a sync reads through.
    pub fn consumer(&self) -> String {
        consumer_of(&self.job)
    }
}

/// As [`JobContext::consumer`].
pub fn consumer_of(sync: &Job) -> String {
    format!("sync.{}", sync.name)
}

/// What a check found.
#[derive(Clone, Default)]
pub struct CheckOutcome {
    /// The problems and warnings to show to the caller.
    pub report: JobReport,
    /// The job as it is to be stored, with its names spelled out.
    pub job: Job,
    /// The remote tables that the job reads or writes.
    pub remote: RemoteTables,
}

/// Tables of one remote database. Checks compare these to find jobs that loop or overlap.
#[derive(Clone, Default)]
pub struct RemoteTables {
    /// Names the database, whatever URL reaches it. For PostgreSQL it is `postgres:<system
    /// identifier>:<name>`.
    pub identity: String,
    /// Each as "schema.table". A source also lists the tables that share rows with its own, such as
    /// partitions.
    pub tables: Vec<String>,
}

/// Another job of the cluster, as a check sees it.
#[derive(Clone)]
pub struct OtherJob {
    /// The job's settings, with no password.
    pub job: Job,
    /// The remote tables that the job's own check found.
    pub remote: RemoteTables,
}

/// The node's channels to a running job.
pub struct RunContext {
    /// Where the job reports its progress. The node fills in the rate, the last error, and the
    /// states other than `Copying` and `Following`.
    pub status: watch::Sender<JobStatus>,
    /// How many recopies have ever been requested. The job stores the count that it has served with
    /// its position, and copies again when this count is higher.
    pub recopies: u64,
    /// The same for single tables, by folded name.
    pub table_recopies: BTreeMap<String, u64>,
    /// How many runs in a row have failed without moving the job's position.
    pub failures: u32,
    /// Requests to verify. A request whose `answer` has closed can be abandoned.
    pub verifications: mpsc::Receiver<Verification>,
    /// The writer that a source commits through.
    pub mirror: Arc<dyn Mirror>,
    /// The id of the change that a webhook was last asked to skip.
    pub skip: String,
    /// How many times it has been asked to replay what it skipped.
    pub replays: u64,
}

/// Asks a running job to compare the cluster's tables with the remote ones.
pub struct Verification {
    /// Whether to also repair the rows that differ.
    pub repair: bool,
    /// Where the result goes.
    pub answer: oneshot::Sender<Result<VerifyJobResponse>>,
}
