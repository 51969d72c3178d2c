//! Compares the replicas' data.
//!
//! One commit makes every member pin its state at the same LSN. Each member hashes what it pinned,
//! and the node that was asked compares the hashes. The verdict is "equal" only if every member has
//! answered for every part.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use sillage_core::{Command, Request, replication::Member, state::Fingerprint};
use sillage_log::time;
use sillage_proto::{
    Error, Lsn, Reason, Result,
    v1::{ReplicaComparison, Verdict},
};

use super::{Node, now};
use crate::peer::{self, wire::Ask};

/// How long a node holds its state for a comparison that never reaches it.
const HOLD: Duration = Duration::from_secs(600);

const PROBLEMS_SHOWN: usize = 20;

pub async fn fingerprint(node: &Node, lsn: Lsn) -> Result<Fingerprint> {
    node.reads.view_at(lsn.index()).await?;
    node.reads.read_log_through(lsn.index()).await?;
    let lost =
        || Error::new(Reason::SnapshotExpired, "it has restarted since the comparison began");
    let view = node.reads.pins.view(lsn).ok_or_else(lost)?;
    node.reads.read_changes(move |changes| view.fingerprint(changes)).await
}

pub async fn replicas(node: &Node) -> Result<ReplicaComparison> {
    let request = |command| Request::of_cluster("", command);
    let held = node.writes.submit(request(Command::HoldState(time::span(HOLD)))).await?;
    let at = held.commit.unwrap_or_default();
    let ask = async |member: Member| {
        let fingerprint = match member.id == node.raft.profile.id {
            true => fingerprint(node, at.lsn()).await,
            false => {
                node.raft.call_peer(member.id, Ask::Fingerprint(at)).await.and_then(peer::decode)
            }
        };
        (member.name, fingerprint)
    };
    node.reads.view_at(at.lsn().index()).await?;
    let (verdict, problems) =
        conclude(&join_all(node.raft.status().members.list.iter().cloned().map(ask)).await);
    let _ = node.writes.submit(request(Command::ReleaseSnapshot(at))).await;
    match verdict {
        Verdict::Equal => tracing::info!("the replicas are equal at {}", at.lsn()),
        Verdict::Different => {
            tracing::error!("the replicas differ at {}: {}", at.lsn(), problems.join("; "))
        }
        _ => tracing::warn!("the replicas could not all be compared: {}", problems.join("; ")),
    }
    let time = Some(time::to_timestamp(now().wall));
    let comparison =
        ReplicaComparison { lsn: at.lsn().to_string(), time, verdict: verdict.into(), problems };
    Ok(node.membership.comparison.lock().insert(comparison).clone())
}

pub async fn if_leading(node: &Node) {
    if node.raft.leads()
        && let Err(error) = replicas(node).await
    {
        tracing::warn!("the replicas could not be compared: {error}");
    }
}

fn conclude(answers: &[(String, Result<Fingerprint>)]) -> (Verdict, Vec<String>) {
    let (mut differences, mut gaps) = (Vec::new(), Vec::new());
    let mut parts: BTreeMap<&str, BTreeMap<u64, Vec<&str>>> = BTreeMap::new();
    for (node, answer) in answers {
        match answer {
            Ok(Fingerprint { parts: own }) => {
                own.iter().for_each(|(part, hash)| {
                    parts.entry(part).or_default().entry(*hash).or_default().push(node)
                });
            }
            Err(error) => gaps.push(format!("{node} gave no hashes: {error}")),
        }
    }
    let answered = answers.len() - gaps.len();
    for (part, mut camps) in parts {
        camps.remove(&0);
        if camps.len() > 1 {
            let camps: Vec<_> = camps.values().map(|nodes| nodes.join(" and ")).collect();
            differences.push(format!(
                "the nodes disagree on {part}: {}; replace the node that is outvoted",
                camps.join(" against ")
            ));
        } else if camps.values().map(Vec::len).sum::<usize>() < answered {
            gaps.push(format!(
                "{part} was not captured, or no longer kept, on every node; compare again"
            ));
        }
    }
    let verdict = match (differences.is_empty(), gaps.is_empty()) {
        (false, _) => Verdict::Different,
        (true, false) => Verdict::Incomplete,
        (true, true) => Verdict::Equal,
    };
    (verdict, differences.into_iter().chain(gaps).take(PROBLEMS_SHOWN).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(nodes: &[Option<&[(&str, u64)]>]) -> Verdict {
        let answer = |parts: &[(&str, u64)]| Fingerprint {
            parts: parts.iter().map(|&(part, hash)| (part.into(), hash)).collect(),
        };
        let answers = nodes
            .iter()
            .map(|parts| ("n".into(), parts.map(answer).ok_or_else(|| Error::invalid("down"))));
        conclude(&answers.collect::<Vec<_>>()).0
    }

    #[test]
    fn only_equal_hashes_from_every_node_pass() {
        let both: &[_] = &[("a", 1), ("b", 3)];
        assert_eq!(verdict(&[Some(both), Some(both)]), Verdict::Equal);
        assert_eq!(verdict(&[Some(both), Some(&[("a", 1), ("b", 5)]), None]), Verdict::Different);
        assert_eq!(verdict(&[Some(both), Some(both), None]), Verdict::Incomplete);
        assert_eq!(verdict(&[Some(both), Some(&[("a", 1)])]), Verdict::Incomplete);
        assert_eq!(verdict(&[Some(&[("a", 0)]), Some(&[("a", 0)])]), Verdict::Incomplete);
    }
}
