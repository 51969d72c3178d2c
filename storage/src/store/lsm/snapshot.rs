//! A snapshot of the whole store: memtables layered over files. A key's write in a newer layer
//! hides the key's writes in all older layers.

use std::sync::Arc;

use bytes::Bytes;

use super::{files::Files, item::Pairs, layout, memtable::MemtableSnapshot, merge::Merge};
use crate::{
    Result,
    store::{Read, Span, Visitor},
};

/// The files and memtables that the store had at one moment.
pub struct Snapshot {
    pub files: Arc<Files>,
    /// Oldest first.
    pub memtables: Vec<MemtableSnapshot>,
}

impl Read for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        for memtable in self.memtables.iter().rev() {
            if let Some(value) = memtable.get(key)? {
                return Ok(value);
            }
        }
        self.files.get(key)
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let memtables = self.memtables.iter().rev().map(|own| Box::new(own.range(span)) as Pairs);
        let runs = self.files.layers(layout::stored_span(span), layout::plain_key);
        let mut pairs = Merge::new(memtables.chain(runs).collect())?;
        while let Some(pair) = pairs.next_pair()? {
            let (key, Some(head)) = pair else { continue };
            // Layers read ahead, so a large value is fetched only once it is known to be wanted.
            let whole = if head.len() == layout::PIECE_BYTES { self.get(&key)? } else { None };
            if visit(&key, whole.as_deref().unwrap_or(&head)).is_break() {
                break;
            }
        }
        Ok(())
    }
}
