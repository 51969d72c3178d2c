//! Reads records in the order of their marks: [`Cursor`] from one table, [`Merge`] from several.

use std::{cmp::Reverse, collections::BinaryHeap};

use bytes::{Buf, Bytes};
use sillage_log::Mark;
use sillage_storage::Result;

use super::{ChangeTable, RawChange, Record};

/// Points at one record of a table, or at the table's end. It holds one block at a time.
pub struct Cursor<'a> {
    table: &'a ChangeTable,
    /// The rest of the block, from the current record on.
    records: Bytes,
    block_end: Mark,
}

impl<'a> Cursor<'a> {
    /// A cursor at the first record after `after`.
    pub fn new(table: &'a ChangeTable, after: Mark) -> Result<Cursor<'a>> {
        let mut cursor = Cursor { table, records: Bytes::new(), block_end: after };
        cursor.skip_through(after)?;
        Ok(cursor)
    }

    pub fn record(&self) -> Option<Record<'_>> {
        Record::first(&self.records)
    }

    /// Decodes the current record's payload. The row images are not copied.
    pub fn change(&self) -> Result<RawChange> {
        let payload = self.record().map(|record| self.records.slice_ref(record.payload));
        RawChange::from_payload(payload.unwrap_or_default()).map_err(|e| self.table.damaged(e))
    }

    /// Moves on to the first record after `mark`.
    pub fn skip_through(&mut self, mut mark: Mark) -> Result<()> {
        if mark >= self.block_end {
            let (records, end, kept_after) = self.table.block_after(mark)?;
            (self.records, self.block_end, mark) = (records, end.mark, kept_after);
        }
        while let Some(record) = self.record().filter(|record| record.mark <= mark) {
            self.records.advance(record.size());
        }
        Ok(())
    }
}

/// A k-way merge of tables, up to and including the mark `end`.
pub struct Merge<'a> {
    cursors: Vec<Cursor<'a>>,
    next: BinaryHeap<Reverse<(Mark, usize)>>,
    end: Mark,
}

impl<'a> Merge<'a> {
    pub fn new(
        tables: impl Iterator<Item = &'a ChangeTable>,
        after: Mark,
        end: Mark,
    ) -> Result<Self> {
        let cursors: Vec<_> =
            tables.map(|table| Cursor::new(table, after)).collect::<Result<_>>()?;
        let marks = cursors.iter().enumerate();
        let next =
            marks.filter_map(|(n, cursor)| Some(Reverse((cursor.record()?.mark, n)))).collect();
        Ok(Merge { cursors, next, end })
    }

    /// The position of the table that has the next record, and that table's cursor.
    pub fn peek(&self) -> Option<(usize, &Cursor<'a>)> {
        let Reverse((mark, n)) = *self.next.peek()?;
        (mark <= self.end).then(|| (n, &self.cursors[n]))
    }

    pub fn advance(&mut self) -> Result<()> {
        if let Some(Reverse((mark, n))) = self.next.pop() {
            self.cursors[n].skip_through(mark)?;
            self.next.extend(self.cursors[n].record().map(|record| Reverse((record.mark, n))));
        }
        Ok(())
    }
}
