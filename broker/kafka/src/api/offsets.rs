//! Stores and reads the offsets that groups commit.

use std::collections::BTreeMap;

use sillage_core::{Command, OffsetCommit, state::Committed};
use sillage_proto::{Reason, Result};

use super::{
    call::{Access, Call},
    fetch::topic_ends,
};
use crate::{
    code::{self, Code},
    wire::{Partitions, Reader, Writer},
};

/// Kafka's default limit on the text that is committed with an offset.
const METADATA_BYTES: usize = 4096;

type Offsets = Partitions<(i64, String)>;

fn check_partition(
    access: &Access,
    (name, partition): (&str, i32),
    (offset, text): &(i64, String),
) -> Result<(), Code> {
    let (_, def) = access.topic(name)?;
    match u32::try_from(partition) {
        _ if text.len() > METADATA_BYTES => Err(code::OFFSET_METADATA_TOO_LARGE),
        _ if *offset < 0 => Err(code::OFFSET_OUT_OF_RANGE),
        Ok(partition) if def.is_ready && partition < def.settings.partitions => Ok(()),
        _ => Err(code::UNKNOWN_TOPIC_OR_PARTITION),
    }
}

/// Stores the offsets that are valid, in one commit for each database.
async fn store(
    call: &Call<'_>,
    access: &Access,
    template: OffsetCommit,
    offsets: &Offsets,
) -> Result<(), Code> {
    let (known, mut commits) = (access.consumers(&template.group)?, BTreeMap::new());
    for (name, partitions) in offsets {
        let Ok((database, def)) = access.topic(name) else { continue };
        let mut topic = Committed { name: name.clone(), topic: def.id, ..Committed::default() };
        for (&partition, own) in partitions
            .iter()
            .filter(|(partition, own)| check_partition(access, (name, **partition), own).is_ok())
        {
            topic.offsets.insert(partition as u32, own.0 as u64);
            topic.metadata.extend((!own.1.is_empty()).then(|| (partition as u32, own.1.clone())));
        }
        if topic.offsets.is_empty() {
            continue;
        } else if known
            .iter()
            .flat_map(|(_, consumer)| &consumer.topics)
            .all(|own| own.topic != def.id)
        {
            let (access, name) = (access.clone(), name.clone());
            let ends = call.blocking(move |host| topic_ends(host, &access, &name)).await;
            topic.first_ends =
                ends.ok().and_then(Result::ok).ok_or(code::COORDINATOR_LOAD_IN_PROGRESS)?;
        }
        commits.entry(&database.name).or_insert_with(|| template.clone()).topics.push(topic);
    }
    for (database, commit) in commits {
        call.submit(database, Command::CommitOffsets(Box::new(commit))).await.map_err(|error| {
            match error.reason {
                Reason::ConsumerFenced if template.member.is_empty() => code::UNKNOWN_MEMBER_ID,
                Reason::ConsumerFenced => code::ILLEGAL_GENERATION,
                Reason::PermissionDenied | Reason::Unauthenticated => {
                    code::GROUP_AUTHORIZATION_FAILED
                }
                Reason::AlreadyExists => code::INVALID_GROUP_ID,
                Reason::UnknownObject | Reason::UnknownDatabase => code::UNKNOWN_TOPIC_OR_PARTITION,
                _ => code::NOT_COORDINATOR,
            }
        })?;
    }
    Ok(())
}

pub async fn commit(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (group, generation, member) = (request.string()?, request.i32()?, request.string()?);
    let instance = request.since(7, Reader::nullable_string)?.flatten();
    let _retention = (request.version <= 4).then(|| request.i64()).transpose()?;
    let offsets = request.partitions(|own| {
        let (offset, _epoch) = (own.i64()?, own.since(6, Reader::i32)?);
        Ok((offset, own.string()?))
    })?;
    // The leader checks the rights again, and a topic that was fetched from is known here or soon will be.
    let mut access = call.current().await?;
    if offsets.keys().any(|name| access.topic(name).is_err()) {
        access = call.latest().await?.unwrap_or(access);
    }
    let admitted = call.server.groups.with(|groups, now| match groups.get_mut(&group) {
        _ if generation < 0 && member.is_empty() => Ok(()),
        Some(known) => {
            access.check_owner(known.roster.owner)?;
            known.check_commit((&member, instance.as_deref()), generation, now)
        }
        None => Err(code::UNKNOWN_MEMBER_ID),
    });
    let stored = match admitted.await {
        Ok(()) => {
            store(
                call,
                &access,
                OffsetCommit { group, member, generation, topics: Vec::new() },
                &offsets,
            )
            .await
        }
        refused => refused,
    };
    out.throttle_since(3).partitions(&offsets, |out, which, own| {
        out.i16(code::of(&stored.and(check_partition(&access, which, own))))
    });
    Ok(())
}

pub async fn fetch(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (group, named) = (request.string()?, request.nullable_partitions(|_| Ok(()))?);
    let access = call.latest().await?;
    let stored = access.as_ref().ok_or(code::NOT_COORDINATOR).and_then(|access| {
        let topics =
            access.consumers(&group)?.into_iter().flat_map(|(_, consumer)| consumer.topics);
        let is_current =
            |own: &Committed| access.topic(&own.name).is_ok_and(|(_, def)| def.id == own.topic);
        Ok(BTreeMap::from_iter(topics.filter(is_current).map(|own| (own.name.clone(), own))))
    });
    let asked = named.unwrap_or_else(|| {
        let partitions =
            |own: &Committed| own.offsets.keys().map(|partition| (*partition as i32, ())).collect();
        stored.iter().flatten().map(|(name, own)| (name.clone(), partitions(own))).collect()
    });
    out.throttle_since(3).partitions(&asked, |out, (name, partition), ()| {
        let (topic, partition) =
            (stored.as_ref().ok().and_then(|all| all.get(name)), partition as u32);
        let offset =
            topic.and_then(|own| own.offsets.get(&partition)).map_or(-1, |offset| *offset as i64);
        let text = topic.and_then(|own| own.metadata.get(&partition)).map_or("", |text| text);
        let is_denied = access
            .as_ref()
            .is_some_and(|own| own.topic(name).err() == Some(code::TOPIC_AUTHORIZATION_FAILED));
        let code = if is_denied { code::TOPIC_AUTHORIZATION_FAILED } else { code::of(&stored) };
        out.i64(offset).since(5, |out| out.i32(-1)).string(text).i16(code)
    });
    out.since(2, |out| out.i16(code::of(&stored)));
    Ok(())
}
