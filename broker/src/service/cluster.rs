//! `ClusterService`.

use sillage_core::replication::Member;
use sillage_proto::v1::*;
use tonic::{Request, Response};

use super::{Answer, Api, generated::cluster_service_server::ClusterService};
use crate::peer::wire::Greeting;

fn describe((member, greeting): (Member, Option<Greeting>)) -> Node {
    let role = match &greeting {
        None => NodeRole::Unreachable,
        Some(greeting) if greeting.leads => NodeRole::Leader,
        Some(greeting) if greeting.has_leader => NodeRole::Follower,
        Some(_) => NodeRole::Candidate,
    };
    Node {
        name: member.name,
        id: format!("{:016x}", member.id),
        peer_address: member.address,
        role: role.into(),
        report: greeting.and_then(|greeting| greeting.report),
    }
}

#[tonic::async_trait]
impl ClusterService for Api {
    async fn get_status(&self, _: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        let (nodes, progress) = (self.0.survey().await, self.0.progress());
        Ok(Response::new(GetStatusResponse {
            cluster_id: format!("{:016x}", self.0.cluster),
            node: self.0.profile.name.clone(),
            leader: progress.leader.and_then(|id| Some(progress.members.get(id)?.name.clone())),
            term: progress.term,
            nodes: nodes.into_iter().map(describe).collect(),
        }))
    }
}
