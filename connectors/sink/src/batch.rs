//! Turns changes into few, large writes.
//!
//! A table that is not [ordered](Bound::is_ordered) gets one net change for each key: deletes, then
//! updates, then inserts. An update of a unique value is a delete and an insert there, so values
//! can swap. Ordered tables keep the source's order among themselves, and only neighbours merge.

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map::Entry},
    mem::take,
};

use prost::Message;
use sillage_proto::{Result, v1::Row};
use tokio::task::coop::consume_budget;

use crate::{
    table::Bound,
    target::{Op, Target},
};

#[derive(Default)]
pub struct Batch {
    /// By the place of the table.
    nets: BTreeMap<usize, Nets>,
    runs: Vec<Run>,
    /// The keys of the last run. `None` if no row may join it.
    open: Option<HashSet<Vec<u8>>>,
}

#[derive(Default)]
struct Nets {
    places: HashMap<Vec<u8>, usize>,
    list: Vec<Net>,
}

struct Net {
    before: Option<Row>,
    after: Option<Row>,
    /// With no key, how many more of this row there are.
    count: i64,
}

/// One write to a target.
pub struct Run {
    table: usize,
    op: Op,
    rows: Vec<Row>,
}

impl Batch {
    /// Takes a change whose images are [picked](Bound::pick).
    pub fn push(
        &mut self,
        (place, table): (usize, &Bound),
        before: Option<Row>,
        after: Option<Row>,
    ) -> Result<()> {
        if table.layout.key.is_empty() && before.is_some() && after.is_some() {
            self.push((place, table), before, None)?;
            return self.push((place, table), None, after);
        }
        let Some(row) = after.as_ref().or(before.as_ref()) else { return Ok(()) };
        let (key, count) = (table.key(row).encode_to_vec(), if after.is_some() { 1 } else { -1 });
        if !table.is_ordered {
            let Nets { places, list } = self.nets.entry(place).or_default();
            match places.entry(key) {
                Entry::Occupied(known) if table.layout.key.is_empty() => {
                    list[*known.get()].count += count
                }
                Entry::Occupied(known) => list[*known.get()].after = after,
                Entry::Vacant(new) => {
                    new.insert(list.len());
                    list.push(Net { before, after, count });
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
        let last = self.runs.last_mut().filter(|run| (run.table, run.op) == (place, op));
        match (last, &mut self.open) {
            (Some(run), Some(keys)) if !is_alone && !keys.contains(&key) => {
                keys.insert(key);
                run.rows.push(row);
            }
            _ => {
                self.runs.push(Run { table: place, op, rows: vec![row] });
                self.open = (!is_alone).then(|| [key].into());
            }
        }
        Ok(())
    }

    /// Empties it into the writes that it stands for.
    pub async fn finish(&mut self, tables: &[Bound]) -> Result<Vec<Run>> {
        let (Batch { nets, runs, .. }, mut writes) = (take(self), Vec::new());
        for (place, Nets { list, .. }) in nets {
            let (table, [mut deletes, mut updates, mut inserts]) =
                (&tables[place], [const { Vec::new() }; 3]);
            for Net { before, after, count } in list {
                consume_budget().await;
                match (before, after) {
                    (Some(row), _) | (_, Some(row)) if table.layout.key.is_empty() => {
                        let rows = if count < 0 { &mut deletes } else { &mut inserts };
                        rows.extend(std::iter::repeat_n(
                            table.fit(row)?,
                            count.unsigned_abs() as usize,
                        ));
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
            for (op, rows) in [(Op::Delete, deletes), (Op::Update, updates), (Op::Insert, inserts)]
            {
                writes.push(Run { table: place, op, rows });
            }
        }
        writes.extend(runs);
        Ok(writes)
    }
}

pub async fn write(runs: Vec<Run>, target: &mut dyn Target, tables: &[Bound]) -> Result<()> {
    for Run { table, op, rows } in runs {
        tables[table].write(target, op, &rows).await?;
    }
    Ok(())
}
