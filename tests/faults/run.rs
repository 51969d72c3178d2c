//! One run: a cluster under the workload, from its start to the verdict.

use std::time::{Duration, Instant};

use fastrand::Rng;
use sillage_client::{
    Result,
    v1::{CompareReplicasRequest, Verdict, cluster_service_client::ClusterServiceClient},
};
use sillage_harness::{Cluster, until, within};

use crate::{
    check,
    history::{Call, History, Outcome},
    workload::{Workload, tables},
};

pub const ALL: [usize; 3] = [0, 1, 2];

pub struct Run {
    pub workload: Workload,
    pub cluster: Cluster,
    pub random: Rng,
    rounds: u32,
    end: Option<Instant>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

pub fn others(node: usize) -> [usize; 2] {
    [(node + 1) % 3, (node + 2) % 3]
}

impl Run {
    pub async fn start() -> Run {
        Run::start_with(|_| {}).await
    }

    /// `prepare` sets the nodes up before their first start.
    pub async fn start_with(prepare: impl FnOnce(&mut Cluster)) -> Run {
        let seed = setting("SILLAGE_FAULT_SEED", 1);
        println!("SILLAGE_FAULT_SEED={seed}");
        let mut random = Rng::with_seed(seed);
        let mut cluster = Cluster::new(env!("CARGO_BIN_EXE_sillage-tested"), ALL.len());
        prepare(&mut cluster);
        cluster.found().await;
        let workload = Workload::start(&cluster, &mut random).await;
        let mut run = Run { workload, cluster, random, rounds: 0, end: None };
        run.progress(&ALL).await;
        run
    }

    /// Whether to make another round of faults: `least` in any case, and more while there is time.
    pub fn goes_on(&mut self, least: u32) -> bool {
        let seconds = Duration::from_secs(setting("SILLAGE_FAULT_SECONDS", 0));
        let end = *self.end.get_or_insert_with(|| Instant::now() + seconds);
        self.rounds += 1;
        self.rounds <= least || Instant::now() < end
    }

    /// The leader in two rounds of three, the first among them.
    pub async fn victim(&mut self) -> usize {
        let leader = self.cluster.leader().await;
        if self.rounds % 3 == 2 { others(leader)[self.random.usize(..2)] } else { leader }
    }

    pub async fn linger(&mut self, most_millis: u64) {
        tokio::time::sleep(Duration::from_millis(self.random.u64(..most_millis))).await;
    }

    /// Waits until each of `nodes` has ended a call that begins from now on and that `counts`.
    pub async fn await_calls(
        &mut self,
        nodes: &[usize],
        what: &str,
        counts: impl Fn(&Call) -> bool,
    ) {
        let record = self.workload.record.clone();
        let since = record.now();
        until(&format!("{what} through the nodes {nodes:?}"), async || {
            self.workload.assert_alive();
            for &node in nodes {
                assert_eq!(self.cluster[node].exit_status(), None, "node {node} has exited");
            }
            let calls = &record.history.lock().calls;
            let recent = calls.iter().rev().take_while(|call| call.ended > since);
            let recent = Vec::from_iter(recent.filter(|call| call.began > since && counts(call)));
            nodes.iter().all(|&node| recent.iter().any(|call| call.node == node))
        })
        .await;
    }

    /// Waits until each of `nodes` has taken a write and served a read.
    pub async fn progress(&mut self, nodes: &[usize]) {
        self.await_calls(nodes, "a write", |call| matches!(call.outcome, Outcome::Committed(_)))
            .await;
        self.await_calls(nodes, "a read", |call| matches!(call.outcome, Outcome::Found(_))).await;
    }

    /// Waits until each of `nodes` has left a call unanswered, which shows that a fault bites.
    pub async fn silence(&mut self, nodes: &[usize]) {
        self.await_calls(nodes, "a call to fail", |call| call.outcome == Outcome::Unknown).await;
    }

    /// Waits until `node` has refused to go on, and gives its reason.
    pub async fn last_words(&mut self, node: usize) -> String {
        let status = self.cluster[node].exited().await;
        assert_eq!(status.code(), Some(1), "a panic, a signal or a clean exit is no refusal");
        let log = self.cluster[node].log();
        log.lines().rfind(|line| line.starts_with("error: ")).expect("a reason").to_owned()
    }

    /// Records all that one node has, if it gives that at the first try.
    pub async fn sight(&self, node: usize) -> Result<()> {
        let (client, record) = (self.cluster[node].impatient_client(), &self.workload.record);
        let sighting = tables::sight(&client, node, record.now()).await?;
        record.history.lock().sightings.push(sighting);
        Ok(())
    }

    /// Has `node` compare the replicas, and says whether all could be compared. None may differ.
    pub async fn replicas_are_equal(&self, node: usize) -> bool {
        let mut client = ClusterServiceClient::new(self.cluster[node].channel());
        let answer =
            within("a comparison", client.compare_replicas(CompareReplicasRequest {})).await;
        let Ok(answer) = answer else { return false };
        let comparison = answer.into_inner().comparison.unwrap();
        assert_ne!(comparison.verdict(), Verdict::Different, "{:#?}", comparison.problems);
        comparison.verdict() == Verdict::Equal
    }

    /// Requires progress through every node, stops the clients, and checks the history.
    pub async fn finish(mut self) {
        self.progress(&ALL).await;
        self.workload.stop_writers().await;
        until("the replicas to be equal", async || self.replicas_are_equal(0).await).await;
        for node in ALL {
            until("a node to give its data", async || self.sight(node).await.is_ok()).await;
        }
        self.workload.stop_consumer().await;
        let mut history = std::mem::take(&mut *self.workload.record.history.lock());
        // A write whose client gave up can still land, after the last sighting.
        let end = history.sightings.last().and_then(|last| last.changes.last()).unwrap().lsn;
        history.consumed.retain(|change| change.lsn <= end);
        let broken = check::broken_promises(&history);
        assert!(broken.is_empty(), "{broken:#?}\n{}", keep(&history));

        let unknown = history.calls.iter().filter(|call| call.outcome == Outcome::Unknown).count();
        let (calls, changes) = (history.calls.len(), history.consumed.len());
        let rounds = self.rounds.saturating_sub(1);
        println!("{rounds} rounds, {calls} calls, {unknown} unanswered, {changes} changes");
    }
}

/// Saves the history of a failed run, and says where.
fn keep(history: &History) -> String {
    let path = format!("{}/history-{:08x}.txt", env!("CARGO_TARGET_TMPDIR"), fastrand::u32(..));
    std::fs::write(&path, format!("{history:?}").replace("}, ", "},\n")).unwrap();
    format!("the history is in {path}")
}
