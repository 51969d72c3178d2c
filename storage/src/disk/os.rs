//! The operating system's file system.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::Path,
    sync::OnceLock,
    time::{Duration, Instant},
};

use super::{Disk, RawFile};

static SYNC_TIMER: OnceLock<fn(Duration)> = OnceLock::new();

/// Registers `timer` to be called with the duration of each sync of an [`OsDisk`] file. Only the
/// first registration counts.
pub fn time_syncs(timer: fn(Duration)) {
    let _ = SYNC_TIMER.set(timer);
}

/// The real disk. The files and folders that it creates are accessible to their owner only.
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn RawFile>> {
        let mut options = fs::File::options();
        options.read(true).write(true).create(create).truncate(create).mode(0o600);
        Ok(Box::new(options.open(path)?))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }
}

impl RawFile for fs::File {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.write_all_at(data, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        let started = Instant::now();
        self.sync_data()?;
        SYNC_TIMER.get().inspect(|timer| timer(started.elapsed()));
        Ok(())
    }
}
