//! Locks and opens a data folder on the real disk, to serve from it or to restore a backup into it.

use std::{fs, io::Read, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc};

use sillage_core::{Folder, Settings};
use sillage_proto::Lsn;
use sillage_storage::{
    Dir, Disk, Error,
    disk::{OsDisk, make_private},
    fault::Fault,
    store::OsEngines,
};

use crate::{Failure, Filegroup, config, node::now};

/// A restored node corrects this when it first runs.
const UNKNOWN_ADDRESS: &str = "127.0.0.1:7401";

/// Locks and opens a folder, and closes it to other users. The lock lasts as long as the file.
/// `new_name` counts only if the folder is new. `prepare` runs under the lock, before a new folder
/// gets its identity, and is told whether it is new.
pub fn open<T>(
    (path, store_bytes): (&Path, usize),
    new_name: Result<&str, Failure>,
    filegroups: &[Filegroup],
    prepare: impl FnOnce(bool) -> Result<T, Failure>,
) -> Result<(fs::File, Folder, T), Failure> {
    if let Some(Filegroup { name, path }) = filegroups.iter().find(|group| !group.path.is_dir()) {
        let path = path.display();
        return Err(Failure::Usage(format!(
            "{path}, of filegroup {name}, is no directory; make or mount it"
        )));
    }
    OsDisk.create_dir(path).map_err(Error::io(path))?;
    let dir = Dir::new(Arc::new(OsDisk), path);
    let name = if Folder::exists(&dir)? { "" } else { check_empty(&dir).and(new_name)? };
    let (lock, prepared) = (lock(path)?, prepare(!name.is_empty())?);
    let mut folder =
        Folder::open(dir, Arc::new(OsEngines::with_memory(store_bytes)), fastrand::u64(1..), name)?;
    let mut seen = Vec::new();
    for group in filegroups {
        let path = fs::canonicalize(&group.path).map_err(Error::io(&group.path))?;
        if seen.iter().any(|(name, other)| *name == &group.name || *other == path) {
            return Err(Failure::Usage(
                "two filegroups have one name or one directory; give each its own".into(),
            ));
        }
        folder.add_filegroup(&group.name, &Dir::new(Arc::new(OsDisk), &path))?;
        seen.push((&group.name, path));
    }
    for root in folder.roots() {
        if let Some(open) = make_private(root.path())?.first() {
            tracing::warn!(
                "other users may read {}, and this user may not change its mode; make it the \
                 owner of {}",
                open.display(),
                root.path().display()
            );
        }
    }
    Ok((lock, folder, prepared))
}

/// A node removes what it does not know from parts of its folder, so it takes none that is in use.
fn check_empty(dir: &Dir) -> Result<(), Failure> {
    let is_harmless = |name: &String| {
        ["lock", "lost+found", "identity.new"].contains(&&**name) || name.starts_with('.')
    };
    match dir.list()?.into_iter().find(|name| !is_harmless(name)) {
        None => Ok(()),
        Some(name) => Err(Failure::Usage(format!(
            "{} holds {name:?}, and is no node's data folder; give --data an empty or new folder",
            dir.path().display()
        ))),
    }
}

fn lock(folder: &Path) -> Result<fs::File, Failure> {
    let path = folder.join("lock");
    let file = fs::File::options().append(true).create(true).mode(0o600).open(&path);
    let file = file.map_err(Error::io(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(fs::TryLockError::WouldBlock) => Err(Failure::FolderInUse(folder.to_owned())),
        Err(fs::TryLockError::Error(cause)) => Err(Error::io(&path)(cause).into()),
    }
}

/// Makes `path` the data folder of a new one-node cluster that has a backup's data, and gives the
/// backup's last LSN. If it fails, the folder is left so that no node starts on it unawares.
pub fn restore(
    backup: &mut dyn Read,
    path: &Path,
    name: Option<&str>,
    filegroups: &[Filegroup],
) -> Result<Lsn, Failure> {
    let name = name.unwrap_or(config::DEFAULT_NAME);
    config::check_name(name).map_err(Failure::Usage)?;
    if path.is_dir() && Folder::exists(&Dir::new(Arc::new(OsDisk), path))? {
        return Err(Failure::Usage(format!(
            "{} is a node's data folder; give --data an empty or new one",
            path.display()
        )));
    }
    let (_lock, mut folder, ()) =
        open((path, OsEngines::DEFAULT_MEMORY), Ok(name), filegroups, |_| Ok(()))?;
    folder.expect_data()?;
    let (settings, mut chunk) = (Settings::default(), vec![0; 1 << 20]);
    let mut unread = None;
    let mut restore = || {
        let mut incoming = folder.receive(&settings)?;
        while let length @ 1.. = backup
            .read(&mut chunk)
            .inspect_err(|error| unread = Some(error.to_string()))
            .map_err(Error::io("the backup".as_ref()))?
        {
            incoming.push(&chunk[..length])?;
        }
        folder.restore(
            incoming.finish()?,
            fastrand::u64(1..),
            UNKNOWN_ADDRESS,
            now().wall,
            &settings,
        )
    };
    let failure = match restore() {
        Ok(lsn) => return Ok(lsn),
        Err(Fault::Refused(error)) => Failure::Usage(format!("{error}; nothing was restored")),
        Err(Fault::Storage(fault)) => match unread {
            Some(cause) => Failure::Usage(format!(
                "nothing was restored, as the backup cannot be read: {cause}"
            )),
            None => fault.into(),
        },
    };
    folder.erase_unused()?;
    Err(failure)
}
