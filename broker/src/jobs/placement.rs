//! Decides which member runs each sync. The leader stores that in the sync's definition, and each node
//! runs the syncs that name it. Leases keep a sync right if two nodes run it for a moment.
//!
//! Syncs spread evenly over the members that answer. One that writes a file stays with the member that
//! led when it was added, for as long as that is a member.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sillage_log::{HEALING_LEVEL, JobDef};
use sillage_proto::v1::job::Kind;

use super::{Jobs, drivers};

const ROUND: Duration = Duration::from_secs(1);
/// How many rounds in a row a member must have missed, or answered, before syncs leave it or move to it.
const ROUNDS_TO_LEAVE: i32 = 2;
const ROUNDS_TO_JOIN: i32 = 10;

/// A sync, as far as its place goes.
#[derive(Clone, Copy)]
struct Placed {
    node: u64,
    is_local: bool,
}

/// For each member, how many rounds in a row it has answered or, below zero, missed.
type Streaks = BTreeMap<u64, i32>;

fn is_sync(def: &JobDef) -> bool {
    matches!(def.job.kind, Some(Kind::Sync(_)))
}

pub fn is_local(def: &JobDef) -> bool {
    drivers::of(&def.job).is_ok_and(|driver| driver.is_local())
}

/// Where the sync at `at` should run. Only a member that has been up for a while takes one that runs well.
fn place(syncs: &[Placed], at: usize, streaks: &Streaks, leader: u64) -> u64 {
    let (Placed { node, is_local }, streak) = (syncs[at], streaks.get(&syncs[at].node));
    let load = |member: u64| syncs.iter().filter(|own| own.node == member).count();
    let emptiest = |rounds| {
        let up = streaks.iter().filter(|(_, streak)| **streak >= rounds).map(|(id, _)| *id);
        up.min_by_key(|&id| (load(id), id != leader))
    };
    match streak {
        None if is_local => leader,
        Some(_) if is_local => node,
        Some(&streak) if streak > -ROUNDS_TO_LEAVE => {
            emptiest(ROUNDS_TO_JOIN).filter(|&other| load(other) + 1 < load(node)).unwrap_or(node)
        }
        _ => emptiest(1).unwrap_or(leader),
    }
}

/// Counts one more round. False if some member may not know that a sync has a node.
async fn survey(jobs: &Jobs, streaks: &mut Streaks) -> bool {
    let members = jobs.node.membership.survey().await;
    let next = |id, is_up: bool| {
        let last = streaks.get(&id).copied().unwrap_or_default();
        if is_up { last.max(0).saturating_add(1) } else { last.min(0).saturating_sub(1) }
    };
    *streaks =
        members.iter().map(|(own, greeting)| (own.id, next(own.id, greeting.is_some()))).collect();
    jobs.all().iter().any(|def| def.node != 0)
        || jobs.node.membership.first_below(&members, HEALING_LEVEL).is_none()
}

fn running_syncs(jobs: &Jobs) -> (Vec<Arc<JobDef>>, Vec<Placed>) {
    let mut defs = jobs.all();
    defs.retain(|def| is_sync(def) && jobs.should_run(def));
    let placed =
        defs.iter().map(|def| Placed { node: def.node, is_local: is_local(def) }).collect();
    (defs, placed)
}

/// The node for a job that is being added.
pub async fn first(jobs: &Jobs, def: &JobDef) -> u64 {
    let mut streaks = Streaks::new();
    if !is_sync(def) || !survey(jobs, &mut streaks).await {
        return 0;
    }
    let (_, mut syncs) = running_syncs(jobs);
    syncs.push(Placed { node: 0, is_local: is_local(def) });
    place(&syncs, syncs.len() - 1, &streaks, jobs.node.raft.profile.id)
}

/// Moves syncs, for as long as this node lives and whenever it leads.
pub async fn keep_placed(jobs: Arc<Jobs>) {
    let mut streaks = Streaks::new();
    loop {
        tokio::time::sleep(ROUND).await;
        if !jobs.node.raft.leads() || !jobs.all().iter().any(|def| is_sync(def)) {
            streaks.clear();
            continue;
        } else if !survey(&jobs, &mut streaks).await {
            continue;
        }
        let (defs, mut syncs) = running_syncs(&jobs);
        for (at, def) in defs.iter().enumerate() {
            let node = place(&syncs, at, &streaks, jobs.node.raft.profile.id);
            if node != def.node
                && jobs.store(JobDef { node, ..(**def).clone() }, false).await.is_ok()
            {
                syncs[at].node = node;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(nodes: &[u64], is_local: bool, streaks: [i32; 3]) -> Vec<u64> {
        let mut syncs = Vec::from_iter(nodes.iter().map(|&node| Placed { node, is_local }));
        for at in 0..syncs.len() {
            syncs[at].node = place(&syncs, at, &(1..).zip(streaks).collect(), 1);
        }
        syncs.iter().map(|own| own.node).collect()
    }

    #[test]
    fn syncs_spread_over_the_members_that_answer_and_files_stay() {
        assert_eq!(settle(&[0, 0, 0, 0], false, [1, 1, 1]), [1, 2, 3, 1]);
        assert_eq!(settle(&[1, 2, 3], false, [9, -1, -2]), [1, 2, 1]);
        assert_eq!(settle(&[1, 1, 1], false, [99, 99, 9]), [2, 1, 1]);
        assert_eq!(settle(&[0, 3, 3, 7], true, [99, 99, -99]), [1, 3, 3, 1]);
    }
}
