//! Reads tables with `COPY`, so that values come as the text that the stream has.
//!
//! A read locks its table before it takes its snapshot, as a rewrite empties a table even for older
//! snapshots. It names columns by attnum, so no rename can make it read one that is left out. DDL queues
//! behind that lock, and the application's writes behind the DDL. So a range is short, and the read of
//! a whole table gives way as soon as anything waits for it.

use std::{collections::HashMap, pin::Pin, time::Duration};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use sillage_connector::{join, string_literal};
use sillage_proto::{
    Error, Result,
    name::quote,
    v1::{Column, Row, TypeKind, Value, value::Kind},
};
use sillage_source::{Page, Range, Read, Watermark, busy, decode};
use tokio::time::Instant;
use tokio_postgres::CopyOutStream;

use super::{
    catalog::types,
    session::{Session, Site},
};
use crate::{
    connection::{error, get, malformed},
    copy_text,
};

/// The size that a page aims at. A read that passes a few times that is broken off.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 8192;
const FIRST_ROWS: usize = 1024;
const GIVE_WAY_EVERY: Duration = Duration::from_millis(100);

const NAME: &str = "SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || oid::regclass FROM pg_class WHERE oid = $1";

/// For a key's column, also its type without domains and limits, and the schema of its operators.
const COLUMNS: &str = "
SELECT attnum::int4, attname::text, atttypid, atttypmod,
    CASE WHEN attnum = ANY($2::int4[]) THEN (
        WITH RECURSIVE chain(oid) AS (
            SELECT atttypid UNION ALL SELECT typbasetype FROM chain JOIN pg_type USING (oid) WHERE typtype = 'd')
        SELECT format_type(oid, -1) FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd') END,
    CASE WHEN attnum = ANY($2::int4[]) THEN (
        SELECT opcnamespace::regnamespace::text
        FROM pg_index, unnest(indkey::int2[], indclass::oid[]) k(number, class) JOIN pg_opclass o ON o.oid = class
        WHERE indrelid = attrelid AND number = attnum AND indisunique AND opcdefault LIMIT 1) END
FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped";

const BLOCKS: &str = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND $1 = ANY(pg_blocking_pids(pid)))";

/// A table in an open transaction, in SQL.
struct Locked {
    watermark: Watermark,
    table: String,
    columns: Vec<String>,
    key: Vec<KeyColumn>,
}

struct KeyColumn {
    name: String,
    of: String,
    operators: String,
}

impl KeyColumn {
    /// The column, without any domain, which an enum's operators would not take.
    fn plain(&self) -> String {
        format!("{}::{}", self.name, self.of)
    }
}

/// The errors of a table that is locked, or has just been renamed or dropped.
fn or_busy(error: Error) -> Error {
    if matches!(error.sqlstate(), "55P03" | "42P01" | "3F000") { busy(error) } else { error }
}

async fn lock(session: &mut Session, read: &Read) -> Result<Locked> {
    let (oid, altered) = (read.table as u32, || busy("the table has just been altered"));
    let name = async |session: &mut Session| {
        let row = session.rows(NAME, &[&oid]).await?.pop();
        get::<String>(&row.ok_or_else(altered)?, 0)
    };
    let table = name(session).await?;
    let watermark =
        session.begin(&format!("LOCK {table} IN ACCESS SHARE MODE")).await.map_err(or_busy)?;
    if name(session).await? != table {
        return Err(altered());
    }
    let key = Vec::from_iter(read.key.iter().map(|&place| read.columns[place].0.id));
    let rows = session.rows(COLUMNS, &[&oid, &key]).await?;
    let rows =
        rows.iter().map(|row| Ok((get(row, 0)?, row))).collect::<Result<HashMap<i32, _>>>()?;
    let mut locked = Locked { watermark, table, columns: Vec::new(), key: Vec::new() };
    for (field, _) in &read.columns {
        let row = rows.get(&field.id).ok_or_else(altered)?;
        if (get(row, 2)?, get(row, 3)?) != (field.type_id, field.type_modifier) {
            return Err(altered());
        }
        locked.columns.push(format!("t.{}", quote(get(row, 1)?)));
    }
    for (&place, id) in read.key.iter().zip(&key) {
        let (name, of) = (locked.columns[place].clone(), get(rows[id], 4)?);
        let operators = get::<Option<String>>(rows[id], 5)?.unwrap_or("pg_catalog".into());
        locked.key.push(KeyColumn { name, of, operators });
    }
    Ok(locked)
}

impl Locked {
    /// The condition that a key is after `cursor`, in the order of the key's index.
    fn after(&self, cursor: &Row) -> String {
        let value = |(own, value): (&KeyColumn, &Value)| {
            format!("{}::{}", string_literal(&value.to_string()), own.of)
        };
        let values = Vec::from_iter(self.key.iter().zip(&cursor.values).map(value));
        let schema = &self.key[0].operators;
        if self.key.len() > 1 && self.key.iter().all(|own| own.operators == *schema) {
            return format!(
                "({}) OPERATOR({schema}.>) ({})",
                join(&self.key, ", ", KeyColumn::plain),
                values.join(", ")
            );
        }
        self.key.iter().zip(values).rev().fold(String::new(), |rest, (own, value)| {
            let is = |sign| format!("{} OPERATOR({}.{sign}) {value}", own.plain(), own.operators);
            if rest.is_empty() {
                is(">")
            } else {
                format!("{} AND ({} OR {rest})", is(">="), is(">"))
            }
        })
    }

    /// The query for those of `keys` that the table has. With `by_text`, a column that is text here is
    /// compared as text, which uses no index, but works for a value that its type no longer has.
    fn having(&self, keys: &[Row], columns: &[&Column], by_text: bool) -> String {
        let text = |value: &Value| match &value.kind {
            Some(Kind::BytesValue(bytes)) => format!("\\x{}", hex::encode(bytes)),
            _ => value.to_string(),
        };
        let list = |n: usize| {
            format!("ARRAY[{}]", join(keys, ",", |key| string_literal(&text(&key.values[n]))))
        };
        let is_equal = |(n, own): (usize, &KeyColumn)| match columns[n].column_type().kind() {
            TypeKind::Text if by_text => format!("format('%s', {}) COLLATE \"C\" = k{n}", own.name),
            _ => format!("{} OPERATOR({}.=) w.k{n}::{}", own.plain(), own.operators, own.of),
        };
        format!(
            "SELECT {} FROM unnest({}) w({}) JOIN {} t ON {}",
            join(&self.key, ", ", |own| own.name.clone()),
            join(0..self.key.len(), ", ", list),
            join(0..self.key.len(), ", ", |n| format!("k{n}")),
            self.table,
            join(self.key.iter().enumerate(), " AND ", is_equal)
        )
    }
}

/// PostgreSQL sends each row as a message of its own.
type Lines = Pin<Box<CopyOutStream>>;

async fn copy(session: &Session, query: &str) -> Result<Lines> {
    session.sql.copy_out(&format!("COPY ({query}) TO STDOUT")).await.map(Box::pin).map_err(error)
}

fn fields(line: &[u8]) -> impl Iterator<Item = Option<std::borrow::Cow<'_, [u8]>>> {
    copy_text::fields(line.strip_suffix(b"\n").unwrap_or(line))
}

fn row(columns: &[&Column], line: &[u8]) -> Result<Row> {
    let (broken, mut fields) = (|| malformed("a row of a copy that does not read"), fields(line));
    let mut values = Vec::with_capacity(columns.len());
    for column in columns {
        let field = fields.next().ok_or_else(broken)?;
        values.push(field.map_or(Ok(Value::NULL), |field| types::value(column, &field))?);
    }
    if fields.next().is_none() { Ok(Row { values }) } else { Err(broken()) }
}

/// Reads ranges, on a connection that it keeps.
#[derive(Default)]
pub struct Reader {
    session: Option<Session>,
    /// How many rows of each table fill a page.
    limits: HashMap<u64, usize>,
}

impl Reader {
    pub async fn read(&mut self, site: &Site, read: &Read, range: &Range) -> Result<Page> {
        match self.attempt(site, read, range, false).await {
            Err(error) if error.sqlstate().starts_with("22") && matches!(range, Range::Keys(_)) => {
                self.attempt(site, read, range, true).await
            }
            page => page,
        }
    }

    async fn attempt(
        &mut self,
        site: &Site,
        read: &Read,
        range: &Range,
        by_text: bool,
    ) -> Result<Page> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::connect(site, "read").await?,
        };
        let limit = self.limits.entry(read.table).or_insert(FIRST_ROWS);
        let page = Box::pin(page(&mut session, read, range, limit, by_text)).await;
        // Closing the connection is the way to break off a copy.
        if !matches!(page, Ok((_, true))) && session.end().await.is_ok() {
            self.session = Some(session);
        } else if page.is_ok() {
            drop(session);
            let mut next = Session::connect(site, "read").await?;
            next.begin("").await?;
            next.end().await?;
            self.session = Some(next);
        }
        page.map(|(page, _)| page)
    }
}

/// Reads a page, and says whether the copy was left unfinished.
async fn page(
    session: &mut Session,
    read: &Read,
    range: &Range,
    limit: &mut usize,
    by_text: bool,
) -> Result<(Page, bool)> {
    let locked = lock(session, read).await?;
    let mut columns = Vec::from_iter(read.columns.iter().map(|(_, own)| &own.column));
    let query = match range {
        Range::Keys(keys) => {
            columns = read.key.iter().map(|&place| columns[place]).collect();
            locked.having(keys, &columns, by_text)
        }
        Range::After(cursor) => {
            let after =
                if cursor.is_empty() { "true".into() } else { locked.after(&decode(cursor)?) };
            let (list, order) =
                (locked.columns.join(", "), join(&locked.key, ", ", |own| own.name.clone()));
            format!(
                "SELECT {list} FROM {} t WHERE {after} ORDER BY {order} LIMIT {limit}",
                locked.table
            )
        }
    };
    let mut page = Page { watermark: locked.watermark, rows: Vec::new(), next: Bytes::new() };
    let (mut lines, mut last, mut bytes) = (copy(session, &query).await?, Bytes::new(), 0);
    let is_range = matches!(range, Range::After(_));
    let mut is_unfinished = false;
    while !is_unfinished && let Some(line) = lines.try_next().await.map_err(error)? {
        page.rows.push(row(&columns, &line)?);
        (bytes, last) = (bytes + line.len(), line);
        is_unfinished = is_range && bytes > 4 * PAGE_BYTES && page.rows.len() < *limit;
    }
    if is_range && (is_unfinished || page.rows.len() == *limit) {
        let fields = Vec::from_iter(fields(&last));
        let text = |&place: &usize| {
            String::from_utf8_lossy(fields[place].as_deref().unwrap_or_default()).into_owned()
        };
        page.next =
            Row::from_iter(read.key.iter().map(text).map(Value::from)).encode_to_vec().into();
        *limit = (page.rows.len() * PAGE_BYTES / bytes).clamp(1, PAGE_ROWS);
    }
    Ok((page, is_unfinished))
}

/// A read of a whole table.
struct Scan {
    site: Site,
    read: Read,
    /// The connection that reads, and its process.
    reader: (Session, i32),
    /// `None` after the last row.
    lines: Option<Lines>,
    /// Looks for those who wait for the reader, from this time on.
    lookout: (Option<Session>, Instant),
}

pub async fn scan(
    site: &Site,
    read: Read,
) -> Result<(Watermark, BoxStream<'static, Result<Vec<Row>>>)> {
    let mut session = Session::connect(site, "read").await?;
    let pid = session.value("SELECT pg_backend_pid()", &[]).await?;
    let locked = lock(&mut session, &read).await?;
    let lines =
        copy(&session, &format!("SELECT {} FROM {} t", locked.columns.join(", "), locked.table))
            .await?;
    let lookout = (None, Instant::now() + GIVE_WAY_EVERY);
    let scan =
        Scan { site: site.clone(), read, reader: (session, pid), lines: Some(lines), lookout };
    let pages =
        stream::try_unfold(scan, async |mut scan| Ok(scan.next().await?.map(|page| (page, scan))));
    Ok((locked.watermark, pages.boxed()))
}

impl Scan {
    /// Returns `None` only once the server has said that the copy is complete.
    async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        if self.lines.is_some() && Instant::now() >= self.lookout.1 {
            let mut session = match self.lookout.0.take() {
                Some(session) => session,
                None => Session::connect(&self.site, "read").await?,
            };
            if session.value(BLOCKS, &[&self.reader.1]).await? {
                return Err(busy("another session waits for the table"));
            }
            self.lookout = (Some(session), Instant::now() + GIVE_WAY_EVERY);
        }
        let columns = Vec::from_iter(self.read.columns.iter().map(|(_, own)| &own.column));
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(lines) =
            self.lines.as_mut().filter(|_| bytes < PAGE_BYTES && rows.len() < PAGE_ROWS)
        {
            match lines.try_next().await.map_err(error)? {
                Some(line) => {
                    bytes += line.len();
                    rows.push(row(&columns, &line)?);
                }
                None => {
                    self.lines = None;
                    self.reader.0.end().await?;
                }
            }
        }
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}
