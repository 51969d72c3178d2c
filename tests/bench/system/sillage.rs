//! Sillage: three nodes with their default settings and one captured table, driven by the public
//! client with its request ids, retries and failover.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use sillage_client::{
    Client, Read, Scan, Streaming, Transaction,
    v1::{Page, Row, Start, value::Kind},
};
use sillage_harness::Cluster;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Batch, Feed, Leadership, NODES, Session, Stop, System};
use crate::{digest::Digest, options::Options, rows};

pub const TABLE: &str = "orders";
pub const INSTANCE: &str = "dbo_orders";

pub struct Sillage {
    pub cluster: Cluster,
    /// A client of each node alone, apart from the connections under load.
    probes: Vec<Client>,
}

impl System for Sillage {
    const NAME: &str = "Sillage";
    type Session = Client;

    async fn start(_: &Options) -> Result<Sillage> {
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_sillage"), NODES).await;
        cluster.client().write(setup()).await?;
        let probes = cluster.nodes.iter().map(|node| node.client()).collect();
        let sillage = Sillage { cluster, probes };
        sillage.catch_up().await?;
        Ok(sillage)
    }

    fn pid(&self, node: usize) -> u32 {
        self.cluster[node].pid()
    }

    async fn stop(&mut self, node: usize, how: Stop) -> Result<()> {
        match how {
            Stop::Kill => self.cluster[node].kill(),
            Stop::Terminate => self.cluster[node].stop().await,
        }
        Ok(())
    }

    async fn view(&self, node: usize) -> Result<Leadership> {
        let status = self.probes[node].status().await?;
        let mut names = self.cluster.nodes.iter().map(|node| &node.name);
        let leader = names.position(|name| status.leader.as_ref() == Some(name));
        Ok(Leadership { leader: leader.context("a node has no leader")?, term: status.term })
    }

    async fn connect(&self, node: usize) -> Result<Client> {
        let client = self.cluster.client_from(node);
        client.status().await?;
        Ok(client)
    }

    /// A node gives its bounds only once it has captured all that was committed.
    async fn catch_up(&self) -> Result<()> {
        try_join_all(self.probes.iter().map(|probe| probe.bounds([""; 0]))).await?;
        Ok(())
    }
}

impl Session for Client {
    type Request = Transaction;
    type Feed = Streaming<Page>;

    fn prepare(rows: Vec<Row>) -> Batch<Client> {
        Batch { digest: digest_of(&rows), request: Transaction::new().insert(TABLE, rows) }
    }

    async fn write(&self, request: &Transaction) -> Result<()> {
        Client::write(self, request).await?;
        Ok(())
    }

    async fn follow(&self) -> Result<Streaming<Page>> {
        Ok(self.subscribe(Read::new([INSTANCE], Start::oldest())).await?)
    }

    /// From the change table, which is the end of a write's way.
    async fn read_back(&self) -> Result<Digest> {
        read_images(self, Read::new([INSTANCE], Start::oldest())).await
    }
}

impl Feed for Streaming<Page> {
    async fn next(&mut self) -> Result<Digest> {
        Ok(after_images(&self.try_next().await?.context("the subscription ended")?))
    }
}

/// The transaction that makes the table, and captures it.
pub fn setup() -> Transaction {
    let table = Transaction::new().create_table(TABLE, rows::columns(), [rows::KEY]);
    table.enable_database_capture().enable_capture(TABLE)
}

/// The transaction that adds `rows`, or replaces those whose key exists.
pub fn upsert(rows: Vec<Row>) -> Batch<Client> {
    Batch { digest: digest_of(&rows), request: Transaction::new().upsert(TABLE, rows) }
}

/// The after images of all the pages of `read`.
pub async fn read_images(client: &Client, read: Read) -> Result<Digest> {
    let (mut pages, mut digest) = (client.read_pages(read), Digest::default());
    while let Some(page) = pages.try_next().await? {
        digest += after_images(&page);
    }
    Ok(digest)
}

pub async fn read_table(client: &Client) -> Result<Digest> {
    let (mut pages, mut table) = (client.scan(Scan::new(TABLE)), Digest::default());
    while let Some(page) = pages.try_next().await? {
        table += digest_of(page.rows.iter().filter_map(|stored| stored.row.as_ref()));
    }
    Ok(table)
}

pub fn digest_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Digest {
    rows.into_iter().map(hash).collect()
}

/// A change with no after image still counts, and so fails the check.
fn after_images(page: &Page) -> Digest {
    page.changes.iter().map(|change| change.after.as_ref().map_or(0, hash)).collect()
}

fn hash(row: &Row) -> u64 {
    row.values.iter().fold(0, |seed, value| match &value.kind {
        None => xxh3_64_with_seed(&[], seed),
        Some(Kind::BoolValue(value)) => xxh3_64_with_seed(&[u8::from(*value)], seed),
        Some(Kind::IntegerValue(value)) => xxh3_64_with_seed(&value.to_le_bytes(), seed),
        Some(Kind::DoubleValue(value)) => xxh3_64_with_seed(&value.to_le_bytes(), seed),
        Some(Kind::TextValue(value)) => xxh3_64_with_seed(value.as_bytes(), seed),
        Some(Kind::BytesValue(value)) => xxh3_64_with_seed(value, seed),
    })
}
