//! Sources and syncs. A [`Job`] names its own database, and the other calls are about the client's.

use prost::Message;

use crate::{
    Client, Result, required,
    transport::{Patience, encode},
    v1::*,
};

impl Client {
    /// Says what would keep a job from running. It changes nothing.
    pub async fn check_job(&self, job: Job) -> Result<JobReport> {
        let response: CheckJobResponse = self
            .job_call("/sillage.v1.JobService/CheckJob", CheckJobRequest { job: Some(job) })
            .await?;
        required(response.report)
    }

    /// Adds a job, unless the report has problems. It returns before the first copy is done.
    pub async fn add_job(&self, job: Job) -> Result<JobReport> {
        let response: AddJobResponse = self
            .job_call("/sillage.v1.JobService/AddJob", AddJobRequest { job: Some(job) })
            .await?;
        required(response.report)
    }

    /// Changes a job, unless the report has problems. With no database, it is of the client's.
    pub async fn alter_job(&self, mut change: AlterJobRequest) -> Result<JobReport> {
        if change.database.is_empty() {
            change.database = self.database().into();
        }
        let response: AlterJobResponse =
            self.job_call("/sillage.v1.JobService/AlterJob", change).await?;
        required(response.report)
    }

    /// The jobs of all databases, and how each is doing.
    pub async fn list_jobs(&self) -> Result<Vec<list_jobs_response::Entry>> {
        let request = encode(&[&ListJobsRequest { database: None }])?;
        let response: ListJobsResponse =
            self.nodes.unary("/sillage.v1.JobService/ListJobs", request, Patience::QUICK).await?;
        Ok(response.jobs)
    }

    /// Pauses a job, resumes it, or has it copy anew.
    pub async fn control_job(&self, name: &str, action: JobAction) -> Result<()> {
        let request = ControlJobRequest {
            database: self.database().into(),
            name: name.into(),
            action: action.into(),
        };
        self.job_call("/sillage.v1.JobService/ControlJob", request)
            .await
            .map(|ControlJobResponse {}| ())
    }

    /// Drops a job. With `force` it goes even if its other database cannot be reached, and the
    /// result then says what is left there.
    pub async fn drop_job(&self, name: &str, force: bool) -> Result<String> {
        let request = DropJobRequest {
            database: self.database().into(),
            name: name.into(),
            force,
            if_exists: false,
        };
        self.job_call("/sillage.v1.JobService/DropJob", request)
            .await
            .map(|response: DropJobResponse| response.left_behind)
    }

    /// Compares the two ends of a running job as of one commit. A difference is no error: look at
    /// the tables. `repair` also mends them.
    pub async fn verify_job(&self, name: &str, repair: bool) -> Result<VerifyJobResponse> {
        let request =
            VerifyJobRequest { database: self.database().into(), name: name.into(), repair };
        self.job_call("/sillage.v1.JobService/VerifyJob", request).await
    }

    async fn job_call<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message,
    ) -> Result<R> {
        self.nodes.unary(path, encode(&[&request])?, Patience::ALL_DATA).await
    }
}
