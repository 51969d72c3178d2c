//! A backlog of PostgreSQL, which waits in a slot until the clock starts. Each transaction has 60
//! inserts, and 30 updates and 10 deletes that are scattered over the rows that were there before.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use sillage_harness::{Cluster, Postgres, Release};
use tokio::time::sleep;

use super::subscribers::take;
use crate::{
    load,
    options::Options,
    process,
    report::Figure,
    system::{
        debezium::{self, SLOT},
        eventually,
        kcat::{self, Kcat},
        sillage,
    },
};

pub const BINARY: &str = env!("CARGO_BIN_EXE_sillage-tested");
const SETTINGS: [&str; 5] = [
    "fsync = on",
    "wal_level = logical",
    "shared_buffers = 1GB",
    "max_wal_size = 8GB",
    "wal_retrieve_retry_interval = 50ms",
];
const TABLE: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, reference uuid, \
    placed timestamp, status text, total numeric(12, 2), weight float8, gift bool, email text, address text)";
/// Of the row with the key `n`.
const VALUES: &str = "n, n * 48271 % 2000000, md5('r' || n)::uuid, \
    timestamp '2026-01-01' + n * interval '7 s', 'placed', n * 16807 % 500000 / 100.0, \
    n * 69621 % 40000 / 1000.0, n % 10 = 0, left(md5('e' || n), 18) || '@example.com', \
    md5('a' || n) || ' Street, ' || md5('b' || n)";
const CONTENTS: &str = "SELECT count(*) || ' ' || sum(hashtext(orders::text)) FROM orders";

pub const PEAK: &str = "peak resident MiB of one process";

pub struct Database {
    pub server: Postgres,
    session: tokio_postgres::Client,
}

impl Database {
    async fn start() -> Result<Database> {
        let server = Postgres::start_with(Release::OnPath, &SETTINGS).await;
        let session = server.connect().await;
        session.batch_execute(TABLE).await?;
        Ok(Database { server, session })
    }

    /// With 40 rows for each transaction that is to come.
    async fn seeded(options: &Options) -> Result<Database> {
        Database::with_rows(40 * options.backlog_transactions).await
    }

    pub async fn with_rows(rows: u64) -> Result<Database> {
        let source = Database::start().await?;
        source
            .run(&format!(
                "INSERT INTO orders SELECT {VALUES} FROM generate_series(1::bigint, {rows}) n"
            ))
            .await?;
        source.run("ANALYZE orders").await.map(|()| source)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.session.batch_execute(sql).await?)
    }

    async fn holds(&self, condition: &str) -> Result<bool> {
        Ok(self.session.query_one(&format!("SELECT {condition}"), &[]).await?.get(0))
    }

    /// Waits until nothing reads the slot, and gives the number of changes, which is also the last key.
    pub async fn write_backlog(&self, options: &Options) -> Result<u64> {
        eventually("the slot is idle", async || {
            ensure!(
                self.holds("count(*) = 1 AND NOT bool_or(active) FROM pg_replication_slots")
                    .await?
            );
            Ok(())
        })
        .await?;
        let (count, old) = (options.backlog_transactions, 40 * options.backlog_transactions);
        let stride = load::stride(old);
        let some = |from, to| {
            format!(
                "ARRAY(SELECT k * {stride} % {old} + 1 FROM generate_series(t * 40::bigint + {from}, t * 40 + {to}) k)"
            )
        };
        let (updated, deleted) = (some(0, 29), some(30, 39));
        self.run(&format!(
            "DO $$ BEGIN FOR t IN 0..{count} - 1 LOOP
                INSERT INTO orders SELECT {VALUES} FROM generate_series({old}::bigint + t * 60 + 1, {old} + t * 60 + 60) n;
                UPDATE orders SET status = 'paid', total = total + 1 WHERE id = ANY({updated});
                DELETE FROM orders WHERE id = ANY({deleted});
                COMMIT;
            END LOOP; END $$"
        ))
        .await?;
        self.run("CHECKPOINT").await.map(|()| 100 * count)
    }

    /// Stops the clock when the last transaction is here, and checks all rows.
    async fn receive(
        &self,
        source: &Database,
        changes: u64,
        start: Instant,
    ) -> Result<Vec<Figure>> {
        while !self.holds(&format!("EXISTS (SELECT FROM orders WHERE id = {changes})")).await? {
            ensure!(start.elapsed().as_secs() < 60 + changes / 1000, "the target never caught up");
            sleep(Duration::from_millis(20)).await;
        }
        let figures = vec![Figure::rate("rows", changes, start.elapsed())];
        let [ours, theirs] = [self, source].map(|end| end.session.query_one(CONTENTS, &[]));
        ensure!(
            ours.await?.get::<_, String>(0) == theirs.await?.get::<_, String>(0),
            "the target differs"
        );
        Ok(figures)
    }
}

pub async fn command(cluster: &Cluster, words: &[&str]) {
    cluster.cli(["--database", "shop"]).args(words).run().await.success();
}

async fn mirror(source: &Database, cluster: Cluster) -> Cluster {
    command(&cluster, &["source", "add", "shop", &source.server.url(), "--all"]).await;
    cluster
}

/// Until a subscriber has decoded the last change.
pub async fn capture(nodes: usize, options: &Options) -> Result<Vec<Figure>> {
    let source = Database::seeded(options).await?;
    let cluster = mirror(&source, Cluster::start(BINARY, nodes).await).await;
    command(&cluster, &["source", "pause", "shop"]).await;
    let changes = source.write_backlog(options).await?;
    let client = cluster.client().with_database("shop");
    let mut feed = sillage::follow(&client, "public_orders").await?;

    let start = Instant::now();
    command(&cluster, &["source", "resume", "shop"]).await;
    let read = take(&mut feed, changes).await?;
    let mut figures = vec![Figure::rate("rows", changes, start.elapsed())];
    let peaks = cluster.nodes.iter().map(|node| process::peak_resident_mib(node.pid()));
    let peak = peaks.collect::<Result<Vec<_>>>()?.into_iter().fold(0.0, f64::max);
    figures.push(Figure::size(PEAK, peak));

    ensure!(read.rows == changes, "{} changes came, not {changes}", read.rows);
    command(&cluster, &["verify", "shop"]).await;
    Ok(figures)
}

/// Until librdkafka has the last record. As in Debezium's run, there are no schemas and no tombstones.
pub async fn to_kafka(options: &Options) -> Result<Vec<Figure>> {
    let (source, topic) = (Database::seeded(options).await?, "shop.public.orders");
    let cluster = mirror(&source, Cluster::start_with_kafka(BINARY, 1).await).await;
    command(&cluster, &["topic", "add", "--all", "--no-initial-rows", "--no-tombstones"]).await;
    command(&cluster, &["source", "pause", "shop"]).await;
    let changes = source.write_backlog(options).await?;
    let mut kcat = Kcat::start(&cluster, topic, "%k", changes)?;

    let start = Instant::now();
    command(&cluster, &["source", "resume", "shop"]).await;
    let sum = kcat.sum_of_keys(changes).await?;
    let rate = Figure::rate("rows", changes, start.elapsed());
    let peak = Figure::size(PEAK, process::peak_resident_mib(cluster[0].pid())?);

    let written = [60, 30, 10].map(|each| each * options.backlog_transactions);
    ensure!(kcat::tally(&cluster, topic, changes).await? == (written, sum), "other records came");
    Ok(vec![rate, peak])
}

/// Until Debezium has handed on the last change.
pub async fn by_debezium(options: &Options) -> Result<Vec<Figure>> {
    let source = Database::seeded(options).await?;
    source.run(&format!("CREATE PUBLICATION {SLOT} FOR TABLE orders")).await?;
    source.run(&format!("SELECT pg_create_logical_replication_slot('{SLOT}', 'pgoutput')")).await?;
    let changes = source.write_backlog(options).await?;
    let settings = debezium::postgres(source.server.port());
    let engine = debezium::Engine::start(&settings, changes, options).await?;
    engine.drain(options).await.map(|drained| drained.figures(PEAK))
}

/// Through a source and a sync on one node.
pub async fn through_sillage(options: &Options) -> Result<Vec<Figure>> {
    let (source, target) = (Database::seeded(options).await?, Database::start().await?);
    let cluster = mirror(&source, Cluster::start(BINARY, 1).await).await;
    command(&cluster, &["sync", "add", "copy", &target.server.url(), "--all"]).await;
    command(&cluster, &["source", "pause", "shop"]).await;
    let (changes, start) = (source.write_backlog(options).await?, Instant::now());
    command(&cluster, &["source", "resume", "shop"]).await;
    target.receive(&source, changes, start).await
}

/// By a subscription with its defaults, which does not wait for the target's syncs.
pub async fn built_in(options: &Options) -> Result<Vec<Figure>> {
    let (source, target) = (Database::seeded(options).await?, Database::start().await?);
    source.run("CREATE PUBLICATION shop FOR TABLE orders").await?;
    let url = source.server.url();
    target.run(&format!("CREATE SUBSCRIPTION shop CONNECTION '{url}' PUBLICATION shop")).await?;
    eventually("the first copy is done", async || {
        ensure!(target.holds("bool_and(srsubstate = 'r') FROM pg_subscription_rel").await?);
        Ok(())
    })
    .await?;
    target.run("ALTER SUBSCRIPTION shop DISABLE").await?;
    let (changes, start) = (source.write_backlog(options).await?, Instant::now());
    target.run("ALTER SUBSCRIPTION shop ENABLE").await?;
    target.receive(&source, changes, start).await
}
