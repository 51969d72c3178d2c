//! MySQL as a source. Its backlog has the table and the transactions that PostgreSQL's has.

use std::{process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use sillage_harness::{Brand, Cluster, Mysql, MysqlSession};
use tokio::process::Command;

use super::{backlog::PEAK, subscribers::take};
use crate::{
    load,
    options::Options,
    process,
    report::Figure,
    system::{debezium, sillage},
};

const FLAGS: [&str; 3] =
    ["--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G", "--net-write-timeout=3600"];
const TABLES: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, reference char(36), \
    placed datetime, status varchar(20), total decimal(12, 2), weight double, gift bool, email varchar(60), \
    address varchar(100)); CREATE TABLE ping (id int AUTO_INCREMENT PRIMARY KEY)";
/// Of the row with the key `n`.
const VALUES: &str = "n, n * 48271 % 2000000, BIN_TO_UUID(UNHEX(MD5(CONCAT('r', n)))), \
    TIMESTAMP '2026-01-01 00:00:00' + INTERVAL n * 7 SECOND, 'placed', n * 16807 % 500000 / 100, \
    n * 69621 % 40000 / 1000e0, n % 10 = 0, CONCAT(LEFT(MD5(CONCAT('e', n)), 18), '@example.com'), \
    CONCAT(MD5(CONCAT('a', n)), ' Street, ', MD5(CONCAT('b', n)))";
/// The node's `--memory` under the large transaction.
pub const BUDGET_MIB: u64 = 256;

struct Database {
    server: Mysql,
    session: MysqlSession,
}

fn insert(first: u64, last: u64) -> String {
    format!(
        "INSERT INTO orders WITH RECURSIVE series (n) AS (SELECT CAST({first} AS SIGNED) UNION ALL \
         SELECT n + 1 FROM series WHERE n < {last}) SELECT {VALUES} FROM series"
    )
}

impl Database {
    async fn start(flags: &[&str]) -> Database {
        let server = Mysql::start_logging(Brand::Mysql(8), &[&FLAGS, flags].concat()).await;
        Database { session: server.session("shop").await, server }
    }

    /// What is written before the clock starts does not wait for the disk.
    async fn seeded(rows: u64) -> Database {
        let source =
            Database::start(&["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0"]).await;
        source.session.run(&format!("SET cte_max_recursion_depth = 4294967295; {TABLES}")).await;
        source.session.run(&insert(1, rows)).await;
        source
    }

    /// Gives the number of changes.
    async fn write_backlog(&self, options: &Options) -> u64 {
        let (count, old) = (options.backlog_transactions, 40 * options.backlog_transactions);
        let stride = load::stride(old);
        for t in 0..count {
            let some = |from: u64, to: u64| {
                Vec::from_iter(
                    (t * 40 + from..t * 40 + to).map(|k| (k * stride % old + 1).to_string()),
                )
                .join(",")
            };
            let sql = format!(
                "BEGIN; {}; UPDATE orders SET status = 'paid', total = total + 1 WHERE id IN ({}); \
                 DELETE FROM orders WHERE id IN ({}); COMMIT",
                insert(old + t * 60 + 1, old + t * 60 + 60),
                some(0, 30),
                some(30, 40)
            );
            self.session.run(&sql).await;
        }
        self.flush().await;
        100 * count
    }

    /// Writes its dirty pages, and the system's, so that this does not fall into the time that is measured.
    async fn flush(&self) {
        self.session.run("FLUSH TABLES orders FOR EXPORT; UNLOCK TABLES").await;
        rustix::fs::sync();
    }

    async fn add(&self, cluster: &Cluster) {
        // No peer's connection has TLS either.
        let url = format!("{}?sslmode=disable", self.server.url_of("shop"));
        command(cluster, &["source", "add", "shop", &url, "--table", "orders"]).await;
    }
}

async fn command(cluster: &Cluster, words: &[&str]) {
    cluster.cli(["--database", "shop"]).args(words).run().await.success();
}

async fn node(flags: &[(&str, String)]) -> Cluster {
    let mut cluster = Cluster::new(env!("CARGO_BIN_EXE_sillage-tested"), 1);
    for (flag, value) in flags {
        cluster[0].flag(flag, value);
    }
    cluster.found().await;
    cluster
}

/// Checks that the mirror equals its table, which has so many rows.
async fn verify(cluster: &Cluster, rows: u64) -> Result<()> {
    let found = cluster.client().with_database("shop").verify_job("shop", false).await?.tables;
    ensure!(found.len() == 1 && (found[0].rows, found[0].differences) == (rows, 0), "{found:?}");
    Ok(())
}

/// Until a subscriber has decoded the last change.
pub async fn capture(options: &Options) -> Result<Vec<Figure>> {
    let (source, cluster) =
        (Database::seeded(40 * options.backlog_transactions).await, node(&[]).await);
    source.add(&cluster).await;
    command(&cluster, &["source", "pause", "shop"]).await;
    let changes = source.write_backlog(options).await;
    let mut feed = sillage::follow(&cluster.client().with_database("shop"), "shop_orders").await?;

    let start = Instant::now();
    command(&cluster, &["source", "resume", "shop"]).await;
    let read = take(&mut feed, changes).await?;
    let rate = Figure::rate("rows", changes, start.elapsed());
    let peak = Figure::size(PEAK, process::peak_resident_mib(cluster[0].pid())?);
    ensure!(read.rows == changes, "{} changes came, not {changes}", read.rows);
    verify(&cluster, 90 * options.backlog_transactions).await.map(|()| vec![rate, peak])
}

/// Until Debezium has handed on the last change.
pub async fn by_debezium(options: &Options) -> Result<Vec<Figure>> {
    let source = Database::seeded(40 * options.backlog_transactions).await;
    let changes = 100 * options.backlog_transactions;
    let mut engine =
        debezium::Engine::start(&debezium::mysql(source.server.port()), changes, options).await?;
    let pings = async {
        loop {
            source.session.run("INSERT INTO ping VALUES (); DO SLEEP(0.2)").await;
        }
    };
    tokio::select! {
        held = engine.until_held() => held?,
        _ = pings => {}
    }
    let source = Database { session: source.server.session("shop").await, server: source.server };
    source.write_backlog(options).await;
    engine.drain(options).await.map(|drained| drained.figures(PEAK))
}

/// From `source add` until it returns.
pub async fn first_copy(options: &Options) -> Result<[Vec<Figure>; 2]> {
    let rows = 100 * options.backlog_transactions;
    let (source, cluster) = (Database::seeded(rows).await, node(&[]).await);
    source.flush().await;
    let start = Instant::now();
    source.add(&cluster).await;
    let ours = Figure::rate("rows", rows, start.elapsed());
    verify(&cluster, rows).await?;
    drop(cluster);

    let target = Database::start(&["--skip-log-bin"]).await;
    let client = |program: &str, of: &Database| {
        let mut command =
            Command::new(options.mysql_clients.clone().unwrap_or_default().join(program));
        command.args([
            "--no-defaults",
            "--ssl-mode=DISABLED",
            "--user=root",
            "--host=127.0.0.1",
            &format!("--port={}", of.server.port()),
        ]);
        command.kill_on_drop(true);
        command
    };
    let (start, advice) =
        (Instant::now(), "name the folder of mysqldump and mysql with --mysql-clients");
    let mut dump = client("mysqldump", &source);
    let mut dump = dump
        .args(["--single-transaction", "shop", "orders"])
        .stdout(Stdio::piped())
        .spawn()
        .context(advice)?;
    let pipe: Stdio = dump.stdout.take().context("no pipe")?.try_into()?;
    let loaded = client("mysql", &target).arg("shop").stdin(pipe).status().await.context(advice)?;
    ensure!(loaded.success() && dump.wait().await?.success(), "mysqldump | mysql has failed");
    let theirs = Figure::rate("rows", rows, start.elapsed());
    let sum = "CHECKSUM TABLE orders";
    ensure!(source.session.run(sum).await == target.session.run(sum).await, "the target differs");
    Ok([vec![ours], vec![theirs]])
}

/// Until a subscriber has the whole of one transaction.
pub async fn transaction(options: &Options, is_compressed: bool) -> Result<Vec<Figure>> {
    let (source, cluster) =
        (Database::seeded(1).await, node(&[("--memory", format!("{BUDGET_MIB}MiB"))]).await);
    source.add(&cluster).await;
    let mut feed = sillage::follow(&cluster.client().with_database("shop"), "shop_orders").await?;
    let rows = options.transaction_rows;
    source
        .session
        .run(&format!(
            "SET binlog_transaction_compression = {is_compressed}; {}",
            insert(2, rows + 1)
        ))
        .await;
    let start = Instant::now();
    ensure!(take(&mut feed, rows).await?.rows == rows, "other changes came than were made");
    let (rate, peak) = (
        Figure::rate("rows", rows, start.elapsed()),
        process::peak_resident_mib(cluster[0].pid())?,
    );
    verify(&cluster, rows + 1).await.map(|()| vec![Figure::size(PEAK, peak), rate])
}
