//! Describes topics, and consumers with how far they are behind, from this node's own data.

use std::{sync::Arc, time::Duration};

use sillage_capture::{Changes, GapStop, Lag, Selection, token::Token};
use sillage_core::state::{ConsumerState, Database, Rights, TopicPlan, View};
use sillage_log::time::{self, Micros};
use sillage_proto::v1::{Consumer, Topic};
use sillage_storage::fault::Fault;
use sillage_topic::{Topics, gap_refusal, group_place};

use crate::node::now;

pub fn duration(micros: Micros) -> Option<sillage_proto::Duration> {
    Duration::from_micros(micros.max(0) as u64).try_into().ok()
}

/// The topics of a database that these rights may read, or with none all.
pub fn describe_topics(
    topics: &Topics,
    view: &View,
    database: &Database,
    rights: Option<&Rights>,
) -> Result<Vec<Topic>, Fault> {
    let mut list = Vec::new();
    for def in database
        .topics
        .values()
        .filter(|def| rights.is_none_or(|own| own.on_topic(database, def).is_ok()))
    {
        let (name, instance) = (def.name.clone(), def.first_instance.schema.instance.clone());
        let mut topic = Topic {
            name,
            instance,
            settings: Some(def.settings.clone()),
            ready: def.is_ready,
            ..Topic::default()
        };
        if let Some(own) = topics.open(view, database, def) {
            let extent = own.extent()?;
            topic.records = extent.end.records - extent.floor.records;
            topic.gap = extent.gap.map(|mark| own.gap_event(mark)).transpose()?;
        }
        topic.problem = match &topic.gap {
            Some(event) => gap_refusal(&database.name, &def.name, event).message,
            None if database.instance_by_id(def.instance).is_none() => {
                "its table was dropped, or is captured no more; it goes once its groups have read it, or when it is dropped".into()
            }
            None if database.capture_job.stopped && !def.is_ready => "it waits for the capture job, which is stopped; start that".into(),
            None => String::new(),
        };
        list.push(topic);
    }
    for (table, plan) in TopicPlan::due(&view.catalog, database)
        .filter(|(table, _)| rights.is_none_or(|own| own.sees(table).is_ok()))
    {
        let settings = database.topic_rule.as_ref().and_then(|rule| rule.settings.clone());
        let name = TopicPlan::name_of(table, &settings.clone().unwrap_or_default());
        list.extend(plan.err().map(|error| Topic {
            name,
            settings,
            problem: error.message,
            ..Topic::default()
        }));
    }
    Ok(list)
}

/// What a Kafka group has in place of a position: the least of its places in its topics.
fn describe_group(
    topics: &Topics,
    view: &View,
    database: &Database,
    group: &ConsumerState,
) -> Result<(Consumer, Lag), Fault> {
    let holders = view.roster(&group.name)?.map_or(0, |roster| roster.members.len() as u32);
    let (mut consumer, mut lag, mut through) =
        (Consumer { holders, ..Consumer::default() }, Lag::default(), view.lsn);
    for committed in &group.topics {
        let def = committed.topic_in(database);
        let Some(topic) = def.and_then(|def| topics.open(view, database, def)) else { continue };
        let (extent, name) = (topic.extent()?, &committed.name);
        let place = group_place(&topic, &extent, committed)?;
        consumer.topics.push(name.clone());
        consumer.instances.push(topic.def.first_instance.schema.instance.clone());
        (lag.changes, through) = (lag.changes + place.lag, through.min(place.after.through()));
        lag.since.extend(place.since.map(|since| (topic.def.instance, since)));
        if let Some(partition) = place.expired {
            consumer.gap = None;
            consumer.problem = format!(
                "cleanup has removed records that the group had not read, as in partition {partition} of {name}; its \
                 clients go on as their auto.offset.reset says"
            );
        } else if let Some(mark) = extent.gap.filter(|_| consumer.problem.is_empty()) {
            let event = consumer.gap.insert(topic.gap_event(mark)?);
            consumer.problem = gap_refusal(&database.name, name, event).message;
        }
    }
    consumer.instances.sort_unstable();
    consumer.instances.dedup();
    Ok((Consumer { through_lsn: through.to_string(), ..consumer }, lag))
}

/// What any other consumer has.
fn describe_position(
    changes: &Changes,
    known: Option<&Arc<Database>>,
    database: &str,
    consumer: &ConsumerState,
) -> Result<(Consumer, Lag), Fault> {
    let source = Selection { database: database.to_owned(), instances: consumer.instances.clone() };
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
    let described = Consumer {
        dropped_instances: changes.dropped_names(&source, &consumer.position.instances),
        instances: source.instances,
        position: consumer.position.to_token(),
        through_lsn: consumer.position.after.through().to_string(),
        problem,
        gap,
        shards: consumer.sharing.as_ref().map_or(0, |own| own.count()),
        holders: consumer.sharing.as_ref().map_or(0, |own| own.holders(now().wall)),
        ..Consumer::default()
    };
    Ok((described, lag))
}

pub fn describe_consumer(
    (changes, topics): (&Changes, &Topics),
    view: &View,
    database: &str,
    consumer: ConsumerState,
) -> Result<Consumer, Fault> {
    let (now, known) = (now().wall, view.catalog.database(database).ok());
    let (described, lag) = match known.filter(|_| consumer.is_group()) {
        Some(known) => describe_group(topics, view, known, &consumer)?,
        None => describe_position(changes, known, database, &consumer)?,
    };
    let ages = lag.since.iter().map(|&(id, since)| (id, now.saturating_sub(since)));
    let left =
        ages.clone().filter_map(|(id, age)| Some(known?.longest_hold(id).saturating_sub(age)));
    let owner = view.catalog.principals.get(consumer.owner);
    Ok(Consumer {
        name: consumer.name,
        update_time: Some(time::to_timestamp(consumer.update_time)),
        lag_changes: lag.changes,
        lag_time: duration(ages.map(|(_, age)| age).max().unwrap_or(0)),
        filters: consumer.filters,
        owner: owner.map(|owner| owner.name.clone()).unwrap_or_default(),
        paused: consumer.paused,
        expires_in: left.min().and_then(duration),
        accept_gaps: consumer.accept_gaps,
        ..described
    })
}
