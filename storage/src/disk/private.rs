//! Removes the permissions of the group and of other users from a folder.
//!
//! No path leads through such a folder, so its contents need no change. That also protects the
//! files that libraries create there, under whatever umask.

use std::{
    fs::{self, Metadata, Permissions},
    io::ErrorKind::{NotFound, PermissionDenied, Unsupported},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::{Error, Result};

const GROUP_AND_OTHERS: u32 = 0o077;

/// Makes an existing folder private. If the folder belongs to another user, as the root of a
/// mounted volume can, its contents are made private instead. Returns the files that stay
/// accessible because they too belong to another user.
pub fn make_private(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut open = Vec::new();
    close(folder, &fs::metadata(folder).map_err(Error::io(folder))?, &mut open)?;
    Ok(open)
}

fn close(path: &Path, metadata: &Metadata, open: &mut Vec<PathBuf>) -> Result<()> {
    let mode = metadata.permissions().mode();
    if metadata.is_symlink() || mode & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    match fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS)) {
        Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => {}
        result => return result.map_err(Error::io(path)),
    }
    if !metadata.is_dir() {
        open.push(path.into());
        return Ok(());
    }
    let entries = match fs::read_dir(path) {
        // Such as `lost+found`. The node keeps nothing where it cannot look.
        Err(error) if matches!(error.kind(), PermissionDenied | NotFound) => return Ok(()),
        entries => entries.map_err(Error::io(path))?,
    };
    for entry in entries {
        let inner = entry.map_err(Error::io(path))?.path();
        close(&inner, &fs::symlink_metadata(&inner).map_err(Error::io(&inner))?, open)?;
    }
    Ok(())
}
