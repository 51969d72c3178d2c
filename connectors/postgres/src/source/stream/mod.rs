//! The slot's stream, as the engine's events.
//!
//! `wal` carries the messages, and `pgoutput` decodes them. A Relation message comes before a table's
//! first row, and again whenever its definition may have changed. It has only names and types, so
//! `layout` asks the catalog which columns those are.

mod attnum;
mod layout;
mod pgoutput;
mod wal;

use std::collections::{HashMap, VecDeque};

use async_trait::async_trait;
use prost::Message as _;
use sillage_proto::{EncodedRow, Result, Timestamp, v1::Value};
use sillage_source::{
    Begin, Change, Event, Field, Image, Layout, Position, Record, Stream, decode, lost,
};

use self::{
    layout::Layouts,
    pgoutput::{Cell, Message, Relation},
    wal::{Frame, WalStream},
};
use super::{
    catalog::{columns, types},
    publication::{self, Publications},
    session::{Session, Site, widen},
    stored::{Commit, show},
    walsender::Walsender,
};
use crate::connection::{get, malformed};

/// The prefix of the logical messages that name a transaction's author.
const AUTHOR_PREFIX: &str = "sillage";

const REFERENCES: &str = "
SELECT child, parent FROM pg_constraint,
    LATERAL (SELECT conrelid UNION SELECT pg_partition_ancestors(conrelid)) c(child),
    LATERAL (SELECT confrelid UNION SELECT pg_partition_ancestors(confrelid)) p(parent)
WHERE contype = 'f' AND child <> parent AND child = ANY($1) AND parent = ANY($1)";

pub struct PgStream {
    wal: WalStream,
    layouts: Layouts,
    /// The LSN from which the slot sends.
    start: u64,
    relations: HashMap<u32, Relation>,
    /// The tables that have been described since the last row. Those beside the row's own are the
    /// partitions that it came from.
    described: Vec<u32>,
    /// For each table, such partitions since its last layout.
    parts: HashMap<u32, Vec<u32>>,
    queued: VecDeque<Event>,
    /// The last transaction, and its commit.
    txid: u64,
    commit: Commit,
}

/// The user and the context in a message: a JSON object of those, or else text that is the context.
fn author(content: &[u8]) -> Event {
    let object = serde_json::from_slice::<serde_json::Value>(content).unwrap_or_default();
    let text = |name| match &object[name] {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let (user, context) = match (text("user"), text("context")) {
        (None, None) => (String::new(), String::from_utf8_lossy(content).into()),
        (user, context) => (user.unwrap_or_default(), context.unwrap_or_default()),
    };
    Event::Author(user.replace(char::is_control, " "), context.replace('\0', " "))
}

impl PgStream {
    pub async fn start(
        site: &Site,
        mut session: Session,
        mut walsender: Walsender,
        publications: &Publications,
        start: u64,
    ) -> Result<PgStream> {
        // The server would end the stream of every table at one value that is not UTF-8.
        if session.value("SELECT current_setting('server_encoding') = 'SQL_ASCII'", &[]).await? {
            let [] = walsender.run("SET client_encoding = SQL_ASCII").await?;
        }
        let txid = session
            .value::<i64>("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8", &[])
            .await?;
        let names = publication::names(site);
        let names = &names[..1 + usize::from(publications.inserts.is_some())];
        Ok(PgStream {
            wal: WalStream::start(walsender, site, names, start).await?,
            layouts: Layouts::new(session, publications),
            start,
            relations: HashMap::new(),
            described: Vec::new(),
            parts: HashMap::new(),
            queued: VecDeque::new(),
            txid: txid.unsigned_abs(),
            commit: Commit::default(),
        })
    }

    /// Reads up to `position`, and returns the ids and the offsets of the transactions before it.
    ///
    /// The slot is behind after a crash on either side, and also after the server's files were restored
    /// from a copy. The last transaction that it sends again must be the one that was stored as the
    /// last. Otherwise the WAL belongs to another history of the server.
    pub async fn replay(&mut self, position: &Position) -> Result<Vec<(u64, u64)>> {
        let (mut replayed, mut last, mut is_open) = (Vec::new(), None, false);
        while self.start < position.offset {
            match self.next()? {
                None => self.wal.fill().await?,
                Some(Event::Reached(offset)) if offset >= position.offset && !is_open => break,
                Some(Event::Begin(begin)) if begin.offset >= position.offset => {
                    self.queued.push_front(Event::Begin(begin));
                    break;
                }
                Some(Event::Begin(begin)) => {
                    replayed.push((begin.txid, begin.offset));
                    // A later stream can have more publications, and so more transactions.
                    last = last.filter(|last| *last == self.stored(position)).or(Some(self.commit));
                    is_open = true;
                }
                Some(Event::Commit(_)) => is_open = false,
                Some(_) => {}
            }
        }
        let stored = self.stored(position);
        if stored.start >= self.start && last != Some(stored) {
            return Err(lost(format!(
                "PostgreSQL's WAL before {} has other commits than were mirrored, as after a restore",
                show(position.offset)
            )));
        }
        Ok(replayed)
    }

    fn stored(&self, position: &Position) -> Commit {
        decode(&position.detail).unwrap_or_default()
    }

    fn event(&mut self, message: Message) -> Option<Event> {
        Some(match message {
            Message::Begin(begin) => {
                let micros = begin.commit.time_micros;
                let time = Timestamp {
                    seconds: micros.div_euclid(1_000_000),
                    nanos: micros.rem_euclid(1_000_000) as i32 * 1000,
                };
                (self.txid, self.commit) = (widen(begin.xid, self.txid), begin.commit);
                let (offset, txid) = (begin.commit.start, self.txid);
                Event::Begin(Begin { offset, txid, name: txid.to_string(), time })
            }
            Message::Commit(offset) => {
                Event::Commit(Position { offset, detail: self.commit.encode_to_vec().into() })
            }
            Message::Relation(relation) => {
                let oid = relation.oid;
                self.described.push(oid);
                self.relations.insert(oid, relation);
                Event::Redefined(oid.into())
            }
            Message::Row(table, row) => {
                if !self.described.is_empty() {
                    let parts = self.described.drain(..).filter(|oid| *oid != table);
                    self.parts.entry(table).or_default().extend(parts);
                }
                Event::Row(table.into(), row)
            }
            Message::Truncate(tables) => {
                self.described.clear();
                Event::Truncate(tables.into_iter().map(u64::from).collect())
            }
            Message::Logical(prefix, content) if prefix == AUTHOR_PREFIX => author(&content),
            Message::Logical(..) | Message::Other => return None,
        })
    }
}

/// Reads the cells of the columns at `places`. A cell that has not changed is looked for in `old`.
fn image(
    record: &Record,
    map: &[Option<usize>],
    places: impl Iterator<Item = usize>,
    cells: &[Cell],
    old: &[Cell],
) -> Result<Image> {
    let (mut row, mut unknown) = (EncodedRow::default(), Vec::new());
    for (count, place) in places.enumerate() {
        let cell = map[place].and_then(|at| match cells.get(at)? {
            Cell::Unchanged => old.get(at).filter(|old| matches!(old, Cell::Text(_))),
            cell => Some(cell),
        });
        match cell {
            Some(Cell::Text(text)) => types::push(&mut row, &record.columns[place].column, text)?,
            Some(Cell::Null) => row.push(&Value::NULL),
            _ => {
                unknown.push(count);
                row.push(&Value::NULL);
            }
        }
    }
    Ok(Image { row, unknown })
}

#[async_trait]
impl Stream for PgStream {
    fn next(&mut self) -> Result<Option<Event>> {
        if let Some(event) = self.queued.pop_front() {
            return Ok(Some(event));
        }
        while let Some(frame) = self.wal.next()? {
            match frame {
                Frame::Keepalive(lsn) => return Ok(Some(Event::Reached(lsn))),
                Frame::Message(message) => {
                    if let Some(event) = self.event(message) {
                        return Ok(Some(event));
                    }
                }
            }
        }
        Ok(None)
    }

    async fn fill(&mut self) -> Result<()> {
        self.wal.fill().await
    }

    async fn layout(&mut self, table: u64, txid: u64, known: Option<&Record>) -> Result<Layout> {
        let oid = table as u32;
        let relation = self
            .relations
            .get(&oid)
            .ok_or_else(|| malformed("a row of a table that it has not described"))?;
        self.layouts.of(relation, self.parts.remove(&oid).unwrap_or_default(), txid, known).await
    }

    async fn fields(&mut self, table: u64) -> Result<Vec<Field>> {
        let all = columns::attributes(&mut self.layouts.session, &[table as u32]).await?;
        Ok(all.into_values().flatten().filter(|own| !own.is_dropped).map(|own| own.field).collect())
    }

    /// Only the key of an old row is used, as its other values can be NULLs that stand for "not
    /// logged". The mirror itself supplies the before image, and any unchanged value that was not sent.
    fn decode(&self, row: &[u8], record: &Record, map: &[Option<usize>]) -> Result<Change> {
        let whole = |cells: &[Cell], old: &[Cell]| image(record, map, 0..map.len(), cells, old);
        let key = |cells: &[Cell]| match record.key.is_empty() {
            true => whole(cells, &[]),
            false => image(record, map, record.key_places(), cells, &[]),
        };
        Ok(match pgoutput::change(row)? {
            pgoutput::Change::Insert(new) => Change::Insert(whole(&new, &[])?),
            pgoutput::Change::Update { old: None, new } => {
                Change::Update(key(&new)?, whole(&new, &[])?)
            }
            pgoutput::Change::Update { old: Some(old), new } => {
                Change::Update(key(&old)?, whole(&new, &old)?)
            }
            pgoutput::Change::Delete(old) => Change::Delete(key(&old)?),
        })
    }

    async fn children_first(&mut self, tables: Vec<u64>) -> Result<Vec<u64>> {
        let (mut left, mut order, mut links) =
            (Vec::from_iter(tables.iter().map(|&id| id as u32)), Vec::new(), Vec::new());
        if left.len() > 1 {
            for row in self.layouts.session.rows(REFERENCES, &[&left]).await? {
                links.push((get::<u32>(&row, 0)?, get::<u32>(&row, 1)?));
            }
        }
        while !left.is_empty() {
            let is_free = |table: &u32| links.iter().all(|(_, parent)| parent != table);
            let next = left.remove(left.iter().position(is_free).unwrap_or(0));
            links.retain(|(child, _)| *child != next);
            order.push(next.into());
        }
        Ok(order)
    }

    fn confirm(&self, offset: u64) {
        self.wal.confirm(offset);
    }
}
