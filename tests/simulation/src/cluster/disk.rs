//! An in-memory disk that counts the spill files and change segments that are created on it. The
//! core does not report those, and a run must know whether it has reached them.

use std::{
    io,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use sillage_storage::disk::{Disk, MemoryDisk, RawFile};

#[derive(Default)]
pub struct WatchedDisk {
    pub memory: MemoryDisk,
    spills: AtomicU64,
    segments: AtomicU64,
}

impl WatchedDisk {
    /// Whether something has spilled since the last call.
    pub fn spilled(&self) -> bool {
        self.spills.swap(0, Relaxed) > 0
    }

    /// Whether a change table has outgrown a segment since the last call.
    pub fn began_segment(&self) -> bool {
        self.segments.swap(0, Relaxed) > 0
    }
}

impl Disk for WatchedDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn RawFile>> {
        if create {
            let name = path.to_string_lossy();
            let later_segment = name.ends_with(".changes") && !name.ends_with("000000.changes");
            self.spills.fetch_add(name.ends_with(".tmp").into(), Relaxed);
            self.segments.fetch_add(later_segment.into(), Relaxed);
        }
        self.memory.open(path, create)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.memory.list(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.memory.create_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.memory.sync_dir(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.memory.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.memory.remove(path)
    }
}
