//! What a workload needs of a system under test, so that one piece of code drives them all.

pub mod debezium;
pub mod duckdb;
mod etcd;
mod jetstream;
pub mod kcat;
pub mod sillage;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sillage_client::v1::Row;
use tokio::time::{Instant, sleep};

pub use self::{etcd::Etcd, jetstream::JetStream, sillage::Sillage};
use crate::{digest::Digest, options::Options};

pub const NODES: usize = 3;

/// How long anything may take that should be quick.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A running cluster, whose nodes are numbered from 0. Dropping it ends them and removes their data.
pub trait System: Sized {
    const NAME: &str;
    type Session: Session;

    /// Starts a fresh cluster with the system's defaults, ready for rows.
    async fn start(options: &Options) -> Result<Self>;

    fn pid(&self, node: usize) -> u32;

    /// Stops a node, and waits until its process has ended.
    async fn stop(&mut self, node: usize, how: Stop) -> Result<()>;

    /// Who leads, in the view of `node`.
    async fn view(&self, node: usize) -> Result<Leadership>;

    /// Opens one connection to `node`. If that node fails, the session goes on at the others.
    async fn connect(&self, node: usize) -> Result<Self::Session>;

    /// Waits until every node can serve all that was committed as changes.
    async fn catch_up(&self) -> Result<()>;

    /// Waits until all nodes name the same leader.
    async fn leadership(&self) -> Result<Leadership> {
        eventually("the nodes agree on a leader", async || {
            let first = self.view(0).await?;
            for node in 1..NODES {
                let view = self.view(node).await?;
                ensure!(view == first, "{view:?} differs from {first:?}");
            }
            Ok(first)
        })
        .await
    }
}

#[derive(Clone, Copy)]
pub enum Stop {
    /// SIGKILL.
    Kill,
    /// SIGTERM.
    Terminate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leadership {
    pub leader: usize,
    pub term: u64,
}

/// A client. Clones share their connection.
pub trait Session: Clone + Send + Sync + 'static {
    type Request: Send + Sync;
    type Feed: Feed;

    /// Makes the transaction that adds `rows`.
    fn prepare(rows: Vec<Row>) -> Batch<Self>;

    /// Commits a transaction, with retries.
    fn write(&self, request: &Self::Request) -> impl Future<Output = Result<()>> + Send;

    /// Tunes the retries for a light load, where a slow answer means a lost leader.
    fn eager(self) -> Self {
        self
    }

    /// Follows the changes from the first one on, across failures of nodes.
    async fn follow(&self) -> Result<Self::Feed>;

    /// The same, with every value copied out, where a client can do otherwise.
    async fn follow_copying(&self) -> Result<Self::Feed> {
        self.follow().await
    }

    /// Reads back all that was written.
    async fn read_back(&self) -> Result<Digest>;
}

/// A transaction that is ready to send.
pub struct Batch<C: Session> {
    pub request: C::Request,
    pub digest: Digest,
}

/// A subscription or a watch.
pub trait Feed: Send + 'static {
    /// Waits for the next message, and decodes it. It may hold no change.
    fn next(&mut self) -> impl Future<Output = Result<Digest>> + Send;
}

/// Tries until `attempt` succeeds.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(10)).await,
            outcome => return outcome.with_context(|| format!("gave up waiting until {what}")),
        }
    }
}
