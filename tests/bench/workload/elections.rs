//! Needless elections: how far the Raft term moves while all clients write as fast as they can, and
//! no node fails.

use std::time::Instant;

use anyhow::Result;

use super::{Workload, cpu::CpuMeter};
use crate::{
    load::{self, BATCH_ROWS, Clients},
    options::Options,
    report::Figure,
    system::{Session, System},
};

pub struct Elections;

impl Workload for Elections {
    async fn run(&self, system: impl System, options: &Options) -> Result<Vec<Figure>> {
        let before = system.leadership().await?;
        let clients = Clients::connect(&system, before.leader, options).await?;

        let (cpu, start) = (CpuMeter::start(&system, before.leader)?, Instant::now());
        let end = start + options.load_for;
        let batches = load::inserts(u64::MAX, BATCH_ROWS).take_while(move |_| Instant::now() < end);
        let written = clients.write(batches).await?;
        system.catch_up().await?;
        let rate = Figure::rate("rows", written.rows, start.elapsed());
        let terms = system.leadership().await?.term - before.term;
        let mut figures = vec![Figure::detail("elections", terms as f64, 0), rate];
        figures.extend(cpu.stop()?);

        clients.first().read_back().await?.check("the rows", written)?;
        Ok(figures)
    }
}
