//! One connection to the target, from its claim to its first error.
//!
//! The consumer is put at the target's position before it is acquired, and is committed only after
//! the target is. So it never lets go of a change that the target lacks, and a target that was
//! restored from a backup is simply followed from further back.

use std::time::Duration;

use sillage_client::{Client, HeldConsumer, NewConsumer, Transaction};
use sillage_connector::{Run, Setting};
use sillage_proto::{
    Error, Lsn, Reason, Result, name,
    v1::{
        self, ChangeFilter, EnableCapture, JobState, JobStatus, Start, SyncTable, Table,
        operation::Kind,
    },
};
use tokio::{sync::watch, time::Instant};

use crate::{
    again, consumer_name, plan,
    state::{self, Known, State},
    stop,
    table::Bound,
    target::{self, Access, Stored, Target},
};

pub struct Session<'a> {
    pub setting: &'a Setting,
    pub sync: &'a v1::SyncSettings,
    pub status: watch::Sender<JobStatus>,
    pub target: Box<dyn Target>,
    /// What the target has committed.
    pub stored: Stored,
    /// That, with what the open transaction has changed.
    pub state: State,
    /// The target has every commit up to here.
    pub position: Lsn,
    /// One for each of the state's tables.
    pub tables: Vec<Bound>,
    /// `None` until the first claim.
    consumer: Option<HeldConsumer>,
    /// When the target and the consumer were last heard from.
    pub checked_at: Instant,
    pub reported_at: Instant,
}

/// How long a snapshot outlives a run that ended without releasing it.
pub const SNAPSHOT_KEEP: Duration = Duration::from_secs(3600);

/// Adds the remedy to an error that says that changes are gone.
fn lost(error: Error) -> Error {
    use Reason::*;
    match error.reason {
        LsnExpired | LsnInFuture | PositionDiverged | UnknownInstance => stop(format!(
            "the changes that the target needs next are not there ({}); run `sillage sync recopy`",
            error.message
        )),
        _ => error,
    }
}

pub fn show_lag(status: &watch::Sender<JobStatus>, consumer: &v1::Consumer) {
    status.send_modify(|status| {
        (status.lag_changes, status.lag_time) = (Some(consumer.lag_changes), consumer.lag_time)
    });
}

impl<'a> Session<'a> {
    /// Claims the target, and loads what it lacks.
    pub async fn start(setting: &'a Setting, run: &mut Run) -> Result<Session<'a>> {
        let (client, status) = (&setting.client, run.status.clone());
        // So the lag shows while the target is down, too.
        if let Ok(consumer) = client.get_consumer(&consumer_name(setting)).await {
            show_lag(&status, &consumer);
        }
        let mut target = target::connect(setting, Access::Create).await?;
        let stored = target.stored().await?.unwrap_or_default();
        let position = Some(&stored.position).filter(|text| !text.is_empty());
        let mut session = Session {
            setting,
            sync: plan::settings(setting)?,
            status,
            target,
            state: State::decode(&stored.state)?,
            position: position
                .map_or(Ok(Lsn::ZERO), |text| text.parse())
                .map_err(state::damaged)?,
            stored,
            tables: Vec::new(),
            consumer: None,
            checked_at: Instant::now(),
            reported_at: Instant::now(),
        };
        let is_recopy = run.recopies > session.state.recopies;
        session.state.recopies = session.state.recopies.max(run.recopies);
        let ours = client.list_tables().await?;
        let Err(error) = session.prepare(&ours, is_recopy).await else { return Ok(session) };
        // A table that has just been dropped can be the cause, and the next run knows of that.
        let now = client.list_tables().await?;
        let is_gone = |old: &Table| now.iter().all(|table| table.id != old.id);
        Err(if ours.iter().any(is_gone) { again(error.message) } else { error })
    }

    pub fn client(&self) -> &'a Client {
        &self.setting.client
    }

    pub fn consumer(&mut self) -> Result<&mut HeldConsumer> {
        self.consumer.as_mut().ok_or_else(target::fenced)
    }

    pub fn rules(&self, listed: &str) -> Result<&'a SyncTable> {
        self.sync.tables.iter().find(|rules| rules.table == listed).ok_or_else(|| {
            // The state is a later run's.
            again(format!("the target has {listed}, which this run's settings lack"))
        })
    }

    async fn prepare(&mut self, ours: &[Table], is_recopy: bool) -> Result<()> {
        if !is_recopy {
            self.drain_dropped(ours).await?;
        }
        let gone = self.part_with_dropped(ours, is_recopy)?;
        let (state, mut wanted) = (&self.state, Vec::new());
        for rules in self.sync.tables.iter().filter(|own| !state.dropped.contains(&own.table)) {
            match state.known(&rules.table) {
                Some(known) if is_recopy => wanted
                    .extend(ours.iter().find(|own| own.id == known.id).map(|own| (rules, own))),
                Some(_) => {}
                None => wanted.push((rules, plan::find(ours, &rules.table)?)),
            }
        }
        if wanted.is_empty() && state.tables.is_empty() {
            // With no instance there is no consumer, and so no lease to write under.
            return Err(stop("all tables of the sync were dropped; drop the sync, too"));
        }
        self.enable_capture(wanted.iter().map(|(_, table)| *table).collect()).await?;
        let is_following = !is_recopy && !self.state.tables.is_empty();
        if is_following {
            self.attach(&self.state.tables.clone(), self.position).await?;
            self.drop_tables(&gone).await?;
            self.bind().await?;
        }
        if wanted.is_empty() {
            return Ok(());
        }
        self.status.send_modify(|status| status.set_state(JobState::Copying));
        let names = Vec::from_iter(wanted.iter().map(|(_, table)| table.full_name().to_string()));
        let snapshot = self.client().create_snapshot_for(names, SNAPSHOT_KEEP).await?;
        let rules = Vec::from_iter(wanted.iter().map(|(rules, _)| *rules));
        let loaded = async {
            // Tables that are added join the others at the commit of their snapshot.
            if is_following {
                self.catch_up(snapshot.lsn.parse()?).await?;
            }
            self.load(&snapshot, &rules, if is_following { &[] } else { &gone }, is_recopy).await
        };
        let loaded = loaded.await;
        loaded.and(self.client().release_snapshot(&snapshot.id).await)
    }

    /// Where DDL commits by itself, ends the open transaction without storing anything new.
    pub async fn before_ddl(&mut self) -> Result<()> {
        match self.target.about().atomic_ddl {
            true => Ok(()),
            false => self.target.commit(&self.stored.position, None).await,
        }
    }

    pub async fn after_ddl(&mut self) -> Result<()> {
        if self.target.about().atomic_ddl { Ok(()) } else { self.target.begin().await }
    }

    async fn enable_capture(&self, tables: Vec<&Table>) -> Result<()> {
        let (instances, mut enable) = (self.client().list_instances().await?, Transaction::new());
        let names = instances.iter().filter_map(|own| Some(own.schema.as_ref()?.instance.clone()));
        let mut taken = Vec::from_iter(names);
        for table in tables.into_iter().filter(|own| plan::instance_of(&instances, own).is_none()) {
            let mut instance = format!("{}_{}", table.schema, table.name);
            if instance.chars().count() > sillage_proto::limits::INSTANCE_NAME_CHARS
                || taken.iter().any(|other| name::matches(other, &instance))
            {
                instance = format!("sync_{}", table.id);
            }
            taken.push(instance.clone());
            let table = table.full_name().to_string();
            let one = EnableCapture { table, instance, if_not_exists: true, ..Default::default() };
            enable = enable.enable_database_capture().operation(Kind::EnableCapture(one));
        }
        if enable.is_empty() { Ok(()) } else { self.client().write(enable).await.map(drop) }
    }

    /// Has the consumer read these tables after `position`, and claims the target with its lease.
    pub async fn attach(&mut self, tables: &[Known], position: Lsn) -> Result<()> {
        let (client, name) = (self.client(), consumer_name(self.setting));
        let (mut instances, mut filters) = (Vec::new(), Vec::new());
        for known in tables {
            let (instance, condition) =
                (known.instance.clone(), &self.rules(&known.listed)?.condition);
            if !condition.is_empty() {
                let (instance, condition) = (instance.clone(), condition.clone());
                filters.push(ChangeFilter { instance, condition, ..Default::default() });
            }
            instances.push(instance);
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

    /// Takes the consumer over, and claims the target with its lease.
    pub async fn acquire(&mut self) -> Result<()> {
        let consumer = self.client().acquire_consumer(&consumer_name(self.setting)).await?;
        show_lag(&self.status, consumer.consumer());
        self.stored.lease = consumer.lease().to_string();
        self.target.claim(&self.stored.lease).await?;
        self.consumer = Some(consumer);
        // An earlier run can have committed up to the moment of the claim.
        self.check_target().await
    }

    /// Fails unless the target has what this run last saw there.
    pub async fn check_target(&mut self) -> Result<()> {
        self.checked_at = Instant::now();
        match self.target.stored().await? {
            Some(stored) if stored == self.stored => Ok(()),
            _ => Err(again("the sync's position in its target has moved; it goes on from there")),
        }
    }

    pub async fn bind(&mut self) -> Result<()> {
        self.tables.clear();
        for known in &self.state.tables {
            self.tables.push(Bound::new(&mut *self.target, known).await?);
        }
        Ok(())
    }

    /// Commits the open transaction, with the state if that has changed.
    pub async fn save(&mut self, position: Lsn, state: Option<String>) -> Result<()> {
        self.target.commit(&position.to_string(), state.as_deref()).await?;
        (self.position, self.checked_at) = (position, Instant::now());
        self.stored.position = position.to_string();
        if let Some(state) = state {
            self.stored.state = state;
        }
        Ok(())
    }

    /// As [`Session::save`], with the whole state.
    pub async fn commit(&mut self, position: Lsn) -> Result<()> {
        self.save(position, Some(self.state.encode()?)).await
    }
}
