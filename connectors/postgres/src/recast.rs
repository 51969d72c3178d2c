//! Changes the columns of a mirror inside a recopy's one commit, so that nobody sees them without
//! their values. No snapshot shows the mirror halfway through that commit, so what the change makes
//! of each row is worked out here too.
//!
//! PostgreSQL can have computed a retyped column in any way. It is therefore emptied, retyped and
//! filled by the comparison. It keeps its id, so a consumer knows it for the same column.

use prost::Message;
use sillage_client::{Client, SnapshotRead};
use sillage_proto::{
    Result,
    v1::{Operation, Row, Value},
};

use crate::{
    catalog::Entry,
    reshape::{self, Then},
    stored::{Mirrored, Shape},
    writer::Writer,
};

pub struct Recast {
    old: Shape,
    /// The places in an old row of the columns that are emptied.
    emptied: Vec<usize>,
    before_emptying: Vec<Operation>,
    after_emptying: Vec<Operation>,
    /// Where each value of a new row comes from.
    origins: Vec<Origin>,
}

enum Origin {
    Place(usize),
    Fill(Value),
}

impl Recast {
    /// Brings `shape` to `entry`.
    pub fn new(shape: &mut Shape, entry: &Entry, excluded: &[String]) -> Result<Recast> {
        let (old, sent) = (shape.clone(), entry.sent());
        let emptied = reshape::emptied(shape, &sent);
        let before_emptying =
            emptied.iter().filter_map(|&place| reshape::allow_null(shape, place)).collect();
        let after_emptying = reshape::reshape(shape, entry, &sent, excluded, Then::Comparison)?;
        let origin = |new: &Mirrored| {
            let fill = || reshape::fill(&new.column, entry.attribute(new.attnum)?);
            match old.columns.iter().position(|own| own.attnum == new.attnum) {
                Some(place) if emptied.contains(&place) => Origin::Fill(Value::NULL),
                Some(place) => Origin::Place(place),
                None => Origin::Fill(fill().unwrap_or_default()),
            }
        };
        let origins = shape.columns.iter().map(origin).collect();
        Ok(Recast { old, emptied, before_emptying, after_emptying, origins })
    }

    pub fn mirror(&self) -> &str {
        &self.old.mirror
    }

    /// Adds the change to the open transaction. `snapshot` has the mirror as it was.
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
        let (table, key) = (self.mirror(), self.old.key_places());
        let name = |&place: &usize| self.old.columns[place].column.name.clone();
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

    /// Makes of an old row what the change makes of it.
    pub fn apply(&self, row: &mut Row) {
        let value = |origin: &Origin| match origin {
            Origin::Place(place) => std::mem::take(&mut row.values[*place]),
            Origin::Fill(value) => value.clone(),
        };
        *row = self.origins.iter().map(value).collect();
    }
}
