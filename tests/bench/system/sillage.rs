//! Sillage: three nodes with their default settings and one captured table, driven by the public
//! client with its request ids, retries and failover.

use anyhow::{Context, Result};
use futures_util::{StreamExt, future::try_join_all, stream::BoxStream};
use sillage_client::{
    Client, PageBytes, Read, Scan, Streaming, Transaction, ValueRef,
    v1::{Page, Row, Start},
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
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_sillage-tested"), NODES).await;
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
    type Feed = Digests;

    fn prepare(rows: Vec<Row>) -> Batch<Client> {
        Batch { digest: digest_of(&rows), request: Transaction::new().insert(TABLE, rows) }
    }

    async fn write(&self, request: &Transaction) -> Result<()> {
        Client::write(self, request).await?;
        Ok(())
    }

    async fn follow(&self) -> Result<Digests> {
        follow(self, INSTANCE).await
    }

    async fn follow_copying(&self) -> Result<Digests> {
        let pages = self.subscribe(Read::new([INSTANCE], Start::oldest())).await?;
        Ok(pages.map(|page| Ok(after_images(&page?))).boxed())
    }

    /// From the change table, which is the end of a write's way.
    async fn read_back(&self) -> Result<Digest> {
        read_images(self, Read::new([INSTANCE], Start::oldest())).await
    }
}

/// The digest of each page of a subscription.
pub type Digests = BoxStream<'static, sillage_client::Result<Digest>>;

/// Subscribes to all of `instance`, and reads its pages in place.
pub async fn follow(client: &Client, instance: &str) -> Result<Digests> {
    subscribe(client, Read::new([instance], Start::oldest())).await
}

pub async fn subscribe(client: &Client, read: Read) -> Result<Digests> {
    let pages = client.subscribe_in_place(read).await?;
    Ok(pages.map(|page| after_images_in_place(&page?)).boxed())
}

impl Feed for Digests {
    async fn next(&mut self) -> Result<Digest> {
        Ok(StreamExt::next(self).await.context("the subscription ended")??)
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

fn after_images_in_place(page: &PageBytes) -> sillage_client::Result<Digest> {
    let hash = |row: sillage_client::RowRef<'_>| {
        row.values().try_fold(0, |seed, value| Ok(hash_value(seed, value?)))
    };
    page.changes().map(|change| change?.after.map_or(Ok(0), hash)).collect()
}

fn hash(row: &Row) -> u64 {
    row.values.iter().map(ValueRef::from).fold(0, hash_value)
}

fn hash_value(seed: u64, value: ValueRef<'_>) -> u64 {
    match value {
        ValueRef::Null => xxh3_64_with_seed(&[], seed),
        ValueRef::Bool(value) => xxh3_64_with_seed(&[u8::from(value)], seed),
        ValueRef::Integer(value) => xxh3_64_with_seed(&value.to_le_bytes(), seed),
        ValueRef::Double(value) => xxh3_64_with_seed(&value.to_le_bytes(), seed),
        ValueRef::Text(value) => xxh3_64_with_seed(value.as_bytes(), seed),
        ValueRef::Bytes(value) => xxh3_64_with_seed(value, seed),
    }
}
