//! Describes the capture instances and the consumers of every database, with their lag, from this
//! node's own data.

use std::{collections::BTreeMap, time::Duration};

use sillage_capture::{Changes, GapStop, Selection, token::Token};
use sillage_core::state::{ConsumerState, Database, Rights, View};
use sillage_log::{
    Id,
    time::{self, Micros},
};
use sillage_proto::{
    Result,
    v1::{Consumer, DatabaseOverview, Instance, InstanceOverview},
};
use sillage_storage::fault::Fault;

use super::Monitor;
use crate::node::now;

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

fn duration(micros: Micros) -> Option<sillage_proto::Duration> {
    Duration::from_micros(micros.max(0) as u64).try_into().ok()
}

pub fn describe_consumer(
    changes: &Changes,
    view: &View,
    database: &str,
    consumer: ConsumerState,
) -> Result<Consumer, Fault> {
    let source = Selection { database: database.to_owned(), instances: consumer.instances.clone() };
    let (now, known) = (now().wall, view.catalog.database(database).ok());
    let stop = known.and_then(|known| consumer.gap_stop(known));
    let ahead = changes.lag(&source, &consumer.position).and_then(|lag| {
        let next_gap =
            |stop: &GapStop| changes.next_gap(&source, &consumer.position, stop.accepted);
        Ok((lag, stop.as_ref().map_or(Ok(None), next_gap)?))
    });
    let (lag, gap, problem) = match ahead {
        Ok((lag, gap)) => {
            let refusal = stop.zip(gap.as_ref()).map(|(stop, gap)| stop.refusal(database, gap));
            (lag, gap, refusal.map(|error| error.message).unwrap_or_default())
        }
        Err(Fault::Refused(error)) => (Default::default(), None, error.message),
        Err(fault) => return Err(fault),
    };
    let ages = lag.since.iter().map(|&(id, since)| (id, now.saturating_sub(since)));
    let left =
        ages.clone().filter_map(|(id, age)| Some(known?.longest_hold(id).saturating_sub(age)));
    let owner = view.catalog.principals.get(consumer.owner);
    Ok(Consumer {
        name: consumer.name,
        dropped_instances: changes.dropped_names(&source, &consumer.position.instances),
        instances: consumer.instances,
        position: consumer.position.to_token(),
        through_lsn: consumer.position.after.through().to_string(),
        update_time: Some(time::to_timestamp(consumer.update_time)),
        lag_changes: lag.changes,
        lag_time: duration(ages.map(|(_, age)| age).max().unwrap_or(0)),
        problem,
        filters: consumer.filters,
        owner: owner.map(|owner| owner.name.clone()).unwrap_or_default(),
        paused: consumer.paused,
        expires_in: left.min().and_then(duration),
        accept_gaps: consumer.accept_gaps,
        gap,
    })
}

struct Survey<'a> {
    changes: &'a Changes,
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
        let describe = |consumer| describe_consumer(self.changes, self.view, &name, consumer);
        let consumers = consumers.into_iter().map(describe).collect::<Result<_, _>>()?;
        Ok(DatabaseOverview { name, instances, consumers, jobs: Vec::new() })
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
        let survey = move |changes: &Changes| {
            let (rights, totals) = (rights.as_ref(), BTreeMap::new());
            let mut survey = Survey { changes, view: &view, rights, rates: &rates, totals };
            let databases = view.catalog.databases().map(|database| survey.database(database));
            Ok(Flow { databases: databases.collect::<Result<_, Fault>>()?, totals: survey.totals })
        };
        self.node.reads.read_changes(survey).await
    }
}
