//! The task that turns the log's transactions into the stream's items. It alone changes the schema.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use bytes::Bytes;
use prost::Message;
use sillage_connector::retry;
use sillage_proto::Result;
use sillage_source::{Begin, Event, Link, Position, Unlogged, decode};
use tokio::sync::{mpsc, oneshot};

use super::{
    labels::Labels,
    mapped::{Mapped, fits},
    xa::{Prepared, Waiting},
};
use crate::source::{
    binlog::{
        cursor::Cursor,
        event::{self, Query},
        rows::{Kind, Rows, TableMap, table_number},
        transaction::{Log, Step, Transaction, Xa},
    },
    schema::{
        Changes, Name, Schema,
        statement::{self, Session},
        table::{Table, charset_of},
        tokens::Tokens,
    },
    server::Server,
    value::charset::Charset,
};

const BATCH_BYTES: usize = 256 << 10;
const ITEM_BYTES: usize = 256;
/// How many table maps are remembered.
const MAPS: usize = 4096;
const MISMATCH: &str = "its rows in the log do not fit its definition";

/// What a position has beside its offset. This is a stored format.
#[derive(Clone, PartialEq, Message)]
pub struct Detail {
    #[prost(message, required, tag = "1")]
    pub cursor: Cursor,
    #[prost(message, repeated, tag = "2")]
    pub prepared: Vec<Prepared>,
}

pub enum Item {
    /// With its name, if it commits an XA transaction.
    Begin(Begin, Option<String>),
    Rows(Arc<Mapped>, Rows),
    Defined(Arc<Schema>, Arc<[Link]>),
    Event(Event),
    /// The end of a verdict.
    Done(oneshot::Sender<()>),
}

/// Where the catalog differs from the schema.
#[derive(Default)]
pub struct Verdict {
    /// Each with its collation.
    pub databases: Vec<(String, String)>,
    pub findings: Vec<Finding>,
    pub done: Option<oneshot::Sender<()>>,
}

pub struct Finding {
    pub name: Name,
    /// It counts only if the schema still has this.
    pub old: Option<Arc<Table>>,
    pub new: Option<Table>,
    pub meaning: Option<(Unlogged, &'static str)>,
}

/// What becomes of the rows of a table map.
#[derive(Clone)]
enum Use {
    Read(Arc<Mapped>),
    /// They are passed over. If they are this table's, whose definition is in doubt, it has missed them.
    /// With how many columns they have, and the tables that an update and a delete can cascade to.
    Passed(Option<u64>, usize, Arc<[Vec<u64>; 2]>),
}

pub struct Pump {
    server: Arc<Server>,
    log: Log,
    schema: Schema,
    waiting: Waiting,
    labels: Labels,
    /// By their numbers. What a map is used for is worked out anew after a change of the schema.
    maps: HashMap<u64, (event::Event, Option<Use>)>,
    /// The last one that was sent.
    position: Position,
    batch: Vec<Item>,
    bytes: usize,
    batches: mpsc::Sender<Result<Vec<Item>>>,
}

impl Pump {
    pub fn new(
        server: Arc<Server>,
        log: Log,
        schema: Schema,
        prepared: Vec<Prepared>,
        batches: mpsc::Sender<Result<Vec<Item>>>,
    ) -> Pump {
        let (labels, maps, position, batch, bytes) = Default::default();
        let waiting = Waiting::new(prepared);
        let mut pump =
            Pump { server, log, schema, waiting, labels, maps, position, batch, bytes, batches };
        pump.advance();
        pump
    }

    pub fn position(&self) -> Position {
        self.position.clone()
    }

    fn advance(&mut self) -> Position {
        let detail =
            Detail { cursor: self.log.cursor.clone(), prepared: self.waiting.prepared.clone() };
        self.position =
            Position { offset: detail.cursor.offset, detail: detail.encode_to_vec().into() };
        self.position()
    }

    pub async fn run(mut self, mut verdicts: mpsc::Receiver<Verdict>) {
        let Err(error) = self.work(&mut verdicts).await;
        // A survey that waits must not fail first, with a lesser cause.
        let _ = self.flush().await;
        let _ = self.batches.send(Err(error)).await;
        self.batches.closed().await;
    }

    async fn work(&mut self, verdicts: &mut mpsc::Receiver<Verdict>) -> Result<Infallible> {
        self.announce();
        loop {
            if let Ok(verdict) = verdicts.try_recv() {
                self.accept(verdict);
            }
            if !self.log.dump.is_ready() || self.bytes >= BATCH_BYTES {
                self.flush().await?;
            }
            match self.log.next().await? {
                Step::Transaction(transaction) => self.transaction(transaction).await?,
                step => {
                    if matches!(step, Step::Recovered) && !self.server.is_durable() {
                        let cause =
                            "the server has crashed, and its tables may not be as its binlog says";
                        self.send(Event::Unlogged(None, Unlogged::Suspected, cause.into()));
                    }
                    if self.position() != self.advance() {
                        self.send(Event::Passed(self.position()));
                    }
                }
            }
        }
    }

    fn send(&mut self, event: Event) {
        self.bytes += ITEM_BYTES;
        self.batch.push(Item::Event(event));
    }

    async fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        self.batches
            .send(Ok(std::mem::take(&mut self.batch)))
            .await
            .map_err(|_| retry("the stream has ended"))
    }

    fn accept(&mut self, Verdict { databases, findings, done }: Verdict) {
        databases
            .into_iter()
            .for_each(|(name, collation)| self.schema.set_database(&name, collation));
        for Finding { name: (database, name), old, new, meaning } in findings {
            if self.schema.get(&database, &name).map(Arc::as_ptr) != old.as_ref().map(Arc::as_ptr) {
                continue;
            }
            match (new.map(|table| self.schema.put(table)), meaning) {
                (None, _) => drop(self.schema.remove(&database, &name)),
                (id, Some((kind, cause))) => {
                    if kind == Unlogged::Suspected {
                        tracing::warn!(
                            database,
                            table = name,
                            "the catalog differs from the binlog"
                        );
                    }
                    self.schema.unlogged(id, kind, cause)
                }
                (_, None) => {}
            }
        }
        self.announce();
        self.batch.extend(done.map(Item::Done));
    }

    /// Sends what has changed in the schema.
    fn announce(&mut self) {
        let Some(Changes { tables, kept, unlogged, truncated }) = self.schema.take_changes() else {
            return;
        };
        if !kept.is_empty() {
            self.maps.values_mut().for_each(|own| own.1 = None);
            self.batch.push(Item::Defined(self.schema.snapshot(), self.schema.links()));
            self.bytes = BATCH_BYTES;
        }
        let mut defined = Vec::from_iter(
            tables.into_values().flatten().filter(|table| !table.columns.is_empty()),
        );
        // In a swap, the table that takes a mirror's name goes before the one that has left it.
        defined.sort_by_key(|table| table.number);
        defined.into_iter().rev().for_each(|table| self.send(Event::Altered(table.id)));
        unlogged
            .into_iter()
            .for_each(|(table, kind, cause)| self.send(Event::Unlogged(table, kind, cause)));
        truncated.into_iter().for_each(|table| self.send(Event::Truncate(vec![table])));
        // These come last, so that a commit between them has all that they mean.
        kept.into_iter().for_each(|(number, bytes)| self.send(Event::Keep(number, bytes)));
    }

    async fn transaction(&mut self, mut transaction: Box<Transaction>) -> Result<()> {
        let (offset, time, xa) = (transaction.offset, transaction.time, transaction.xa.take());
        let name = Some(std::mem::take(&mut transaction.name)).filter(|name| !name.is_empty());
        let begin = Begin {
            offset,
            txid: offset,
            name: name.unwrap_or_else(|| self.server.show(offset)),
            time,
        };
        let commits = if let Some(Xa::Commit(name)) = &xa { Some(name.clone()) } else { None };
        self.batch.push(Item::Begin(begin, commits));
        match xa {
            None => self.replay(transaction).await?,
            Some(Xa::Prepare(name)) => self.waiting.hold(
                name,
                decode::<Detail>(&self.position.detail)?.cursor,
                transaction,
            ),
            Some(Xa::Rollback(name)) => self.waiting.forget(&name),
            Some(Xa::Commit(name)) => {
                match Box::pin(self.waiting.take(&self.server, &name, offset)).await? {
                    Some(prepared) => self.replay(prepared).await?,
                    None => {
                        let cause = "an XA transaction has committed whose rows are not in the binlog that can be read";
                        self.send(Event::Unlogged(None, Unlogged::Missed, cause.into()))
                    }
                }
            }
        }
        let position = self.advance();
        self.send(Event::Commit(position));
        Ok(())
    }

    async fn replay(&mut self, transaction: Box<Transaction>) -> Result<()> {
        let Transaction { events, undone, .. } = *transaction;
        if self.maps.len() > MAPS {
            self.maps.clear();
        }
        for (index, event) in events.drain()?.enumerate() {
            let (event, later) = (event?, undone.partition_point(|own| own.end <= index));
            let number = table_number(&event).unwrap_or_default();
            if event.kind() == event::TABLE_MAP {
                if self.maps.get(&number).is_none_or(|own| own.0.body() != event.body()) {
                    let own = event::Event::new(Bytes::copy_from_slice(event.bytes()));
                    self.maps.extend(own.map(|own| (number, (own, None))));
                }
            } else if Kind::of(event.kind()).is_none() {
                let query =
                    event.query().ok_or_else(|| self.log.dump.damaged("a statement is cut off"))?;
                Box::pin(self.statement(query)).await?;
            } else if undone.get(later).is_none_or(|own| index < own.start) {
                self.rows(number, &event).await?;
            }
            if self.bytes >= BATCH_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn statement(&mut self, query: Query) -> Result<()> {
        let (server, Query { database, text, sql_mode, has_failed, .. }) = (&*self.server, &query);
        let collation = |id| server.collations.by_id.get(&id).map_or("binary", String::as_str);
        let text = match server.charset(charset_of(collation(query.collations.0))).await? {
            charset @ Charset::Mapped(_) => charset.decode(text).unwrap_or_default(),
            _ => String::from_utf8_lossy(text),
        };
        let (server_collation, collations) = (collation(query.collations.1), &server.collations);
        let session = Session {
            database,
            server_collation,
            collations,
            has_failed: *has_failed,
            is_private: query.is_private,
        };
        statement::apply(&mut self.schema, Tokens::new(&text, server.dialect(*sql_mode)), &session);
        self.announce();
        Ok(())
    }

    async fn rows(&mut self, number: u64, event: &event::Event) -> Result<()> {
        // The server ends some statements with an event that is of no table.
        const NO_TABLE: [u64; 2] = [0xFF_FFFF, 0xFFFF_FFFF_FFFF];
        let mut own = match self.maps.get(&number) {
            Some((_, Some(own))) => own.clone(),
            None if NO_TABLE.contains(&number) => return Ok(()),
            _ => Box::pin(self.map(number)).await?,
        };
        let count = match &own {
            Use::Read(mapped) => mapped.columns.len(),
            Use::Passed(_, count, _) => *count,
        };
        let rows = Rows::read(event, count)
            .ok_or_else(|| self.log.dump.damaged("rows do not fit their map"))?;
        if let Use::Read(mapped) = &own
            && !mapped.unsure.is_empty()
            && let Some(table) =
                Box::pin(self.labels.learn(&self.server, mapped, rows.clone())).await?
        {
            self.schema.put(table);
            self.announce();
            own = Box::pin(self.map(number)).await?;
        }
        match own {
            Use::Read(mapped) => {
                self.bytes += ITEM_BYTES + rows.bytes.len();
                self.batch.push(Item::Rows(mapped, rows));
            }
            Use::Passed(doubted, _, reached) => {
                if doubted.is_some() {
                    let cause = "rows of it were logged while its definition was in doubt";
                    self.send(Event::Unlogged(doubted, Unlogged::Missed, cause.into()));
                }
                let reached = &reached[usize::from(rows.kind == Kind::Delete)];
                for &id in reached.iter().filter(|_| rows.hides_cascades) {
                    let cause =
                        "a foreign key may have cascaded to it from a table that cannot be read";
                    self.send(Event::Unlogged(Some(id), Unlogged::Suspected, cause.into()));
                }
            }
        }
        Ok(())
    }

    /// Works out what to do with the rows of a table map.
    async fn map(&mut self, number: u64) -> Result<Use> {
        let event = self.maps.get(&number).map(|own| own.0.clone());
        let map = event.as_ref().and_then(TableMap::read);
        let map = map.ok_or_else(|| self.log.dump.damaged("rows have no table map"))?;
        let name = (map.database.into(), map.table.into());
        let reached = [false, true].map(|is_delete| self.schema.reached_from(&name, is_delete));
        let passed = |doubted| Use::Passed(doubted, map.count(), Arc::new(reached.clone()));
        let table = self
            .schema
            .get(map.database, map.table)
            .filter(|own| own.unstreamed().is_none())
            .cloned();
        let columns = map
            .columns()
            .filter(|all| table.as_ref().is_some_and(|own| own.doubt.is_empty() && fits(own, all)));
        let own = match (table, columns) {
            (None, _) => passed(None),
            (Some(table), None) => {
                if table.doubt.is_empty() || !table.has_missed {
                    let doubt =
                        if table.doubt.is_empty() { MISMATCH.into() } else { table.doubt.clone() };
                    self.schema.put(Table { doubt, has_missed: true, ..(*table).clone() });
                    self.announce();
                }
                passed(Some(table.id))
            }
            (Some(table), Some(columns)) => {
                let (mut charsets, mut unsure) = (Vec::new(), Vec::new());
                for (at, column) in table.columns.iter().enumerate() {
                    charsets.push(self.server.charset(column.charset()).await?);
                    unsure.extend(column.labels.iter().any(|own| own.is_unsure).then_some(at));
                }
                let is_in_cycle = reached[1].contains(&table.id);
                Use::Read(Arc::new(Mapped { table, columns, charsets, unsure, is_in_cycle }))
            }
        };
        self.maps.entry(number).and_modify(|map| map.1 = Some(own.clone()));
        Ok(own)
    }
}
