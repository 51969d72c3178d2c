//! PostgreSQL's table of the [backlog](super::backlog), synced into Iceberg in a folder. DuckDB checks each
//! result against PostgreSQL.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use sillage_client::v1::JobState;
use sillage_harness::Cluster;
use tokio::time::sleep;

use super::backlog::{BINARY, Database, PEAK, command};
use crate::{load, options::Options, process, report::Figure, system::duckdb};

pub const BUDGET_MIB: u64 = 512;
/// In how many steps the updates come. The table is scanned after each.
const STEPS: u64 = 8;
const SCANS: usize = 5;
/// A query of every column, and one of a few.
const QUERIES: [&str; 2] = ["count(*), max(COLUMNS(*))", "count(*), sum(total), avg(weight)"];
const CHECKSUM: &str = "count(*) || ' ' || sum(hash(id, customer, reference::text, placed, status, total, weight, gift, email, address))";

struct Pipeline<'a> {
    source: Database,
    cluster: Cluster,
    options: &'a Options,
}

impl<'a> Pipeline<'a> {
    async fn start(rows: u64, memory: Option<u64>, options: &'a Options) -> Result<Pipeline<'a>> {
        let (source, mut cluster) = (Database::with_rows(rows).await?, Cluster::new(BINARY, 1));
        memory.iter().for_each(|mib| _ = cluster[0].flag("--memory", format!("{mib}MiB")));
        cluster.found().await;
        command(&cluster, &["source", "add", "shop", &source.server.url(), "--all", "--no-wait"])
            .await;
        let pipeline = Pipeline { cluster, source, options };
        pipeline.until_following().await?;
        pipeline.source.run("VACUUM orders").await?;
        pipeline.source.run("CHECKPOINT").await.map(|()| pipeline)
    }

    async fn until_following(&self) -> Result<()> {
        self.until_at("").await
    }

    /// Waits until every job follows, and each sync has committed `lsn`.
    async fn until_at(&self, lsn: &str) -> Result<()> {
        let (client, start) = (self.cluster.client(), Instant::now());
        loop {
            let mut all =
                client.list_jobs().await?.into_iter().filter_map(|own| own.job.zip(own.status));
            let Some((_, behind)) = all.find(|(job, own)| {
                own.state() != JobState::Following || (job.name != "shop" && *own.position < *lsn)
            }) else {
                return Ok(());
            };
            ensure!(
                behind.last_error.is_empty() && start.elapsed().as_secs() < 1800,
                "a job is stuck: {behind:?}"
            );
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Waits until the lake has the commit that has made `condition` true of the mirror.
    async fn until_lake_has(&self, condition: &str) -> Result<()> {
        let (client, start) = (self.cluster.client().with_database("shop"), Instant::now());
        let config =
            format!("host=127.0.0.1 port={} user=admin dbname=shop", self.cluster[0].sql_port());
        let (mirror, connection) = tokio_postgres::connect(&config, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let query = format!("SELECT 1 FROM public.orders WHERE {condition}");
        while mirror.query_opt(&query, &[]).await?.is_none() {
            ensure!(start.elapsed().as_secs() < 1800, "the mirror never caught up");
            sleep(Duration::from_millis(50)).await;
        }
        self.until_at(&client.bounds(["public_orders"]).await?.max_lsn.to_string()).await
    }

    /// Waits until the node leaves the cores to a scan.
    async fn until_idle(&self) -> Result<()> {
        loop {
            let before = process::cpu_seconds(self.cluster[0].pid())?;
            sleep(Duration::from_millis(500)).await;
            if process::cpu_seconds(self.cluster[0].pid())? - before < 0.05 {
                return Ok(());
            }
        }
    }

    fn folder(&self, sync: &str) -> PathBuf {
        self.cluster.folder().join(sync)
    }

    fn table(&self, sync: &str) -> String {
        format!("iceberg_scan('{}/public/orders')", self.folder(sync).display())
    }

    fn original(&self) -> String {
        format!("postgres_scan('{}', 'public', 'orders')", self.source.server.url())
    }

    async fn add(&self, sync: &str) -> Result<Duration> {
        let (url, start) = (format!("iceberg://{}", self.folder(sync).display()), Instant::now());
        command(
            &self.cluster,
            &["sync", "add", sync, &url, "--all", "--commit-every", "500ms", "--no-wait"],
        )
        .await;
        self.until_following().await.map(|()| start.elapsed())
    }

    /// Fails unless each of these has PostgreSQL's rows.
    async fn check(&self, tables: &[String]) -> Result<()> {
        let sum = |table: &String| format!("SELECT {CHECKSUM} FROM {table}");
        let sums = duckdb::run(
            &Vec::from_iter(tables.iter().chain([&self.original()]).map(sum)),
            self.options,
        )
        .await?;
        ensure!(sums.iter().all(|own| own.1 == sums[0].1), "the lake differs: {sums:?}");
        Ok(())
    }

    async fn first_load(&self, rows: u64) -> Result<[Vec<Figure>; 2]> {
        let (ours, file) =
            (self.add("lake").await?, format!("'{}.parquet'", self.folder("copy").display()));
        let theirs =
            duckdb::run(&[format!("COPY (FROM {}) TO {file}", self.original())], self.options)
                .await?[0]
                .0;
        self.check(&[self.table("lake"), file]).await?;
        Ok([ours, theirs].map(|time| vec![Figure::rate("rows", rows, time)]))
    }

    /// For each of the queries, its median time on each of two lakes, which take turns.
    async fn scan(&self, syncs: [&str; 2]) -> Result<[[Duration; 2]; 2]> {
        let turn =
            |list: &str| syncs.map(|sync| format!("SELECT {list} FROM {}", self.table(sync)));
        let statements = QUERIES.map(|list| vec![turn(list); SCANS].concat()).concat();
        let all = duckdb::run(&statements, self.options).await?;
        let median = |query: usize, side: usize| {
            let mut times =
                Vec::from_iter((0..SCANS).map(|n| all[2 * (query * SCANS + n) + side].0));
            *times.select_nth_unstable(SCANS / 2).1
        };
        Ok([0, 1].map(|query| [0, 1].map(|side| median(query, side))))
    }
}

/// From `sync add` until it follows, beside DuckDB's copy from PostgreSQL to a file.
pub async fn first_load(options: &Options) -> Result<[Vec<Figure>; 2]> {
    let rows = 100 * options.backlog_transactions;
    Pipeline::start(rows, None, options).await?.first_load(rows).await
}

/// Until the lake has committed the last change.
pub async fn backlog(options: &Options) -> Result<Vec<Figure>> {
    let pipeline = Pipeline::start(40 * options.backlog_transactions, None, options).await?;
    pipeline.add("lake").await?;
    command(&pipeline.cluster, &["source", "pause", "shop"]).await;
    let (changes, start) = (pipeline.source.write_backlog(options).await?, Instant::now());
    command(&pipeline.cluster, &["source", "resume", "shop"]).await;
    pipeline.until_lake_has(&format!("id = {changes}")).await?;
    let rate = Figure::rate("rows", changes, start.elapsed());
    let peak = Figure::size(PEAK, process::peak_resident_mib(pipeline.cluster[0].pid())?);
    pipeline.check(&[pipeline.table("lake")]).await.map(|()| vec![rate, peak])
}

/// What a large table has shown.
pub struct Large {
    pub first_load: [Vec<Figure>; 2],
    /// After the updates, and of a table that is freshly written.
    pub scans: [Vec<Figure>; 2],
    pub costs: Vec<Figure>,
}

/// Loads a large table, and then updates a tenth of its rows, scattered over it.
pub async fn large(options: &Options) -> Result<Large> {
    let (rows, stride) = (options.lake_rows, load::stride(options.lake_rows));
    let pipeline = Pipeline::start(rows, Some(BUDGET_MIB), options).await?;
    let (first_load, step) = (pipeline.first_load(rows).await?, rows / 10 / STEPS);
    // That table stays as it is. The budget has room for one sync.
    command(&pipeline.cluster, &["sync", "drop", "lake"]).await;
    pipeline.add("updated").await?;
    let (mut scans, mut spent) = (Vec::new(), Duration::ZERO);
    for first in (0..STEPS).map(|number| number * step) {
        let (last, start) = (first + step - 1, Instant::now());
        pipeline
            .source
            .run(&format!(
                "DO $$ BEGIN FOR t IN {first}..{last} BY 100 LOOP
                    UPDATE orders SET status = 'paid', total = total + 1
                    WHERE id = ANY(ARRAY(SELECT k * {stride} % {rows} + 1 FROM generate_series(t::bigint, least(t + 99, {last})) k));
                    COMMIT;
                END LOOP; END $$"
            ))
            .await?;
        pipeline
            .until_lake_has(&format!("id = {} AND status = 'paid'", last * stride % rows + 1))
            .await?;
        spent += start.elapsed();
        pipeline.until_idle().await?;
        scans.push(pipeline.scan(["updated", "lake"]).await?);
    }
    let peak = process::peak_resident_mib(pipeline.cluster[0].pid())?;
    pipeline.check(&[pipeline.table("updated")]).await?;
    let figures = |side: usize| {
        let ratio = |[updated, fresh]: &[Duration; 2]| updated.div_duration_f64(*fresh);
        let worst = |query: usize| {
            let steps = scans.iter().map(|own| own[query]);
            steps.max_by(|a, b| ratio(a).total_cmp(&ratio(b))).unwrap_or_default()[side]
        };
        vec![
            Figure::millis("all columns, at the worst step", worst(0)),
            Figure::millis("all columns, after the last update", scans[scans.len() - 1][0][side]),
            Figure::millis("two columns, at the worst step", worst(1)),
            Figure::millis("two columns, after the last update", scans[scans.len() - 1][1][side]),
        ]
    };
    let costs = vec![Figure::size(PEAK, peak), Figure::rate("updates", step * STEPS, spent)];
    Ok(Large { first_load, scans: [0, 1].map(figures), costs })
}
