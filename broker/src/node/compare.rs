//! Compares the members' data. One commit has them all hold their state; each hashes its own, and
//! the node that was asked sets the hashes side by side. What could not be compared is no pass.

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

impl Node {
    pub async fn fingerprint(&self, lsn: Lsn) -> Result<Fingerprint> {
        self.view_at(lsn.index()).await?;
        self.read_log_through(lsn.index()).await?;
        let lost =
            || Error::new(Reason::SnapshotExpired, "it has restarted since the comparison began");
        let view = self.pins.view(lsn).ok_or_else(lost)?;
        self.read_changes(move |changes| view.fingerprint(changes)).await
    }

    pub async fn compare_replicas(&self) -> Result<ReplicaComparison> {
        let request = |command| Request::of_cluster("", command);
        let at = self
            .submit(request(Command::HoldState(time::span(HOLD))))
            .await?
            .commit
            .unwrap_or_default();
        let ask = async |member: Member| {
            let fingerprint = match member.id == self.profile.id {
                true => self.fingerprint(at.lsn()).await,
                false => {
                    self.call_peer(member.id, Ask::Fingerprint(at)).await.and_then(peer::decode)
                }
            };
            (member.name, fingerprint)
        };
        self.view_at(at.lsn().index()).await?;
        let (verdict, problems) =
            judge(&join_all(self.progress().members.list.iter().cloned().map(ask)).await);
        let _ = self.submit(request(Command::ReleaseSnapshot(at))).await;
        match verdict {
            Verdict::Equal => tracing::info!("the replicas are equal at {}", at.lsn()),
            Verdict::Different => {
                tracing::error!("the replicas differ at {}: {}", at.lsn(), problems.join("; "))
            }
            _ => tracing::warn!("the replicas could not all be compared: {}", problems.join("; ")),
        }
        let time = Some(time::to_timestamp(now().wall));
        let comparison = ReplicaComparison {
            lsn: at.lsn().to_string(),
            time,
            verdict: verdict.into(),
            problems,
        };
        Ok(self.comparison.lock().insert(comparison).clone())
    }

    pub(super) async fn compare_if_leading(&self) {
        if self.leads()
            && let Err(error) = self.compare_replicas().await
        {
            tracing::warn!("the replicas could not be compared: {error}");
        }
    }
}

fn judge(answers: &[(String, Result<Fingerprint>)]) -> (Verdict, Vec<String>) {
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
                "{part} differs between {}; replace the node that is outvoted",
                camps.join(", and ")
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
        judge(&answers.collect::<Vec<_>>()).0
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
