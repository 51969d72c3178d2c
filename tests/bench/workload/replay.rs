//! The rate at which one new subscriber gets a backlog from the leader. The clock runs from before
//! it subscribes until it has decoded and hashed the last change.

use std::time::Instant;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::{Workload, cpu::CpuMeter};
use crate::{
    digest::Digest,
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    report::Figure,
    system::{Feed, PATIENCE, Session, System},
};

pub struct Replay;

impl Workload for Replay {
    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>> {
        let leader = system.leadership().await?.leader;
        let clients = Clients::connect(&system, leader, options).await?;
        let written = clients.write(load::inserts(options.replay_rows, BATCH_ROWS)).await?;
        system.catch_up().await?;

        let (cpu, start) = (CpuMeter::start(&system, leader)?, Instant::now());
        let mut feed = clients.first().follow().await?;
        let (mut read, mut progress) = (Digest::default(), start);
        while read.rows < written.rows {
            let next = timeout(PATIENCE.saturating_sub(progress.elapsed()), feed.next()).await;
            let changes = next.with_context(|| format!("only {} changes came", read.rows))??;
            if changes.rows > 0 {
                progress = Instant::now();
            }
            read += changes;
        }
        let mut figures = vec![Figure::rate("changes", read.rows, start.elapsed())];
        figures.extend(cpu.stop()?);

        read.check("the changes", written)?;
        Ok(figures)
    }
}
