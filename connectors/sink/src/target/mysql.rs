//! MySQL and MariaDB. The session is strict, in UTC and without foreign key checks. Rows go as
//! literals, in statements that are split by the server's packet limit. DDL commits by itself.

mod catalog;

use std::{fmt::Write, path::PathBuf, time::Duration};

use async_trait::async_trait;
use mysql_async::{Conn, OptsBuilder, SslOpts, prelude::Queryable};
use sillage_connector::Address;
use sillage_proto::{types::Decimal, v1::value::Kind};

use super::*;
use crate::stop;

const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', foreign_key_checks = 0, \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
    sql_safe_updates = 0, net_write_timeout = 3600, group_concat_max_len = 65536";
/// With many more in a list, the optimizer gives up on the index.
const KEYS_IN_A_STATEMENT: usize = 1000;
const UNKNOWN_DATABASE: u16 = 1049;

pub struct Mysql {
    connection: Conn,
    about: About,
    /// One that compares by code point, and does not pad.
    collation: &'static str,
    packet_bytes: usize,
    /// This and the lease are literals.
    mark: String,
    lease: String,
}

fn error(error: mysql_async::Error) -> Error {
    let mysql_async::Error::Server(said) = error else {
        return again(format!(
            "MySQL cannot be reached ({error}); check that it runs, and the URL"
        ));
    };
    let message = format!("MySQL says: {}", said.message);
    // It is full, busy, read-only or going down, or the transaction lost to another.
    let passes = [1021, 1040, 1053, 1114, 1203, 1205, 1213, 1290, 1317, 1836, 1927, 4031];
    match said.state.get(..2) {
        _ if passes.contains(&said.code) => again(message),
        Some("08" | "40" | "70") => again(message),
        Some("01" | "22" | "23" | "45") => refused(message),
        _ if [1364, 1366, 3819].contains(&said.code) => refused(message),
        _ => stop(message),
    }
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The session's character set and mode make these the only two characters to escape.
fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn literal(slot: &Slot, value: &Value) -> String {
    match &value.kind {
        Some(Kind::DoubleValue(double)) => format!("{double:e}"),
        // In quotes it would be compared as a float.
        Some(Kind::TextValue(text))
            if matches!(slot.holds, Holds::Decimal { .. }) && Decimal::parse(text).is_some() =>
        {
            text.clone()
        }
        Some(Kind::TextValue(text)) => string(text),
        Some(Kind::BytesValue(bytes)) => {
            let hex = bytes.iter().fold(String::from("X'"), |mut hex, byte| {
                let _ = write!(hex, "{byte:02x}");
                hex
            });
            hex + "'"
        }
        _ => value.to_string(),
    }
}

fn options(address: &Address) -> Result<OptsBuilder> {
    let (url, path) = (address.url(), address.path());
    let database = path.strip_prefix('/').filter(|name| !name.is_empty());
    let (Some(host), Some(database)) = (url.host_str(), database) else {
        let message = "the URL lacks a host or a database; write mysql://user@host:3306/name";
        return Err(Error::invalid(message));
    };
    let (mut mode, mut root) = (None, None);
    for (name, value) in url.query_pairs() {
        match (&*name, &*value) {
            ("sslmode", "disable" | "require" | "verify-ca" | "verify-full") => mode = Some(value),
            ("sslrootcert", path) => root = Some(PathBuf::from(path)),
            _ => {
                return Err(Error::invalid(format!(
                    "the URL's option {} is not known; it takes sslrootcert, and sslmode as \
                     disable, require, verify-ca or verify-full",
                    excerpt(&format!("{name}={value}"))
                )));
            }
        }
    }
    let mode = mode.as_deref().unwrap_or(if root.is_some() { "verify-full" } else { "disable" });
    let tls = SslOpts::default()
        .with_danger_accept_invalid_certs(mode == "require" && root.is_none())
        .with_danger_skip_domain_validation(mode != "verify-full")
        .with_disable_built_in_roots(root.is_some())
        .with_root_certs(root.into_iter().map(Into::into).collect());
    Ok(OptsBuilder::default()
        .ip_or_hostname(host.trim_matches(['[', ']']))
        .tcp_port(url.port().unwrap_or(3306))
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(15)))
        .user(address.user().or(Some("root".into())))
        .pass(address.password())
        .db_name(Some(database))
        .ssl_opts((mode != "disable").then_some(tls)))
}

/// Rows of text, in which NULL is empty.
async fn texts(connection: &mut Conn, sql: &str) -> Result<Vec<Vec<String>>> {
    let text = |value| match value {
        mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => String::new(),
    };
    let rows: Vec<mysql_async::Row> = connection.query(sql).await.map_err(error)?;
    Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
}

impl Mysql {
    pub async fn connect(address: &Address, mark: String) -> Result<Mysql> {
        let silent = |_| again("MySQL does not answer; check that it runs, and the URL");
        let connecting =
            tokio::time::timeout(Duration::from_secs(20), Conn::new(options(address)?));
        let mut connection = connecting.await.map_err(silent)?.map_err(|cause| match cause {
            mysql_async::Error::Server(said) if said.code == UNKNOWN_DATABASE => {
                let database = quote(address.path().trim_start_matches('/'));
                stop(format!("MySQL says: {}; CREATE DATABASE {database};", said.message))
            }
            other => error(other),
        })?;
        connection.query_drop(SESSION).await.map_err(error)?;
        let sql = "SELECT VERSION(), @@max_allowed_packet, \
                   CONCAT_WS(':', 'mysql', @@hostname, @@port, DATABASE())";
        let found = texts(&mut connection, sql).await?.concat();
        let Ok([version, packet_bytes, identity]) = <[String; 3]>::try_from(found) else {
            return Err(stop("the server does not answer as MySQL does; check the URL"));
        };
        let about = About {
            dialect: Dialect::Mysql,
            identity,
            default_schema: None,
            atomic_ddl: false,
            problems: Vec::new(),
        };
        let is_maria = version.contains("MariaDB");
        Ok(Mysql {
            connection,
            about,
            collation: if is_maria { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" },
            packet_bytes: packet_bytes.parse().unwrap_or(BATCH_BYTES).saturating_sub(64),
            mark: string(&mark),
            lease: string(""),
        })
    }

    async fn run(&mut self, sql: &str) -> Result<()> {
        if sql.len() > self.packet_bytes {
            return Err(refused(format!(
                "it takes {} bytes, which is more than MySQL's max_allowed_packet",
                sql.len()
            )));
        }
        self.connection.query_drop(sql).await.map_err(error)
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        texts(&mut self.connection, sql).await
    }

    async fn write_literals(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        let (name, slots) = (quote(&layout.name.table), layout.slots_of(op));
        if op == Op::Delete && layout.key.is_empty() {
            for row in rows {
                let equal = list(slots.iter().zip(&row.values), " AND ", |(slot, value)| {
                    let (own, given) = (quote(&slot.name), literal(slot, value));
                    match slot.holds {
                        Holds::Text { .. } => {
                            format!("CAST(CONVERT({own} USING utf8mb4) AS BINARY) <=> {given}")
                        }
                        _ => format!("{own} <=> {given}"),
                    }
                });
                self.run(&format!("DELETE FROM {name} WHERE {equal} LIMIT 1")).await?;
            }
            return Ok(());
        }
        let columns = list(&slots, ", ", |slot| quote(&slot.name));
        let insert = format!("INSERT INTO {name} ({columns}) VALUES ");
        let (head, tail, most) = match op {
            Op::Insert => (insert, String::new(), usize::MAX),
            Op::Update => {
                // With nothing else to set, the key is set to itself.
                let mut set = Vec::from_iter(layout.settable().map(|(_, slot)| slot));
                set.extend(slots.first().filter(|_| set.is_empty()));
                let set = list(set, ", ", |slot| format!("{0} = VALUES({0})", quote(&slot.name)));
                (insert, format!(" ON DUPLICATE KEY UPDATE {set}"), usize::MAX)
            }
            Op::Delete => {
                // MariaDB scans the table for a list of rows in a DELETE.
                (format!("DELETE FROM {name} WHERE "), String::new(), KEYS_IN_A_STATEMENT)
            }
        };
        let (mut sql, mut count) = (head.clone(), 0);
        for row in rows {
            let cells = slots.iter().zip(&row.values);
            let (by, item) = match op {
                Op::Delete => (
                    " OR ",
                    list(cells, " AND ", |(slot, value)| {
                        format!("{} = {}", quote(&slot.name), literal(slot, value))
                    }),
                ),
                _ => (",", list(cells, ",", |(slot, value)| literal(slot, value))),
            };
            let is_full = sql.len() + item.len() + tail.len() + 8 > self.packet_bytes;
            if count > 0 && (is_full || count == most) {
                self.run(&(std::mem::replace(&mut sql, head.clone()) + &tail)).await?;
                count = 0;
            }
            sql.extend([if count > 0 { by } else { "" }, "(", &item, ")"]);
            count += 1;
        }
        self.run(&(sql + &tail)).await
    }
}

#[async_trait]
impl Target for Mysql {
    fn about(&self) -> &About {
        &self.about
    }

    async fn stored(&mut self) -> Result<Option<Stored>> {
        if self.engine(STATE_TABLE).await?.is_none() {
            return Ok(None);
        }
        let sql = format!("SELECT lease, lsn, state FROM {STATE_TABLE} WHERE job = {}", self.mark);
        let found = <[String; 3]>::try_from(self.query(&sql).await?.concat());
        Ok(found.ok().map(|[lease, position, state]| Stored { lease, position, state }))
    }

    async fn claim(&mut self, lease: &str) -> Result<()> {
        if self.engine(STATE_TABLE).await?.is_none() {
            self.run(&format!(
                "CREATE TABLE IF NOT EXISTS {STATE_TABLE} (job VARCHAR(64) PRIMARY KEY, \
                 lease VARCHAR(32) NOT NULL, lsn VARCHAR(32) NOT NULL, state LONGTEXT NOT NULL) \
                 ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {}",
                self.collation
            ))
            .await?;
        }
        let mark = self.mark.clone();
        // An earlier run that is frozen would hold its locks for as long as it stays so. Each run
        // holds a named lock, by which the next one finds its connection.
        if let Some(earlier) = self.stored().await?.filter(|stored| *stored.lease < *lease) {
            let lock = format!("CONCAT({mark}, {})", string(&earlier.lease));
            let sql = format!("SELECT NULLIF(IS_USED_LOCK({lock}), CONNECTION_ID())");
            let holder = self.query(&sql).await?.concat().concat();
            if let Ok(id) = holder.parse::<u64>()
                && let Err(error) = self.run(&format!("KILL {id}")).await
            {
                tracing::debug!(%error, "an earlier run's connection was not ended");
            }
        }
        let lease = string(lease);
        self.run(&format!("DO GET_LOCK(CONCAT({mark}, {lease}), 0)")).await?;
        self.run(&format!(
            "INSERT INTO {STATE_TABLE} VALUES ({mark}, {lease}, '', '') \
             ON DUPLICATE KEY UPDATE lease = GREATEST(lease, {lease})"
        ))
        .await?;
        self.lease = lease;
        Ok(())
    }

    async fn forget(&mut self) -> Result<()> {
        self.run(&format!("DELETE FROM {STATE_TABLE} WHERE job = {}", self.mark)).await
    }

    async fn begin(&mut self) -> Result<()> {
        self.run("START TRANSACTION").await?;
        let (mark, lease) = (&self.mark, &self.lease);
        let sql = format!(
            "SELECT 1 FROM {STATE_TABLE} WHERE job = {mark} AND lease = {lease} FOR UPDATE"
        );
        if self.query(&sql).await?.is_empty() { Err(fenced()) } else { Ok(()) }
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let (position, state) = (string(position), state.map_or("state".into(), string));
        let mark = &self.mark;
        let sql = format!(
            "UPDATE {STATE_TABLE} SET lsn = {position}, state = {state} WHERE job = {mark}"
        );
        self.run(&sql).await?;
        self.run("COMMIT").await
    }

    async fn describe(&mut self, name: &Name) -> Result<Option<Shape>> {
        self.shape(name).await
    }

    async fn create(&mut self, name: &Name, columns: &[Column], key: &[String]) -> Result<()> {
        let is_wide = catalog::is_wide(columns);
        let mut parts = list(columns, ", ", |column| {
            let key_length = if key.contains(&column.name) { key.len() } else { 0 };
            let rule = if column.not_null { " NOT NULL" } else { "" };
            format!("{} {}{rule}", quote(&column.name), self.type_for(column, key_length, is_wide))
        });
        if !key.is_empty() {
            parts += &format!(", PRIMARY KEY ({})", list(key, ", ", |name| quote(name)));
        }
        let name = quote(&name.table);
        self.run(&format!("CREATE TABLE IF NOT EXISTS {name} ({parts}) ENGINE = InnoDB")).await
    }

    async fn alter(&mut self, name: &Name, alter: Alter<'_>) -> Result<()> {
        let name = quote(&name.table);
        let action = match alter {
            Alter::Add(column, _) => {
                format!("ADD {} {}", quote(&column.name), self.type_for(column, 0, false))
            }
            Alter::Fill(slot, value) => {
                let (own, value) = (quote(&slot.name), literal(slot, value));
                return self.run(&format!("UPDATE {name} SET {own} = {value}")).await;
            }
            Alter::Rename(slot, to) => {
                format!("RENAME COLUMN {} TO {}", quote(&slot.name), quote(to))
            }
            Alter::Retype(slot, column, key_length) => {
                let rule = if slot.not_null { "NOT NULL" } else { "NULL" };
                let to = self.type_for(column, key_length, false);
                format!("MODIFY {} {to} {rule}", quote(&slot.name))
            }
            Alter::AllowNull(slot) => {
                format!("MODIFY {} {} NULL", quote(&slot.name), slot.declared)
            }
            Alter::Drop(slot) => format!("DROP COLUMN {}", quote(&slot.name)),
            Alter::DropTable => return self.run(&format!("DROP TABLE IF EXISTS {name}")).await,
        };
        self.run(&format!("ALTER TABLE {name} {action}")).await
    }

    async fn has_rows(&mut self, name: &Name) -> Result<bool> {
        Ok(!self.query(&format!("SELECT 1 FROM {} LIMIT 1", quote(&name.table))).await?.is_empty())
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let columns = list(&layout.slots, ", ", |slot| quote(&slot.name));
        let sql = format!("SELECT {columns} FROM {}", quote(&layout.name.table));
        let mut found = self.connection.query_iter(sql).await.map_err(error)?;
        let value = |(slot, value): (&Slot, mysql_async::Value)| match (value, &slot.holds) {
            (mysql_async::Value::Bytes(bytes), Holds::Bytes { .. }) => bytes.into(),
            (mysql_async::Value::Bytes(bytes), _) => String::from_utf8_lossy(&bytes)[..].into(),
            _ => Value::NULL,
        };
        let mut gather = Gather::default();
        while let Some(row) = found.next().await.map_err(error)? {
            let row = layout.slots.iter().zip(row.unwrap()).map(value).collect();
            if let Some(batch) = gather.push(row) {
                rows.send(batch).await.map_err(unread)?;
            }
        }
        rows.send(gather.rows).await.map_err(unread)
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        if rows.len() == 1 {
            return self.write_literals(layout, op, rows).await;
        }
        self.run("SAVEPOINT batch").await?;
        let written = self.write_literals(layout, op, rows).await;
        if written.as_ref().is_err_and(|error| error.reason == Reason::ConstraintViolated) {
            self.run("ROLLBACK TO batch").await?;
        }
        written
    }
}
