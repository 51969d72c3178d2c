//! The CPU time that each process spends in the timed part of a run.

use anyhow::Result;

use crate::{
    process::cpu_seconds,
    report::Figure,
    system::{NODES, System},
};

/// The nodes by their role, the leader first.
pub fn roles(leader: usize) -> impl Iterator<Item = (&'static str, usize)> {
    let names: [_; NODES] = ["leader", "follower 1", "follower 2"];
    names.into_iter().zip((leader..).map(|node| node % NODES))
}

/// Each process's name, its id, and the seconds that it had used at the start.
pub struct CpuMeter(Vec<(&'static str, u32, f64)>);

impl CpuMeter {
    pub fn start(system: &impl System, leader: usize) -> Result<CpuMeter> {
        let nodes = roles(leader).map(|(name, node)| (name, system.pid(node)));
        let processes = nodes.chain([("load generator", std::process::id())]);
        let readings = processes.map(|(name, pid)| Ok((name, pid, cpu_seconds(pid)?)));
        readings.collect::<Result<_>>().map(CpuMeter)
    }

    pub fn stop(self) -> Result<Vec<Figure>> {
        let figure = |(name, pid, before): (&str, u32, f64)| {
            Ok(Figure::detail(format!("CPU s, {name}"), cpu_seconds(pid)? - before, 2))
        };
        self.0.into_iter().map(figure).collect()
    }
}
