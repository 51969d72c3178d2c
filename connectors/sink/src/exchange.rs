//! Moves unique values between rows of a table that foreign keys refer to.
//!
//! No order of single-row writes can do that: the unique index forbids a value in two rows, and the
//! foreign key forbids it in none. So the rows that give and take such values are deleted and
//! inserted in one statement, which has to fit in memory.

use std::collections::HashSet;

use prost::Message;
use sillage_connector::Difference;
use sillage_proto::{Result, v1::Row};

use crate::{mapping::Mapping, spool::Spool, target::Target};

/// The memory budget of all tables' exchanges. Rows beyond it are written in the ordinary way.
pub const ROOM_BYTES: usize = 16 << 20;
const ROW_OVERHEAD_BYTES: usize = 64;

/// The rows of one table that may take part in an exchange.
#[derive(Default)]
pub struct Exchange {
    /// Rows whose unique values change, as they should become.
    pub moved: Vec<Row>,
    /// Rows that are to be deleted.
    pub leaving: Vec<Row>,
}

/// Takes a row's size out of `room`, if there is enough.
fn fits(room: &mut usize, row: &Row) -> bool {
    room.checked_sub(row.encoded_len() + ROW_OVERHEAD_BYTES).map(|rest| *room = rest).is_some()
}

/// The unique values of a row that are not NULL, each with its column's index.
fn values(table: &Mapping, row: &Row) -> Vec<(usize, Vec<u8>)> {
    let set = table.unique.iter().filter(|&&at| !row.values[at].is_null());
    set.map(|&at| (at, row.values[at].encode_to_vec())).collect()
}

impl Exchange {
    /// Keeps a difference that may be part of the exchange, and returns any other.
    pub fn hold(
        &mut self,
        table: &Mapping,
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

    /// Writes the exchange, along with the rows of `inserts` that take a value from a deleted row.
    /// Whatever remains in `self` and in `inserts` afterwards is still to be written.
    pub async fn write(
        &mut self,
        target: &mut dyn Target,
        table: &Mapping,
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
