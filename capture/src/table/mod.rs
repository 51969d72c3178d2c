//! A change table: records in the order of their marks, as blocks in segment files.
//!
//! The log reader is its only writer. New records gather in a tail in memory, where readers see
//! them too, until they fill a block. Nothing is synced before a checkpoint, which records each
//! segment's size. Opening a table cuts it back to that, and the log gives the rest again.
//!
//! A database's timeline, with an empty record for each captured commit, is such a table too.

mod block;
mod change;
mod cursor;
mod index;

use std::{collections::BTreeSet, sync::Arc};

pub use block::{Record, Summary};
use bytes::Bytes;
pub use change::RawChange;
pub use cursor::{Cursor, Merge};
use index::{BlockIndex, Location};
use parking_lot::Mutex;
use prost::Message;
use sillage_storage::{
    Dir, Error, Result,
    segment::{self, Format, Writer},
    store::Index,
};

use crate::{Mark, Tuning, log::Id, time::Micros};

const FORMAT: Format = Format { kind: b"CHNG", version: 1 };

/// What a checkpoint keeps of a table.
#[derive(Clone, PartialEq, Message)]
pub struct TableState {
    /// Oldest first. Blocks are added to the last.
    #[prost(message, repeated, tag = "1")]
    pub segments: Vec<Segment>,
    /// The end of the last block.
    #[prost(message, required, tag = "2")]
    pub sealed: Summary,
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
}

/// What it takes to open a table.
pub struct Home<'a> {
    pub parent: &'a Dir,
    pub index: &'a Arc<dyn Index>,
    pub tuning: Tuning,
}

pub fn dir_name(id: Id) -> String {
    format!("{id:08x}")
}

impl ChangeTable {
    /// Opens the table `id` as it was at `stored`, and drops all that came later.
    pub fn open(home: &Home<'_>, id: Id, by_time: bool, stored: TableState) -> Result<ChangeTable> {
        let dir = home.parent.create_child(&dir_name(id))?;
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

        let index = BlockIndex { index: home.index.clone(), table: id, by_time };
        let (tail, tail_records, unsynced) = Default::default();
        let state = Mutex::new(State { end: stored.sealed, stored, tail, tail_records, unsynced });
        let table = ChangeTable { dir, index, tuning: home.tuning, state };
        table.mend_index()?;
        Ok(table)
    }

    /// Makes the index match the segments. After a crash it can be ahead of them, behind them, or
    /// hold blocks that were cut off and written again with other bounds.
    fn mend_index(&self) -> Result<()> {
        let stored = self.state.lock().stored.clone();
        let last = self.index.through(stored.sealed.mark)?;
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
        Ok(())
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
        assert!(
            record.mark > state.end.mark && record.time >= state.end.time,
            "changes are ordered"
        );
        state.tail_records.push((record.mark, state.tail.len()));
        record.put(&mut state.tail);
        state.end = Summary { mark: record.mark, time: record.time, count: state.end.count + 1 };
        if state.tail.len() >= self.tuning.block_bytes { self.seal(state) } else { Ok(()) }
    }

    fn seal(&self, state: &mut State) -> Result<()> {
        let TableState { segments, sealed } = &mut state.stored;
        let (number, mut writer) =
            match segments.pop_if(|last| last.size < self.tuning.segment_bytes) {
                Some(last) => (
                    last.number,
                    Writer::append_to(self.dir.open(&segment_name(last.number))?, last.size),
                ),
                None => (
                    sealed.count,
                    Writer::create(self.dir.create(&segment_name(sealed.count))?, FORMAT),
                ),
            };
        let offset = block::write(&mut writer, state.end, &state.tail);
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

    /// Removes all traces of the table `id`.
    pub fn destroy(home: &Home<'_>, id: Id) -> Result<()> {
        BlockIndex { index: home.index.clone(), table: id, by_time: true }.clear_after(None)?;
        home.parent.remove(&dir_name(id))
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

    /// Whether all records after `mark` are still in the tail, and so are few.
    pub fn in_memory_after(&self, mark: Mark) -> bool {
        mark >= self.state.lock().stored.sealed.mark
    }

    /// Records that include the first one after `mark`, if there is one, and their end.
    fn block_after(&self, mark: Mark) -> Result<(Bytes, Summary)> {
        {
            let state = self.state.lock();
            if mark >= state.stored.sealed.mark {
                let first = state.tail_records.partition_point(|(other, _)| *other <= mark);
                let from = state.tail_records.get(first).map_or(state.tail.len(), |(_, at)| *at);
                return Ok((Bytes::copy_from_slice(&state.tail[from..]), state.end));
            }
        }
        let (file, block) =
            self.read_stored(self.index.after(mark)?.ok_or_else(|| self.index_is_wrong())?)?;
        Ok((block.records(&file)?, block.end))
    }

    /// The table as it was at `mark`.
    pub fn summary_at(&self, mark: Mark) -> Result<Summary> {
        let start = |index: &BlockIndex| index.through(mark);
        self.summary_while(start, |record| record.mark <= mark)
    }

    /// The table as it was just before `time`. Only a timeline can say.
    pub fn summary_before(&self, time: Micros) -> Result<Summary> {
        self.summary_while(|index| index.before_time(time), |record| record.time < time)
    }

    /// The table up to its first record that fails `holds`, which is after the block `start`.
    fn summary_while(
        &self,
        start: impl FnOnce(&BlockIndex) -> Result<Option<Location>>,
        holds: impl Fn(&Record<'_>) -> bool,
    ) -> Result<Summary> {
        let end = self.end();
        if holds(&Record { mark: end.mark, time: end.time, schema: 0, payload: &[] }) {
            return Ok(end);
        }
        let mut summary = start(&self.index)?.map(|block| block.end).unwrap_or_default();
        let mut cursor = Cursor::new(self, summary.mark)?;
        while let Some(record) = cursor.record().filter(&holds) {
            summary = Summary { mark: record.mark, time: record.time, count: summary.count + 1 };
            cursor.skip_through(summary.mark)?;
        }
        Ok(summary)
    }

    /// The mark and time of the first record after `mark`.
    pub fn first_after(&self, mark: Mark) -> Result<Option<(Mark, Micros)>> {
        Ok(Cursor::new(self, mark)?.record().map(|record| (record.mark, record.time)))
    }
}
