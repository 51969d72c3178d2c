//! MySQL as a [`Target`]. Rows are sent as literals, in statements that are split to fit the
//! server's packet limit. DDL commits by itself.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use sillage_connector::{JobContext, join};
use sillage_proto::{
    Reason, Result,
    types::Decimal,
    v1::{Column, Row, Value, value::Kind},
};
use sillage_sink::{
    Alter, ColumnDef, DataType, Dialect, Layout, Op, RowBatcher, STATE_TABLE, StateRow, TableDef,
    TableRef, Target, TargetInfo, fenced, receiver_gone,
};
use tokio::sync::mpsc;

use crate::{
    catalog,
    connection::{Connection, error, quote, string},
};

/// With many more keys in one `DELETE`, the optimizer stops using the index.
const KEYS_IN_A_STATEMENT: usize = 1000;

/// The traits of MySQL and MariaDB as targets.
pub const DIALECT: Dialect = Dialect {
    atomic_ddl: false,
    is_name_too_long: |name| name.chars().count() > 64,
    reads_text: true,
    has_special_floats: false,
    ..Dialect::DEFAULT
};

struct Mysql {
    db: Connection,
    info: TargetInfo,
    /// The job's uid, as a string literal.
    uid: String,
    /// The claimed lease, as a string literal.
    lease: String,
}

fn literal(column: &ColumnDef, value: &Value) -> String {
    let is_decimal = matches!(column.data_type, DataType::Decimal { .. });
    match &value.kind {
        Some(Kind::DoubleValue(double)) => format!("{double:e}"),
        // In quotes it would be compared as a float.
        Some(Kind::TextValue(text)) if is_decimal && Decimal::parse(text).is_some() => text.clone(),
        Some(Kind::TextValue(text)) => string(text),
        Some(Kind::BytesValue(bytes)) => format!("X'{}'", hex::encode(bytes)),
        _ => value.to_string(),
    }
}

fn equal((column, value): (&&ColumnDef, &Value)) -> String {
    format!("{} = {}", quote(&column.name), literal(column, value))
}

fn read_value((column, value): (&ColumnDef, mysql_async::Value)) -> Value {
    let mysql_async::Value::Bytes(bytes) = value else { return Value::NULL };
    let is_binary = matches!(column.data_type, DataType::Bytes { .. });
    if is_binary { bytes.into() } else { String::from_utf8_lossy(&bytes)[..].into() }
}

pub async fn connect(context: &JobContext) -> Result<Box<dyn Target>> {
    let db = Connection::open(&context.address).await?;
    let (identity, problems) = (db.identity.clone(), Vec::new());
    let info = TargetInfo { dialect: &DIALECT, identity, default_schema: None, problems };
    Ok(Box::new(Mysql { db, info, uid: string(&context.uid), lease: string("") }))
}

impl Mysql {
    async fn write_literals(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        let (name, columns) = (quote(&layout.name.table), layout.columns_of(op));
        if op == Op::Delete && layout.key.is_empty() {
            for row in rows {
                let equal = join(columns.iter().zip(&row.values), " AND ", |(column, value)| {
                    let (own, given) = (quote(&column.name), literal(column, value));
                    match column.data_type {
                        DataType::Text { .. } => {
                            format!("CAST(CONVERT({own} USING utf8mb4) AS BINARY) <=> {given}")
                        }
                        _ => format!("{own} <=> {given}"),
                    }
                });
                self.db.run(&format!("DELETE FROM {name} WHERE {equal} LIMIT 1")).await?;
            }
            return Ok(());
        }
        let names = join(&columns, ", ", |column| quote(&column.name));
        let insert = format!("INSERT INTO {name} ({names}) VALUES ");
        let (head, tail, most) = match op {
            Op::Insert => (insert, String::new(), usize::MAX),
            Op::Update => {
                // With nothing else to set, the key is set to itself.
                let mut set = Vec::from_iter(layout.settable().map(|(_, column)| column));
                set.extend(columns.first().filter(|_| set.is_empty()));
                let set =
                    join(set, ", ", |column| format!("{0} = VALUES({0})", quote(&column.name)));
                (insert, format!(" ON DUPLICATE KEY UPDATE {set}"), usize::MAX)
            }
            Op::Delete => {
                // MariaDB scans the table for a list of rows in a DELETE.
                (format!("DELETE FROM {name} WHERE "), String::new(), KEYS_IN_A_STATEMENT)
            }
        };
        let (mut sql, mut count) = (head.clone(), 0);
        for row in rows {
            let cells = columns.iter().zip(&row.values);
            let (by, item) = match op {
                Op::Delete => (" OR ", join(cells, " AND ", equal)),
                _ => (",", join(cells, ",", |(column, value)| literal(column, value))),
            };
            let is_full = sql.len() + item.len() + tail.len() + 8 > self.db.packet_bytes;
            if count > 0 && (is_full || count == most) {
                self.db.run(&(std::mem::replace(&mut sql, head.clone()) + &tail)).await?;
                count = 0;
            }
            sql.extend([if count > 0 { by } else { "" }, "(", &item, ")"]);
            count += 1;
        }
        self.db.run(&(sql + &tail)).await
    }
}

#[async_trait]
impl Target for Mysql {
    fn info(&self) -> &TargetInfo {
        &self.info
    }

    async fn stored(&mut self) -> Result<Option<StateRow>> {
        if self.db.engine(STATE_TABLE).await?.is_none() {
            return Ok(None);
        }
        let sql = format!("SELECT lease, lsn, state FROM {STATE_TABLE} WHERE job = {}", self.uid);
        let found = <[String; 3]>::try_from(self.db.query(&sql).await?.concat());
        Ok(found.ok().map(|[lease, position, state]| StateRow { lease, position, state }))
    }

    async fn claim(&mut self, lease: &str) -> Result<()> {
        if self.db.engine(STATE_TABLE).await?.is_none() {
            let sql = format!(
                "CREATE TABLE IF NOT EXISTS {STATE_TABLE} (job VARCHAR(64) PRIMARY KEY, \
                 lease VARCHAR(32) NOT NULL, lsn VARCHAR(32) NOT NULL, state LONGTEXT NOT NULL) \
                 ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {}",
                self.db.collation
            );
            self.db.run(&sql).await?;
        }
        let uid = self.uid.clone();
        // An earlier run that is frozen would hold its locks for as long as it stays so. Each run
        // holds a named lock, by which the next one finds its connection.
        if let Some(earlier) = self.stored().await?.filter(|stored| *stored.lease < *lease) {
            let lock = format!("CONCAT({uid}, {})", string(&earlier.lease));
            let sql = format!("SELECT NULLIF(IS_USED_LOCK({lock}), CONNECTION_ID())");
            let holder = self.db.query(&sql).await?.concat().concat();
            if let Ok(id) = holder.parse::<u64>()
                && let Err(error) = self.db.run(&format!("KILL {id}")).await
            {
                tracing::debug!(%error, "an earlier run's connection was not ended");
            }
        }
        let lease = string(lease);
        self.db.run(&format!("DO GET_LOCK(CONCAT({uid}, {lease}), 0)")).await?;
        let sql = format!(
            "INSERT INTO {STATE_TABLE} VALUES ({uid}, {lease}, '', '') \
             ON DUPLICATE KEY UPDATE lease = GREATEST(lease, {lease})"
        );
        self.db.run(&sql).await?;
        self.lease = lease;
        Ok(())
    }

    async fn forget(&mut self) -> Result<()> {
        self.db.run(&format!("DELETE FROM {STATE_TABLE} WHERE job = {}", self.uid)).await
    }

    async fn begin(&mut self) -> Result<()> {
        self.db.run("START TRANSACTION").await?;
        let (uid, lease) = (&self.uid, &self.lease);
        let sql =
            format!("SELECT 1 FROM {STATE_TABLE} WHERE job = {uid} AND lease = {lease} FOR UPDATE");
        if self.db.query(&sql).await?.is_empty() { Err(fenced()) } else { Ok(()) }
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let (position, state) = (string(position), state.map_or("state".into(), string));
        let uid = &self.uid;
        let sql =
            format!("UPDATE {STATE_TABLE} SET lsn = {position}, state = {state} WHERE job = {uid}");
        self.db.run(&sql).await?;
        self.db.run("COMMIT").await
    }

    async fn describe(&mut self, name: &TableRef) -> Result<Option<TableDef>> {
        self.db.table_def(name).await
    }

    async fn create(&mut self, name: &TableRef, columns: &[Column], key: &[String]) -> Result<()> {
        let is_wide = catalog::is_wide(columns);
        let mut parts = join(columns, ", ", |column| {
            let key_length = if key.contains(&column.name) { key.len() } else { 0 };
            let rule = if column.not_null { " NOT NULL" } else { "" };
            let of = self.db.type_for(column, key_length, is_wide);
            format!("{} {of}{rule}", quote(&column.name))
        });
        if !key.is_empty() {
            parts += &format!(", PRIMARY KEY ({})", join(key, ", ", |name| quote(name)));
        }
        let name = quote(&name.table);
        self.db.run(&format!("CREATE TABLE IF NOT EXISTS {name} ({parts}) ENGINE = InnoDB")).await
    }

    async fn alter(&mut self, name: &TableRef, alter: Alter<'_>) -> Result<()> {
        let name = quote(&name.table);
        let action = match alter {
            Alter::Add(column, _) => {
                format!("ADD {} {}", quote(&column.name), self.db.type_for(column, 0, false))
            }
            Alter::Fill(column, value) => {
                let (own, value) = (quote(&column.name), literal(column, value));
                return self.db.run(&format!("UPDATE {name} SET {own} = {value}")).await;
            }
            Alter::Rename(column, to) => {
                format!("RENAME COLUMN {} TO {}", quote(&column.name), quote(to))
            }
            Alter::Retype(column, ours, key_length) => {
                let rule = if column.not_null { "NOT NULL" } else { "NULL" };
                let to = self.db.type_for(ours, key_length, false);
                format!("MODIFY {} {to} {rule}", quote(&column.name))
            }
            Alter::AllowNull(column) => {
                format!("MODIFY {} {} NULL", quote(&column.name), column.declared)
            }
            Alter::Drop(column) => format!("DROP COLUMN {}", quote(&column.name)),
            Alter::DropTable => return self.db.run(&format!("DROP TABLE IF EXISTS {name}")).await,
        };
        self.db.run(&format!("ALTER TABLE {name} {action}")).await
    }

    async fn has_rows(&mut self, name: &TableRef) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} LIMIT 1", quote(&name.table));
        Ok(!self.db.query(&sql).await?.is_empty())
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let names = join(&layout.columns, ", ", |column| quote(&column.name));
        let sql = format!("SELECT {names} FROM {}", quote(&layout.name.table));
        let mut found = self.db.raw.query_iter(sql).await.map_err(error)?;
        let mut batcher = RowBatcher::default();
        while let Some(row) = found.next().await.map_err(error)? {
            let row = layout.columns.iter().zip(row.unwrap()).map(read_value).collect();
            if let Some(batch) = batcher.push(row) {
                rows.send(batch).await.map_err(receiver_gone)?;
            }
        }
        rows.send(batcher.finish()).await.map_err(receiver_gone)
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        if rows.len() == 1 {
            return self.write_literals(layout, op, rows).await;
        }
        self.db.run("SAVEPOINT batch").await?;
        let written = self.write_literals(layout, op, rows).await;
        if written.as_ref().is_err_and(|error| error.reason == Reason::ConstraintViolated) {
            self.db.run("ROLLBACK TO batch").await?;
        }
        written
    }
}
