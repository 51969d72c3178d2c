//! A change table: an append-only sequence of records, ordered by mark, and stored as compressed
//! blocks in segment files.
//!
//! The log reader is the only writer. New records collect in an in-memory *tail*, where readers see
//! them too, until they fill a block. Nothing is synced until a checkpoint, which records each
//! segment's size. Opening a table truncates its segments to those sizes, and the log reader
//! replays the rest from the log.
//!
//! Cleanup removes records at once, by advancing a low-water mark. A segment's file is deleted
//! later, once all its records are removed and no checkpoint lists it. A read that cleanup
//! overtakes silently skips the removed records, so every read must check the low-water mark again
//! when done.
//!
//! A database's *timeline*, which has an empty record for each captured commit, is a table of this
//! kind too.

mod block;
mod change;
mod cursor;
mod index;
mod lookup;
mod source_time;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

pub use block::{Record, Summary};
use bytes::Bytes;
pub use change::{RawChange, is_event};
pub use cursor::{Cursor, Merge};
use index::{BlockIndex, Location};
use parking_lot::Mutex;
use prost::Message;
use sillage_log::{Id, Mark, time::Micros};
use sillage_proto::Lsn;
use sillage_storage::{
    Dir, Error, File, Result,
    segment::{self, Format, Writer},
    store::Index,
};
pub use source_time::{Crossing, DISORDER, last_timed};

use crate::{Places, Tuning};

pub const FORMAT: Format = Format { kind: b"CHNG", version: 1 };

/// The part of a table that a checkpoint stores.
#[derive(Clone, PartialEq, Message)]
pub struct TableState {
    /// Oldest first. Blocks are added to the last.
    #[prost(message, repeated, tag = "1")]
    pub segments: Vec<Segment>,
    /// The end of the last block.
    #[prost(message, required, tag = "2")]
    pub sealed: Summary,
    /// The low-water mark: the last record that cleanup has removed.
    #[prost(message, required, tag = "3")]
    pub removed: Summary,
    /// The filegroup that holds the table's files on this node. Empty for the data folder.
    #[prost(string, tag = "4")]
    pub filegroup: String,
    /// The latest cut that a caller named explicitly.
    #[prost(message, optional, tag = "5")]
    pub floor: Option<Mark>,
    /// For a timeline, the commits at which commit time was set back. Oldest first.
    #[prost(message, repeated, tag = "6")]
    pub rewinds: Vec<Rewind>,
    /// Rises each time that the table is opened. An index with a lower epoch is stale.
    #[prost(uint64, tag = "7")]
    pub epoch: u64,
    /// The marks of the gap events that are kept, oldest first.
    #[prost(message, repeated, tag = "8")]
    pub gaps: Vec<Mark>,
}

/// Commit time was set back to `time` at `mark`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Rewind {
    #[prost(message, required, tag = "1")]
    pub mark: Mark,
    #[prost(int64, tag = "2")]
    pub time: Micros,
}

/// One file of a table.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Segment {
    /// The number of records that the table had before this segment. It names the file.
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

#[derive(Default)]
struct State {
    stored: TableState,
    /// The encoded records that are not in a block yet.
    tail: Vec<u8>,
    /// The mark and offset of each record of the tail.
    tail_records: Vec<(Mark, usize)>,
    end: Summary,
    /// The numbers of the segments written since the last sync.
    unsynced: BTreeSet<u64>,
    /// Caches the mark and time of the first record that is kept.
    oldest: Option<(Mark, Micros)>,
    /// Caches the last search by source time, which each page of a range repeats.
    crossing: Option<Crossing>,
    dropped: bool,
}

/// What all tables of a node share.
pub struct TableContext<'a> {
    pub places: &'a Places,
    pub index: &'a Arc<dyn Index>,
    pub tuning: Tuning,
}

pub fn dir_name(id: Id) -> String {
    format!("{id:08x}")
}

impl ChangeTable {
    /// Opens the table `id` in the state `stored`, and discards whatever was written after that.
    pub fn open(context: &TableContext<'_>, id: Id, stored: TableState) -> Result<ChangeTable> {
        let dir = context.places.dir(&stored.filegroup)?.create_child(&dir_name(id))?;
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
        for name in dir.list()?.iter().filter(|name| !kept.contains(*name)) {
            dir.remove(name)?;
        }

        let index = BlockIndex { index: context.index.clone(), table: id };
        let state = Mutex::new(State { end: stored.sealed, stored, ..State::default() });
        let table = ChangeTable { dir, index, tuning: context.tuning, state };
        table.repair_index()?;
        Ok(table)
    }

    /// Makes the index match the segments. After a crash the index can be ahead of the segments,
    /// behind them, or list blocks that were truncated and then rewritten with other bounds.
    fn repair_index(&self) -> Result<()> {
        let (stored, epoch) = (self.state.lock().stored.clone(), self.index.epoch()?);
        // The index has lost an earlier repair too, so even a correct entry proves nothing about
        // the entries before it.
        if epoch < stored.epoch {
            self.index.clear_after(None)?;
        }
        let last = self.index.through(stored.sealed.mark)?;
        let first = stored.segments.first().map_or(u64::MAX, |first| first.number);
        let removed = self.index.through(stored.removed.mark)?;
        if let Some(gone) = removed.filter(|block| block.segment < first) {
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

    fn read_stored(&self, at: Location) -> Result<(File, block::Stored)> {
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

    /// Returns encoded records that include the first kept record after `mark`, if there is one;
    /// the summary at their end; and `mark`, advanced past any removed records.
    fn block_after(&self, mut mark: Mark) -> Result<(Bytes, Summary, Mark)> {
        loop {
            let state = self.state.lock();
            mark = mark.max(if state.dropped { state.end.mark } else { state.stored.removed.mark });
            if mark >= state.stored.sealed.mark {
                let first = state.tail_records.partition_point(|(other, _)| *other <= mark);
                let from = state.tail_records.get(first).map_or(state.tail.len(), |(_, at)| *at);
                return Ok((Bytes::copy_from_slice(&state.tail[from..]), state.end, mark));
            }
            drop(state);
            let read = || {
                let location = self.index.after(mark)?.ok_or_else(|| self.index_is_wrong())?;
                let (file, block) = self.read_stored(location)?;
                Ok((block.records(&file)?, block.end, mark))
            };
            match read() {
                Err(_) if self.is_dropped() || self.removed().mark > mark => {}
                read => return read,
            }
        }
    }

    /// Appends a record, whose mark must be later than every other.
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

    /// Writes the tail as a block, without a sync.
    fn seal(&self, state: &mut State) -> Result<()> {
        let TableState { segments, sealed, removed, .. } = &mut state.stored;
        // A segment that cleanup has reached takes no more blocks, so it can be deleted soon.
        let has_room = |last: &mut Segment| {
            last.size < self.tuning.segment_bytes && last.number >= removed.count
        };
        let last = segments.pop_if(has_room);
        let number = last.map_or(sealed.count, |last| last.number);
        let mut writer = match last {
            Some(last) => Writer::append_to(self.dir.open(&segment_name(number))?, last.size),
            None => Writer::create(self.dir.create(&segment_name(number))?, FORMAT),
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

    /// Makes every record durable, and returns the state for a checkpoint to store.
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

    /// Removes the records up to `through`, and returns the segments that no longer hold any.
    pub fn remove_through(&self, through: Mark) -> Result<Vec<Segment>> {
        let removed = self.summary_at(through)?;
        let state = &mut *self.state.lock();
        (state.stored.removed, state.oldest, state.crossing) = (removed, None, None);
        state.stored.gaps.retain(|&gap| gap > removed.mark);
        let spent =
            state.stored.segments.partition_point(|segment| segment.end.mark <= removed.mark);
        let spent: Vec<_> = state.stored.segments.drain(..spent).collect();
        spent.iter().for_each(|segment| _ = state.unsynced.remove(&segment.number));
        Ok(spent)
    }

    /// Where the source times of the commits up to `through` first reach `time`.
    pub fn crossing(&self, time: Micros, through: Lsn) -> Result<Crossing> {
        loop {
            let removed = self.removed();
            let known = self.state.lock().crossing;
            let found = source_time::search(self, time, through, known)?;
            let mut state = self.state.lock();
            // Cleanup can have removed the crossing, or the commit that proves it to be the first.
            if state.stored.removed == removed {
                state.crossing = Some(found);
                return Ok(found);
            }
        }
    }

    pub fn raise_floor(&self, to: Mark) {
        let floor = &mut self.state.lock().stored.floor;
        *floor = Some(to).max(*floor);
    }

    pub fn floor(&self) -> Option<Mark> {
        self.state.lock().stored.floor
    }

    /// Deletes a segment that [`ChangeTable::remove_through`] returned.
    pub fn delete_segment(&self, segment: Segment) -> Result<()> {
        self.index.clear_through(segment.end)?;
        self.dir.remove(&segment_name(segment.number))
    }

    /// Makes the table read as empty from now on.
    pub fn mark_dropped(&self) {
        self.state.lock().dropped = true;
    }

    pub fn is_dropped(&self) -> bool {
        self.state.lock().dropped
    }

    /// Deletes the files and the index entries of a dropped table.
    pub fn delete(&self, places: &Places) -> Result<()> {
        self.index.delete()?;
        places.dir(&self.state.lock().stored.filegroup)?.remove(&dir_name(self.id()))
    }

    pub fn id(&self) -> Id {
        self.index.table
    }

    /// The error for a record that passed its checksum but makes no sense.
    pub fn damaged(&self, what: impl ToString) -> Error {
        Error::damaged(self.dir.path(), what)
    }

    /// The summary at the table's last record.
    pub fn end(&self) -> Summary {
        self.state.lock().end
    }

    /// The summary at the last record that cleanup has removed.
    pub fn removed(&self) -> Summary {
        self.state.lock().stored.removed
    }
}
