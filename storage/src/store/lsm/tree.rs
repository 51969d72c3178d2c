//! The on-disk half of the store: sorted runs that lsm-tree, the engine of fjall, writes and
//! compacts.
//!
//! lsm-tree's own memtables stay empty. Each run is written directly, and joins the tree in one
//! atomic, durable step.

use std::{
    collections::HashMap,
    fs,
    mem::{replace, take},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use lsm_tree::{
    AbstractTree, AnyTree, Cache, Checksum, CompressionType, Config, DescriptorTable, SeqNo,
    SequenceNumberCounter, Table, TableId,
    compaction::Leveled,
    config::{
        BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry, PinningPolicy,
        RestartIntervalPolicy,
    },
};
use parking_lot::Mutex;

use super::{
    audit::audit,
    files::{File, Files},
    item::{Pair, fault, item},
    sieve::Sieve,
};
use crate::{Dir, Disk, Error, Result, disk::OsDisk};

/// How many runs in level 0 trigger a compaction. Every run holds the state's first key and its
/// newest, so compacting it rewrites the whole next level. With this number and `TABLE_BYTES`, that
/// happens a third as often as with the library's defaults.
pub const RUNS_PER_COMPACTION: usize = 12;
const TABLE_BYTES: u64 = 32 << 20;
const OPEN_FILES: usize = 128;
const SPILLS: &str = "spills";

pub struct Tree {
    tree: AnyTree,
    path: Arc<PathBuf>,
    /// Gives each run a sequence number above those of all earlier runs.
    numbers: SequenceNumberCounter,
    published: Mutex<Published>,
    /// Those of the files in level 0 that this process has written.
    sieves: Mutex<HashMap<TableId, Arc<Sieve>>>,
    /// An exclusive lock on the folder. A node reopens its folder after some failures, and two open
    /// trees would corrupt it.
    _lock: fs::File,
}

/// The files that readers were last given.
#[derive(Default)]
struct Published {
    current: HashMap<TableId, Arc<File>>,
    /// The files that the last compaction replaced. Only an old snapshot holds such a file past the
    /// next compaction.
    replaced: Vec<Weak<File>>,
}

impl Tree {
    pub fn open(path: PathBuf, cache: Arc<Cache>) -> Result<Tree> {
        use CompressionType::{Lz4, None};
        let lock = || {
            let folder = OsDisk.create_dir(&path).and_then(|()| fs::File::open(&path))?;
            Ok(folder.try_lock().map(|()| folder)?)
        };
        let folder: fs::File = lock().map_err(Error::io(&path))?;
        // An earlier process may have died between naming its last run and syncing that name.
        folder.sync_all().map_err(|cause| Error::io(&path)(cause).in_sync())?;
        // And no run is durable until the name of the tree's folder is.
        Dir::new(Arc::new(OsDisk), path.parent().unwrap_or(&path)).sync()?;
        audit(&path)?;
        let dir = Dir::new(Arc::new(OsDisk), &path);
        // A crash leaves these behind, and lsm-tree never removes its own temporary files.
        let is_left_over = |name: &&String| *name == SPILLS || name.starts_with(".tmp");
        dir.list()?.iter().filter(is_left_over).try_for_each(|name| dir.remove(name))?;
        let numbers = SequenceNumberCounter::default();
        // A key that is not in the newest runs is looked for in each of them.
        let filters = [14.0, 10.0].map(BloomConstructionPolicy::BitsPerKey);
        let tree = Config::new(&path, numbers.clone(), SequenceNumberCounter::default())
            .use_cache(cache)
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_FILES))))
            .filter_policy(FilterPolicy::new(filters.map(FilterPolicyEntry::Bloom)))
            // Unpartitioned, a compacted table's filter or index can be too large for the cache.
            .filter_block_partitioning_policy(PinningPolicy::new([false, true]))
            .index_block_partitioning_policy(PinningPolicy::new([false, true]))
            // A lookup scans from the last restart, and each row that it passes is a miss of the CPU's cache.
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(4))
            .data_block_compression_policy(CompressionPolicy::new([None, None, Lz4]))
            .open()
            .map_err(fault(&path))?;
        numbers.set(tree.get_highest_persisted_seqno().map_or(1, |highest| highest + 1));
        let (published, sieves) = Default::default();
        Ok(Tree { tree, path: Arc::new(path), numbers, published, sieves, _lock: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Durably adds a run. The keys of `pairs` must ascend, and be in `sieve`.
    pub fn add_run(&self, pairs: impl Iterator<Item = Pair>, sieve: Sieve) -> Result<()> {
        let (number, sieve) = (self.numbers.next(), Arc::new(sieve));
        let written = self.tree.flush_to_tables(pairs.map(|pair| Ok(item(pair, number))));
        let Some((tables, _)) = written.map_err(fault(&self.path))? else { return Ok(()) };
        self.tree
            .register_tables(&tables, None, None, &[], SeqNo::MAX)
            .map_err(fault(&self.path))?;
        self.sieves.lock().extend(tables.iter().map(|table| (table.id(), sieve.clone())));
        Ok(())
    }

    /// A sieve for each of the newest runs of `files`. A run that has none gets one that lets all keys through.
    pub fn sieves(&self, files: &Files) -> Vec<Arc<Sieve>> {
        let mut sieves = self.sieves.lock();
        let version = self.tree.current_version();
        let level_0 = version.l0().list_ids();
        sieves.retain(|id, _| level_0.contains(id));
        let of = |run: &Vec<Arc<File>>| match &run[..] {
            [file] => sieves.get(&file.table().id()).cloned().unwrap_or_default(),
            _ => Arc::default(),
        };
        files.runs.iter().take(u64::BITS as usize).map(of).collect()
    }

    /// The number of runs in level 0, which await their first compaction.
    pub fn l0_runs(&self) -> usize {
        self.tree.l0_run_count()
    }

    /// Runs the most urgent compaction, if any. Returns whether the set of files may have changed.
    pub fn compact(&self) -> Result<bool> {
        let before = self.tree.current_version().id();
        let strategy = Leveled::default()
            .with_l0_threshold(RUNS_PER_COMPACTION as u8)
            .with_table_target_size(TABLE_BYTES);
        self.tree.compact(Arc::new(strategy), SeqNo::MAX).map_err(fault(&self.path))?;
        Ok(self.tree.current_version().id() != before)
    }

    /// Rewrites all files as one run.
    pub fn compact_all(&self) -> Result<()> {
        self.tree.major_compact(TABLE_BYTES, SeqNo::MAX).map_err(fault(&self.path))
    }

    /// The current set of files. Also unpins the replaced files that only old snapshots still hold.
    pub fn files(&self) -> Result<Arc<Files>> {
        let mut published = self.published.lock();
        let (version, mut earlier) = (self.tree.current_version(), take(&mut published.current));
        let mut publish = |table: &Table| {
            let file =
                earlier.remove(&table.id()).unwrap_or_else(|| Arc::new(File::new(table.clone())));
            published.current.insert(table.id(), file.clone());
            file
        };
        let runs = version.iter_levels().flat_map(|level| level.iter());
        let runs = runs.map(|run| run.iter().map(&mut publish).collect()).collect();
        if !earlier.is_empty() {
            let old =
                replace(&mut published.replaced, earlier.values().map(Arc::downgrade).collect());
            for file in old.iter().filter_map(Weak::upgrade) {
                let table = file.table();
                file.unpin(self.open_unpinned(&table.path, table.checksum())?);
            }
        }
        Ok(Arc::new(Files::new(runs, self.path.clone())))
    }

    /// Opens a table so that it keeps its filter and index only in the cache.
    pub fn open_unpinned(&self, path: &Path, checksum: Checksum) -> Result<Table> {
        let Config { cache, descriptor_table, .. } = self.tree.tree_config();
        let (id, cache, descriptors) = (self.tree.id(), cache.clone(), descriptor_table.clone());
        Table::recover(path.into(), checksum, 0, id, cache, descriptors, false, false)
            .map_err(fault(path))
    }

    /// The folder for spilled memtables, which is removed when the tree is next opened.
    pub fn spills(&self) -> Result<PathBuf> {
        let path = self.path.join(SPILLS);
        OsDisk.create_dir(&path).map_err(Error::io(&path))?;
        Ok(path)
    }
}
