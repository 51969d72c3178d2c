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
use tokio::task::coop::consume_budget;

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
            let mut writes = net_writes(table.index);
            self.take_nets(table).into_iter().try_for_each(|net| net.add_to(&mut writes, table))?;
            self.writes.extend(writes);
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

    fn take_nets(&mut self, table: &Mapping) -> Vec<NetChange> {
        self.open = None;
        self.nets.remove(&table.index).unwrap_or_default().list
    }

    /// Empties the batch, and returns the writes that it stands for. This yields often, as an earlier batch
    /// is written meanwhile.
    pub async fn finish(&mut self, tables: &Mappings) -> Result<Vec<Write>> {
        for index in Vec::from_iter(self.nets.keys().copied()) {
            let (table, mut writes) = (tables.get(index)?, net_writes(index));
            for change in self.take_nets(table) {
                consume_budget().await;
                change.add_to(&mut writes, table)?;
            }
            self.writes.extend(writes);
        }
        Ok(take(self).writes)
    }
}

/// The writes of a table's net changes, with no rows yet.
fn net_writes(table: usize) -> [Write; 3] {
    [Op::Delete, Op::Update, Op::Insert].map(|op| Write { table, op, rows: Vec::new() })
}

impl NetChange {
    fn add_to(self, writes: &mut [Write; 3], table: &Mapping) -> Result<()> {
        let [deletes, updates, inserts] = writes.each_mut().map(|write| &mut write.rows);
        match (self.before, self.after) {
            (Some(row), _) | (_, Some(row)) if table.layout.key.is_empty() => {
                let rows = if self.count < 0 { deletes } else { inserts };
                rows.extend(repeat_n(table.fit(row)?, self.count.unsigned_abs() as usize));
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
        Ok(())
    }
}

pub async fn write(writes: Vec<Write>, target: &mut dyn Target, tables: &Mappings) -> Result<()> {
    for Write { table, op, rows } in writes {
        write::change(target, tables.get(table)?, op, &rows).await?;
    }
    Ok(())
}
