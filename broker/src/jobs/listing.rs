//! How each job is doing. The leader asks the nodes that run syncs, and takes a sync's lag from its
//! consumer, so that holds whatever the sync itself is doing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use sillage_connector::{Attendance, consumer_of};
use sillage_log::JobDef;
use sillage_proto::{
    Result,
    v1::{
        JobState, JobStatus, ListJobsRequest, ListJobsResponse, job::Kind,
        list_jobs_response::Entry,
    },
};

use super::{Jobs, without_password};
use crate::{
    lag::describe_consumer,
    peer::{self, wire::JobRequest},
};

/// How long another node has to answer.
const PATIENCE: Duration = Duration::from_secs(1);

/// The jobs that this node runs. When it returns, those that it should not run have ended.
pub async fn own(jobs: &Arc<Jobs>) -> ListJobsResponse {
    jobs.reconcile().await;
    let running = jobs.running.lock().await;
    let entry = |def: Arc<JobDef>| {
        let run = running.get(&def.id).filter(|run| run.revision == def.revision)?;
        Some(Entry { job: Some(without_password(&def.job)), status: Some(run.status()) })
    };
    ListJobsResponse { jobs: jobs.all().into_iter().filter_map(entry).collect() }
}

/// As [`own`], for any node. `None` if it does not answer.
pub async fn of_node(jobs: &Arc<Jobs>, node: u64) -> Option<Vec<Entry>> {
    if node == jobs.node.raft.profile.id {
        return Some(own(jobs).await.jobs);
    }
    let ask = jobs.forward(node, JobRequest::List(ListJobsRequest::default()));
    let answer = tokio::time::timeout(PATIENCE, ask).await.ok()?.ok()?;
    peer::decode::<ListJobsResponse>(answer).ok().map(|list| list.jobs)
}

pub async fn list(jobs: &Arc<Jobs>, call: ListJobsRequest) -> Result<ListJobsResponse> {
    let (view, mut defs) = (jobs.node.reads.own_view(), jobs.all());
    if let Some(name) = call.database {
        let id = view.catalog.database(&name)?.id;
        defs.retain(|def| def.database == id);
    }
    let nodes = BTreeSet::from_iter(
        defs.iter().filter(|def| jobs.should_run(def)).map(|def| jobs.owner(def)),
    );
    let ask = async |node| (node, of_node(jobs, node).await);
    let answers = BTreeMap::from_iter(join_all(nodes.into_iter().map(ask)).await);
    let mut entries = Vec::new();
    for def in defs {
        let (job, owner) = (without_password(&def.job), jobs.owner(&def));
        let node = jobs
            .node
            .raft
            .status()
            .members
            .get(owner)
            .map(|own| own.name.clone())
            .unwrap_or_default();
        let idle = |state: JobState, last_error| JobStatus {
            state: state.into(),
            last_error,
            ..JobStatus::default()
        };
        let is_it = |own: &&Entry| own.job.as_ref() == Some(&job);
        let mut status = match answers.get(&owner) {
            _ if jobs.is_paused(&def) => idle(JobState::Paused, def.failure.clone()),
            _ if !def.failure.is_empty() => idle(JobState::Stopped, def.failure.clone()),
            Some(Some(own)) => (own.iter().find(is_it).and_then(|own| own.status.clone()))
                .unwrap_or(idle(JobState::Starting, String::new())),
            _ => idle(JobState::Blocked, format!("its node {node} does not answer; start that")),
        };
        if let Some(attendant) = jobs.attendants.lock().get(&def.id) {
            let Attendance { slot_bytes, notes } = attendant.found.borrow().clone();
            status.slot_bytes = slot_bytes;
            status.notes.extend(notes);
        }
        if let (Some(Kind::Sync(_)), Ok(consumer)) =
            (&job.kind, view.consumer(&job.database, &consumer_of(&job)))
        {
            let (view, database, topics) =
                (view.clone(), job.database.clone(), jobs.node.reads.topics.clone());
            let describe = move |changes: &_| {
                describe_consumer((changes, &topics), &view, &database, consumer)
            };
            let consumer = jobs.node.reads.read_changes(describe).await?;
            if consumer.problem.is_empty() {
                (status.lag_changes, status.lag_time) =
                    (Some(consumer.lag_changes), consumer.lag_time);
            }
        }
        entries.push(Entry { job: Some(job), status: Some(JobStatus { node, ..status }) });
    }
    Ok(ListJobsResponse { jobs: entries })
}
