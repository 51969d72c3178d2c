//! A deterministic simulation of a Sillage cluster.
//!
//! It runs the production replica, machine and log reader on in-memory disks, under faults that a
//! seed chooses, and compares all that clients see with a simple model. A run creates its tables,
//! injects faults for a while (the *storm*), and then requires every client to finish and every
//! node to catch up. `docs/simulation.md` lists the faults and the checkers.
//!
//! Each layer uses only the layers above it in this list:
//!
//! - `env`, `event`, `paths` and `verdict`: simulated time, randomness and the record of a run.
//! - `model`: a plain implementation of what each request should do.
//! - `ledger`: follows the committed log, and runs each commit's request on the model.
//! - `check`: compares what a node returns with the ledger.
//! - `cluster`: the nodes, their disks and the network.
//! - `sim`: the single-threaded executor for tasks.
//! - `workload`, `faults`, `operator` and `raft_snapshots`: the tasks.

#![deny(missing_docs)]

mod check;
mod cluster;
mod env;
mod event;
mod faults;
mod ledger;
mod model;
mod operator;
mod paths;
mod raft_snapshots;
mod sim;
#[cfg(test)]
mod tests;
mod verdict;
mod workload;

use cluster::Cluster;
pub use env::Report;
use env::SECOND;
pub use paths::Path;
use sillage_log::time::Micros;
use sim::Sim;
use verdict::Verdict;
pub use verdict::{Checker, Violation};
use workload::{Clients, Side};

/// How long faults are injected.
const STORM: Micros = 15 * SECOND;
/// How long work may take once faults stop. An abandoned stream keeps its locks for 30 seconds.
const DEADLINE: Micros = 60 * SECOND;

/// Runs one seed.
pub fn run(seed: u64) -> Report {
    let founders = [3, 1, 3, 5][seed as usize % 4];
    Sim::run(Cluster::new(seed, founders), async move |sim| {
        let clients = Clients::default();
        sim.spawn(raft_snapshots::transfer);
        workload::start(&sim, &clients, seed / 4 % 2 == 1).await?;
        sim.with(|cluster| cluster.stormy = true);
        if sim.random().bool() {
            clients.add(&sim, "operator", SECOND << sim.random().u32(..3), operator::round);
        }
        faults::storm(&sim, STORM).await?;
        if sim.until(DEADLINE, |_| clients.busy().is_empty().then_some(())).await.is_none() {
            return Checker::Progress.fails(format!("{:?} still wait", clients.busy()));
        }
        all_nodes_catch_up(&sim).await
    })
}

/// Waits until every member serves `latest` reads, and checks that it holds what the model holds.
async fn all_nodes_catch_up(sim: &Sim) -> Verdict {
    let deadline = sim.now() + DEADLINE;
    for n in sim.with(|cluster| cluster.members()) {
        while !(sim.catch_up(n, Side::Tables).await? && sim.catch_up(n, Side::Changes).await?) {
            Checker::Progress.requires(sim.now() < deadline, || format!("node {} lags", n + 1))?;
            sim.sleep(cluster::TICK).await;
        }
        sim.on(n, |ledger, node| check::equal_replicas(ledger, node.view(), node.changes()))?;
    }
    Ok(())
}
