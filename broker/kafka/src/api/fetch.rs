//! Reads partitions: their records, and their offsets.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use sillage_log::{Id, Mark, TopicDef};
use sillage_memory::Lease;
use sillage_proto::{Result, limits};
use sillage_topic::{Extent, Fetched, Topic};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    ahead::{ReadAhead, Wanted},
    call::{Access, Call},
};
use crate::{
    code::{self, Code},
    host::Host,
    wire::{Partitions, Reader, Writer},
};

/// The most records of a response, in bytes, but for one record over that in each partition.
const RESPONSE_BYTES: usize = 4 << 20;
/// How long a fetch that has too little waits before it reads that again.
const GATHER: Duration = Duration::from_millis(20);

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// Opens a topic, and counts up to its end. Without `access`, this node is cut off.
fn open<'a>(
    host: &'a dyn Host,
    access: Option<&'a Access>,
    name: &str,
) -> Result<(Topic<'a>, Extent), Code> {
    let access = access.ok_or(code::NOT_LEADER_OR_FOLLOWER)?;
    let (database, def) = access.topic(name)?;
    let topic =
        host.topics().open(&access.view, database, def).ok_or(code::NOT_LEADER_OR_FOLLOWER)?;
    topic.extent().map(|extent| (topic, extent)).map_err(|fault| retry(host, fault))
}

/// A client asks again for the partition's leader, and then goes on from the same offset.
fn retry(host: &dyn Host, fault: sillage_storage::fault::Fault) -> Code {
    tracing::debug!("a read of a topic is put off: {}", host.report(fault));
    code::NOT_LEADER_OR_FOLLOWER
}

/// The first offset of a partition, and the one after its last.
fn ends(extent: &Extent, partition: i32) -> Result<(u64, u64), Code> {
    let at = |ends: &[u64]| ends.get(usize::try_from(partition).ok()?).copied();
    at(&extent.floor.ends).zip(at(&extent.end.ends)).ok_or(code::UNKNOWN_TOPIC_OR_PARTITION)
}

/// Where each partition of a topic ends.
pub fn topic_ends(host: &dyn Host, access: &Access, name: &str) -> Result<Vec<u64>, Code> {
    open(host, Some(access), name).map(|(_, extent)| extent.end.ends.clone())
}

struct Asked {
    offset: i64,
    bytes: usize,
}

/// A response to a fetch, and what it was made from.
struct Reply {
    out: Writer,
    record_bytes: usize,
    /// Whether a partition has an error that its client should get at once.
    has_failed: bool,
    /// Each topic, with the mark up to which it was read.
    read: Vec<(Arc<TopicDef>, Mark)>,
    /// By topic, what the next fetch will ask of the partitions that have more.
    next: BTreeMap<String, Vec<Wanted>>,
}

fn read(
    (host, ahead): (&dyn Host, &ReadAhead),
    access: Option<&Access>,
    asked: &Partitions<Asked>,
    most: usize,
    out: Writer,
) -> Reply {
    let mut reply =
        Reply { out, record_bytes: 0, has_failed: false, read: Vec::new(), next: BTreeMap::new() };
    let topics =
        Vec::from_iter(asked.iter().map(|(name, own)| (name, own, open(host, access, name))));
    let has_records = |extent, (&partition, own): (&i32, &Asked)| {
        ends(extent, partition).is_ok_and(|(_, end)| own.offset < end as i64)
    };
    let mut behind = 0;
    for (_, partitions, (_, extent)) in
        topics.iter().filter_map(|(name, own, opened)| Some((name, own, opened.as_ref().ok()?)))
    {
        behind += partitions.iter().filter(|own| has_records(extent, *own)).count();
    }
    // With equal shares the partitions move on together, and so find their runs in the cache.
    let share = most / behind.max(1);
    reply.out.throttle_since(1).since(7, |out| out.i16(code::NONE).i32(0)).i32(topics.len() as i32);
    for (name, partitions, opened) in &topics {
        reply.out.string(name).i32(partitions.len() as i32);
        for (&partition, own) in *partitions {
            let opened = opened.as_ref().map_err(|code| *code);
            let code =
                write_partition((host, ahead), opened, (partition, own), (share, most), &mut reply);
            reply.has_failed |= ![code::NONE, code::UNKNOWN_SERVER_ERROR].contains(&code);
        }
        if let Some(((_, def), (_, extent))) =
            access.and_then(|own| own.view.catalog.topic(name)).zip(opened.as_ref().ok())
        {
            reply.read.extend(extent.gap.is_none().then(|| (def.clone(), extent.through)));
        }
    }
    reply
}

fn write_partition(
    (host, ahead): (&dyn Host, &ReadAhead),
    opened: Result<&(Topic, Extent), Code>,
    (partition, asked): (i32, &Asked),
    (share, most): (usize, usize),
    reply: &mut Reply,
) -> Code {
    let (out, bounds) = (&mut reply.out, opened.and_then(|(_, extent)| ends(extent, partition)));
    let (first, end) = bounds.map_or((-1, -1), |(first, end)| (first as i64, end as i64));
    let code_at = out.i32(partition).out.len();
    let (aborted_transactions, preferred_replica) = (0, -1);
    out.i16(code::NONE).i64(end).i64(end).since(5, |out| out.i64(first)).i32(aborted_transactions);
    let start = out.since(11, |out| out.i32(preferred_replica)).i32(0).out.len();
    let fetched = bounds.and(opened).and_then(|(topic, extent)| {
        // A record over the limits is let through, or its reader would never get past it.
        let bytes = share.min(asked.bytes).max(1) * usize::from(reply.record_bytes < 2 * most);
        let offset = u64::try_from(asked.offset).map_err(|_| code::OFFSET_OUT_OF_RANGE)?;
        let wanted = Wanted { topic: topic.def.id, partition: partition as u32, offset, bytes };
        let expected = ahead.take(wanted);
        let fetched = match expected.as_ref().and_then(|own| own.records(topic, extent)) {
            Some((records, next)) => {
                out.out.extend_from_slice(records);
                Ok(Fetched::Until(*next))
            }
            None => topic.fetch(extent, (wanted.partition, offset), start + bytes, &mut out.out),
        };
        match fetched.map_err(|fault| retry(host, fault))? {
            Fetched::OutOfRange => Err(code::OFFSET_OUT_OF_RANGE),
            _ if extent.gap.is_some() && asked.offset == end => Err(code::UNKNOWN_SERVER_ERROR),
            // Records much over the limit would be more than is leased.
            Fetched::Until(offset)
                if (offset as i64) < end && (1..2 * bytes).contains(&(out.out.len() - start)) =>
            {
                reply
                    .next
                    .entry(topic.def.name.clone())
                    .or_default()
                    .push(Wanted { offset, ..wanted });
                Ok(())
            }
            Fetched::Until(_) => Ok(()),
        }
    });
    if let Err(code) = fetched {
        out.out.truncate(start);
        out.out[code_at..code_at + 2].copy_from_slice(&code.to_be_bytes());
        // librdkafka overlooks an error that comes with the partition's end.
        out.out[code_at + 2..code_at + 18].fill(0xFF);
    }
    reply.record_bytes += out.out.len() - start;
    out.end_sized(start - 4);
    code::of(&fetched)
}

/// Whether each partition is at its end, and what has come since is in memory. Such a read is quicker to make than to
/// hand to another thread.
fn is_quick(host: &dyn Host, access: &Access, asked: &Partitions<Asked>) -> bool {
    asked.iter().all(|(name, partitions)| {
        let topic = access
            .topic(name)
            .ok()
            .and_then(|(database, def)| host.topics().open(&access.view, database, def));
        topic.is_some_and(|topic| {
            topic.is_in_memory(
                partitions.iter().map(|(number, own)| (*number as u32, own.offset as u64)),
            )
        })
    })
}

/// Starts to render what the next fetch will ask for, if there is memory to spare.
async fn read_ahead(call: &Call<'_>, access: Access, next: BTreeMap<String, Vec<Wanted>>) {
    let (host, bytes) =
        (call.server.host.clone(), next.values().flatten().map(|own| 2 * own.bytes).sum());
    let Ok(Ok(lease)) = timeout(Duration::ZERO, host.lease(bytes)).await else { return };
    let lease = Arc::new(lease);
    let expect = |wanted| call.server.ahead.expect(wanted, lease.clone());
    let expected = Vec::from_iter(
        next.into_iter().map(|(name, all)| (name, Vec::from_iter(all.into_iter().map(expect)))),
    );
    tokio::task::spawn_blocking(move || {
        // Large rows can take more than was leased.
        let mut left = bytes;
        for (name, all) in expected {
            let (topic, extent) = open(&*host, Some(&access), &name).ok()?;
            for own in all {
                left = left.checked_sub(own.records(&topic, &extent)?.0.len())?;
            }
        }
        Some(())
    });
}

pub async fn fetch(call: &Call<'_>, request: &mut Reader, head: Writer) -> Result<(Writer, Lease)> {
    let size = |number: i32| number.max(0) as usize;
    let (_replica, wait, least, most) =
        (request.i32()?, request.i32()?, size(request.i32()?), size(request.i32()?));
    let (_isolation, _session) = (request.i8()?, request.since(7, Reader::i64)?);
    let asked = Arc::new(request.partitions(|own| {
        let (_epoch, offset, _first) =
            (own.since(9, Reader::i32)?, own.i64()?, own.since(5, Reader::i64)?);
        Ok(Asked { offset, bytes: size(own.i32()?) })
    })?);
    let deadline = Instant::now() + Duration::from_millis(size(wait) as u64).min(limits::WAIT);
    let most = most.min(asked.values().flat_map(|all| all.values()).map(|own| own.bytes).sum());
    let (host, most, mut access) =
        (&*call.server.host, most.clamp(1, RESPONSE_BYTES), call.latest().await?);
    loop {
        let (mut out, is_quick) =
            (head.clone(), access.as_ref().is_some_and(|own| is_quick(host, own, &asked)));
        let lease = host.lease(if is_quick { 0 } else { 2 * most }).await?;
        let reply = if is_quick {
            read((host, &call.server.ahead), access.as_ref(), &asked, most, out)
        } else {
            let (access, asked, ahead) = (access.clone(), asked.clone(), call.server.ahead.clone());
            out.out.reserve(most + most / 8);
            call.blocking(move |host| read((host, &ahead), access.as_ref(), &asked, most, out))
                .await?
        };
        let Some(before) = access else { return Ok((reply.out, lease)) };
        // The records can be of commits after one that took the right to read them away.
        let now = call.current().await?;
        let is_allowed = Arc::ptr_eq(&before.view.catalog.principals, &now.view.catalog.principals);
        if is_allowed
            && (reply.has_failed
                || reply.record_bytes >= least.min(most / 2)
                || Instant::now() >= deadline)
        {
            lease.resize(reply.out.out.len())?;
            if !reply.next.is_empty() {
                read_ahead(call, before, reply.next).await;
            }
            return Ok((reply.out, lease));
        }
        let Reply { record_bytes, read, .. } = reply;
        drop(lease);
        let instances = Vec::<Id>::from_iter(read.iter().map(|(def, _)| def.instance));
        let has_news = || {
            read.iter().any(|(def, through)| {
                host.topics()
                    .reader(def)
                    .is_none_or(|own| own.frontier() > *through && own.end() > *through)
            })
        };
        let news = async {
            if record_bytes > 0 {
                sleep(GATHER).await;
            }
            host.news(&instances, &has_news).await
        };
        if is_allowed {
            let _ = timeout_at(deadline, news).await;
        }
        access = Some(call.current().await?);
    }
}

pub async fn list_offsets(call: &Call<'_>, request: &mut Reader, out: &mut Writer) -> Result<()> {
    let (_replica, _isolation) = (request.i32()?, request.since(2, Reader::i8)?);
    let asked = request.partitions(|own| own.since(4, Reader::i32).and_then(|_epoch| own.i64()))?;
    let access = call.latest().await?;
    let find = move |host: &dyn Host| {
        let of_topic = |(name, partitions): (String, BTreeMap<i32, i64>)| {
            let opened = open(host, access.as_ref(), &name);
            let of_partition = |(partition, time)| {
                (
                    partition,
                    opened
                        .as_ref()
                        .map_err(|code| *code)
                        .and_then(|own| offset_at(host, own, partition, time)),
                )
            };
            (name, partitions.into_iter().map(of_partition).collect())
        };
        Partitions::from_iter(asked.into_iter().map(of_topic))
    };
    let found = call.blocking(find).await?;
    out.throttle_since(2).partitions(&found, |out, _, found| {
        let (time, offset) = found.unwrap_or((-1, -1));
        out.i16(code::of(found)).i64(time).i64(offset).since(4, |out| out.i32(-1))
    });
    Ok(())
}

/// A time, in milliseconds, and an offset. Either is -1 if there is none.
fn offset_at(
    host: &dyn Host,
    (topic, extent): &(Topic, Extent),
    partition: i32,
    time: i64,
) -> Result<(i64, i64), Code> {
    let (first, end) = ends(extent, partition)?;
    Ok(match time {
        LATEST => (-1, end as i64),
        EARLIEST => (-1, first as i64),
        ..0 => return Err(code::UNSUPPORTED_VERSION),
        _ => {
            let found = topic.offset_at(extent, partition as u32, time.saturating_mul(1000));
            found
                .map_err(|fault| retry(host, fault))?
                .map_or((-1, -1), |(offset, time)| (time.div_euclid(1000), offset as i64))
        }
    })
}
