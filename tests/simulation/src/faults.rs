//! Injects the faults of a storm. Each seed leaves some kinds of fault out, so that the effects of
//! the other kinds can build up. The leader is the victim more often than other nodes.

use fastrand::Rng;
use sillage_log::time::Micros;

use crate::{
    check,
    cluster::{Cluster, Crash, Echoes, Network, Weather},
    env::{MILLI, MINUTE, SECOND},
    event::{Event, Thread},
    paths::Path,
    sim::Sim,
    verdict::Verdict,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Weather,
    OneWayPartition,
    CutOff,
    Pause,
    Depose,
    Stall,
    Crash,
    CrashInsideStep,
    CrashAll,
    DeleteIndexes,
    JumpClock,
}

const ALL: [Fault; 11] = [
    Fault::Weather,
    Fault::OneWayPartition,
    Fault::CutOff,
    Fault::Pause,
    Fault::Depose,
    Fault::Stall,
    Fault::Crash,
    Fault::CrashInsideStep,
    Fault::CrashAll,
    Fault::DeleteIndexes,
    Fault::JumpClock,
];

/// Injects faults for `span`, and then heals everything but the clocks.
pub async fn storm(sim: &Sim, span: Micros) -> Verdict {
    let (mut random, end) = (sim.random(), sim.now() + span);
    let faults: Vec<_> = ALL.into_iter().filter(|_| random.u32(..3) > 0).collect();
    let gap = (500 * MILLI) << random.u32(..4);
    while sim.now() < end {
        sim.sleep(random.i64(1..gap)).await;
        let Some(&fault) = random.choice(&faults) else { continue };
        if fault == Fault::Depose {
            depose(sim, &mut random).await;
            continue;
        }
        let cut = sim.with(|cluster| cluster.inject(fault, &mut random))?;
        // Links come back one by one.
        for link in cut {
            let span = random.i64(SECOND..3 * SECOND);
            sim.spawn(async move |sim| {
                sim.sleep(span).await;
                sim.with(|cluster| cluster.network.cut.remove(&link));
                Ok(())
            });
        }
    }
    sim.with(Cluster::heal);
    Ok(())
}

/// Freezes the leader long enough for another to take over. The old leader wakes cut off, still
/// believing that it leads, and receives only copies of messages that were sent to it long before.
async fn depose(sim: &Sim, random: &mut Rng) {
    let Some(n) = sim.with(|cluster| cluster.leader().filter(|_| cluster.members().len() > 2))
    else {
        return;
    };
    sim.with(|cluster| cluster.network.echoes = Some(Echoes { to: n, heard: Vec::new() }));
    sim.sleep(random.i64(1..600 * MILLI)).await;
    let (links, echoes) = sim.with(|cluster| {
        cluster.env.tell(format!("{} is frozen", cluster.nodes[n].id));
        cluster.nodes[n].stalled_until = [cluster.env.now + 2 * SECOND; 3];
        let links =
            Vec::from_iter((0..cluster.nodes.len()).flat_map(|other| [(other, n), (n, other)]));
        cluster.network.cut.extend(links.iter().filter(|(from, to)| from != to));
        (links, cluster.network.echoes.take())
    });
    sim.sleep(2 * SECOND).await;
    sim.with(|cluster| {
        cluster.env.reach_if(cluster.leader().is_some_and(|new| new != n), Path::LeaderWokeDeposed);
        for (from, message) in echoes.into_iter().flat_map(|echoes| echoes.heard) {
            let at = cluster.env.now + random.i64(1..400 * MILLI);
            cluster.env.schedule(at, Event::Deliver { from, to: n, message });
        }
    });
    sim.sleep(400 * MILLI).await;
    sim.with(|cluster| cluster.network.cut.retain(|link| !links.contains(link)));
}

impl Cluster {
    /// Injects one fault, and returns the links that it cut.
    fn inject(&mut self, fault: Fault, random: &mut Rng) -> Verdict<Vec<(usize, usize)>> {
        let leader = self.leader();
        let n = leader.filter(|_| random.bool()).unwrap_or_else(|| self.any_member());
        let (span, mut cut) = (random.i64(1..2 * SECOND), Vec::new());
        let others = (0..self.nodes.len()).filter(|&other| other != n);
        self.env.tell(format!("{fault:?} hits {}", self.nodes[n].id));
        match fault {
            Fault::Weather => {
                let mut rate = || [0, 10, 60, 200][random.usize(..4)];
                self.network.weather = Weather { lost: rate(), repeated: rate(), late: rate() };
            }
            Fault::OneWayPartition => {
                let (inward, all) = (random.bool(), random.bool());
                let links = others.filter(|_| all || random.bool());
                cut.extend(links.map(|other| if inward { (other, n) } else { (n, other) }));
                self.env.reach_if(!cut.is_empty(), Path::OneWayPartition);
            }
            Fault::CutOff => {
                cut.extend(others.flat_map(|other| [(other, n), (n, other)]));
                self.env.reach_if(leader == Some(n) && !cut.is_empty(), Path::LeaderCutOff);
            }
            Fault::Pause => {
                self.nodes[n].stalled_until = [self.env.now + SECOND / 2 + span; 3];
                self.env.reach(Path::NodePaused);
            }
            Fault::Depose => unreachable!("it takes time"),
            Fault::Stall => {
                self.nodes[n].stalled_until[random.usize(..Thread::ALL.len())] =
                    self.env.now + span;
                self.env.reach(Path::ThreadStalled);
            }
            Fault::Crash => {
                // What the node is about to lose may be the only trace of a bug.
                if let Some(process) =
                    self.nodes[n].process.as_ref().filter(|_| random.u32(..4) == 0)
                {
                    check::equal_replicas(&self.ledger, process.view(), process.changes())?;
                }
                self.crash(n, if random.bool() { Crash::Kill } else { Crash::PowerCut }, span);
            }
            Fault::CrashInsideStep => self.nodes[n].disk.memory.fail_after(random.u32(..60)),
            Fault::CrashAll => {
                for n in self.members() {
                    self.crash(n, Crash::PowerCut, random.i64(1..SECOND / 2));
                }
                self.env.reach(Path::AllNodesCut);
            }
            Fault::DeleteIndexes => {
                self.crash(n, if random.bool() { Crash::Kill } else { Crash::PowerCut }, span / 4);
                let dir = self.nodes[n].dir();
                dir.remove("sled").and_then(|()| dir.sync())?;
                self.env.reach(Path::IndexesDeleted);
            }
            Fault::JumpClock => {
                let most = [SECOND, MINUTE, 60 * MINUTE][random.usize(..3)];
                let skew = random.i64(-most..most);
                let back = skew < std::mem::replace(&mut self.nodes[n].skew, skew);
                self.env.reach(if back { Path::ClockBack } else { Path::ClockAhead });
            }
        }
        self.network.cut.extend(&cut);
        Ok(cut)
    }

    fn heal(&mut self) {
        self.env.tell("the faults stop".into());
        (self.stormy, self.network) = (false, Network::default());
        for node in self.nodes.iter().filter(|node| !node.disk.memory.is_out()) {
            node.disk.memory.fail_after(u32::MAX);
        }
        for n in self.members() {
            if self.nodes[n].disk.memory.is_out() {
                self.crash(n, Crash::PowerCut, 1);
            }
        }
    }
}
