//! Reads tables as of an exact WAL LSN. The snapshot is the one that a new slot exports, so it
//! agrees with the stream even about a commit that is logged and not yet visible.

use std::pin::Pin;

use futures_util::TryStreamExt;
use sillage_connector::{join, retry};
use sillage_proto::{
    Result,
    name::quote,
    v1::{Column, Row, Value},
};
use tokio_postgres::CopyOutStream;

use super::{
    catalog::{Catalog, CatalogEntry, Entries},
    error::malformed,
    replication::Walsender,
    run::SourceRun,
    stored::{TrackedTable, WalLsn},
    types,
};
use crate::{connection::error, copy_text};

const PAGE_BYTES: usize = 1 << 20;
const PAGE_ROWS: usize = 4096;
/// Limits lock waits to a minute, unless the server has a shorter limit. The server then ends a
/// wait even if we have disconnected.
const LOCK_TIMEOUT: &str = "
    SELECT set_config('lock_timeout', '60s', false) FROM pg_settings
    WHERE name = 'lock_timeout' AND setting::int8 NOT BETWEEN 1 AND 60000";

/// Which slot to create for a snapshot.
#[derive(Clone, Copy, PartialEq)]
pub enum SlotKind {
    /// The source's own slot, which the stream then starts from.
    Permanent,
    /// A slot that is dropped as soon as the snapshot is imported.
    Temporary,
}

/// An open transaction that sees the database as of `position`, and has the tables locked against
/// rewrites.
pub struct Snapshot {
    pub position: WalLsn,
    /// The definition of every requested table, as of the snapshot.
    pub entries: Entries,
    catalog: Catalog,
}

impl Snapshot {
    pub async fn take(source: &mut SourceRun, slot: SlotKind, oids: &[u32]) -> Result<Snapshot> {
        let mut catalog = Catalog::connect(&source.server, &source.context).await?;
        let mut walsender = Walsender::connect(&source.server).await?;
        let mut name = catalog.own_name.clone();
        if slot == SlotKind::Temporary {
            let [pid] = walsender.run("SELECT pg_backend_pid()").await?;
            name += &format!("_look_{}", pid.parse::<u32>().unwrap_or_default());
        }
        let [] = walsender.run(LOCK_TIMEOUT).await?;
        let created = walsender.create_slot(&name, slot == SlotKind::Temporary).await;
        let (position, exported) = match created {
            Err(error) if error.sqlstate() == "55P03" => return Err(blocked(&catalog).await?),
            created => created?,
        };
        let import = format!("SET TRANSACTION SNAPSHOT '{}'", exported.replace('\'', "''"));
        catalog.execute(LOCK_TIMEOUT).await?;
        let begin = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {import}");
        catalog.execute(&begin).await?;
        drop(walsender);

        // A rewrite or a TRUNCATE empties a table even for older snapshots. The lock keeps those
        // away from now on, and the second read of the catalog finds any that came first.
        let altered = || retry("a table was altered just as it was to be read; try again");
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
        if !oids.iter().all(is_same) {
            return Err(altered());
        }
        Ok(Snapshot { position, entries, catalog })
    }

    pub fn entry(&self, oid: u32) -> Result<&CatalogEntry> {
        self.entries.get(&oid).ok_or_else(|| retry("a table was replaced just now; try again"))
    }

    /// Reads the mirrored columns of a table. `tracked` must be as of this snapshot.
    pub async fn read(&self, tracked: &TrackedTable) -> Result<Pages> {
        let columns: Vec<_> = tracked.columns.iter().map(|own| own.column.clone()).collect();
        let names = join(&columns, ", ", |column| quote(&column.name));
        let copy =
            format!("COPY (SELECT {names} FROM {}) TO STDOUT", self.entry(tracked.oid)?.only());
        let lines = self.catalog.sql.copy_out(&copy).await.map_err(error)?;
        Ok(Pages { lines: Some(Box::pin(lines)), columns })
    }
}

/// The error for a slot whose creation timed out. It names the oldest open transaction.
async fn blocked(catalog: &Catalog) -> Result<sillage_proto::Error> {
    let query = "
        SELECT coalesce((SELECT 'that of process ' || pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL
            ORDER BY age(backend_xid) DESC LIMIT 1), 'perhaps one in pg_prepared_xacts')";
    let oldest: String = catalog.value(query, &[]).await?;
    Ok(retry(format!(
        "PostgreSQL gives no snapshot while an older transaction stays open, now {oldest}; \
         commit or end that"
    )))
}

/// The rows of a table, a page at a time.
pub struct Pages {
    /// PostgreSQL sends each row as a message of its own. `None` after the last row.
    lines: Option<Pin<Box<CopyOutStream>>>,
    columns: Vec<Column>,
}

impl Pages {
    /// Returns `None` only once the server has said that the copy is complete.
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
    let mut fields = copy_text::fields(line.strip_suffix(b"\n").ok_or_else(broken)?);
    let value = |column| match fields.next().ok_or_else(broken)? {
        Some(field) => types::value(column, &field),
        None => Ok(Value::NULL),
    };
    let row = columns.iter().map(value).collect::<Result<Row>>()?;
    if fields.next().is_none() { Ok(row) } else { Err(broken()) }
}
