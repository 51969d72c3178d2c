//! Renders slots as one of Kafka's record batches, of version 2, with no compression and no producer.

use bytes::BufMut;
use prost::{Message, encoding::encode_varint};
use serde_json::Value as Json;
use sillage_debezium::{Commit, CommitEncoder, Event, Image, Loss, Op};
use sillage_log::time;
use sillage_proto::{Lsn, v1::Origin};

use crate::run::{Run, Slot};

/// The size of a batch's header, and the places of its fields that are known last.
const HEADER_BYTES: usize = 61;
const LENGTH_AT: usize = 8;
const CRC_AT: usize = 17;

/// The header that has the exact text of the values that a record's form cannot hold.
const EXACT: &str = "__sillage.exact";

fn put_signed(number: i64, out: &mut Vec<u8>) {
    encode_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

fn put_sized(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    put_signed(bytes.map_or(-1, |bytes| bytes.len() as i64), out);
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// The records of a batch so far.
struct Batch<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    /// The offset and the time, in milliseconds, of its first record, and then those of its last.
    ends: Option<[(u64, i64); 2]>,
    count: i32,
    /// The parts of a record before its value, and after.
    around: [Vec<u8>; 2],
}

impl Batch<'_> {
    fn add(
        &mut self,
        at: (u64, i64),
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, &[u8])],
    ) {
        let [first, last] = self.ends.get_or_insert([at; 2]);
        (*last, self.count) = ((at.0, at.1.max(last.1)), self.count + 1);
        let [before, after] = &mut self.around;
        before.clear();
        before.push(0);
        put_signed(at.1 - first.1, before);
        put_signed((at.0 - first.0) as i64, before);
        put_sized(key, before);
        put_signed(value.map_or(-1, |value| value.len() as i64), before);
        after.clear();
        put_signed(headers.len() as i64, after);
        for (name, value) in headers {
            put_sized(Some(name.as_bytes()), after);
            put_sized(Some(value), after);
        }
        let parts = [before, value.unwrap_or_default(), after];
        put_signed(parts.iter().map(|part| part.len() as i64).sum(), self.out);
        parts.iter().for_each(|part| self.out.extend_from_slice(part));
    }

    fn finish(self) {
        let Some([first, last]) = self.ends else { return self.out.truncate(self.start) };
        let batch = &mut self.out[self.start..];
        let length = (batch.len() - LENGTH_AT - 4) as u32;
        let mut header = &mut batch[..HEADER_BYTES];
        header.put_u64(first.0);
        header.put_u32(length);
        header.put_i32(-1); // The leader's epoch
        header.put_u8(2); // The version
        header.put_u32(0); // The checksum
        header.put_u16(0); // The attributes
        header.put_u32((last.0 - first.0) as u32);
        header.put_i64(first.1);
        header.put_i64(last.1);
        header.put_bytes(0xFF, 8 + 2 + 4); // The producer's id, epoch and sequence number
        header.put_i32(self.count);
        let checksum = crc32c::crc32c(&batch[CRC_AT + 4..]);
        batch[CRC_AT..CRC_AT + 4].copy_from_slice(&checksum.to_be_bytes());
    }
}

/// Appends the records of a partition from `offset` up to `end`, until `out` has `until` bytes, or the offsets jump. It appends
/// at least one. Returns the next offset.
pub fn write(
    run: &Run,
    (partition, end): (u32, u64),
    mut offset: u64,
    until: usize,
    out: &mut Vec<u8>,
) -> u64 {
    let start = out.len();
    out.resize(start + HEADER_BYTES, 0);
    let mut batch = Batch { out, start, ends: None, count: 0, around: Default::default() };
    let (mut key, mut value, mut other) = (Vec::new(), Vec::with_capacity(1024), Vec::new());
    let mut current: Option<((Lsn, usize), CommitEncoder)> = None;
    let from = offset;
    for slot in
        run.of(partition).skip_while(|slot| slot.end() <= from).take_while(|slot| slot.offset < end)
    {
        if batch.count > 0 && (batch.out.len() >= until || slot.offset != offset) {
            break;
        }
        let (encoder, of) = (&run.encoders[slot.encoder], (slot.mark.lsn(), slot.encoder));
        current.take_if(|(last, _)| *last != of);
        let (_, commit) = current.get_or_insert_with(|| (of, begin_commit(run, slot)));
        [&mut key, &mut value, &mut other].iter_mut().for_each(|part| part.clear());
        encoder.key(slot.row(), &mut key);
        let (key, millis) =
            (Some(&key[..]).filter(|_| encoder.has_key()), slot.time.div_euclid(1000));
        let moved = slot.other_key.as_ref().map(|bare| {
            encoder.bare_key(bare, &mut other);
            (
                if slot.op == Op::Delete { "__debezium.newkey" } else { "__debezium.oldkey" },
                &other[..],
            )
        });
        if slot.offset >= offset {
            let exact = write_value(commit, slot, &mut value);
            let headers = Vec::from_iter(
                moved.into_iter().chain(exact.as_ref().map(|text| (EXACT, text.as_bytes()))),
            );
            batch.add((slot.offset, millis), key, Some(&value), &headers);
        }
        if slot.has_tombstone {
            batch.add((slot.offset + 1, millis), key, None, moved.as_slice());
        }
        offset = slot.end();
    }
    batch.finish();
    offset
}

fn begin_commit<'a>(run: &'a Run, slot: &Slot) -> CommitEncoder<'a> {
    let origin = slot.origin.as_deref().and_then(|origin| Origin::decode(origin).ok());
    let (lsn, time) = (slot.mark.lsn(), time::to_timestamp(slot.time));
    let commit = Commit {
        lsn,
        time,
        commit_time: time,
        origin: origin.as_ref(),
        is_snapshot: slot.op == Op::Read,
    };
    run.encoders[slot.encoder].commit(&commit)
}

/// Returns the value of the header [`EXACT`], if the record needs that.
fn write_value(commit: &CommitEncoder, slot: &Slot, out: &mut Vec<u8>) -> Option<String> {
    let (before, after) = (slot.before.as_deref(), slot.after.as_deref());
    let seqval = if slot.op == Op::Read { 0 } else { slot.mark.seqval() };
    let event =
        Event { op: slot.op, before, after, seqval, in_table: slot.in_commit, message: None };
    let mut exact = Json::Null;
    commit.value(&event, out, &mut |lost| {
        if matches!(lost.loss, Loss::Form | Loss::Digits) {
            exact[if lost.image == Image::Before { "before" } else { "after" }][lost.column] =
                lost.text.into();
        }
    });
    (!exact.is_null()).then(|| exact.to_string())
}
