//! The clients of a run, and the record that they share.

mod clients;
pub mod tables;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use parking_lot::Mutex;
use sillage_harness::{Cluster, within};
use tokio::task::JoinSet;

use crate::history::{Action, Call, History, Moment, Outcome};

#[derive(Default)]
pub struct Record {
    pub history: Mutex<History>,
    clock: AtomicU64,
    writers_stop: AtomicBool,
    consumer_stops: AtomicBool,
}

impl Record {
    /// Never 0, and never the same twice.
    pub fn now(&self) -> Moment {
        self.clock.fetch_add(1, SeqCst) + 1
    }

    fn note(&self, node: usize, began: Moment, action: Action, outcome: Outcome) {
        self.history.lock().calls.push(Call { node, action, outcome, began, ended: self.now() });
    }
}

pub struct Workload {
    pub record: Arc<Record>,
    writers: JoinSet<()>,
    consumer: JoinSet<()>,
}

impl Workload {
    pub async fn start(cluster: &Cluster, random: &mut fastrand::Rng) -> Workload {
        tables::create(&cluster.client()).await;
        let record = Arc::new(Record::default());
        let (mut writers, mut consumer) = (JoinSet::new(), JoinSet::new());
        for (index, node) in cluster.nodes.iter().enumerate() {
            for _ in 0..2 {
                let client = node.impatient_client();
                writers.spawn(clients::use_registers(record.clone(), index, client, random.fork()));
            }
            let nodes = cluster.nodes.iter().map(|node| node.impatient_client()).collect();
            writers.spawn(clients::append(record.clone(), nodes, random.fork()));
        }
        consumer.spawn(clients::consume(record.clone(), cluster.client(), random.fork()));
        Workload { record, writers, consumer }
    }

    /// Passes on the panic of a client.
    pub fn assert_alive(&mut self) {
        let ended = self.writers.try_join_next().or_else(|| self.consumer.try_join_next());
        assert!(ended.is_none(), "a client ended early: {ended:?}");
    }

    /// Lets each writer finish its call.
    pub async fn stop_writers(&mut self) {
        self.record.writers_stop.store(true, SeqCst);
        within("the writers to end", std::mem::take(&mut self.writers).join_all()).await;
    }

    /// Lets the consumer catch up.
    pub async fn stop_consumer(&mut self) {
        self.record.consumer_stops.store(true, SeqCst);
        within("the consumer to catch up", std::mem::take(&mut self.consumer).join_all()).await;
    }
}
