//! `JobService`. The leader answers it, as it runs the jobs and reaches their databases.

use sillage_proto::v1::*;
use tonic::{Request, Response};

use super::{Answer, Api, generated::job_service_server::JobService};
use crate::peer::{self, wire::JobRequest};

impl Api {
    async fn at_leader<T, A: prost::Message + Default>(
        &self,
        call: Request<T>,
        wrap: fn(T) -> JobRequest,
    ) -> Answer<A> {
        let request = wrap(self.of_admin(call).await?);
        Ok(Response::new(peer::decode(self.jobs.ask_leader(request).await?)?))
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
