//! A node that syncs, a server that is its target, and SQL for both.

use std::ops::{Deref, DerefMut};

use super::server::{Db, Flavor, Place, Server};
use crate::support::*;

pub struct Rig {
    pub flavor: Flavor,
    pub cluster: Cluster,
    pub server: Server,
}

/// A database of ours, with the name and the URL of its sync.
pub struct Synced {
    pub name: String,
    pub url: String,
    pub client: Client,
    pub ours: Db,
}

/// The same, with the database on the other side.
pub struct Pair {
    pub sync: Synced,
    pub flavor: Flavor,
    pub place: Place,
    pub theirs: Db,
}

impl Deref for Pair {
    type Target = Synced;

    fn deref(&self) -> &Synced {
        &self.sync
    }
}

impl DerefMut for Pair {
    fn deref_mut(&mut self) -> &mut Synced {
        &mut self.sync
    }
}

impl Rig {
    pub async fn start(flavor: Flavor, nodes: usize) -> Rig {
        Rig::start_on(flavor, Server::start(flavor).await, nodes).await
    }

    pub async fn start_on(flavor: Flavor, server: Server, nodes: usize) -> Rig {
        Rig { flavor, cluster: Cluster::start(BINARY, nodes).await, server }
    }

    pub fn postgres(&self) -> &Postgres {
        let Server::Postgres(postgres) = &self.server else { panic!("{:?}", self.flavor) };
        postgres
    }

    pub async fn pair(&self, name: &str) -> Pair {
        self.cluster.client().create_database_if_not_exists(name).await.unwrap();
        self.pair_from(name, name).await
    }

    /// Pairs a database of ours that exists with a new one.
    pub async fn pair_from(&self, database: &str, name: &str) -> Pair {
        let place = self.server.create(self.flavor, name, self.cluster.folder()).await;
        let (url, theirs) = (place.url(), place.connect().await);
        let client = self.cluster.client().with_database(database);
        let ours = Db::wire(self.cluster[0].sql_port(), "admin", database).await;
        Pair {
            sync: Synced { name: name.into(), url, client, ours },
            flavor: self.flavor,
            place,
            theirs,
        }
    }
}

pub fn all() -> SyncSettings {
    SyncSettings { all: true, ..Default::default() }
}

pub fn table(name: &str) -> SyncTable {
    SyncTable { table: name.into(), ..Default::default() }
}

/// Each finding as "cause; fix".
pub fn findings(list: &[job_report::Problem]) -> String {
    list.iter().map(|found| format!("{}; {}\n", found.cause, found.fix)).collect()
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "not all of {parts:?} are in: {text}");
}

impl Synced {
    pub fn job(&self, settings: SyncSettings) -> Job {
        Job {
            database: self.client.database().into(),
            name: self.name.clone(),
            connection: Some(Connection { url: self.url.clone(), password: None }),
            kind: Some(job::Kind::Sync(settings)),
        }
    }

    pub async fn check(&self, settings: SyncSettings) -> JobReport {
        self.client.check_job(self.job(settings)).await.unwrap()
    }

    /// Adds the sync, and waits for its first copy.
    pub async fn add(&self, settings: SyncSettings) -> JobReport {
        let report = self.client.add_job(self.job(settings)).await.unwrap();
        assert_eq!(findings(&report.problems), "");
        self.settle().await;
        report
    }

    pub async fn alter(&self, change: AlterJobRequest) {
        let change = AlterJobRequest { name: self.name.clone(), ..change };
        assert_eq!(findings(&self.client.alter_job(change).await.unwrap().problems), "");
    }

    pub async fn control(&self, action: JobAction) {
        self.client.control_job(&self.name, action).await.unwrap();
    }

    pub async fn status(&self) -> JobStatus {
        let mut jobs = self.client.list_jobs().await.unwrap().into_iter();
        jobs.find(|entry| entry.job.as_ref().unwrap().name == self.name).unwrap().status.unwrap()
    }

    /// Waits until the target has all that is committed.
    pub async fn settle(&self) {
        let mut wanted = None;
        until(&format!("the sync {} to catch up", self.name), async || {
            let status = self.status().await;
            assert_ne!(status.state(), JobState::Stopped, "{}", status.last_error);
            if status.state() == JobState::Following && wanted.is_none() {
                wanted = Some(self.client.bounds(NONE).await.unwrap().max_lsn.to_string());
            }
            wanted.as_ref().is_some_and(|wanted| status.position >= *wanted)
        })
        .await;
    }

    /// Waits until the sync has failed into a state, and gives why.
    pub async fn failure(&self, state: JobState) -> String {
        let probe = async || Some(self.status().await).filter(|status| status.state() == state);
        eventually(&format!("the sync {} to be {state:?}", self.name), probe).await.last_error
    }

    /// Runs statements so that the sync gets them in one page.
    pub async fn at_once(&self, statements: &[&str]) {
        self.control(JobAction::Pause).await;
        for sql in statements {
            self.ours.run(sql).await;
        }
        self.control(JobAction::Resume).await;
    }

    /// Asserts that a verification finds nothing, and gives how many rows it compared.
    pub async fn assert_verifies(&self) -> u64 {
        self.settle().await;
        let verified = self.client.verify_job(&self.name, false).await.unwrap();
        assert!(verified.tables.iter().all(|table| table.differences == 0), "{verified:?}");
        verified.tables.iter().map(|table| table.rows).sum()
    }
}

impl Pair {
    /// The pair, with another URL for its sync.
    pub fn at(mut self, url: String) -> Pair {
        self.url = url;
        self
    }

    /// Asserts that the target comes to give these rows, and verifies.
    pub async fn assert_rows(&self, sql: &str, expected: &[&str]) {
        self.assert_verifies().await;
        assert_eq!(self.theirs.rows(sql).await, expected, "{sql}");
    }
}
