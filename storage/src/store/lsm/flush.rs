//! Turns a sealed memtable into a sorted run in the stored [`layout`](super::layout).
//!
//! Where the memtable overwrites or removes a large value in the files, the run also has tombstones
//! for whatever is left of that value's length and pieces.

use std::{collections::BTreeMap, ops::Bound};

use itertools::Itertools;
use lsm_tree::Slice;

use super::{
    files::Files,
    item::Pair,
    layout::{LENGTHS, PIECES, length, length_key, parse_length, pieces, stored_head},
    memtable::Contents,
};
use crate::Result;

/// A seek costs about as much as this many steps of an iterator.
const STEPS_PER_SEEK: usize = 32;

/// What a run does to a key whose old or new value is large.
#[derive(Clone, Copy, Default)]
struct LargeValueUpdate<'a> {
    old_length: usize,
    new: Option<&'a [u8]>,
}

/// The large values in `files` whose keys `memtable` writes. This is a merge join, in which each
/// side skips the keys that the other lacks.
fn replaced<'a>(
    memtable: &Contents,
    files: &Files,
) -> Result<BTreeMap<Slice, LargeValueUpdate<'a>>> {
    let from = |key: &[u8]| {
        files.stored_range((Bound::Included(length_key(key)), Bound::Excluded(PIECES.into())))
    };
    let (mut updates, mut lengths, mut misses) = (BTreeMap::new(), from(&[])?, 0);
    while let Some((stored, length)) = lengths.next().transpose()? {
        let key = &stored[LENGTHS.len()..];
        let Some(written) = memtable.first_key_from(key) else { break };
        if written == key {
            let old_length = parse_length(&length, files.path())?;
            updates.insert(key.into(), LargeValueUpdate { old_length, new: None });
        } else {
            misses += 1;
            if misses % STEPS_PER_SEEK == 0 {
                lengths = from(written)?;
            }
        }
    }
    Ok(updates)
}

/// The pairs of the run that applies `memtable` on top of `files`, in order.
pub fn run<'a>(
    memtable: &'a Contents,
    files: &Files,
) -> Result<impl Iterator<Item = Pair> + use<'a>> {
    let mut updates = replaced(memtable, files)?;
    for write in memtable.latest_large() {
        updates.entry(write.key.into()).or_default().new = write.value;
    }
    let heads = memtable.latest().map(stored_head);
    let lengths = updates.iter().map(|(key, update)| length(key, update.new)).collect_vec();
    let pieces = (updates.into_iter().sorted_by_key(|(key, _)| key.len()))
        .flat_map(|(key, update)| pieces(key, update.new.unwrap_or_default(), update.old_length));
    Ok(heads.chain(lengths).chain(pieces))
}
