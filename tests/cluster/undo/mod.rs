//! `sillage undo`, on hosted tables and on real servers. The oracle is the database itself: its rows before a commit,
//! and after that commit's script.

mod cases;
mod generated;
mod values;

use futures_util::TryStreamExt;

use crate::{support::*, values::oracle::connect};

#[derive(Clone, Copy, PartialEq)]
enum Engine {
    Hosted,
    Postgres(Release),
    Mysql(Brand),
}

enum Server {
    /// With no server, the session is one of Sillage.
    Postgres(Option<Postgres>, tokio_postgres::Client),
    Mysql(Box<Mysql>, MysqlSession),
}

/// A database whose tables are all captured, in the database `shop` of a cluster.
struct Rig {
    server: Server,
    cluster: Cluster,
    client: Client,
    marks: i64,
    /// The last commit that has been looked at.
    seen: Lsn,
}

impl Rig {
    /// `flags` are those of the source.
    async fn start(engine: Engine, setup: &str, flags: &[&str]) -> Rig {
        let cluster = Cluster::start(BINARY, 1).await;
        let client = cluster.client().with_database("shop");
        let (url, server) = match engine {
            Engine::Hosted => {
                client.create_database("shop").await.unwrap();
                (
                    None,
                    Server::Postgres(None, connect(cluster[0].sql_port(), "admin", "shop").await),
                )
            }
            Engine::Postgres(release) => {
                // The script must not depend on these.
                let settings = [
                    "wal_level = logical",
                    "DateStyle = 'German'",
                    "IntervalStyle = sql_standard",
                    "bytea_output = escape",
                ];
                let postgres = Postgres::start_with(release, &settings).await;
                let session = postgres.connect().await;
                (Some(postgres.url()), Server::Postgres(Some(postgres), session))
            }
            Engine::Mysql(brand) => {
                let mysql = Mysql::start_logging(
                    brand,
                    &[
                        "--default-time-zone=+07:00",
                        "--sync-binlog=0",
                        "--innodb-flush-log-at-trx-commit=2",
                    ],
                )
                .await;
                let session = mysql.session("shop").await;
                (Some(mysql.url_of("shop")), Server::Mysql(mysql.into(), session))
            }
        };
        let mut rig = Rig { server, cluster, client, marks: 0, seen: Lsn::ZERO };
        rig.run(&format!("CREATE TABLE marks (id bigint PRIMARY KEY); {setup}")).await;
        match url {
            Some(url) => {
                rig.cluster.cli(["source", "add", "shop", &url]).args(flags).run().await.success();
                let state = async || {
                    rig.client.list_jobs().await.unwrap().remove(0).status.unwrap().state()
                };
                until("the copy", async || state().await == JobState::Following).await;
            }
            None => {
                let tables = rig.client.list_tables().await.unwrap();
                commit(
                    &rig.client,
                    tables.iter().fold(tx().enable_database_capture(), |all, own| {
                        all.enable_capture(&own.name)
                    }),
                )
                .await;
            }
        }
        rig.last_commit().await;
        rig
    }

    async fn try_run(&self, sql: &str) -> Result<Vec<String>, String> {
        match &self.server {
            Server::Postgres(_, session) => crate::values::oracle::text(session, sql).await,
            Server::Mysql(_, session) => {
                let rows = session.try_run(sql).await.map_err(|error| error.to_string())?;
                Ok(rows.iter().map(|row| format!("{row:?}")).collect())
            }
        }
    }

    async fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql:.3000}"))
    }

    /// All rows of some tables, sorted, each after its table's name.
    async fn dump(&self, tables: &[&str]) -> Vec<String> {
        let mut rows = Vec::new();
        for table in tables {
            rows.extend(
                self.run(&format!("SELECT * FROM {table}"))
                    .await
                    .iter()
                    .map(|row| format!("{table} {row}")),
            );
        }
        rows.sort();
        rows
    }

    /// The last commit that has changed rows since this was last called. A mark after it shows that it has arrived.
    async fn last_commit(&mut self) -> Option<Lsn> {
        self.marks += 1;
        self.run(&format!("INSERT INTO marks VALUES ({})", self.marks)).await;
        let instances = self.client.list_instances().await.unwrap();
        let names = instances.iter().map(|own| own.schema.as_ref().unwrap().instance.clone());
        let (marks, others): (Vec<_>, Vec<_>) = names.partition(|name| name.ends_with("_marks"));
        let from =
            || if self.seen == Lsn::ZERO { Start::oldest() } else { Start::lsn(self.seen.next()) };
        let page = self
            .client
            .read_changes(Read::new(marks, from()).wait(sillage_harness::PATIENCE))
            .await
            .unwrap();
        let changes = raw_changes(&self.client, Read::new(others, from())).await;
        self.seen = page.changes.last().expect("the mark").lsn.parse().unwrap();
        changes
            .iter()
            .rfind(|own| own.before.is_some() || own.after.is_some())
            .map(|own| own.lsn.parse().unwrap())
    }

    /// Runs a transaction, and gives its commit.
    async fn commit(&mut self, statements: &str) -> Lsn {
        self.run(&format!("BEGIN; {statements}; COMMIT")).await;
        self.last_commit().await.expect(statements)
    }

    async fn script(&self, lsn: Lsn) -> Result<String> {
        self.client.undo(lsn).await?.map_ok(|part| part.sql).try_collect().await
    }

    /// Runs a script as the most careless client would, and gives its first error.
    async fn apply(&self, script: &str) -> Result<(), String> {
        let Server::Mysql(_, session) = &self.server else {
            let ran = self.try_run(script).await;
            self.run("ROLLBACK").await;
            return ran.map(drop);
        };
        let mut ran = Ok(());
        for statement in script.split_terminator(";\n") {
            ran = ran.and(session.try_one(statement).await.map_err(|error| error.to_string()));
        }
        ran
    }

    /// Undoes a commit, which must work, and gives the commit that the script has made.
    async fn undo(&mut self, lsn: Lsn) -> Option<Lsn> {
        let script = self.script(lsn).await.unwrap();
        self.apply(&script).await.unwrap_or_else(|error| panic!("{error}\n{script:.20000}"));
        self.last_commit().await
    }

    /// Checks that a transaction is undone, and done again by undoing that.
    async fn assert_undone(&mut self, tables: &[&str], statements: &str) {
        let before = self.dump(tables).await;
        let lsn = self.commit(statements).await;
        let after = self.dump(tables).await;
        assert_ne!(before, after, "{statements}");
        let undone = self.undo(lsn).await.unwrap();
        assert_eq!(self.dump(tables).await, before, "{statements}");
        let redone = self.undo(undone).await.unwrap();
        assert_eq!(self.dump(tables).await, after, "{statements}");
        self.undo(redone).await;
    }
}

/// Makes a test of a function for each database.
macro_rules! everywhere {
    ($case:ident) => {
        everywhere!($case: hosted Hosted);
        everywhere!($case: #[ignore = "needs PostgreSQL"] postgres Postgres(Release::OnPath));
        everywhere!($case: #[ignore = "needs PostgreSQL"] newest_postgres Postgres(Release::Newest));
        everywhere!($case: #[ignore = "needs MariaDB"] mariadb Mysql(Brand::MariaDb));
        everywhere!($case: #[ignore = "needs MySQL"] mysql Mysql(Brand::Mysql(8)));
    };
    ($case:ident: $(#[$ignore:meta])? $name:ident $($engine:tt)*) => {
        #[tokio::test]
        $(#[$ignore])?
        async fn $name() {
            Box::pin($case(Engine::$($engine)*)).await;
        }
    };
}
use everywhere;
