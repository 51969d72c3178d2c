//! Finds records in a table. To all of it, what cleanup has removed is not there, whether or not
//! its file is: so every node gives the same answers.

use bytes::Bytes;
use sillage_log::{Mark, time::Micros};
use sillage_storage::Result;

use super::{BlockIndex, ChangeTable, Cursor, Location, Record, Rewind, Summary};

impl ChangeTable {
    /// Whether all records after `mark` are still in the tail, and so are few.
    pub fn in_memory_after(&self, mark: Mark) -> bool {
        mark >= self.state.lock().stored.sealed.mark
    }

    /// Records that include the first kept one after `mark`, if there is one, and their end. It
    /// also gives `mark`, moved past what is removed.
    pub(super) fn block_after(&self, mut mark: Mark) -> Result<(Bytes, Summary, Mark)> {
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
                let (file, block) = self
                    .read_stored(self.index.after(mark)?.ok_or_else(|| self.index_is_wrong())?)?;
                Ok((block.records(&file)?, block.end, mark))
            };
            match read() {
                Err(_) if self.is_dropped() || self.removed().mark > mark => {}
                read => return read,
            }
        }
    }

    /// The table as it was at `mark`, or at the last removed record if that is later.
    pub fn summary_at(&self, mark: Mark) -> Result<Summary> {
        self.summary_while(|index| index.through(mark), |record| record.mark <= mark)
    }

    /// The same just before `time`. A record from before a rewind is no later than that.
    pub fn summary_before(&self, time: Micros) -> Result<Summary> {
        let rewinds = self.state.lock().stored.rewinds.clone();
        let rewind = rewinds.iter().rfind(|rewind| rewind.time < time);
        let holds = |mark, at| at < time || rewind.is_some_and(|rewind| mark < rewind.mark);
        self.summary_while(
            |index| index.last_where(|end| holds(end.mark, end.time)),
            |record| holds(record.mark, record.time),
        )
    }

    /// Notes that commit time has been set back to `time`, just before `mark`.
    pub fn note_rewind(&self, mark: Mark, time: Micros) {
        let state = &mut *self.state.lock();
        let removed = state.stored.removed.mark;
        state.stored.rewinds.retain(|rewind| rewind.mark > removed);
        state.stored.rewinds.push(Rewind { mark, time });
    }

    /// The latest that the commit at `mark`, which bears `time`, can have happened.
    pub fn true_time(&self, mark: Mark, time: Micros) -> Micros {
        let state = self.state.lock();
        let later = state.stored.rewinds.iter().filter(|rewind| rewind.mark > mark);
        later.fold(time, |time, rewind| time.min(rewind.time))
    }

    /// The table up to its first record that fails `holds`, which is after the block `start`.
    fn summary_while(
        &self,
        start: impl Fn(&BlockIndex) -> Result<Option<Location>>,
        holds: impl Fn(&Record<'_>) -> bool,
    ) -> Result<Summary> {
        let end = self.end();
        if holds(&Record { mark: end.mark, time: end.time, schema: 0, payload: &[] }) {
            return Ok(end);
        }
        loop {
            let removed = self.removed();
            let block = start(&self.index)?.map(|block| block.end);
            let mut summary = block.filter(|end| end.count > removed.count).unwrap_or(removed);
            let (from, mut cursor) = (summary.mark, Cursor::new(self, summary.mark)?);
            while let Some(record) = cursor.record().filter(&holds) {
                summary = summary.with(&record);
                cursor.skip_through(summary.mark)?;
            }
            if self.removed().mark <= from {
                return Ok(summary);
            }
        }
    }

    /// The mark and time of the first kept record after `mark`.
    pub fn first_after(&self, mark: Mark) -> Result<Option<(Mark, Micros)>> {
        Ok(Cursor::new(self, mark)?.record().map(|record| (record.mark, record.time)))
    }

    /// The mark and time of the first kept record. It seldom reads the disk.
    pub fn oldest(&self) -> Result<Option<(Mark, Micros)>> {
        if let Some(oldest) = self.state.lock().oldest {
            return Ok(Some(oldest));
        }
        let oldest = self.first_after(Mark::default())?;
        let mut state = self.state.lock();
        state.oldest = oldest.filter(|(mark, _)| *mark > state.stored.removed.mark);
        Ok(oldest)
    }

    /// The size of the records that are not in a block yet, before compression.
    pub fn tail_bytes(&self) -> u64 {
        let state = self.state.lock();
        if state.end.mark > state.stored.removed.mark { state.tail.len() as u64 } else { 0 }
    }

    /// The size on disk of the blocks that hold records after `mark`.
    pub fn bytes_after(&self, mark: Mark) -> Result<u64> {
        let Some(block) = self.index.after(mark.max(self.removed().mark))? else { return Ok(0) };
        let state = self.state.lock();
        let later = state.stored.segments.iter().filter(|segment| segment.number >= block.segment);
        Ok(later.map(|segment| segment.size).sum::<u64>().saturating_sub(block.offset))
    }

    /// Reads every kept record up to `through`, checks them against the table's running hash, and
    /// gives that. `None` if cleanup has passed `through`, or the table is dropped.
    pub fn verified_hash(&self, through: Mark) -> Result<Option<u64>> {
        let (expected, mut summary) = (self.summary_at(through)?, self.removed());
        while summary.count < expected.count && !self.is_dropped() {
            let mut cursor = Cursor::new(self, summary.mark)?;
            let from = summary;
            while let Some(record) = cursor.record().filter(|record| record.mark <= through) {
                summary = summary.with(&record);
                cursor.skip_through(summary.mark)?;
            }
            match self.removed() {
                removed if summary != expected && removed.count > from.count => summary = removed,
                _ => break,
            }
        }
        if self.is_dropped() || self.removed().mark > through {
            return Ok(None);
        }
        if summary != expected {
            return Err(self.damaged("its records do not add up to its hash"));
        }
        Ok(Some(expected.hash))
    }
}
