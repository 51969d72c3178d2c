//! The latest writes of a store, in memory.
//!
//! Writes are only appended, each after the place of the one that it replaces. So the buffer as it
//! was at some moment is the writes before some length, and a snapshot of it is that number.

use std::{collections::BTreeMap, mem::take, ops::Bound, sync::Arc};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::{Mutex, RwLock};

use super::Pair;
use crate::store::{Batch, Key, Span, batch::Write};

/// The place that a key's first write names as its earlier one.
const NONE: u32 = u32::MAX;
/// What a write counts for beside its bytes: its part of the map, and of the log to replay.
const WRITE_BYTES: usize = 48;
/// From this size on a buffer takes all its memory at once, so that it is never moved.
const SMALL_BYTES: usize = 256 << 10;
/// A scan copies out this much at a time, at most, so that it never holds up a writer for long.
const STRIDE_KEYS: usize = 256;
const STRIDE_BYTES: usize = 256 << 10;

pub struct Buffer {
    contents: RwLock<Contents>,
    source: Arc<Source>,
}

/// Makes buffers of one size. It keeps the memory of one that is gone, as touching fresh pages
/// costs more than all else that an append does.
pub struct Source {
    bytes: usize,
    spare: Mutex<Vec<u8>>,
}

impl Source {
    pub fn new(bytes: usize) -> Arc<Source> {
        Arc::new(Source { bytes, spare: Mutex::default() })
    }

    pub fn buffer(self: &Arc<Source>) -> Arc<Buffer> {
        let bytes = take(&mut *self.spare.lock());
        let contents = RwLock::new(Contents { bytes, latest: BTreeMap::new(), writes: 0 });
        Arc::new(Buffer { contents, source: self.clone() })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut bytes = take(&mut self.contents.get_mut().bytes);
        if bytes.capacity() <= self.source.bytes {
            bytes.clear();
            *self.source.spare.lock() = bytes;
        }
    }
}

struct Contents {
    /// `(earlier:u32 write)*`
    bytes: Vec<u8>,
    latest: BTreeMap<Key, u32>,
    writes: usize,
}

impl Contents {
    /// Goes back from the write at `place` to the last of its key that lies before `length`.
    fn visible(&self, mut place: u32, length: usize) -> Option<Write<'_>> {
        while place != NONE && place as usize >= length {
            place = (&self.bytes[place as usize..]).get_u32_le();
        }
        Write::first(self.bytes.get(place as usize..)?.get(size_of::<u32>()..)?)
    }
}

fn pair(write: Write<'_>) -> Pair {
    (write.key.into(), write.value.map(Into::into))
}

impl Buffer {
    /// Says whether it is now full.
    pub fn append(&self, batch: &Batch) -> bool {
        let contents = &mut *self.contents.write();
        let length = contents.bytes.len();
        if length + batch.0.len() >= SMALL_BYTES {
            contents.bytes.reserve_exact(self.source.bytes.saturating_sub(length));
        }
        for write in batch.writes() {
            let place = u32::try_from(contents.bytes.len()).expect("batches are bounded");
            let earlier = contents.latest.insert(write.key.into(), place);
            contents.bytes.put_u32_le(earlier.unwrap_or(NONE));
            contents.bytes.extend_from_slice(write.bytes);
            contents.writes += 1;
        }
        contents.bytes.len() + contents.writes * WRITE_BYTES >= self.source.bytes
    }

    pub fn length(&self) -> usize {
        self.contents.read().bytes.len()
    }

    /// What the writes before `length` have made of `key`, or `None` if they have not written it.
    pub fn get(&self, key: &Key, length: usize) -> Option<Option<Bytes>> {
        let contents = self.contents.read();
        let write = contents.visible(*contents.latest.get(key)?, length)?;
        Some(write.value.map(Bytes::copy_from_slice))
    }

    /// The last write before `length` of each key in `span`, in order.
    pub fn range(&self, span: Span<'_>, length: usize) -> impl Iterator<Item = Pair> + use<'_> {
        let (mut next, end) = (Some(span.0.map(Key::from)), span.1.map(Key::from));
        let is_inside = move |key: &Key| match &end {
            Bound::Included(end) => key <= end,
            Bound::Excluded(end) => key < end,
            Bound::Unbounded => true,
        };
        // Many scans want only their first few keys.
        let mut most = 2;
        let stride = move || {
            let (contents, mut pairs, mut bytes) = (self.contents.read(), Vec::new(), 0);
            let keys = contents.latest.range((next.take()?, Bound::Unbounded));
            most = STRIDE_KEYS.min(2 * most);
            for (count, (key, &place)) in keys.take_while(|(key, _)| is_inside(key)).enumerate() {
                if count == most || bytes >= STRIDE_BYTES {
                    next = Some(Bound::Included(key.clone()));
                    break;
                }
                let write = contents.visible(place, length);
                pairs.extend(write.inspect(|write| bytes += write.bytes.len()).map(pair));
            }
            Some(pairs)
        };
        std::iter::from_fn(stride).flatten()
    }
}
