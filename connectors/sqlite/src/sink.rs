//! A SQLite file on the leader as a [`Target`]. The file is in WAL mode, so readers never block the
//! sync. Foreign keys and triggers are off for the sync's connection. All calls of SQLite run on
//! blocking threads.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use rusqlite::{
    Connection, ErrorCode, OptionalExtension, ToSql,
    config::DbConfig,
    params, params_from_iter,
    types::{Assign, ValueRef},
};
use sillage_connector::{JobContext, fatal, join, retry};
use sillage_proto::{
    Error, Result,
    name::quote,
    v1::{Column, Row, TypeKind as T, Value, value::Kind},
};
use sillage_sink::{
    Access, Alter, ColumnDef, Dialect, Layout, Op, RowBatcher, STATE_TABLE, StateRow, TableDef,
    TableRef, Target, TargetInfo, fenced, receiver_gone, refused,
};
use tokio::sync::mpsc;

use crate::{affinity::Affinity, catalog};

/// How long to wait for another writer before the run fails and is retried.
const BUSY: Duration = Duration::from_secs(5);
/// A longer WAL file is truncated as soon as no reader needs it.
const WAL_BYTES: u64 = 8 << 20;

/// The traits of SQLite as a target.
pub const DIALECT: Dialect = Dialect::DEFAULT;

struct Sqlite {
    connection: Arc<Mutex<Connection>>,
    info: TargetInfo,
    path: PathBuf,
    uid: String,
    lease: String,
    /// The size of the WAL file at the last warning that a reader holds it.
    reported_bytes: u64,
}

fn error(error: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let message = format!("SQLite says: {error}");
    match error.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked) => {
            retry(format!("{message}; the sync waits for the program that is writing the file"))
        }
        Some(DiskFull | SystemIoFailure | CannotOpen) => {
            retry(format!("{message}; check the file, its folder and its disk"))
        }
        Some(ConstraintViolation | TypeMismatch | TooBig) => refused(message),
        _ => fatal(message),
    }
}

/// A value to bind to a statement.
struct Parameter<'a>(&'a Value);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        let value = match &self.0.kind {
            None => ValueRef::Null,
            Some(Kind::BoolValue(bit)) => ValueRef::Integer((*bit).into()),
            Some(Kind::IntegerValue(integer)) => ValueRef::Integer(*integer),
            Some(Kind::DoubleValue(double)) => ValueRef::Real(*double),
            Some(Kind::TextValue(text)) => ValueRef::Text(text.as_bytes()),
            Some(Kind::BytesValue(bytes)) => ValueRef::Blob(bytes),
        };
        value.to_sql(to)
    }
}

fn value(stored: ValueRef<'_>) -> Value {
    match stored {
        ValueRef::Null => Value::NULL,
        ValueRef::Integer(integer) => integer.into(),
        ValueRef::Real(double) => double.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text)[..].into(),
        ValueRef::Blob(bytes) => bytes.into(),
    }
}

fn type_for(column: &Column) -> &'static str {
    match column.column_type().kind() {
        T::Bool | T::Int16 | T::Int32 | T::Int64 => "INTEGER",
        T::Float64 => "REAL",
        T::Bytes => "BLOB",
        _ => "TEXT",
    }
}

/// `OR ABORT` overrides a table's own rule to replace or to ignore a row in conflict.
fn statement(layout: &Layout, op: Op) -> String {
    let (name, columns) = (quote(&layout.name.table), layout.columns_of(op));
    let insert = format!(
        "INSERT OR ABORT INTO {name} ({}) VALUES ({})",
        join(&columns, ", ", |column| quote(&column.name)),
        join(&columns, ", ", |_| "?".into())
    );
    let equal =
        join(&columns, " AND ", |column| format!("{} IS ? COLLATE BINARY", quote(&column.name)));
    match op {
        Op::Insert => insert,
        Op::Update => {
            let key = join(layout.columns_of(Op::Delete), ", ", |column| quote(&column.name));
            let set =
                |(_, column): (_, &ColumnDef)| format!("{0} = excluded.{0}", quote(&column.name));
            match &*join(layout.settable(), ", ", set) {
                "" => format!("{insert} ON CONFLICT ({key}) DO NOTHING"),
                set => format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {set}"),
            }
        }
        Op::Delete if layout.key.is_empty() => format!(
            "DELETE FROM {name} WHERE _rowid_ = (SELECT _rowid_ FROM {name} WHERE {equal} LIMIT 1)"
        ),
        Op::Delete => format!("DELETE FROM {name} WHERE {equal}"),
    }
}

/// A missing file that may not be created is stood in for by an empty database in memory.
fn open(path: &Path, access: Access) -> rusqlite::Result<Connection> {
    let db = match access == Access::Create || path.exists() {
        true => Connection::open(path)?,
        false => Connection::open_in_memory()?,
    };
    db.busy_timeout(BUSY)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
    db.execute_batch("PRAGMA foreign_keys = OFF; PRAGMA synchronous = FULL")?;
    db.set_prepared_statement_cache_capacity(256);
    if access == Access::Create {
        db.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(()))?;
    }
    Ok(db)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> rusqlite::Result<T> + Send + 'static,
) -> Result<T> {
    let lost = |cause| retry(format!("SQLite's thread has ended ({cause}); the sync starts anew"));
    tokio::task::spawn_blocking(work).await.map_err(lost)?.map_err(error)
}

pub async fn connect(context: &JobContext, access: Access) -> Result<Box<dyn Target>> {
    let (address, uid) = (&context.address, context.uid.clone());
    let (url, given) = (address.url(), PathBuf::from(address.path()));
    let is_plain = url.host_str().is_none_or(str::is_empty) && url.query().is_none();
    let parts = given.parent().zip(given.file_name());
    let Some((folder, file)) = parts.filter(|_| is_plain && given.is_absolute()) else {
        let message = "the URL is not the absolute path of a file; write sqlite:///data/shop.db";
        return Err(Error::invalid(message));
    };
    let path = given.canonicalize().or_else(|_| Ok(folder.canonicalize()?.join(file)));
    let path = path.map_err(|cause: std::io::Error| {
        let folder = folder.display();
        retry(format!("the node that leads has no folder {folder} ({cause}); create it"))
    })?;
    let (identity, problems) = (format!("sqlite:{}", path.display()), Vec::new());
    let info = TargetInfo { dialect: &DIALECT, identity, default_schema: None, problems };
    let own = path.clone();
    let connection = Arc::new(Mutex::new(blocking(move || open(&own, access)).await?));
    Ok(Box::new(Sqlite { connection, info, path, uid, lease: String::new(), reported_bytes: 0 }))
}

impl Sqlite {
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        blocking(move || work(&connection.lock().unwrap_or_else(PoisonError::into_inner))).await
    }

    async fn run(&self, sql: String) -> Result<()> {
        self.with(move |db| db.execute_batch(&sql)).await
    }

    async fn trim_log(&mut self) -> Result<()> {
        let mut log = self.path.clone().into_os_string();
        log.push("-wal");
        let bytes = std::fs::metadata(log).map_or(0, |file| file.len());
        if bytes <= WAL_BYTES || self.lease.is_empty() {
            return Ok(());
        }
        let is_held = self.with(|db| {
            db.busy_timeout(Duration::ZERO)?;
            let is_held = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            db.busy_timeout(BUSY).and(is_held)
        });
        if !is_held.await? {
            self.reported_bytes = 0;
        } else if bytes > 2 * self.reported_bytes {
            self.reported_bytes = bytes;
            let file = self.path.display();
            tracing::warn!(%file, bytes, "a reader keeps SQLite's log growing; end its read");
        }
        Ok(())
    }
}

#[async_trait]
impl Target for Sqlite {
    fn info(&self) -> &TargetInfo {
        &self.info
    }

    async fn stored(&mut self) -> Result<Option<StateRow>> {
        self.trim_log().await?;
        let uid = self.uid.clone();
        self.with(move |db| {
            let sql = "SELECT 1 FROM sqlite_schema WHERE name = ?1";
            if !db.prepare(sql)?.exists([STATE_TABLE])? {
                return Ok(None);
            }
            let sql = format!("SELECT lease, lsn, state FROM {STATE_TABLE} WHERE job = ?1");
            let found = db.query_row(&sql, [uid], |row| row.try_into()).optional()?;
            Ok(found.map(|(lease, position, state)| StateRow { lease, position, state }))
        })
        .await
    }

    async fn claim(&mut self, lease: &str) -> Result<()> {
        self.run(format!(
            "CREATE TABLE IF NOT EXISTS {STATE_TABLE} (job TEXT PRIMARY KEY, lease TEXT NOT NULL, \
             lsn TEXT NOT NULL, state TEXT NOT NULL)"
        ))
        .await?;
        self.lease = lease.into();
        let own = [self.uid.clone(), self.lease.clone()];
        let sql = format!(
            "INSERT INTO {STATE_TABLE} VALUES (?1, ?2, '', '') \
             ON CONFLICT (job) DO UPDATE SET lease = max(lease, ?2)"
        );
        self.with(move |db| db.execute(&sql, own).map(drop)).await
    }

    async fn forget(&mut self) -> Result<()> {
        let (sql, uid) = (format!("DELETE FROM {STATE_TABLE} WHERE job = ?1"), self.uid.clone());
        self.with(move |db| db.execute(&sql, [uid]).map(drop)).await
    }

    async fn begin(&mut self) -> Result<()> {
        let own = [self.uid.clone(), self.lease.clone()];
        let is_held = self.with(move |db| {
            db.execute_batch("BEGIN IMMEDIATE")?;
            let sql = format!("SELECT 1 FROM {STATE_TABLE} WHERE job = ?1 AND lease = ?2");
            db.prepare_cached(&sql)?.exists(own)
        });
        if is_held.await? { Ok(()) } else { Err(fenced()) }
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let (uid, position) = (self.uid.clone(), position.to_owned());
        let state = state.map(str::to_owned);
        let sql =
            format!("UPDATE {STATE_TABLE} SET lsn = ?2, state = ifnull(?3, state) WHERE job = ?1");
        self.with(move |db| {
            db.prepare_cached(&sql)?.execute(params![uid, position, state])?;
            db.execute_batch("COMMIT")
        })
        .await?;
        self.trim_log().await
    }

    async fn describe(&mut self, name: &TableRef) -> Result<Option<TableDef>> {
        let table = name.table.clone();
        self.with(move |db| catalog::table_def(db, &table)).await
    }

    /// Only key columns are NOT NULL, as SQLite cannot lift that rule later.
    async fn create(&mut self, name: &TableRef, columns: &[Column], key: &[String]) -> Result<()> {
        let mut parts = join(columns, ", ", |column| {
            let rule = if key.contains(&column.name) { " NOT NULL" } else { "" };
            format!("{} {}{rule}", quote(&column.name), type_for(column))
        });
        if !key.is_empty() {
            parts += &format!(", PRIMARY KEY ({})", join(key, ", ", |name| quote(name)));
        }
        self.run(format!("CREATE TABLE IF NOT EXISTS {} ({parts})", quote(&name.table))).await
    }

    async fn alter(&mut self, name: &TableRef, alter: Alter<'_>) -> Result<()> {
        let name = quote(&name.table);
        let head = format!("ALTER TABLE {name}");
        self.run(match alter {
            Alter::Add(column, _) => {
                format!("{head} ADD {} {}", quote(&column.name), type_for(column))
            }
            Alter::Fill(column, value) => {
                let sql = format!("UPDATE {name} SET {} = ?1", quote(&column.name));
                let value = value.clone();
                return self.with(move |db| db.execute(&sql, [Parameter(&value)]).map(drop)).await;
            }
            Alter::Rename(column, to) => {
                format!("{head} RENAME {} TO {}", quote(&column.name), quote(to))
            }
            Alter::Retype(column, ours, _) => {
                let (own, to) = (quote(&column.name), type_for(ours));
                if Affinity::of(to) == Affinity::of(&column.declared) {
                    return Ok(());
                }
                format!(
                    "{head} ADD \"__$new\" {to}; UPDATE {name} SET \"__$new\" = {own}; \
                     {head} DROP {own}; {head} RENAME \"__$new\" TO {own}"
                )
            }
            Alter::AllowNull(column) => {
                format!("{head} ALTER {} DROP NOT NULL", quote(&column.name))
            }
            Alter::Drop(column) => format!("{head} DROP {}", quote(&column.name)),
            Alter::DropTable => format!("DROP TABLE IF EXISTS {name}"),
        })
        .await
    }

    async fn has_rows(&mut self, name: &TableRef) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {}", quote(&name.table));
        self.with(move |db| db.prepare(&sql)?.exists([])).await
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let names = join(&layout.columns, ", ", |column| format!("t.{}", quote(&column.name)));
        let sql = format!("SELECT {names} FROM {} t", quote(&layout.name.table));
        let width = layout.columns.len();
        let is_read = self.with(move |db| {
            let mut statement = db.prepare(&sql)?;
            let (mut found, mut batcher) = (statement.query([])?, RowBatcher::default());
            while let Some(row) = found.next()? {
                let row = (0..width).map(|at| row.get_ref(at).map(value)).collect::<Result<_, _>>();
                if batcher.push(row?).is_some_and(|batch| rows.blocking_send(batch).is_err()) {
                    return Ok(false);
                }
            }
            Ok(rows.blocking_send(batcher.finish()).is_ok())
        });
        if is_read.await? { Ok(()) } else { Err(receiver_gone(())) }
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        let (sql, rows) = (statement(layout, op), rows.to_vec());
        self.with(move |db| {
            let mut statement = db.prepare_cached(&sql)?;
            db.execute_batch("SAVEPOINT batch")?;
            let written = rows.iter().try_for_each(|row| {
                statement.execute(params_from_iter(row.values.iter().map(Parameter))).map(drop)
            });
            match written {
                Ok(()) => db.execute_batch("RELEASE batch"),
                // SQLite has rolled all back itself, as for a full disk.
                Err(error) if db.is_autocommit() => Err(error),
                Err(error) => db.execute_batch("ROLLBACK TO batch; RELEASE batch").and(Err(error)),
            }
        })
        .await
    }
}
