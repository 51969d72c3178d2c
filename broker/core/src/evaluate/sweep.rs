//! Work on every row of a table, a slice at a time: emptying the table, or filling a new index.
//!
//! An operation only queues its sweeps, and they end before the next operation begins. On the leader
//! a transaction pauses after each slice, as a stream that holds its table's lock. Its effects then
//! go to the log and its writes to disk, so memory does not grow with the table, and writers of
//! other tables go on.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use sillage_log::{Id, image};
use sillage_proto::{Reason, cause_of};
use sillage_storage::fault::{Fault, Result};

use super::{Evaluation, references::Link};
use crate::state::{
    Table, cells,
    keys::{self, Part},
    rows::Found,
};

pub struct Sweep {
    table: Arc<Table>,
    /// The index to fill. With none, the rows are removed.
    index: Option<Id>,
    /// The first key that is not done.
    from: Bytes,
}

impl Sweep {
    pub fn emptying(table: Arc<Table>) -> Sweep {
        Sweep { from: keys::table_part(table.def.id, Part::Rows).into(), table, index: None }
    }

    pub fn filling(table: Arc<Table>, index: Id) -> Sweep {
        Sweep { index: Some(index), ..Sweep::emptying(table) }
    }

    pub fn is_of(&self, table: &Table) -> bool {
        self.table.def.id == table.def.id
    }
}

/// "Do less at a time" is no help with a whole table.
fn by_itself(mut fault: Fault) -> Fault {
    if let Fault::Refused(error) = &mut fault
        && error.reason == Reason::LimitExceeded
    {
        let cause = cause_of(&error.message);
        error.message = format!(
            "{cause}; send TRUNCATE or CREATE INDEX by itself, outside a transaction, where it \
             works on a table of any size"
        );
    }
    fault
}

impl Evaluation<'_> {
    /// Works on the queued sweeps, and says whether all have ended.
    pub(super) fn sweep(&mut self, may_pause: bool) -> Result<bool> {
        while let Some(mut sweep) = self.draft.sweeps.pop_front() {
            let flow = self.slice(&mut sweep);
            let flow = if may_pause { flow } else { flow.map_err(by_itself) };
            if flow?.is_continue() {
                self.draft.sweeps.push_front(sweep);
                if may_pause {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Does the next rows, which fill about one entry of the log. It breaks at the table's end.
    pub(super) fn slice(&mut self, sweep: &mut Sweep) -> Result<ControlFlow<()>> {
        let end = cells::after(&keys::table_part(sweep.table.def.id, Part::Rows));
        let (mut rows, mut bytes, most) = (Vec::new(), 0, self.draft.chunk_bytes);
        let has_more = sweep.table.walk(self, None, (&sweep.from, &end), |found| {
            bytes += 64 + found.stored.body.len();
            rows.push(found);
            Ok(if bytes < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        if let Some(last) = rows.last() {
            sweep.from = keys::join(&[&last.key, &[0]]);
        }
        match sweep.index {
            Some(index) => self.index_rows(&sweep.table, index, &rows)?,
            None => self.remove_rows(&sweep.table, rows)?,
        }
        Ok(if has_more.is_break() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    fn remove_rows(&mut self, table: &Arc<Table>, rows: Vec<Found>) -> Result<()> {
        let (database, mut pen) = (self.database()?, self.open(table, [false; 3])?);
        rows.into_iter().try_for_each(|found| self.discard_row(&mut pen, found))?;
        // The table's own children go too.
        let mut links = Link::to(&database, table).filter(|link| link.child.def.id != table.def.id);
        links.try_for_each(|link| self.check_lost(&link, &pen))
    }

    fn index_rows(&mut self, table: &Arc<Table>, index: Id, rows: &[Found]) -> Result<()> {
        let index = table.def.indexes.iter().find(|def| def.id == index);
        let index = index.expect("a sweep has the definition that added its index");
        for Found { key, stored } in rows {
            self.enter_index(table, index, key, &keys::decode(&stored.body)?)?;
            self.check_size(0)?;
        }
        let database = self.database()?;
        let link = Link::from(&database, table).find(|link| link.index.id == index.id);
        let keys = rows.iter().map(|found| image::project(&found.stored.body, &index.columns));
        link.map_or(Ok(()), |link| self.check_link(&link, keys.collect()))
    }
}
