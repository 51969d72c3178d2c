//! The index from a row's identity to its id, in a scratch store on the node's disk. A row's *identity* is its
//! key or, in a table with none, all our columns. An entry also has the row's other columns, those that are not
//! ours, so that an update can carry them over.
//!
//! Rows with one identity form a stack, whose top is under the identity itself. Every step is then one lookup.

use std::{
    ops::{Bound, ControlFlow},
    path::PathBuf,
    sync::Arc,
};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use sillage_connector::retry;
use sillage_parquet::Cell;
use sillage_proto::{Error, Result};
use sillage_storage::{
    Dir,
    disk::OsDisk,
    store::{Batch, Engines, OsEngines, Store, prefix_end},
};

use crate::waiter::Waiter;

/// What the store's memtables and cache are sized by. A scratch store takes about half of it.
const STORE_BYTES: usize = 64 << 20;
/// A longer identity keeps its start, for locality, and is otherwise hashed.
const KEY_BYTES: usize = 48;
const KEPT_BYTES: usize = 20;
const BATCH_WRITES: usize = 2048;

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
        let (key, value, batch) = Default::default();
        Ok(Index {
            store,
            prefix: count.to_be_bytes(),
            is_unique,
            waiter,
            key,
            value,
            batch,
            waiting: 0,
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
    /// The writes that no lookup has needed yet, and their count.
    batch: Batch,
    waiting: usize,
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
        if std::mem::take(&mut self.waiting) > 0 {
            self.store.write(&self.batch).map_err(failed)?;
            self.batch.clear();
        }
        Ok(())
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
        if !self.is_unique {
            self.flush()?;
            if let Some(top) = self.store.get(&self.key).map_err(failed)? {
                depth = (&top[..]).get_u32() + 1;
                self.batch.put(&self.buried(depth - 1), &[&top]);
            }
        }
        self.value.clear();
        self.value.put_u32(depth);
        self.value.put_u64(id);
        others.for_each(|cell| encode(cell, &mut self.value));
        self.batch.put(&self.key, &[&self.value]);
        self.waiting += 1 + self.value.len() / 512;
        if self.waiting >= BATCH_WRITES { self.flush() } else { Ok(()) }
    }

    /// Removes a row with this identity, and gives its id and its other columns.
    pub fn pop<'a>(
        &mut self,
        identity: impl Iterator<Item = &'a Cell<'a>>,
    ) -> Result<Option<(u64, Vec<Cell<'static>>)>> {
        self.aim(identity);
        self.flush()?;
        let Some(top) = self.store.get(&self.key).map_err(failed)? else { return Ok(None) };
        let mut rest = &top[..];
        match rest.get_u32().checked_sub(1).map(|depth| self.buried(depth)) {
            Some(below) => {
                self.batch.set(&self.key, self.store.get(&below).map_err(failed)?.as_deref());
                self.batch.remove(&below);
            }
            None => self.batch.remove(&self.key),
        }
        self.waiting += 1;
        Ok(Some((rest.get_u64(), std::iter::from_fn(|| decode(&mut rest)).collect())))
    }

    fn clear(&mut self) -> Result<()> {
        let (mut last, end) = (self.prefix.to_vec(), prefix_end(&self.prefix));
        self.batch.clear();
        self.waiting = 0;
        while self.waiter.step().is_ok() {
            let from = last.clone();
            let mut remove = |key: &[u8], _: &[u8]| {
                self.batch.remove(key);
                key.clone_into(&mut last);
                self.waiting += 1;
                if self.waiting < BATCH_WRITES {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            };
            self.store
                .scan((Bound::Excluded(&from), end.as_ref().map(Vec::as_slice)), &mut remove)
                .map_err(failed)?;
            if self.waiting == 0 {
                break;
            }
            self.flush()?;
        }
        Ok(())
    }
}

/// The store outlives it, unless the run has ended.
impl Drop for Index {
    fn drop(&mut self) {
        let _ = self.clear();
    }
}
