//! Transfers Raft snapshots to the nodes that ask for one, a node at a time.
//!
//! The cluster keeps running while a snapshot is exported and while it travels, and either end can
//! fail at any point. As in the server, the receiver then stops its parts, installs the snapshot
//! and starts again.

use fastrand::Rng;
use sillage_core::raft_snapshot::Received;
use sillage_proto::Lsn;

use crate::{
    cluster::{Cluster, TICK},
    env::MILLI,
    event::Event,
    paths::Path,
    sim::Sim,
    verdict::Verdict,
};

/// The task that serves all requests for Raft snapshots. It never ends.
pub async fn transfer(sim: Sim) -> Verdict {
    let (mut random, mut n) = (sim.random(), 0);
    loop {
        sim.sleep(TICK / 2).await;
        let wanted = sim.with(|cluster| {
            n = (n + 1) % cluster.nodes.len();
            // A late message can make a node ask for a snapshot that it no longer needs.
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
    let Some((source, mut status, starts)) = sim.with(|cluster| {
        let process = cluster.serving(n)?;
        let source = process.raft_snapshot_source.clone();
        Some((source, process.status.clone(), cluster.nodes[n].starts))
    }) else {
        return Ok(None);
    };
    let (mut bytes, mut lives) = (Vec::new(), false);
    let later_status = || {
        sim.meanwhile(random.i64(1..400 * MILLI));
        lives = sim.with(|cluster| cluster.nodes[n].lives_since(starts));
        if lives {
            status = sim.on(n, |_, process| process.status.clone());
        }
        status
    };
    let exported = source.export(later_status, &mut |chunk| {
        bytes.extend(chunk);
        Ok(())
    });
    match exported {
        // `lives` is still false if the export failed before it asked for the status.
        _ if !lives && !sim.with(|cluster| cluster.nodes[n].lives_since(starts)) => Ok(None),
        exported => Ok(Some((bytes, exported?))),
    }
}

async fn fetch(sim: &Sim, n: usize, from: usize, random: &mut Rng) -> Verdict {
    let (folder, settings, starts) = sim.with(|cluster| {
        let node = &cluster.nodes[n];
        (node.process.as_ref().map(|process| process.folder.clone()), node.settings, node.starts)
    });
    let lives = || sim.with(|cluster| cluster.nodes[n].lives_since(starts));
    let (Some(folder), Some((bytes, _)), true) = (folder, export(sim, from, random)?, lives())
    else {
        return Ok(());
    };
    if sim.in_storm_one_in(4) {
        sim.with(|cluster| cluster.nodes[n].disk.memory.fail_after(random.u32(..150)));
    }
    let mut incoming = folder.receive(&settings)?;
    for chunk in bytes.chunks(bytes.len() / random.usize(1..5) + 1) {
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
    sim.with(|cluster| install(cluster, n, received))
}

fn install(cluster: &mut Cluster, n: usize, received: Received) -> Verdict {
    let Cluster { env, nodes, .. } = cluster;
    let node = &mut nodes[n];
    let mut folder = node.process.take().expect("the node runs").stop()?;
    let taken = folder.install(received, &node.settings)?;
    env.tell(format!("{} has an image, and takes it: {taken}", node.id));
    env.reach(if taken { Path::RaftSnapshotInstalled } else { Path::RaftSnapshotNotNeeded });
    env.schedule(env.now, Event::Start(n));
    Ok(())
}
