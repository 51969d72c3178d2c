//! The rate of writes. The transactions are made before the clock starts, and it stops when the
//! last is acknowledged and Sillage's log reader has caught up on every node.

use std::time::Instant;

use anyhow::Result;

use super::{Workload, cpu::CpuMeter};
use crate::{
    load::{self, Clients},
    options::Options,
    report::Figure,
    system::{Session, System},
};

pub struct Writes {
    pub rows: u64,
    pub rows_per_transaction: u64,
    pub connections: usize,
}

impl Workload for Writes {
    fn suits_jetstream(&self) -> bool {
        self.rows_per_transaction == 1
    }

    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>> {
        let batches = Vec::from_iter(load::inserts(self.rows, self.rows_per_transaction));
        let leader = system.leadership().await?.leader;
        let clients = Clients::connect_through(self.connections, &system, leader, options).await?;

        let (cpu, start) = (CpuMeter::start(&system, leader)?, Instant::now());
        let written = clients.write(batches.into_iter()).await?;
        system.catch_up().await?;
        let mut figures = vec![Figure::rate("rows", written.rows, start.elapsed())];
        figures.extend(cpu.stop()?);

        clients.first().read_back().await?.check("the rows", written)?;
        Ok(figures)
    }
}
