//! How costs grow with what one node holds. Each series grows one thing on one node, and takes the
//! same measures at each size. The writes are updates that are scattered over all the table's rows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sillage_client::{
    Client, Pull, Read, Transaction,
    v1::{Row, Start},
};
use sillage_harness::Cluster;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    digest::Digest,
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    process,
    report::{Figure, Table},
    rows,
    system::{
        Session,
        sillage::{INSTANCE, TABLE, setup, upsert},
    },
};

/// A node, and what has been written to its table.
struct Subject {
    cluster: Cluster,
    clients: Clients<Client>,
    keys: u64,
    /// It counts every change, which makes each update's version a new one.
    written: Digest,
    /// The changes that a timed run of batches writes. One of single rows writes a tenth.
    sample: u64,
}

impl Subject {
    async fn start(keys: u64, options: &Options) -> Result<Subject> {
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_sillage-tested"), 1).await;
        cluster.client().write(setup()).await?;
        let clients = Clients::sharing(cluster.client(), options);
        let (written, sample) = (Digest::default(), options.growth_unit / 4);
        let mut subject = Subject { cluster, clients, keys: 0, written, sample };
        subject.grow_to(keys).await.map(|()| subject)
    }

    fn client(&self) -> &Client {
        self.clients.first()
    }

    async fn grow_to(&mut self, keys: u64) -> Result<()> {
        let old = std::mem::replace(&mut self.keys, keys);
        let batch = move |new: std::ops::Range<u64>| {
            upsert(rows::orders(old + new.start..old + new.end, 0))
        };
        self.written += self.clients.write(load::runs(keys - old, BATCH_ROWS).map(batch)).await?;
        Ok(())
    }

    /// Gives the time until they are captured.
    async fn update(&mut self, changes: u64, length: u64) -> Result<Duration> {
        let (keys, done, stride) = (self.keys, self.written.rows, load::stride(self.keys));
        let start = Instant::now();
        let row = move |n: u64| -> Row { rows::order((done + n) * stride % keys, done + n) };
        let batches = load::runs(changes, length).map(move |run| upsert(run.map(row).collect()));
        self.written += self.clients.write(batches).await?;
        self.client().bounds([INSTANCE]).await?;
        Ok(start.elapsed())
    }

    async fn rates(&mut self) -> Result<Vec<Figure>> {
        let (batched, single) = (self.sample, self.sample / 10);
        Ok(vec![
            Figure::rate("batched updates", batched, self.update(batched, BATCH_ROWS).await?),
            Figure::rate("single updates", single, self.update(single, 1).await?),
            Figure::size("resident MiB", process::resident_mib(self.cluster[0].pid())?),
        ])
    }

    /// The rates, and then what takes a restart. That leaves no page in the node's own caches.
    async fn measure(&mut self) -> Result<Vec<Figure>> {
        let mut figures = self.rates().await?;
        self.cluster[0].kill();
        let start = Instant::now();
        self.cluster[0].start().await;
        let bounds = self.cluster.client().bounds([INSTANCE]).await?;
        figures.push(Figure::millis("restart after kill -9", start.elapsed()));

        let instances = self.client().list_instances().await?;
        let is_ours = |instance: &&sillage_client::v1::Instance| instance.changes > 0;
        let kept = Vec::from_iter(instances.iter().filter(is_ours));
        ensure!(kept.len() == 1 && kept[0].changes == self.written.rows, "changes are missing");
        let middle = sillage_client::Lsn::new(bounds.max_lsn.index() / 2, 0).max(bounds.min_lsn);
        let start = Instant::now();
        let page = self.client().read_changes(Read::new([INSTANCE], Start::lsn(middle))).await?;
        figures.push(Figure::millis("first page from the middle", start.elapsed()));
        ensure!(!page.changes.is_empty(), "the page is empty");
        let bytes = kept[0].bytes as f64 / kept[0].changes as f64;
        figures.push(Figure::size("bytes on disk a change", bytes));
        Ok(figures)
    }

    async fn check(&self) -> Result<()> {
        self.client().read_back().await?.check("the changes", self.written)
    }

    async fn add_tables(&self, names: impl Iterator<Item = String>) -> Result<()> {
        for name in names {
            let table = Transaction::new().create_table(&name, rows::columns(), [rows::KEY]);
            self.client().write(table.enable_capture(&name)).await?;
        }
        Ok(())
    }
}

/// The largest size comes first, so that the ratios are its own to the others'.
fn print(title: &str, sizes: Vec<(u64, Vec<Figure>)>) {
    let mut table = Table::default();
    sizes.into_iter().rev().for_each(|(size, figures)| table.add(&size.to_string(), figures));
    table.print(&format!("growth: {title}"));
}

pub async fn changes(options: &Options) -> Result<()> {
    let (unit, mut sizes) = (options.growth_unit, Vec::new());
    let mut subject = Subject::start(unit / 10, options).await?;
    for size in [unit, 10 * unit, 100 * unit] {
        let measured = subject.sample + subject.sample / 10;
        subject.update(size - subject.written.rows - measured, BATCH_ROWS).await?;
        sizes.push((size, subject.measure().await?));
    }
    print(&format!("retained changes of {} rows", subject.keys), sizes);
    subject.check().await
}

pub async fn hosted_rows(options: &Options) -> Result<()> {
    let (mut subject, mut sizes) = (Subject::start(0, options).await?, Vec::new());
    for size in [options.growth_unit, 10 * options.growth_unit] {
        subject.grow_to(size).await?;
        sizes.push((size, subject.measure().await?));
    }
    print("hosted rows", sizes);
    subject.check().await
}

pub async fn instances(options: &Options) -> Result<()> {
    let mut subject = Subject::start(options.growth_unit / 10, options).await?;
    let alone = subject.measure().await?;
    subject.add_tables((1..options.crowd).map(|n| format!("{TABLE}_{n}"))).await?;
    print("capture instances", vec![(1, alone), (options.crowd, subject.measure().await?)]);
    subject.check().await
}

/// Each consumer has a connection, and waits for a change of a table that nobody writes. At the end
/// one comes, which they must all get.
pub async fn idle_consumers(options: &Options) -> Result<()> {
    let mut subject = Subject::start(options.growth_unit / 10, options).await?;
    subject.add_tables(["quiet".into()].into_iter()).await?;
    let (alone, mut waiting) = (subject.rates().await?, JoinSet::new());
    for name in (0..options.crowd).map(|n| format!("idle{n}")) {
        let client = subject.cluster.client();
        client.create_consumer(&name, ["dbo_quiet"], Start::oldest()).await?;
        let mut consumer = client.acquire_consumer(&name).await?;
        waiting.spawn(async move {
            while consumer
                .pull(Pull::new().wait(Duration::from_secs(300)))
                .await?
                .changes
                .is_empty()
            {}
            anyhow::Ok(())
        });
    }
    sleep(Duration::from_millis(options.crowd)).await;
    print("idle consumers", vec![(0, alone), (options.crowd, subject.rates().await?)]);
    subject.client().write(Transaction::new().insert("quiet", [rows::order(0, 0)])).await?;
    let woken = timeout(Duration::from_secs(20), waiting.join_all()).await;
    woken.context("a consumer was not woken")?.into_iter().collect::<Result<()>>()?;
    subject.check().await
}
