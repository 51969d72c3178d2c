//! Optimistic concurrency for reads: a transaction records what it reads, and commits only if all
//! of that is unchanged. So no reader blocks a writer.
//!
//! A SQL transaction records all its reads, on its snapshot. A streamed transaction records its
//! reads of the tables that it has not locked, which a check, a trigger or a capture filter can
//! make.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
};

use bytes::Bytes;
use sillage_log::Id;
use sillage_proto::{Error, Lsn, Reason};
use sillage_storage::fault::Result;

use super::{Txn, locks::Lock};
use crate::{
    request::sql::Observed,
    state::{cells, keys},
};

/// The leader reads again what a transaction has read. Past this much of one table it does not, and
/// any write of that table is a conflict.
const MOST_CELLS: u64 = 50_000;

const MOST_KEY_BYTES: usize = 16 << 20;

/// The keys and ranges that a transaction has read.
#[derive(Default)]
pub struct ReadSet {
    tables: BTreeMap<Id, TableReads>,
    whole: BTreeSet<Id>,
    key_bytes: usize,
}

#[derive(Default)]
struct TableReads {
    /// How many cells each range had.
    ranges: BTreeMap<(Bytes, Bytes), u64>,
    cells: u64,
}

impl ReadSet {
    /// Notes that a range had `count` cells. An empty `to` stands for the one key `from`.
    pub fn note(&mut self, from: &[u8], to: &[u8], count: usize) {
        let Some(table) = keys::table_of(from).filter(|table| !self.whole.contains(table)) else {
            return;
        };
        let own = self.tables.entry(table).or_default();
        own.ranges.entry((from.to_vec().into(), to.to_vec().into())).or_insert_with(|| {
            own.cells += count.max(1) as u64;
            self.key_bytes += from.len() + to.len();
            count as u64
        });
        if own.cells > MOST_CELLS || self.key_bytes > MOST_KEY_BYTES {
            self.tables.remove(&table);
            self.whole.insert(table);
        }
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.key_bytes + self.tables.values().map(|table| 160 * table.ranges.len()).sum::<usize>()
    }

    /// The ranges, and the tables that count as read whole.
    pub(crate) fn into_parts(self) -> (Vec<Observed>, Vec<Id>) {
        let ranges = self.tables.into_values().flat_map(|table| table.ranges);
        let reads = ranges.map(|((from, to), count)| Observed { from, to, count });
        (reads.collect(), self.whole.into_iter().collect())
    }
}

/// What a streamed transaction has read without a lock.
#[derive(Default)]
pub struct Unlocked {
    /// The last commit before its first read of each table.
    since: BTreeMap<Id, Lsn>,
    reads: ReadSet,
}

impl Unlocked {
    pub fn bytes(&self) -> usize {
        self.reads.bytes()
    }
}

pub fn conflict(cause: &str) -> Error {
    let message =
        format!("{cause} while the transaction ran, so nothing was written; run it again");
    Error::new(Reason::Conflict, message)
}

impl Txn<'_> {
    /// Lets the transaction read a table, without keeping anyone from writing it.
    pub fn read_table(&self, table: Id) -> Result<(), Error> {
        self.read_table_since(table, self.lsn.previous())
    }

    pub fn read_table_since(&self, table: Id, since: Lsn) -> Result<(), Error> {
        let Some(unlocked) = &self.draft.unlocked else { return self.share(Lock::Table(table)) };
        if !self.has_locked(table) {
            self.respect(&Lock::Table(table).into(), false)?;
            unlocked.borrow_mut().since.entry(table).or_insert(since);
        }
        Ok(())
    }

    fn has_locked(&self, table: Id) -> bool {
        self.draft.locks.as_ref().is_some_and(|locks| locks.holds_table(table))
    }

    /// Records a read of the head, if it is of a table that is read without a lock.
    pub fn note_read(&self, from: &[u8], to: &[u8], count: usize) {
        let Some(unlocked) = &self.draft.unlocked else { return };
        let Unlocked { since, reads } = &mut *unlocked.borrow_mut();
        if keys::table_of(from).is_some_and(|id| since.contains_key(&id) && !self.has_locked(id)) {
            reads.note(from, to, count);
        }
    }

    /// Notes that all of a table was read.
    pub fn note_whole_read(&self, table: Id) {
        if let Some(unlocked) = self.draft.unlocked.as_ref().filter(|_| !self.has_locked(table)) {
            unlocked.borrow_mut().reads.whole.insert(table);
        }
    }

    /// Checks, as a stream commits or is refused, that what it read without a lock is unchanged.
    pub fn validate_reads(&mut self) -> Result<()> {
        let (Some(unlocked), Some(leader)) = (self.draft.unlocked.take(), self.leader) else {
            return Ok(());
        };
        let Unlocked { since, reads } = unlocked.into_inner();
        for (&table, &since) in &since {
            // The head lacks the writes of a stream until they are applied.
            self.respect(&Lock::Table(table).into(), false)?;
            if leader.recency.is_redefined(table, since) {
                return Err(conflict("another commit changed a definition").into());
            }
        }
        let (reads, whole) = reads.into_parts();
        self.check_unchanged(&reads, &whole, |table| since.get(&table).copied().unwrap_or_default())
    }

    /// Checks that no commit after `since` has changed these ranges, or these tables.
    pub fn check_unchanged(
        &mut self,
        reads: &[Observed],
        whole: &[Id],
        since: impl Fn(Id) -> Lsn,
    ) -> Result<()> {
        let is_written = |&table: &Id| {
            self.leader.is_none_or(|leader| leader.recency.is_written(table, since(table)))
        };
        let mut changed = whole.iter().copied().find(is_written);
        for read in reads {
            let table = keys::table_of(&read.from).filter(|id| changed.is_none() && is_written(id));
            if let Some(table) = table
                && !self.still_holds(read, since(table))?
            {
                changed = Some(table);
            }
        }
        let Some(changed) = changed else { return Ok(()) };
        let database = self.database()?;
        let name = database.table_by_id(changed).map_or("a table".into(), |table| table.quoted());
        Err(conflict(&format!("another commit changed rows that were read of {name}")).into())
    }

    /// With no cell written since, the same count means the same cells.
    fn still_holds(&self, read: &Observed, since: Lsn) -> Result<bool> {
        if read.to.is_empty() {
            let cell = self.head.cell(&read.from)?;
            return Ok(cell.map_or(read.count == 0, |stored| stored.lsn <= since));
        }
        let mut count = 0;
        let flow = cells::walk(self.head, (&read.from, &read.to), |_, stored| {
            count += 1;
            Ok::<_, sillage_storage::Error>(match stored.lsn > since {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            })
        })?;
        Ok(flow.is_continue() && count == read.count)
    }
}
