//! What cleanup goes by: the retention of a database and its instances, who holds changes, and a
//! clock that does not believe a sudden jump.

use std::time::Duration;

use sillage_capture::{
    Hold, Mark, Policy, Result, Rules,
    log::Id,
    time::{self, Micros},
};
use sillage_proto::v1::Retention;

use super::{Database, Pins, View};
use crate::Now;

const DAY_SECONDS: i64 = 24 * 3600;
/// A step of the clock forward by more than this is a jump.
const JUMP: Micros = time::span(Duration::from_secs(60));
/// How long a jump must stand before cleanup believes it.
const DOUBT: Micros = time::span(Duration::from_secs(3600));

impl Database {
    /// Its own retention, with the defaults filled in.
    pub fn retention(&self) -> Retention {
        let own = self.retentions.get(&self.id).copied().unwrap_or_default();
        let days = |days| Some(sillage_proto::Duration { seconds: days * DAY_SECONDS, nanos: 0 });
        Retention { max_age: own.max_age.or(days(3)), max_hold: own.max_hold.or(days(4)), ..own }
    }

    /// The age up to which a consumer can hold the changes of an instance.
    pub fn longest_hold(&self, instance: Id) -> Micros {
        let own = self.retentions.get(&instance).copied().unwrap_or_default();
        let policy = policy(own, self.retention());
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
    /// What cleanup of a database goes by, as of this view.
    pub fn rules(&self, database: &str, pins: &Pins) -> Result<Rules> {
        let database = self.catalog.database(database)?;
        let consumers = self.consumers(&database.name)?.into_iter().map(|consumer| Hold {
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
                after: Mark::end_of(lsn),
            }));
        }
        let (shared, own) =
            (database.retention(), |id| database.retentions.get(&id).copied().unwrap_or_default());
        Ok(Rules {
            database: database.name.clone(),
            policy: policy(shared, shared),
            instances: database
                .instances()
                .map(|instance| (instance.id, policy(own(instance.id), shared)))
                .collect(),
            holds,
        })
    }
}

/// The wall clock, but a jump forward counts only after it has stood for an hour. A wrong clock
/// would otherwise purge every change at once.
#[derive(Default)]
pub struct CleanupClock {
    /// How far the wall clock is believed to be ahead of the steady one.
    offset: Option<Micros>,
    /// When it was first seen to have jumped, by the steady clock.
    jumped_at: Option<Micros>,
}

impl CleanupClock {
    /// The time for cleanup.
    pub fn read(&mut self, now: Now) -> Micros {
        let offset = now.wall - now.steady;
        let believed = *self.offset.get_or_insert(offset);
        if offset - believed > JUMP
            && now.steady - *self.jumped_at.get_or_insert(now.steady) < DOUBT
        {
            return now.steady + believed;
        }
        (self.offset, self.jumped_at) = (Some(offset), None);
        now.wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_forward_counts_only_once_it_has_stood() {
        let mut clock = CleanupClock::default();
        let mut read = |steady, offset| clock.read(Now { wall: steady + offset, steady }) - steady;
        assert_eq!(read(0, 1000), 1000);
        assert_eq!(read(5, 9 * DOUBT), 1000);
        assert_eq!(read(10, 1001), 1001);
        assert_eq!(read(DOUBT, 9 * DOUBT), 1001);
        assert_eq!(read(2 * DOUBT, 9 * DOUBT), 9 * DOUBT);
        assert_eq!(read(3 * DOUBT, 0), 0);
    }
}
