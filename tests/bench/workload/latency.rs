//! The time to commit one row, for a lone client that writes one after another.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Workload, cpu::CpuMeter};
use crate::{
    digest::Digest,
    load,
    options::Options,
    report::Figure,
    system::{Session, System},
};

pub struct Latency;

impl Workload for Latency {
    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>> {
        let leader = system.leadership().await?.leader;
        let session = system.connect(leader).await?;

        let cpu = CpuMeter::start(&system, leader)?;
        // On the thread that drives the connection, so that no hand-off is in the times.
        let writer = tokio::spawn(write(session.clone(), options.latency_rows));
        let (times, written) = writer.await??;
        let mut figures = percentiles(times);
        figures.extend(cpu.stop()?);

        session.read_back().await?.check("the rows", written)?;
        Ok(figures)
    }
}

pub fn percentiles(mut times: Vec<Duration>) -> Vec<Figure> {
    times.sort();
    let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    vec![Figure::millis("p50", percentile(50)), Figure::millis("p99", percentile(99))]
}

async fn write<C: Session>(session: C, rows: u64) -> Result<(Vec<Duration>, Digest)> {
    let (mut times, mut written) = (Vec::new(), Digest::default());
    for batch in load::inserts::<C>(rows, 1) {
        let start = Instant::now();
        session.write(&batch.request).await?;
        times.push(start.elapsed());
        written += batch.digest;
    }
    Ok((times, written))
}
