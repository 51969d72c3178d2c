//! The block index: finds a table's blocks by mark. The index is only a cache, which opening the
//! table repairs from the segments.
//!
//! ```text
//! table:u32 'e'              -> epoch            (written once the blocks have been mended)
//! table:u32 'm' mark         -> location         (the mark of the block's last record)
//! ```

use std::{
    ops::Bound::{Excluded, Included},
    sync::Arc,
};

use bytes::{Buf, BufMut};
use sillage_log::{Id, Mark};
use sillage_proto::Lsn;
use sillage_storage::{Result, store::Index};

use super::block::Summary;

/// A block's segment and offset, and the summary at its last record.
#[derive(Clone, Copy)]
pub struct Location {
    pub segment: u64,
    pub offset: u64,
    pub end: Summary,
}

impl Location {
    fn read(bytes: Option<Vec<u8>>) -> Option<Location> {
        let mut bytes = bytes.as_deref().filter(|bytes| bytes.len() == 16 + Summary::BYTES)?;
        let (segment, offset) = (bytes.get_u64(), bytes.get_u64());
        Some(Location { segment, offset, end: Summary::take(&mut bytes) })
    }
}

pub struct BlockIndex {
    pub index: Arc<dyn Index>,
    pub table: Id,
}

impl BlockIndex {
    fn mark_key(&self, mark: Mark) -> Vec<u8> {
        [&self.table.to_be_bytes()[..], b"m", &mark.to_bytes()].concat()
    }

    fn epoch_key(&self) -> Vec<u8> {
        [&self.table.to_be_bytes()[..], b"e"].concat()
    }

    pub fn epoch(&self) -> Result<u64> {
        let key = self.epoch_key();
        let value = self.index.first((Included(&key), Included(&key)))?;
        Ok(value.and_then(|value| value.try_into().ok()).map_or(0, u64::from_be_bytes))
    }

    pub fn set_epoch(&self, epoch: u64) -> Result<()> {
        self.index.insert(&self.epoch_key(), &epoch.to_be_bytes())
    }

    /// Removes all entries of the table.
    pub fn delete(&self) -> Result<()> {
        self.index.clear((Included(&self.epoch_key()), Included(&self.greatest())))
    }

    fn least(&self) -> Vec<u8> {
        self.mark_key(Mark::default())
    }

    fn greatest(&self) -> Vec<u8> {
        self.mark_key(Mark::end_of(Lsn::MAX))
    }

    pub fn insert(&self, location: Location) -> Result<()> {
        let mut value = Vec::new();
        value.put_u64(location.segment);
        value.put_u64(location.offset);
        location.end.put(&mut value);
        self.index.insert(&self.mark_key(location.end.mark), &value)
    }

    /// The block that holds the first record after `mark`.
    pub fn after(&self, mark: Mark) -> Result<Option<Location>> {
        let (from, to) = (self.mark_key(mark), self.greatest());
        self.index.first((Excluded(&from), Included(&to))).map(Location::read)
    }

    /// The last block that ends at or before `mark`.
    pub fn through(&self, mark: Mark) -> Result<Option<Location>> {
        let (from, to) = (self.least(), self.mark_key(mark));
        self.index.last((Included(&from), Included(&to))).map(Location::read)
    }

    /// The last block whose summary meets `holds`, by binary search. `holds` must be true up to
    /// some block and false after it.
    pub fn last_where(&self, holds: impl Fn(&Summary) -> bool) -> Result<Option<Location>> {
        let ends = self.after(Mark::default())?.zip(self.through(Mark::end_of(Lsn::MAX))?);
        let Some((mut last, newest)) = ends.filter(|(first, _)| holds(&first.end)) else {
            return Ok(None);
        };
        let (mut low, mut high) = (last.end.mark.lsn().index(), newest.end.mark.lsn().index() + 1);
        while low + 1 < high {
            let middle = low.midpoint(high);
            match self.through(Mark::end_of(Lsn::new(middle, u16::MAX)))? {
                Some(block) if !holds(&block.end) => high = middle,
                block => (low, last) = (middle, block.unwrap_or(last)),
            }
        }
        Ok(Some(last))
    }

    /// Removes the entries of the blocks that end at or before `end`.
    pub fn clear_through(&self, end: Summary) -> Result<()> {
        self.index.clear((Included(&self.least()), Included(&self.mark_key(end.mark))))
    }

    /// Removes the entries of the blocks that end after `end`, or of all blocks for `None`.
    pub fn clear_after(&self, end: Option<Summary>) -> Result<()> {
        let from = end.map_or_else(|| self.least(), |end| self.mark_key(end.mark));
        self.index.clear((Excluded(&from), Included(&self.greatest())))
    }
}
