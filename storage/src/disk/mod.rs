//! The file system, behind the traits [`Disk`] and [`RawFile`] so that tests can replace it.
//!
//! Durability is as in POSIX: a write is durable once its file is synced, and a file's name is
//! durable once its folder is synced. Other code uses the wrappers [`Dir`] and [`File`], which add
//! the path to every error.

mod memory;
mod os;
mod private;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use memory::MemoryDisk;
pub use os::{OsDisk, time_syncs};
pub use private::make_private;

use crate::{Error, Result};

/// A file system.
pub trait Disk: Send + Sync {
    /// Opens a file to read and write. With `create`, the file is created or emptied.
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn RawFile>>;
    /// The names in a folder, in any order.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// Creates a folder whose parent exists. Succeeds if the folder exists already.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes the names in a folder durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Atomically replaces `to` with `from`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a folder with all it holds. An open file stays readable.
    fn remove(&self, path: &Path) -> io::Result<()>;
}

/// An open file of a [`Disk`].
pub trait RawFile: Send + Sync {
    /// Fills `buffer` from `offset`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `data` at `offset`.
    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()>;
    /// The file's size in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Truncates the file to `size` bytes.
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes the file's contents durable.
    fn sync(&self) -> io::Result<()>;
}

/// A folder on a disk.
#[derive(Clone)]
pub struct Dir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl Dir {
    /// A folder that exists.
    pub fn new(disk: Arc<dyn Disk>, path: impl Into<PathBuf>) -> Dir {
        Dir { disk, path: path.into() }
    }

    /// The folder's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A subfolder, which need not exist.
    pub fn child(&self, name: &str) -> Dir {
        Dir::new(self.disk.clone(), self.path.join(name))
    }

    /// A subfolder, which is created durably if it is missing.
    pub fn create_child(&self, name: &str) -> Result<Dir> {
        let child = self.child(name);
        self.disk.create_dir(&child.path).map_err(Error::io(&child.path))?;
        self.sync()?;
        Ok(child)
    }

    /// Opens a file that exists.
    pub fn open(&self, name: &str) -> Result<File> {
        self.file(name, false)
    }

    /// Creates an empty file, replacing any file of that name.
    pub fn create(&self, name: &str) -> Result<File> {
        self.file(name, true)
    }

    /// Creates a file with no name, whose space is freed when the file is dropped.
    pub fn create_unnamed(&self) -> Result<File> {
        let name = format!("{:016x}.tmp", fastrand::u64(..));
        let file = self.create(&name)?;
        self.remove(&name)?;
        Ok(file)
    }

    fn file(&self, name: &str, create: bool) -> Result<File> {
        let path = self.path.join(name);
        let raw = self.disk.open(&path, create).map_err(Error::io(&path))?;
        Ok(File { raw: raw.into(), path: path.into() })
    }

    /// The names in the folder, sorted.
    pub fn list(&self) -> Result<Vec<String>> {
        let mut names = self.disk.list(&self.path).map_err(Error::io(&self.path))?;
        names.sort();
        Ok(names)
    }

    /// Makes the names in the folder durable.
    pub fn sync(&self) -> Result<()> {
        self.disk.sync_dir(&self.path).map_err(Error::io(&self.path)).map_err(Error::in_sync)
    }

    /// Durably gives the file or folder `from` the name `to`.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let to = self.path.join(to);
        self.disk.rename(&self.path.join(from), &to).map_err(Error::io(&to))?;
        self.sync()
    }

    /// Removes a file or a whole folder, if it is there.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        match self.disk.remove(&path).map_err(Error::io(&path)) {
            Err(error) if error.is_not_found() => Ok(()),
            result => result,
        }
    }
}

/// An open file. Clones share one handle.
#[derive(Clone)]
pub struct File {
    raw: Arc<dyn RawFile>,
    path: Arc<Path>,
}

impl File {
    /// The path that the file was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads exactly `length` bytes.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        // The length may come from a damaged file, so check it before allocating. A small length is
        // not worth the system call.
        if length > 1 << 20 && offset.saturating_add(length as u64) > self.size()? {
            return Err(Error::io(&self.path)(io::ErrorKind::UnexpectedEof.into()));
        }
        let mut buffer = vec![0; length];
        self.raw.read_at(offset, &mut buffer).map_err(Error::io(&self.path))?;
        Ok(buffer)
    }

    /// Writes all of `data` at `offset`.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.raw.write_at(offset, data).map_err(Error::io(&self.path))
    }

    /// The file's size in bytes.
    pub fn size(&self) -> Result<u64> {
        self.raw.size().map_err(Error::io(&self.path))
    }

    /// Truncates the file to `size` bytes.
    pub fn truncate(&self, size: u64) -> Result<()> {
        self.raw.truncate(size).map_err(Error::io(&self.path))
    }

    /// Makes the file's contents durable.
    pub fn sync(&self) -> Result<()> {
        self.raw.sync().map_err(Error::io(&self.path)).map_err(Error::in_sync)
    }
}
