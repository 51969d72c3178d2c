//! A change table: records in the order of their marks, as blocks in segment files.
//!
//! The log reader is its only writer. New records gather in a tail in memory, where readers see
//! them too, until they fill a block. Nothing is synced before a checkpoint, which records each
//! segment's size. Opening a table cuts it back to that, and the log gives the rest again.
//!
//! Cleanup removes records at once, by moving a mark. A segment's file goes later, once all of it
//! is removed and no checkpoint lists it. A read that cleanup overtakes passes over what is gone,
//! so it must look at the mark again when it is done.
//!
//! A database's timeline, with an empty record for each captured commit, is such a table too.

mod block;
mod change;
mod cursor;
mod index;
mod lookup;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

pub use block::{Record, Summary};
pub use change::RawChange;
pub use cursor::{Cursor, Merge};
use index::{BlockIndex, Location};
use parking_lot::Mutex;
use prost::Message;
use sillage_log::{Id, Mark, time::Micros};
use sillage_storage::{
    Dir, Error, Result,
    segment::{self, Format, Writer},
    store::Index,
};

use crate::{Places, Tuning};

pub const FORMAT: Format = Format { kind: b"CHNG", version: 1 };

/// What a checkpoint keeps of a table.
#[derive(Clone, PartialEq, Message)]
pub struct TableState {
    /// Oldest first. Blocks are added to the last.
    #[prost(message, repeated, tag = "1")]
    pub segments: Vec<Segment>,
    /// The end of the last block.
    #[prost(message, required, tag = "2")]
    pub sealed: Summary,
    /// The last record that cleanup has removed.
    #[prost(message, required, tag = "3")]
    pub removed: Summary,
    /// The filegroup that its files are in on this node. Empty for the data folder.
    #[prost(string, tag = "4")]
    pub filegroup: String,
    /// The last cut that a caller named.
    #[prost(message, optional, tag = "5")]
    pub floor: Option<Mark>,
    /// For a timeline, where commit time was set back. Oldest first.
    #[prost(message, repeated, tag = "6")]
    pub rewinds: Vec<Rewind>,
    /// Rises each time that the table is opened. The index has it too.
    #[prost(uint64, tag = "7")]
    pub epoch: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Rewind {
    #[prost(message, required, tag = "1")]
    pub mark: Mark,
    #[prost(int64, tag = "2")]
    pub time: Micros,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Segment {
    /// How many records the table had before it. This names the file.
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    #[prost(message, required, tag = "3")]
    pub end: Summary,
}

pub fn segment_name(number: u64) -> String {
    format!("{number:016x}.changes")
}

pub struct ChangeTable {
    dir: Dir,
    index: BlockIndex,
    tuning: Tuning,
    state: Mutex<State>,
}

struct State {
    stored: TableState,
    tail: Vec<u8>,
    /// The mark and offset of each record of the tail.
    tail_records: Vec<(Mark, usize)>,
    end: Summary,
    unsynced: BTreeSet<u64>,
    /// The mark and time of the first record that is kept, once that has been looked up.
    oldest: Option<(Mark, Micros)>,
    dropped: bool,
}

/// What it takes to open a table.
pub struct Home<'a> {
    pub places: &'a Places,
    pub index: &'a Arc<dyn Index>,
    pub tuning: Tuning,
}

pub fn dir_name(id: Id) -> String {
    format!("{id:08x}")
}

impl ChangeTable {
    /// Opens the table `id` as it was at `stored`, and drops all that came later.
    pub fn open(home: &Home<'_>, id: Id, stored: TableState) -> Result<ChangeTable> {
        let dir = home.places.dir(&stored.filegroup)?.create_child(&dir_name(id))?;
        for segment in &stored.segments {
            let file = dir.open(&segment_name(segment.number))?;
            FORMAT.check(&file)?;
            match file.size()? {
                size if size < segment.size => {
                    return Err(Error::damaged(file.path(), "it ends too soon"));
                }
                size if size > segment.size => drop(Writer::cut(file, segment.size)?),
                _ => {}
            }
        }
        let kept: BTreeSet<_> = stored.segments.iter().map(|s| segment_name(s.number)).collect();
        dir.list()?
            .iter()
            .filter(|name| !kept.contains(*name))
            .try_for_each(|name| dir.remove(name))?;

        let index = BlockIndex { index: home.index.clone(), table: id };
        let (tail, tail_records, unsynced, oldest, dropped) = Default::default();
        let state = Mutex::new(State {
            end: stored.sealed,
            stored,
            tail,
            tail_records,
            unsynced,
            oldest,
            dropped,
        });
        let table = ChangeTable { dir, index, tuning: home.tuning, state };
        table.mend_index()?;
        Ok(table)
    }

    /// Makes the index match the segments. After a crash it can be ahead of them, behind them, or
    /// hold blocks that were cut off and written again with other bounds.
    fn mend_index(&self) -> Result<()> {
        let (stored, epoch) = (self.state.lock().stored.clone(), self.index.epoch()?);
        // It has lost an earlier mending too, so even a block that is right proves none before it.
        if epoch < stored.epoch {
            self.index.clear_after(None)?;
        }
        let last = self.index.through(stored.sealed.mark)?;
        let first = stored.segments.first().map_or(u64::MAX, |first| first.number);
        if let Some(gone) =
            self.index.through(stored.removed.mark)?.filter(|block| block.segment < first)
        {
            self.index.clear_through(gone.end)?;
        }
        let trusted = last.filter(|last| self.read_stored(*last).is_ok());
        self.index.clear_after(trusted.map(|last| last.end))?;
        let (first, offset) =
            trusted.map_or((0, segment::START), |last| (last.segment, last.offset));
        for segment in stored.segments.iter().filter(|segment| segment.number >= first) {
            let file = self.dir.open(&segment_name(segment.number))?;
            let mut offset = if segment.number == first { offset } else { segment::START };
            while offset < segment.size {
                let block = block::Stored::read(&file, offset)?;
                self.index.insert(Location { segment: segment.number, offset, end: block.end })?;
                offset = block.next_offset;
            }
        }
        let epoch = epoch.max(stored.epoch) + 1;
        self.state.lock().stored.epoch = epoch;
        self.index.set_epoch(epoch)
    }

    fn read_stored(&self, at: Location) -> Result<(sillage_storage::File, block::Stored)> {
        let file = self.dir.open(&segment_name(at.segment))?;
        let block = block::Stored::read(&file, at.offset)?;
        if block.end != at.end {
            return Err(self.index_is_wrong());
        }
        Ok((file, block))
    }

    fn index_is_wrong(&self) -> Error {
        self.damaged("its index is wrong (deleting the folder `sled` rebuilds it)")
    }

    /// Adds a record after all others.
    pub fn append(&self, record: &Record<'_>) -> Result<()> {
        let state = &mut *self.state.lock();
        if record.mark <= state.end.mark {
            return Err(self.damaged("the log gives a change that lies before its last"));
        }
        state.tail_records.push((record.mark, state.tail.len()));
        record.put(&mut state.tail);
        state.end = state.end.with(record);
        if state.tail.len() >= self.tuning.block_bytes { self.seal(state) } else { Ok(()) }
    }

    fn seal(&self, state: &mut State) -> Result<()> {
        let TableState { segments, sealed, removed, .. } = &mut state.stored;
        // A segment that cleanup has reached takes no more, so that it can go soon.
        let has_room = |last: &mut Segment| {
            last.size < self.tuning.segment_bytes && last.number >= removed.count
        };
        let (number, mut writer) = match segments.pop_if(has_room) {
            Some(last) => (
                last.number,
                Writer::append_to(self.dir.open(&segment_name(last.number))?, last.size),
            ),
            None => (
                sealed.count,
                Writer::create(self.dir.create(&segment_name(sealed.count))?, FORMAT),
            ),
        };
        let offset = block::write(&mut writer, state.end, &state.tail)?;
        writer.flush()?;
        self.index.insert(Location { segment: number, offset, end: state.end })?;
        segments.push(Segment { number, size: writer.end(), end: state.end });
        *sealed = state.end;
        state.unsynced.insert(number);
        state.tail.clear();
        state.tail.shrink_to(2 * self.tuning.block_bytes);
        state.tail_records.clear();
        Ok(())
    }

    /// Makes every record durable, and gives what a checkpoint must keep.
    pub fn sync(&self) -> Result<TableState> {
        let mut state = self.state.lock();
        if !state.tail.is_empty() {
            self.seal(&mut state)?;
        }
        // An idle table holds no memory.
        (state.tail, state.tail_records) = Default::default();
        let (unsynced, stored) = (std::mem::take(&mut state.unsynced), state.stored.clone());
        drop(state);
        for &number in &unsynced {
            self.dir.open(&segment_name(number))?.sync()?;
        }
        if !unsynced.is_empty() {
            self.dir.sync()?;
        }
        Ok(stored)
    }

    /// Removes the records up to `through`, and gives the segments that hold nothing else.
    pub fn remove_through(&self, through: Mark) -> Result<Vec<Segment>> {
        let removed = self.summary_at(through)?;
        let state = &mut *self.state.lock();
        (state.stored.removed, state.oldest) = (removed, None);
        let spent =
            state.stored.segments.partition_point(|segment| segment.end.mark <= removed.mark);
        let spent: Vec<_> = state.stored.segments.drain(..spent).collect();
        spent.iter().for_each(|segment| _ = state.unsynced.remove(&segment.number));
        Ok(spent)
    }

    pub fn raise_floor(&self, to: Mark) {
        let floor = &mut self.state.lock().stored.floor;
        *floor = Some(to).max(*floor);
    }

    pub fn floor(&self) -> Option<Mark> {
        self.state.lock().stored.floor
    }

    /// Deletes a segment that [`ChangeTable::remove_through`] gave.
    pub fn delete_segment(&self, segment: Segment) -> Result<()> {
        self.index.clear_through(segment.end)?;
        self.dir.remove(&segment_name(segment.number))
    }

    /// From now on it reads as empty.
    pub fn mark_dropped(&self) {
        self.state.lock().dropped = true;
    }

    pub fn is_dropped(&self) -> bool {
        self.state.lock().dropped
    }

    /// Deletes all traces of a table that is dropped.
    pub fn delete(&self, places: &Places) -> Result<()> {
        self.index.delete()?;
        places.dir(&self.state.lock().stored.filegroup)?.remove(&dir_name(self.id()))
    }

    pub fn id(&self) -> Id {
        self.index.table
    }

    /// Says that a record passed its checksum but makes no sense.
    pub fn damaged(&self, what: impl ToString) -> Error {
        Error::damaged(self.dir.path(), what)
    }

    /// Its last record, and how many it has had.
    pub fn end(&self) -> Summary {
        self.state.lock().end
    }

    /// The last record that cleanup has removed, and how many it has.
    pub fn removed(&self) -> Summary {
        self.state.lock().stored.removed
    }
}
