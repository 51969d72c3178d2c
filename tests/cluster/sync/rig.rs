//! A node that syncs, a server that is its target, and SQL for both.

use std::path::PathBuf;

use mysql_async::prelude::Queryable;
use rusqlite::types::ValueRef;
use tokio::sync::Mutex;
use tokio_postgres::{Config, NoTls, SimpleQueryMessage};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    Sqlite,
    Sillage,
    Postgres,
    /// As a user who cannot take the replica role, so that foreign keys and triggers stay on.
    PlainPostgres,
    Mysql,
}

enum Server {
    None,
    Sillage(Cluster),
    Postgres(Postgres),
    Mysql(Mysql),
}

pub struct Rig {
    pub flavor: Flavor,
    pub cluster: Cluster,
    server: Server,
}

pub enum Db {
    Wire(tokio_postgres::Client),
    Mysql(Box<Mutex<mysql_async::Conn>>),
    Sqlite(PathBuf),
}

/// A database on each side, with the name of the sync between them.
pub struct Pair {
    pub flavor: Flavor,
    pub name: String,
    pub url: String,
    pub client: Client,
    pub ours: Db,
    pub theirs: Db,
}

impl Db {
    pub async fn wire(port: u16, user: &str, database: &str) -> Db {
        let mut config = Config::new();
        config.host("127.0.0.1").port(port).user(user).dbname(database);
        let (client, connection) = config.connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        Db::Wire(client)
    }

    pub async fn run(&self, sql: &str) {
        match self {
            Db::Wire(client) => client.batch_execute(sql).await.expect(sql),
            Db::Mysql(connection) => connection.lock().await.query_drop(sql).await.expect(sql),
            Db::Sqlite(path) => open(path).execute_batch(sql).expect(sql),
        }
    }

    /// Each row as its values with commas between.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let rows: Vec<Vec<String>> = match self {
            Db::Wire(client) => {
                let row = |message| match message {
                    SimpleQueryMessage::Row(row) => Some(
                        (0..row.len()).map(|at| row.get(at).unwrap_or("NULL").into()).collect(),
                    ),
                    _ => None,
                };
                client.simple_query(sql).await.expect(sql).into_iter().filter_map(row).collect()
            }
            Db::Mysql(connection) => {
                let rows: Vec<mysql_async::Row> =
                    connection.lock().await.query(sql).await.expect(sql);
                let cell = |value| match value {
                    mysql_async::Value::Bytes(bytes) => text(&bytes),
                    _ => "NULL".into(),
                };
                rows.into_iter().map(|row| row.unwrap().into_iter().map(cell).collect()).collect()
            }
            Db::Sqlite(path) => {
                let cell = |value: ValueRef<'_>| match value {
                    ValueRef::Null => "NULL".into(),
                    ValueRef::Integer(integer) => integer.to_string(),
                    ValueRef::Real(real) => real.to_string(),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => text(bytes),
                };
                let db = open(path);
                let mut statement = db.prepare(sql).expect(sql);
                let width = statement.column_count();
                let rows = statement
                    .query_map([], |row| (0..width).map(|at| row.get_ref(at).map(cell)).collect());
                rows.unwrap().map(Result::unwrap).collect()
            }
        };
        rows.iter().map(|row| row.join(",")).collect()
    }
}

pub fn open(path: &PathBuf) -> rusqlite::Connection {
    let db = rusqlite::Connection::open(path).unwrap();
    db.busy_timeout(std::time::Duration::from_secs(120)).unwrap();
    db
}

impl Rig {
    pub async fn start(flavor: Flavor, nodes: usize) -> Rig {
        let server = match flavor {
            Flavor::Sqlite => Server::None,
            Flavor::Sillage => Server::Sillage(Cluster::start(BINARY, 1).await),
            Flavor::Postgres | Flavor::PlainPostgres => {
                let postgres =
                    Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
                let admin = Db::wire(postgres.port(), Postgres::USER, Postgres::DATABASE).await;
                admin.run("CREATE USER plain CREATEDB").await;
                Server::Postgres(postgres)
            }
            Flavor::Mysql => Server::Mysql(Mysql::start().await),
        };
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
        let create = format!("CREATE DATABASE {name}");
        let (url, theirs) = match &self.server {
            Server::None => {
                let path = self.cluster.folder().join(format!("{name}.db"));
                (format!("sqlite://{}", path.display()), Db::Sqlite(path))
            }
            Server::Sillage(cluster) => {
                cluster.client().create_database(name).await.unwrap();
                let url = format!("sillage://{}/{name}", cluster[0].endpoint());
                (url, Db::wire(cluster[0].sql_port(), "admin", name).await)
            }
            Server::Postgres(server) => {
                let user = if self.flavor == Flavor::Postgres { Postgres::USER } else { "plain" };
                Db::wire(server.port(), user, Postgres::DATABASE).await.run(&create).await;
                let url = format!("postgres://{user}@127.0.0.1:{}/{name}", server.port());
                (url, Db::wire(server.port(), user, name).await)
            }
            Server::Mysql(server) => {
                let create = create + " CHARACTER SET utf8mb4";
                server.connect(None).await.unwrap().query_drop(create).await.unwrap();
                let url = format!("mysql://root@127.0.0.1:{}/{name}", server.port());
                (url, Db::Mysql(Mutex::new(server.connect(Some(name)).await.unwrap()).into()))
            }
        };
        let client = self.cluster.client().with_database(database);
        let ours = Db::wire(self.cluster[0].sql_port(), "admin", database).await;
        Pair { flavor: self.flavor, name: name.into(), url, client, ours, theirs }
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

impl Pair {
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

    /// Asserts that the target comes to give these rows, and verifies.
    pub async fn assert_rows(&self, sql: &str, expected: &[&str]) {
        self.assert_verifies().await;
        assert_eq!(self.theirs.rows(sql).await, expected, "{sql}");
    }
}
