//! Deletes the keys of dropped objects and forgotten receipts in small steps, so that no commit
//! waits for a large deletion.
//!
//! A commit only records the obsolete key prefix in the store. Nothing reads or writes under a
//! prefix while it is recorded, so each node can delete the keys at its own pace. Only a bucket of
//! receipts is ever used again, when commit time returns to it, and its deletion is finished first.

use std::{
    collections::VecDeque,
    ops::{Bound, ControlFlow},
};

use bytes::Bytes;
use sillage_storage::{
    Result,
    store::{Batch, Store, prefix_end},
};

use super::keys;

const KEYS_PER_STEP: usize = 512;

#[derive(Default)]
pub struct Garbage {
    /// Each obsolete prefix, and the key at which its deletion resumes.
    prefixes: VecDeque<(Bytes, Bytes)>,
}

impl Garbage {
    pub fn load(store: &dyn Store) -> Result<Garbage> {
        let mut garbage = Garbage::default();
        store.scan_prefix(keys::GARBAGE, &mut |key, _| {
            garbage.add(Bytes::copy_from_slice(&key[1..]), &mut Batch::default());
            ControlFlow::Continue(())
        })?;
        Ok(garbage)
    }

    pub fn add(&mut self, prefix: Bytes, batch: &mut Batch) {
        batch.put(&keys::join(&[keys::GARBAGE, &prefix]), &[]);
        self.prefixes.push_back((prefix.clone(), prefix));
    }

    pub fn holds(&self, prefix: &Bytes) -> bool {
        self.prefixes.iter().any(|(held, _)| held == prefix)
    }

    /// Deletes all that is left under `prefix`, ahead of the other garbage.
    pub fn finish(&mut self, prefix: &Bytes, store: &dyn Store) -> Result<()> {
        while let Some(place) = self.prefixes.iter().position(|(held, _)| held == prefix) {
            self.prefixes.swap(0, place);
            self.collect(store)?;
        }
        Ok(())
    }

    /// Deletes up to [`KEYS_PER_STEP`] keys, and returns whether there was any garbage.
    pub fn collect(&mut self, store: &dyn Store) -> Result<bool> {
        let Some((prefix, from)) = self.prefixes.front_mut() else { return Ok(false) };
        let (mut batch, end) = (Batch::default(), prefix_end(prefix));
        let (mut count, mut rest) = (0, None);
        store.scan((Bound::Included(from), end.as_ref().map(Vec::as_slice)), &mut |key, _| {
            count += 1;
            if count > KEYS_PER_STEP {
                rest = Some(Bytes::copy_from_slice(key));
                return ControlFlow::Break(());
            }
            batch.remove(key);
            ControlFlow::Continue(())
        })?;
        match rest {
            Some(rest) => *from = rest,
            None => {
                batch.remove(&keys::join(&[keys::GARBAGE, prefix]));
                self.prefixes.pop_front();
            }
        }
        store.write(&batch).map(|()| true)
    }
}
