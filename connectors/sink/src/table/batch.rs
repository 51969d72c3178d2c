//! Collapses changes into few, large writes.
//!
//! A table that is not [ordered](Mapping::is_ordered) gets one net change for each key, written as
//! deletes, then updates, then inserts. An update of a unique value becomes a delete and an insert,
//! so rows can swap such values. Changes of ordered tables keep their order across all those
//! tables, and only adjacent changes merge into one write.

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map::Entry},
    iter::repeat_n,
    mem::take,
};

use prost::Message;
use sillage_proto::{Result, v1::Row};

use super::{
    mapping::{Mapping, Mappings},
    target::{Op, Target},
    write,
};

/// Changes that have not been written yet.
#[derive(Default)]
pub struct Batch {
    /// The net changes of each unordered table, by the table's index.
    nets: BTreeMap<usize, NetChanges>,
    /// The changes of the ordered tables, in order.
    writes: Vec<Write>,
    /// The keys in the last of `writes`. `None` if no further row may join that write.
    open: Option<HashSet<Vec<u8>>>,
}

#[derive(Default)]
struct NetChanges {
    /// By encoded key, the index in `list`.
    indexes: HashMap<Vec<u8>, usize>,
    list: Vec<NetChange>,
}

struct NetChange {
    before: Option<Row>,
    after: Option<Row>,
    /// For a table with no key, how many copies of this row were added, less those removed.
    count: i64,
}

/// One call of [`Target::write`].
pub struct Write {
    table: usize,
    op: Op,
    rows: Vec<Row>,
}

impl Batch {
    /// Adds a change whose images are [picked](Mapping::pick).
    pub fn push(&mut self, table: &Mapping, before: Option<Row>, after: Option<Row>) -> Result<()> {
        let (before, after) = match (before, after) {
            (Some(old), Some(new)) if table.layout.key.is_empty() && table.keeps_rows => {
                return self.push_move(table, old, new);
            }
            (old @ Some(_), new @ Some(_)) if table.layout.key.is_empty() => {
                table.rely();
                return self.push(table, old, None).and_then(|()| self.push(table, None, new));
            }
            images => images,
        };
        let Some(row) = after.as_ref().or(before.as_ref()) else { return Ok(()) };
        let (key, count) = (table.key(row).encode_to_vec(), if after.is_some() { 1 } else { -1 });
        if !table.is_ordered {
            let NetChanges { indexes, list } = self.nets.entry(table.index).or_default();
            match indexes.entry(key) {
                Entry::Occupied(seen) if table.layout.key.is_empty() => {
                    list[*seen.get()].count += count
                }
                Entry::Occupied(seen) => list[*seen.get()].after = after,
                Entry::Vacant(new) => {
                    new.insert(list.len());
                    list.push(NetChange { before, after, count });
                }
            }
            return Ok(());
        }
        let (op, row, is_alone) = match (before, after) {
            (Some(before), Some(after)) => {
                let is_alone = table.moves(&before, &after);
                (Op::Update, table.fit(after)?, is_alone)
            }
            (None, Some(row)) => (Op::Insert, table.fit(row)?, false),
            (Some(row), None) => (Op::Delete, table.fit_key(row)?, false),
            (None, None) => return Ok(()),
        };
        self.append(table, op, row, (!is_alone).then_some(key));
        Ok(())
    }

    /// Adds a row's move from the key `old`, after all changes so far.
    pub fn push_move(&mut self, table: &Mapping, old: Row, new: Row) -> Result<()> {
        if !table.is_ordered {
            self.flush_nets(table)?;
        }
        let (old, mut new) = (table.fit_key(old)?, table.fit(new)?);
        if !table.layout.key.is_empty() {
            table.check_movable(&old)?;
        }
        new.values.extend(old.values);
        self.append(table, Op::Move, new, None);
        Ok(())
    }

    /// A row with a `key` can share a write with those before it.
    fn append(&mut self, table: &Mapping, op: Op, row: Row, key: Option<Vec<u8>>) {
        let last = self.writes.last_mut().filter(|last| (last.table, last.op) == (table.index, op));
        match (last, &mut self.open, key) {
            (Some(last), Some(keys), Some(key)) if !keys.contains(&key) => {
                keys.insert(key);
                last.rows.push(row);
            }
            (.., key) => {
                self.writes.push(Write { table: table.index, op, rows: vec![row] });
                self.open = key.map(|key| [key].into());
            }
        }
    }

    /// Turns a table's net changes into writes.
    fn flush_nets(&mut self, table: &Mapping) -> Result<()> {
        let [mut deletes, mut updates, mut inserts] = [const { Vec::new() }; 3];
        for NetChange { before, after, count } in
            self.nets.remove(&table.index).unwrap_or_default().list
        {
            match (before, after) {
                (Some(row), _) | (_, Some(row)) if table.layout.key.is_empty() => {
                    let rows = if count < 0 { &mut deletes } else { &mut inserts };
                    rows.extend(repeat_n(table.fit(row)?, count.unsigned_abs() as usize));
                }
                (Some(before), Some(after)) if !table.moves(&before, &after) => {
                    // Unlike ==, this tells 0.0 from -0.0.
                    if before != after || before.encode_to_vec() != after.encode_to_vec() {
                        updates.push(table.fit(after)?);
                    }
                }
                (before, after) => {
                    if before.is_some() && after.is_some() {
                        table.rely();
                    }
                    deletes.extend(before.map(|row| table.fit_key(row)).transpose()?);
                    inserts.extend(after.map(|row| table.fit(row)).transpose()?);
                }
            }
        }
        let steps = [(Op::Delete, deletes), (Op::Update, updates), (Op::Insert, inserts)];
        self.writes.extend(steps.map(|(op, rows)| Write { table: table.index, op, rows }));
        self.open = None;
        Ok(())
    }

    /// Empties the batch, and returns the writes that it stands for.
    pub fn finish(&mut self, tables: &Mappings) -> Result<Vec<Write>> {
        for index in Vec::from_iter(self.nets.keys().copied()) {
            self.flush_nets(tables.get(index)?)?;
        }
        Ok(take(self).writes)
    }
}

pub async fn write(writes: Vec<Write>, target: &mut dyn Target, tables: &Mappings) -> Result<()> {
    for Write { table, op, rows } in writes {
        write::change(target, tables.get(table)?, op, &rows).await?;
    }
    Ok(())
}
