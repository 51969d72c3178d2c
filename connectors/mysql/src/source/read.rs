//! Reads ranges of a table's keys, or a whole table that has no key. Each read is one plain `SELECT`, which
//! locks no row.
//!
//! The server does not say which transactions a read saw. It saw all that were visible before it began, and
//! none that the log got after it ended. It counts only if the table's definition was the same at both ends.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use prost::Message;
use sillage_connector::{fatal, join, retry};
use sillage_proto::{Error, Result, excerpt, v1::Row};
use sillage_source::{Page, Range, Read, Watermark, busy};
use tokio::time::{Instant, sleep};

use super::{
    progress::{Progress, Sample},
    schema::{
        shape::field,
        table::{Base, Column, PRIMARY, Table},
    },
    server::{self, Server},
    value::{charset::Charset, query},
};
use crate::connection::{Cells, Wire, code, qualified, quote, string};

/// What a page aims at, and where it is cut off.
const PAGE_BYTES: (usize, usize) = (1 << 20, 8 << 20);
/// How many rows the first page asks for, and any.
const PAGE_ROWS: (u64, u64) = (1024, 16_384);
/// With many more keys in one query, the optimizer stops using the index.
const KEYS_IN_A_QUERY: usize = 500;
/// The table is locked, or is no longer as the stream has it.
const ALTERED: [u16; 8] = [1049, 1054, 1146, 1176, 1205, 1213, 1412, 1684];
const VISIBILITY_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// Where a walk goes on. This is a stored format.
#[derive(Clone, PartialEq, Message)]
struct Bookmark {
    /// A hash of what orders the keys. Under another order the walk starts anew.
    #[prost(fixed64, tag = "1")]
    order: u64,
    /// The last key, as literals.
    #[prost(string, repeated, tag = "2")]
    key: Vec<String>,
    /// How many rows fill a page there.
    #[prost(uint64, tag = "3")]
    rows: u64,
}

pub struct Reader {
    server: Arc<Server>,
    progress: Arc<Progress>,
    /// No read begins until the log is visible up to here.
    least: u64,
    idle: Mutex<Option<Wire>>,
}

/// A read that is about to be made.
struct Plan {
    table: Arc<Table>,
    columns: Vec<(Column, Charset)>,
    /// Every transaction before this offset is visible.
    visible: u64,
}

fn or_busy(error: Error) -> Error {
    if ALTERED.contains(&code(&error)) { busy(error.message) } else { error }
}

impl Plan {
    fn select(&self, columns: &[(Column, Charset)], more: &str) -> String {
        let Table { database, name, indexes, .. } = &*self.table;
        let hint = if indexes.iter().any(|own| own.name == PRIMARY) {
            " FORCE INDEX (PRIMARY)"
        } else {
            ""
        };
        let list = join(columns, ", ", |(column, _)| query::selected(column));
        format!("SELECT {list}{more} FROM {}{hint}", qualified(database, name))
    }
}

fn decode(row: &[u8], columns: &[(Column, Charset)]) -> Result<Row> {
    let mut values = Vec::with_capacity(columns.len());
    for (cell, (column, charset)) in Cells::new(row).zip(columns) {
        let value =
            cell.map_or(Some(Default::default()), |bytes| query::decode(bytes, column, charset));
        values.push(value.ok_or_else(|| {
            fatal(format!(
                "its column {} has a value that is no valid one of its type; mend that row",
                excerpt(&column.name)
            ))
        })?);
    }
    Ok(Row { values })
}

/// The condition that a key comes after `last`. The server uses no index for a comparison of rows, nor for
/// the order of an `ENUM`.
fn after(key: &[(&Column, bool)], last: &[String]) -> String {
    let beyond = |at: usize| {
        let ((column, is_descending), name) = (key[at], quote(&key[at].0.name));
        match last[at].parse::<usize>().ok().filter(|_| column.base() == Base::Enum) {
            Some(own) => {
                let later = if is_descending { 0..own } else { own + 1..column.labels.len() + 1 };
                if later.is_empty() {
                    "FALSE".into()
                } else {
                    format!("{name} IN ({})", join(later, ",", |n| n.to_string()))
                }
            }
            None => format!("{name} {} {}", if is_descending { '<' } else { '>' }, last[at]),
        }
    };
    let equal = |at: usize| format!("{} = {} AND ", quote(&key[at].0.name), last[at]);
    join(0..key.len(), " OR ", |at| format!("({}{})", join(0..at, "", equal), beyond(at)))
}

/// What a bookmark has of a key's column: what it sorts by, as the server has that.
fn sorted_by(column: &Column) -> String {
    match column.base() {
        Base::Enum | Base::Set => format!("CAST({} AS UNSIGNED)", quote(&column.name)),
        _ => query::selected(column),
    }
}

fn bookmarked(cell: Option<&[u8]>, column: &Column) -> Option<String> {
    let any = &Charset::Utf8(true);
    match column.base() {
        Base::Enum | Base::Set => {
            Some(str::from_utf8(cell?).ok()?.parse::<u64>().ok()?.to_string())
        }
        Base::Char | Base::Varchar | Base::Text => Some(query::raw_literal(cell?, column)),
        _ => query::literal(&query::decode(cell?, column, any)?, column, any),
    }
}

impl Reader {
    pub fn new(server: Arc<Server>, progress: Arc<Progress>, least: u64) -> Reader {
        Reader { server, progress, least, idle: Mutex::default() }
    }

    async fn plan(&self, wire: &mut Wire, read: &Read) -> Result<Plan> {
        let mut began = None;
        let visible = loop {
            let sample = Sample::take(&self.server, wire).await?;
            self.progress.reach(sample.offset).await;
            let visible = self.progress.visible(sample);
            if visible >= self.least {
                break visible;
            } else if began.get_or_insert_with(Instant::now).elapsed() > VISIBILITY_PATIENCE {
                return Err(retry(
                    "a transaction is still being committed; see whether it waits for a replica",
                ));
            }
            sleep(POLL).await;
        };
        let table = self.table(read.table).filter(|table| table.doubt.is_empty());
        let (table, mut columns) =
            (table.ok_or_else(|| busy("its definition is in doubt"))?, Vec::new());
        for (wanted, _) in &read.columns {
            let column = table.column(wanted.id).filter(|own| field(own).type_id == wanted.type_id);
            let column = column.ok_or_else(|| busy("it has just been altered"))?;
            columns.push((column.clone(), self.server.charset(column.charset()).await?));
        }
        Ok(Plan { table, columns, visible })
    }

    fn table(&self, id: u64) -> Option<Arc<Table>> {
        self.progress.now().1.by_id(id).cloned()
    }

    /// The watermark of a read that has begun.
    async fn close(&self, wire: &mut Wire, plan: &Plan) -> Result<Watermark> {
        let (_, offset) = server::end_of_log(wire).await?;
        self.progress.reach(offset).await;
        if !self.table(plan.table.id).is_some_and(|now| Arc::ptr_eq(&now, &plan.table)) {
            return Err(busy("it has just been altered"));
        }
        Ok(Watermark { offset, next_txid: plan.visible, open: Vec::new(), unsure_until: offset })
    }

    pub async fn read(&self, read: &Read, range: &Range) -> Result<Page> {
        let idle = self.idle.lock().take();
        let mut wire = match idle {
            Some(wire) => wire,
            None => self.server.connect().await?,
        };
        let plan = self.plan(&mut wire, read).await?;
        let key = Vec::from_iter(read.key.iter().map(|&at| plan.columns[at].clone()));
        if BTreeSet::from_iter(key.iter().map(|own| own.0.id))
            != plan.table.key.iter().copied().collect()
        {
            return Err(busy("it has another key"));
        }
        let found = match range {
            Range::After(bookmark) => self.page(&mut wire, &plan, bookmark).await,
            Range::Keys(keys) => {
                self.present(&mut wire, &plan, &key, keys).await.map(|rows| (rows, Bytes::new()))
            }
        };
        let (rows, next) = found.map_err(or_busy)?;
        let watermark = self.close(&mut wire, &plan).await?;
        *self.idle.lock() = Some(wire);
        Ok(Page { watermark, rows, next })
    }

    async fn page(
        &self,
        wire: &mut Wire,
        plan: &Plan,
        bookmark: &[u8],
    ) -> Result<(Vec<Row>, Bytes)> {
        let parts = plan.table.key_parts().iter();
        let key = Vec::from_iter(
            parts.filter_map(|own| Some((plan.table.column(own.column)?, own.is_descending))),
        );
        let rule = |(own, is_descending): &(&Column, bool)| {
            format!("{} {} {} {is_descending}", own.id, own.base, own.collation)
        };
        let order = xxhash_rust::xxh3::xxh3_64(join(&key, ",", rule).as_bytes());
        let from = Bookmark::decode(bookmark)
            .ok()
            .filter(|own| own.order == order && own.key.len() == key.len());
        let limit = from.as_ref().map_or(PAGE_ROWS.0, |own| own.rows).max(1);
        wire.send(&format!(
            "{} WHERE {} ORDER BY {} LIMIT {limit}",
            plan.select(&plan.columns, &join(&key, "", |(own, _)| format!(", {}", sorted_by(own)))),
            from.map_or("TRUE".into(), |from| after(&key, &from.key)),
            join(&key, ", ", |(own, descends)| {
                qualified(&plan.table.name, &own.name) + if *descends { " DESC" } else { "" }
            })
        ))
        .await?;
        let (mut rows, mut bytes, mut last) = (Vec::new(), 0, Bytes::new());
        while let Some(row) = wire.row().await? {
            rows.push(decode(&row, &plan.columns)?);
            (bytes, last) = (bytes + row.len() + 32 * plan.columns.len(), row);
            if bytes >= PAGE_BYTES.1 {
                *wire = self.server.connect().await?;
            }
        }
        if (rows.len() as u64) < limit && bytes < PAGE_BYTES.1 {
            return Ok((rows, Bytes::new()));
        }
        let cells = Cells::new(&last).skip(plan.columns.len()).zip(&key);
        let key = cells.map(|(cell, (column, _))| bookmarked(cell, column)).collect::<Option<_>>();
        let key =
            key.ok_or_else(|| fatal("a key of it cannot be written as a literal; report this"))?;
        let fitting = ((rows.len() * PAGE_BYTES.0 / bytes) as u64).clamp(1, PAGE_ROWS.1);
        Ok((rows, Bookmark { order, key, rows: fitting }.encode_to_vec().into()))
    }

    async fn present(
        &self,
        wire: &mut Wire,
        plan: &Plan,
        key: &[(Column, Charset)],
        keys: &[Row],
    ) -> Result<Vec<Row>> {
        let literals = |row: &Row| {
            let own = row
                .values
                .iter()
                .zip(key)
                .map(|(value, (column, charset))| query::literal(value, column, charset));
            own.collect::<Option<Vec<_>>>()
        };
        let equal = |(literal, (column, _)): (String, &(Column, Charset))| {
            format!("{} = {literal}", quote(&column.name))
        };
        let conditions = keys.iter().filter_map(literals);
        let mut conditions =
            conditions.map(|own| join(own.into_iter().zip(key), " AND ", equal)).peekable();
        let (most, mut rows) =
            (self.server.variable("max_allowed_packet").parse().unwrap_or(0) / 2, Vec::new());
        while let Some(first) = conditions.next() {
            let mut sql = format!("{} WHERE {first}", plan.select(key, ""));
            for _ in 1..KEYS_IN_A_QUERY {
                let Some(next) = conditions.next_if(|own| sql.len() + own.len() < most) else {
                    break;
                };
                sql.extend([" OR ", &next]);
            }
            wire.send(&sql).await?;
            while let Some(row) = wire.row().await? {
                rows.push(decode(&row, key)?);
            }
        }
        Ok(rows)
    }

    pub async fn scan(
        &self,
        read: &Read,
    ) -> Result<(Watermark, BoxStream<'static, Result<Vec<Row>>>)> {
        let (mut wire, mut beside) = (self.server.connect().await?, self.server.connect().await?);
        let plan = self.plan(&mut beside, read).await?;
        wire.send(&plan.select(&plan.columns, "")).await?;
        let next = wire.row().await.map_err(or_busy)?;
        let watermark = self.close(&mut beside, &plan).await?;
        let scan = Scan { wire, beside, plan, next, looked: Instant::now() };
        let pages = stream::try_unfold(scan, async |mut scan| {
            Ok(scan.page().await?.map(|page| (page, scan)))
        });
        Ok((watermark, pages.boxed()))
    }
}

struct Scan {
    wire: Wire,
    beside: Wire,
    plan: Plan,
    next: Option<Bytes>,
    /// When it last looked for a session that waits for its lock.
    looked: Instant,
}

impl Scan {
    /// A change of the table's definition waits for the read, and every write waits behind that. So it gives way.
    async fn page(&mut self) -> Result<Option<Vec<Row>>> {
        if self.looked.elapsed() >= POLL {
            let sql = format!(
                "SELECT 1 FROM information_schema.processlist WHERE state = 'Waiting for table metadata lock' \
                 AND LOCATE({}, info)",
                string(&self.plan.table.name)
            );
            if !self.beside.query(&sql).await?.is_empty() {
                return Err(busy("another session waits for its lock"));
            }
            self.looked = Instant::now();
        }
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(row) = self.next.take_if(|_| bytes < PAGE_BYTES.0) {
            rows.push(decode(&row, &self.plan.columns)?);
            bytes += row.len() + 32 * self.plan.columns.len();
            self.next = self.wire.row().await.map_err(or_busy)?;
        }
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}
