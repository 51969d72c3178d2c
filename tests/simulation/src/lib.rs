//! A deterministic simulation of a Sillage cluster.
//!
//! It runs the production replica, machine and log reader on disks in memory, under faults that a
//! seed chooses, and compares all that clients see with a simple model. `docs/simulation.md` lists
//! the faults and the checkers.

#![deny(missing_docs)]

mod check;
mod cluster;
mod faults;
mod model;
mod operator;
mod paths;
mod raft_snapshots;
mod sim;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeMap;

use check::Verdict;
pub use check::{Checker, Violation};
use cluster::Cluster;
pub use paths::Path;
use sillage_log::time::Micros;
use sim::{SECOND, Sim};
use workload::{Crowd, Side};

const STORM: Micros = 15 * SECOND;
/// How long work may take once faults stop. An abandoned stream keeps its locks for 30 seconds.
const DEADLINE: Micros = 60 * SECOND;

/// How a run went.
#[derive(Debug, PartialEq)]
pub struct Report {
    /// The first objection of a checker, which ended the run.
    pub violation: Option<Violation>,
    /// A hash of every event, log entry and page.
    pub digest: u64,
    /// How often each rare path was reached.
    pub reached: BTreeMap<Path, u64>,
    /// The faults, starts and elections, with their times.
    pub story: Vec<String>,
}

/// Runs one seed.
pub fn run(seed: u64) -> Report {
    let founders = [3, 1, 3, 5][seed as usize % 4];
    Sim::run(Cluster::new(seed, founders), async move |sim| {
        let crowd = Crowd::default();
        sim.spawn(raft_snapshots::carry);
        workload::start(&sim, &crowd, seed / 4 % 2 == 1).await?;
        sim.with(|cluster| cluster.stormy = true);
        if sim.random().bool() {
            crowd.add(&sim, "operator", SECOND << sim.random().u32(..3), operator::round);
        }
        faults::storm(&sim, STORM).await?;
        if sim.until(DEADLINE, |_| crowd.busy().is_empty().then_some(())).await.is_none() {
            return Checker::RaftStatus.fails(format!("{:?} still wait", crowd.busy()));
        }
        all_nodes_catch_up(&sim).await
    })
}

/// Every member comes to serve `latest` reads, and holds what the model holds.
async fn all_nodes_catch_up(sim: &Sim) -> Verdict {
    let deadline = sim.now() + DEADLINE;
    for n in sim.with(|cluster| cluster.members()) {
        while !(sim.catch_up(n, Side::Tables).await? && sim.catch_up(n, Side::Changes).await?) {
            Checker::RaftStatus
                .requires(sim.now() < deadline, || format!("node {} lags", n + 1))?;
            sim.sleep(cluster::TICK).await;
        }
        sim.on(n, check::equal_replicas)?;
    }
    Ok(())
}
