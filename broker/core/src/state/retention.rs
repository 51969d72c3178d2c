//! Gathers the [`Rules`] that cleanup follows: the retention of a database and of its instances,
//! and the holds of consumers and table snapshots on changes that they still need.

use sillage_capture::{Hold, Policy, Rules};
use sillage_log::{
    Id, Mark,
    time::{self, Micros},
};
use sillage_proto::v1::Retention;
use sillage_storage::fault::Result;

use super::{Database, Pins, View};

const DAY_SECONDS: i64 = 24 * 3600;

impl Database {
    /// The retention that was set on the database or instance `id`, with no defaults filled in.
    fn retention_set_on(&self, id: Id) -> Retention {
        self.retentions.get(&id).copied().unwrap_or_default()
    }

    /// The database's own retention, with the defaults filled in.
    pub fn retention(&self) -> Retention {
        let own = self.retention_set_on(self.id);
        let days = |days| Some(sillage_proto::Duration { seconds: days * DAY_SECONDS, nanos: 0 });
        Retention { max_age: own.max_age.or(days(3)), max_hold: own.max_hold.or(days(4)), ..own }
    }

    /// The age up to which a consumer can hold the changes of an instance.
    pub fn longest_hold(&self, instance: Id) -> Micros {
        let policy = policy(self.retention_set_on(instance), self.retention());
        policy.max_age.saturating_add(policy.max_hold)
    }
}

fn policy(own: Retention, fallback: Retention) -> Policy {
    let span = |given: Option<sillage_proto::Duration>| {
        given.and_then(|given| given.try_into().ok()).map_or(Micros::MAX, time::span)
    };
    Policy {
        max_age: span(own.max_age.or(fallback.max_age)),
        max_hold: span(own.max_hold.or(fallback.max_hold)),
        max_bytes: own.max_bytes,
    }
}

impl View {
    /// The rules for a cleanup of `database`, as of this view. They lack the holds of topics and of Kafka
    /// groups, which only change tables can tell.
    pub fn rules(&self, database: &str, pins: &Pins) -> Result<Rules> {
        let database = self.catalog.database(database)?;
        let consumers = self.consumers(&database.name)?.into_iter().filter(|own| !own.is_group());
        let consumers = consumers.map(|consumer| Hold {
            consumer: consumer.name,
            instances: consumer.position.instances,
            after: consumer.position.after,
        });
        let mut holds: Vec<_> = consumers.collect();
        for (lsn, snapshot) in pins.of_database(database.id) {
            let instances =
                database.instances().filter(|instance| snapshot.tables.contains(&instance.table));
            holds.extend(instances.map(|instance| Hold {
                consumer: String::new(),
                instances: vec![instance.id],
                after: snapshot.past.unwrap_or(Mark::end_of(lsn)),
            }));
        }
        let shared = database.retention();
        let own = |id| (id, policy(database.retention_set_on(id), shared));
        let instances = database.instances().map(|instance| own(instance.id)).collect();
        Ok(Rules {
            database: database.name.clone(),
            policy: policy(shared, shared),
            instances,
            holds,
        })
    }
}
