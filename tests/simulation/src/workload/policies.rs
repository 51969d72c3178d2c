//! Clients that administer the cluster: they run cleanups, set retentions, stop and pace the
//! capture job, and compare the hashes of replicas.

use std::collections::BTreeMap;

use fastrand::Rng;
use sillage_core::{CleanUp, Command, state::View};
use sillage_log::Cleanup;
use sillage_proto::{
    Duration, Lsn, Reason,
    v1::{CaptureJob, Operation, Retention, SetCaptureJob, SetRetention, operation::Kind},
};
use sillage_storage::fault::Fault;

use super::{Side, schema::operation, some_instances, write};
use crate::{
    check::{self, Cause},
    cluster::Cluster,
    env::{MINUTE, SECOND},
    paths::Path,
    sim::Sim,
    verdict::{Checker::EqualReplicas, Verdict},
};

pub fn set_retention(instance: &str, max_age: i64, max_hold: i64) -> Operation {
    let seconds = |seconds| Some(Duration { seconds, nanos: 0 });
    let retention =
        Some(Retention { max_age: seconds(max_age), max_hold: seconds(max_hold), max_bytes: None });
    operation(Kind::SetRetention(SetRetention { instance: instance.into(), retention }))
}

pub async fn change_retention(sim: &Sim, random: &mut Rng) -> Verdict {
    let instance = ["", "", "", "codes"][random.usize(..4)];
    let set = set_retention(instance, random.i64(1..5), [0, 2, 6, 7200][random.usize(..4)]);
    sim.submit(write(vec![set])).await.map(drop)
}

/// Plans a cleanup on node `n` from that node's own state, submits it, and returns its LSN if it
/// commits.
pub async fn clean_up(sim: &Sim, n: usize, cause: Cause, of: Vec<String>) -> Verdict<Option<Lsn>> {
    let view = sim.view_on(n);
    // The server takes the view on one thread, and reads the change tables on another.
    if sim.in_storm_one_in(3) {
        sim.sleep(sim.random().i64(1..2 * SECOND)).await;
    }
    clean_up_by(sim, n, &view, cause, of).await
}

/// Like [`clean_up`], but takes the holds and retentions from `view`, which may be stale.
pub async fn clean_up_by(
    sim: &Sim,
    n: usize,
    view: &View,
    cause: Cause,
    of: Vec<String>,
) -> Verdict<Option<Lsn>> {
    let planned = sim.with(|Cluster { env, ledger, nodes, .. }| {
        let Some(process) = nodes[n].serving(env.now) else { return Ok(None) };
        let changes = process.changes();
        ledger.learn_ids(changes)?;
        let mut rules = view.rules("", process.pins())?;
        let cleanup: Option<Cleanup> = match cause {
            Cause::Age(now) => changes.cleanup_due(&rules, now)?,
            Cause::Size => {
                // A request cannot set a limit this small.
                rules.policy.max_bytes = Some(env.random.u64(..8000));
                changes.cleanup_due(&rules, 0)?
            }
            Cause::Demand { before, force } => changes.cleanup_before(&rules, of, before, force)?.0,
        };
        Ok(cleanup.map(|cleanup| CleanUp {
            cleanup,
            floors: Default::default(),
            rules_at: view.lsn.index(),
        }))
    });
    let command = match planned {
        Ok(Some(command)) => Command::CleanUp(command),
        Err(Fault::Storage(fault)) => return Err(fault.into()),
        Err(Fault::Refused(error)) if error.reason == Reason::InUse => {
            sim.reach(Path::CleanupRefused);
            return Ok(None);
        }
        // The node may know too little yet, or the job may be stopped.
        Ok(None) | Err(Fault::Refused(_)) => return Ok(None),
    };
    let Some(at) = sim.submit_for_mark(command).await? else { return Ok(None) };
    sim.reach(match cause {
        Cause::Age(_) => Path::CleanupByAge,
        Cause::Size => Path::CleanupBySize,
        Cause::Demand { .. } => Path::CleanupOnDemand,
    });
    sim.with(|cluster| check::retention(&cluster.ledger, at.lsn(), cause))?;
    Ok(Some(at.lsn()))
}

/// The periodic cleanup by age, as a node that believes it leads runs it.
pub async fn clean_up_what_is_due(sim: &Sim, _: &mut Rng) -> Verdict {
    let leader = sim.with(|cluster| {
        let n = cluster.leader()?;
        let now = cluster.nodes[n].clocks(&cluster.env);
        Some((n, cluster.nodes[n].process.as_mut()?.cleanup_clock.read(now)))
    });
    let Some((n, now)) = leader else { return Ok(()) };
    clean_up(sim, n, Cause::Age(now), Vec::new()).await.map(drop)
}

pub async fn clean_up_on_demand(sim: &Sim, random: &mut Rng) -> Verdict {
    let before = sim.with(|cluster| random.choice(&cluster.ledger.timeline).map(|(lsn, _)| *lsn));
    let cause = match before.filter(|_| random.u32(..4) > 0) {
        Some(before) => Cause::Demand { before, force: random.bool() },
        None => Cause::Size,
    };
    let of = some_instances(sim, false, random).iter().map(|one| one.name.to_string()).collect();
    clean_up(sim, sim.fresh_node(Side::Changes).await?, cause, of).await.map(drop)
}

/// Stops or paces the capture job for a while, perhaps twice, and then lets it run.
pub async fn pause_capture_job(sim: &Sim, random: &mut Rng) -> Verdict {
    let set = |job| write(vec![operation(Kind::SetCaptureJob(SetCaptureJob { job, scan: true }))]);
    for _ in 0..random.u32(1..3) {
        let paced = random.bool();
        let job = CaptureJob {
            stopped: !paced || random.u32(..4) == 0,
            polling_interval: paced.then_some(Duration { seconds: 0, nanos: 300_000_000 }),
            max_transactions: (paced && random.bool()).then(|| random.u32(1..5)),
        };
        sim.submit(set(Some(job))).await?;
        sim.reach(if job.stopped { Path::JobStopped } else { Path::JobPaced });
        sim.sleep(random.i64(1..2 * SECOND)).await;
    }
    while sim.submit(set(None)).await?.is_none() {}
    Ok(())
}

/// Runs the cluster's own comparison of replicas, which must never raise a false alarm.
pub async fn compare_replicas(sim: &Sim, _: &mut Rng) -> Verdict {
    let Some(at) = sim.submit_for_mark(Command::HoldState(MINUTE)).await? else { return Ok(()) };
    let mut hashes = BTreeMap::new();
    for n in sim.with(|cluster| cluster.members()) {
        sim.sleep(SECOND / 10).await;
        let fingerprint = sim.with(|cluster| {
            let process = cluster.serving(n)?;
            let view = process.pins().view(at.lsn())?;
            let is_ready = process.changes().has_captured("", at.lsn().index());
            is_ready.then(|| view.fingerprint(process.changes()))
        });
        let parts = fingerprint.transpose()?.into_iter().flat_map(|fingerprint| fingerprint.parts);
        for (part, hash) in parts.filter(|(_, hash)| *hash != 0) {
            if let Some(other) = hashes.insert(part.clone(), hash) {
                sim.reach(Path::HashesCompared);
                EqualReplicas.expects(&format!("the hash of {part}"), hash, other)?;
            }
        }
    }
    sim.submit(Command::ReleaseSnapshot(at)).await.map(drop)
}
