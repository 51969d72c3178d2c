//! One sync with its target, the trouble that it meets, and the checkers of its promises.
//!
//! - *Unattended:* it stops only for a destructive change that its setting does not allow, or for a thing
//!   of the tenant's. Then it names that, and goes on once that is dealt with.
//! - *Candid:* it says that it follows only if the target can be written, and `verify` finds a difference
//!   just when the reader does.
//! - *Harmless:* the tenant's things are as they were, and a dropped sync leaves only its tables.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{sleep, timeout};

use super::{
    super::server::{Flavor, Place, Server},
    reader::Expected,
    tenant::{Tenant, Thing},
};
use crate::{
    source::generated::{script::Dice, trial::WithSource},
    support::{
        AlterJobRequest, Client, Connection, Job, JobAction, JobState, JobStatus, OnDestructive,
        SyncSettings, TableState, job,
    },
};

const DATABASE: &str = "copy";
/// It only tells a hang from a busy machine.
const DEADLINE: Duration = Duration::from_secs(70);
const POLL: Duration = Duration::from_millis(200);

pub struct Lane {
    pub name: &'static str,
    pub server: Server,
    flavor: Flavor,
    place: Place,
    client: Client,
    dice: Dice,
    tenant: Tenant,
    policy: OnDestructive,
    /// Whether the setting has ever been `keep`, so that the target can have more than we do.
    has_kept: bool,
    is_added: bool,
    is_paused: bool,
    /// Whether the tenant has changed rows of ours since the last check.
    is_damaged: bool,
    lock: Option<Box<dyn Send>>,
}

impl Lane {
    pub async fn new(
        name: &'static str,
        (flavor, server): (Flavor, Server),
        source: &WithSource,
        mut dice: Dice,
    ) -> Lane {
        use OnDestructive::*;
        server.remove(DATABASE).await;
        let place = server.create(flavor, DATABASE, source.cluster.folder()).await;
        let tenant = Tenant::move_in(flavor, &place, &mut dice).await.unwrap();
        let (client, policy) =
            (source.client.clone(), dice.pick([Apply, Apply, Keep, Stop]).unwrap());
        let (has_kept, [is_added, is_paused, is_damaged], lock) =
            (policy == Keep, [false; 3], None);
        Lane {
            name,
            server,
            flavor,
            place,
            client,
            dice,
            tenant,
            policy,
            has_kept,
            is_added,
            is_paused,
            is_damaged,
            lock,
        }
    }

    fn note(&mut self, what: impl std::fmt::Display) {
        self.tenant.script.push(format!("-- {what}"));
    }

    pub async fn add(&mut self) -> Result<()> {
        let settings =
            SyncSettings { all: true, on_destructive: self.policy.into(), ..Default::default() };
        let job = Job {
            database: self.client.database().into(),
            name: self.name.into(),
            connection: Some(Connection { url: self.place.url(), password: None }),
            kind: Some(job::Kind::Sync(settings)),
        };
        self.note(format!("add, as {:?} with {:?}", self.flavor, self.policy));
        let problems = self.client.add_job(job).await?.problems;
        ensure!(problems.is_empty(), "the sync was refused: {problems:?}");
        self.is_added = true;
        self.settle().await?;
        for thing in [Thing::Column, Thing::Child, Thing::Heir, Thing::Trigger] {
            if self.dice.one_in(3) {
                self.tenant.add(thing).await?;
            }
        }
        let has_extra = self
            .client
            .get_table("house.host")
            .await?
            .columns
            .iter()
            .any(|own| own.name == "extra");
        if !has_extra && self.dice.one_in(4) {
            self.tenant.add(Thing::Namesake).await
        } else {
            Ok(())
        }
    }

    /// Makes some trouble, or none.
    pub async fn draw(&mut self, is_node_down: bool) -> Result<()> {
        if !self.is_added || (self.lock.is_some() && !self.dice.one_in(3)) {
            return Ok(());
        } else if self.lock.take().is_some() {
            self.note("unlock");
        }
        let host = if self.server.has_schemas() { "house.host" } else { "host" };
        match self.dice.below(240) {
            0..8 => {
                self.note("lock");
                self.lock = self.place.lock(host).await.ok();
            }
            8 => {
                self.note("crash");
                self.server.crash().await;
                self.tenant.db = self.place.connect().await;
            }
            9..20 => {
                use Thing::*;
                let thing =
                    self.dice.pick([Column, Child, Heir, Trigger, Policy, Unlogged]).unwrap();
                self.tenant.add(thing).await?;
            }
            20..24 => {
                self.is_damaged = true;
                let only = if self.server.has_schemas() { "ONLY" } else { "" };
                self.tenant.run(&format!("DELETE FROM {only} guest WHERE id % 4 = 0")).await?;
                self.tenant.run("UPDATE host SET n = -1 WHERE born = 2").await?;
            }
            _ if is_node_down => {}
            24..28 => self.control(JobAction::Pause).await?,
            28..30 => self.control(JobAction::Recopy).await?,
            30..32 => {
                self.note("recopy the hosts");
                self.client.recopy_tables(self.name, vec!["house.host".into()]).await?;
            }
            32..80 if self.is_paused => self.control(JobAction::Resume).await?,
            _ => {}
        }
        Ok(())
    }

    async fn control(&mut self, action: JobAction) -> Result<()> {
        self.note(format!("{action:?}"));
        self.is_paused = action == JobAction::Pause;
        let done = timeout(DEADLINE, self.client.control_job(self.name, action)).await;
        Ok(done.context("candid: it does not answer")??)
    }

    async fn status(&self) -> Result<JobStatus> {
        let mut jobs = self.client.list_jobs().await?.into_iter();
        let found = jobs.find(|own| own.job.as_ref().is_some_and(|job| job.name == self.name));
        found.and_then(|own| own.status).context("the sync is gone")
    }

    async fn allow(&mut self, policy: OnDestructive) -> Result<()> {
        (self.policy, self.has_kept) = (policy, self.has_kept || policy == OnDestructive::Keep);
        self.note(format!("{policy:?}"));
        let change = AlterJobRequest {
            name: self.name.into(),
            on_destructive: Some(policy.into()),
            ..Default::default()
        };
        let problems = self.client.alter_job(change).await?.problems;
        ensure!(problems.is_empty(), "the advice does not work: {problems:?}");
        Ok(())
    }

    /// Does what a stopped sync asks for, if it has a right to ask.
    async fn attend(&mut self, cause: &str) -> Result<()> {
        use OnDestructive::*;
        self.note(format!("stopped: {cause}"));
        if self.tenant.mend(cause).await? {
            return self.control(JobAction::Resume).await;
        }
        let remakes = ["was made anew", "a new one of that name", "has another key"];
        match self.policy {
            Stop if cause.contains("would lose data") => {
                let policy = self.dice.pick([Apply, Keep]).unwrap();
                self.allow(policy).await
            }
            Stop | Keep if remakes.iter().any(|words| cause.contains(words)) => {
                self.allow(Apply).await
            }
            _ => bail!("unattended: it has stopped: {cause}"),
        }
    }

    /// Waits until the sync follows and has verified, and returns how many rows differ.
    async fn settle(&mut self) -> Result<u64> {
        let (start, mut last) = (Instant::now(), String::new());
        while start.elapsed() < DEADLINE {
            let status = self.status().await?;
            let blocked = status.tables.iter().find(|own| own.state() == TableState::Blocked);
            match status.state() {
                JobState::Stopped => self.attend(&status.last_error).await?,
                JobState::Following => {
                    match timeout(DEADLINE, self.client.verify_job(self.name, false)).await? {
                        Ok(_) if self.tenant.has_hazard() => {
                            bail!("candid: it verifies under {:?}", self.tenant.things)
                        }
                        Ok(found) => {
                            return Ok(found.tables.iter().map(|own| own.differences).sum());
                        }
                        Err(error) => last = error.message,
                    }
                }
                // A table that was kept is in the way of a new one.
                _ if self.has_kept
                    && blocked.is_some_and(|own| own.cause.contains("the target")) =>
                {
                    let table = blocked.map_or("", |own| &own.table);
                    let bare = table.split_once('.').filter(|_| !self.server.has_schemas());
                    self.tenant
                        .run(&format!("DROP TABLE IF EXISTS {}", bare.map_or(table, |own| own.1)))
                        .await?;
                    sleep(POLL * 20).await;
                }
                _ => {
                    last = format!(
                        "{:?}: {} {}",
                        status.state(),
                        status.last_error,
                        status.out_of_step
                    )
                }
            }
            sleep(POLL).await;
        }
        bail!("unattended: it does not get in step: {last}")
    }

    async fn difference(&self, tables: &[Expected]) -> Result<Option<String>> {
        for table in tables {
            if let Some(found) = table.difference(&self.tenant.db).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The source is in step, and nothing writes.
    pub async fn check(&mut self, tables: &[Expected]) -> Result<()> {
        self.lock = None;
        self.note("check");
        if self.is_paused {
            self.control(JobAction::Resume).await?;
        }
        let count = self.settle().await?;
        self.note(format!("verify finds {count}"));
        let mut found = self.difference(tables).await?;
        ensure!(
            (count > 0) == found.is_some(),
            "candid: verify finds {count} rows, and the reader {found:?}"
        );
        if std::mem::take(&mut self.is_damaged) && count > 0 {
            ensure!(self.client.verify_job(self.name, true).await?.repaired, "it does not repair");
            found = self.difference(tables).await?;
        }
        ensure!(found.is_none(), "the target differs: {}", found.unwrap_or_default());
        self.note("equal");
        self.tenant.check().await.context("harmless")?;
        let mut others = self.columns().await;
        for table in tables {
            let is_ours = |own: &String| {
                table.columns.iter().any(|it| *own == format!("{},{}", table.name, it.name))
            };
            others.retain(|own| !is_ours(own));
        }
        others.retain(|own| {
            !["own", "sillage_sync,", "host,note", "host,extra", ",sillage_row"]
                .iter()
                .any(|it| own.contains(it))
        });
        ensure!(self.has_kept || others.is_empty(), "unattended: the target still has {others:?}");
        Ok(())
    }

    /// Each column of the target, as "table,column".
    async fn columns(&self) -> Vec<String> {
        let sql = match self.flavor {
            Flavor::Sqlite => {
                "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.name NOT LIKE 'sqlite%'"
            }
            Flavor::Mysql => {
                "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = DATABASE()"
            }
            _ => {
                "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema IN ('public', 'house')"
            }
        };
        self.tenant.db.rows(sql).await
    }

    pub async fn finish(&mut self) -> Result<()> {
        let named = self
            .client
            .drop_job(self.name, false)
            .await
            .context("harmless: it cannot be dropped")?;
        let (state, indexes) = match self.flavor {
            Flavor::Sqlite => ("sillage_sync", "SELECT name, tbl_name FROM sqlite_schema"),
            Flavor::Mysql => (
                "sillage_sync",
                "SELECT index_name, table_name FROM information_schema.statistics WHERE table_schema = DATABASE()",
            ),
            _ => ("public.sillage_sync", "SELECT indexname, tablename FROM pg_indexes"),
        };
        let mut left = self.tenant.db.rows(indexes).await;
        left.retain(|own| own.starts_with("sillage_rows"));
        left.extend(self.tenant.db.rows(&format!("SELECT job FROM {state}")).await);
        ensure!(
            left.is_empty() && named.is_empty(),
            "harmless: it has left {left:?}, and says {named:?}"
        );
        Ok(())
    }

    pub async fn evidence(&self) -> String {
        let status =
            timeout(POLL * 10, self.status()).await.ok().and_then(Result::ok).unwrap_or_default();
        let (script, state) = (self.tenant.script.join(";\n"), status.state());
        format!(
            "--- {} ---\n{script}\n-- {state:?}: {} {}\n",
            self.name, status.last_error, status.out_of_step
        )
    }
}
