//! An immutable set of a store's sorted files, and lookups and scans across them.
//!
//! A file stays on disk for as long as a reader holds a set that includes it. Snapshots rely on
//! that, so compaction never has to keep old versions of a key.

use std::{
    fs,
    io::{BufRead, BufReader},
    ops::Bound::{Excluded, Included, Unbounded},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use itertools::Itertools;
use lsm_tree::{
    BoxedIterator, InternalValue, KeyRange, SeqNo, Slice, Table, ValueType, merge::Merger,
    mvcc_stream::MvccStream, table::filter::standard_bloom,
};
use parking_lot::RwLock;
use xxhash_rust::xxh3::Xxh3;

use super::{
    item::{Pairs, fault, value_of},
    layout::{self, StoredSpan},
};
use crate::{Error, Result, store::Span};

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

    /// The keys of `span`, each with its value or, for a large value, its head.
    pub fn range(&self, span: Span<'_>) -> Pairs<'_> {
        let pairs = self.stored_range(layout::stored_span(span));
        Box::new(pairs.map_ok(|(key, value)| (layout::plain_key(key), Some(value))))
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
    ) -> impl Iterator<Item = Result<(Slice, Slice)>> + use<'_> {
        let mut readers: Vec<BoxedIterator<'_>> = Vec::new();
        for run in &self.runs {
            let start = match &span.0 {
                Included(key) | Excluded(key) => run.partition_point(|file| file.keys.max() < key),
                Unbounded => 0,
            };
            let end = match &span.1 {
                Included(key) | Excluded(key) => run.partition_point(|file| file.keys.min() <= key),
                Unbounded => run.len(),
            };
            if start < end {
                let span = span.clone();
                let items = move |file: &Arc<File>| file.opened.read().table.range(span.clone());
                readers.push(Box::new(run[start..end].iter().flat_map(items)));
            }
        }
        MvccStream::new(Merger::new(readers)).filter_map(|item| match item {
            Ok(item) if item.key.value_type != ValueType::Value => None,
            item => {
                Some(item.map(|item| (item.key.user_key, item.value)).map_err(fault(&self.path)))
            }
        })
    }
}
