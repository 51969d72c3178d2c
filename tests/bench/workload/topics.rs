//! A topic read by librdkafka, beside the same changes read over gRPC from the node that serves the topic.

use std::time::Instant;

use anyhow::{Result, ensure};
use sillage_client::Client;
use sillage_harness::Cluster;

use super::{latency::percentiles, subscribers::take};
use crate::{
    digest::Digest,
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    process::cpu_seconds,
    report::Figure,
    system::{
        Batch, NODES, Session,
        kcat::{self, Kcat},
        sillage::{TABLE, setup},
    },
};

const TOPIC: &str = "main.dbo.orders";

/// Gives a client of the leader, and one of the node that serves the topic.
async fn start(partitions: u32, is_on_leader: bool) -> Result<(Cluster, Client, Client)> {
    let cluster = Cluster::start_with_kafka(env!("CARGO_BIN_EXE_sillage-tested"), NODES).await;
    cluster.client().write(setup()).await?;
    let add =
        cluster.cli(["topic", "add", "--table", TABLE, "--partitions", &partitions.to_string()]);
    add.run().await.success();
    let server = cluster.kafka_server_of(TOPIC).await;
    let leader = if is_on_leader { server } else { (server + 1) % NODES };
    cluster.cli(["member", "transfer", &cluster[leader].name]).run().await.success();
    let (writer, reader) = (cluster.client_from(leader), cluster.client_from(server));
    Ok((cluster, writer, reader))
}

/// The rate of a backlog, and the CPU time of all nodes, for librdkafka and then for gRPC.
pub async fn replay(partitions: u32, options: &Options) -> Result<[Vec<Figure>; 2]> {
    let ((cluster, client, reader), rows) =
        (start(partitions, true).await?, 100 * options.backlog_transactions);
    let written =
        Clients::sharing(client.clone(), options).write(load::inserts(rows, BATCH_ROWS)).await?;
    for node in &cluster.nodes {
        node.client().bounds([""; 0]).await?;
    }
    let cpu = || cluster.nodes.iter().map(|node| cpu_seconds(node.pid())).sum::<Result<f64>>();
    let figures = |(start, before): (Instant, f64)| {
        // A tick is the least that can be measured.
        let (time, used) = (start.elapsed(), (cpu()? - before).max(0.01));
        anyhow::Ok(vec![
            Figure::rate("changes", rows, time),
            Figure::size("CPU ms of the nodes", 1000.0 * used),
        ])
    };

    let began = (Instant::now(), cpu()?);
    let sum = Kcat::start(&cluster, TOPIC, "%k", rows)?.sum_of_keys(rows).await?;
    let of_kafka = figures(began)?;
    let began = (Instant::now(), cpu()?);
    take(&mut reader.follow().await?, rows).await?.check("the changes", written)?;
    let of_grpc = figures(began)?;

    let values = kcat::tally(&cluster, TOPIC, rows).await?;
    ensure!(sum == (0..rows).sum::<u64>() && values == ([rows, 0, 0], sum), "other records came");
    Ok([of_kafka, of_grpc])
}

/// From sending a write of one row until a lone reader has it, for librdkafka and then for gRPC.
pub async fn latency(is_on_leader: bool, options: &Options) -> Result<[Vec<Figure>; 2]> {
    let ((cluster, client, reader), rows) = (start(1, is_on_leader).await?, options.latency_rows);
    let mut batches = load::inserts::<Client>(2 * rows, 1);
    let mut kcat = Kcat::start_live(&cluster, TOPIC, "%k", rows)?;
    let mut keys = 0..;
    let of_kafka = time(&client, batches.by_ref().take(rows as usize), async |_| {
        ensure!(Some(kcat.sum_of_keys(1).await?) == keys.next(), "another record came");
        Ok(())
    });
    let (of_kafka, mut feed) = (of_kafka.await?, reader.follow().await?);
    take(&mut feed, rows).await?;
    let of_grpc = time(&client, batches, async |written| {
        take(&mut feed, 1).await?.check("a change", written)
    });
    Ok([of_kafka, of_grpc.await?])
}

async fn time(
    client: &Client,
    batches: impl Iterator<Item = Batch<Client>>,
    mut arrival: impl AsyncFnMut(Digest) -> Result<()>,
) -> Result<Vec<Figure>> {
    let mut times = Vec::new();
    for Batch { request, digest } in batches {
        let start = Instant::now();
        let arrived = async { arrival(digest).await.map(|()| start.elapsed()) };
        times.push(tokio::try_join!(Session::write(client, &request), arrived)?.1);
    }
    Ok(percentiles(times))
}
