//! Moves unique values between rows of a table whose rows must not be made anew.
//!
//! The unique index forbids a value in two rows, so the rows that give such values are first *parked*: they
//! get spare values. A foreign key to those values forbids that too. So where the target can, the rows that
//! give and take them are deleted and inserted in one statement instead. All of them have to fit in memory.

use std::collections::HashSet;

use prost::Message;
use sillage_connector::Difference;
use sillage_proto::{
    Reason, Result,
    v1::{Row, TypeKind as T, Value},
};

use super::{
    mapping::Mapping,
    spool::Spool,
    target::{Layout, Op, Target},
    value::DataType,
};

/// The memory budget of all tables' exchanges. Rows beyond it are written in the ordinary way.
pub const ROOM_BYTES: usize = 16 << 20;
const ROW_OVERHEAD_BYTES: usize = 64;

/// The rows of one table that may take part in an exchange.
#[derive(Default)]
pub struct Exchange {
    /// Rows whose unique values change, as they are and as they should become.
    pub moved: Vec<(Row, Row)>,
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

/// A value for the column at `at` that no row is likely to have, and that differs for each `number`.
fn spare(table: &Mapping, at: usize, number: i64) -> Option<Value> {
    let (ours, theirs) = (&table.ours[at], &table.layout.columns[at]);
    let mut value = match (&theirs.data_type, ours.column_type().kind()) {
        (DataType::Integer(_, most), _) => (most - number).into(),
        (_, T::Int16) => (i64::from(i16::MAX) - number).into(),
        (_, T::Int32 | T::Int64 | T::Float64) => (i64::from(i32::MAX) - number).into(),
        (_, T::Decimal) => (-1 - number).into(),
        (_, T::Uuid) => format!("ffffffff-ffff-ffff-ffff-{number:012x}").into(),
        _ => format!("~{number:x}").into(),
    };
    let is_foreign = matches!(theirs.data_type, DataType::Foreign(_));
    let is_held = !is_foreign && theirs.data_type.fit(table.dialect, ours, &mut value).is_ok();
    // A foreign key would pass a NULL on, and never take it back.
    if is_held {
        Some(value)
    } else {
        (!theirs.not_null && !table.is_referenced).then_some(Value::NULL)
    }
}

/// `row` with spare values for those unique ones that it will not keep `later`.
fn parked(table: &Mapping, number: i64, row: &Row, later: Option<&Row>) -> Row {
    let mut parked = row.clone();
    for &at in &table.unique {
        let stays = later.is_some_and(|later| later.values[at] == row.values[at]);
        if !stays && table.references.iter().all(|key| !key.0.contains(&at)) {
            spare(table, at, number).into_iter().for_each(|spare| parked.values[at] = spare);
        }
    }
    parked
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
            _ if !table.is_ordered || table.unique.is_empty() || table.layout.key.is_empty() => {
                return Some(found);
            }
            Difference::Extra(row) if table.is_referenced && fits(room, &row) => {
                self.leaving.push(row)
            }
            Difference::Changed { copy, origin }
                if table.moves(&copy, &origin) && fits(room, &copy) && fits(room, &origin) =>
            {
                self.moved.push((copy, origin))
            }
            other => return Some(other),
        }
        None
    }

    /// Frees the values that `self` and `inserts` need. Whatever remains in those afterwards is still to be
    /// written, and is refused then if this has failed.
    pub async fn write(
        &mut self,
        target: &mut dyn Target,
        table: &Mapping,
        inserts: &mut Spool,
        room: &mut usize,
    ) -> Result<()> {
        let old = self.leaving.iter().chain(self.moved.iter().map(|(old, _)| old));
        let freed = HashSet::<_>::from_iter(old.flat_map(|row| values(table, row)));
        if freed.is_empty() {
            return Ok(());
        }
        let mut rows = Vec::from_iter(self.moved.iter().map(|(_, new)| new.clone()));
        let mut all = inserts.take();
        while let Some(block) = all.next().await? {
            for row in block {
                match values(table, &row).iter().any(|own| freed.contains(own)) {
                    true if fits(room, &row) => rows.push(row),
                    _ => inserts.push(&row).await?,
                }
            }
        }
        let taken = HashSet::<_>::from_iter(rows.iter().flat_map(|row| values(table, row)));
        let gives = |row: &Row| values(table, row).iter().any(|own| taken.contains(own));
        let leaving = self.leaving.iter().map(|row| (row, None));
        let mut givers =
            Vec::from_iter(leaving.chain(self.moved.iter().map(|(old, new)| (old, Some(new)))));
        givers.retain(|(old, _)| gives(old));
        if !givers.is_empty() {
            let going = self.leaving.iter().filter(|row| gives(row));
            let keys =
                Vec::from_iter(going.chain(&rows[..self.moved.len()]).map(|row| table.key(row)));
            if table.can_exchange && target.exchange(&table.layout, &keys, &rows).await? {
                table.rely();
                self.moved.clear();
                self.leaving.retain(|row| !gives(row));
                return Ok(());
            }
            let parked =
                (0..).zip(givers).map(|(number, (old, new))| parked(table, number, old, new));
            let layout = Layout { is_tentative: true, ..table.layout.clone() };
            match target.write(&layout, Op::Update, &Vec::from_iter(parked)).await {
                Err(error) if error.reason != Reason::ConstraintViolated => return Err(error),
                _ => {}
            }
        }
        for row in &rows[self.moved.len()..] {
            inserts.push(row).await?;
        }
        Ok(())
    }
}
