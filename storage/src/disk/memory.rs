//! An in-memory [`Disk`] that simulates power cuts, for tests.
//!
//! The disk tracks what a running program sees separately from what is durable. A power cut keeps
//! the durable names and bytes. Of each file's unsynced tail it keeps a random prefix, whose start
//! may be zeroed.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{Disk, RawFile};

/// An in-memory file system, whose root is `/`. Clones share one disk.
#[derive(Clone, Default)]
pub struct MemoryDisk {
    names: Arc<Mutex<Names>>,
    power: Arc<Mutex<Power>>,
}

/// Every path, with its contents if it is a file and `None` if it is a folder.
type Tree = BTreeMap<PathBuf, Option<Arc<Mutex<Contents>>>>;

#[derive(Default)]
struct Names {
    seen: Tree,
    durable: Tree,
}

#[derive(Default)]
struct Contents {
    seen: Vec<u8>,
    durable: Vec<u8>,
    /// `seen` and `durable` are equal up to this offset.
    clean: usize,
}

/// How many more writes and syncs succeed before all fail. `None` means no limit.
#[derive(Default)]
struct Power(Option<u32>);

impl Power {
    fn draw(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.0 {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is out"))?;
        }
        Ok(())
    }
}

impl MemoryDisk {
    /// Lets `changes` more writes and syncs succeed, and fails the rest, so that a power cut can
    /// fall between any two operations.
    pub fn fail_after(&self, changes: u32) {
        self.power.lock().0 = Some(changes);
    }

    /// Whether the disk has begun to fail its writes.
    pub fn is_out(&self) -> bool {
        self.power.lock().0 == Some(0)
    }

    /// Simulates a power cut and a restart: loses data that was not durable, and accepts writes
    /// again.
    pub fn cut_power(&self, random: &mut fastrand::Rng) {
        self.power.lock().0 = None;
        let mut names = self.names.lock();
        let mut kept = Tree::new();
        for (path, node) in std::mem::take(&mut names.durable) {
            if path.parent().is_some_and(|up| up == Path::new("/") || kept.contains_key(up)) {
                kept.insert(path, node.map(|file| Arc::new(Mutex::new(file.lock().torn(random)))));
            }
        }
        *names = Names { seen: kept.clone(), durable: kept };
    }

    /// The bytes in all named files.
    pub fn used_bytes(&self) -> usize {
        self.names.lock().seen.values().flatten().map(|file| file.lock().seen.len()).sum()
    }
}

impl Contents {
    fn torn(&self, random: &mut fastrand::Rng) -> Contents {
        let mut bytes = self.durable.clone();
        if self.seen.len() > self.clean && random.bool() {
            bytes = self.seen[..random.usize(self.clean..=self.seen.len())].to_vec();
            if random.bool() {
                let hole = random.usize(self.clean..=bytes.len());
                bytes[self.clean..hole].fill(0);
            }
        }
        Contents { clean: bytes.len(), durable: bytes.clone(), seen: bytes }
    }
}

/// Moves `from`, and every path below it, to `to`.
fn graft(tree: &mut Tree, from: &Path, to: &Path) {
    let moved: Vec<_> = tree.extract_if(.., |path, _| path.starts_with(from)).collect();
    for (path, node) in moved {
        tree.insert(to.iter().chain(path.iter().skip(from.iter().count())).collect(), node);
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn RawFile>> {
        let mut names = self.names.lock();
        if create {
            self.power.lock().draw()?;
            names.seen.insert(path.to_owned(), Some(Arc::default()));
        }
        let contents = names.seen.get(path).cloned().flatten().ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(MemoryFile { contents, power: self.power.clone() }))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = self.names.lock();
        if path != Path::new("/") && !names.seen.contains_key(path) {
            return Err(ErrorKind::NotFound.into());
        }
        let inside = names.seen.keys().filter(|other| other.parent() == Some(path));
        Ok(inside.filter_map(|other| Some(other.file_name()?.to_str()?.to_owned())).collect())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.power.lock().draw()?;
        self.names.lock().seen.entry(path.to_owned()).or_insert(None);
        Ok(())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.power.lock().draw()?;
        let Names { seen, durable } = &mut *self.names.lock();
        let gone = |other: &Path| other.parent() == Some(path) && !seen.contains_key(other);
        durable.retain(|other, _| !other.ancestors().any(gone));
        let inside = seen.iter().filter(|(other, _)| other.parent() == Some(path));
        durable.extend(inside.map(|(other, node)| (other.clone(), node.clone())));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.power.lock().draw()?;
        let mut names = self.names.lock();
        if names.seen.get(from).ok_or(ErrorKind::NotFound)?.is_none() {
            graft(&mut names.durable, from, to);
        }
        graft(&mut names.seen, from, to);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.power.lock().draw()?;
        self.names.lock().seen.retain(|other, _| !other.starts_with(path));
        Ok(())
    }
}

struct MemoryFile {
    contents: Arc<Mutex<Contents>>,
    power: Arc<Mutex<Power>>,
}

impl RawFile for MemoryFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let contents = self.contents.lock();
        let bytes = contents.seen.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.power.lock().draw()?;
        let mut contents = self.contents.lock();
        let (start, end) = (offset as usize, offset as usize + data.len());
        if contents.seen.len() < end {
            contents.seen.resize(end, 0);
        }
        contents.seen[start..end].copy_from_slice(data);
        contents.clean = contents.clean.min(start);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.contents.lock().seen.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.power.lock().draw()?;
        let mut contents = self.contents.lock();
        contents.seen.truncate(size as usize);
        contents.clean = contents.clean.min(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.power.lock().draw()?;
        let Contents { seen, durable, clean } = &mut *self.contents.lock();
        durable.truncate(*clean);
        durable.extend_from_slice(&seen[*clean..]);
        *clean = seen.len();
        Ok(())
    }
}
