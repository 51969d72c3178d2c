//! MySQL as a [`Target`]. Rows are sent as literals, in statements that are split to fit the
//! server's packet limit. DDL commits by itself.

mod catalog;
mod columns;
mod ddl;
mod journal;
mod session;
mod types;

use async_trait::async_trait;
use sillage_connector::{JobContext, join};
use sillage_proto::{
    Reason, Result,
    v1::{Column, Row, Value, job_report::Problem},
};
use sillage_sink::{
    Alter, ColumnDef, DataType, Dialect, Layout, Op, RowBatcher, STATE_TABLE, Sink, StateRow,
    TableDef, TableRef, TableSink, Target, TargetInfo, fenced, receiver_gone,
};
use tokio::sync::mpsc;

use self::{session::Connection, types::literal};
use crate::connection::{Cells, quote, string};

/// With many more keys in one `DELETE`, the optimizer stops using the index.
const KEYS_IN_A_STATEMENT: usize = 1000;

/// The connection that keeps the connection `?` from a row, in MySQL and in MariaDB, or from a table. Each
/// needs rights that the user may lack.
const BLOCKERS: [&str; 3] = [
    "SELECT blocking_pid FROM sys.innodb_lock_waits WHERE waiting_pid = ?",
    "SELECT b.trx_mysql_thread_id FROM information_schema.innodb_lock_waits \
     JOIN information_schema.innodb_trx b ON b.trx_id = blocking_trx_id \
     JOIN information_schema.innodb_trx r ON r.trx_id = requesting_trx_id WHERE r.trx_mysql_thread_id = ?",
    "SELECT blocking_pid FROM sys.schema_table_lock_waits WHERE waiting_pid = ? AND blocking_pid <> ?",
];

/// The traits of MySQL and MariaDB as targets.
pub const DIALECT: Dialect = Dialect {
    atomic_ddl: false,
    refuses_name: |name| {
        name.chars().count() > 64 || name.ends_with(' ') || name.chars().any(|c| c > '\u{FFFF}')
    },
    reads_text: true,
    has_special_floats: false,
    shortens_keys: true,
    source_prefix: Some("mysql:"),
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

/// The condition that a column has a value. An index can serve it.
fn equal(column: &ColumnDef, value: &Value) -> String {
    format!("{} <=> {}", quote(&column.name), literal(column, value))
}

/// As [`equal`], whatever the column's collation.
fn identical(column: &ColumnDef, value: &Value) -> String {
    let (own, given) = (quote(&column.name), literal(column, value));
    match &column.data_type {
        DataType::Text { .. } => {
            format!(
                "{own} <=> {given} AND CAST(CONVERT({own} USING utf8mb4) AS BINARY) <=> {given}"
            )
        }
        DataType::Custom(_) if column.declared == "json" => {
            format!("{own} <=> CAST({given} AS JSON)")
        }
        _ => equal(column, value),
    }
}

fn read_value((column, value): (&ColumnDef, Option<&[u8]>)) -> Value {
    let Some(bytes) = value else { return Value::NULL };
    let is_binary = matches!(column.data_type, DataType::Bytes { .. });
    if is_binary { bytes.into() } else { String::from_utf8_lossy(bytes)[..].into() }
}

pub async fn connect(context: &JobContext) -> Result<Box<dyn Sink>> {
    let mut db = Connection::open(&context.address).await?;
    let (identity, problems) = (db.identity.clone(), db.lacking_rights(STATE_TABLE).await?);
    let info = TargetInfo { dialect: &DIALECT, identity, default_schema: None, problems };
    Ok(TableSink::boxed(context, Mysql { db, info, uid: string(&context.uid), lease: string("") }))
}

impl Mysql {
    /// The connection of the run that has claimed the target last, unless that is this one. Each run holds
    /// a named lock.
    async fn last_run(&mut self) -> Result<Option<u64>> {
        let Some(stored) = self.stored().await? else { return Ok(None) };
        let lock = format!("CONCAT({}, {})", self.uid, string(&stored.lease));
        let sql = format!("SELECT NULLIF(IS_USED_LOCK({lock}), CONNECTION_ID())");
        Ok(self.db.query(&sql).await?.concat().concat().parse().ok())
    }

    /// A run that is frozen would hold its locks for as long as it stays so.
    async fn end_last_run(&mut self) -> Result<()> {
        if let Some(id) = self.last_run().await?
            && let Err(error) = self.db.run(&format!("KILL {id}")).await
        {
            tracing::debug!(%error, "an earlier run's connection was not ended");
        }
        Ok(())
    }

    async fn write_literals(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<u64> {
        let (name, columns) = (quote(&layout.name.table), layout.columns_of(op));
        let (head, by, most) = match op {
            Op::Insert => {
                let names = join(&columns, ", ", |column| quote(&column.name));
                (format!("INSERT INTO {name} ({names}) VALUES "), ",", usize::MAX)
            }
            // MariaDB scans the table for a list of rows in a DELETE.
            Op::Delete if !layout.key.is_empty() => {
                (format!("DELETE FROM {name} WHERE "), " OR ", KEYS_IN_A_STATEMENT)
            }
            _ => (String::new(), ";", usize::MAX),
        };
        let item = |row: &Row| {
            let cells = columns.iter().zip(&row.values);
            match op {
                Op::Insert => {
                    format!("({})", join(cells, ",", |(column, value)| literal(column, value)))
                }
                Op::Delete if layout.key.is_empty() => {
                    let found = join(cells, " AND ", |(column, value)| identical(column, value));
                    format!("DELETE FROM {name} WHERE {found} LIMIT 1")
                }
                Op::Delete => {
                    format!("({})", join(cells, " AND ", |(column, value)| equal(column, value)))
                }
                Op::Update | Op::Move => {
                    // With nothing else to set, the key is set to itself.
                    let mut set = Vec::from_iter(layout.settable(op));
                    set.extend(
                        layout.columns.first().filter(|_| set.is_empty()).map(|own| (0, own)),
                    );
                    let set = join(set, ", ", |(at, own)| {
                        format!("{} = {}", quote(&own.name), literal(own, &row.values[at]))
                    });
                    let (is, limit): (fn(&_, &_) -> _, _) =
                        if layout.key.is_empty() { (identical, " LIMIT 1") } else { (equal, "") };
                    let found =
                        join(layout.matched(op), " AND ", |(at, own)| is(own, &row.values[at]));
                    format!("UPDATE {name} SET {set} WHERE {found}{limit}")
                }
            }
        };
        let (mut sql, mut items, mut count) = (head.clone(), 0, 0);
        for item in rows.iter().map(item) {
            if items > 0 && (sql.len() + item.len() + 8 > self.db.packet_bytes || items == most) {
                count += self.db.count(std::mem::replace(&mut sql, head.clone())).await?;
                items = 0;
            }
            sql.extend([if items > 0 { by } else { "" }, &item]);
            items += 1;
        }
        Ok(count + self.db.count(sql).await?)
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
        if self.stored().await?.is_some_and(|stored| *stored.lease < *lease) {
            self.end_last_run().await?;
        }
        let lease = string(lease);
        self.db.run(&format!("DO GET_LOCK(CONCAT({uid}, {lease}), 0)")).await?;
        let sql = format!(
            "INSERT INTO {STATE_TABLE} VALUES ({uid}, {lease}, '', '') \
             ON DUPLICATE KEY UPDATE lease = GREATEST(lease, {lease})"
        );
        self.db.run(&sql).await?;
        self.lease = lease;
        journal::finish(&mut self.db, &self.uid).await
    }

    async fn blocker(&mut self) -> Result<Option<String>> {
        let Some(own) = self.last_run().await? else { return Ok(None) };
        for sql in BLOCKERS {
            let found =
                self.db.query(&sql.replace('?', &own.to_string())).await.unwrap_or_default();
            if let Some(id) = found.concat().pop() {
                return Ok(Some(format!("connection {id}")));
            }
        }
        let state = self
            .db
            .query(&format!("SELECT state FROM information_schema.processlist WHERE id = {own}"))
            .await?;
        Ok(state
            .concat()
            .pop()
            .filter(|state| state.contains("lock"))
            .map(|state| format!("another connection ({state})")))
    }

    async fn forget(&mut self) -> Result<()> {
        self.end_last_run().await?;
        journal::finish(&mut self.db, &self.uid).await?;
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

    async fn review_rights(&mut self, name: &TableRef) -> Result<(Vec<Problem>, Vec<Problem>)> {
        // The same grant mends the state table's problem.
        match self.info.problems.is_empty() {
            true => Ok((self.db.lacking_rights(&name.table).await?, Vec::new())),
            false => Ok(Default::default()),
        }
    }

    async fn rehearse(
        &mut self,
        name: &TableRef,
        columns: &[Column],
    ) -> Result<(Vec<Problem>, Vec<Problem>)> {
        Ok((ddl::rehearse(&self.db, name, columns), Vec::new()))
    }

    async fn create(&mut self, name: &TableRef, columns: &[Column], key: &[String]) -> Result<()> {
        ddl::create(&mut self.db, name, columns, key).await
    }

    async fn alter(&mut self, name: &TableRef, alter: Alter<'_>) -> Result<()> {
        ddl::alter(&mut self.db, &self.uid, name, alter).await
    }

    async fn has_rows(&mut self, name: &TableRef) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} LIMIT 1", quote(&name.table));
        Ok(!self.db.query(&sql).await?.is_empty())
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        // A FLOAT prints with only six digits.
        let names = join(&layout.columns, ", ", |column| match column.data_type {
            DataType::Float32 => format!("CAST({} AS DOUBLE)", quote(&column.name)),
            _ => quote(&column.name),
        });
        let sql = format!("SELECT {names} FROM {}", quote(&layout.name.table));
        self.db.wire.send(&sql).await?;
        let mut batcher = RowBatcher::default();
        while let Some(row) = self.db.wire.row().await? {
            let row = layout.columns.iter().zip(Cells::new(&row)).map(read_value).collect();
            if let Some(batch) = batcher.push(row) {
                rows.send(batch).await.map_err(receiver_gone)?;
            }
        }
        rows.send(batcher.finish()).await.map_err(receiver_gone)
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<u64> {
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
