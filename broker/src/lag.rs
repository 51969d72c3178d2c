//! Describes a consumer, with how far it is behind, from this node's own data.

use std::time::Duration;

use sillage_capture::{Changes, GapStop, Selection, token::Token};
use sillage_core::state::{ConsumerState, View};
use sillage_log::time::{self, Micros};
use sillage_proto::v1::Consumer;
use sillage_storage::fault::Fault;

use crate::node::now;

pub fn duration(micros: Micros) -> Option<sillage_proto::Duration> {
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
