//! An immutable set of a store's sorted files, and lookups and scans across them.
//!
//! A file stays on disk for as long as a reader holds a set that includes it. Snapshots rely on
//! that, so compaction never has to keep old versions of a key.

use std::{
    cmp::Ordering::{Greater, Less},
    fs,
    io::{BufRead, BufReader},
    ops::Bound::{self, Excluded, Included, Unbounded},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use itertools::Itertools;
use lsm_tree::{InternalValue, KeyRange, SeqNo, Slice, Table, table::filter::standard_bloom};
use parking_lot::RwLock;
use xxhash_rust::xxh3::Xxh3;

use super::{
    item::{Pairs, fault, pair_of, value_of},
    layout::{self, StoredSpan},
    merge::Merge,
};
use crate::{Error, Result};

pub struct Files {
    /// The sorted runs, newest first. Within a run, files are in the order of their keys.
    pub runs: Vec<Vec<Arc<File>>>,
    path: Arc<PathBuf>,
    /// The greatest stored key.
    last: Option<Slice>,
}

/// One sorted file, which lsm-tree calls a table.
pub struct File {
    keys: KeyRange,
    opened: RwLock<Opened>,
}

struct Opened {
    table: Table,
    is_unpinned: bool,
}

impl File {
    pub fn new(table: Table) -> File {
        let keys = table.metadata.key_range.clone();
        File { keys, opened: RwLock::new(Opened { table, is_unpinned: false }) }
    }

    pub fn table(&self) -> Table {
        self.opened.read().table.clone()
    }

    /// Switches reads to `unpinned`: the same table, opened with no filter or index pinned in
    /// memory. The new handle takes over the duty to delete the file.
    pub fn unpin(&self, unpinned: Table) {
        let mut opened = self.opened.write();
        let is_deleted = opened.table.is_deleted.swap(false, Ordering::AcqRel);
        unpinned.is_deleted.store(is_deleted, Ordering::Release);
        *opened = Opened { table: unpinned, is_unpinned: true };
    }

    fn get(&self, key: &[u8], hash: u64) -> lsm_tree::Result<Option<InternalValue>> {
        let opened = self.opened.read();
        if opened.is_unpinned {
            // Loading the Bloom filter would cost more than the filter saves.
            return opened.table.range(Slice::from(key)..=Slice::from(key)).next().transpose();
        }
        opened.table.get(key, SeqNo::MAX, hash)
    }

    /// lsm-tree searches every block for each bound, so one that the file does not reach is left out.
    fn range(
        &self,
        span: &StoredSpan,
    ) -> impl Iterator<Item = lsm_tree::Result<InternalValue>> + use<> {
        let needed = |bound: &Bound<Slice>, beyond, edge: &Slice| match bound {
            Included(key) | Excluded(key) if key.cmp(edge) == beyond => Unbounded,
            _ => bound.clone(),
        };
        let (low, high) =
            (needed(&span.0, Less, self.keys.min()), needed(&span.1, Greater, self.keys.max()));
        self.opened.read().table.range((low, high))
    }

    /// Reads the whole file, and checks its checksum.
    fn verify(&self) -> Result<()> {
        let (table, mut hasher) = (self.table(), Xxh3::new());
        let mut read = || {
            let mut reader = BufReader::new(fs::File::open(&*table.path)?);
            while let bytes @ [_, ..] = reader.fill_buf()? {
                let length = bytes.len();
                hasher.update(bytes);
                reader.consume(length);
            }
            Ok(())
        };
        read().map_err(Error::io(&table.path))?;
        if hasher.digest128() != table.checksum().into_u128() {
            return Err(Error::damaged(&table.path, "it fails its checksum"));
        }
        Ok(())
    }
}

impl Files {
    pub fn new(runs: Vec<Vec<Arc<File>>>, path: Arc<PathBuf>) -> Files {
        let last = runs.iter().flatten().map(|file| file.keys.max()).max().cloned();
        Files { runs, path, last }
    }

    /// Whether all their keys are below `key`, as is usual for that of a new row.
    pub fn end_before(&self, key: &[u8]) -> bool {
        self.last.as_ref().is_none_or(|last| last[..] < layout::stored_key(key)[..])
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<File>> {
        self.runs.iter().flatten()
    }

    pub fn verify(&self) -> Result<()> {
        self.iter().try_for_each(|file| file.verify())
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.get_skipping(key, 0)
    }

    /// `lacking` has a bit for each of the newest runs, from the lowest, which is set if that run lacks the key.
    pub fn get_skipping(&self, key: &[u8], lacking: u64) -> Result<Option<Bytes>> {
        let head = self.stored(&layout::stored_key(key), lacking)?;
        head.map(|head| layout::join(key, &head, &self.path, |key| self.stored(key, 0))).transpose()
    }

    /// The newest value of a stored key.
    fn stored(&self, key: &[u8], lacking: u64) -> Result<Option<Slice>> {
        let hash = standard_bloom::Builder::get_hash(key);
        for (_, run) in (0..).zip(&self.runs).filter(|(at, _)| lacking.unbounded_shr(*at) & 1 == 0)
        {
            let file = run.get(run.partition_point(|file| &file.keys.max()[..] < key));
            if let Some(file) = file.filter(|file| &file.keys.min()[..] <= key)
                && let Some(item) = file.get(key, hash).map_err(fault(&self.path))?
            {
                return Ok(value_of(item));
            }
        }
        Ok(None)
    }

    /// The live pairs in `span`, merged from all runs, with keys and values in their stored form.
    pub fn stored_range(
        &self,
        span: StoredSpan,
    ) -> Result<impl Iterator<Item = Result<(Slice, Slice)>> + use<'_>> {
        let mut merge = Merge::new(self.layers(span, |key| key))?;
        let pairs = std::iter::from_fn(move || merge.next_pair().transpose());
        Ok(pairs.filter_map_ok(|(key, value)| Some((key, value?))))
    }

    /// The pairs that each run has in `span`, newest run first. Their keys go through `key`, which keeps their
    /// order, and a large value is cut to its head.
    pub fn layers<'a>(
        &'a self,
        span: StoredSpan,
        key: impl Fn(Slice) -> Slice + Copy + 'a,
    ) -> Vec<Pairs<'a>> {
        let layer = |run: &'a Vec<Arc<File>>| {
            let start = match &span.0 {
                Included(key) | Excluded(key) => run.partition_point(|file| file.keys.max() < key),
                Unbounded => 0,
            };
            let end = match &span.1 {
                Included(key) | Excluded(key) => run.partition_point(|file| file.keys.min() <= key),
                Unbounded => run.len(),
            };
            let (files, span) = (run.get(start..end).filter(|own| !own.is_empty())?, span.clone());
            let items = files.iter().flat_map(move |file| file.range(&span));
            let pair = move |item: lsm_tree::Result<InternalValue>| match item.map(pair_of) {
                Ok((stored, value)) => Ok((key(stored), value)),
                Err(error) => Err(fault(&self.path)(error)),
            };
            Some(Box::new(items.map(pair)) as Pairs<'a>)
        };
        self.runs.iter().filter_map(layer).collect()
    }
}
