//! Applies one transaction of the stream, including the column changes that its Relation messages
//! reveal.

use std::time::Duration;

use sillage_connector::retry;
use sillage_proto::{Result, Timestamp, v1::Origin};

use super::{Follower, rows::CellMap};
use crate::source::{
    attnum::attnums,
    error::{malformed, needs_recopy},
    inspect::dropped,
    replication::{
        Event,
        pgoutput::{Begin, Change, Message, Relation},
    },
    schema::{Next, evolve},
    stored::{Commit, Field, show},
};

const REPORT_ROWS: u64 = 10_000;
const VISIBLE_TRIES: usize = 600;
const VISIBLE_PAUSE: Duration = Duration::from_millis(50);

impl Follower {
    pub(super) async fn transaction(&mut self, begin: Begin) -> Result<()> {
        self.reach(begin.commit.start).await?;
        let end = loop {
            let Event::Message(message) = self.stream.next().await? else { continue };
            match message {
                Message::Commit(end) => break end,
                Message::Begin(_) => return Err(malformed("a transaction inside another")),
                Message::Relation(relation) => drop(self.described.insert(relation.oid, relation)),
                Message::Row(table, row) => self.row(table, row.read()?, begin.xid).await?,
                Message::Truncate(tables) => self.truncate(&tables).await?,
                Message::Other => {}
            }
        };
        self.source.last = Some(begin.commit);
        if self.source.writer.has_changes() || self.source.is_dirty {
            let Commit { start, time_micros } = begin.commit;
            let nanos = time_micros.rem_euclid(1_000_000) as i32 * 1000;
            let time = Some(Timestamp { seconds: time_micros.div_euclid(1_000_000), nanos });
            self.source.position = end;
            self.source.commit(Some(Origin { position: show(start), time, resync: false })).await?;
        }
        self.reach(end).await
    }

    /// The index of a table whose changes are to be applied. A hidden mirror already has these
    /// changes from its copy.
    fn followed(&self, oid: u32) -> Option<usize> {
        let is_shown = |&index: &usize| self.source.state.tables[index].hidden_until.is_none();
        self.indexes.get(&oid).copied().filter(is_shown)
    }

    /// Children are truncated first, for the sake of consumers that have the same foreign keys.
    async fn truncate(&mut self, tables: &[u32]) -> Result<()> {
        for oid in self.source.catalog.children_first(tables).await? {
            if let Some(index) = self.followed(oid) {
                self.source.writer.truncate(&self.source.state.tables[index].mirror).await?;
            }
        }
        Ok(())
    }

    async fn row(&mut self, oid: u32, change: Change<'_>, xid: u32) -> Result<()> {
        let Some(index) = self.followed(oid) else { return Ok(()) };
        if let Some(relation) = self.described.remove(&oid) {
            self.describe(index, &relation, xid).await?;
        }
        let (writer, tracked) = (&mut self.source.writer, &mut self.source.state.tables[index]);
        let map = self.cell_maps.entry(oid).or_insert_with(|| CellMap::new(tracked));
        self.source.is_dirty |= map.write(tracked, change, &mut writer.batch)?;
        self.rows += 1;
        if self.rows >= REPORT_ROWS {
            self.report();
        }
        self.source.writer.make_room().await
    }

    /// Changes a mirror's columns to those of a Relation message, which the next rows have.
    async fn describe(&mut self, index: usize, relation: &Relation, xid: u32) -> Result<()> {
        let fields = &self.source.state.tables[index].fields;
        let old = fields.iter().map(|own| (&own.name, own.type_oid, own.typmod));
        if !old.eq(relation.columns.iter().map(|own| (&own.name, own.type_oid, own.typmod))) {
            self.until_visible(xid).await?;
        }
        let source = &mut self.source;
        let old = source.state.tables[index].clone();
        let mut entries = source.catalog.entries(&[old.oid]).await?;
        let entry = entries.remove(&old.oid).ok_or_else(|| dropped(&old))?;
        let names = Vec::from_iter(relation.columns.iter().map(|column| &*column.name));
        let unsure = || {
            needs_recopy(format!(
                "the columns of {} have changed in a way that leaves open which ones the \
                 stream means",
                old.mirror
            ))
        };
        let (mut sent, mut identity) = (Vec::new(), Vec::new());
        let numbers = attnums(&old, &entry, &names).ok_or_else(unsure)?;
        for (attnum, column) in numbers.into_iter().zip(&relation.columns) {
            let mut attribute = entry.attribute(attnum).ok_or_else(unsure)?.clone();
            let (name, type_oid, typmod) = (column.name.clone(), column.type_oid, column.typmod);
            attribute.field = Field { attnum, name, type_oid, typmod };
            attribute.of = source.catalog.type_of(&attribute.field).await?;
            sent.push(attribute);
            identity.extend(column.is_identity.then_some(attnum));
        }
        // Old rows of a partitioned table follow its partitions' identities, which only the catalog
        // has.
        let has_key = !old.key.is_empty() && old.key.iter().all(|attnum| identity.contains(attnum));
        if !(has_key || relation.is_full || entry.is_partitioned) {
            let table = &old.mirror;
            return Err(needs_recopy(format!(
                "the replica identity of {table} no longer names its mirror's rows"
            )));
        }
        let (excluded, tracked) = (source.excluded(&old.mirror), &mut source.state.tables[index]);
        source.writer.batch.extend(evolve(tracked, &entry, &sent, &excluded, Next::Stream)?);
        if *tracked != old {
            source.is_dirty = true;
            self.cell_maps.remove(&old.oid);
            // The last poll may be older than this message.
            self.polled = None;
        }
        Ok(())
    }

    /// Waits until the catalog shows a transaction's changes. A commit is streamed before other
    /// sessions can see it, for as long as it waits for a synchronous standby.
    async fn until_visible(&mut self, xid: u32) -> Result<()> {
        let query = "SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid = $1::text::xid)";
        for _ in 0..VISIBLE_TRIES {
            if !self.source.catalog.value::<bool>(query, &[&xid.to_string()]).await? {
                return Ok(());
            }
            tokio::time::sleep(VISIBLE_PAUSE).await;
        }
        Err(retry(format!(
            "transaction {xid} is logged and still not visible; check the synchronous standbys"
        )))
    }
}
