//! Live subscribers, each on a connection of its own to the leader: how soon one gets a change, and
//! how many changes a crowd gets.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::{task::JoinSet, time::timeout};

use super::{Workload, cpu::CpuMeter, latency::percentiles};
use crate::{
    digest::Digest,
    load::{self, Clients},
    options::Options,
    report::Figure,
    system::{Feed, PATIENCE, Session, System},
};

/// From sending a lone write until a subscriber has decoded it.
pub struct Delivery;

/// The clock runs from the first write until every subscriber has the last.
pub struct Subscribers;

/// Reads until `rows` changes have come.
pub async fn take(feed: &mut impl Feed, rows: u64) -> Result<Digest> {
    let (mut read, mut progress) = (Digest::default(), Instant::now());
    while read.rows < rows {
        let next = timeout(PATIENCE.saturating_sub(progress.elapsed()), feed.next()).await;
        let changes = next.with_context(|| format!("only {} changes came", read.rows))??;
        if changes.rows > 0 {
            progress = Instant::now();
        }
        read += changes;
    }
    Ok(read)
}

impl Workload for Delivery {
    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>> {
        let leader = system.leadership().await?.leader;
        let feed = system.connect(leader).await?.follow().await?;
        let times =
            tokio::spawn(deliver(system.connect(leader).await?, feed, options.latency_rows));
        Ok(percentiles(times.await??))
    }
}

async fn deliver<C: Session>(session: C, mut feed: C::Feed, rows: u64) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for batch in load::inserts::<C>(rows, 1) {
        let start = Instant::now();
        let arrival = async { Ok((take(&mut feed, 1).await?, start.elapsed())) };
        let ((), (read, time)) = tokio::try_join!(session.write(&batch.request), arrival)?;
        read.check("a change", batch.digest)?;
        times.push(time);
    }
    Ok(times)
}

impl Workload for Subscribers {
    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>> {
        let (leader, rows) = (system.leadership().await?.leader, options.subscriber_rows);
        let (batches, mut readers) = (Vec::from_iter(load::inserts(rows, 1)), JoinSet::new());
        for _ in 0..options.subscribers {
            let mut feed = system.connect(leader).await?.follow().await?;
            readers.spawn(async move { take(&mut feed, rows).await });
        }
        let clients = Clients::connect(&system, leader, options).await?;

        let (cpu, start) = (CpuMeter::start(&system, leader)?, Instant::now());
        let written = clients.write(batches.into_iter()).await?;
        for read in readers.join_all().await {
            read?.check("a subscriber's changes", written)?;
        }
        let mut figures =
            vec![Figure::rate("delivered", rows * options.subscribers, start.elapsed())];
        figures.extend(cpu.stop()?);
        Ok(figures)
    }
}
