//! A sync's connection. Its session is strict, and has foreign key checks off.

use std::time::Duration;

use sillage_connector::{Address, retry};
use sillage_proto::Result;
use sillage_sink::{BATCH_BYTES, refused};

use crate::connection::{self, Endpoint, Wire, code};

/// Dates that only MySQL has are taken, as they can only come from a mirror of MySQL.
const SESSION: &str = "foreign_key_checks = 0, group_concat_max_len = 65536, \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ALLOW_INVALID_DATES', \
    innodb_lock_wait_timeout = 100000000, lock_wait_timeout = 31536000";
const LOCK_WAIT_TIMEOUT: u16 = 1205;
/// MariaDB leaves a table that it cannot lock out of `information_schema`, with only one of these warnings.
const TABLE_SKIPPED: [&str; 3] = ["1205", "1213", "1684"];
const LOCK_PAUSE: Duration = Duration::from_millis(500);

pub struct Connection {
    pub wire: Wire,
    /// As `RemoteTables::identity`.
    pub identity: String,
    /// A collation that compares by code point, and does not pad.
    pub collation: &'static str,
    /// The longest statement that the server takes.
    pub packet_bytes: usize,
    /// Whether the server refuses a table with no primary key.
    pub requires_key: bool,
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Connection> {
        let endpoint = Endpoint::new(address)?;
        let mut wire = connection::open(&endpoint, Some(&endpoint.database), SESSION).await?;
        let identity = connection::identity(&mut wire, &endpoint.database).await?;
        let [packet_bytes] = wire.values("SELECT @@max_allowed_packet").await?;
        let packet_bytes = packet_bytes.parse().unwrap_or(BATCH_BYTES).saturating_sub(64);
        let collation = if wire.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        let sql = "SHOW VARIABLES WHERE variable_name IN ('sql_require_primary_key', \
                   'innodb_force_primary_key') AND value = 'ON'";
        let requires_key = !wire.query(sql).await?.is_empty();
        Ok(Connection { wire, identity, collation, packet_bytes, requires_key })
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.wire.run(sql).await.map(drop)
    }

    /// A statement that waits for a table's lock keeps every later reader waiting too. So this gives up after
    /// a second, and tries again.
    pub async fn run_ddl(&mut self, statement: &str) -> Result<()> {
        self.run("SET lock_wait_timeout = 1").await?;
        let done = loop {
            match self.run(statement).await {
                Err(error) if code(&error) == LOCK_WAIT_TIMEOUT => {
                    tokio::time::sleep(LOCK_PAUSE).await
                }
                done => break done,
            }
        };
        done.and(self.run("SET lock_wait_timeout = 31536000").await)
    }

    /// Runs statements, and returns how many rows they found or added. A text over the packet limit is
    /// refused without being sent.
    pub async fn count(&mut self, sql: String) -> Result<u64> {
        if sql.len() > self.packet_bytes {
            return Err(refused(format!(
                "it takes {} bytes, which is more than MySQL's max_allowed_packet",
                sql.len()
            )));
        }
        self.wire.run(&sql).await
    }

    /// As [`Wire::query`].
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let rows = self.wire.query(sql).await?;
        if self.wire.warnings > 0 {
            let warnings = self.wire.rows("SHOW WARNINGS").await?;
            let is_partial = |[_, code, _]: &&[String; 3]| TABLE_SKIPPED.contains(&&code[..]);
            if let Some([.., message]) = warnings.iter().find(is_partial) {
                return Err(retry(format!("MySQL says: {message}")));
            }
        }
        Ok(rows)
    }
}
