//! Validates, before a tree is opened, the bytes that lsm-tree trusts without a checksum.
//!
//! ```text
//! current = version:u64  xxh3:u128  0                  (of the file v<version>; little-endian)
//! table   = blocks  "TOC!"  sections:u32  ...  "SFA!"  [18]  toc_offset:u64  [8]
//! ```
//!
//! lsm-tree never verifies a version file, and allocates memory for a table's sections before it
//! verifies their count. And if `current` were missing, lsm-tree would start an empty tree and then
//! delete the existing tables.

use std::{fs, io::ErrorKind, path::Path, sync::Arc};

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Dir, Error, Result, disk::OsDisk};

const MOST_SECTIONS: u32 = 255;

/// Checks the tree at `path`, if there is one.
pub fn audit(path: &Path) -> Result<()> {
    let tables = Dir::new(Arc::new(OsDisk), path.join("tables"));
    let names = match tables.list() {
        Err(error) if error.is_not_found() => Vec::new(),
        names => names?,
    };
    check_version(path, !names.is_empty())?;
    names.iter().try_for_each(|name| check_table(&tables, name))
}

fn check_version(path: &Path, has_tables: bool) -> Result<()> {
    let read = |name: &str| match fs::read(path.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(Error::io(&path.join(name))),
    };
    let Some(current) = read("current")? else {
        let missing = || Err(Error::damaged(path, "its list of tables is missing"));
        return if has_tables { missing() } else { Ok(()) };
    };
    let mut fields = &current[..];
    if let (Ok(version), Ok(checksum)) = (fields.try_get_u64_le(), fields.try_get_u128_le())
        && read(&format!("v{version}"))?.is_some_and(|bytes| xxh3_128(&bytes) == checksum)
    {
        return Ok(());
    }
    Err(Error::damaged(path, "its list of tables fails its checksum"))
}

/// Checks only a table's count of sections. A crash can leave a table half written and unlisted, so
/// any other defect is left for lsm-tree to find.
fn check_table(tables: &Dir, name: &str) -> Result<()> {
    let file = tables.open(name)?;
    let Some(end) = file.size()?.checked_sub(38) else { return Ok(()) };
    let trailer = file.read(end, 38)?;
    let offset = (&trailer[22..]).get_u64_le();
    if trailer.starts_with(b"SFA!") && offset < end {
        let contents = file.read(offset, 8)?;
        if contents.starts_with(b"TOC!") && (&contents[4..]).get_u32_le() > MOST_SECTIONS {
            return Err(Error::damaged(file.path(), "its count of sections is wrong"));
        }
    }
    Ok(())
}
