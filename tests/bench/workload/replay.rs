//! The rate at which one new subscriber gets a backlog from the leader. The clock runs from before
//! it subscribes until it has decoded and hashed the last change. Sillage's client first reads
//! the values in place, and then again with a copy of each.

use std::time::Instant;

use anyhow::Result;

use super::{Workload, cpu::CpuMeter, subscribers::take};
use crate::{
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    report::Figure,
    system::{Session, System},
};

pub struct Replay;

impl Workload for Replay {
    fn suits_jetstream(&self) -> bool {
        true
    }

    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>> {
        let leader = system.leadership().await?.leader;
        let clients = Clients::connect(&system, leader, options).await?;
        let written = clients.write(load::inserts(options.replay_rows, BATCH_ROWS)).await?;
        system.catch_up().await?;

        let (cpu, start) = (CpuMeter::start(&system, leader)?, Instant::now());
        let mut feed = clients.first().follow().await?;
        let read = take(&mut feed, written.rows).await?;
        let mut figures = vec![Figure::rate("changes", read.rows, start.elapsed())];
        let cpu = cpu.stop()?;
        read.check("the changes", written)?;
        drop(feed);

        let start = Instant::now();
        let read = take(&mut clients.first().follow_copying().await?, written.rows).await?;
        figures.push(Figure::rate("copied changes", read.rows, start.elapsed()));
        figures.extend(cpu);
        read.check("the copied changes", written).map(|()| figures)
    }
}
