//! Describes the capture instances, the topics and the consumers of every database, with their lag, from this
//! node's own data.

use std::collections::BTreeMap;

use sillage_capture::Changes;
use sillage_core::state::{Database, Rights, View};
use sillage_log::{Id, time};
use sillage_proto::{
    Result,
    v1::{DatabaseOverview, Instance, InstanceOverview},
};
use sillage_storage::fault::Fault;
use sillage_topic::Topics;

use super::Monitor;
use crate::lag::{describe_consumer, describe_topics};

pub struct Flow {
    /// With no jobs.
    pub databases: Vec<DatabaseOverview>,
    /// How many changes each instance has ever had.
    pub totals: BTreeMap<Id, Total>,
}

pub struct Total {
    pub database: String,
    pub instance: String,
    pub changes: u64,
}

struct Survey<'a> {
    changes: &'a Changes,
    topics: &'a Topics,
    view: &'a View,
    rights: Option<&'a Rights>,
    rates: &'a BTreeMap<Id, f64>,
    totals: BTreeMap<Id, Total>,
}

impl Survey<'_> {
    fn instances(&mut self, database: &Database) -> Result<Vec<InstanceOverview>, Fault> {
        let (traffic, mut list) = (self.changes.traffic(&database.name)?, Vec::new());
        let defs = BTreeMap::from_iter(database.instances().map(|def| (def.id, def)));
        for (id, instance) in self.changes.instances(&database.name)? {
            let (Some(def), Some(traffic)) = (defs.get(&id), traffic.get(&id)) else { continue };
            if self.rights.is_some_and(|rights| rights.on_changes(database, def).is_err()) {
                continue;
            }
            let total = Total {
                database: database.name.clone(),
                instance: def.schema.instance.clone(),
                changes: traffic.changes,
            };
            self.totals.insert(id, total);
            let source =
                database.table_by_id(def.table).and_then(|table| database.job(table.def.source?));
            list.push(InstanceOverview {
                instance: Some(Instance {
                    retention: database.retentions.get(&id).copied(),
                    ..instance
                }),
                source: source.map(|def| def.job.name.clone()).unwrap_or_default(),
                changes_per_second: self.rates.get(&id).copied().unwrap_or(0.0),
                oldest_time: traffic.oldest.map(time::to_timestamp),
            });
        }
        Ok(list)
    }

    fn database(&mut self, database: &Database) -> Result<DatabaseOverview, Fault> {
        let instances = match self.instances(database) {
            // It is not captured, or the log reader does not know it yet.
            Err(Fault::Refused(_)) => Vec::new(),
            instances => instances?,
        };
        let name = database.name.clone();
        let mut consumers = self.view.consumers(&name)?;
        consumers.retain(|one| {
            self.rights.is_none_or(|rights| rights.on_consumer(database, one).is_ok())
        });
        let describe =
            |consumer| describe_consumer((self.changes, self.topics), self.view, &name, consumer);
        let consumers = consumers.into_iter().map(describe).collect::<Result<_, _>>()?;
        let topics = describe_topics(self.topics, self.view, database, self.rights)?;
        Ok(DatabaseOverview { name, instances, consumers, topics, jobs: Vec::new() })
    }
}

impl Monitor {
    /// What these rights may see, or with none all.
    pub(super) async fn flow(&self, rights: Option<Rights>) -> Result<Flow> {
        let (view, rates) = (self.node.reads.own_view(), self.recent.lock().rates.clone());
        // A consumer's position must not lie ahead of the change tables.
        let _ = tokio::time::timeout(
            super::LEADERS_TIME,
            self.node.reads.read_log_through(view.lsn.index()),
        )
        .await;
        let topics = self.node.reads.topics.clone();
        let survey = move |changes: &Changes| {
            let (rights, totals) = (rights.as_ref(), BTreeMap::new());
            let mut survey =
                Survey { changes, topics: &topics, view: &view, rights, rates: &rates, totals };
            let databases = view.catalog.databases().map(|database| survey.database(database));
            Ok(Flow { databases: databases.collect::<Result<_, Fault>>()?, totals: survey.totals })
        };
        self.node.reads.read_changes(survey).await
    }
}
