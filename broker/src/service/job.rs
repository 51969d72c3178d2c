//! `JobService`. The leader answers it, as it runs the jobs and reaches their databases.

use std::time::Duration;

use sillage_proto::{Error, Reason, v1::*};
use tokio::time::Instant;
use tonic::{Request, Response};

use super::{Answer, Api, generated::job_service_server::JobService};
use crate::peer::{
    self,
    wire::{Ask, JobCall, JobRequest},
};

impl Api {
    async fn at_leader<T, A: prost::Message + Default>(
        &self,
        call: Request<T>,
        wrap: fn(T) -> JobRequest,
    ) -> Answer<A> {
        let call = JobCall { request: Some(wrap(self.of_admin(call).await?)) };
        let leader = self.0.find_leader(Instant::now() + Duration::from_secs(3)).await?;
        let answer = async {
            match leader == self.0.profile.id {
                true => self.1.answer(call).await.map(Into::into),
                false => self.0.call_peer(leader, Ask::Job(Box::new(call))).await,
            }
        };
        tokio::select! {
            answer = answer => Ok(Response::new(peer::decode(answer?)?)),
            () = self.0.leader_lost(leader) => Err(Error::new(Reason::Unavailable, "the leader has changed; try again").into()),
        }
    }
}

#[tonic::async_trait]
impl JobService for Api {
    async fn check_job(&self, call: Request<CheckJobRequest>) -> Answer<CheckJobResponse> {
        self.at_leader(call, JobRequest::Check).await
    }

    async fn add_job(&self, call: Request<AddJobRequest>) -> Answer<AddJobResponse> {
        self.at_leader(call, JobRequest::Add).await
    }

    async fn alter_job(&self, call: Request<AlterJobRequest>) -> Answer<AlterJobResponse> {
        self.at_leader(call, JobRequest::Alter).await
    }

    async fn list_jobs(&self, call: Request<ListJobsRequest>) -> Answer<ListJobsResponse> {
        self.at_leader(call, JobRequest::List).await
    }

    async fn control_job(&self, call: Request<ControlJobRequest>) -> Answer<ControlJobResponse> {
        self.at_leader(call, JobRequest::Control).await
    }

    async fn drop_job(&self, call: Request<DropJobRequest>) -> Answer<DropJobResponse> {
        self.at_leader(call, JobRequest::Drop).await
    }

    async fn verify_job(&self, call: Request<VerifyJobRequest>) -> Answer<VerifyJobResponse> {
        self.at_leader(call, JobRequest::Verify).await
    }
}
