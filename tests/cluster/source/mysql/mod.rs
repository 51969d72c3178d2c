//! The source of MySQL and MariaDB. A table that a test does not describe is `t (id, v)`, in the database
//! `shop`.

/// Makes a test of each function for each of these servers.
macro_rules! on {
    ($($server:ident)*: $cases:tt) => { $(on!($server $cases);)* };
    ($server:ident [$($case:ident),* $(,)?]) => {
        mod $server {$(
            #[tokio::test]
            #[ignore = "needs MySQL or MariaDB"]
            async fn $case() {
                Box::pin(super::$case(crate::source::mysql::brand(stringify!($server)))).await;
            }
        )*}
    };
}

mod cascades;
mod failover;
mod generated;
mod log;
mod migration;
mod oracle;
mod schema;
mod setup;
pub mod types;

use sillage_harness::Cli;

use super::is_resync;
use crate::support::*;

const T: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v varchar(20)); INSERT INTO t VALUES (1, 'a'), (2, 'b');";
const GTIDS: [&str; 2] = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];

fn brand(name: &str) -> Brand {
    match name {
        "mariadb" => Brand::MariaDb,
        "mysql_8_0" => Brand::Mysql(80),
        "mysql_8_4" => Brand::Mysql(8),
        _ => Brand::Mysql(9),
    }
}

/// A server, and a cluster whose source of it is called "shop".
struct Rig {
    mysql: Mysql,
    session: MysqlSession,
    cluster: Cluster,
    client: Client,
}

impl Rig {
    /// With no source yet.
    async fn new(brand: Brand, nodes: usize, flags: &[&str]) -> Rig {
        let (mysql, cluster) =
            tokio::join!(Mysql::start_logging(brand, flags), Cluster::start(BINARY, nodes));
        let (session, client) =
            (mysql.session("shop").await, cluster.client().with_database("shop"));
        Rig { mysql, session, cluster, client }
    }

    /// With a source of all the tables that `setup` makes.
    async fn start(brand: Brand, flags: &[&str], setup: &str) -> Rig {
        let rig = Rig::new(brand, 1, flags).await;
        rig.run(setup).await;
        rig.add(&["--all"]).run().await.success();
        rig
    }

    /// The search for drift would cover up a heal that is missing.
    fn add(&self, flags: &[&str]) -> Cli {
        let url = self.mysql.url_of("shop");
        self.cluster.cli(["source", "add", "shop", &url, "--drift-percent", "0"]).args(flags)
    }

    /// Runs `sillage source ACTION shop`.
    async fn source(&self, action: &str) {
        self.cluster.cli(["source", action, "shop"]).run().await.success();
    }

    async fn run(&self, statements: &str) -> Vec<String> {
        self.session.run(statements).await
    }

    /// Runs statements that the source gets to see only when all are done.
    async fn run_unseen(&self, statements: &str) {
        self.source("pause").await;
        self.run(statements).await;
        self.source("resume").await;
    }

    async fn restart_mysql(&mut self) {
        self.mysql.restart().await;
        self.session = self.mysql.session("shop").await;
    }

    async fn status(&self) -> JobStatus {
        let mut jobs = self.client.list_jobs().await.unwrap().into_iter();
        jobs.find(|own| own.job.as_ref().unwrap().name == "shop").unwrap().status.unwrap()
    }

    /// Waits until the source has all that is committed, and says that its mirrors are in step. Then they must
    /// be, by its own comparison.
    async fn settle(&self) {
        until("the source to follow", async || {
            let found = within("a comparison", self.client.verify_job("shop", false)).await;
            let status = self.status().await;
            assert_ne!(status.state(), JobState::Stopped, "{}", status.last_error);
            let different =
                found.iter().flat_map(|own| &own.tables).find(|own| own.differences > 0);
            assert!(different.is_none(), "{different:?}");
            found.is_ok() && status.state() == JobState::Following
        })
        .await;
    }

    /// The same, and by the server's own text of each value.
    async fn assert_equal(&self) {
        self.settle().await;
        for table in self.client.list_tables().await.unwrap() {
            oracle::compare(&self.session, &self.client, &table, &table.name).await.unwrap();
        }
    }

    /// The same, and that the stream alone has kept them so.
    async fn assert_streamed(&self) {
        self.assert_equal().await;
        for table in self.client.list_tables().await.unwrap() {
            let changes = self.changes(&table.name).await;
            let healed = changes.iter().find(|own| is_resync(own) || own.gap.is_some());
            assert!(healed.is_none(), "{} has {:.2000}", table.name, format!("{healed:?}"));
        }
        self.assert_understood();
    }

    /// That the definitions which came of the log were always those of the catalog.
    fn assert_understood(&self) {
        let log = self.cluster[0].log();
        assert!(!log.contains("not understood") && !log.contains("catalog differs"), "{log}");
    }

    async fn changes(&self, table: &str) -> Vec<Change> {
        raw_changes(&self.client, Read::new([format!("shop_{table}")], Start::oldest())).await
    }

    /// A table's changes of rows, as [`describe`] has them.
    async fn history(&self, table: &str) -> Vec<String> {
        let is_of_row = |own: &&Change| own.before.is_some() || own.after.is_some();
        self.changes(table).await.iter().filter(is_of_row).map(describe).collect()
    }

    /// The causes of a table's gaps.
    async fn gaps(&self, table: &str) -> Vec<String> {
        self.changes(table).await.into_iter().filter_map(|change| Some(change.gap?.cause)).collect()
    }

    /// Waits until all is equal, and checks that a table's last gap is its `count`th, and has this cause.
    async fn assert_gap(&self, table: &str, count: usize, cause: &str) {
        self.assert_equal().await;
        let gaps = self.gaps(table).await;
        assert!(gaps.len() == count && gaps[count - 1].contains(cause), "{gaps:?}");
    }

    /// The rows of a query of the mirrors, or its error.
    async fn sql(&self, query: &str) -> String {
        let output = self
            .cluster
            .cli(["--database", "shop", "--format", "csv", "sql", "-c", query])
            .run()
            .await;
        let rows = Vec::from_iter(output.stdout.lines().skip(1)).join(" ");
        if output.status.success() { rows } else { output.stderr }
    }
}

/// A query of the numbers `n` from 0 to below `count`, which is up to ten million.
fn numbers(count: usize) -> String {
    let digits = Vec::from_iter((0..10).map(|n| format!("SELECT {n} d"))).join(" UNION ALL ");
    let places = 0..(count - 1).max(1).ilog10() + 1;
    let sum = Vec::from_iter(places.clone().map(|at| format!("{} * d{at}.d", 10usize.pow(at))))
        .join(" + ");
    let tables = Vec::from_iter(places.map(|at| format!("({digits}) d{at}"))).join(", ");
    format!("(SELECT {sum} n FROM {tables} WHERE {sum} < {count}) numbers")
}
