//! A model of a file system that promises no more than POSIX does, driven by recorded calls.
//!
//! A write is durable once its file is synced, and a name once its folder is synced. A power cut
//! may keep any subset of the other changes, and may tear a write. Only a rename is atomic.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use super::trace::Call;

const SECTOR_BYTES: usize = 512;

/// Each path, and its bytes if it is a file.
pub type Listing = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// What a cut does with the changes that were not synced.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    None,
    All,
    Names,
    Data,
    Random(u64),
}

enum Change {
    Truncate,
    Write(usize, Vec<u8>),
    /// Each name, and the inode that it now leads to.
    Link(Vec<(OsString, Option<usize>)>),
}

#[derive(Default)]
struct Inode {
    is_folder: bool,
    size: usize,
    /// Each with the number of its call.
    changes: Vec<(usize, Change)>,
    /// The changes of the calls before this one are safe.
    synced: usize,
}

pub struct Disk {
    inodes: Vec<Inode>,
    paths: HashMap<PathBuf, usize>,
    descriptors: HashMap<u64, usize>,
}

impl Disk {
    pub fn new() -> Disk {
        let inodes = vec![Inode { is_folder: true, ..Inode::default() }];
        Disk { inodes, paths: [(PathBuf::new(), 0)].into(), descriptors: HashMap::new() }
    }

    pub fn apply(&mut self, number: usize, call: &Call) {
        match call {
            Call::Open { fd, path, truncates } => {
                if !self.paths.contains_key(path) {
                    self.create(number, path, false);
                }
                self.descriptors.insert(*fd, self.paths[path]);
                if *truncates {
                    let inode = &mut self.inodes[self.paths[path]];
                    inode.size = 0;
                    inode.changes.push((number, Change::Truncate));
                }
            }
            Call::MakeFolder(path) => self.create(number, path, true),
            Call::Write { fd, offset, data } => {
                let inode = &mut self.inodes[self.descriptors[fd]];
                let offset = offset.unwrap_or(inode.size);
                inode.size = inode.size.max(offset + data.len());
                inode.changes.push((number, Change::Write(offset, data.clone())));
            }
            Call::Sync { fd, began, .. } => {
                let inode = &mut self.inodes[self.descriptors[fd]];
                inode.synced = inode.synced.max(*began);
            }
            Call::Rename(from, to) => {
                assert_eq!(from.parent(), to.parent());
                self.link(number, &[(from, None), (to, Some(self.paths[from]))]);
            }
            Call::Remove(path) => self.link(number, &[(path, None)]),
            Call::Promise(_) => {}
        }
    }

    fn create(&mut self, number: usize, path: &Path, is_folder: bool) {
        self.inodes.push(Inode { is_folder, ..Inode::default() });
        self.link(number, &[(path, Some(self.inodes.len() - 1))]);
    }

    fn link(&mut self, number: usize, links: &[(&Path, Option<usize>)]) {
        for &(path, inode) in links {
            match inode {
                Some(inode) => self.paths.insert(path.into(), inode),
                None => self.paths.remove(path),
            };
        }
        let names = links.iter().map(|(path, inode)| (path.file_name().unwrap().into(), *inode));
        let folder = &mut self.inodes[self.paths[links[0].0.parent().unwrap()]];
        folder.changes.push((number, Change::Link(names.collect())));
    }

    /// What is there after a cut now.
    pub fn cut(&self, loss: Loss) -> Listing {
        let random =
            &mut fastrand::Rng::with_seed(if let Loss::Random(seed) = loss { seed } else { 0 });
        let (mut listing, mut unread) = (Listing::new(), vec![(PathBuf::new(), 0)]);
        while let Some((path, inode)) = unread.pop() {
            let Inode { is_folder, changes, synced, .. } = &self.inodes[inode];
            let (mut bytes, mut names) = (Vec::new(), BTreeMap::new());
            for (number, change) in changes {
                let (is_kept, is_torn) = match loss {
                    _ if number < synced => (true, false),
                    Loss::None => (true, false),
                    Loss::All => (false, false),
                    Loss::Names => (!is_folder, false),
                    Loss::Data => (*is_folder, false),
                    Loss::Random(_) => (random.u8(..3) > 0, random.bool()),
                };
                match change {
                    _ if !is_kept => {}
                    Change::Truncate => bytes.clear(),
                    Change::Write(offset, data) => {
                        let data = if is_torn { &tear(data, random) } else { data };
                        bytes.resize(bytes.len().max(offset + data.len()), 0);
                        bytes[*offset..][..data.len()].copy_from_slice(data);
                    }
                    Change::Link(links) => names.extend(links.iter().cloned()),
                }
            }
            unread.extend(names.iter().filter_map(|(name, to)| Some((path.join(name), (*to)?))));
            listing.insert(path, (!is_folder).then_some(bytes));
        }
        listing
    }
}

/// Cuts a write short, or leaves some of its sectors empty.
fn tear(data: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut data = data.to_vec();
    if random.bool() {
        data.truncate(random.usize(..=data.len()));
    } else {
        data.chunks_mut(SECTOR_BYTES).filter(|_| random.bool()).for_each(|sector| sector.fill(0));
    }
    data
}

pub fn write_listing(listing: &Listing, root: &Path) {
    for (path, bytes) in listing {
        match bytes {
            Some(bytes) => fs::write(root.join(path), bytes).unwrap(),
            None => fs::create_dir_all(root.join(path)).unwrap(),
        }
    }
}

pub fn read_listing(root: &Path) -> Listing {
    let (mut listing, mut unread) = (Listing::new(), vec![root.to_owned()]);
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        let bytes = path.is_file().then(|| fs::read(&path).unwrap());
        listing.insert(path.strip_prefix(root).unwrap().into(), bytes);
    }
    listing
}
