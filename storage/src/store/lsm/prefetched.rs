//! Values that one thread has read from the files, for another that is about to look them up.
//!
//! An entry says what the files hold for its key. A compaction does not change that, and a flush removes the
//! entries of the keys that it writes. A lookup takes its entry away, and those that no lookup takes are dropped
//! after two generations, so the memory is bounded.

use std::{collections::HashMap, mem::take};

use bytes::Bytes;

use super::sieve::Probe;
use crate::store::Key;

const GENERATION_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 128;
/// For a larger value, the lookup is little of what reading it costs.
const VALUE_BYTES: usize = 16 << 10;

/// A key, and its value in the files.
pub struct Entry {
    key: Box<[u8]>,
    probe: Probe,
    value: Option<Bytes>,
}

impl Entry {
    /// Copies the value, which would otherwise keep its whole block in memory.
    pub fn new(key: Vec<u8>, probe: Probe, value: Option<&[u8]>) -> Option<Entry> {
        let is_small = value.is_none_or(|value| value.len() <= VALUE_BYTES);
        is_small.then(|| Entry { key: key.into(), probe, value: value.map(Bytes::copy_from_slice) })
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + 2 * self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}

#[derive(Default)]
pub struct Prefetched {
    newer: HashMap<Key, Entry>,
    older: HashMap<Key, Entry>,
    /// How much has been put into `newer`.
    bytes: usize,
    /// Counts the flushes. What was read before one must not be added after it.
    pub epoch: u64,
}

impl Prefetched {
    pub fn add(&mut self, entry: Entry) {
        if self.bytes >= GENERATION_BYTES {
            (self.older, self.bytes) = (take(&mut self.newer), 0);
        }
        self.bytes += entry.bytes();
        self.newer.insert(Key::from(&*entry.key), entry);
    }

    pub fn take(&mut self, key: &[u8]) -> Option<Option<Bytes>> {
        let key = Key::from(key);
        self.newer.remove(&key).or_else(|| self.older.remove(&key)).map(|entry| entry.value)
    }

    /// Notes a flush, which writes no key for which `lacks` holds.
    pub fn flushed(&mut self, lacks: impl Fn(&[u8], Probe) -> bool) {
        self.epoch += 1;
        for generation in [&mut self.newer, &mut self.older] {
            generation.retain(|_, entry| lacks(&entry.key, entry.probe));
        }
    }
}
