//! The disk reserve, which lets a node keep running on a full disk.
//!
//! The data folder holds a ballast file of the reserve's size. When the free space falls below half
//! that size, the node is *short of disk*: it deletes the ballast and runs on the freed space,
//! while the cluster refuses writes of rows. When twice the size is free again, the node creates
//! the ballast again. A filegroup's disk is watched too, but holds no ballast.

use std::{
    fs, io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use sillage_storage::{Error, Result};

use crate::Config;

pub struct Reserve {
    file: PathBuf,
    /// The data folder first.
    dirs: Vec<PathBuf>,
    bytes: u64,
    /// Whether the file is known to be there, in full.
    held: Mutex<bool>,
}

fn free_bytes(dir: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(dir).map_err(io::Error::from).map_err(Error::io(dir))?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

impl Reserve {
    pub fn new(config: &Config) -> Reserve {
        let (file, bytes) = (config.data.join("reserve"), config.disk_reserve);
        let dirs = [config.data.clone()]
            .into_iter()
            .chain(config.filegroups.iter().map(|group| group.path.clone()));
        let held = Mutex::new(fs::metadata(&file).is_ok_and(|file| file.len() == bytes));
        Reserve { file, dirs: dirs.collect(), bytes, held }
    }

    /// Gives up or takes back the file, as the free space demands. Says whether disk is short.
    pub fn check(&self) -> Result<bool> {
        let (mut held, mut least) = (self.held.lock(), u64::MAX);
        for dir in &self.dirs {
            least = least.min(free_bytes(dir)?);
        }
        if *held && least >= self.bytes / 2 {
            return Ok(false);
        }
        *held = least >= self.bytes.saturating_mul(2) && self.take().is_ok();
        if !*held {
            self.remove()?;
        }
        Ok(!*held)
    }

    fn take(&self) -> io::Result<()> {
        let file = fs::File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&self.file)?;
        match rustix::fs::fallocate(
            &file,
            rustix::fs::FallocateFlags::empty(),
            0,
            self.bytes.max(1),
        ) {
            // Such a file system cannot promise space. The margin of free space still serves.
            Err(rustix::io::Errno::OPNOTSUPP) => file.set_len(self.bytes),
            taken => Ok(taken?),
        }
    }

    fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.file).map_err(Error::io(&self.file)) {
            Err(error) if error.is_not_found() => Ok(()),
            removed => removed,
        }
    }

    /// Deletes the file, as a write has found no room.
    pub fn give_up(&self) -> Result<()> {
        *self.held.lock() = false;
        self.remove()
    }
}
