//! The memtable: a store's latest writes, in memory.
//!
//! Writes are appended to one byte vector, each with the offset of the previous write of the same
//! key, and a map leads from each key to its latest write. As the memtable is append-only, a
//! snapshot only has to remember the memtable's length: it sees the writes at lower offsets.
//!
//! A memtable that has been flushed can be *spilled*: the writes that its snapshots still see move
//! to a file, and its memory is freed.

use std::{
    collections::BTreeMap,
    iter::successors,
    mem::take,
    ops::Bound,
    sync::{Arc, OnceLock},
};

use bytes::{Buf, BufMut, Bytes};
use itertools::Itertools;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::{
    item::Pair,
    layout,
    sieve::{Probe, Sieve},
    spill::Spill,
    tree::Tree,
};
use crate::{
    Result,
    store::{Batch, Key, Span, batch::Write},
};

/// Stands for the offset of the previous write, in a key's first write.
const NONE: u32 = u32::MAX;
/// What a write is charged on top of its bytes, for its share of the map and of the log to replay.
const WRITE_BYTES: usize = 48;
/// From this size on a memtable reserves its full capacity, so that it is not reallocated as it
/// fills.
const SMALL_BYTES: usize = 256 << 10;
/// A scan copies out at most this much under one lock, so that it never blocks a writer for long.
const CHUNK_KEYS: usize = 256;
const CHUNK_BYTES: usize = 256 << 10;

pub struct Memtable {
    contents: RwLock<Contents>,
    /// Once set, reads use the spill and not `contents`.
    spill: OnceLock<Spill>,
    /// The number of live snapshots at each length.
    snapshots: Mutex<BTreeMap<usize, usize>>,
    pool: Arc<MemtablePool>,
}

/// The writes that a memtable had at one moment: those at offsets below `length`.
pub struct MemtableSnapshot {
    memtable: Arc<Memtable>,
    length: usize,
}

/// Creates memtables of one size. The pool reuses the memory of a dropped memtable, because
/// faulting in fresh pages costs more than everything else that an append does.
pub struct MemtablePool {
    bytes: usize,
    spare: Mutex<Vec<u8>>,
}

impl MemtablePool {
    pub fn new(bytes: usize) -> Arc<MemtablePool> {
        Arc::new(MemtablePool { bytes, spare: Mutex::default() })
    }

    pub fn create(self: &Arc<MemtablePool>) -> Arc<Memtable> {
        let bytes = take(&mut *self.spare.lock());
        let sieve = Sieve::for_memtable(self.bytes);
        let contents = RwLock::new(Contents { bytes, sieve, ..Contents::default() });
        let (spill, snapshots) = Default::default();
        Arc::new(Memtable { contents, spill, snapshots, pool: self.clone() })
    }

    fn recycle(&self, Contents { mut bytes, .. }: Contents) {
        if (1..=self.bytes).contains(&bytes.capacity()) {
            bytes.clear();
            *self.spare.lock() = bytes;
        }
    }
}

impl Drop for Memtable {
    fn drop(&mut self) {
        self.pool.recycle(take(self.contents.get_mut()));
    }
}

#[derive(Default)]
pub struct Contents {
    /// The writes, as `(previous_offset:u32 write)*`.
    bytes: Vec<u8>,
    /// The offset of each key's latest write.
    latest: BTreeMap<Key, u32>,
    /// The offsets of the writes that have a large value.
    large: Vec<u32>,
    writes: usize,
    pub sieve: Sieve,
}

impl Contents {
    fn at(&self, place: u32) -> Write<'_> {
        Write::first(&self.bytes[place as usize + size_of::<u32>()..]).expect("a write is here")
    }

    /// The offset `place`, and then the offsets of the earlier writes of the same key, latest
    /// first.
    fn history(&self, place: u32) -> impl Iterator<Item = u32> {
        successors(Some(place), |&place| {
            Some((&self.bytes[place as usize..]).get_u32_le()).filter(|&earlier| earlier != NONE)
        })
    }

    /// The version of the key written at `place` that a snapshot of `length` sees.
    fn visible(&self, place: u32, length: usize) -> Option<Write<'_>> {
        self.history(place).find(|&place| (place as usize) < length).map(|place| self.at(place))
    }

    /// The writes that a snapshot of any of the ascending `lengths` sees, with their offsets. They
    /// are ordered by key, and then latest first.
    fn visible_at(&self, lengths: &[usize]) -> impl Iterator<Item = (u32, Write<'_>)> {
        self.latest.values().flat_map(move |&latest| {
            let mut unserved = lengths.len();
            self.history(latest).filter_map(move |place| {
                let before = lengths.partition_point(|&length| length <= place as usize);
                (before < std::mem::replace(&mut unserved, before)).then(|| (place, self.at(place)))
            })
        })
    }

    /// The latest write of each key, in the order of the keys.
    pub fn latest(&self) -> impl Iterator<Item = Write<'_>> {
        self.latest.values().map(|&place| self.at(place))
    }

    /// The writes of [`Contents::latest`] that have a large value, in any order.
    pub fn latest_large(&self) -> impl Iterator<Item = Write<'_>> {
        let is_latest = |&&place: &&u32| self.latest[&self.at(place).key.into()] == place;
        self.large.iter().filter(is_latest).map(|&place| self.at(place))
    }

    pub fn first_key_from(&self, key: &[u8]) -> Option<&[u8]> {
        self.latest.range(Key::from(key)..).next().map(|(_, &place)| self.at(place).key)
    }
}

fn pair(write: Write<'_>) -> Pair {
    (write.key.into(), write.value.map(layout::head))
}

impl Memtable {
    /// Appends a batch, and returns whether the memtable is now full.
    pub fn append(&self, batch: &Batch) -> bool {
        let contents = &mut *self.contents.write();
        let length = contents.bytes.len();
        if length + batch.bytes.len() >= SMALL_BYTES {
            contents.bytes.reserve_exact(self.pool.bytes.saturating_sub(length));
        }
        for write in batch.writes() {
            let place = u32::try_from(contents.bytes.len()).expect("batches are bounded");
            let earlier = contents.latest.insert(write.key.into(), place);
            contents.bytes.put_u32_le(earlier.unwrap_or(NONE));
            contents.bytes.extend_from_slice(write.bytes);
            contents.writes += 1;
            contents.sieve.add(Probe::of(write.key));
            if write.value.is_some_and(layout::is_large) {
                contents.large.push(place);
            }
        }
        contents.bytes.len() + contents.writes * WRITE_BYTES >= self.pool.bytes
    }

    pub fn length(&self) -> usize {
        self.contents.read().bytes.len()
    }

    /// Locks the contents. That blocks appends, so use it only on a sealed memtable.
    pub fn contents(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read()
    }

    pub fn snapshot(self: &Arc<Memtable>) -> MemtableSnapshot {
        let length = self.length();
        *self.snapshots.lock().entry(length).or_default() += 1;
        MemtableSnapshot { memtable: self.clone(), length }
    }

    /// Moves what the existing snapshots see to a file, and frees the memory. Afterwards the
    /// memtable serves only those snapshots.
    pub fn spill(&self, tree: &Tree) -> Result<()> {
        let lengths = self.snapshots.lock().keys().copied().collect_vec();
        if lengths.last().is_some_and(|&longest| longest > 0)
            && let Some(spill) = Spill::write(tree, self.contents.read().visible_at(&lengths))?
        {
            self.spill.get_or_init(|| spill);
        }
        let contents = take(&mut *self.contents.write());
        self.pool.recycle(contents);
        Ok(())
    }

    /// Looks `key` up in the writes before `length`. `None` means that they do not write the key,
    /// and `Some(None)` that they remove it.
    pub fn get(&self, key: &[u8], probe: Probe, length: usize) -> Result<Option<Option<Bytes>>> {
        let contents = self.contents.read();
        if let Some(spill) = self.spill.get() {
            return spill.get(key, length);
        } else if contents.sieve.lacks(probe) {
            return Ok(None);
        }
        let write = contents.latest.get(&key.into()).and_then(|&at| contents.visible(at, length));
        Ok(write.map(|write| write.value.map(Bytes::copy_from_slice)))
    }

    /// Reads up to `most` keys from `start` on, as a snapshot of `length` sees them. Also returns
    /// the key at which to continue, if any.
    fn read_chunk(
        &self,
        (start, end): (Bound<Key>, &Bound<Key>),
        length: usize,
        most: usize,
    ) -> Result<(Vec<Pair>, Option<Key>)> {
        let (contents, mut pairs, mut bytes) = (self.contents.read(), Vec::new(), 0);
        let size = |(key, value): &Pair| key.len() + value.as_ref().map_or(0, |value| value.len());
        if let Some(spill) = self.spill.get() {
            let [start, end] = [&start, end].map(|bound| bound.as_ref().map(Key::to_bytes));
            let span = (start.as_ref().map(|key| &key[..]), end.as_ref().map(|key| &key[..]));
            for pair in spill.range(span, length) {
                let pair = pair?;
                if pairs.len() == most || bytes >= CHUNK_BYTES {
                    return Ok((pairs, Some(pair.0[..].into())));
                }
                bytes += size(&pair);
                pairs.push(pair);
            }
            return Ok((pairs, None));
        }
        let is_inside = |key: &Key| match end {
            Bound::Included(end) => key <= end,
            Bound::Excluded(end) => key < end,
            Bound::Unbounded => true,
        };
        let keys = contents.latest.range((start, Bound::Unbounded));
        for (count, (key, &place)) in keys.take_while(|(key, _)| is_inside(key)).enumerate() {
            if count == most || bytes >= CHUNK_BYTES {
                return Ok((pairs, Some(key.clone())));
            }
            let pair = contents.visible(place, length).map(pair);
            pairs.extend(pair.inspect(|pair| bytes += size(pair)));
        }
        Ok((pairs, None))
    }
}

impl MemtableSnapshot {
    /// As [`Memtable::get`], at the snapshot's length.
    pub fn get(&self, key: &[u8]) -> Result<Option<Option<Bytes>>> {
        self.memtable.get(key, Probe::of(key), self.length)
    }

    /// The last write of each key in `span`, in order. A large value is cut to its head.
    pub fn range(&self, span: Span<'_>) -> impl Iterator<Item = Result<Pair>> + use<'_> {
        let (mut next, end) = (Some(span.0.map(Key::from)), span.1.map(Key::from));
        // Many scans want only their first few keys.
        let mut most = 2;
        let read_chunk = move || {
            most = CHUNK_KEYS.min(2 * most);
            let chunk = self.memtable.read_chunk((next.take()?, &end), self.length, most);
            Some(chunk.map(|(pairs, rest)| {
                next = rest.map(Bound::Included);
                pairs
            }))
        };
        std::iter::from_fn(read_chunk).flatten_ok()
    }
}

impl Drop for MemtableSnapshot {
    fn drop(&mut self) {
        let mut snapshots = self.memtable.snapshots.lock();
        let count = snapshots.entry(self.length).or_default();
        *count -= 1;
        if *count == 0 {
            snapshots.remove(&self.length);
        }
    }
}
