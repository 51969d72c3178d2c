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

use crate::{
    mapping::Mapping,
    target::{Op, Target},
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
        if table.layout.key.is_empty() && before.is_some() && after.is_some() {
            self.push(table, before, None)?;
            return self.push(table, None, after);
        }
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
        let last = self.writes.last_mut().filter(|last| (last.table, last.op) == (table.index, op));
        match (last, &mut self.open) {
            (Some(last), Some(keys)) if !is_alone && !keys.contains(&key) => {
                keys.insert(key);
                last.rows.push(row);
            }
            _ => {
                self.writes.push(Write { table: table.index, op, rows: vec![row] });
                self.open = (!is_alone).then(|| [key].into());
            }
        }
        Ok(())
    }

    /// Empties the batch, and returns the writes that it stands for.
    pub async fn finish(&mut self, tables: &[Mapping]) -> Result<Vec<Write>> {
        let (Batch { nets, writes, .. }, mut all) = (take(self), Vec::new());
        for (index, NetChanges { list, .. }) in nets {
            let table = &tables[index];
            let [mut deletes, mut updates, mut inserts] = [const { Vec::new() }; 3];
            for NetChange { before, after, count } in list {
                consume_budget().await;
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
                        deletes.extend(before.map(|row| table.fit_key(row)).transpose()?);
                        inserts.extend(after.map(|row| table.fit(row)).transpose()?);
                    }
                }
            }
            let steps = [(Op::Delete, deletes), (Op::Update, updates), (Op::Insert, inserts)];
            all.extend(steps.map(|(op, rows)| Write { table: index, op, rows }));
        }
        all.extend(writes);
        Ok(all)
    }
}

pub async fn write(writes: Vec<Write>, target: &mut dyn Target, tables: &[Mapping]) -> Result<()> {
    for Write { table, op, rows } in writes {
        tables[table].write(target, op, &rows).await?;
    }
    Ok(())
}
