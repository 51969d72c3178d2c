//! A write batch, encoded as one byte string so that a memtable can copy each write as it is.
//!
//! ```text
//! write = key_length:u32  value_length:u32  key  value          (all ones: the key is removed)
//! ```

use bytes::{Buf, BufMut};

const REMOVED: u32 = u32::MAX;
/// The most capacity that a cleared batch keeps.
const SPARE_BYTES: usize = 2 << 20;

/// Writes that take effect together. The last write of a key wins.
#[derive(Default)]
pub struct Batch {
    pub(super) bytes: Vec<u8>,
}

/// One write of a batch. A `value` of `None` removes the key.
#[derive(Clone, Copy)]
pub(super) struct Write<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    /// The whole encoded write.
    pub bytes: &'a [u8],
}

impl Write<'_> {
    /// The write at the start of `bytes`.
    pub fn first(bytes: &[u8]) -> Option<Write<'_>> {
        let mut rest = bytes;
        let (key, value) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
        let key = rest.split_off(..key as usize)?;
        let value = if value == REMOVED { None } else { Some(rest.split_off(..value as usize)?) };
        Some(Write { key, value, bytes: &bytes[..bytes.len() - rest.len()] })
    }
}

impl Batch {
    /// Sets `key` to the parts in `value`, concatenated.
    pub fn put(&mut self, key: &[u8], value: &[&[u8]]) {
        self.begin(key, value.iter().map(|part| part.len()).sum::<usize>() as u32);
        value.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }

    /// Removes `key`.
    pub fn remove(&mut self, key: &[u8]) {
        self.begin(key, REMOVED);
    }

    /// Sets `key`, or with `None` removes it.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => self.put(key, &[value]),
            None => self.remove(key),
        }
    }

    fn begin(&mut self, key: &[u8], value_length: u32) {
        self.bytes.put_u32_le(key.len() as u32);
        self.bytes.put_u32_le(value_length);
        self.bytes.extend_from_slice(key);
    }

    /// Empties the batch for reuse.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(SPARE_BYTES);
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = Write<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            Write::first(rest).inspect(|write| rest.advance(write.bytes.len()))
        })
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, Option<V>)> for Batch {
    fn from_iter<I: IntoIterator<Item = (K, Option<V>)>>(writes: I) -> Batch {
        let mut batch = Batch::default();
        for (key, value) in writes {
            batch.set(key.as_ref(), value.as_ref().map(V::as_ref));
        }
        batch
    }
}
