//! Connections to MySQL and MariaDB, for a source and a sync alike.
//!
//! The client is our own, on the protocol's primitives, for three things that the usual crate lacks: the
//! binlog's packets as they come, rows that are not copied, and a read that can be given up at once.

mod error;
mod login;
mod packets;
mod tls;
mod wire;

pub use self::{
    error::{code, malformed},
    login::Endpoint,
    packets::{Cells, FRAME_BYTES, Reader},
    wire::Wire,
};

/// The time limits that only MySQL has, and those that only MariaDB has.
const MYSQL_LIMITS: &str = "SET max_execution_time = 0";
const MARIADB_LIMITS: &str = "SET max_statement_time = 0, idle_transaction_timeout = 0, \
    idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0";
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, sql_safe_updates = 0, \
    net_write_timeout = 3600, net_read_timeout = 3600, wait_timeout = 31536000, sql_big_selects = 1, \
    sql_select_limit = 18446744073709551615, sql_quote_show_create = 1, sql_auto_is_null = 0";

/// A session in UTC, which none of the server's own limits ends. `settings` are more assignments.
pub async fn open(
    endpoint: &Endpoint,
    database: Option<&str>,
    settings: &str,
) -> sillage_proto::Result<Wire> {
    let mut wire = login::connect(endpoint, database).await?;
    let limits = if wire.is_mariadb { MARIADB_LIMITS } else { MYSQL_LIMITS };
    wire.run(&format!("{SESSION}, {settings}; {limits}")).await.map(|_| wire)
}

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A name within another, as a table's within its database.
pub fn qualified(outer: &str, name: &str) -> String {
    format!("{}.{}", quote(outer), quote(name))
}

/// A string literal. With the session's character set and SQL mode, only two characters need
/// escaping.
pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// As `RemoteTables::identity`.
pub async fn identity(wire: &mut Wire, database: &str) -> sillage_proto::Result<String> {
    let [host, port] = wire.values("SELECT @@hostname, @@port").await?;
    Ok(format!("mysql:{host}:{port}:{database}"))
}
