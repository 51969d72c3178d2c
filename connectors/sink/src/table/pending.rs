//! What a target's transaction has yet to write of the stream. One page is written while the next is
//! prepared, so memory does not grow with the size of the transaction.

use std::{collections::BTreeMap, mem::take, path::Path};

use sillage_connector::Difference;
use sillage_proto::{Result, v1::Change};
use tokio::task::coop::consume_budget;

use super::{
    batch::{self, Batch, Write},
    mapping::Mappings,
    moves::Moves,
    repair::Repair,
    target::Target,
};

#[derive(Default)]
pub struct Pending {
    /// Writes that are prepared, and go before those of `batch`.
    ready: Vec<Write>,
    batch: Batch,
    /// The changes of keys that are not complete, by table, and the LSN of their commit.
    moves: (BTreeMap<usize, Moves>, String),
    /// The LSN and the changes of a source's resync commit. Those changes are differences in no
    /// useful order, so they are written as a repair.
    resync: Option<(String, Repair)>,
}

fn is_resync(change: &Change) -> bool {
    change.origin.as_ref().is_some_and(|origin| origin.resync)
}

impl Pending {
    pub async fn push(
        &mut self,
        target: &mut dyn Target,
        tables: &Mappings,
        temp: &Path,
        changes: Vec<(usize, Change)>,
    ) -> Result<()> {
        if self.resync.is_some() || changes.iter().any(|(_, change)| is_resync(change)) {
            for (index, change) in changes {
                let lsn = Some(&change.lsn).filter(|_| is_resync(&change));
                if self.resync.as_ref().map(|(lsn, _)| lsn) != lsn {
                    self.flush(target, tables).await?;
                    self.resync = lsn.map(|lsn| (lsn.clone(), Repair::new(tables, temp)));
                }
                self.push_any(tables, index, change).await?;
            }
            return self.write_and_prepare(target, tables, Vec::new()).await;
        }
        self.write_and_prepare(target, tables, changes).await
    }

    async fn write_and_prepare(
        &mut self,
        target: &mut dyn Target,
        tables: &Mappings,
        changes: Vec<(usize, Change)>,
    ) -> Result<()> {
        let write = batch::write(take(&mut self.ready), target, tables);
        // This yields often, so that the target never waits long for its next statement.
        let prepare = async {
            for (index, change) in changes {
                consume_budget().await;
                self.push_row(tables, index, change)?;
            }
            self.batch.finish(tables).await
        };
        // If both fail, the error of the earlier page wins.
        let (written, ready) = tokio::join!(biased; write, prepare);
        self.ready = written.and(ready)?;
        Ok(())
    }

    async fn push_any(&mut self, tables: &Mappings, index: usize, change: Change) -> Result<()> {
        let Some((_, waiting)) = &mut self.resync else {
            return self.push_row(tables, index, change);
        };
        let table = tables.get(index)?;
        let after = change.after.map(|row| table.fit(table.pick(row))).transpose()?;
        let difference = match (change.before.map(|row| table.fit_lenient(table.pick(row))), after)
        {
            (Some(copy), Some(origin)) => Difference::Changed { copy, origin },
            (Some(row), None) => Difference::Extra(row),
            (None, Some(row)) => Difference::Missing(row),
            (None, None) => return Ok(()),
        };
        waiting.push(table, difference).await
    }

    fn push_row(&mut self, tables: &Mappings, index: usize, change: Change) -> Result<()> {
        let table = tables.get(index)?;
        let [before, after] =
            [change.before, change.after].map(|row| row.map(|row| table.pick(row)));
        if change.other_key.is_some() {
            table.rely();
        }
        let other_key = change.other_key.filter(|_| table.keeps_rows);
        if self.moves.0.is_empty() && other_key.is_none() {
            return self.batch.push(table, before, after);
        } else if self.moves.1 != change.lsn {
            self.settle_moves(tables)?;
            self.moves.1 = change.lsn;
        }
        let mut moves = self.moves.0.remove(&index).unwrap_or_default();
        match (other_key, before, after) {
            (Some(_), Some(old), None) => {
                if moves.has_arrivals() {
                    take(&mut moves).settle(table, &mut self.batch)?;
                }
                moves.leave(table, old)?;
            }
            (Some(key), None, Some(new)) => moves.arrive(table, &key, new)?,
            // The statement's rows that keep their keys come among its inserts.
            (_, before @ Some(_), after @ Some(_)) => self.batch.push(table, before, after)?,
            (_, before, after) => {
                take(&mut moves).settle(table, &mut self.batch)?;
                self.batch.push(table, before, after)?;
            }
        }
        match moves.is_complete() {
            true => moves.settle(table, &mut self.batch)?,
            false => drop(self.moves.0.insert(index, moves)),
        }
        Ok(())
    }

    fn settle_moves(&mut self, tables: &Mappings) -> Result<()> {
        let mut all = take(&mut self.moves.0).into_iter();
        all.try_for_each(|(index, moves)| moves.settle(tables.get(index)?, &mut self.batch))
    }

    /// Writes everything.
    pub async fn flush(&mut self, target: &mut dyn Target, tables: &Mappings) -> Result<()> {
        self.settle_moves(tables)?;
        let mut writes = take(&mut self.ready);
        writes.extend(self.batch.finish(tables).await?);
        batch::write(writes, target, tables).await?;
        match self.resync.take() {
            Some((_, waiting)) => waiting.finish(target, tables).await,
            None => Ok(()),
        }
    }
}
