//! Writes differences that come in no useful order: those of a comparison, and those of a source's
//! resync. They are spooled, and then written in an order that the target's enforced foreign keys
//! accept:
//!
//! 1. deletes from tables that nothing refers to, which frees unique values;
//! 2. parents first, an [exchange](super::exchange) of unique values, updates and inserts;
//! 3. the updates that had to wait for a parent;
//! 4. children first, the other deletes.
//!
//! A foreign key to its own table, or around a cycle, is inserted as NULL and set in step 3.

use std::path::Path;

use sillage_connector::Difference;
use sillage_proto::{
    Result,
    v1::{Row, Value},
};

use super::{
    exchange::{self, Exchange},
    mapping::{Mapping, Mappings},
    spool::Spool,
    target::{Op, Target},
    write,
};

/// The differences of all tables that are yet to be written.
pub struct Repair {
    /// The indexes of the tables, parents first.
    pub order: Vec<usize>,
    waiting: Vec<Waiting>,
    /// The bytes that exchanges can still take.
    room: usize,
}

/// The differences of one table.
struct Waiting {
    deletes: Spool,
    updates: Spool,
    inserts: Spool,
    exchange: Exchange,
    /// The columns of the foreign keys whose parent does not come earlier in the order.
    forward: Vec<usize>,
}

impl Repair {
    pub fn new(mappings: &Mappings, temp: &Path) -> Repair {
        let waiting = |_| Waiting {
            deletes: Spool::new(temp),
            updates: Spool::new(temp),
            inserts: Spool::new(temp),
            exchange: Exchange::default(),
            forward: Vec::new(),
        };
        let waiting = mappings.all.iter().map(waiting).collect();
        let tables = Vec::from_iter(mappings.usable());
        let mut all = Repair { order: Vec::new(), waiting, room: exchange::ROOM_BYTES };
        let mut left = Vec::from_iter(0..tables.len());
        while !left.is_empty() {
            let unmet = |index: usize, counts_itself: bool| {
                let tables = &tables;
                let rest = left.iter().filter(move |&&other| counts_itself || other != index);
                let references = tables[index].references.iter();
                references
                    .filter(move |own| rest.clone().any(|&at| tables[at].layout.name == own.1))
            };
            let can_be_null = |index: usize| {
                let columns = &tables[index].layout.columns;
                unmet(index, false).all(|own| own.0.iter().any(|&at| !columns[at].not_null))
            };
            let is_ready = |&index: &usize| unmet(index, false).next().is_none();
            let next = left.iter().position(is_ready);
            let next = next.or_else(|| left.iter().position(|&at| can_be_null(at))).unwrap_or(0);
            let index = left[next];
            let forward = unmet(index, true).flat_map(|own| own.0.clone()).collect();
            all.waiting[tables[index].index].forward = forward;
            all.order.push(tables[left.remove(next)].index);
        }
        all
    }

    /// Adds a difference whose rows are in the target's form.
    pub async fn push(&mut self, table: &Mapping, found: Difference) -> Result<()> {
        let Waiting { deletes, updates, inserts, exchange, .. } = &mut self.waiting[table.index];
        let Some(found) = exchange.hold(table, found, &mut self.room) else { return Ok(()) };
        match found {
            Difference::Missing(row) => inserts.push(&row).await,
            Difference::Extra(row) => deletes.push(&table.key(&row)).await,
            Difference::Changed { copy, origin }
                if table.layout.key.is_empty()
                    || (!table.is_ordered && table.moves(&copy, &origin)) =>
            {
                table.rely();
                deletes.push(&table.key(&copy)).await?;
                inserts.push(&origin).await
            }
            Difference::Changed { origin, .. } => updates.push(&origin).await,
        }
    }

    /// Steps 1 and 2 for one table. Tables must come in [`Repair::order`].
    pub async fn write(&mut self, target: &mut dyn Target, table: &Mapping) -> Result<()> {
        let own = &mut self.waiting[table.index];
        let mut exchange = std::mem::take(&mut own.exchange);
        exchange.write(target, table, &mut own.inserts, &mut self.room).await?;
        for (_, row) in &exchange.moved {
            own.updates.push(row).await?;
        }
        for row in &exchange.leaving {
            own.deletes.push(&table.key(row)).await?;
        }
        if !table.is_referenced {
            drain(target, table, Op::Delete, &mut own.deletes).await?;
        }
        if own.forward.is_empty() {
            drain(target, table, Op::Update, &mut own.updates).await?;
        }
        while let Some(rows) = self.waiting[table.index].inserts.next().await? {
            self.insert(target, table, rows).await?;
        }
        Ok(())
    }

    /// Inserts rows at once, after [`Repair::write`] of their table and before that of the next.
    pub async fn insert(
        &mut self,
        target: &mut dyn Target,
        table: &Mapping,
        mut rows: Vec<Row>,
    ) -> Result<()> {
        let Waiting { updates, forward, .. } = &mut self.waiting[table.index];
        let can_wait =
            |at: &&usize| !table.layout.columns[**at].not_null && !table.layout.key.is_empty();
        let later = Vec::from_iter(forward.iter().filter(can_wait).copied());
        for row in &mut rows {
            if later.iter().any(|&at| !row.values[at].is_null()) {
                updates.push(row).await?;
                later.iter().for_each(|&at| row.values[at] = Value::NULL);
            }
        }
        write::repair(target, table, Op::Insert, &rows).await
    }

    /// Writes everything that is still spooled.
    pub async fn finish(mut self, target: &mut dyn Target, tables: &Mappings) -> Result<()> {
        for index in self.order.clone() {
            self.write(target, tables.get(index)?).await?;
        }
        for &index in &self.order {
            drain(target, tables.get(index)?, Op::Update, &mut self.waiting[index].updates).await?;
        }
        for &index in self.order.iter().rev() {
            drain(target, tables.get(index)?, Op::Delete, &mut self.waiting[index].deletes).await?;
        }
        Ok(())
    }
}

async fn drain(target: &mut dyn Target, table: &Mapping, op: Op, spool: &mut Spool) -> Result<()> {
    while let Some(rows) = spool.next().await? {
        write::repair(target, table, op, &rows).await?;
    }
    Ok(())
}
