//! Tables as of an exact place in the WAL. The view is the one that a new slot exports, so it
//! agrees with the stream even about a commit that is logged and not yet visible.

use std::{collections::HashMap, pin::Pin};

use futures_util::TryStreamExt;
use sillage_connector::postgres::{error, quote};
use sillage_proto::{
    Result,
    v1::{Column, Row, Value},
};
use tokio_postgres::CopyOutStream;

use crate::{
    catalog::{Catalog, Entry},
    error::{malformed, passing},
    replication::Link,
    source::Source,
    stored::{Shape, Wal},
    types,
};

const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 4096;
/// Unless the server has a shorter one. It ends the wait even if we are gone by then.
const LOCK_TIMEOUT: &str = "
    SELECT set_config('lock_timeout', '60s', false) FROM pg_settings
    WHERE name = 'lock_timeout' AND setting::int8 NOT BETWEEN 1 AND 60000";

#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    /// The source's own, which the stream then starts from.
    Lasting,
    /// One that goes as soon as the snapshot is held.
    Temporary,
}

pub struct Snapshot {
    pub position: Wal,
    /// Every table that was asked for.
    pub entries: HashMap<u32, Entry>,
    catalog: Catalog,
}

impl Snapshot {
    pub async fn take(source: &mut Source, slot: Slot, oids: &[u32]) -> Result<Snapshot> {
        let mut catalog = Catalog::connect(&source.server, &source.setting).await?;
        let mut link = Link::connect(&source.server).await?;
        let mut name = catalog.own_name.clone();
        if slot == Slot::Temporary {
            let [pid] = link.run("SELECT pg_backend_pid()").await?;
            name += &format!("_look_{}", pid.parse::<u32>().unwrap_or_default());
        }
        let [] = link.run(LOCK_TIMEOUT).await?;
        let (position, exported) = match link.create_slot(&name, slot == Slot::Temporary).await {
            Err(error) if error.sqlstate() == "55P03" => return Err(blocked(&catalog).await?),
            created => created?,
        };
        let import = format!("SET TRANSACTION SNAPSHOT '{}'", exported.replace('\'', "''"));
        catalog.execute(LOCK_TIMEOUT).await?;
        catalog
            .execute(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {import}"))
            .await?;
        drop(link);

        // A rewrite or a TRUNCATE empties a table even for older snapshots. The lock keeps those
        // away from now on, and the second look finds any that came first.
        let altered = || passing("a table was altered just as it was to be read; try again");
        let entries = catalog.entries_in_transaction(oids).await?;
        for entry in entries.values() {
            let lock =
                catalog.execute(&format!("LOCK {} IN ACCESS SHARE MODE", entry.only())).await;
            lock.map_err(|error| if error.sqlstate() == "42P01" { altered() } else { error })?;
        }
        let now = source.catalog.entries(oids).await?;
        let is_same = |oid| {
            entries.get(oid).zip(now.get(oid)).is_some_and(|(was, is)| {
                was.name == is.name && was.attributes == is.attributes && was.files() == is.files()
            })
        };
        if oids.iter().all(is_same) {
            Ok(Snapshot { position, entries, catalog })
        } else {
            Err(altered())
        }
    }

    pub fn entry(&self, oid: u32) -> Result<&Entry> {
        self.entries.get(&oid).ok_or_else(|| passing("a table was replaced just now; try again"))
    }

    /// Reads the mirrored columns of a table whose shape is as of this snapshot.
    pub async fn read(&self, shape: &Shape) -> Result<Pages> {
        let columns: Vec<_> = shape.columns.iter().map(|own| own.column.clone()).collect();
        let names = Vec::from_iter(columns.iter().map(|column| quote(&column.name))).join(", ");
        let copy =
            format!("COPY (SELECT {names} FROM {}) TO STDOUT", self.entry(shape.oid)?.only());
        let lines = self.catalog.sql.copy_out(&copy).await.map_err(error)?;
        Ok(Pages { lines: Some(Box::pin(lines)), columns })
    }
}

/// Names what a new slot has waited for.
async fn blocked(catalog: &Catalog) -> Result<sillage_proto::Error> {
    let query = "
        SELECT coalesce((SELECT 'that of process ' || pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL
            ORDER BY age(backend_xid) DESC LIMIT 1), 'perhaps one in pg_prepared_xacts')";
    let oldest: String = catalog.value(query, &[]).await?;
    Ok(passing(format!(
        "PostgreSQL gives no snapshot while an older transaction stays open, now {oldest}; \
         commit or end that"
    )))
}

/// The rows of a table.
pub struct Pages {
    /// PostgreSQL sends each row as a message of its own. `None` after the last.
    lines: Option<Pin<Box<CopyOutStream>>>,
    columns: Vec<Column>,
}

impl Pages {
    /// `None` only once the server has said that the copy is whole.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(lines) =
            self.lines.as_mut().filter(|_| bytes < PAGE_BYTES && rows.len() < PAGE_ROWS)
        {
            match lines.try_next().await.map_err(error)? {
                Some(line) => {
                    bytes += line.len();
                    rows.push(row(&self.columns, &line)?);
                }
                None => self.lines = None,
            }
        }
        Ok(Some(rows).filter(|rows| !rows.is_empty()))
    }
}

/// Reads a line of COPY's text format.
fn row(columns: &[Column], line: &[u8]) -> Result<Row> {
    let broken = || malformed("a row of a copy that does not read");
    let mut fields = line.strip_suffix(b"\n").ok_or_else(broken)?.split(|&byte| byte == b'\t');
    let value = |column| match fields.next().ok_or_else(broken)? {
        b"\\N" => Ok(Value::NULL),
        field if field.contains(&b'\\') => types::value(column, &unescape(field)),
        field => types::value(column, field),
    };
    let row = columns.iter().map(value).collect::<Result<Row>>()?;
    if fields.next().is_none() { Ok(row) } else { Err(broken()) }
}

fn unescape(field: &[u8]) -> Vec<u8> {
    let (mut text, mut bytes) = (Vec::with_capacity(field.len()), field.iter().copied());
    while let Some(byte) = bytes.next() {
        text.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            Some(b'b') => 8,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(b'v') => 11,
            Some(b'f') => 12,
            Some(b'r') => b'\r',
            other => other.unwrap_or(byte),
        });
    }
    text
}
