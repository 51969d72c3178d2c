//! Counts a topic's records: gives each row or change its partition and its offset.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use sillage_capture::{InstanceReader, RawChange};
use sillage_core::state::{InitialRows, Milestone};
use sillage_debezium::{Encoder, Op, Subject, Unfit, Upstream};
use sillage_log::{Id, Mark, TopicDef, time::Micros};
use sillage_proto::v1::ChangeKind;
use sillage_storage::fault::Result;

/// About how much of rows or changes a run holds.
pub const RUN_BYTES: usize = 256 << 10;
/// How many versions of a table's schema keep their encoder.
const ENCODERS: usize = 8;

/// One row or change, and the one or two records that it is.
pub struct Slot {
    pub partition: u32,
    pub offset: u64,
    /// Whether a tombstone follows, at the next offset.
    pub has_tombstone: bool,
    /// For an initial row, the topic's start.
    pub mark: Mark,
    pub time: Micros,
    pub in_commit: u64,
    pub op: Op,
    pub before: Option<Bytes>,
    pub after: Option<Bytes>,
    pub origin: Option<Bytes>,
    pub other_key: Option<Bytes>,
    /// Its place in [`Run::encoders`].
    pub encoder: usize,
}

impl Slot {
    /// The offset after its records.
    pub fn end(&self) -> u64 {
        self.offset + 1 + u64::from(self.has_tombstone)
    }

    pub fn row(&self) -> &[u8] {
        self.after.as_deref().or(self.before.as_deref()).unwrap_or_default()
    }
}

/// All records between two milestones.
pub struct Run {
    pub from: Arc<Milestone>,
    pub to: Arc<Milestone>,
    /// In the topic's order.
    pub slots: Vec<Slot>,
    /// The places of the slots, by partition and then by offset.
    by_partition: Vec<u32>,
    pub encoders: Vec<Arc<Encoder>>,
}

impl Run {
    /// The slots of one partition, in order.
    pub fn of(&self, partition: u32) -> impl Iterator<Item = &Slot> {
        let slot = |place: &u32| &self.slots[*place as usize];
        let first = self.by_partition.partition_point(|place| slot(place).partition < partition);
        self.by_partition[first..]
            .iter()
            .map(slot)
            .take_while(move |own| own.partition == partition)
    }

    /// About the memory that it holds. Its changes keep the blocks at both its ends.
    pub fn bytes(&self) -> usize {
        let own = self.slots.len() * size_of::<Slot>() + 2 * size_of_val(&self.to.ends[..]);
        size_of::<Run>() + own + 2 * (self.to.bytes - self.from.bytes) as usize
    }
}

/// The first offset of a topic that must not reuse those given out before `time`. It rises by 16 million a second,
/// which no partition's records do, and until 2042 a JavaScript number holds it exactly.
pub fn fresh_offset(time: Micros) -> u64 {
    const YEAR_2025: Micros = 1_735_689_600_000_000;
    (time.saturating_sub(YEAR_2025).max(0) as u64).saturating_mul(16).min(1 << 62)
}

/// The partition that Kafka's default partitioner gives a key: by its 32-bit MurmurHash2, with Kafka's seed.
fn partition_of(key: &[u8], partitions: u32) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR);
    }
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rfold(0, |all, byte| all << 8 | u32::from(*byte)))
            .wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    ((hash ^ hash >> 15) & 0x7fff_ffff) % partitions
}

/// The encoders of a topic's latest schemas, by the schema's id.
#[derive(Default)]
pub struct Encoders(Mutex<Vec<(Id, Arc<Encoder>)>>);

/// Makes the runs of one topic.
pub struct Counter<'a> {
    pub def: &'a TopicDef,
    /// The name of its database.
    pub database: &'a str,
    pub reader: &'a InstanceReader,
    pub encoders: &'a Encoders,
}

/// A run while it is made.
struct Tally {
    at: Milestone,
    slots: Vec<Slot>,
    encoders: Vec<Arc<Encoder>>,
    /// The schema of the last encoder.
    schema: Option<Id>,
    key: Vec<u8>,
}

impl Tally {
    fn from(from: &Milestone) -> Tally {
        let (slots, encoders, schema, key) = Default::default();
        Tally { at: from.clone(), slots, encoders, schema, key }
    }

    fn finish(self, from: &Arc<Milestone>) -> Run {
        let Tally { at, mut slots, encoders, .. } = self;
        slots.shrink_to_fit();
        let mut by_partition = Vec::from_iter(0..slots.len() as u32);
        by_partition.sort_by_key(|place| slots[*place as usize].partition);
        Run { from: from.clone(), to: Arc::new(at), slots, by_partition, encoders }
    }
}

impl Counter<'_> {
    fn encoder_at(&self, mark: Mark) -> Arc<Encoder> {
        let (schema, mut known) = (&self.reader.version_at(mark).schema, self.encoders.0.lock());
        if let Some((_, encoder)) = known.iter().find(|(id, _)| *id == schema.id) {
            return encoder.clone();
        }
        let (upstream, database) = match Vec::from_iter(self.def.upstream.splitn(3, ':'))[..] {
            ["postgres", _, name] => (Upstream::Postgres, name),
            ["mysql", ..] => (Upstream::Mysql, ""),
            _ => (Upstream::Sillage, self.database),
        };
        let subject = Subject {
            upstream,
            prefix: &self.def.settings.prefix,
            topic: &self.def.name,
            database,
        };
        let format = self.def.settings.format.unwrap_or_default();
        let encoder = Arc::new(Encoder::new(subject, schema, format, Unfit::AsDebezium));
        known.truncate(ENCODERS - 1);
        known.insert(0, (schema.id, encoder.clone()));
        encoder
    }

    /// Counts a row or a change at the tally's mark.
    fn add(&self, tally: &mut Tally, op: Op, change: RawChange) {
        let Tally { at, slots, encoders, schema, key } = tally;
        if schema.replace(change.schema_id) != Some(change.schema_id) {
            encoders.push(self.encoder_at(at.mark));
        }
        let (encoder, settings) = (&encoders[encoders.len() - 1], &self.def.settings);
        let RawChange { before, after, origin, other_key, .. } = change;
        let mut slot = Slot {
            partition: 0,
            offset: 0,
            has_tombstone: op == Op::Delete && !settings.no_tombstones,
            mark: at.mark,
            time: at.time,
            in_commit: at.in_commit,
            op,
            before,
            after,
            origin,
            other_key,
            encoder: encoders.len() - 1,
        };
        // With no key, only one partition keeps the order.
        if settings.partitions > 1 && encoder.has_key() {
            key.clear();
            encoder.key(slot.row(), key);
            slot.partition = partition_of(key, settings.partitions);
        }
        let end = &mut at.ends[slot.partition as usize];
        slot.offset = self.reader.restore_before(at.mark).map_or(0, fresh_offset).max(*end);
        (*end, at.records) = (slot.end(), at.records + slot.end() - slot.offset);
        slots.push(slot);
    }

    /// The run of the chunk of initial rows that follows `from`.
    pub fn rows(&self, from: &Arc<Milestone>, rows: InitialRows) -> Run {
        let mut tally = Tally::from(from);
        for image in rows.images {
            tally.at.bytes += image.len() as u64;
            self.add(
                &mut tally,
                Op::Read,
                RawChange { after: Some(image), ..RawChange::default() },
            );
        }
        tally.at.chunk += 1;
        tally.finish(from)
    }

    /// The run of the changes that follow `from`. It ends at `through`, if not before.
    pub fn changes(&self, from: &Arc<Milestone>, through: Mark) -> Result<Run> {
        let mut tally = Tally::from(from);
        self.reader.read((from.mark, through), |mark, time, bytes, change| {
            let at = &mut tally.at;
            let in_commit = if mark.lsn() == at.mark.lsn() { at.in_commit } else { 0 };
            (at.mark, at.time, at.bytes, at.in_commit) =
                (mark, time, at.bytes + bytes as u64, in_commit);
            let op = match change.kind() {
                ChangeKind::Insert => Some(Op::Create),
                ChangeKind::Update => Some(Op::Update),
                ChangeKind::Delete => Some(Op::Delete),
                kind => {
                    at.gap = if kind == ChangeKind::Gap { Some(mark) } else { at.gap };
                    None
                }
            };
            if let Some(op) = op {
                at.in_commit += 1;
                self.add(&mut tally, op, change);
            }
            match tally.at.bytes - from.bytes >= RUN_BYTES as u64 {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        })?;
        Ok(tally.finish(from))
    }
}
