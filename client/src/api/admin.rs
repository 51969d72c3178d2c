//! The calls that administer a cluster: status, databases, members, backups, and jobs (sources and
//! syncs).

use crate::{Client, Lsn, Result, Streaming, new_request_id, parts, v1::*, wire::required};

/// # Status, databases and users
impl Client {
    /// Describes the cluster as one node sees it. This works without a leader or a majority.
    pub async fn status(&self) -> Result<GetStatusResponse> {
        self.call(&GetStatusRequest {}).await
    }

    /// Returns the [status](Client::status), together with every capture instance, consumer and job
    /// that the user may see, and a list of what is failing.
    pub async fn overview(&self) -> Result<GetOverviewResponse> {
        self.call(&GetOverviewRequest {}).await
    }

    /// Creates a database, and returns the LSN of the commit.
    pub async fn create_database(&self, name: &str) -> Result<Lsn> {
        self.send_create_database(name, false).await
    }

    /// Like [`Client::create_database`], but does nothing if the database exists.
    pub async fn create_database_if_not_exists(&self, name: &str) -> Result<Lsn> {
        self.send_create_database(name, true).await
    }

    async fn send_create_database(&self, name: &str, if_not_exists: bool) -> Result<Lsn> {
        let request_id = Some(new_request_id());
        let request = CreateDatabaseRequest { name: name.into(), if_not_exists, request_id };
        self.call(&request).await?.lsn.parse()
    }

    /// Drops a database with its tables, changes and consumers, and returns the LSN of the commit.
    pub async fn drop_database(&self, name: &str) -> Result<Lsn> {
        self.send_drop_database(name, false).await
    }

    /// Like [`Client::drop_database`], but does nothing if the database does not exist.
    pub async fn drop_database_if_exists(&self, name: &str) -> Result<Lsn> {
        self.send_drop_database(name, true).await
    }

    async fn send_drop_database(&self, name: &str, if_exists: bool) -> Result<Lsn> {
        let request_id = Some(new_request_id());
        let request = DropDatabaseRequest { name: name.into(), if_exists, request_id };
        self.call(&request).await?.lsn.parse()
    }

    /// Lists the databases, sorted by name.
    pub async fn list_databases(&self) -> Result<Vec<Database>> {
        Ok(self.call(&ListDatabasesRequest {}).await?.databases)
    }

    /// Lists the cluster's users and roles, sorted by name. A caller who is not a member of
    /// `sysadmin` sees only their own user and its roles.
    pub async fn list_principals(&self) -> Result<Vec<Principal>> {
        Ok(self.call(&ListPrincipalsRequest {}).await?.principals)
    }
}

/// # Members and backups
///
/// These calls concern the whole cluster, whatever the client's database is.
impl Client {
    /// Adds a node that was started with `--standby`, and returns its name. The node is a learner
    /// until it has caught up, and then becomes a voter. With `replica`, it never votes.
    pub async fn add_member(&self, peer_address: &str, replica: bool) -> Result<String> {
        Ok(self.call(&AddMemberRequest { peer_address: peer_address.into(), replica }).await?.name)
    }

    /// Removes a member, which then stops. The removal is refused if the voters that are running
    /// would no longer be a majority. If a response is lost, the retry finds the member gone and
    /// fails with [`Reason::UnknownMember`](crate::Reason::UnknownMember).
    pub async fn remove_member(&self, name: &str) -> Result<()> {
        self.call(&RemoveMemberRequest { name: name.into() }).await.map(drop)
    }

    /// Transfers leadership to the voter `to`, or with `None` to the voter that is furthest along.
    /// Returns the name of the new leader.
    pub async fn transfer_leadership(&self, to: Option<&str>) -> Result<String> {
        let request = TransferLeadershipRequest { name: to.unwrap_or_default().into() };
        Ok(self.call(&request).await?.leader)
    }

    /// Has every member hash all of its data as of the same LSN, and compares the hashes. A
    /// difference is not an error: check the verdict in the result.
    pub async fn compare_replicas(&self) -> Result<ReplicaComparison> {
        required(self.call(&CompareReplicasRequest {}).await?.comparison)
    }

    /// Streams a backup of all databases. Concatenate the data of the parts to get the file that
    /// `sillage restore` reads; the last part carries the backup's LSN. A `local` backup takes what
    /// one node has: it needs no majority, but may lack the latest writes.
    ///
    /// The call fails over until the first part has arrived. If the stream breaks later, it ends
    /// with a [retryable](crate::Error::is_retryable) error: discard the parts so far, and call
    /// again. A stream that ends without an error is a complete backup.
    pub async fn backup(&self, local: bool) -> Result<Streaming<BackupResponse>> {
        parts::open(self, &BackupRequest { local }).await
    }
}

/// # Jobs: sources and syncs
///
/// A [`Job`] names its own database. A call that takes only a job's name looks for the job in the
/// client's database.
impl Client {
    /// Reports the problems that would keep a job from running, and changes nothing.
    pub async fn check_job(&self, job: Job) -> Result<JobReport> {
        required(self.call(&CheckJobRequest { job: Some(job) }).await?.report)
    }

    /// Checks a job, and adds it unless the returned report lists problems. The call does not wait
    /// for the job's initial copy.
    pub async fn add_job(&self, job: Job) -> Result<JobReport> {
        required(self.call(&AddJobRequest { job: Some(job) }).await?.report)
    }

    /// Changes a job, unless the returned report lists problems. If `change` names no database, the
    /// client's is used.
    pub async fn alter_job(&self, mut change: AlterJobRequest) -> Result<JobReport> {
        if change.database.is_empty() {
            change.database = self.database().into();
        }
        required(self.call(&change).await?.report)
    }

    /// Lists the jobs of all databases, each with its status.
    pub async fn list_jobs(&self) -> Result<Vec<list_jobs_response::Entry>> {
        Ok(self.call(&ListJobsRequest { database: None }).await?.jobs)
    }

    /// Pauses a job, resumes it, or makes it copy its tables again.
    pub async fn control_job(&self, name: &str, action: JobAction) -> Result<()> {
        let (database, name) = (self.database().into(), name.into());
        self.call(&ControlJobRequest {
            database,
            name,
            action: action.into(),
            ..Default::default()
        })
        .await
        .map(drop)
    }

    /// Makes a job copy its tables again, and write the differences. A source can be given only some
    /// `tables`. None means all.
    pub async fn recopy_tables(&self, name: &str, tables: Vec<String>) -> Result<()> {
        let (database, name, action) = (self.database().into(), name.into(), JobAction::Recopy);
        self.call(&ControlJobRequest {
            database,
            name,
            action: action.into(),
            tables,
            ..Default::default()
        })
        .await
        .map(drop)
    }

    /// Has a webhook go on without `change`, the `refused_change` of its status. [`JobAction::Replay`] posts that later.
    pub async fn skip_change(&self, name: &str, change: &str) -> Result<()> {
        let (database, name, action) =
            (self.database().into(), name.into(), JobAction::Skip.into());
        self.call(&ControlJobRequest {
            database,
            name,
            action,
            change: change.into(),
            tables: Vec::new(),
        })
        .await
        .map(drop)
    }

    /// Drops a job. With `force`, the job is dropped even if the external database cannot be
    /// reached, and the returned text then says what was left behind in that database.
    pub async fn drop_job(&self, name: &str, force: bool) -> Result<String> {
        let (database, name) = (self.database().into(), name.into());
        let request = DropJobRequest { database, name, force, if_exists: false };
        Ok(self.call(&request).await?.left_behind)
    }

    /// Compares the tables at the two ends of a running job, and with `repair`
    /// also corrects the differences. A difference is not an error: check the tables in the result.
    pub async fn verify_job(&self, name: &str, repair: bool) -> Result<VerifyJobResponse> {
        let (database, name) = (self.database().into(), name.into());
        self.call(&VerifyJobRequest { database, name, repair }).await
    }
}
