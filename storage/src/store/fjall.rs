//! fjall as a [`Store`]. One keyspace holds everything, so that a crash leaves a prefix of the
//! batches whichever of the journal and the tables reached the disk.

use std::{io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable};

use super::{Batch, Engines, Index, Read, Span, Store, Visitor, fjall_audit, sled::SledIndex};
use crate::{Dir, Error, Result};

const CACHE_BYTES: u64 = 32 << 20;
const MEMTABLE_BYTES: u64 = 16 << 20;
/// Bounds what a restart replays. It is the least that fjall takes.
const JOURNAL_BYTES: u64 = 64 << 20;

/// The real engines. They use the real disk, whatever disk a [`Dir`] is on.
pub struct OsEngines;

impl Engines for OsEngines {
    fn store(&self, dir: &Dir) -> Result<Arc<dyn Store>> {
        fjall_audit::audit(dir.path())?;
        Fjall::open(dir.path().to_owned(), false)
    }

    fn scratch(&self, parent: &Dir) -> Result<Arc<dyn Store>> {
        Fjall::open(parent.path().join(format!("{:016x}", fastrand::u64(..))), true)
    }

    fn index(&self, dir: &Dir) -> Result<Arc<dyn Index>> {
        Ok(Arc::new(SledIndex::open(dir.path())?))
    }
}

struct Fjall {
    rows: Rows,
    database: Database,
}

#[derive(Clone)]
struct Rows {
    keyspace: Keyspace,
    path: Arc<PathBuf>,
}

struct Snapshot {
    rows: Rows,
    snapshot: fjall::Snapshot,
}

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
    fn open(path: PathBuf, temporary: bool) -> Result<Arc<dyn Store>> {
        let open = || {
            let database = Database::builder(&path)
                .cache_size(if temporary { CACHE_BYTES / 4 } else { CACHE_BYTES })
                .max_journaling_size(JOURNAL_BYTES)
                .max_cached_files(Some(128))
                .manual_journal_persist(true)
                .temporary(temporary)
                .open()?;
            let options = || {
                KeyspaceCreateOptions::default()
                    .max_memtable_size(MEMTABLE_BYTES)
                    .manual_journal_persist(true)
            };
            Ok((database.keyspace("state", options)?, database))
        };
        let (keyspace, database) = open().map_err(|error| fault(&path, error))?;
        Ok(Arc::new(Fjall { rows: Rows { keyspace, path: Arc::new(path) }, database }))
    }
}

impl Rows {
    fn value(&self, found: fjall::Result<Option<fjall::Slice>>) -> Result<Option<Bytes>> {
        Ok(found.map_err(|error| fault(&self.path, error))?.map(Bytes::from_owner))
    }

    fn visit(&self, pairs: fjall::Iter, visit: &mut Visitor<'_>) -> Result<()> {
        for pair in pairs {
            let (key, value) = pair.into_inner().map_err(|error| fault(&self.path, error))?;
            if visit(&key, &value).is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Read for Fjall {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.rows.value(self.rows.keyspace.get(key))
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.rows.visit(self.rows.keyspace.range::<&[u8], _>(span), visit)
    }
}

impl Read for Snapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.rows.value(self.snapshot.get(&self.rows.keyspace, key))
    }

    fn scan(&self, span: Span<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        self.rows.visit(self.snapshot.range::<&[u8], _>(&self.rows.keyspace, span), visit)
    }
}

impl Store for Fjall {
    fn write(&self, mut batch: Batch) -> Result<()> {
        // All writes of a fjall batch share a sequence number, so a key must come only once.
        batch.sort_by(|a, b| a.0.cmp(&b.0));
        let mut writes = self.database.batch();
        for same_key in batch.chunk_by(|a, b| a.0 == b.0) {
            match &same_key[same_key.len() - 1] {
                (key, Some(value)) => writes.insert(&self.rows.keyspace, &key[..], &value[..]),
                (key, None) => writes.remove(&self.rows.keyspace, &key[..]),
            }
        }
        drop(batch);
        writes.commit().map_err(|error| fault(&self.rows.path, error))
    }

    fn sync(&self) -> Result<()> {
        // In two steps, so that a write that finds no room is not taken for a sync that failed.
        let persist =
            |mode| self.database.persist(mode).map_err(|error| fault(&self.rows.path, error));
        persist(PersistMode::Buffer)?;
        persist(PersistMode::SyncAll).map_err(Error::in_sync)
    }

    fn snapshot(&self) -> Arc<dyn Read> {
        Arc::new(Snapshot { rows: self.rows.clone(), snapshot: self.database.snapshot() })
    }
}
