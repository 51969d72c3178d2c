//! Unique values that pass from row to row in a table that foreign keys refer to. No order of single
//! writes does that: a value cannot be in two rows, and must not be in none. So the rows that give
//! and take values are deleted and inserted in one statement, which has to fit in memory.

use std::collections::HashSet;

use prost::Message;
use sillage_connector::Difference;
use sillage_proto::{Result, v1::Row};

use crate::{spool::Spool, table::Bound, target::Target};

/// What the exchanges of all tables may hold. Other rows are written one after another.
pub const ROOM_BYTES: usize = 16 << 20;
const ROW_OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub struct Exchange {
    /// The rows that stay, with other unique values.
    pub moved: Vec<Row>,
    /// The rows that go.
    pub leaving: Vec<Row>,
}

fn fits(room: &mut usize, row: &Row) -> bool {
    room.checked_sub(row.encoded_len() + ROW_OVERHEAD_BYTES).map(|rest| *room = rest).is_some()
}

/// The unique values of a row, each with its place.
fn values(table: &Bound, row: &Row) -> Vec<(usize, Vec<u8>)> {
    let set = table.unique.iter().filter(|&&at| !row.values[at].is_null());
    set.map(|&at| (at, row.values[at].encode_to_vec())).collect()
}

impl Exchange {
    /// Keeps a difference that may be part of it, and gives back any other.
    pub fn hold(
        &mut self,
        table: &Bound,
        found: Difference,
        room: &mut usize,
    ) -> Option<Difference> {
        match found {
            _ if !table.can_exchange => return Some(found),
            Difference::Extra(row) if fits(room, &row) => self.leaving.push(row),
            Difference::Changed { copy, origin }
                if table.moves(&copy, &origin) && fits(room, &origin) =>
            {
                self.moved.push(origin)
            }
            other => return Some(other),
        }
        None
    }

    /// Writes what it can, with those of the `inserts` that need a value of a row that goes. What
    /// is left, here and there, is still to be written.
    pub async fn write(
        &mut self,
        target: &mut dyn Target,
        table: &Bound,
        inserts: &mut Spool,
        room: &mut usize,
    ) -> Result<()> {
        let freed = HashSet::<_>::from_iter(self.leaving.iter().flat_map(|row| values(table, row)));
        let mut rows = self.moved.clone();
        if !freed.is_empty() {
            let mut all = inserts.take();
            while let Some(block) = all.next().await? {
                for row in block {
                    match values(table, &row).iter().any(|own| freed.contains(own)) {
                        true if fits(room, &row) => rows.push(row),
                        _ => inserts.push(&row).await?,
                    }
                }
            }
        }
        let taken = HashSet::<_>::from_iter(rows.iter().flat_map(|row| values(table, row)));
        let gives = |row: &Row| values(table, row).iter().any(|own| taken.contains(own));
        let going = self.leaving.iter().filter(|row| gives(row)).chain(&self.moved);
        let keys = Vec::from_iter(going.map(|row| table.key(row)));
        if !rows.is_empty() && target.exchange(&table.layout, &keys, &rows).await? {
            self.moved.clear();
            self.leaving.retain(|row| !gives(row));
            return Ok(());
        }
        for row in &rows[self.moved.len()..] {
            inserts.push(row).await?;
        }
        Ok(())
    }
}
