//! The node's [`JobStore`], in which one run of a job keeps its state.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use sillage_connector::JobStore;
use sillage_core::{Command, Request, Stamp};
use sillage_log::{Id, Mark};
use sillage_proto::Result;

use crate::node::Node;

pub struct NodeStore {
    node: Arc<Node>,
    database: String,
    job: Id,
    /// The commit that claimed the job.
    run: Mutex<Mark>,
}

impl NodeStore {
    pub fn new(node: Arc<Node>, database: &str, job: Id) -> NodeStore {
        NodeStore { node, database: database.into(), job, run: Mutex::default() }
    }
}

#[tonic::async_trait]
impl JobStore for NodeStore {
    async fn claim(&self) -> Result<Bytes> {
        let claim = Request::of_cluster(&self.database, Command::ClaimSource(self.job));
        let (at, job) =
            (self.node.writes.submit(claim).await?.commit.unwrap_or_default(), self.job);
        *self.run.lock() = at;
        let view = self.node.reads.view_at(at.lsn().index()).await?;
        self.node.reads.read_view(view, move |view| Ok(view.source_progress(job)?.1)).await
    }

    async fn record(&self, number: u32) -> Result<Bytes> {
        let (view, job) = (self.node.reads.latest_view().await?, self.job);
        self.node.reads.read_view(view, move |view| view.source_record(job, number)).await
    }

    async fn save(&self, state: Bytes, records: BTreeMap<u32, Bytes>) -> Result<()> {
        let stamp = Stamp {
            source: self.job,
            run: *self.run.lock(),
            state: Some(state),
            records,
            ..Stamp::default()
        };
        self.node
            .writes
            .submit(Request::of_cluster(&self.database, Command::SaveJob(Box::new(stamp))))
            .await
            .map(drop)
    }
}
