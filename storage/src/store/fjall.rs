//! fjall as a [`Store`]. One keyspace holds everything, so that a crash leaves a prefix of the
//! batches whichever of the journal and the tables reached the disk.
//!
//! A snapshot is not one of fjall's. While one of those is open, fjall keeps every later memtable
//! and every file that it has replaced, so memory would grow with the writes. Ours holds just the
//! memtables and files of its own moment.

use std::{
    io,
    ops::{Bound, ControlFlow},
    path::PathBuf,
    sync::Arc,
};

use bytes::Bytes;
use fjall::{
    AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode, compaction::Leveled,
};
use parking_lot::Mutex;

use super::{Batch, Engines, Index, Read, Span, Store, Visitor, fjall_audit, sled::SledIndex};
use crate::{Dir, Error, Result};

const CACHE_BYTES: u64 = 32 << 20;
const MEMTABLE_BYTES: u64 = 16 << 20;
/// Every flush holds the state's first key and its newest, so merging it rewrites all of the next
/// level. Against fjall's defaults, these do that a third as often.
const FLUSHES_PER_MERGE: u8 = 12;
const TABLE_BYTES: u64 = 32 << 20;
/// Bounds what a restart replays. It is the least that fjall takes.
const JOURNAL_BYTES: u64 = 64 << 20;

/// fjall's first worker never compacts, and spins for as long as all the others do.
const WORKERS: usize = 4;

/// The real engines. They use the real disk, whatever disk a [`Dir`] is on.
pub struct OsEngines;

impl Engines for OsEngines {
    fn store(&self, dir: &Dir) -> Result<Arc<dyn Store>> {
        fjall_audit::audit(dir.path())?;
        Ok(Fjall::open(dir.path().to_owned(), false)?)
    }

    fn scratch(&self, parent: &Dir) -> Result<Arc<dyn Store>> {
        Ok(Fjall::open(parent.path().join(format!("{:016x}", fastrand::u64(..))), true)?)
    }

    fn index(&self, dir: &Dir) -> Result<Arc<dyn Index>> {
        Ok(Arc::new(SledIndex::open(dir.path())?))
    }
}

struct Fjall {
    keyspace: Keyspace,
    path: Arc<PathBuf>,
    database: Database,
    /// Keeps a snapshot from being taken in the middle of a batch.
    writing: Mutex<()>,
}

/// It holds its scan, as the type of what that reads from has no public name.
struct Snapshot<S>(S);

fn fault(path: &std::path::Path, error: fjall::Error) -> Error {
    match error {
        fjall::Error::Io(cause) | fjall::Error::Storage(fjall::LsmError::Io(cause)) => {
            match cause.kind() {
                // It has sought to an offset, or parsed bytes, that it read from a file.
                io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
                    Error::damaged(path, cause)
                }
                _ => Error::io(path)(cause),
            }
        }
        fjall::Error::Poisoned => Error::io(path)(io::Error::other("an earlier write failed")),
        fjall::Error::Locked => Error::io(path)(io::ErrorKind::ResourceBusy.into()),
        other => Error::damaged(path, other),
    }
}

impl Fjall {
    fn open(path: PathBuf, temporary: bool) -> Result<Arc<Fjall>> {
        let open = || {
            let database = Database::builder(&path)
                .cache_size(if temporary { CACHE_BYTES / 4 } else { CACHE_BYTES })
                .max_journaling_size(JOURNAL_BYTES)
                .max_cached_files(Some(128))
                .worker_threads(WORKERS)
                .manual_journal_persist(true)
                .temporary(temporary)
                .open()?;
            let options = || {
                KeyspaceCreateOptions::default()
                    .max_memtable_size(MEMTABLE_BYTES)
                    .compaction_strategy(Arc::new(
                        Leveled::default()
                            .with_l0_threshold(FLUSHES_PER_MERGE)
                            .with_table_target_size(TABLE_BYTES),
                    ))
                    .manual_journal_persist(true)
            };
            Ok((database.keyspace("state", options)?, database))
        };
        let (keyspace, database) = open().map_err(|error| fault(&path, error))?;
        Ok(Arc::new(Fjall { keyspace, path: Arc::new(path), database, writing: Mutex::new(()) }))
    }
}

impl Read for Fjall {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.keyspace.get(key).map_err(|error| fault(&self.path, error))?.map(Bytes::from_owner))
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.snapshot().scan(span, visit)
    }
}

impl<S: Fn(Span<'_>, &mut Visitor<'_>) -> Result<()> + Send + Sync> Read for Snapshot<S> {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let mut found = None;
        self.scan((Bound::Included(key), Bound::Included(key)), &mut |_, value| {
            found = Some(Bytes::copy_from_slice(value));
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.0(span, visit)
    }
}

impl Store for Fjall {
    fn write(&self, mut batch: Batch) -> Result<()> {
        // All writes of a fjall batch share a sequence number, so a key must come only once.
        batch.sort_by(|a, b| a.0.cmp(&b.0));
        let mut writes = self.database.batch();
        for same_key in batch.chunk_by(|a, b| a.0 == b.0) {
            match &same_key[same_key.len() - 1] {
                (key, Some(value)) => writes.insert(&self.keyspace, &key[..], &value[..]),
                (key, None) => writes.remove(&self.keyspace, &key[..]),
            }
        }
        drop(batch);
        let _writing = self.writing.lock();
        writes.commit().map_err(|error| fault(&self.path, error))
    }

    fn sync(&self) -> Result<()> {
        // In two steps, so that a write that finds no room is not taken for a sync that failed.
        let persist = |mode| self.database.persist(mode).map_err(|error| fault(&self.path, error));
        persist(PersistMode::Buffer)?;
        persist(PersistMode::SyncAll).map_err(Error::in_sync)
    }

    fn snapshot(&self) -> Arc<dyn Read> {
        let _writing = self.writing.lock();
        let moment = self.database.snapshot();
        let (seqno, path) = (moment.seqno(), self.path.clone());
        let version = self.keyspace.tree.get_version_history_lock().get_version_for_snapshot(seqno);
        Arc::new(Snapshot(move |span: Span<'_>, visit: &mut Visitor<'_>| {
            for pair in lsm_tree::Tree::create_internal_range::<&[u8], _>(
                version.clone(),
                &span,
                seqno,
                None,
            ) {
                let pair = pair.map_err(|error| fault(&path, error.into()))?;
                if visit(&pair.key.user_key, &pair.value).is_break() {
                    break;
                }
            }
            Ok(())
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_outlives_compaction_and_keeps_nothing_that_came_later() {
        let folder = tempfile::tempdir().unwrap();
        let store = Fjall::open(folder.path().into(), false).unwrap();
        let set = |key: &'static str, value: Option<String>| {
            store.write(vec![(key.into(), value.map(Bytes::from))]).unwrap();
        };
        set("on disk", Some("old".into()));
        store.keyspace.rotate_memtable_and_wait().unwrap();
        set("in memory", Some("old".into()));
        let snapshot = store.snapshot();
        for round in 0..20 {
            set("on disk", None);
            set("in memory", Some(round.to_string().repeat(100_000)));
            store.keyspace.rotate_memtable_and_wait().unwrap();
        }
        store.keyspace.major_compact().unwrap();
        for key in ["on disk", "in memory"] {
            assert_eq!(snapshot.get(key.as_bytes()).unwrap(), Some("old".into()));
        }
        assert_eq!(store.snapshot().get(b"on disk").unwrap(), None);
        assert!(store.keyspace.tree.get_version_history_lock().free_list_len() < 10);
    }
}
