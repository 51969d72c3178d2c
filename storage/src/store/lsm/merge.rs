//! Merges sorted layers into one sequence, in which each key has the pair of the newest layer that holds it.
//!
//! Long stretches of keys mostly lie in one layer. A pair then costs one comparison, with the least key of the
//! other layers.

use std::{cmp::Ordering, mem::replace};

use super::item::{Pair, Pairs};
use crate::Result;

/// A layer that has pairs left.
struct Cursor<'a> {
    head: Pair,
    /// 0 for the newest layer.
    age: usize,
    rest: Pairs<'a>,
}

pub struct Merge<'a> {
    /// The one whose head comes next is last.
    cursors: Vec<Cursor<'a>>,
}

impl<'a> Merge<'a> {
    /// `layers` are newest first. Within a layer, the newest pair of a key comes first.
    pub fn new(layers: Vec<Pairs<'a>>) -> Result<Merge<'a>> {
        let mut merge = Merge { cursors: Vec::with_capacity(layers.len()) };
        for (age, mut rest) in layers.into_iter().enumerate() {
            if let Some(head) = rest.next().transpose()? {
                merge.cursors.push(Cursor { head, age, rest });
                merge.settle();
            }
        }
        Ok(merge)
    }

    /// Moves the last cursor to its place.
    #[inline]
    fn settle(&mut self) {
        for at in (1..self.cursors.len()).rev() {
            let (own, other) = (&self.cursors[at], &self.cursors[at - 1]);
            if own.head.0[..].cmp(&other.head.0[..]).then(own.age.cmp(&other.age)) == Ordering::Less
            {
                break;
            }
            self.cursors.swap(at, at - 1);
        }
    }

    #[inline]
    fn pop(&mut self) -> Result<Option<Pair>> {
        let Some(least) = self.cursors.last_mut() else { return Ok(None) };
        let Some(next) = least.rest.next().transpose()? else {
            return Ok(self.cursors.pop().map(|ended| ended.head));
        };
        let pair = replace(&mut least.head, next);
        self.settle();
        Ok(Some(pair))
    }

    /// The next key's pair, which may be a tombstone. After an error there are no more.
    #[inline]
    pub fn next_pair(&mut self) -> Result<Option<Pair>> {
        let mut next = || {
            let Some(pair) = self.pop()? else { return Ok(None) };
            while self.cursors.last().is_some_and(|older| older.head.0[..] == pair.0[..]) {
                self.pop()?;
            }
            Ok(Some(pair))
        };
        next().inspect_err(|_| self.cursors.clear())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn layers_merge_as_maps_laid_over_each_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut layers = Vec::from_iter((0..random.u8(..6)).map(|age| {
                let pair = |at: u8| -> Pair {
                    ([random.u8(..30)].into(), random.bool().then(|| [age, at].into()))
                };
                Vec::from_iter((0..age * 7 % 20).map(pair))
            }));
            layers.iter_mut().for_each(|layer| layer.sort_by_key(|pair| pair.0.clone()));
            let mut expected = BTreeMap::new();
            layers.iter().flatten().cloned().for_each(|(key, value)| {
                expected.entry(key).or_insert(value);
            });
            let boxed = |layer: Vec<Pair>| Box::new(layer.into_iter().map(Ok)) as Pairs;
            let mut merge = Merge::new(layers.into_iter().map(boxed).collect()).unwrap();
            assert!(std::iter::from_fn(|| merge.next_pair().unwrap()).eq(expected));
        }
    }
}
