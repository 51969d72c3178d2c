//! `ClusterService`: status, membership, leadership, backups and the comparison of replicas.

use futures_util::{StreamExt, stream::BoxStream};
use sillage_core::replication::{self, MemberChange, MemberEdit};
use sillage_proto::v1::*;
use tonic::{Request, Response, Status};

use super::{Answer, Api, generated::cluster_service_server::ClusterService};
use crate::node::{Purpose, compare, raft_snapshots};

#[tonic::async_trait]
impl ClusterService for Api {
    async fn get_status(&self, call: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        self.caller(call)?;
        Ok(Response::new(self.monitor.status().await))
    }

    async fn add_member(&self, call: Request<AddMemberRequest>) -> Answer<AddMemberResponse> {
        let AddMemberRequest { peer_address, replica } = self.of_admin(call).await?;
        let seat = if replica { replication::Seat::Replica } else { replication::Seat::Learner };
        let name = self.node.membership.add(peer_address, seat).await?;
        Ok(Response::new(AddMemberResponse { name }))
    }

    async fn remove_member(
        &self,
        call: Request<RemoveMemberRequest>,
    ) -> Answer<RemoveMemberResponse> {
        let call = self.of_admin(call).await?;
        let edit = Some(MemberEdit::Remove(self.node.membership.named(&call.name)?.id));
        self.node.membership.change(MemberChange { edit }).await?;
        Ok(Response::new(RemoveMemberResponse {}))
    }

    async fn transfer_leadership(
        &self,
        call: Request<TransferLeadershipRequest>,
    ) -> Answer<TransferLeadershipResponse> {
        let name = Some(self.of_admin(call).await?.name).filter(|name| !name.is_empty());
        let to = name.map(|name| self.node.membership.named(&name)).transpose()?;
        let leader = self.node.membership.transfer_leadership(to.map(|member| member.id)).await?;
        let leader = self.node.raft.status().members.get(leader).map(|member| member.name.clone());
        Ok(Response::new(TransferLeadershipResponse { leader: leader.unwrap_or_default() }))
    }

    async fn compare_replicas(
        &self,
        call: Request<CompareReplicasRequest>,
    ) -> Answer<CompareReplicasResponse> {
        self.of_admin(call).await?;
        let comparison = Some(compare::replicas(&self.node).await?);
        Ok(Response::new(CompareReplicasResponse { comparison }))
    }

    type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

    async fn backup(&self, call: Request<BackupRequest>) -> Answer<Self::BackupStream> {
        let (caller, call) = self.caller(call)?;
        let (purpose, view) = match call.local {
            true => (Purpose::Salvage, self.node.reads.own_view()),
            false => (Purpose::Backup, self.node.reads.latest_view().await?),
        };
        caller.rights(&view)?.require_admin()?;
        let parts = raft_snapshots::export(&self.node, purpose)?.map(|part| {
            let (data, lsn) = part?;
            let lsn = lsn.map(|lsn| lsn.to_string()).unwrap_or_default();
            Ok(BackupResponse { data: data.into(), lsn })
        });
        Ok(Response::new(parts.boxed()))
    }
}
