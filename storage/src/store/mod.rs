//! Ordered key-value stores, behind narrow traits.
//!
//! A [`Store`] has atomic batches and snapshots. A crash may lose the latest batches, but never
//! part of a batch, and never a batch from before the last sync. An [`Index`] promises less: a
//! crash may lose any of its latest writes, so an index holds only data that can be rebuilt.
//!
//! [`OsEngines`] opens the real implementations, an LSM tree and sled. [`MemoryEngines`] opens
//! in-memory implementations for tests.

mod batch;
mod key;
mod lsm;
mod memory;
mod os;
mod sled;

use std::{
    ops::{Bound, ControlFlow},
    sync::Arc,
};

use bytes::Bytes;

pub use self::{
    batch::Batch,
    key::Key,
    memory::MemoryEngines,
    os::{OsEngines, SizedEngines},
};
use crate::{Dir, Result};

/// A range of keys: its lower bound and its upper bound.
pub type Span<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

/// A scan's callback. It gets each key and value, and says whether the scan continues.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

/// Read access to a store or to a snapshot.
pub trait Read: Send + Sync {
    /// The value of `key`.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// Visits the keys of `span` in ascending order.
    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()>;

    /// Visits the keys that start with `prefix`, in ascending order.
    fn scan_prefix(&self, prefix: &[u8], visit: &mut Visitor<'_>) -> Result<()> {
        let end = prefix_end(prefix);
        self.scan((Bound::Included(prefix), end.as_ref().map(Vec::as_slice)), visit)
    }
}

/// The bound just above all keys that start with `prefix`.
pub fn prefix_end(prefix: &[u8]) -> Bound<Vec<u8>> {
    match prefix.iter().rposition(|&byte| byte != 0xFF) {
        Some(last) => Bound::Excluded([&prefix[..last], &[prefix[last] + 1]].concat()),
        None => Bound::Unbounded,
    }
}

/// A store with atomic batches and snapshots.
pub trait Store: Read {
    /// Applies a batch atomically. The batch is not durable yet.
    fn write(&self, batch: &Batch) -> Result<()>;

    /// Reads `keys` on this thread, so that the next lookup of each is quick. It changes no result.
    fn prefetch(&self, _keys: Vec<Vec<u8>>) -> Result<()> {
        Ok(())
    }

    /// Starts to make every batch so far durable.
    fn start_sync(&self) -> Result<()>;

    /// Makes every batch so far durable.
    fn sync(&self) -> Result<()>;

    /// A snapshot of the current contents, which later batches do not affect.
    fn snapshot(&self) -> Arc<dyn Read>;

    /// The value of `key` as of the last batch that is known to be durable.
    fn get_synced(&self, key: &[u8]) -> Result<Option<Bytes>>;
}

/// A small ordered map that can be rebuilt.
pub trait Index: Send + Sync {
    /// Sets a key.
    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Removes the keys of `span`.
    fn clear(&self, span: Span<'_>) -> Result<()>;

    /// The value of the least key in `span`.
    fn first(&self, span: Span<'_>) -> Result<Option<Vec<u8>>>;

    /// The value of the greatest key in `span`.
    fn last(&self, span: Span<'_>) -> Result<Option<Vec<u8>>>;
}

/// Opens stores and indexes, each in a folder of its own.
pub trait Engines: Send + Sync {
    /// Opens the store in `dir`, or makes an empty one.
    fn store(&self, dir: &Dir) -> Result<Arc<dyn Store>>;

    /// Makes an empty store under `parent` that is removed when it is dropped.
    fn scratch(&self, parent: &Dir) -> Result<Arc<dyn Store>>;

    /// Opens the index in `dir`, or makes an empty one.
    fn index(&self, dir: &Dir) -> Result<Arc<dyn Index>>;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{MemoryDisk, OsDisk};

    fn contents(read: &dyn Read, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut found = Vec::new();
        let mut keep = |key: &[u8], value: &[u8]| {
            found.push((key.to_vec(), value.to_vec()));
            ControlFlow::Continue(())
        };
        read.scan_prefix(prefix, &mut keep).unwrap();
        found
    }

    #[test]
    fn the_twins_behave_as_the_real_engines_do() {
        let folder = tempfile::tempdir().unwrap();
        let real = Dir::new(Arc::new(OsDisk), folder.path());
        let disk = MemoryDisk::default();
        let twin = Dir::new(Arc::new(disk.clone()), "/");
        let sides: [(&dyn Engines, Dir); 2] = [(&OsEngines, real), (&MemoryEngines, twin)];
        let [real, twin] = sides.map(|(engines, dir)| {
            let mut random = fastrand::Rng::with_seed(7);
            let mut pair = || Bytes::from(vec![random.u8(253..), random.u8(..9)]);
            let store = engines.store(&dir.create_child("store").unwrap()).unwrap();
            let index = engines.index(&dir.create_child("index").unwrap()).unwrap();
            let (mut snapshots, mut ends) = (Vec::new(), Vec::new());
            for _ in 0..50 {
                let batch = (0..20).map(|_| (pair(), Some(pair()).filter(|v| v[1] > 2))).collect();
                store.write(&batch).unwrap();
                snapshots.push(store.snapshot());
                (0..5).for_each(|_| index.insert(&pair(), &pair()).unwrap());
                let (from, to) = (pair(), pair());
                let span = (Bound::Excluded(&from[..]), Bound::Included(&to[..]));
                ends.push((index.first(span).unwrap(), index.last(span).unwrap()));
                index.clear(span).unwrap();
            }
            let seen: Vec<_> = snapshots.iter().map(|read| contents(&**read, &[255])).collect();
            store.sync().unwrap();
            drop((store, snapshots));
            (seen, ends, contents(&*engines.store(&dir.child("store")).unwrap(), &[]))
        });
        assert!(!real.2.is_empty());
        assert_eq!(real, twin);
    }
}
