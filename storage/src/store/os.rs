//! Opens the real engines, and divides a memory budget between memtables and the block cache.

use std::sync::Arc;

use lsm_tree::Cache;

use super::{Engines, Index, Store, lsm::Lsm, sled::SledIndex};
use crate::{Dir, Result};

/// The real engines, with [`OsEngines::DEFAULT_MEMORY`] for each store. They use the real disk,
/// whatever disk a [`Dir`] is on.
pub struct OsEngines;

/// The real engines, within a memory budget.
///
/// A store has up to three memtables: one takes writes, one is being flushed, and the last one
/// flushed may still serve snapshots. Each gets an eighth of the budget, up to 24 MiB, and can take
/// twice that with its map of keys. A twelfth is left for the filters and sieves of the newest files,
/// and the rest is one block cache for all stores.
///
/// The budget does not cover three things. A memtable holds the whole of the batch that fills it.
/// Each file keeps the top level of its index in memory. And a scratch store has its own memtables,
/// a third of the usual size, and takes about five times that size while no snapshot of it is kept.
pub struct SizedEngines {
    memtable_bytes: usize,
    cache: Arc<Cache>,
}

/// Larger memtables would make nothing faster, and a restart slower.
const MOST_MEMTABLE_BYTES: usize = 24 << 20;
const LEAST_MEMORY: usize = 24 << 20;

impl OsEngines {
    /// The smallest budget that gives memtables their full size. Any more goes to the cache.
    pub const DEFAULT_MEMORY: usize = 8 * MOST_MEMTABLE_BYTES;

    /// Engines that divide `bytes` of memory, or 24 MiB if that is more.
    pub fn with_memory(bytes: usize) -> SizedEngines {
        let bytes = bytes.max(LEAST_MEMORY);
        let memtable_bytes = MOST_MEMTABLE_BYTES.min(bytes / 8);
        let cache_bytes = bytes - 6 * memtable_bytes - 2 * memtable_bytes / 3;
        SizedEngines {
            memtable_bytes,
            cache: Arc::new(Cache::with_capacity_bytes(cache_bytes as u64)),
        }
    }
}

impl Engines for SizedEngines {
    fn store(&self, dir: &Dir) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Lsm::open(dir.path().to_owned(), self.memtable_bytes, self.cache.clone())?))
    }

    fn scratch(&self, parent: &Dir) -> Result<Arc<dyn Store>> {
        let path = parent.path().join(format!("{:016x}", fastrand::u64(..)));
        Ok(Arc::new(Lsm::scratch(path, self.memtable_bytes / 3, self.cache.clone())?))
    }

    fn index(&self, dir: &Dir) -> Result<Arc<dyn Index>> {
        OsEngines.index(dir)
    }
}

impl Engines for OsEngines {
    fn store(&self, dir: &Dir) -> Result<Arc<dyn Store>> {
        OsEngines::with_memory(OsEngines::DEFAULT_MEMORY).store(dir)
    }

    fn scratch(&self, parent: &Dir) -> Result<Arc<dyn Store>> {
        OsEngines::with_memory(OsEngines::DEFAULT_MEMORY).scratch(parent)
    }

    fn index(&self, dir: &Dir) -> Result<Arc<dyn Index>> {
        Ok(Arc::new(SledIndex::open(dir.path())?))
    }
}
