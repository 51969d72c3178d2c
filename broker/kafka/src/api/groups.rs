//! The requests of a group's members, and those that list, describe and delete groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use bytes::Bytes;
use sillage_core::{
    Command, ConsumerCommand,
    state::{GroupMember, Roster},
};
use sillage_proto::Result;
use tokio::time::Instant;

use super::call::{Access, Call};
use crate::{
    code::{self, Code},
    group::{Group, Join, Joined},
    wire::{Reader, Writer},
};

/// The session timeouts that a member can have, in milliseconds. Its timeout for a rebalance can be up to a day.
const SESSION_TIMEOUTS: RangeInclusive<i32> = 1000..=1_800_000;
const LONGEST_REBALANCE: i32 = 86_400_000;
/// What a member takes in memory, beside its subscriptions.
const MEMBER_BYTES: usize = 8 << 10;
/// How much of a client's own name goes into its member's id.
const CLIENT_BYTES: usize = 200;

/// Works on a group that the user takes part in.
async fn with_group<T>(
    call: &Call<'_>,
    name: &str,
    work: impl FnOnce(&mut Group, Instant) -> Result<T, Code>,
) -> Result<Result<T, Code>> {
    let access = call.current().await?;
    let done = call.server.groups.with(|groups, now| {
        let group = groups.get_mut(name).ok_or(code::UNKNOWN_MEMBER_ID)?;
        access.check_owner(group.roster.owner).and_then(|()| work(group, now))
    });
    Ok(done.await)
}

pub async fn join(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (name, session) = (request.string()?, request.i32()?);
    let (rebalance, id) = (request.since(1, Reader::i32)?.unwrap_or(session), request.string()?);
    let (instance, protocol_type) =
        (request.since(5, Reader::nullable_string)?.flatten(), request.string()?);
    let offered: Vec<_> = request.array(|own| Ok((own.string()?, own.bytes()?)))?;
    let (protocols, subscriptions) = offered.into_iter().unzip();
    let client = call.client[..call.client.floor_char_boundary(CLIENT_BYTES)].to_owned();
    let new_id = format!("{client}-{}", uuid::Uuid::new_v4());
    let member = GroupMember {
        id: id.clone(),
        instance,
        client,
        host: format!("/{}", call.address),
        session_timeout: session as u32,
        rebalance_timeout: rebalance.clamp(0, LONGEST_REBALANCE) as u32,
        protocols,
        subscriptions,
        assignment: Bytes::new(),
    };
    let (access, lease) = (
        call.current().await?,
        Some(call.server.host.lease(MEMBER_BYTES + call.lease.bytes() / 2).await?),
    );
    let joining = call.server.groups.with(|groups, now| {
        access.consumers(&name)?;
        if !SESSION_TIMEOUTS.contains(&session) {
            return Err(code::INVALID_SESSION_TIMEOUT);
        }
        let group = groups
            .entry(name.clone())
            .or_insert_with(|| Group::stored(Roster { group: name, ..Roster::default() }, now));
        if group.roster.members.is_empty() {
            group.roster.owner = access.rights.user().id;
        }
        access.check_owner(group.roster.owner)?;
        group.join(Join { member, new_id, protocol_type, lease }, now)
    });
    let joined = async { joining.await?.await.unwrap_or(Err(code::NOT_COORDINATOR)) }.await;
    out.throttle_since(2).i16(code::of(&joined));
    let joined = joined.unwrap_or(Joined { generation: -1, member: id, ..Joined::default() });
    out.i32(joined.generation)
        .string(&joined.protocol)
        .string(&joined.leader)
        .string(&joined.member);
    out.array(&joined.members, |out, (id, instance, subscription)| {
        out.string(id).since(5, |out| out.nullable_string(instance.as_deref())).bytes(subscription)
    });
    Ok(())
}

pub async fn sync(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (name, generation, member) = (request.string()?, request.i32()?, request.string()?);
    let instance = request.since(3, Reader::nullable_string)?.flatten();
    let assignments = request.array(|own| Ok((own.string()?, own.bytes()?)))?;
    let sync = |group: &mut Group, now| {
        group.sync((&member, instance.as_deref()), generation, assignments, now)
    };
    let assigned = match with_group(call, &name, sync).await? {
        Ok((answer, roster)) => {
            if let Some(roster) = roster {
                call.server.groups.save(roster).await;
            }
            answer.await.unwrap_or(Err(code::NOT_COORDINATOR))
        }
        Err(code) => Err(code),
    };
    out.throttle_since(1).i16(code::of(&assigned)).bytes(&assigned.unwrap_or_default());
    Ok(())
}

pub async fn heartbeat(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (name, generation, member) = (request.string()?, request.i32()?, request.string()?);
    let instance = request.since(3, Reader::nullable_string)?.flatten();
    let heard = with_group(call, &name, |group, now| {
        group.heartbeat((&member, instance.as_deref()), generation, now)
    });
    out.throttle_since(1).i16(code::of(&heard.await?));
    Ok(())
}

pub async fn leave(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let name = request.string()?;
    let members: Vec<_> = match request.version {
        ..3 => vec![(request.string()?, None)],
        _ => request.array(|own| Ok((own.string()?, own.nullable_string()?)))?,
    };
    let leave = |group: &mut Group, now| {
        let codes = members
            .iter()
            .map(|(member, instance)| code::of(&group.leave((member, instance.as_deref()), now)));
        Ok((
            Vec::from_iter(codes),
            Some(&group.roster).filter(|own| own.members.is_empty()).cloned(),
        ))
    };
    let left = with_group(call, &name, leave).await?;
    let (whole, (codes, emptied)) = (code::of(&left), left.unwrap_or_default());
    // Once its last member has been answered, a group's offsets can be set.
    if let Some(roster) = emptied {
        call.server.groups.save(roster).await;
    }
    out.throttle_since(1)
        .i16(codes.first().copied().filter(|_| request.version < 3).unwrap_or(whole));
    out.since(3, |out| {
        out.array(members.iter().zip(codes), |out, ((member, instance), code)| {
            out.string(member).nullable_string(instance.as_deref()).i16(code)
        })
    });
    Ok(())
}

fn describe_one(
    access: &Access,
    name: &str,
    group: Result<Option<&Group>, Code>,
    out: &mut Writer,
) {
    let found = group.and_then(|group| {
        group.iter().try_for_each(|own| access.check_owner(own.roster.owner))?;
        Ok((group, !access.consumers(name)?.is_empty()))
    });
    out.i16(code::of(&found)).string(name);
    match found.unwrap_or_default() {
        (None, true) => out.string("Empty").string("consumer").string("").i32(0),
        (None, false) => out.string("Dead").string("").string("").i32(0),
        (Some(group), _) => {
            let Roster { protocol_type, protocol, members, .. } = &group.roster;
            out.string(group.state()).string(protocol_type).string(protocol).array(
                members,
                |out, own| {
                    out.string(&own.id)
                        .since(4, |out| out.nullable_string(own.instance.as_deref()));
                    out.string(&own.client)
                        .string(&own.host)
                        .bytes(&group.subscription(own))
                        .bytes(&own.assignment)
                },
            )
        }
    };
    out.since(3, |out| out.i32(i32::MIN));
}

pub async fn describe(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (names, access): (BTreeSet<_>, _) = (request.array(Reader::string)?, call.current().await?);
    out.throttle_since(1).i32(names.len() as i32);
    for name in &names {
        let described = call.server.groups.with(|groups, _| {
            describe_one(&access, name, Ok(groups.get(name)), out);
            Ok(())
        });
        if let Err(code) = described.await {
            describe_one(&access, name, Err(code), out);
        }
    }
    Ok(())
}

/// Clients ask every broker, and join the answers. So only the coordinator lists any.
pub async fn list(call: &Call<'_>, out: &mut Writer) -> Result<()> {
    let access = call.current().await?;
    let live = call.server.groups.with(|groups, _| {
        let own = groups
            .values()
            .map(|group| &group.roster)
            .filter(|own| access.check_owner(own.owner).is_ok());
        Ok(BTreeMap::from_iter(own.map(|own| (own.group.clone(), own.protocol_type.clone()))))
    });
    let mut all = live.await;
    if let Ok(all) = &mut all {
        for database in access.view.catalog.databases() {
            let consumers = access
                .view
                .consumers(&database.name)
                .map_err(|fault| call.server.host.report(fault))?;
            let groups = consumers
                .into_iter()
                .filter(|own| own.is_group() && access.rights.on_consumer(database, own).is_ok());
            groups.for_each(|own| _ = all.entry(own.name).or_insert_with(|| "consumer".into()));
        }
    }
    out.throttle_since(1)
        .i16(code::NONE)
        .array(all.unwrap_or_default(), |out, (name, kind)| out.string(&name).string(&kind));
    Ok(())
}

async fn delete_one(call: &Call<'_>, access: Option<&Access>, name: &str) -> Result<(), Code> {
    let has_members = call
        .server
        .groups
        .with(|groups, _| Ok(groups.get(name).is_some_and(|own| !own.roster.members.is_empty())));
    let (has_members, consumers) =
        (has_members.await?, access.ok_or(code::NOT_COORDINATOR)?.consumers(name)?);
    if has_members || consumers.is_empty() {
        return Err(if has_members { code::NON_EMPTY_GROUP } else { code::GROUP_ID_NOT_FOUND });
    }
    for (database, _) in consumers {
        let command = ConsumerCommand { name: name.into(), lenient: true, ..Default::default() };
        call.submit(&database.name, Command::DropConsumer(command))
            .await
            .map_err(|_| code::NOT_COORDINATOR)?;
    }
    Ok(())
}

pub async fn delete(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (names, access): (BTreeSet<_>, _) = (request.array(Reader::string)?, call.latest().await?);
    out.throttle_since(0).i32(names.len() as i32);
    for name in &names {
        let deleted = delete_one(call, access.as_ref(), name).await;
        out.string(name).i16(code::of(&deleted));
    }
    Ok(())
}
