//! Searches a table by mark and by time, measures it, and verifies its hash.
//!
//! Every lookup treats removed records as absent, even if their file still exists. So all nodes
//! give the same answers, whenever each deletes its files.

use sillage_log::{Mark, time::Micros};
use sillage_storage::Result;

use super::{BlockIndex, ChangeTable, Cursor, Location, Record, Rewind, Summary};

impl ChangeTable {
    /// Whether all records after `mark` are still in the tail, and so are few.
    pub fn in_memory_after(&self, mark: Mark) -> bool {
        mark >= self.state.lock().stored.sealed.mark
    }

    /// The summary at `mark`, or at the last removed record if that is later.
    pub fn summary_at(&self, mark: Mark) -> Result<Summary> {
        self.summary_while(|index| index.through(mark), |record| record.mark <= mark)
    }

    /// The summary just before `time`, or at the last removed record if that is later. A record
    /// from before a rewind counts as no later than the rewind's time.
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

    /// Notes that the last record is a gap event.
    pub fn note_gap(&self) {
        let state = &mut *self.state.lock();
        state.stored.gaps.push(state.end.mark);
    }

    /// The mark of the first kept gap event after `mark`.
    pub fn gap_after(&self, mark: Mark) -> Option<Mark> {
        let gaps = &self.state.lock().stored.gaps;
        gaps.get(gaps.partition_point(|&gap| gap <= mark)).copied()
    }

    /// The latest time at which the commit at `mark`, stamped `time`, can really have happened.
    pub fn true_time(&self, mark: Mark, time: Micros) -> Micros {
        let state = self.state.lock();
        let later = state.stored.rewinds.iter().filter(|rewind| rewind.mark > mark);
        later.fold(time, |time, rewind| time.min(rewind.time))
    }

    /// The summary just before the first record that fails `holds`. `start` finds a block that ends
    /// before that record, from where the search reads on.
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
            let from = block.filter(|end| end.count > removed.count).unwrap_or(removed);
            let summary = self.extend_while(from, &holds)?;
            if self.removed().mark <= from.mark {
                return Ok(summary);
            }
        }
    }

    /// Adds to `summary` the records that follow it, for as long as they meet `holds`.
    fn extend_while(
        &self,
        mut summary: Summary,
        holds: impl Fn(&Record<'_>) -> bool,
    ) -> Result<Summary> {
        let mut cursor = Cursor::new(self, summary.mark)?;
        while let Some(record) = cursor.record().filter(&holds) {
            summary = summary.with(&record);
            cursor.skip_through(summary.mark)?;
        }
        Ok(summary)
    }

    /// The mark and time of the first kept record after `mark`.
    pub fn first_after(&self, mark: Mark) -> Result<Option<(Mark, Micros)>> {
        Ok(Cursor::new(self, mark)?.record().map(|record| (record.mark, record.time)))
    }

    /// The mark and time of the first kept record. The answer is cached.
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
    /// returns the hash. `None` if cleanup has passed `through`, or the table is dropped.
    pub fn verified_hash(&self, through: Mark) -> Result<Option<u64>> {
        let (expected, mut summary) = (self.summary_at(through)?, self.removed());
        while summary.count < expected.count && !self.is_dropped() {
            let from = summary;
            summary = self.extend_while(from, |record| record.mark <= through)?;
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
