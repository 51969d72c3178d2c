//! Where a job keeps its state if its other end cannot, as a webhook's receiver or a lake cannot.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use sillage_proto::Result;

/// A job's state and its numbered records, which the cluster replicates, and removes with the job.
#[async_trait]
pub trait JobStore: Send + Sync {
    /// Shuts out every earlier run, and gives the state. That is empty at first.
    async fn claim(&self) -> Result<Bytes>;
    /// A record. It is empty if there is none.
    async fn record(&self, number: u32) -> Result<Bytes>;
    /// Stores the state and some records in one commit, unless a later run has claimed the job. An empty record is removed.
    async fn save(&self, state: Bytes, records: BTreeMap<u32, Bytes>) -> Result<()>;
}
