//! Tells clients what there is, and where: brokers, topics, their settings, and the coordinator.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use sillage_log::{Id, time};
use sillage_proto::{Error, Reason, Result};

use super::call::{Access, Call};
use crate::{
    code,
    host::Broker,
    wire::{Reader, Writer},
};

/// What a response has in place of the rights that a user has, which nobody has asked for.
const NO_OPERATIONS: i32 = i32::MIN;
const TOPIC_RESOURCE: i8 = 2;
/// The source of a setting that is the topic's own.
const TOPIC_SETTING: i8 = 1;

/// Any broker can serve any partition, but each that serves one of a topic's must count all of them. So this spreads
/// whole topics, and moves only those of a broker that comes or goes.
fn leader(brokers: &[Broker], topic: Id) -> i32 {
    let score = |id: &i32| {
        let mut hasher = DefaultHasher::new();
        (id, topic).hash(&mut hasher);
        hasher.finish()
    };
    brokers.iter().map(|broker| broker.id).max_by_key(score).unwrap_or(-1)
}

/// A node that is cut off ends the connection, so that the client asks another.
async fn latest(call: &Call<'_>) -> Result<Access> {
    call.latest()
        .await?
        .ok_or_else(|| Error::new(Reason::Unavailable, "this node can reach no leader"))
}

pub async fn metadata(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let named: Option<BTreeSet<String>> = request.nullable_array(Reader::string)?;
    let (access, cluster) = (latest(call).await?, call.server.host.cluster());
    let names =
        named.filter(|names| request.version > 0 || !names.is_empty()).unwrap_or_else(|| {
            let all = access.view.catalog.databases().flat_map(|database| database.topics.keys());
            all.filter(|name| access.topic(name).is_ok()).cloned().collect()
        });
    out.throttle_since(3).array(&cluster.brokers, |out, broker| {
        out.i32(broker.id)
            .string(&broker.host)
            .i32(broker.port.into())
            .since(1, |out| out.nullable_string(None))
    });
    out.since(2, |out| out.string(&cluster.id));
    out.since(1, |out| out.i32(cluster.coordinator.as_ref().map_or(-1, |broker| broker.id)));
    out.array(&names, |out, name| {
        let topic = access
            .topic(name)
            .and_then(|(_, def)| def.is_ready.then_some(def).ok_or(code::LEADER_NOT_AVAILABLE));
        let (id, partitions) = topic.map_or((0, 0), |def| (def.id, def.settings.partitions));
        let leader = leader(&cluster.brokers, id);
        out.i16(code::of(&topic)).string(name).since(1, |out| out.i8(0)).array(
            0..partitions,
            |out, partition| {
                // With no epoch, clients do not look for a log that a new leader has cut short, and none is.
                out.i16(code::NONE).i32(partition as i32).i32(leader).since(7, |out| out.i32(-1));
                for _ in ["replicas", "those in sync"] {
                    out.array(&cluster.brokers, |out, broker| out.i32(broker.id));
                }
                out.since(5, |out| out.i32(0))
            },
        );
        out.since(8, |out| out.i32(NO_OPERATIONS))
    });
    out.since(8, |out| out.i32(NO_OPERATIONS));
    Ok(())
}

pub fn find_coordinator(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (_key, is_transaction) = (request.string()?, request.since(1, Reader::i8)? == Some(1));
    let found = match call.server.host.cluster().coordinator {
        _ if is_transaction => Err(code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        found => found.ok_or(code::COORDINATOR_NOT_AVAILABLE),
    };
    out.throttle_since(1).i16(code::of(&found)).since(1, |out| out.nullable_string(None));
    match found {
        Ok(broker) => out.i32(broker.id).string(&broker.host).i32(broker.port.into()),
        Err(_) => out.i32(-1).string("").i32(-1),
    };
    Ok(())
}

pub async fn describe_configs(
    call: &Call<'_>,
    request: &mut Reader,
    out: &mut Writer,
) -> Result<()> {
    let resources: Vec<(_, _, Option<Vec<_>>)> =
        request.array(|own| Ok((own.i8()?, own.string()?, own.nullable_array(Reader::string)?)))?;
    let access = latest(call).await?;
    out.throttle_since(0).array(resources, |out, (kind, name, wanted)| {
        let topic = (kind == TOPIC_RESOURCE).then(|| access.topic(&name)).transpose();
        out.i16(code::of(&topic)).nullable_string(None).i8(kind).string(&name);
        let settings = topic.into_iter().flatten().flat_map(|(database, def)| {
            let own = database.retentions.get(&def.instance).and_then(|own| own.max_age);
            let age = own.or(database.retention().max_age).and_then(|age| age.try_into().ok());
            [
                ("cleanup.policy", "delete".into()),
                ("retention.ms", age.map_or(-1, |age| time::span(age) / 1000).to_string()),
            ]
        });
        let is_wanted = |name: &str| {
            wanted.as_ref().is_none_or(|all| all.is_empty() || all.iter().any(|own| own == name))
        };
        out.array(
            settings.filter(|(name, _)| is_wanted(name)),
            |out, (name, value): (_, String)| {
                let (is_read_only, is_secret, synonyms) = (1, 0, 0);
                out.string(name)
                    .string(&value)
                    .i8(is_read_only)
                    .i8(TOPIC_SETTING)
                    .i8(is_secret)
                    .i32(synonyms)
            },
        )
    });
    Ok(())
}
