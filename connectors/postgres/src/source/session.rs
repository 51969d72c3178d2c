//! A source's SQL connections, and the watermarks of what they read.

use std::{collections::HashMap, time::Duration};

use sillage_connector::{JobContext, retry};
use sillage_proto::{Result, v1::SourceSettings};
use sillage_source::{Selection, Watermark, settings_of};
use tokio_postgres::{
    Row, Statement,
    types::{FromSqlOwned, PgLsn, ToSql},
};

use crate::connection::{Connection, Server, error, get, malformed};

/// How long the server may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(25);
const MOST_FAILURES: u32 = 24;

/// With `row_security` off, a policy fails a read instead of hiding rows. JIT is off because the cost
/// estimates of catalog queries can trigger a compilation far longer than the query. Nothing that we
/// commit needs a standby, and we never queue for a lock for long.
const SETUP: &str = "SET search_path = pg_catalog; SET row_security = off; SET jit = off; \
    SET synchronous_commit = local; SET lock_timeout = '100ms'";

/// A source's server and settings.
#[derive(Clone)]
pub struct Site {
    /// Pinned to the primary.
    pub server: Server,
    /// The name of the slot, which starts those of our publications. It needs no quotes.
    pub name: String,
    pub settings: SourceSettings,
    pub selection: Selection,
    pub patience: Duration,
}

pub fn own_name(context: &JobContext) -> String {
    format!("sillage_{}", context.uid.to_lowercase())
}

impl Site {
    pub async fn find(context: &JobContext) -> Result<Site> {
        let settings = settings_of(&context.job)?.clone();
        let (server, selection) = (Server::new(&context.address)?, Selection::new(&settings));
        let (server, name) = (server.primary().await?, own_name(context));
        Ok(Site { server, name, settings, selection, patience: PATIENCE })
    }

    /// A server can be silent for long while it decodes, so each run that gets nowhere waits longer.
    pub fn after(self, failures: u32) -> Site {
        Site { patience: PATIENCE * (1 + failures.min(MOST_FAILURES)), ..self }
    }
}

type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Session {
    pub sql: Connection,
    /// As `server_version_num`.
    pub version: i32,
    patience: Duration,
    statements: HashMap<&'static str, Statement>,
    /// The last snapshot, as text, and the offset of its watermark.
    last: (String, u64),
    /// Whether that offset was past the WAL that has been flushed.
    is_unflushed: bool,
}

async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let silent = |_| retry("PostgreSQL does not answer; check that it runs, and the way to it");
    tokio::time::timeout(patience, call).await.map_err(silent)?.map_err(error)
}

/// The id, with its epoch, of a transaction that is close to `near`.
pub fn widen(xid: u32, near: u64) -> u64 {
    near.wrapping_add_signed(i64::from(xid.wrapping_sub(near as u32) as i32))
}

impl Session {
    /// `role` follows our name in `application_name`.
    pub async fn connect(site: &Site, role: &str) -> Result<Session> {
        let (sql, (statements, last, is_unflushed)) =
            (site.server.connect_as(role).await?, Default::default());
        let mut session =
            Session { sql, version: 0, patience: site.patience, statements, last, is_unflushed };
        session.execute(SETUP).await?;
        session.version =
            session.value("SELECT current_setting('server_version_num')::int4", &[]).await?;
        Ok(session)
    }

    pub async fn execute(&self, statements: &str) -> Result<()> {
        within(self.patience, self.sql.batch_execute(statements)).await
    }

    /// Runs a query, which is prepared once.
    pub async fn rows(&mut self, query: &'static str, values: Params<'_>) -> Result<Vec<Row>> {
        if !self.statements.contains_key(query) {
            let statement = within(self.patience, self.sql.prepare(query)).await?;
            self.statements.insert(query, statement);
        }
        within(self.patience, self.sql.query(&self.statements[query], values)).await
    }

    pub async fn row(&mut self, query: &'static str, values: Params<'_>) -> Result<Row> {
        self.rows(query, values).await?.pop().ok_or_else(|| malformed("no row"))
    }

    pub async fn value<T: FromSqlOwned>(
        &mut self,
        query: &'static str,
        values: Params<'_>,
    ) -> Result<T> {
        get(&self.row(query, values).await?, 0)
    }

    /// Runs `first`, which must take no snapshot, in a new transaction, and returns the watermark of
    /// all that the transaction reads.
    pub async fn begin(&mut self, first: &str) -> Result<Watermark> {
        self.execute(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {first}")).await?;
        let query = "SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn()";
        let row = self.row(query, &[]).await?;
        // A commit can be visible before it is flushed, so only the end of all WAL is a bound. While
        // no transaction ends, the last bound holds.
        if self.last.0 != get::<&str>(&row, 0)? {
            self.last = (get(&row, 0)?, get::<PgLsn>(&row, 1)?.into());
        }
        self.is_unflushed = self.last.1 > get::<PgLsn>(&row, 2)?.into();
        let mut parts = self.last.0.split([':', ',']).skip(1).filter(|part| !part.is_empty());
        let read = || {
            let next_txid = parts.next()?.parse().ok()?;
            let open = parts.map(|txid| txid.parse().ok()).collect::<Option<_>>()?;
            Some(Watermark { offset: self.last.1, next_txid, open, unsure_until: 0 })
        };
        read().ok_or_else(|| malformed("a snapshot that does not read"))
    }

    /// The snapshot of the last transaction, as text.
    pub fn snapshot(&self) -> &str {
        &self.last.0
    }

    /// Ends the transaction, and makes sure that the stream will reach its watermark.
    ///
    /// The stream has only flushed WAL, and an idle server can leave the rest for many seconds. It
    /// flushes soon after any commit, even that of a transaction which has only taken an id.
    pub async fn end(&mut self) -> Result<()> {
        let nudge = if self.is_unflushed { "; SELECT pg_current_xact_id()" } else { "" };
        self.execute(&format!("ROLLBACK{nudge}")).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_id_gets_the_epoch_of_its_neighbour_across_a_wraparound() {
        assert_eq!(super::widen(5, (7 << 32) - 9), (7 << 32) + 5);
        assert_eq!(super::widen(u32::MAX - 8, (7 << 32) + 5), (7 << 32) - 9);
        assert_eq!(super::widen(700, 800), 700);
    }
}
