//! The context of a run: one connection to the target, with the lease and the position that go with
//! it. The other modules are functions that take a [`Session`]. A session ends at its first error.
//!
//! The consumer is moved to the target's position before it is acquired, and is committed only
//! after the target has committed. So the consumer never releases a change that the target lacks,
//! and a target that was restored from a backup is simply followed from further back.

use std::time::Duration;

use sillage_client::{Client, HeldConsumer, NewConsumer};
use sillage_connector::{JobContext, RunContext, fatal, retry};
use sillage_proto::{
    Error, Lsn, Reason, Result,
    v1::{self, ChangeFilter, JobStatus, Start, SyncTable},
};
use tokio::{sync::watch, time::Instant};

use crate::{
    mapping::Mapping,
    plan,
    state::{self, SyncState, SyncedTable},
    target::{Access, Connect, StateRow, Target, fenced},
};

pub struct Session<'a> {
    pub context: &'a JobContext,
    pub sync: &'a v1::SyncSettings,
    pub status: watch::Sender<JobStatus>,
    pub target: Box<dyn Target>,
    /// The sync's state row as the target has committed it.
    pub stored: StateRow,
    /// The decoded state, with the changes of the open transaction.
    pub state: SyncState,
    /// The target has every commit up to this LSN.
    pub position: Lsn,
    /// A mapping for each of `state.tables`, in the same order.
    pub tables: Vec<Mapping>,
    /// `None` until the first claim.
    consumer: Option<HeldConsumer>,
    /// When the target's state row was last read or written.
    pub checked_at: Instant,
    /// When the consumer's lag was last reported.
    pub reported_at: Instant,
    /// Whether it has met a gap or a resync. A source heals one table at a time, so a row can then
    /// come before the row that it refers to.
    pub has_met_heal: bool,
}

/// How long a snapshot outlives a run that ended without releasing it.
pub const SNAPSHOT_KEEP: Duration = Duration::from_secs(3600);

/// Adds the remedy to an error which says that the needed changes are gone.
fn lost(error: Error) -> Error {
    use Reason::*;
    match error.reason {
        LsnExpired | LsnInFuture | PositionDiverged | UnknownInstance => fatal(format!(
            "the changes that the target needs next are not there ({}); run `sillage sync recopy`",
            error.message
        )),
        _ => error,
    }
}

/// The name of the consumer that a sync reads through.
pub fn consumer_name(context: &JobContext) -> String {
    format!("sync.{}", context.job.name)
}

pub fn show_lag(status: &watch::Sender<JobStatus>, consumer: &v1::Consumer) {
    status.send_modify(|status| {
        (status.lag_changes, status.lag_time) = (Some(consumer.lag_changes), consumer.lag_time)
    });
}

impl<'a> Session<'a> {
    /// Connects to the target, and reads the sync's state. It does not claim the target yet.
    pub async fn open(context: &'a JobContext, connect: Connect, run: &RunContext) -> Result<Self> {
        let (client, status) = (&context.client, run.status.clone());
        // So the lag shows while the target is down, too.
        if let Ok(consumer) = client.get_consumer(&consumer_name(context)).await {
            show_lag(&status, &consumer);
        }
        let mut target = connect(context, Access::Create).await?;
        let stored = target.stored().await?.unwrap_or_default();
        let position =
            if stored.position.is_empty() { Ok(Lsn::ZERO) } else { stored.position.parse() };
        Ok(Session {
            context,
            sync: plan::settings(context)?,
            status,
            target,
            state: SyncState::decode(&stored.state)?,
            position: position.map_err(state::damaged)?,
            stored,
            tables: Vec::new(),
            consumer: None,
            checked_at: Instant::now(),
            reported_at: Instant::now(),
            has_met_heal: false,
        })
    }

    pub fn client(&self) -> &'a Client {
        &self.context.client
    }

    pub fn consumer(&mut self) -> Result<&mut HeldConsumer> {
        self.consumer.as_mut().ok_or_else(fenced)
    }

    /// The settings of the table with this listed name.
    pub fn rules(&self, listed: &str) -> Result<&'a SyncTable> {
        self.sync.tables.iter().find(|rules| rules.table == listed).ok_or_else(|| {
            // A later run, with newer settings, has written the state.
            retry(format!("the target has {listed}, which this run's settings lack"))
        })
    }

    /// Begins a transaction, which checks the lease, ahead of DDL. Where DDL commits by itself, the
    /// transaction is committed at once with nothing new in it.
    pub async fn begin_ddl(&mut self) -> Result<()> {
        self.target.begin().await?;
        match self.target.info().dialect.atomic_ddl {
            true => Ok(()),
            false => self.target.commit(&self.stored.position, None).await,
        }
    }

    /// Follows the DDL after [`Session::begin_ddl`], and leaves a transaction open in every
    /// dialect.
    pub async fn end_ddl(&mut self) -> Result<()> {
        if self.target.info().dialect.atomic_ddl { Ok(()) } else { self.target.begin().await }
    }

    /// Points the consumer at the changes of `tables` after `position`, creating it anew if its
    /// instances or filters differ. Then [acquires](Session::acquire) it.
    pub async fn attach(&mut self, tables: &[SyncedTable], position: Lsn) -> Result<()> {
        let (client, name) = (self.client(), consumer_name(self.context));
        let (mut instances, mut filters) = (Vec::new(), Vec::new());
        for synced in tables {
            let condition = &self.rules(&synced.listed)?.condition;
            if !condition.is_empty() {
                let (instance, condition) = (synced.instance.clone(), condition.clone());
                filters.push(ChangeFilter { instance, condition, ..Default::default() });
            }
            instances.push(synced.instance.clone());
        }
        let is_same = |own: &v1::Consumer| {
            own.filters == filters
                && own.instances.len() == instances.len()
                && own.instances.iter().all(|instance| instances.contains(instance))
        };
        let start = Start::after_lsn(position);
        if client.list_consumers().await?.iter().any(|own| own.name == name && is_same(own)) {
            client.seek_consumer(&name, start).await.map_err(lost)?;
        } else {
            client.drop_consumer_if_exists(&name).await?;
            let new = NewConsumer::new(&name, instances, start).if_not_exists();
            let new = filters.into_iter().fold(new, NewConsumer::filter);
            client.create_consumer_with(new).await.map_err(lost)?;
        }
        self.acquire().await
    }

    /// Takes the consumer over, and claims the target with the new lease.
    pub async fn acquire(&mut self) -> Result<()> {
        let consumer = self.client().acquire_consumer(&consumer_name(self.context)).await?;
        show_lag(&self.status, consumer.consumer());
        self.stored.lease = consumer.lease().to_string();
        self.target.claim(&self.stored.lease).await?;
        self.consumer = Some(consumer);
        // An earlier run can have committed up to the moment of the claim.
        self.check_target().await
    }

    /// Fails unless the target's state row is the one that this run last saw.
    pub async fn check_target(&mut self) -> Result<()> {
        self.checked_at = Instant::now();
        match self.target.stored().await? {
            Some(stored) if stored == self.stored => Ok(()),
            _ => Err(retry("the sync's position in its target has moved; it goes on from there")),
        }
    }

    /// Builds `tables` anew from the target's current definitions.
    pub async fn map_tables(&mut self) -> Result<()> {
        self.tables.clear();
        for (index, synced) in self.state.tables.iter().enumerate() {
            self.tables.push(Mapping::new(&mut *self.target, synced, index).await?);
        }
        Ok(())
    }

    /// Commits the open transaction at `position`, and stores `state` if there is one.
    pub async fn save(&mut self, position: Lsn, state: Option<String>) -> Result<()> {
        self.target.commit(&position.to_string(), state.as_deref()).await?;
        (self.position, self.checked_at) = (position, Instant::now());
        self.stored.position = position.to_string();
        if let Some(state) = state {
            self.stored.state = state;
        }
        Ok(())
    }

    /// As [`Session::save`], always storing the state.
    pub async fn commit(&mut self, position: Lsn) -> Result<()> {
        self.save(position, Some(self.state.encode()?)).await
    }
}
