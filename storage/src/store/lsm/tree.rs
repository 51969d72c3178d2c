//! A store's files: sorted runs that lsm-tree, the engine of fjall, writes, finds and merges.
//!
//! Its own memtables stay empty. A run becomes part of the tree in one durable step. A reader holds
//! the [`Files`] of one moment, which stay on disk for as long, so a merge keeps no old values.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use lsm_tree::{
    AbstractTree, AnyTree, Cache, CompressionType, Config, DescriptorTable, InternalValue, SeqNo,
    SequenceNumberCounter, Slice, ValueType,
    compaction::Leveled,
    config::{BloomConstructionPolicy, CompressionPolicy, FilterPolicy, FilterPolicyEntry},
    table::filter::standard_bloom,
};

use super::{Pair, Pairs, audit::audit};
use crate::{Error, Result, store::Span};

/// Every run holds the state's first key and its newest, so merging it rewrites all of the next
/// level. Against the library's defaults, these do that a third as often.
pub const RUNS_PER_MERGE: usize = 12;
const TABLE_BYTES: u64 = 32 << 20;
const OPEN_FILES: usize = 128;

pub struct Tree {
    tree: AnyTree,
    path: Arc<PathBuf>,
    /// Gives each run a number above all before it.
    numbers: SequenceNumberCounter,
    /// A node opens its folder again after some failures, and two trees would ruin it.
    _lock: fs::File,
}

/// The files of one moment.
pub trait Files: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>>;
    fn range(&self, span: Span<'_>) -> Pairs<'static>;
}

/// Closures, as the types that they read from have no public names.
impl<G, R> Files for (G, R)
where
    G: Fn(&[u8]) -> Result<Option<Slice>> + Send + Sync,
    R: Fn(Span<'_>) -> Pairs<'static> + Send + Sync,
{
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.0(key)
    }

    fn range(&self, span: Span<'_>) -> Pairs<'static> {
        self.1(span)
    }
}

fn fault(path: &Path) -> impl Fn(lsm_tree::Error) -> Error {
    move |error| match error {
        lsm_tree::Error::Io(cause) => match cause.kind() {
            // It has sought to an offset, or parsed bytes, that it read from a file.
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => Error::damaged(path, cause),
            _ => Error::io(path)(cause),
        },
        other => Error::damaged(path, other),
    }
}

impl Tree {
    pub fn open(path: PathBuf, cache_bytes: u64) -> Result<Tree> {
        use CompressionType::{Lz4, None};
        let lock = || {
            let folder = fs::create_dir_all(&path).and_then(|()| fs::File::open(&path))?;
            Ok(folder.try_lock().map(|()| folder)?)
        };
        let folder: fs::File = lock().map_err(Error::io(&path))?;
        // An earlier process may have ended between naming its last run and syncing the name.
        folder.sync_all().map_err(|cause| Error::io(&path)(cause).in_sync())?;
        audit(&path)?;
        let numbers = SequenceNumberCounter::default();
        // A key that is not in the newest runs is looked for in each of them.
        let filters = [14.0, 10.0].map(BloomConstructionPolicy::BitsPerKey);
        let tree = Config::new(&path, numbers.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes)))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_FILES))))
            .filter_policy(FilterPolicy::new(filters.map(FilterPolicyEntry::Bloom)))
            .data_block_compression_policy(CompressionPolicy::new([None, None, Lz4]))
            .open()
            .map_err(fault(&path))?;
        numbers.set(tree.get_highest_persisted_seqno().map_or(1, |highest| highest + 1));
        Ok(Tree { tree, path: Arc::new(path), numbers, _lock: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Durably adds a run, whose keys ascend.
    pub fn add_run(&self, pairs: impl Iterator<Item = Pair>) -> Result<()> {
        let number = self.numbers.next();
        let item = |(key, value): Pair| {
            let kind = if value.is_some() { ValueType::Value } else { ValueType::Tombstone };
            Ok(InternalValue::from_components(key, value.unwrap_or_default(), number, kind))
        };
        let add = || match self.tree.flush_to_tables(pairs.map(item))? {
            Some((tables, _)) => self.tree.register_tables(&tables, None, None, &[], SeqNo::MAX),
            None => Ok(()),
        };
        add().map_err(fault(&self.path))
    }

    /// How many runs wait for their first merge.
    pub fn unmerged_runs(&self) -> usize {
        self.tree.l0_run_count()
    }

    /// Does the merge that is most due, and says whether there may have been one.
    pub fn merge(&self) -> Result<bool> {
        let before = self.tree.current_version().id();
        let strategy = Leveled::default()
            .with_l0_threshold(RUNS_PER_MERGE as u8)
            .with_table_target_size(TABLE_BYTES);
        self.tree.compact(Arc::new(strategy), SeqNo::MAX).map_err(fault(&self.path))?;
        Ok(self.tree.current_version().id() != before)
    }

    /// If a run is being added meanwhile, either kind of read may or may not see it.
    pub fn files(&self) -> Arc<dyn Files> {
        let (version, path) = (self.tree.current_version(), self.path.clone());
        let get = move |key: &[u8]| {
            let hash = standard_bloom::Builder::get_hash(key);
            let runs = version.iter_levels().flat_map(|level| level.iter());
            for table in runs.filter_map(|run| run.get_for_key(key)) {
                if let Some(item) = table.get(key, SeqNo::MAX, hash).map_err(fault(&path))? {
                    return Ok((item.key.value_type == ValueType::Value).then_some(item.value));
                }
            }
            Ok(None)
        };
        let version = self.tree.get_version_history_lock().latest_version();
        let path = self.path.clone();
        let range = move |span: Span<'_>| -> Pairs<'static> {
            let span = (span.0.map(Slice::from), span.1.map(Slice::from));
            let items =
                lsm_tree::Tree::create_internal_range(version.clone(), &span, SeqNo::MAX, None);
            let path = path.clone();
            Box::new(items.map(move |item| {
                item.map(|item| (item.key.user_key, Some(item.value))).map_err(fault(&path))
            }))
        };
        Arc::new((get, range))
    }
}
