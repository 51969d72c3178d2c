//! The checker of InStep. pgbench writes to a PostgreSQL source and three targets follow, while
//! nodes, source and targets are killed in turn.
//!
//! Each pgbench transaction adds one amount to an account, a teller and a branch, and logs it. So the
//! four totals are equal as of any commit, and differ if a change is torn off, lost or doubled.

use std::{cell::Cell, env, path::PathBuf, process::Stdio, time::Duration};

use futures_util::future::join_all;
use mysql_async::prelude::Queryable;
use tokio::{process::Command, time::sleep};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::support::*;

/// How many times each victim is killed. The default is 1.
const ROUNDS: &str = "SILLAGE_TEST_ROUNDS";

const TOTALS: &str = "SELECT (SELECT sum(abalance) FROM pgbench_accounts), \
    (SELECT sum(tbalance) FROM pgbench_tellers), (SELECT sum(bbalance) FROM pgbench_branches), \
    (SELECT coalesce(sum(delta), 0) FROM pgbench_history), (SELECT count(*) FROM pgbench_history)";

const CONTENTS: [&str; 4] = [
    "SELECT aid, bid, abalance FROM pgbench_accounts ORDER BY 1",
    "SELECT tid, bid, tbalance FROM pgbench_tellers ORDER BY 1",
    "SELECT bid, bbalance FROM pgbench_branches ORDER BY 1",
    "SELECT aid, tid, bid, delta FROM pgbench_history ORDER BY 1, 2, 3, 4",
];

enum Database {
    Postgres(String),
    Mysql(String),
    Sqlite(PathBuf),
}

impl Database {
    fn url(&self) -> String {
        match self {
            Database::Postgres(url) | Database::Mysql(url) => url.clone(),
            Database::Sqlite(path) => format!("sqlite://{}", path.display()),
        }
    }

    /// Runs a query of integers on a new connection.
    async fn query(&self, sql: &str) -> anyhow::Result<Vec<Vec<i64>>> {
        match self {
            Database::Postgres(url) => {
                let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
                tokio::spawn(connection);
                let integers = |message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|n| row.get(n).unwrap().parse().unwrap()).collect())
                    }
                    _ => None,
                };
                Ok(client.simple_query(sql).await?.into_iter().filter_map(integers).collect())
            }
            Database::Mysql(url) => {
                let url = format!("{url}?prefer_socket=false");
                let mut connection = mysql_async::Conn::from_url(url).await?;
                let integers = |row: mysql_async::Row| {
                    row.unwrap().into_iter().map(mysql_async::from_value).collect()
                };
                Ok(connection.query_map(sql, integers).await?)
            }
            Database::Sqlite(path) => {
                let connection = rusqlite::Connection::open(path)?;
                let mut statement = connection.prepare(sql)?;
                let width = statement.column_count();
                let rows =
                    statement.query_map([], |row| (0..width).map(|n| row.get(n)).collect())?;
                Ok(rows.collect::<rusqlite::Result<_>>()?)
            }
        }
    }

    /// Checks InStep, and gives how many transactions the database holds. `None` if it is down.
    async fn look(&self) -> Option<i64> {
        let row = self.query(TOTALS).await.ok()?.remove(0);
        assert_eq!(row[1..4], [row[0]; 3], "InStep is broken in {}", self.url());
        Some(row[4])
    }
}

fn pgbench(url: &str, flags: &[&str]) -> Command {
    let mut command = Command::new("pgbench");
    command.args(flags).arg(url).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    command
}

#[tokio::test]
#[ignore = "needs PostgreSQL, pgbench and MariaDB"]
async fn in_step_holds_whoever_is_killed() {
    let rounds: u32 = env::var(ROUNDS).map_or(1, |rounds| rounds.parse().expect(ROUNDS));
    let mut production = Postgres::start_with(Release::OnPath, &["wal_level = logical"]).await;
    let (mut postgres, mut mysql) = (Postgres::start().await, Mysql::start().await);
    let mut cluster = Cluster::start(BINARY, 3).await;
    let client = cluster.client().with_database("bank");

    let source = Database::Postgres(production.url());
    assert!(pgbench(&source.url(), &["-i"]).status().await.expect("pgbench").success());
    source.query("ALTER TABLE pgbench_history REPLICA IDENTITY FULL").await.unwrap();
    mysql.connect(None).await.unwrap().query_drop("CREATE DATABASE bank").await.unwrap();
    let targets = [
        ("postgres", Database::Postgres(postgres.url())),
        ("mysql", Database::Mysql(format!("mysql://root@127.0.0.1:{}/bank", mysql.port()))),
        ("sqlite", Database::Sqlite(cluster.folder().join("bank.db"))),
    ];

    let write = async {
        loop {
            let flags = ["--no-vacuum", "--client=4", "--rate=100", "--time=86400"];
            pgbench(&source.url(), &flags).status().await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    };
    let catch_up_in = async |targets: &[(&str, Database)], more: i64| {
        let wanted = source.look().await.unwrap() + more;
        for (name, target) in targets {
            until(&format!("{name} to hold {wanted} transactions"), async || {
                for job in client.list_jobs().await.unwrap() {
                    let status = job.status.unwrap();
                    assert_ne!(status.state(), JobState::Stopped, "{}", status.last_error);
                }
                sleep(Duration::from_millis(100)).await;
                target.look().await >= Some(wanted)
            })
            .await;
        }
    };
    let catch_up = async |more| catch_up_in(&targets, more).await;
    let looks = Cell::new(0);
    let watch = async |target: &Database| {
        loop {
            looks.set(looks.get() + u32::from(target.look().await.is_some()));
            sleep(Duration::from_millis(100)).await;
        }
    };
    let disturb = async {
        cluster.cli(["source", "add", "bank", &source.url(), "--all"]).run().await.success();
        for (name, target) in &targets {
            let add = ["--database", "bank", "sync", "add", name, &target.url(), "--all"];
            cluster.cli(add).run().await.success();
        }
        let kill = async {
            for _ in 0..rounds {
                let (leader, follower) = cluster.leader_and_follower().await;
                for node in [leader, follower] {
                    cluster[node].kill();
                    // The file's sync waits for its node.
                    catch_up_in(&targets[..2], 50).await;
                    cluster[node].start().await;
                    catch_up(0).await;
                }
                production.restart().await;
                catch_up(50).await;
                postgres.restart().await;
                catch_up(50).await;
                mysql.restart().await;
                catch_up(50).await;
                cluster.kill_all();
                cluster.start_all().await;
                catch_up(50).await;
            }
        };
        tokio::select! {
            () = kill => {}
            _ = join_all(targets.iter().map(|(_, target)| watch(target))) => {}
        }
    };
    tokio::select! {
        () = disturb => {}
        () = write => {}
    }

    let writers = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'";
    until("pgbench to end", async || source.query(writers).await.unwrap() == [[0]]).await;
    catch_up(0).await;
    cluster.cli(["verify", "bank"]).run().await.success();
    for query in CONTENTS {
        let expected = source.query(query).await.unwrap();
        for (name, target) in &targets {
            assert!(target.query(query).await.unwrap() == expected, "{name} differs in {query}");
        }
    }
    for (name, _) in &targets {
        cluster.cli(["--database", "bank", "verify", name]).run().await.success();
    }
    println!("{} transactions, {} looks", source.look().await.unwrap(), looks.get());
}
