//! Sources, against real servers: PostgreSQL here, and [`mysql`]. A table that a test does not describe is `t (id,
//! v)`.

/// Makes a test of each function for the PostgreSQL on the PATH, and one for the newest.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        on_both!(on_path OnPath $($case)*);
        on_both!(newest Newest $($case)*);
    };
    ($module:ident $release:ident $($case:ident)*) => {
        mod $module {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $case() {
                super::$case(crate::support::Release::$release).await;
            }
        )*}
    };
}

mod columns;
mod comparisons;
mod connections;
mod failover;
mod faults;
mod gap_events;
mod gaps;
pub mod generated;
pub mod mysql;
mod partitions;
mod rows;
mod setup;
mod unattended;
pub mod values;

use sillage_harness::Cli;
use tokio_postgres::SimpleQueryMessage;

use crate::support::*;

const T: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b');";

/// A server, and a cluster whose source of it is called "shop".
struct Rig {
    postgres: Postgres,
    session: tokio_postgres::Client,
    cluster: Cluster,
    client: Client,
}

impl Rig {
    /// With no source yet.
    async fn new(release: Release, nodes: usize, settings: &[&str]) -> Rig {
        let settings = [&["wal_level = logical"], settings].concat();
        let postgres = Postgres::start_with(release, &settings).await;
        let cluster = Cluster::start(BINARY, nodes).await;
        let (session, client) = (postgres.connect().await, cluster.client().with_database("shop"));
        Rig { postgres, session, cluster, client }
    }

    /// With a source of all the tables that `setup` makes.
    async fn start(release: Release, setup: &str) -> Rig {
        let rig = Rig::new(release, 1, &[]).await;
        rig.run(setup).await;
        rig.add(&["--all"]).run().await.success();
        rig
    }

    fn add(&self, flags: &[&str]) -> Cli {
        self.cluster.cli(["source", "add", "shop", &self.postgres.url()]).args(flags)
    }

    /// Runs `sillage source ACTION shop`.
    async fn source(&self, action: &str) {
        self.cluster.cli(["source", action, "shop"]).run().await.success();
    }

    /// Runs statements in PostgreSQL as one transaction, and gives their rows as [`line`] would.
    async fn run(&self, statements: &str) -> Vec<String> {
        let messages = self.session.simple_query(statements).await.expect(statements);
        let line = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some(Vec::from_iter((0..row.len()).map(|n| row.get(n).unwrap_or("NULL"))).join(","))
            }
            _ => None,
        };
        messages.into_iter().filter_map(line).collect()
    }

    async fn run_each(&self, transactions: &[&str]) {
        for transaction in transactions {
            self.run(transaction).await;
        }
    }

    /// Runs transactions that the source gets to see only when all are done.
    async fn run_unseen(&self, transactions: &[&str]) {
        self.source("pause").await;
        let release =
            "SELECT count(pg_terminate_backend(active_pid)) FROM pg_replication_slots WHERE active";
        self.until_true(&format!("SELECT ({release}) = 0")).await;
        self.run_each(transactions).await;
        self.source("resume").await;
    }

    async fn until_true(&self, query: &str) {
        until(query, async || self.run(query).await == ["t"]).await;
    }

    async fn restart_postgres(&mut self) {
        self.postgres.restart().await;
        self.session = self.postgres.connect().await;
    }

    async fn status(&self) -> JobStatus {
        self.client.list_jobs().await.unwrap().remove(0).status.unwrap()
    }

    async fn until_following(&self) {
        until("the source to follow", async || {
            let status = self.status().await;
            assert_ne!(status.state(), JobState::Stopped, "{}", status.last_error);
            status.state() == JobState::Following
        })
        .await;
    }

    /// Waits until the mirrors have all that PostgreSQL has committed, and checks that they equal
    /// it.
    async fn assert_equal(&self) {
        self.until_following().await;
        let found = within("a comparison", self.client.verify_job("shop", false)).await.unwrap();
        assert!(!found.tables.is_empty());
        assert!(found.tables.iter().all(|table| table.differences == 0), "{found:?}");
    }

    /// Waits until a mirror has these rows.
    async fn until_rows(&self, table: &str, expected: &[&str]) {
        until(&format!("{expected:?} in {table}"), async || {
            let status = self.status().await;
            assert_ne!(status.state(), JobState::Stopped, "{}", status.last_error);
            rows(&self.client, table).await == expected
        })
        .await;
    }

    /// Waits until the source stops, and checks why.
    async fn assert_stops(&self, cause: &str) -> String {
        let stopped =
            async || Some(self.status().await).filter(|now| now.state() == JobState::Stopped);
        let error = eventually(&format!("a stop for {cause:?}"), stopped).await.last_error;
        assert!(error.contains(cause), "{error}");
        error
    }

    /// Waits until a table is healed for a gap of this cause, which is the `count`th in `instance`.
    async fn assert_gap(&self, instance: &str, count: usize, cause: &str) {
        until(&format!("a gap for {cause:?}"), async || self.gaps(instance).await.len() >= count)
            .await;
        self.assert_equal().await;
        let gaps = self.gaps(instance).await;
        assert!(gaps.len() == count && gaps[count - 1].contains(cause), "{gaps:?}");
    }

    /// The causes of an instance's gaps.
    async fn gaps(&self, instance: &str) -> Vec<String> {
        let changes = self.changes(instance).await;
        changes.into_iter().filter_map(|change| Some(change.gap?.cause)).collect()
    }

    /// An instance's changes of rows, as [`describe`] has them.
    async fn history(&self, instance: &str) -> Vec<String> {
        self.changes(instance).await.iter().filter(|own| own.gap.is_none()).map(describe).collect()
    }

    async fn changes(&self, instance: &str) -> Vec<Change> {
        raw_changes(&self.client, Read::new([instance], Start::oldest())).await
    }

    /// A mirror's columns, as `name type`.
    async fn columns(&self, table: &str) -> Vec<String> {
        let columns = self.client.get_table(table).await.unwrap().columns;
        columns.iter().map(|column| format!("{} {}", column.name, column.column_type())).collect()
    }
}

/// Whether a comparison has found this. A change of schema can come from a survey alone.
fn is_resync(change: &Change) -> bool {
    change.kind() != ChangeKind::Schema
        && change.origin.as_ref().is_some_and(|origin| origin.resync)
}
