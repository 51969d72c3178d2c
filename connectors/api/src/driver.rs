//! The life of a job: it is checked, run by one leader after another, and removed.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use sillage_client::Client;
use sillage_proto::{
    Result,
    v1::{Job, JobReport, JobStatus, VerifyJobResponse},
};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{Address, Mirror};

/// One kind of job. All of its calls are made on the leader.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Finds all that would keep a job from running, and changes nothing anywhere. A database that
    /// cannot be reached is a problem of the report, and no error.
    async fn check(&self, setting: &Setting, neighbours: &[Neighbour]) -> Result<Checked>;

    /// Runs a job until it fails. It can be dropped at any moment, and for a moment an earlier
    /// leader can still be running it. Nothing that it spawns may outlive it.
    async fn run(&self, setting: &Setting, run: &mut Run) -> Result<std::convert::Infallible>;

    /// Removes what the job has made for its own use, here and in the other database. The job is
    /// paused by then. It may never have run, and this can be called again.
    async fn remove(&self, setting: &Setting) -> Result<()>;

    /// How much of its log the other database keeps for the job, if it keeps any.
    async fn slot_bytes(&self, _: &Setting) -> Result<Option<u64>> {
        Ok(None)
    }
}

/// A job, and its surroundings.
#[derive(Clone)]
pub struct Setting {
    /// Its settings. Its `connection` has no password.
    pub job: Job,
    /// The other database.
    pub address: Address,
    /// Letters, digits and `_` that no other job of any cluster has, for naming what it makes in the
    /// other database. Up to 30 characters. Empty while a new job is checked.
    pub mark: String,
    /// A client of this cluster as "admin", for the job's database. While a new source is checked,
    /// that may not exist.
    pub client: Client,
    /// For files that do not outlive the process.
    pub temp: PathBuf,
}

/// What a check found.
#[derive(Clone, Default)]
pub struct Checked {
    /// For the caller.
    pub report: JobReport,
    /// The job as it is to be stored: with `all` replaced by the tables that there are now.
    pub job: Job,
    /// Its other end.
    pub end: End,
}

/// Tables of one outside database.
#[derive(Clone, PartialEq, prost::Message)]
pub struct End {
    /// The same however the database is reached: for PostgreSQL, `postgres:<system identifier>:<name>`.
    #[prost(string, tag = "1")]
    pub identity: String,
    /// As "schema.table" there. A source adds those that share rows with its own, as partitions do.
    #[prost(string, repeated, tag = "2")]
    pub tables: Vec<String>,
}

/// Another job of the cluster.
#[derive(Clone)]
pub struct Neighbour {
    /// Its settings, with no password.
    pub job: Job,
    /// Its other end.
    pub end: End,
}

/// One run of a job.
pub struct Run {
    /// The job says here how it is doing. The node fills in the rate and the last error, and the
    /// states other than `Copying` and `Following`.
    pub status: watch::Sender<JobStatus>,
    /// How often a person has asked for a fresh copy. The job keeps the count that it has served
    /// with its position, and copies when this is higher.
    pub recopies: u64,
    /// Comparisons that are asked for. One whose answer nobody waits for any more can be given up.
    pub verifications: mpsc::Receiver<Verification>,
    /// How a source writes.
    pub mirror: Arc<dyn Mirror>,
}

/// Asks a running job to compare its two ends as of one commit.
pub struct Verification {
    /// Whether to mend what differs.
    pub repair: bool,
    /// Takes the answer.
    pub answer: oneshot::Sender<Result<VerifyJobResponse>>,
}
