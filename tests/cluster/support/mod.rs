//! What the tests share. Most use the table `t (id, v)`, and compare rows and changes as text.

mod http;
mod java;
mod kcat;
mod load;
mod replica;
mod text;

use std::{fs, path::Path};

pub use self::http::Http;
use futures_util::TryStreamExt;
pub use java::Java;
pub use kcat::{Kcat, Record};
pub use load::Ledger;
pub use replica::Replica;
pub use sillage_client::{
    Client, Error, Lsn, Pull, Read, Reason, Result, Scan, SnapshotRead, Transaction,
    new_request_id, row,
    v1::{operation::Kind, *},
};
pub use sillage_harness::{Brand, Mysql, MysqlSession, Postgres, Release};
pub use sillage_harness::{Cluster, eventually, until, within};
pub use text::{describe, describe_pages, line};

pub const BINARY: &str = env!("CARGO_BIN_EXE_sillage-tested");
pub const MIB: usize = 1 << 20;
/// No names, no rows or no changes.
pub const NONE: [&str; 0] = [];

/// A running cluster with the captured table `t`, and a client of all its nodes.
pub async fn start(nodes: usize) -> (Cluster, Client) {
    let cluster = Cluster::start(BINARY, nodes).await;
    let client = cluster.client();
    commit(&client, captured_table("t")).await;
    (cluster, client)
}

pub fn tx() -> Transaction {
    Transaction::new()
}

pub fn int(name: &str) -> Column {
    Column::new(name, TypeKind::Int64)
}

pub fn text(name: &str) -> Column {
    Column::new(name, TypeKind::Text)
}

pub fn names<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(String::from).into()
}

/// Creates a table `(id, v)` and the instance `dbo_<name>`.
pub fn captured_table(name: &str) -> Transaction {
    let create = tx().create_table(name, [int("id"), text("v")], ["id"]);
    create.enable_database_capture().enable_capture(name)
}

/// Inserts one row into `t`.
pub fn insert(id: i64, v: &str) -> Transaction {
    tx().insert("t", [row![id, v]])
}

/// Sets `v` in one row of `t`.
pub fn set(id: i64, v: &str) -> Transaction {
    tx().update("t", ["v"], [(row![id], row![v])])
}

/// Deletes one row of `t`.
pub fn delete(id: i64) -> Transaction {
    tx().delete("t", [row![id]])
}

/// Text that compression hardly shrinks.
pub fn noise(seed: i64, bytes: usize) -> String {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed as u64).fill(&mut noise);
    noise.iter_mut().for_each(|byte| *byte = b'0' + *byte % 64);
    String::from_utf8(noise).unwrap()
}

/// Runs a transaction that must commit.
pub async fn commit(client: &Client, transaction: Transaction) -> Lsn {
    client.write(transaction).await.unwrap().lsn
}

/// The error of a call that must have failed for `reason`.
#[track_caller]
pub fn refused<T>(result: Result<T>, reason: Reason) -> Error {
    let Err(error) = result else { panic!("the call succeeded, and should be {reason:?}") };
    assert_eq!(error.reason, reason, "{error}");
    error
}

/// A read of the changes of `t`.
pub fn read(from: Start) -> Read {
    Read::new(["dbo_t"], from)
}

/// All pages of a read.
pub async fn pages(client: &Client, read: Read) -> Vec<Page> {
    client.read_pages(read).try_collect().await.unwrap()
}

/// All changes of a read.
pub async fn raw_changes(client: &Client, read: Read) -> Vec<Change> {
    pages(client, read).await.into_iter().flat_map(|page| page.changes).collect()
}

/// All changes of a read, as text.
pub async fn changes(client: &Client, read: Read) -> Vec<String> {
    describe_pages(&pages(client, read).await)
}

/// All changes that an instance keeps, as text.
pub async fn history(client: &Client, instance: &str) -> Vec<String> {
    changes(client, Read::new([instance], Start::oldest())).await
}

/// The rows of a scan, as text.
pub async fn scanned(client: &Client, scan: Scan) -> Vec<String> {
    let pages: Vec<_> = client.scan(scan).try_collect().await.unwrap();
    let rows = pages.iter().flat_map(|page| &page.rows);
    rows.map(|stored| line(stored.row.as_ref().unwrap())).collect()
}

/// All rows of a table, as text.
pub async fn rows(client: &Client, table: &str) -> Vec<String> {
    scanned(client, Scan::new(table)).await
}

/// The rows of a read of a snapshot.
pub async fn snapshot_rows(client: &Client, read: SnapshotRead) -> Result<Vec<Row>> {
    let pages: Vec<_> = client.read_snapshot(read).try_collect().await?;
    Ok(pages.into_iter().flat_map(|page| page.rows).collect())
}

/// The size of the files in a folder and below it. A file that goes meanwhile counts for nothing.
pub fn bytes_under(folder: &Path) -> usize {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_under(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len() as usize),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

pub fn seconds(seconds: i64) -> Option<sillage_proto::Duration> {
    Some(sillage_proto::Duration { seconds, nanos: 0 })
}

/// Adds a node that joins by the first one, and does not start it.
pub fn add_joiner(cluster: &mut Cluster) -> usize {
    let (joiner, endpoint) = (cluster.add(), cluster[0].endpoint());
    cluster[joiner].flag("--join", endpoint);
    joiner
}

/// Waits until each node, all of which must be running, knows of this many voters.
pub async fn until_voters(cluster: &Cluster, voters: usize) {
    for client in cluster.nodes.iter().map(|node| node.client()) {
        until("learners to vote", async || {
            let members = client.status().await.unwrap().nodes;
            members.iter().filter(|member| member.seat() == Seat::Voter).count() == voters
        })
        .await;
    }
}

/// Has the members compare all their data.
pub async fn assert_replicas_equal(client: &Client) {
    let comparison = client.compare_replicas().await.unwrap();
    assert_eq!(comparison.verdict(), Verdict::Equal, "{:?}", comparison.problems);
}
