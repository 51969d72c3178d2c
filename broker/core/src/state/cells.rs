//! Read access to *cells*, the versioned key-value pairs that hold rows, index entries and
//! consumers.
//!
//! [`Cells`] is implemented by a store, and by overlays of pending writes on top of other cells. A
//! range is read in batches, so whoever walks it can make other reads, or wait, between two
//! batches.

use std::{
    collections::BTreeMap,
    ops::{Bound, ControlFlow},
};

use bytes::Bytes;
use sillage_storage::{
    Result,
    store::{Key, Read, prefix_end},
};

use super::keys::Stored;

const BATCH_BYTES: usize = 1 << 20;

/// A sorted map from keys to [`Stored`] values.
pub trait Cells {
    fn cell(&self, key: &[u8]) -> Result<Option<Stored>>;

    /// The first cells from `from` up to, but without, `to`. `most` is a rough limit on their
    /// number.
    fn batch(&self, from: &[u8], to: &[u8], most: usize) -> Result<Batch<Stored>>;
}

/// The start of a range, with no cell of that part missing.
pub struct Batch<V> {
    pub cells: Vec<(Bytes, V)>,
    /// Where the rest of the range starts, if there is any.
    pub rest: Option<Bytes>,
}

/// The first key above all that start with `prefix`, which holds a byte below 0xFF.
pub fn after(prefix: &[u8]) -> Vec<u8> {
    match prefix_end(prefix) {
        Bound::Excluded(end) => end,
        _ => vec![0xFF; prefix.len() + 1],
    }
}

/// Reads a batch from a store, and decodes each value with `read`.
pub fn read_batch<V>(
    store: &(impl Read + ?Sized),
    (from, to): (&[u8], &[u8]),
    most: usize,
    read: impl Fn(Bytes) -> V,
) -> Result<Batch<V>> {
    let (mut batch, mut bytes) = (Batch { cells: Vec::new(), rest: None }, 0);
    store.scan((Bound::Included(from), Bound::Excluded(to)), &mut |key, value| {
        let key = Bytes::copy_from_slice(key);
        if batch.cells.len() >= most || bytes >= BATCH_BYTES {
            batch.rest = Some(key);
            return ControlFlow::Break(());
        }
        bytes += value.len();
        batch.cells.push((key, read(Bytes::copy_from_slice(value))));
        ControlFlow::Continue(())
    })?;
    Ok(batch)
}

impl<R: Read + ?Sized> Cells for R {
    fn cell(&self, key: &[u8]) -> Result<Option<Stored>> {
        Ok(self.get(key)?.map(Stored::decode))
    }

    fn batch(&self, from: &[u8], to: &[u8], most: usize) -> Result<Batch<Stored>> {
        read_batch(self, (from, to), most, Stored::decode)
    }
}

impl Batch<Stored> {
    /// Lays `writes` over this batch, where `None` deletes a key. Both must start at the same key,
    /// and the result ends where the shorter does.
    pub fn under(self, writes: Batch<Option<Stored>>) -> Batch<Stored> {
        if writes.cells.is_empty() {
            return self;
        }
        let rest = self.rest.into_iter().chain(writes.rest).min();
        let own = self.cells.into_iter().map(|(key, stored)| (key, Some(stored)));
        let mut all = BTreeMap::new();
        all.extend(
            own.chain(writes.cells).filter(|(key, _)| rest.as_ref().is_none_or(|rest| key < rest)),
        );
        Batch {
            cells: all.into_iter().filter_map(|(key, stored)| Some((key, stored?))).collect(),
            rest,
        }
    }

    /// Lays the writes that a map has in the range over this batch.
    pub fn under_map<V>(
        self,
        writes: &BTreeMap<Key, V>,
        (from, to): (&[u8], &[u8]),
        most: usize,
        read: impl Fn(&V) -> Option<Stored>,
    ) -> Batch<Stored> {
        let mut range = writes.range(Key::from(from)..Key::from(to));
        let cells =
            range.by_ref().take(most).map(|(key, write)| (key.to_bytes(), read(write))).collect();
        self.under(Batch { cells, rest: range.next().map(|(key, _)| key.to_bytes()) })
    }
}

/// Visits the cells from `from` up to, but without, `to`. Batches start small and grow, as the
/// visitor may stop early.
pub fn walk<E: From<sillage_storage::Error>>(
    cells: &(impl Cells + ?Sized),
    (from, to): (&[u8], &[u8]),
    mut visit: impl FnMut(Bytes, Stored) -> Result<ControlFlow<()>, E>,
) -> Result<ControlFlow<()>, E> {
    let (mut next, mut most) = (Some(Bytes::copy_from_slice(from)), 4);
    while let Some(from) = next.filter(|from| &from[..] < to) {
        let batch = cells.batch(&from, to, most)?;
        for (key, stored) in batch.cells {
            if visit(key, stored)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        (next, most) = (batch.rest, (4 * most).min(1024));
    }
    Ok(ControlFlow::Continue(()))
}
