//! The index from a row's identity to its id, in a scratch store on the node's disk. A row's *identity* is its
//! key or, in a table with none, all our columns. An entry also has the row's other columns, those that are not
//! ours, so that an update can carry them over.
//!
//! Rows with one identity form a stack, whose top is under the identity itself. Every step is then one lookup.

use std::{
    collections::HashSet,
    ops::{Bound, ControlFlow},
    path::PathBuf,
    sync::Arc,
};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use sillage_connector::retry;
use sillage_parquet::Cell;
use sillage_proto::{Error, Result};
use sillage_storage::{
    Dir,
    disk::OsDisk,
    store::{Batch, Engines, OsEngines, Store, prefix_end},
};
use xxhash_rust::xxh3::xxh3_64;

use crate::waiter::Waiter;

/// What the store's memtables and cache are sized by. A scratch store takes about half of it.
const STORE_BYTES: usize = 96 << 20;
/// A longer identity keeps its start, for locality, and is otherwise hashed.
const KEY_BYTES: usize = 48;
const KEPT_BYTES: usize = 20;
const BATCH_BYTES: usize = 64 << 10;

/// The one store of all tables' indexes. It is made when the first is needed.
pub struct Scratch {
    temp: PathBuf,
    /// With the number of indexes so far.
    store: Mutex<Option<(Arc<dyn Store>, u32)>>,
}

fn failed(error: sillage_storage::Error) -> Error {
    retry(format!(
        "the index of the lake's rows fails ({error}); check the disk of the sync's node"
    ))
}

impl Scratch {
    pub fn new(temp: PathBuf) -> Scratch {
        Scratch { temp, store: Mutex::default() }
    }

    /// An empty index. `is_unique` says whether an identity has at most one row.
    pub fn index(&self, is_unique: bool, waiter: Waiter) -> Result<Index> {
        let mut held = self.store.lock();
        let (store, count) = match held.take() {
            Some(own) => own,
            None => (
                OsEngines::with_memory(STORE_BYTES)
                    .scratch(&Dir::new(Arc::new(OsDisk), &self.temp))
                    .map_err(failed)?,
                0,
            ),
        };
        *held = Some((store.clone(), count + 1));
        let (key, value, batch, waiting, leaving) = Default::default();
        Ok(Index {
            store,
            prefix: count.to_be_bytes(),
            is_unique,
            waiter,
            key,
            value,
            batch,
            waiting,
            waiting_bytes: 0,
            leaving,
        })
    }
}

pub struct Index {
    store: Arc<dyn Store>,
    prefix: [u8; 4],
    is_unique: bool,
    waiter: Waiter,
    key: Vec<u8>,
    value: Vec<u8>,
    /// The writes that no lookup has needed yet, the hashes of their identities, and their size.
    batch: Batch,
    waiting: HashSet<u64>,
    waiting_bytes: usize,
    /// The key of an entry that is removed, and is not yet in the batch.
    leaving: Vec<u8>,
}

fn encode(cell: &Cell, out: &mut Vec<u8>) {
    let mut put = |tag: u8, parts: &[&[u8]]| {
        out.push(tag);
        parts.iter().for_each(|part| out.extend_from_slice(part));
    };
    match cell {
        Cell::Null => put(0, &[]),
        Cell::Bool(own) => put(1 + u8::from(*own), &[]),
        Cell::Int(own) => put(3, &[&(own ^ i64::MIN).to_be_bytes()]),
        // No format promises to keep the bits of a NaN.
        Cell::Double(own) => put(4, &[&if own.is_nan() { f64::NAN } else { *own }.to_be_bytes()]),
        Cell::Decimal(own) => put(5, &[&own.to_be_bytes()]),
        Cell::Bytes(own) => put(6, &[&(own.len() as u32).to_be_bytes(), own]),
    }
}

fn decode(bytes: &mut &[u8]) -> Option<Cell<'static>> {
    Some(match bytes.try_get_u8().ok()? {
        0 => Cell::Null,
        tag @ (1 | 2) => Cell::Bool(tag == 2),
        3 => Cell::Int(bytes.get_i64() ^ i64::MIN),
        4 => Cell::Double(bytes.get_f64()),
        5 => Cell::Decimal(bytes.get_i128()),
        _ => {
            let length = bytes.get_u32() as usize;
            Cell::Bytes(bytes.split_off(..length)?.to_vec().into())
        }
    })
}

impl Index {
    fn aim<'a>(&mut self, identity: impl Iterator<Item = &'a Cell<'a>>) {
        self.key.clear();
        self.key.extend(self.prefix);
        identity.for_each(|cell| encode(cell, &mut self.key));
        if self.key.len() >= KEY_BYTES {
            let hash = ring::digest::digest(&ring::digest::SHA256, &self.key);
            self.key.truncate(KEPT_BYTES);
            self.key.extend(&hash.as_ref()[..KEY_BYTES - KEPT_BYTES]);
        }
    }

    /// The key of the entry that has `depth` rows below it, while another lies on top.
    fn buried(&self, depth: u32) -> Vec<u8> {
        [&self.key[..], &[0xFF], &depth.to_be_bytes()].concat()
    }

    fn flush(&mut self) -> Result<()> {
        self.store.write(&self.batch).map_err(failed)?;
        self.batch.clear();
        self.waiting.clear();
        self.waiting_bytes = 0;
        Ok(())
    }

    /// Sets or removes the entry at which the index is aimed. A removal waits, as an update puts the entry back.
    fn set(&mut self, value: Option<&[u8]>) -> Result<()> {
        if !self.leaving.is_empty() && self.leaving != self.key {
            self.batch.remove(&self.leaving);
            self.waiting.insert(xxh3_64(&self.leaving));
        }
        self.leaving.clear();
        match value {
            Some(value) => self.batch.put(&self.key, &[value]),
            None => self.leaving.extend(&self.key),
        }
        self.waiting.insert(xxh3_64(&self.key));
        self.waiting_bytes += self.key.len() + value.map_or(0, <[u8]>::len);
        if self.waiting_bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    /// The entry at which the index is aimed.
    fn top(&mut self) -> Result<Option<Bytes>> {
        if self.leaving == self.key {
            return Ok(None);
        } else if self.waiting.contains(&xxh3_64(&self.key)) {
            self.flush()?;
        }
        self.store.get(&self.key).map_err(failed)
    }

    /// Adds a row.
    pub fn push<'a>(
        &mut self,
        identity: impl Iterator<Item = &'a Cell<'a>>,
        id: u64,
        others: impl Iterator<Item = &'a Cell<'a>>,
    ) -> Result<()> {
        self.aim(identity);
        let mut depth = 0;
        if !self.is_unique
            && let Some(top) = self.top()?
        {
            depth = (&top[..]).get_u32() + 1;
            self.batch.put(&self.buried(depth - 1), &[&top]);
        }
        let mut value = std::mem::take(&mut self.value);
        value.clear();
        value.put_u32(depth);
        value.put_u64(id);
        others.for_each(|cell| encode(cell, &mut value));
        self.set(Some(&value)).map(|()| self.value = value)
    }

    /// Removes a row with this identity, and gives its id and its other columns.
    pub fn pop<'a>(
        &mut self,
        identity: impl Iterator<Item = &'a Cell<'a>>,
    ) -> Result<Option<(u64, Vec<Cell<'static>>)>> {
        self.aim(identity);
        let Some(top) = self.top()? else { return Ok(None) };
        let (mut rest, mut next) = (&top[..], None);
        if let Some(below) = rest.get_u32().checked_sub(1).map(|depth| self.buried(depth)) {
            next = self.store.get(&below).map_err(failed)?;
            self.batch.remove(&below);
        }
        self.set(next.as_deref())?;
        Ok(Some((rest.get_u64(), std::iter::from_fn(|| decode(&mut rest)).collect())))
    }

    fn clear(&mut self) -> Result<()> {
        let (mut last, end) = (self.prefix.to_vec(), prefix_end(&self.prefix));
        loop {
            self.waiter.step().and_then(|()| self.flush())?;
            let (from, mut bytes) = (last.clone(), 0);
            let mut remove = |key: &[u8], _: &[u8]| {
                self.batch.remove(key);
                key.clone_into(&mut last);
                bytes += key.len();
                if bytes < BATCH_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            self.store
                .scan((Bound::Excluded(&from), end.as_ref().map(Vec::as_slice)), &mut remove)
                .map_err(failed)?;
            if bytes == 0 {
                return Ok(());
            }
        }
    }
}

/// The store outlives it, unless the run has ended.
impl Drop for Index {
    fn drop(&mut self) {
        let _ = self.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[tokio::test]
    async fn rows_come_back_as_from_a_map_of_stacks_and_a_dropped_index_leaves_nothing() {
        let (folder, (waiter, _sink)) =
            (tempfile::tempdir().unwrap(), Waiter::new(Default::default()));
        let (scratch, mut random) =
            (Scratch::new(folder.path().into()), fastrand::Rng::with_seed(1));
        for (is_unique, keys) in [(true, 3), (true, 9000), (false, 3), (false, 9000)] {
            let (mut index, mut model) =
                (scratch.index(is_unique, waiter.clone()).unwrap(), HashMap::<_, Vec<_>>::new());
            for id in 0..20_000 {
                let key = random.usize(..keys);
                let identity = [Cell::Bytes(vec![7; key % 3 * 40].into()), Cell::Int(key as i64)];
                let (stack, others) =
                    (model.entry(key).or_default(), vec![Cell::Null, Cell::Int(-(id as i64))]);
                if random.bool() || (is_unique && !stack.is_empty()) {
                    assert_eq!(index.pop(identity.iter()).unwrap(), stack.pop());
                } else {
                    index.push(identity.iter(), id, others.iter()).unwrap();
                    stack.push((id, others));
                }
            }
            let store = index.store.clone();
            drop(index);
            store.scan_prefix(&[], &mut |key, _| panic!("{key:?} is left")).unwrap();
        }
    }
}
