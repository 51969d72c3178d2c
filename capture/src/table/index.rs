//! Finds a table's blocks by mark, and by time. It is a cache of the segments.
//!
//! ```text
//! table:u32 'm' mark         -> location         (the mark of the block's last record)
//! table:u32 't' time mark    -> location         (timelines only)
//! ```

use std::{
    ops::Bound::{Excluded, Included},
    sync::Arc,
};

use bytes::{Buf, BufMut};
use sillage_proto::Lsn;
use sillage_storage::{Result, store::Index};

use super::block::Summary;
use crate::{Mark, log::Id, time::Micros};

/// Where a block lies, and where it ends.
#[derive(Clone, Copy)]
pub struct Location {
    pub segment: u64,
    pub offset: u64,
    pub end: Summary,
}

impl Location {
    fn read(bytes: Option<Vec<u8>>) -> Option<Location> {
        let mut bytes = bytes.as_deref().filter(|bytes| bytes.len() == 16 + Summary::BYTES)?;
        Some(Location {
            segment: bytes.get_u64(),
            offset: bytes.get_u64(),
            end: Summary::take(&mut bytes),
        })
    }
}

pub struct BlockIndex {
    pub index: Arc<dyn Index>,
    pub table: Id,
    pub by_time: bool,
}

impl BlockIndex {
    fn mark_key(&self, mark: Mark) -> Vec<u8> {
        [&self.table.to_be_bytes()[..], b"m", &mark.to_bytes()].concat()
    }

    fn time_key(&self, time: Micros, mark: Mark) -> Vec<u8> {
        let time = (time as u64 ^ 1 << 63).to_be_bytes();
        [&self.table.to_be_bytes()[..], b"t", &time, &mark.to_bytes()].concat()
    }

    fn keys(&self, at: Summary) -> [Vec<u8>; 2] {
        [self.time_key(at.time, at.mark), self.mark_key(at.mark)]
    }

    fn least(&self) -> [Vec<u8>; 2] {
        self.keys(Summary { time: Micros::MIN, ..Summary::default() })
    }

    fn greatest(&self) -> [Vec<u8>; 2] {
        self.keys(Summary { time: Micros::MAX, mark: Mark::end_of(Lsn::MAX), ..Summary::default() })
    }

    pub fn insert(&self, location: Location) -> Result<()> {
        let mut value = Vec::new();
        value.put_u64(location.segment);
        value.put_u64(location.offset);
        location.end.put(&mut value);
        // The mark goes last, as recovery trusts the blocks up to the last mark.
        let keys = self.keys(location.end);
        keys[usize::from(!self.by_time)..].iter().try_for_each(|key| self.index.insert(key, &value))
    }

    /// The block that holds the first record after `mark`.
    pub fn after(&self, mark: Mark) -> Result<Option<Location>> {
        let (from, [_, to]) = (self.mark_key(mark), self.greatest());
        self.index.first((Excluded(&from), Included(&to))).map(Location::read)
    }

    /// The last block that ends at or before `mark`.
    pub fn through(&self, mark: Mark) -> Result<Option<Location>> {
        let ([_, from], to) = (self.least(), self.mark_key(mark));
        self.index.last((Included(&from), Included(&to))).map(Location::read)
    }

    /// The last block that ends before `time`.
    pub fn before_time(&self, time: Micros) -> Result<Option<Location>> {
        let ([from, _], to) = (self.least(), self.time_key(time, Mark::default()));
        self.index.last((Included(&from), Excluded(&to))).map(Location::read)
    }

    /// Forgets the blocks that end at or before `end`.
    pub fn clear_through(&self, end: Summary) -> Result<()> {
        let mut spans = self.least().into_iter().zip(self.keys(end));
        spans.try_for_each(|(from, to)| self.index.clear((Included(&from), Included(&to))))
    }

    /// Forgets the blocks that end after `end`, or all if that is `None`.
    pub fn clear_after(&self, end: Option<Summary>) -> Result<()> {
        let from = end.map_or_else(|| self.least(), |end| self.keys(end));
        let mut spans = from.into_iter().zip(self.greatest()).rev();
        spans.try_for_each(|(from, to)| self.index.clear((Excluded(&from), Included(&to))))
    }
}
