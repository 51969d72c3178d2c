//! Brings Raft snapshots to the nodes that ask for one, a node at a time.
//!
//! The cluster runs on while a Raft snapshot is made and while it travels, and either end can fail at any
//! point. Like the server, a node then stops its parts, installs the Raft snapshot and starts again.

use fastrand::Rng;
use sillage_core::raft_snapshot::Received;
use sillage_proto::Lsn;

use crate::{
    check::{Verdict, Violation},
    cluster::{Cluster, Event, TICK},
    paths::Path,
    sim::{MILLI, Sim},
};

pub async fn carry(sim: Sim) -> Verdict {
    let (mut random, mut n) = (sim.random(), 0);
    loop {
        sim.sleep(TICK / 2).await;
        let wanted = sim.with(|cluster| {
            n = (n + 1) % cluster.nodes.len();
            // A late message can make a node ask for one that it no longer needs.
            let needless = cluster.stormy && cluster.env.one_in(600);
            let leader = cluster.leader().filter(|&leader| needless && leader != n);
            let from = cluster.nodes[n].process.as_mut()?.needs_raft_snapshot.take().or(leader)?;
            cluster.network.passes(n, from).then_some(from)
        });
        let Some(from) = wanted else { continue };
        if let Err(violation) = fetch(&sim, n, from, &mut random).await {
            sim.with(|cluster| cluster.failed(n, violation, Path::CrashInsideRaftSnapshot))?;
        }
    }
}

/// A Raft snapshot of node `n` and its last LSN, or `None` if the node dies first.
pub fn export(sim: &Sim, n: usize, random: &mut Rng) -> Verdict<Option<(Vec<u8>, Lsn)>> {
    let Some((source, mut progress, starts)) = sim.with(|cluster| {
        let process = cluster.serving(n)?;
        Some((
            process.raft_snapshot_source.clone(),
            process.progress.clone(),
            cluster.nodes[n].starts,
        ))
    }) else {
        return Ok(None);
    };
    let (mut raft_snapshot, mut lives) = (Vec::new(), false);
    let later_progress = || {
        sim.meanwhile(random.i64(1..400 * MILLI));
        lives = sim.with(|cluster| cluster.nodes[n].lives_since(starts));
        if lives {
            progress = sim.on(n, |_, process| process.progress.clone());
        }
        progress
    };
    let exported = source.export(later_progress, &mut |chunk| {
        raft_snapshot.extend(chunk);
        Ok(())
    });
    match exported {
        // A fault that came before the cluster ran on leaves `lives` unset.
        _ if !lives && !sim.with(|cluster| cluster.nodes[n].lives_since(starts)) => Ok(None),
        exported => Ok(Some((raft_snapshot, exported?))),
    }
}

async fn fetch(sim: &Sim, n: usize, from: usize, random: &mut Rng) -> Verdict {
    let (folder, settings, starts) = sim.with(|cluster| {
        let node = &cluster.nodes[n];
        (node.process.as_ref().map(|process| process.folder.clone()), node.settings, node.starts)
    });
    let lives = || sim.with(|cluster| cluster.nodes[n].lives_since(starts));
    let (Some(folder), Some((raft_snapshot, _)), true) =
        (folder, export(sim, from, random)?, lives())
    else {
        return Ok(());
    };
    if sim.with(|cluster| cluster.stormy && cluster.env.one_in(4)) {
        sim.with(|cluster| cluster.nodes[n].disk.memory.fail_after(random.u32(..150)));
    }
    let mut incoming = folder.receive(&settings)?;
    for chunk in raft_snapshot.chunks(raft_snapshot.len() / random.usize(1..5) + 1) {
        incoming.push(chunk)?;
        sim.sleep(random.i64(1..100 * MILLI)).await;
        if !lives() {
            return Ok(());
        }
        if !sim.with(|cluster| cluster.network.passes(from, n)) {
            sim.reach(Path::RaftSnapshotBrokenOff);
            return Ok(folder.abandon_generation()?);
        }
    }
    let received = incoming.finish()?;
    sim.with(|cluster| cluster.install(n, received))
}

impl Cluster {
    fn install(&mut self, n: usize, raft_snapshot: Received) -> Result<(), Violation> {
        let node = &mut self.nodes[n];
        let mut folder = node.process.take().expect("the node runs").stop()?;
        let taken = folder.install(raft_snapshot, &node.settings)?;
        self.env.tell(format!("{} has an image, and takes it: {taken}", node.id));
        self.env.reach(if taken {
            Path::RaftSnapshotInstalled
        } else {
            Path::RaftSnapshotNotNeeded
        });
        self.env.plan(self.env.now, Event::Start(n));
        Ok(())
    }
}
