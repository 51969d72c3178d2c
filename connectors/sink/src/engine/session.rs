//! The context of a run: one connection to the target, with the lease and the position that go with
//! it. The other modules are functions that take a [`Session`].
//!
//! The consumer is moved to the target's position before it is acquired, and is committed only
//! after the target has committed. So the consumer never releases a change that the target lacks,
//! and a target that was restored from a backup is simply followed from further back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use sillage_client::{Client, HeldConsumer, NewConsumer};
use sillage_connector::{JobContext, RunContext, Verification, retry};
use sillage_proto::{
    Lsn, Result,
    v1::{self, ChangeFilter, JobStatus, Start, SyncTable, job_report::Problem},
};
use tokio::{sync::watch, time::Instant};

use crate::{
    plan::names,
    sink::{Access, Connect, Sink, StateRow, fenced, moved, reopen},
    stored::{self, Mark, SyncState, SyncedTable},
};

/// What one session of a run leaves to the next.
#[derive(Default)]
pub struct Legacy {
    /// The listed names of the tables that are to become due, each with the cause.
    pub due: Vec<(String, String)>,
    /// Why a table cannot be loaded now, and when to try again, by its id.
    pub blocked: BTreeMap<u64, Blocked>,
    /// The ids of the tables that are to be dropped in the target, and created again.
    pub remade: BTreeSet<u64>,
    /// A note on changes that the target can never get.
    pub loss: Option<Problem>,
    pub verification: Option<Verification>,
}

pub struct Blocked {
    pub cause: String,
    pub until: Instant,
    /// Whether the table itself is at fault, so that it must not join the load of another.
    pub is_unfit: bool,
}

pub struct Session<'a> {
    pub context: &'a JobContext,
    pub sync: &'a v1::SyncSettings,
    pub status: watch::Sender<JobStatus>,
    pub legacy: &'a mut Legacy,
    pub sink: Box<dyn Sink>,
    /// The sync's state row as the target has committed it.
    pub stored: StateRow,
    /// The decoded state, with the changes of the open transaction.
    pub state: SyncState,
    /// The tables that are not due have every commit up to this LSN.
    pub position: Lsn,
    /// Our tables that the sync should have and lacks, by id, each with what is due of it.
    pub wanted: BTreeMap<u64, (SyncTable, stored::Due)>,
    /// Whether the consumer is at the position. If not, every table is due.
    pub is_following: bool,
    /// Whether the last page had no change.
    pub is_idle: bool,
    /// The ids of our tables that are mirrors.
    pub mirrors: BTreeSet<u64>,
    /// The ids of the tables that are being loaded.
    pub loading: Vec<u64>,
    /// `None` until the first claim.
    consumer: Option<HeldConsumer>,
    /// When the target's state row was last read or written.
    pub checked_at: Instant,
    /// When the consumer was last committed.
    pub released_at: Instant,
    /// When the target may next commit changes.
    pub next_commit: Instant,
    /// When our tables are next listed.
    pub next_listing: Instant,
    /// When the target's tables are next inspected, and the index of the first of them.
    pub next_inspection: (Instant, usize),
    /// What the last inspection of each table has noted, by its id.
    pub notes: BTreeMap<u64, Vec<Problem>>,
}

/// How long a snapshot outlives a run that ended without releasing it.
pub const SNAPSHOT_KEEP: Duration = Duration::from_secs(3600);

/// How often a target commits by default, if its commits are costly.
pub const COSTLY_COMMITS: Duration = Duration::from_secs(10);

impl<'a> Session<'a> {
    /// Connects to the target, and reads the sync's state. It does not claim the target yet.
    pub async fn open(
        context: &'a JobContext,
        connect: Connect,
        run: &RunContext,
        legacy: &'a mut Legacy,
    ) -> Result<Self> {
        let mut sink = connect(context, Access::Create).await?;
        let stored = sink.stored().await?.unwrap_or_default();
        let position =
            if stored.position.is_empty() { Ok(Lsn::ZERO) } else { stored.position.parse() };
        let now = Instant::now();
        context.pulse.beat();
        Ok(Session {
            context,
            sync: names::settings(context)?,
            status: run.status.clone(),
            legacy,
            sink,
            state: SyncState::decode(&stored.state)?,
            position: position.map_err(stored::damaged)?,
            stored,
            wanted: BTreeMap::new(),
            is_following: false,
            is_idle: false,
            mirrors: BTreeSet::new(),
            loading: Vec::new(),
            consumer: None,
            checked_at: now,
            released_at: now,
            next_commit: now,
            next_listing: now,
            next_inspection: (now, 0),
            notes: BTreeMap::new(),
        })
    }

    pub fn client(&self) -> &'a Client {
        &self.context.client
    }

    pub fn consumer(&mut self) -> Result<&mut HeldConsumer> {
        self.consumer.as_mut().ok_or_else(fenced)
    }

    /// The least time between two commits of changes.
    pub fn commit_every(&self) -> Duration {
        let default =
            if self.sink.info().commits_tables_apart { COSTLY_COMMITS } else { Duration::ZERO };
        self.sync.commit_every.and_then(|every| every.try_into().ok()).unwrap_or(default)
    }

    /// The last change that the tables which are not due have had.
    pub fn mark(&self) -> Mark {
        self.state.inside.clone().unwrap_or_else(|| (self.position.to_string(), u64::MAX))
    }

    /// The settings of the table with this listed name.
    pub fn rules(&self, listed: &str) -> Result<SyncTable> {
        // A later run, with newer settings, has written the state.
        let lacks = || retry(format!("the target has {listed}, which this run's settings lack"));
        names::rules(self.sync, listed).ok_or_else(lacks)
    }

    /// Points the consumer at the changes of `tables` after `position`, creating it anew if its
    /// instances or filters differ. Then [acquires](Session::acquire) it.
    pub async fn attach(&mut self, tables: &[SyncedTable], position: Lsn) -> Result<()> {
        let (client, name) = (self.client(), self.context.consumer());
        let (mut instances, mut filters) = (Vec::new(), Vec::new());
        for synced in tables {
            let (instance, condition) =
                (synced.instance.clone(), self.rules(&synced.listed)?.condition);
            if !condition.is_empty() {
                filters.push(ChangeFilter { instance, condition, ..Default::default() });
            }
            instances.push(synced.instance.clone());
        }
        let is_same = |own: &v1::Consumer| {
            own.filters == filters
                && own.dropped_instances.is_empty()
                && own.instances.len() == instances.len()
                && own.instances.iter().all(|instance| instances.contains(instance))
        };
        let start = Start::after_lsn(position);
        if client.list_consumers().await?.iter().any(|own| own.name == name && is_same(own)) {
            client.seek_consumer(&name, start).await?;
        } else {
            // The old consumer alone can still give the last changes of a table that was dropped.
            self.check_tables(tables).await?;
            client.drop_consumer_if_exists(&name).await?;
            let new = NewConsumer::new(&name, instances, start).if_not_exists();
            let new = filters.into_iter().fold(new, NewConsumer::filter);
            client.create_consumer_with(new).await?;
        }
        self.acquire().await
    }

    /// Fails if one of these tables has been dropped, which the next session deals with.
    pub async fn check_tables(&self, tables: &[SyncedTable]) -> Result<()> {
        let ours = BTreeSet::from_iter(self.client().list_tables().await?.iter().map(|own| own.id));
        match tables.iter().find(|synced| !ours.contains(&synced.id)) {
            Some(gone) => Err(reopen(format!("{} was dropped", gone.listed))),
            None => Ok(()),
        }
    }

    /// Takes the consumer over, and claims the target with the new lease.
    pub async fn acquire(&mut self) -> Result<()> {
        let consumer = self.client().acquire_consumer(&self.context.consumer()).await?;
        self.stored.lease = consumer.lease().to_string();
        self.consumer = Some(consumer);
        self.claim().await
    }

    /// Claims the target with the last lease that this run knows of.
    pub async fn claim(&mut self) -> Result<()> {
        self.sink.claim(&self.stored.lease).await?;
        // An earlier run can have committed up to the moment of the claim.
        self.check_target().await
    }

    /// Fails unless the target's state row is the one that this run last saw.
    pub async fn check_target(&mut self) -> Result<()> {
        self.checked_at = Instant::now();
        match self.sink.stored().await? {
            Some(stored) if stored == self.stored => Ok(()),
            _ => Err(moved()),
        }
    }

    /// Commits the open transaction at `position`, and stores `state` if there is one.
    pub async fn save(&mut self, position: Lsn, state: Option<String>) -> Result<()> {
        self.sink.commit(&position.to_string(), state.as_deref()).await?;
        (self.position, self.checked_at) = (position, Instant::now());
        self.stored.position = position.to_string();
        if let Some(state) = state {
            self.stored.state = state;
        }
        self.context.pulse.beat();
        Ok(())
    }

    /// As [`Session::save`], always storing the state.
    pub async fn commit(&mut self, position: Lsn) -> Result<()> {
        let state = self.state.encode()?;
        self.sink.open(&self.state.tables);
        self.save(position, Some(state)).await
    }

    /// Stores the state in a transaction of its own, if it has changed.
    pub async fn store(&mut self) -> Result<()> {
        if self.state.encode()? == self.stored.state {
            return Ok(());
        }
        self.sink.begin().await?;
        self.commit(self.position).await
    }
}
