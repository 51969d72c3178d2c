//! `ClusterService`.

use std::time::Duration;

use futures_util::{StreamExt, stream::BoxStream};
use sillage_capture::time;
use sillage_core::replication::{self, Member, MemberChange, MemberEdit};
use sillage_proto::v1::*;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::{Answer, Api, generated::cluster_service_server::ClusterService};
use crate::{node::Purpose, peer::wire::Greeting};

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

impl Api {
    fn captures(&self) -> Vec<CaptureProgress> {
        let view = self.0.own_view();
        let databases = view.catalog.databases().filter(|database| database.capture_enabled);
        let progress = databases.filter_map(|database| {
            let captured = self.0.changes.captured(&database.name).ok()?;
            Some(CaptureProgress {
                database: database.name.clone(),
                job: Some(database.job),
                captured_lsn: captured.to_string(),
                backlog_bytes: self.0.wal.bytes_from(captured.index() + 1),
            })
        });
        progress.collect()
    }
}

#[tonic::async_trait]
impl ClusterService for Api {
    async fn get_status(&self, call: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        self.caller(call).await?;
        if self.0.progress().members.voters().eq([self.0.profile.id]) {
            // A lone node that has only just started is about to lead.
            let _ = self.0.find_leader(Instant::now() + Duration::from_secs(2)).await;
        }
        let (nodes, progress) = (self.0.survey().await, self.0.progress());
        let comparisons =
            nodes.iter().filter_map(|(_, greeting)| greeting.as_ref()?.comparison.clone());
        Ok(Response::new(GetStatusResponse {
            cluster_id: format!("{:016x}", self.0.cluster),
            node: self.0.profile.name.clone(),
            leader: progress.leader.and_then(|id| Some(progress.members.get(id)?.name.clone())),
            term: progress.term,
            captures: self.captures(),
            comparison: comparisons.max_by_key(|comparison| comparison.time.map(time::floor)),
            nodes: nodes.into_iter().map(describe).collect(),
        }))
    }

    async fn add_member(&self, call: Request<AddMemberRequest>) -> Answer<AddMemberResponse> {
        let AddMemberRequest { peer_address, replica } = self.of_admin(call).await?;
        let seat = if replica { replication::Seat::Replica } else { replication::Seat::Learner };
        Ok(Response::new(AddMemberResponse { name: self.0.add_member(peer_address, seat).await? }))
    }

    async fn remove_member(
        &self,
        call: Request<RemoveMemberRequest>,
    ) -> Answer<RemoveMemberResponse> {
        let call = self.of_admin(call).await?;
        let edit = Some(MemberEdit::Remove(self.0.member(&call.name)?.id));
        self.0.change_members(MemberChange { edit }).await?;
        Ok(Response::new(RemoveMemberResponse {}))
    }

    async fn transfer_leadership(
        &self,
        call: Request<TransferLeadershipRequest>,
    ) -> Answer<TransferLeadershipResponse> {
        let name = Some(self.of_admin(call).await?.name).filter(|name| !name.is_empty());
        let to = name.map(|name| self.0.member(&name)).transpose()?;
        let leader = self.0.transfer_leadership(to.map(|member| member.id)).await?;
        let leader = self.0.progress().members.get(leader).map(|member| member.name.clone());
        Ok(Response::new(TransferLeadershipResponse { leader: leader.unwrap_or_default() }))
    }

    async fn compare_replicas(
        &self,
        call: Request<CompareReplicasRequest>,
    ) -> Answer<CompareReplicasResponse> {
        self.of_admin(call).await?;
        Ok(Response::new(CompareReplicasResponse {
            comparison: Some(self.0.compare_replicas().await?),
        }))
    }

    type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

    async fn backup(&self, call: Request<BackupRequest>) -> Answer<Self::BackupStream> {
        let (caller, call) = self.caller(call).await?;
        let (purpose, view) = match call.local {
            true => (Purpose::Salvage, self.0.own_view()),
            false => (Purpose::Backup, self.0.latest_view().await?),
        };
        caller.rights(&view)?.require_admin()?;
        let parts = self.0.export_image(purpose)?.map(|part| {
            let (data, lsn) = part?;
            Ok(BackupResponse {
                data: data.into(),
                lsn: lsn.map(|lsn| lsn.to_string()).unwrap_or_default(),
            })
        });
        Ok(Response::new(parts.boxed()))
    }
}
