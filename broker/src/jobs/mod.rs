//! Runs jobs: every source while this node is the leader, and the syncs that are placed on it.
//!
//! The catalog says which jobs should run, and [`Jobs::reconcile`] starts and cancels tasks to
//! match it. A job whose definition has changed is cancelled and started again. A job commits its
//! position atomically with its rows, so it can be cancelled at any point with no cleanup.

mod attendant;
mod calls;
mod drivers;
mod listing;
mod mirror;
mod placement;
mod runner;
mod settings;
mod store;
mod view;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use attendant::Attendant;
use bytes::Bytes;
use runner::Running;
use sillage_client::Client;
use sillage_connector::{Address, JobContext, undo};
use sillage_core::{Command, JobEdit, Request};
use sillage_log::{Id, JobDef};
use sillage_proto::{
    Error, Reason, Result,
    v1::{Job, job::Kind},
};
use tokio::{runtime::Handle, sync::Mutex, time::Instant};

use crate::{
    node::Node,
    peer::wire::{Ask, JobCall, JobRequest},
};

const DIALECT_PATIENCE: Duration = Duration::from_secs(50);
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

pub struct Jobs {
    pub node: Arc<Node>,
    runtime: Handle,
    running: Mutex<BTreeMap<Id, Running>>,
    /// One for each source, while this node leads.
    attendants: parking_lot::Mutex<BTreeMap<Id, Attendant>>,
}

/// A job as anyone may see it.
pub fn without_password(job: &Job) -> Job {
    let mut job = job.clone();
    if let Some(connection) = &mut job.connection {
        connection.url =
            Address::parse(&connection.url).map(|address| address.to_string()).unwrap_or_default();
    }
    job
}

impl Jobs {
    pub fn new(node: Arc<Node>, runtime: Handle) -> Jobs {
        Jobs { node, runtime, running: Mutex::default(), attendants: Default::default() }
    }

    pub async fn supervise(self: Arc<Self>) {
        tokio::join!(self.clone().keep_reconciled(), placement::keep_placed(self));
    }

    async fn keep_reconciled(self: Arc<Self>) {
        let (mut leader, mut catalog) =
            (self.node.raft.leader.subscribe(), self.node.reads.catalog.subscribe());
        let mut samples = tokio::time::interval(SAMPLE_EVERY);
        loop {
            self.reconcile().await;
            tokio::select! {
                _ = leader.changed() => {}
                _ = catalog.changed() => {}
                _ = samples.tick() => self.running.lock().await.values_mut().for_each(Running::sample),
            }
        }
    }

    /// Has the leader answer a call, wherever that is.
    pub async fn ask_leader(self: &Arc<Self>, request: JobRequest) -> Result<Bytes> {
        let call = JobCall { request: Some(request), is_forwarded: false };
        let leader = self.node.raft.find_leader(Instant::now() + Duration::from_secs(3)).await?;
        let answer = async {
            match leader == self.node.raft.profile.id {
                true => self.answer(call).await.map(Into::into),
                false => self.node.raft.call_peer(leader, Ask::Job(Box::new(call))).await,
            }
        };
        tokio::select! {
            answer = answer => answer,
            () = self.node.raft.leader_lost(leader) => Err(Error::new(Reason::Unavailable, "the leader has changed; try again")),
        }
    }

    /// Reads from a source's database what a script that writes its `tables` must heed.
    pub async fn dialect(&self, source: &JobDef, tables: Vec<undo::Table>) -> Result<undo::Target> {
        let (driver, context) =
            (drivers::of(&source.job)?, self.context(&source.job, Some(source.id))?);
        let late = |_| {
            Error::new(
                Reason::Unavailable,
                "the source's database does not answer; check that it runs, and try again",
            )
        };
        tokio::time::timeout(DIALECT_PATIENCE, driver.dialect(&context, tables))
            .await
            .map_err(late)?
    }

    /// Has the node that runs a job answer a call about it.
    async fn forward(&self, node: u64, request: JobRequest) -> Result<Bytes> {
        let call = JobCall { request: Some(request), is_forwarded: true };
        self.node.raft.call_peer(node, Ask::Job(Box::new(call))).await
    }

    /// The node that runs a job, for a caller that leads or is that node.
    fn owner(&self, def: &JobDef) -> u64 {
        if def.node == 0 { self.node.raft.profile.id } else { def.node }
    }

    fn should_run(&self, def: &JobDef) -> bool {
        !self.is_paused(def) && def.failure.is_empty()
    }

    /// A restored job may be far behind its other end, or have a twin that still runs.
    fn is_paused(&self, def: &JobDef) -> bool {
        def.paused || def.since < self.node.reads.changes.restored_at()
    }

    fn wanted(&self) -> BTreeMap<Id, Arc<JobDef>> {
        let catalog = self.node.reads.own_view().catalog.clone();
        let jobs = catalog.databases().flat_map(|database| database.jobs.values());
        let is_here = |def: &JobDef| match def.node {
            0 => self.node.raft.leads(),
            node => node == self.node.raft.profile.id,
        };
        let wanted = jobs.filter(|def| is_here(def) && self.should_run(def));
        wanted.map(|def| (def.id, def.clone())).collect()
    }

    /// When it returns, the jobs that should not run have ended.
    async fn reconcile(self: &Arc<Self>) {
        let (mut running, wanted) = (self.running.lock().await, self.wanted());
        let is_current =
            |id: &Id, run: &Running| wanted.get(id).is_some_and(|def| def.revision == run.revision);
        for (_, run) in Vec::from_iter(running.extract_if(.., |id, run| !is_current(id, run))) {
            run.end().await;
        }
        for (id, def) in wanted {
            running.entry(id).or_insert_with(|| Running::start(self.clone(), def));
        }
        let (mut attendants, mut sources) = (self.attendants.lock(), self.all());
        sources
            .retain(|def| self.node.raft.leads() && matches!(def.job.kind, Some(Kind::Source(_))));
        attendants.retain(|id, own| {
            sources.iter().any(|def| (def.id, def.revision) == (*id, own.revision))
        });
        for def in sources {
            attendants.entry(def.id).or_insert_with(|| Attendant::start(self.clone(), def));
        }
    }

    /// `id` is absent for a job that has not been added.
    fn context(&self, job: &Job, id: Option<Id>) -> Result<JobContext> {
        let mut own: Option<SocketAddr> = self.node.raft.profile.api_address.parse().ok();
        if let Some(address) = own.as_mut().filter(|address| address.ip().is_unspecified()) {
            address.set_ip(if address.is_ipv4() {
                std::net::Ipv4Addr::LOCALHOST.into()
            } else {
                std::net::Ipv6Addr::LOCALHOST.into()
            });
        }
        let client = Client::builder(own.map(|address| address.to_string()))
            .database(&job.database)
            .token(&self.node.logins.own_token);
        Ok(JobContext {
            address: Address::resolve(&job.connection.clone().unwrap_or_default())?,
            job: without_password(job),
            stored: None,
            uid: id.map(|id| format!("{:016x}_{id}", self.node.raft.cluster)).unwrap_or_default(),
            client: client.build()?,
            temp: self.node.reads.changes.temp().path().into(),
            pulse: Default::default(),
            store: id.filter(|_| matches!(job.kind, Some(Kind::Sync(_)))).map(|id| {
                Arc::new(store::NodeStore::new(self.node.clone(), &job.database, id)) as _
            }),
        })
    }

    /// Stores a definition, or drops it, unless it has changed since it was read.
    async fn store(&self, def: JobDef, remove: bool) -> Result<()> {
        let database = def.job.database.clone();
        let command = Command::EditJob(Box::new(JobEdit { def, remove }));
        let outcome = self.node.writes.submit(Request::of_cluster(&database, command)).await?;
        self.node.reads.view_at(outcome.commit.unwrap_or_default().lsn().index()).await.map(drop)
    }
}
