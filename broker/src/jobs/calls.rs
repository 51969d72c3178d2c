//! Answers each `JobService` call: check, add, alter, list, control, drop and verify. The leader does that,
//! but passes on to a sync's node a verification, and whatever needs a file of that node.

use std::{sync::Arc, time::Duration};

use prost::Message;
use sillage_connector::{Address, CheckOutcome, JobContext, OtherJob, RemoteTables, Verification};
use sillage_core::{Command, Request};
use sillage_log::{JobDef, TOPIC_LEVEL};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{self, TableName},
    v1::{job::Kind, *},
};
use tokio::sync::oneshot;

use super::{Jobs, drivers, listing, placement, settings, without_password};
use crate::peer::wire::{JobCall, JobRequest};

const NAME_CHARS: usize = 40;
const MOST_JOBS: usize = 256;
const ATTEMPTS: usize = 10;
/// How often a verification looks whether its job is blocked.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A failure of a job's other database must not read as one of this cluster, which a client retries.
fn of_job(error: Error) -> Error {
    if error.is_retryable() { Error::new(Reason::JobFailed, error.message) } else { error }
}

fn is_lake_or_log(job: &Job) -> bool {
    let address = job.connection.as_ref().and_then(|own| Address::parse(&own.url).ok());
    address.is_some_and(|own| own.url().scheme().starts_with("iceberg"))
        || matches!(&job.kind, Some(Kind::Sync(sync)) if sync.log)
}

fn is_webhook(job: &Job) -> bool {
    job.connection
        .as_ref()
        .is_some_and(|own| Address::parse(&own.url).is_ok_and(|address| address.is_web()))
}

impl Jobs {
    /// A job's definition also changes when it fails or is moved. A call that has lost such a race has
    /// stored nothing since, and is made again.
    pub async fn answer(self: &Arc<Self>, call: JobCall) -> Result<Vec<u8>> {
        for _ in 1..ATTEMPTS {
            match self.attempt(call.clone()).await {
                Err(error) if error.reason == Reason::Conflict => {}
                answered => return answered,
            }
        }
        self.attempt(call).await
    }

    async fn attempt(self: &Arc<Self>, call: JobCall) -> Result<Vec<u8>> {
        self.node.reads.latest_view().await?;
        if !(call.is_forwarded || self.node.raft.leads()) {
            return Err(Error::new(Reason::Unavailable, "the leader has changed; try again"));
        }
        if let Some(request) = call.request.as_ref().filter(|_| !call.is_forwarded)
            && let Some(node) = self.answerer(request)
        {
            match listing::of_node(self, node).await {
                Some(_) => return Ok(self.forward(node, request.clone()).await?.into()),
                None if matches!(request, JobRequest::Drop(call) if call.force) => {}
                None => {
                    let message =
                        "the sync's node does not answer; start that, or drop it with --force";
                    return Err(Error::new(Reason::JobFailed, message));
                }
            }
        }
        Ok(
            match call.request.ok_or_else(|| {
                Error::invalid("the leader runs an older release; upgrade every node")
            })? {
                JobRequest::Check(call) => {
                    let job = named(call.job)?;
                    let id = self.find(&job.database, &job.name).ok().map(|def| def.id);
                    CheckJobResponse { report: Some(self.check(&job, id).await?.report) }
                        .encode_to_vec()
                }
                JobRequest::Add(call) => {
                    AddJobResponse { report: Some(self.add(named(call.job)?).await?) }
                        .encode_to_vec()
                }
                JobRequest::Alter(call) => {
                    AlterJobResponse { report: Some(self.alter(call).await?) }.encode_to_vec()
                }
                JobRequest::List(_) if call.is_forwarded => {
                    listing::own(self).await.encode_to_vec()
                }
                JobRequest::List(call) => listing::list(self, call).await?.encode_to_vec(),
                JobRequest::Control(call) => self.control(&call).await.map(|()| Vec::new())?,
                JobRequest::Drop(call) => {
                    DropJobResponse { left_behind: self.remove(&call).await? }.encode_to_vec()
                }
                JobRequest::Verify(call) => self.verify(&call).await?.encode_to_vec(),
            },
        )
    }

    /// The other node that must answer a request, if one must.
    fn answerer(&self, request: &JobRequest) -> Option<u64> {
        let def = match request {
            JobRequest::Verify(call) => {
                self.find(&call.database, &call.name).ok().filter(|def| self.should_run(def))
            }
            JobRequest::Alter(call) => {
                self.find(&call.database, &call.name).ok().filter(placement::is_local)
            }
            JobRequest::Drop(call) => {
                self.find(&call.database, &call.name).ok().filter(placement::is_local)
            }
            _ => None,
        };
        let is_other = |node: &u64| {
            *node != self.node.raft.profile.id && self.node.raft.address_of(*node).is_some()
        };
        Some(def?.node).filter(is_other)
    }

    pub(super) fn all(&self) -> Vec<Arc<JobDef>> {
        self.node
            .reads
            .own_view()
            .catalog
            .databases()
            .flat_map(|database| database.jobs.values().cloned())
            .collect()
    }

    /// A job that a restore has paused stays so when it is stored again.
    fn find(&self, database: &str, job: &str) -> Result<JobDef> {
        let view = self.node.reads.own_view();
        let database = view.catalog.database(database)?;
        let def = database.jobs.get(&name::fold(job)).ok_or_else(|| {
            let message = format!(
                "database {} has no source or sync {}; list them",
                excerpt(&database.name),
                excerpt(job)
            );
            Error::new(Reason::UnknownJob, message)
        })?;
        Ok(JobDef { paused: self.is_paused(def), ..(**def).clone() })
    }

    /// The names of a source's mirrors, or of the tables that a sync can have.
    fn tables(&self, def: &JobDef) -> Vec<TableName> {
        let catalog = self.node.reads.own_view().catalog.clone();
        let tables = catalog.database_by_id(def.database).into_iter().flat_map(|own| own.tables());
        match &def.job.kind {
            Some(Kind::Sync(sync)) => {
                let listed =
                    Vec::from_iter(sync.tables.iter().filter_map(|own| own.table.parse().ok()));
                let others = tables
                    .map(|table| table.name())
                    .filter(|name| sync.all && !listed.contains(name));
                others.chain(listed.clone()).collect()
            }
            _ => {
                tables.filter(|own| own.def.source == Some(def.id)).map(|own| own.name()).collect()
            }
        }
    }

    async fn edit(self: &Arc<Self>, def: JobDef) -> Result<()> {
        let owner = self.owner(&def);
        self.store(def, false).await?;
        listing::of_node(self, owner).await;
        Ok(())
    }

    async fn check(&self, job: &Job, id: Option<u32>) -> Result<CheckOutcome> {
        let others = self.all().into_iter().filter(|def| Some(def.id) != id);
        let remote = |def: &JobDef| RemoteTables {
            identity: def.identity.clone(),
            tables: def.tables.clone(),
        };
        let neighbours: Vec<_> = others
            .map(|def| OtherJob { job: without_password(&def.job), remote: remote(&def) })
            .collect();
        let stored = self.find(&job.database, &job.name).ok().map(|def| without_password(&def.job));
        let context = JobContext { stored, ..self.context(job, id).map_err(of_job)? };
        drivers::of(job)?.check(&context, &neighbours).await.map_err(of_job)
    }

    /// Stores `def` with the settings `job`, unless those have a problem.
    async fn check_and_store(self: &Arc<Self>, def: JobDef, job: Job) -> Result<JobReport> {
        let CheckOutcome { report, job: checked, remote } =
            self.check(&job, Some(def.id).filter(|_| def.revision > 0)).await?;
        if !report.problems.is_empty() {
            return Ok(report);
        }
        if def.revision == 0 && is_webhook(&job) {
            self.node.membership.require_level(TOPIC_LEVEL, "webhooks").await?;
        } else if def.revision == 0 && is_lake_or_log(&job) {
            self.node.membership.require_level(TOPIC_LEVEL, "Iceberg syncs and logs").await?;
        } else if matches!(job.kind, Some(Kind::Source(_))) {
            let create = Request::of_cluster(&job.database, Command::CreateDatabase(true));
            self.node.writes.submit(create).await?;
        }
        let job = Job { kind: checked.kind, ..job };
        self.edit(JobDef {
            job,
            identity: remote.identity,
            tables: remote.tables,
            failure: String::new(),
            ..def
        })
        .await
        .map(|()| report)
    }

    /// Whether `job`, with its names spelled out, is what a stored job has been altered to.
    async fn amounts_to(&self, job: &Job, known: &JobDef) -> Result<bool> {
        Ok(job.connection == known.job.connection
            && self.check(job, Some(known.id)).await?.job.kind == known.job.kind)
    }

    async fn add(self: &Arc<Self>, job: Job) -> Result<JobReport> {
        let asked = crate::secrets::sha256(&job.encode_to_vec());
        match self.find(&job.database, &job.name) {
            Ok(known) if known.asked == asked || self.amounts_to(&job, &known).await? => {
                Ok(JobReport::default())
            }
            Ok(_) => {
                let message = format!(
                    "there is already a source or sync named {}, with other options; alter that, \
                     or choose another name",
                    excerpt(&job.name)
                );
                Err(Error::new(Reason::AlreadyExists, message))
            }
            Err(_) if self.all().len() >= MOST_JOBS => {
                Err(Error::limit(MOST_JOBS, "the cluster has 256 sources and syncs; drop one"))
            }
            Err(_) => {
                let mut def = JobDef { asked, job: job.clone(), ..JobDef::default() };
                def.node = placement::first(self, &def).await;
                self.check_and_store(def, job).await
            }
        }
    }

    async fn alter(self: &Arc<Self>, call: AlterJobRequest) -> Result<JobReport> {
        let def = self.find(&call.database, &call.name)?;
        let job = settings::altered(def.job.clone(), call, &self.tables(&def))?;
        // The request that added it would no longer give these settings.
        let asked = if job == def.job { def.asked.clone() } else { Vec::new() };
        self.check_and_store(JobDef { asked, ..def }, job).await
    }

    async fn control(self: &Arc<Self>, call: &ControlJobRequest) -> Result<()> {
        let def = self.find(&call.database, &call.name)?;
        let going = JobDef { paused: false, failure: String::new(), ..def.clone() };
        match call.action() {
            JobAction::Pause => self.edit(JobDef { paused: true, ..def }).await,
            JobAction::Resume => self.edit(going).await,
            JobAction::Recopy if call.tables.is_empty() => {
                self.edit(JobDef { recopies: def.recopies + 1, ..going }).await
            }
            JobAction::Recopy => {
                let (mut going, mirrors) = (going, self.tables(&def));
                for table in &call.tables {
                    let mirror = settings::find(&mirrors, table, &def.job)?.to_string();
                    *going.table_recopies.entry(name::fold(&mirror)).or_default() += 1;
                }
                self.edit(going).await
            }
            JobAction::Skip | JobAction::Replay if !is_webhook(&def.job) => {
                Err(Error::invalid("only a webhook skips and replays changes; name one of those"))
            }
            JobAction::Skip => {
                let listed =
                    listing::list(self, ListJobsRequest { database: Some(call.database.clone()) })
                        .await?
                        .jobs;
                let mut own = listed
                    .into_iter()
                    .filter(|own| own.job.as_ref().is_some_and(|job| job.name == def.job.name));
                let refused =
                    own.next().and_then(|own| own.status).unwrap_or_default().refused_change;
                if call.change.is_empty() || ![&refused, &def.skip].contains(&&call.change) {
                    return Err(Error::invalid(
                        "the webhook is not blocked at that change; see its status",
                    ));
                }
                self.edit(JobDef { skip: call.change.clone(), ..going }).await
            }
            JobAction::Replay => self.edit(JobDef { replays: def.replays + 1, ..going }).await,
            JobAction::Unspecified => {
                Err(Error::invalid("no action is named; choose pause, resume or recopy"))
            }
        }
    }

    /// Gives what is left in the other database.
    async fn remove(self: &Arc<Self>, call: &DropJobRequest) -> Result<String> {
        let def = match self.find(&call.database, &call.name) {
            Err(_) if call.if_exists => return Ok(String::new()),
            found => found?,
        };
        self.edit(JobDef { paused: true, ..def.clone() }).await?;
        let removal =
            async { drivers::of(&def.job)?.remove(&self.context(&def.job, Some(def.id))?).await };
        let left_behind = match removal.await {
            Ok(left) => left,
            Err(error) if call.force => error.message,
            Err(error) => {
                let message = format!("{error}. The job is paused; drop it again, or with --force");
                return Err(Error::new(Reason::JobFailed, message));
            }
        };
        self.store(JobDef { revision: def.revision + 1, ..def }, true).await.map(|()| left_behind)
    }

    async fn verify(self: &Arc<Self>, call: &VerifyJobRequest) -> Result<VerifyJobResponse> {
        let def = self.find(&call.database, &call.name)?;
        let not_running = |why: &str| {
            Error::new(
                Reason::JobFailed,
                format!("job {} cannot be verified, as {why}", excerpt(&def.job.name)),
            )
        };
        self.reconcile().await;
        let asks = match self.running.lock().await.get(&def.id) {
            Some(run) => run.verifications.clone(),
            None if def.failure.is_empty() => return Err(not_running("it is paused; resume it")),
            None => return Err(not_running(&format!("it has stopped: {}", def.failure))),
        };
        let (answer, answered) = oneshot::channel();
        let verified = async {
            let _ = asks.send(Verification { repair: call.repair, answer }).await;
            answered.await.map_err(|_| {
                not_running("it failed or was changed meanwhile; list it to see why")
            })?
        };
        let blocked = async {
            loop {
                let status = self.running.lock().await.get(&def.id).map(|run| run.status());
                if let Some(status) = status.filter(|own| own.state() == JobState::Blocked) {
                    return not_running(&status.last_error);
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            verified = verified => verified.map_err(of_job),
            error = blocked => Err(error),
        }
    }
}

/// A job with a name that can stand anywhere, and with its database's.
fn named(job: Option<Job>) -> Result<Job> {
    let mut job = job.unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if !(1..=NAME_CHARS).contains(&job.name.len()) || !job.name.chars().all(is_plain) {
        return Err(Error::invalid(format!(
            "{} cannot name a job; use up to 40 letters, digits, _ and -",
            excerpt(&job.name)
        )));
    }
    job.database = name::database_or_default(&job.database).into();
    Ok(job)
}
