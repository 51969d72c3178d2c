//! A snapshot of the whole store: memtables layered over files. A key's write in a newer layer
//! hides the key's writes in all older layers.

use std::{cmp::Ordering, sync::Arc};

use bytes::Bytes;
use itertools::Itertools;

use super::{files::Files, item::Pair, layout, memtable::MemtableSnapshot};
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
        let order = |later: &Result<Pair>, earlier: &Result<Pair>| match (later, earlier) {
            (Ok((later, _)), Ok((earlier, _))) => later[..].cmp(&earlier[..]),
            (Err(_), _) => Ordering::Less,
            (_, Err(_)) => Ordering::Greater,
        };
        let mut pairs = self.files.range(span);
        for memtable in &self.memtables {
            let both = memtable.range(span).merge_join_by(pairs, order);
            pairs = Box::new(both.map(|either| either.into_left()));
        }
        for pair in pairs {
            let (key, Some(head)) = pair? else { continue };
            // Layers read ahead, so a large value is fetched only once it is known to be wanted.
            let whole = if head.len() == layout::PIECE_BYTES { self.get(&key)? } else { None };
            if visit(&key, whole.as_deref().unwrap_or(&head)).is_break() {
                break;
            }
        }
        Ok(())
    }
}
