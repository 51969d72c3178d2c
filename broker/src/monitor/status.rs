//! The members and the capture jobs, as this node sees them.

use std::time::Duration;

use sillage_core::replication::{self, Member};
use sillage_log::time;
use sillage_proto::v1::*;
use tokio::time::Instant;

use super::Monitor;
use crate::peer::wire::Greeting;

fn describe((member, greeting): (Member, Option<Greeting>)) -> Node {
    let role = match &greeting {
        None => NodeRole::Unreachable,
        Some(greeting) if greeting.leads => NodeRole::Leader,
        Some(greeting) if greeting.has_leader => NodeRole::Follower,
        Some(_) => NodeRole::Candidate,
    };
    let seat = match member.seat() {
        replication::Seat::Voter => Seat::Voter,
        replication::Seat::Learner => Seat::Learner,
        replication::Seat::Replica => Seat::Replica,
    };
    Node {
        name: member.name,
        id: format!("{:016x}", member.id),
        peer_address: member.address,
        role: role.into(),
        report: greeting.and_then(|greeting| greeting.report),
        seat: seat.into(),
    }
}

impl Monitor {
    fn captures(&self) -> Vec<CaptureProgress> {
        let view = self.node.reads.own_view();
        let databases = view.catalog.databases().filter(|database| database.capture_enabled);
        let progress = databases.filter_map(|database| {
            let captured = self.node.reads.changes.captured(&database.name).ok()?;
            Some(CaptureProgress {
                database: database.name.clone(),
                job: Some(database.capture_job),
                captured_lsn: captured.to_string(),
                backlog_bytes: self.node.raft.wal.bytes_from(captured.index() + 1),
            })
        });
        progress.collect()
    }

    pub async fn status(&self) -> GetStatusResponse {
        if self.node.raft.status().members.voters().eq([self.node.raft.profile.id]) {
            // A lone node that has only just started is about to lead.
            let _ = self.node.raft.find_leader(Instant::now() + Duration::from_secs(2)).await;
        }
        let (nodes, progress) = (self.node.membership.survey().await, self.node.raft.status());
        let comparisons =
            nodes.iter().filter_map(|(_, greeting)| greeting.as_ref()?.comparison.clone());
        let view = self.node.reads.own_view();
        GetStatusResponse {
            last_commit_time: (view.time > 0).then(|| time::to_timestamp(view.time)),
            rewind_time: view.rewind.map(|rewind| time::to_timestamp(rewind.to)),
            rewound_from_time: view.rewind.map(|rewind| time::to_timestamp(rewind.from)),
            cluster_id: format!("{:016x}", self.node.raft.cluster),
            node: self.node.raft.profile.name.clone(),
            leader: progress.leader.and_then(|id| Some(progress.members.get(id)?.name.clone())),
            term: progress.term,
            captures: self.captures(),
            comparison: comparisons.max_by_key(|comparison| comparison.time.map(time::floor)),
            nodes: nodes.into_iter().map(describe).collect(),
        }
    }
}
