//! Monitoring. The node computes one *overview* of the cluster, and the console, `sillage status`
//! and the metrics all present that, so they agree.
//!
//! The overview must be available when the cluster is not, so it waits only briefly for a leader,
//! and otherwise uses what this node has.

mod flow;
mod metrics;
mod problems;
mod samples;
mod status;

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sillage_core::state::Rights;
use sillage_log::time;
use sillage_proto::{Error, Reason, Result, v1::*};
use tokio::time::timeout;

use crate::{
    jobs::{Jobs, without_password},
    node::{Caller, Node, now},
    peer::{self, wire::JobRequest},
};

const LEADERS_TIME: Duration = Duration::from_secs(2);

pub struct Monitor {
    node: Arc<Node>,
    jobs: Arc<Jobs>,
    data: PathBuf,
    recent: Mutex<samples::Recent>,
}

pub fn seconds(duration: Option<sillage_proto::Duration>) -> f64 {
    duration.map_or(0.0, |duration| duration.seconds as f64 + f64::from(duration.nanos) / 1e9)
}

/// Whether the user may see how everything is doing. That shows settings and errors, and reads no table.
fn is_watcher(rights: &Rights) -> bool {
    rights.is_admin() || rights.has_role("monitor")
}

pub fn require_watcher(rights: &Rights) -> Result<()> {
    let message = "this takes the role monitor; have an administrator create and grant it";
    is_watcher(rights).then_some(()).ok_or_else(|| Error::new(Reason::PermissionDenied, message))
}

impl Monitor {
    pub fn new(node: Arc<Node>, jobs: Arc<Jobs>, data: PathBuf) -> Monitor {
        Monitor { node, jobs, data, recent: Mutex::default() }
    }

    /// Waits a little for this node to have all that is committed.
    async fn freshen(&self) {
        if self.node.raft.leader.borrow().is_some() {
            let _ = timeout(LEADERS_TIME, self.node.reads.keep_up()).await;
        }
    }

    /// With no leader to ask, they have no status.
    async fn list_jobs(&self) -> Vec<list_jobs_response::Entry> {
        let catalog = self.node.reads.own_view().catalog.clone();
        let defs = catalog.databases().flat_map(|database| database.jobs.values());
        let jobs = defs.map(|def| Some(without_password(&def.job)));
        let bare = Vec::from_iter(jobs.map(|job| list_jobs_response::Entry { job, status: None }));
        if bare.is_empty() || self.node.raft.leader.borrow().is_none() {
            return bare;
        }
        let ask = self.jobs.ask_leader(JobRequest::List(ListJobsRequest::default()));
        let answer = timeout(LEADERS_TIME, ask).await.ok().and_then(Result::ok);
        answer
            .and_then(|answer| peer::decode::<ListJobsResponse>(answer).ok())
            .map_or(bare, |list| list.jobs)
    }

    pub async fn overview(&self, caller: &Caller) -> Result<GetOverviewResponse> {
        let (cluster, jobs, ()) = tokio::join!(self.status(), self.list_jobs(), self.freshen());
        let rights = caller.rights(&self.node.reads.own_view())?;
        let watches = is_watcher(&rights);
        let flow = self.flow(Some(rights).filter(|_| !watches)).await?;
        let mut databases = flow.databases;
        for database in databases.iter_mut().filter(|_| watches) {
            let is_its = |entry: &&list_jobs_response::Entry| {
                entry
                    .job
                    .as_ref()
                    .is_some_and(|job| sillage_proto::name::matches(&job.database, &database.name))
            };
            database.jobs = jobs.iter().filter(is_its).cloned().collect();
        }
        Ok(GetOverviewResponse {
            time: Some(time::to_timestamp(now().wall)),
            user: caller.name.clone(),
            problems: problems::find(&cluster, &databases),
            cluster: Some(cluster),
            databases,
            samples: if watches { self.samples() } else { Vec::new() },
        })
    }
}
