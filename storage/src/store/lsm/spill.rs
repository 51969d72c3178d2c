//! A spilled memtable: the writes that snapshots still need, moved to a file to free their memory.
//!
//! The file is an lsm-tree table outside the tree. Each write's sequence number is its offset in
//! the memtable, so a snapshot's length selects the same writes as it did in memory. No later
//! process reads the file.

use std::{cmp::Reverse, sync::atomic::Ordering};

use bytes::Bytes;
use itertools::Itertools;
use lsm_tree::{
    CompressionType, SeqNo, Slice, Table, config::BloomConstructionPolicy, table::Writer,
};

use super::{
    item::{Pair, fault, item, pair_of, value_of},
    layout,
    tree::Tree,
};
use crate::{
    Result,
    store::{Span, batch::Write},
};

pub struct Spill(Table);

impl Spill {
    /// Spills `writes` with their offsets, which must be ordered by key and then latest first.
    /// Returns `None` if there are no writes.
    pub fn write<'a>(
        tree: &Tree,
        writes: impl Iterator<Item = (u32, Write<'a>)>,
    ) -> Result<Option<Spill>> {
        // The id must differ from those of the tree's tables, which share the cache and count up
        // from 0.
        let id = fastrand::u64(1 << 63..);
        let path = tree.spills()?.join(format!("{id:016x}"));
        let write = || {
            let mut writer = Writer::new(path.clone(), id, 0)?
                .use_partitioned_index()
                .use_bloom_policy(BloomConstructionPolicy::BitsPerKey(0.0))
                .use_data_block_compression(CompressionType::Lz4);
            let mut rest = Vec::new();
            for (place, write @ Write { key, value, .. }) in writes {
                writer.write(item(layout::stored_head(write), place.into()))?;
                if let Some(value) = value.filter(|value| layout::is_large(value)) {
                    rest.push((layout::length(key, Some(value)), place));
                    rest.extend(layout::pieces(key.into(), value, 0).map(|piece| (piece, place)));
                }
            }
            rest.sort_by_key(|((key, _), place)| (key.clone(), Reverse(*place)));
            rest.into_iter()
                .try_for_each(|(pair, place)| writer.write(item(pair, place.into())))?;
            writer.finish()
        };
        let Some((_, checksum)) = write().map_err(fault(&path))? else { return Ok(None) };
        let table = tree.open_unpinned(&path, checksum)?;
        table.is_deleted.store(true, Ordering::Release);
        Ok(Some(Spill(table)))
    }

    /// Looks `key` up in the writes before `length`. `None` means that they do not write the key,
    /// and `Some(None)` that they remove it.
    pub fn get(&self, key: &[u8], length: usize) -> Result<Option<Option<Bytes>>> {
        let path = &self.0.path;
        let find = |stored: &[u8]| self.0.get(stored, length as SeqNo, 0).map_err(fault(path));
        let Some(item) = find(&layout::stored_key(key))? else { return Ok(None) };
        let whole = |head: Slice| {
            layout::join(key, &head, path, |stored| Ok(find(stored)?.and_then(value_of)))
        };
        value_of(item).map(whole).transpose().map(Some)
    }

    /// The last write before `length` of each key in `span`, in order.
    pub fn range(
        &self,
        span: Span<'_>,
        length: usize,
    ) -> impl Iterator<Item = Result<Pair>> + use<'_> {
        (self.0.range(layout::stored_span(span)))
            .filter_ok(move |item| item.key.seqno < length as SeqNo)
            .dedup_by(|a, b| matches!((a, b), (Ok(a), Ok(b)) if a.key.user_key == b.key.user_key))
            .map_ok(pair_of)
            .map_ok(|(key, value)| (layout::plain_key(key), value))
            .map(|pair| pair.map_err(fault(&self.0.path)))
    }
}
