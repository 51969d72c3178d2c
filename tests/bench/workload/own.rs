//! Sillage beside itself: what capture costs a writer, and what net changes cost beside a replay.

use std::time::Instant;

use anyhow::Result;
use sillage_client::{
    Client, Read, Transaction,
    v1::{ReadMode, Start},
};

use sillage_harness::Cluster;

use crate::{
    digest::Digest,
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    report::Figure,
    rows,
    system::{
        Sillage, System,
        sillage::{INSTANCE, digest_of, read_images, read_table, setup, upsert},
    },
};

/// The rates of single rows and of batches, each on a fresh cluster.
pub async fn writes(has_capture: bool, options: &Options) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    let sizes =
        [("single rows", options.single_rows, 1), ("batched rows", options.batch_rows, BATCH_ROWS)];
    for (unit, rows, length) in sizes {
        let system = Sillage::start(options).await?;
        let clients = Clients::connect(&system, system.leadership().await?.leader, options).await?;
        if !has_capture {
            clients.first().write(Transaction::new().disable_capture(INSTANCE)).await?;
        }
        let (batches, start) = (Vec::from_iter(load::inserts(rows, length)), Instant::now());
        let written = clients.write(batches.into_iter()).await?;
        system.catch_up().await?;
        figures.push(Figure::rate(unit, rows, start.elapsed()));
        read_table(clients.first()).await?.check("the table", written)?;
    }
    Ok(figures)
}

/// Writes `changes` in passes that each write all `keys` anew, so that the changes of one key lie far
/// apart and no small window can fold them. Gives the digest of all, and of each key's last.
pub async fn write_passes(
    clients: &Clients<Client>,
    changes: u64,
    keys: u64,
) -> Result<[Digest; 2]> {
    let (keys, mut all) = (keys.min(changes), Digest::default());
    for pass in 0..changes.div_ceil(keys) {
        let runs = load::runs(keys.min(changes - pass * keys), BATCH_ROWS);
        all += clients.write(runs.map(move |keys| upsert(rows::orders(keys, pass)))).await?;
    }
    let mut last = Digest::default();
    (0..keys).for_each(|key| last += digest_of([&rows::order(key, (changes - 1 - key) / keys)]));
    Ok([all, last])
}

/// The time to read one range as net changes, and as all changes. A read takes one node.
pub async fn net_and_replay(options: &Options) -> Result<[Vec<Figure>; 2]> {
    let cluster = Cluster::start(env!("CARGO_BIN_EXE_sillage-tested"), 1).await;
    let clients = Clients::sharing(cluster.client(), options);
    clients.first().write(setup()).await?;
    let [all, last] = write_passes(&clients, options.fold_changes, options.fold_keys).await?;
    clients.first().bounds([INSTANCE]).await?;
    let time = async |mode, expected| {
        let (read, start) = (Read::new([INSTANCE], Start::oldest()).mode(mode), Instant::now());
        read_images(clients.first(), read).await?.check("the range", expected)?;
        anyhow::Ok(vec![Figure::millis("the range", start.elapsed())])
    };
    Ok([time(ReadMode::Net, last).await?, time(ReadMode::All, all).await?])
}
