//! A connection for SQL. `tokio-postgres` cannot take over a session that has begun, so its own
//! login is answered here, and never reaches the server.

use std::{
    io::{self, Cursor},
    pin::Pin,
    task::{Context, Poll},
};

use sillage_proto::{Result, name::TableName};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio_postgres::{Client, Config, NoTls, config::SslMode};

use super::{
    error::{error, get},
    wire::{Outbox, Wire},
};

/// AuthenticationOk, and ReadyForQuery.
const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";

/// A connection, which closes when this is dropped.
pub struct Connection {
    client: Client,
    task: tokio::task::AbortHandle,
}

impl std::ops::Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Makes an SQL connection of a session that is ready for a query.
pub async fn adopt(Wire { inbox, outbox }: Wire) -> Result<Connection> {
    let input = Cursor::new(WELCOME).chain(inbox.into_reader());
    let socket = tokio::io::join(input, AfterStartup { outbox, has_started: false });
    let mut config = Config::new();
    config.user("unsent").ssl_mode(SslMode::Disable);
    let (client, connection) = config.connect_raw(socket, NoTls).await.map_err(error)?;
    Ok(Connection { client, task: tokio::spawn(connection).abort_handle() })
}

impl Connection {
    /// As [`RemoteTables::identity`](sillage_connector::RemoteTables::identity).
    pub async fn identity(&self) -> Result<String> {
        let sql = "SELECT 'postgres:' || system_identifier || ':' || current_database() FROM pg_control_system()";
        self.query_one(sql, &[]).await.and_then(|row| row.try_get(0)).map_err(error)
    }

    /// The ancestors and descendants of `tables`, by partitioning or inheritance, as
    /// "schema.table".
    pub async fn relatives(&self, tables: &[TableName]) -> Result<Vec<String>> {
        let sql = "
            WITH RECURSIVE own(oid) AS (
                SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                JOIN unnest($1::text[], $2::text[]) w(s, t)
                    ON nspname = s::name AND relname = t::name),
            up(oid) AS (TABLE own UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = oid),
            down(oid) AS (
                TABLE own UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = oid)
            SELECT nspname::text, relname::text FROM (TABLE up UNION TABLE down EXCEPT TABLE own) k
            JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace";
        let (schemas, tables): (Vec<_>, Vec<_>) =
            tables.iter().map(|name| (&name.schema, &name.table)).unzip();
        let name = |row| Ok(TableName::new(get::<&str>(row, 0)?, get::<&str>(row, 1)?).to_string());
        let rows = self.query(sql, &[&schemas, &tables]).await.map_err(error)?;
        rows.iter().map(name).collect()
    }
}

/// Drops what is written before the first flush, which is the startup message.
struct AfterStartup {
    outbox: Outbox,
    has_started: bool,
}

impl AsyncWrite for AfterStartup {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.has_started {
            true => Pin::new(&mut self.outbox).poll_write(context, bytes),
            false => Poll::Ready(Ok(bytes.len())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.has_started = true;
        Pin::new(&mut self.outbox).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.outbox).poll_shutdown(context)
    }
}
