//! Changes a mirror's columns inside the one commit of a recopy, so that no reader sees the new
//! columns without their values. No snapshot shows the mirror halfway through that commit, so the
//! effect of the change on each row is also computed here, for the comparison.
//!
//! PostgreSQL may have computed a retyped column's values in any way. Such a column is therefore
//! set to NULL, retyped, and then filled by the comparison. It keeps its id, so consumers know it
//! as the same column.

use prost::Message;
use sillage_client::{Client, SnapshotRead};
use sillage_proto::{
    Result,
    v1::{Operation, Row, Value},
};

use super::{
    catalog::CatalogEntry,
    schema::{self, Next},
    stored::{MirrorColumn, TrackedTable},
    writer::Writer,
};

pub struct Migration {
    old: TrackedTable,
    /// The indexes, in an old row, of the columns that are set to NULL.
    emptied: Vec<usize>,
    before_emptying: Vec<Operation>,
    after_emptying: Vec<Operation>,
    /// Where each value of a new row comes from.
    origins: Vec<ValueFrom>,
}

enum ValueFrom {
    Index(usize),
    Fill(Value),
}

impl Migration {
    /// Plans the change of a mirror to the columns of `entry`, and updates `tracked` to match.
    pub fn new(
        tracked: &mut TrackedTable,
        entry: &CatalogEntry,
        excluded: &[String],
    ) -> Result<Migration> {
        let (old, sent) = (tracked.clone(), entry.sent());
        let emptied = schema::emptied(tracked, &sent);
        let before_emptying =
            emptied.iter().filter_map(|&index| schema::allow_null(tracked, index)).collect();
        let after_emptying = schema::evolve(tracked, entry, &sent, excluded, Next::Comparison)?;
        let origin = |new: &MirrorColumn| {
            let fill = || schema::fill(&new.column, entry.attribute(new.attnum)?);
            match old.columns.iter().position(|own| own.attnum == new.attnum) {
                Some(index) if emptied.contains(&index) => ValueFrom::Fill(Value::NULL),
                Some(index) => ValueFrom::Index(index),
                None => ValueFrom::Fill(fill().unwrap_or_default()),
            }
        };
        let origins = tracked.columns.iter().map(origin).collect();
        Ok(Migration { old, emptied, before_emptying, after_emptying, origins })
    }

    pub fn mirror(&self) -> &str {
        &self.old.mirror
    }

    /// Adds the change to the open transaction. `snapshot` has the mirror from before the change.
    pub async fn write(
        &mut self,
        client: &Client,
        snapshot: &str,
        writer: &mut Writer,
    ) -> Result<()> {
        writer.batch.extend(self.before_emptying.drain(..));
        if !self.emptied.is_empty() {
            self.empty(client, snapshot, writer).await?;
        }
        writer.batch.extend(self.after_emptying.drain(..));
        Ok(())
    }

    async fn empty(&self, client: &Client, snapshot: &str, writer: &mut Writer) -> Result<()> {
        let (table, key) = (self.mirror(), self.old.key_indexes());
        let name = |&index: &usize| self.old.columns[index].column.name.clone();
        let names = Vec::from_iter(self.emptied.iter().map(name));
        let nulls = Row { values: vec![Value::NULL; names.len()] };
        let mut pages = client.read_snapshot(SnapshotRead::new(snapshot, table));
        while let Some(page) = pages.try_next().await? {
            let has_value = |row: &Row| self.emptied.iter().any(|&at| !row.values[at].is_null());
            for row in page.rows.into_iter().filter(has_value) {
                writer.batch.weigh(row.encoded_len());
                let own = match key.is_empty() {
                    true => row,
                    false => key.iter().map(|&at| row.values[at].clone()).collect(),
                };
                writer.batch.update(table, names.clone(), own, nulls.clone(), !key.is_empty());
                writer.make_room().await?;
            }
        }
        Ok(())
    }

    /// Turns a row from before the change into the row after it.
    pub fn apply(&self, row: &mut Row) {
        let value = |origin: &ValueFrom| match origin {
            ValueFrom::Index(index) => std::mem::take(&mut row.values[*index]),
            ValueFrom::Fill(value) => value.clone(),
        };
        *row = self.origins.iter().map(value).collect();
    }
}
