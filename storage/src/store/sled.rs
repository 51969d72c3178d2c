//! sled as an [`Index`]. On Linux sled's flush is not an fsync, so no durability depends on sled.

use std::path::{Path, PathBuf};

use super::{Index, Span};
use crate::{Error, Result};

const CACHE_BYTES: u64 = 4 << 20;

pub(super) struct SledIndex {
    tree: sled::Db,
    path: PathBuf,
}

fn fault(path: &Path) -> impl Fn(sled::Error) -> Error {
    move |error| match error {
        sled::Error::Io(cause) => Error::io(path)(cause),
        other => Error::damaged(path, other),
    }
}

impl SledIndex {
    /// Opens the index. If its files are corrupt, as they can be after a full disk or a power cut,
    /// they are deleted and the index starts empty.
    pub(super) fn open(path: &Path) -> Result<SledIndex> {
        let open = || {
            let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES);
            config.open().map_err(fault(path))
        };
        let tree = match open() {
            Err(Error::Damaged { .. }) => {
                std::fs::remove_dir_all(path).map_err(Error::io(path))?;
                open()?
            }
            tree => tree?,
        };
        Ok(SledIndex { tree, path: path.into() })
    }

    fn value(
        &self,
        pair: Option<sled::Result<(sled::IVec, sled::IVec)>>,
    ) -> Result<Option<Vec<u8>>> {
        let pair = pair.transpose().map_err(fault(&self.path))?;
        Ok(pair.map(|(_, value)| value.to_vec()))
    }
}

impl Index for SledIndex {
    fn insert(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.tree.insert(key, value).map(drop).map_err(fault(&self.path))
    }

    fn clear(&self, span: Span<'_>) -> Result<()> {
        let mut keys = self.tree.range::<&[u8], _>(span).keys();
        keys.try_for_each(|key| self.tree.remove(key?).map(drop)).map_err(fault(&self.path))
    }

    fn first(&self, span: Span<'_>) -> Result<Option<Vec<u8>>> {
        self.value(self.tree.range::<&[u8], _>(span).next())
    }

    fn last(&self, span: Span<'_>) -> Result<Option<Vec<u8>>> {
        self.value(self.tree.range::<&[u8], _>(span).next_back())
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Bound::Unbounded;

    use super::*;

    #[test]
    fn the_empty_snapshot_that_a_full_disk_leaves_gives_an_empty_index() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("snap.0000000000000060"), b"").unwrap();
        let index = SledIndex::open(folder.path()).unwrap();
        assert_eq!(index.first((Unbounded, Unbounded)).unwrap(), None);
    }
}
