//! The Kafka port. A test that does not say otherwise reads the topic of `t (id, v)`.

mod clients;
mod gaps;
mod groups;
mod offsets;
mod security;
mod tables;
mod wire;

use std::collections::BTreeMap;

use crate::support::*;

const TOPIC: &str = "main.dbo.t";

/// A cluster with the table, and no topic yet.
async fn start(nodes: usize) -> (Cluster, Client, Kcat) {
    let cluster = Cluster::start_with_kafka(BINARY, nodes).await;
    let (client, kcat) = (cluster.client(), Kcat::of(&cluster));
    commit(&client, captured_table("t")).await;
    (cluster, client, kcat)
}

/// Runs a command that must succeed, whose words have no spaces.
async fn run(cluster: &Cluster, words: &str) -> String {
    cluster.cli(words.split(' ')).run().await.success().into()
}

async fn sql(cluster: &Cluster, text: &str) {
    cluster.cli(["sql", "-c", text]).run().await.success();
}

fn described(records: &[Record]) -> Vec<String> {
    records.iter().map(Record::describe).collect()
}

/// The rows that the records leave. Each record must fit the row as the ones before have left it.
fn fold(records: &[Record]) -> Vec<String> {
    let mut table = BTreeMap::new();
    for value in records.iter().map(Record::value).filter(|value| !value.is_null()) {
        let (before, after) = (&value["before"], &value["after"]);
        let id = after["id"].as_i64().or(before["id"].as_i64()).unwrap();
        assert_eq!(table.remove(&id).unwrap_or_default(), *before, "{value}");
        table.extend((!after.is_null()).then(|| (id, after.clone())));
    }
    table.iter().map(|(id, row)| format!("{id},{}", row["v"].as_str().unwrap())).collect()
}

/// A transaction that sets or deletes a few of 200 keys. Each value has `bytes`.
fn some_changes(random: &mut fastrand::Rng, bytes: usize) -> Transaction {
    (0..random.usize(1..12)).fold(tx(), |all, _| {
        let id = random.i64(0..200);
        let all = all.upsert("t", [row![id, noise(random.i64(..), bytes)]]);
        if random.u8(..4) == 0 { all.delete("t", [row![id]]) } else { all }
    })
}
