//! One transaction of the stream, with the changes of columns that its Relation messages show.

use std::time::Duration;

use sillage_proto::{Result, Timestamp, v1::Origin};

use super::{Follower, rows::Layout, watch::dropped};
use crate::{
    attnum::attnums,
    error::{malformed, needs_recopy, passing},
    replication::{
        Event,
        pgoutput::{Begin, Change, Message, Relation},
    },
    reshape::{Then, reshape},
    stored::{Field, show},
};

const REPORT_ROWS: u64 = 10_000;
const VISIBLE_TRIES: usize = 600;
const VISIBLE_PAUSE: Duration = Duration::from_millis(50);

impl Follower {
    pub(super) async fn transaction(&mut self, begin: Begin) -> Result<()> {
        self.reach(begin.commit.start).await?;
        let end = loop {
            let Event::Message(message) = self.feed.next().await? else { continue };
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
            let (seconds, micros) = (
                begin.commit.time_micros.div_euclid(1_000_000),
                begin.commit.time_micros.rem_euclid(1_000_000),
            );
            let time = Some(Timestamp { seconds, nanos: micros as i32 * 1000 });
            self.source.position = end;
            self.source
                .commit(Some(Origin { position: show(begin.commit.start), time, resync: false }))
                .await?;
        }
        self.reach(end).await
    }

    /// The place of a table whose mirror lacks what the stream now sends. A hidden one has it from
    /// its copy.
    fn followed(&self, oid: u32) -> Option<usize> {
        let is_shown = |&place: &usize| self.source.state.tables[place].hidden_until.is_none();
        self.places.get(&oid).copied().filter(is_shown)
    }

    /// Children go first, for the sake of consumers that have the same foreign keys.
    async fn truncate(&mut self, tables: &[u32]) -> Result<()> {
        for oid in self.source.catalog.children_first(tables).await? {
            if let Some(place) = self.followed(oid) {
                self.source.writer.truncate(&self.source.state.tables[place].mirror).await?;
            }
        }
        Ok(())
    }

    async fn row(&mut self, oid: u32, change: Change<'_>, xid: u32) -> Result<()> {
        let Some(place) = self.followed(oid) else { return Ok(()) };
        if let Some(relation) = self.described.remove(&oid) {
            self.describe(place, &relation, xid).await?;
        }
        let (source, shape) = (&mut self.source.writer, &mut self.source.state.tables[place]);
        let layout = self.layouts.entry(oid).or_insert_with(|| Layout::new(shape));
        self.source.is_dirty |= layout.write(shape, change, &mut source.batch)?;
        self.rows += 1;
        if self.rows >= REPORT_ROWS {
            self.report();
        }
        self.source.writer.make_room().await
    }

    /// Gives a mirror the columns that the next rows have.
    async fn describe(&mut self, place: usize, relation: &Relation, xid: u32) -> Result<()> {
        let fields = &self.source.state.tables[place].fields;
        let old = fields.iter().map(|own| (&own.name, own.type_oid, own.typmod));
        if !old.eq(relation.columns.iter().map(|own| (&own.name, own.type_oid, own.typmod))) {
            self.until_visible(xid).await?;
        }
        let source = &mut self.source;
        let old = source.state.tables[place].clone();
        let entry = source
            .catalog
            .entries(&[old.oid])
            .await?
            .remove(&old.oid)
            .ok_or_else(|| dropped(&old))?;
        let names = Vec::from_iter(relation.columns.iter().map(|column| &*column.name));
        let unsure = || {
            needs_recopy(format!(
                "the columns of {} have changed in a way that leaves open which ones the \
                 stream means",
                old.mirror
            ))
        };
        let (mut sent, mut identity) = (Vec::new(), Vec::new());
        for (attnum, column) in
            attnums(&old, &entry, &names).ok_or_else(unsure)?.into_iter().zip(&relation.columns)
        {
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
        let (excluded, shape) = (source.excluded(&old.mirror), &mut source.state.tables[place]);
        source.writer.batch.extend(reshape(shape, &entry, &sent, &excluded, Then::Stream)?);
        if *shape != old {
            source.is_dirty = true;
            self.layouts.remove(&old.oid);
            // It may be older than this message.
            self.sighting = None;
        }
        Ok(())
    }

    /// A commit is streamed before others can see it, and so before the catalog has its changes.
    /// That lasts as long as it waits for a synchronous standby.
    async fn until_visible(&mut self, xid: u32) -> Result<()> {
        let query = "SELECT EXISTS (SELECT FROM pg_locks WHERE transactionid = $1::text::xid)";
        for _ in 0..VISIBLE_TRIES {
            if !self.source.catalog.value::<bool>(query, &[&xid.to_string()]).await? {
                return Ok(());
            }
            tokio::time::sleep(VISIBLE_PAUSE).await;
        }
        Err(passing(format!(
            "transaction {xid} is logged and still not visible; check the synchronous standbys"
        )))
    }
}
