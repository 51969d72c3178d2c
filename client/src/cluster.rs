//! The members of the cluster. These calls are about no database.

use prost::Message;

use crate::{
    Client, Result, required,
    transport::{Patience, encode},
    v1::*,
};

impl Client {
    /// Adds a node that was started with `--standby`, and gives its name. It is a learner until it
    /// has caught up, and then votes; a `replica` never does.
    pub async fn add_member(&self, peer_address: &str, replica: bool) -> Result<String> {
        let request = AddMemberRequest { peer_address: peer_address.into(), replica };
        let response: AddMemberResponse =
            self.reconfigure("/sillage.v1.ClusterService/AddMember", request).await?;
        Ok(response.name)
    }

    /// Removes a member, which then stops. It is refused if the running voters would be no
    /// majority. If an answer is lost, the retry finds the member gone and fails with
    /// [`Reason::UnknownMember`](crate::Reason::UnknownMember).
    pub async fn remove_member(&self, name: &str) -> Result<()> {
        let request = RemoveMemberRequest { name: name.into() };
        let RemoveMemberResponse {} =
            self.reconfigure("/sillage.v1.ClusterService/RemoveMember", request).await?;
        Ok(())
    }

    /// Makes the voter `to` the leader, or else the one that is furthest along, and gives its name.
    pub async fn transfer_leadership(&self, to: Option<&str>) -> Result<String> {
        let request = TransferLeadershipRequest { name: to.unwrap_or_default().into() };
        let response: TransferLeadershipResponse =
            self.reconfigure("/sillage.v1.ClusterService/TransferLeadership", request).await?;
        Ok(response.leader)
    }

    /// Has every member read all of its data as of one LSN, and compares their hashes. A difference
    /// is no error: look at the verdict.
    pub async fn compare_replicas(&self) -> Result<ReplicaComparison> {
        let path = "/sillage.v1.ClusterService/CompareReplicas";
        let request = encode(&[&CompareReplicasRequest {}])?;
        let response: CompareReplicasResponse =
            self.nodes.unary(path, request, Patience::ALL_DATA).await?;
        required(response.comparison)
    }

    async fn reconfigure<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message,
    ) -> Result<R> {
        self.nodes.unary(path, encode(&[&request])?, Patience::MEMBERS).await
    }
}
