//! What a store holds: buffers on top of files. A key's write in a later layer hides all earlier ones.

use std::{cmp::Ordering, sync::Arc};

use bytes::Bytes;
use itertools::Itertools;

use super::{Pair, buffer::Buffer, tree::Files};
use crate::{
    Result,
    store::{Key, Read, Span, Visitor},
};

#[derive(Clone)]
pub struct View {
    pub files: Arc<dyn Files>,
    /// Oldest first. Only the last can still grow.
    pub buffers: Vec<Arc<Buffer>>,
    /// How much of the last one counts.
    pub length: usize,
}

impl View {
    fn layers(&self) -> impl DoubleEndedIterator<Item = (&Buffer, usize)> {
        let length = |n| if n + 1 == self.buffers.len() { self.length } else { usize::MAX };
        self.buffers.iter().enumerate().map(move |(n, buffer)| (&**buffer, length(n)))
    }
}

impl Read for View {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let sought = Key::from(key);
        match self.layers().rev().find_map(|(buffer, length)| buffer.get(&sought, length)) {
            Some(value) => Ok(value),
            // A copy, as the value would keep its whole block in memory.
            None => Ok(self.files.get(key)?.map(|value| Bytes::copy_from_slice(&value))),
        }
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let order = |later: &Pair, earlier: &Result<Pair>| match earlier {
            Ok((key, _)) => later.0[..].cmp(&key[..]),
            Err(_) => Ordering::Greater,
        };
        let mut pairs = self.files.range(span);
        for (buffer, length) in self.layers() {
            let both = buffer.range(span, length).merge_join_by(pairs, order);
            pairs = Box::new(both.map(|either| either.map_left(Ok).into_left()));
        }
        for pair in pairs {
            if let (key, Some(value)) = pair?
                && visit(&key, &value).is_break()
            {
                break;
            }
        }
        Ok(())
    }
}
