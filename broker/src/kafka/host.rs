//! The node as Kafka's protocol sees it, with the list of brokers that its clients are given.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use sillage_core::{Outcome, Request, replication::NodeId, state::View};
use sillage_kafka::{Broker, Cluster};
use sillage_log::Id;
use sillage_memory::Lease;
use sillage_proto::{Error, Result};
use sillage_storage::fault::Fault;
use sillage_topic::Topics;
use tokio::time::sleep;

use crate::node::Node;

const SURVEY_EVERY: Duration = Duration::from_millis(500);

pub struct Host {
    node: Arc<Node>,
    /// The members that have a Kafka port and a leader, as of the last survey.
    brokers: Mutex<Vec<(NodeId, Broker)>>,
}

fn broker(id: NodeId, address: &str) -> Option<(NodeId, Broker)> {
    let (host, port) = address.rsplit_once(':')?;
    // A member's id is random, so any part of it will do. Java's client uses the upper half of the numbers itself.
    let number = (id >> 34) as i32;
    Some((
        id,
        Broker { id: number, host: host.trim_matches(['[', ']']).into(), port: port.parse().ok()? },
    ))
}

impl Host {
    pub fn new(node: Arc<Node>) -> Host {
        Host { node, brokers: Mutex::default() }
    }

    pub async fn survey(&self) {
        let greetings =
            self.node.membership.survey().await.into_iter().filter_map(|(_, greeting)| greeting);
        let serving = greetings.filter(|own| own.has_leader || own.id == self.node.raft.profile.id);
        *self.brokers.lock() =
            serving.filter_map(|own| broker(own.id, &own.report?.kafka_address)).collect();
    }

    pub async fn keep_surveying(&self) {
        let mut leader = self.node.raft.leader.subscribe();
        loop {
            tokio::select! {
                () = sleep(SURVEY_EVERY) => {}
                _ = leader.changed() => {}
            }
            self.survey().await;
        }
    }
}

#[tonic::async_trait]
impl sillage_kafka::Host for Host {
    fn topics(&self) -> &Arc<Topics> {
        &self.node.reads.topics
    }

    /// The Raft leader coordinates or, if it has no Kafka port, the first member that has one.
    fn cluster(&self) -> Cluster {
        let (status, brokers) = (self.node.raft.status(), self.brokers.lock());
        let coordinator = status
            .leader
            .and_then(|leader| brokers.iter().find(|(id, _)| *id == leader).or(brokers.first()));
        Cluster {
            id: format!("{:016x}", self.node.raft.cluster),
            brokers: brokers.iter().map(|(_, broker)| broker.clone()).collect(),
            coordinator: coordinator.map(|(_, broker)| broker.clone()),
            coordinates_in: coordinator
                .filter(|(id, _)| *id == self.node.raft.profile.id)
                .map(|_| status.term),
        }
    }

    async fn latest(&self) -> Result<Arc<View>> {
        let view = self.node.reads.keep_up().await?;
        let paced = view
            .catalog
            .databases()
            .filter(|own| !own.topics.is_empty() && own.capture_job != Default::default());
        for database in paced {
            self.node.reads.capture_through(&database.name, view.lsn.index()).await?;
        }
        self.current().await
    }

    async fn current(&self) -> Result<Arc<View>> {
        self.node.reads.view_at(self.node.reads.changes.frontier().index()).await
    }

    async fn news(&self, instances: &[Id], has_news: &(dyn Fn() -> bool + Sync)) {
        let mut catalog = self.node.reads.catalog.subscribe();
        tokio::select! {
            () = self.node.reads.news(instances, has_news), if !instances.is_empty() => {}
            _ = catalog.changed() => {}
        }
    }

    async fn submit(&self, request: Request) -> Result<Outcome> {
        let outcome = self.node.writes.submit(request).await?;
        self.node
            .reads
            .view_at(outcome.commit.unwrap_or_default().lsn().index())
            .await
            .map(|_| outcome)
    }

    async fn lease(&self, bytes: usize) -> Result<Lease> {
        self.node.pages.wait_for_memory("a Kafka request", bytes).await
    }

    fn report(&self, fault: Fault) -> Error {
        self.node.reads.report(fault)
    }
}
