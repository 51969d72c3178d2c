//! A connection to MySQL or MariaDB: the URL's options, the session's settings, quoting, and which
//! errors are retryable. The session is strict, is in UTC, and has foreign key checks off.

use std::{path::PathBuf, time::Duration};

use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts, prelude::Queryable};
use sillage_connector::{Address, fatal, retry};
use sillage_proto::{Error, Result, excerpt};
use sillage_sink::{BATCH_BYTES, collided, refused};

const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', foreign_key_checks = 0, \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
    sql_safe_updates = 0, net_write_timeout = 3600, net_read_timeout = 3600, \
    group_concat_max_len = 65536, wait_timeout = 31536000, innodb_lock_wait_timeout = 100000000, \
    lock_wait_timeout = 31536000, sql_select_limit = 18446744073709551615, sql_quote_show_create = 1";
/// The time limits that only MySQL has, and those that only MariaDB has.
const MYSQL_LIMITS: &str = "SET max_execution_time = 0";
const MARIADB_LIMITS: &str = "SET max_statement_time = 0, idle_transaction_timeout = 0, \
    idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0";
const UNKNOWN_DATABASE: u16 = 1049;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
/// MariaDB leaves a table that it cannot lock out of `information_schema`, with only one of these warnings.
const TABLE_SKIPPED: [&str; 3] = ["1205", "1213", "1684"];
const LOCK_PAUSE: Duration = Duration::from_millis(500);

pub struct Connection {
    pub raw: Conn,
    /// As `RemoteTables::identity`.
    pub identity: String,
    /// A collation that compares by code point, and does not pad.
    pub collation: &'static str,
    /// The longest statement that the server takes.
    pub packet_bytes: usize,
    /// Whether the server refuses a table with no primary key.
    pub requires_key: bool,
}

/// Sorts a failure into retryable, refused because of a row, or fatal.
pub fn error(error: mysql_async::Error) -> Error {
    let mysql_async::Error::Server(said) = error else {
        return retry(format!(
            "MySQL cannot be reached ({error}); check that it runs, and the URL"
        ));
    };
    let message = format!("MySQL says: {}", said.message);
    // The server is full, busy, read-only or going down, or the transaction lost a conflict.
    let passes = [1021, 1040, 1053, 1114, 1203, 1205, 1213, 1290, 1317, 1412, 1836, 1927, 4031];
    let error = match said.state.get(..2) {
        _ if passes.contains(&said.code) => retry(message),
        Some("08" | "40" | "70") => retry(message),
        _ if [1062, 1586].contains(&said.code) => collided(message),
        Some("01" | "22" | "23" | "45") => refused(message),
        _ if [1364, 1366, 3819].contains(&said.code) => refused(message),
        _ => fatal(message),
    };
    error.with("code", said.code)
}

/// MySQL's number of an error, or 0.
pub fn code(error: &Error) -> u16 {
    error.fact("code").unwrap_or_default()
}

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A string literal. With the session's character set and SQL mode, only two characters need
/// escaping.
pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The options, and whether plain text will do for a server that has no TLS.
fn options(address: &Address) -> Result<(OptsBuilder, bool)> {
    let (host, database) = address.host_and_database("mysql://user@host:3306/name")?;
    let (mut mode, mut root) = (None, None);
    for (name, value) in address.url().query_pairs() {
        match (&*name, &*value) {
            ("sslmode", "disable" | "prefer" | "require" | "verify-ca" | "verify-full") => {
                mode = Some(value)
            }
            ("sslrootcert", path) => root = Some(PathBuf::from(path)),
            _ => {
                return Err(Error::invalid(format!(
                    "the URL's option {} is not known; it takes sslrootcert, and sslmode as \
                     disable, prefer, require, verify-ca or verify-full",
                    excerpt(&format!("{name}={value}"))
                )));
            }
        }
    }
    let mode = mode.as_deref().unwrap_or(if root.is_some() { "verify-full" } else { "prefer" });
    let tls = SslOpts::default()
        .with_danger_accept_invalid_certs(matches!(mode, "prefer" | "require") && root.is_none())
        .with_danger_skip_domain_validation(mode != "verify-full")
        .with_disable_built_in_roots(root.is_some())
        .with_root_certs(root.into_iter().map(Into::into).collect());
    let options = OptsBuilder::default()
        .client_found_rows(true)
        .ip_or_hostname(host.trim_matches(['[', ']']))
        .tcp_port(address.url().port().unwrap_or(3306))
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(15)))
        .user(address.user().or(Some("root".into())))
        .pass(address.password())
        .db_name(Some(database))
        .ssl_opts((mode != "disable").then_some(tls));
    Ok((options, mode == "prefer"))
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Connection> {
        let silent = |_| retry("MySQL does not answer; check that it runs, and the URL");
        let (options, may_be_plain) = options(address)?;
        let connecting = tokio::time::timeout(Duration::from_secs(20), async {
            match Conn::new(options.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if may_be_plain =>
                {
                    Conn::new(options.ssl_opts(None)).await
                }
                connected => connected,
            }
        });
        let mut raw = connecting.await.map_err(silent)?.map_err(|cause| match cause {
            mysql_async::Error::Server(said) if said.code == UNKNOWN_DATABASE => {
                let database = quote(address.path().trim_start_matches('/'));
                retry(format!("MySQL says: {}; CREATE DATABASE {database};", said.message))
            }
            other => error(other),
        })?;
        raw.query_drop(SESSION).await.map_err(error)?;
        let sql = "SELECT VERSION(), @@max_allowed_packet, \
                   CONCAT_WS(':', 'mysql', @@hostname, @@port, DATABASE())";
        let found = texts(&mut raw, sql).await?.concat();
        let Ok([version, packet_bytes, identity]) = <[String; 3]>::try_from(found) else {
            return Err(fatal("the server does not answer as MySQL does; check the URL"));
        };
        let is_maria = version.contains("MariaDB");
        let collation = if is_maria { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        let packet_bytes = packet_bytes.parse().unwrap_or(BATCH_BYTES).saturating_sub(64);
        raw.query_drop(if is_maria { MARIADB_LIMITS } else { MYSQL_LIMITS })
            .await
            .map_err(error)?;
        let sql = "SHOW VARIABLES WHERE variable_name IN ('sql_require_primary_key', \
                   'innodb_force_primary_key') AND value = 'ON'";
        let requires_key = !texts(&mut raw, sql).await?.is_empty();
        Ok(Connection { raw, identity, collation, packet_bytes, requires_key })
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.raw.query_drop(sql).await.map_err(error)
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
    pub async fn count(&mut self, mut sql: String) -> Result<u64> {
        if sql.len() > self.packet_bytes {
            return Err(refused(format!(
                "it takes {} bytes, which is more than MySQL's max_allowed_packet",
                sql.len()
            )));
        }
        // The driver does not tell the last of several results from their end.
        sql += ";DO 0";
        let (mut results, mut count) = (self.raw.query_iter(sql).await.map_err(error)?, 0);
        loop {
            count += results.affected_rows();
            results.for_each(drop).await.map_err(error)?;
            if results.is_empty() {
                return Ok(count);
            }
        }
    }

    /// Runs a query, and returns its values as text. NULL is the empty string.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let rows = texts(&mut self.raw, sql).await?;
        if self.raw.get_warnings() > 0 {
            let warnings = texts(&mut self.raw, "SHOW WARNINGS").await?;
            let is_partial = |own: &&Vec<String>| TABLE_SKIPPED.iter().any(|code| own[1] == *code);
            if let Some(warning) = warnings.iter().find(is_partial) {
                return Err(retry(format!("MySQL says: {}", warning[2])));
            }
        }
        Ok(rows)
    }
}

async fn texts(connection: &mut Conn, sql: &str) -> Result<Vec<Vec<String>>> {
    let text = |value| match value {
        mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => String::new(),
    };
    let rows: Vec<mysql_async::Row> = connection.query(sql).await.map_err(error)?;
    Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
}
