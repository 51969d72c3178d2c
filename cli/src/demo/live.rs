//! `sillage demo --keep`: keeps the cluster running with live traffic. One consumer keeps up,
//! another reads now and then, and a sync keeps a SQLite file in step.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use sillage_client::{
    Client, Pull, Reason,
    v1::{Connection, Job, ReadMode, SyncSettings, job::Kind},
};
use tokio::time::{Instant, sleep};

use super::{Demo, cluster::Cluster, shop::Clerk};

const CONTEXTS: [&str; 3] = ["web shop", "mobile app", "back office"];
const WAREHOUSE_PAUSE: Duration = Duration::from_secs(45);

pub async fn run(cluster: &mut Cluster, Demo { client, clerks, .. }: Demo) -> Result<()> {
    cluster.start()?;
    let url = format!("sqlite://{}", cluster.folder().join("reports.db").display());
    let sync = Job {
        database: client.database().into(),
        name: "reports".into(),
        connection: Some(Connection { url, password: None }),
        kind: Some(Kind::Sync(SyncSettings { all: true, ..SyncSettings::default() })),
    };
    let problems = client.add_job(sync).await?.problems;
    ensure!(problems.is_empty(), "the sync to SQLite was refused: {problems:?}");
    let endpoints = Vec::from_iter(cluster.nodes.iter().map(|node| &*node.address));
    writeln!(
        io::stdout(),
        "\n6. All three nodes run again, and the clerks go on. Ctrl-C ends it.\n   \
         Console:   http://{}/\n   Commands:  export SILLAGE_ENDPOINTS={}; sillage status",
        endpoints[0],
        endpoints.join(",")
    )?;
    tokio::try_join!(
        trade(&client, clerks),
        consume(&client, "audit", ReadMode::All, Duration::from_millis(250)),
        consume(&client, "warehouse", ReadMode::Net, WAREHOUSE_PAUSE),
    )
    .map(drop)
}

/// Writes orders at a rate that rises and falls, so that the console's charts have something to
/// show.
async fn trade(client: &Client, mut clerks: Vec<Clerk>) -> Result<()> {
    let started = Instant::now();
    loop {
        for (clerk, context) in clerks.iter_mut().zip(CONTEXTS) {
            // Errors are expected: the user may have changed the same rows, or be stopping nodes.
            let _ = client.write(clerk.next().0.context(context)).await;
            clerk.forget_rows();
            let per_second = 12.0 + 8.0 * (started.elapsed().as_secs_f64() / 20.0).sin();
            sleep(Duration::from_secs_f64(1.0 / per_second)).await;
        }
    }
}

async fn consume(client: &Client, name: &str, mode: ReadMode, pause: Duration) -> Result<()> {
    let read = async || -> sillage_client::Result<()> {
        let mut held = client.acquire_consumer(name).await?;
        loop {
            let page = held.pull(Pull::new().mode(mode)).await?;
            held.commit(&page.position).await?;
            if !page.more {
                sleep(pause).await;
            }
        }
    };
    // A seek from the console fences this holder, which then acquires the consumer again.
    while !read().await.is_err_and(|error| error.reason == Reason::UnknownConsumer) {
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
