//! A SQLite file of one node as a [`Target`]. The file is in WAL mode, so readers never block the
//! sync. Foreign keys and triggers are off for the sync's connection. All calls of SQLite run on
//! blocking threads.

use std::{
    collections::HashMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use rusqlite::{
    Connection, ErrorCode, OptionalExtension, ToSql,
    config::DbConfig,
    ffi::SQLITE_CONSTRAINT_UNIQUE,
    params, params_from_iter,
    types::{Assign, ValueRef},
};
use sillage_connector::{JobContext, fatal, join, problem, retry};
use sillage_proto::{
    Error, Result,
    name::quote,
    v1::{Column, Row, Value, value::Kind},
};
use sillage_sink::{
    Access, Alter, ColumnDef, Dialect, Layout, Op, RowBatcher, STATE_TABLE, Sink, StateRow,
    TableDef, TableRef, TableSink, Target, TargetInfo, collided, fenced, receiver_gone, refused,
    unsupported,
};
use tokio::sync::mpsc;

use crate::{
    catalog,
    ddl::{self, ROW_IDS},
};

/// How long one attempt waits for another writer.
const BUSY: Duration = Duration::from_secs(1);
/// A commit that comes this long after the last is moved into the file at once.
const RARE_COMMIT: Duration = Duration::from_millis(200);
/// A longer WAL file is truncated as soon as no reader needs it.
const WAL_BYTES: u64 = 8 << 20;

/// The fact on an error that another writer has caused.
const LOCKED: &str = "locked";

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
    committed_at: Instant,
    /// The file as this connection has left it.
    stamp: Option<(u64, SystemTime)>,
    /// For each described table, a name of its rows' ids that no column has.
    row_ids: HashMap<String, &'static str>,
}

fn error(error: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let message = format!("SQLite says: {error}");
    match error.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked) => {
            retry(format!("{message}; end the transaction of the program that is writing the file"))
                .with(LOCKED, true)
        }
        Some(DiskFull | SystemIoFailure | CannotOpen) => {
            retry(format!("{message}; check the file, its folder and its disk"))
        }
        Some(ConstraintViolation)
            if error.sqlite_extended_error_code() == Some(SQLITE_CONSTRAINT_UNIQUE) =>
        {
            collided(message)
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

/// `OR ABORT` overrides a table's own rule to replace or to ignore a row in conflict.
fn statement(layout: &Layout, op: Op, row_id: &str) -> String {
    let (name, columns) = (quote(&layout.name.table), layout.columns_of(op));
    // As one row, since an expression can be only 1,000 deep.
    let found = |columns: Vec<(usize, &ColumnDef)>| {
        let names = join(&columns, ", ", |(_, own)| quote(&own.name));
        let values = join(&columns, ", ", |(at, _)| format!("?{} COLLATE BINARY", at + 1));
        match layout.key.is_empty() {
            true => format!(
                "{row_id} = (SELECT {row_id} FROM {name} WHERE ({names}) IS ({values}) LIMIT 1)"
            ),
            false => format!("({names}) IS ({values})"),
        }
    };
    match op {
        Op::Insert => format!(
            "INSERT OR ABORT INTO {name} ({}) VALUES ({})",
            join(&columns, ", ", |column| quote(&column.name)),
            join(&columns, ", ", |_| "?".into())
        ),
        Op::Update | Op::Move => {
            // With nothing else to set, the key is set to itself.
            let mut set = Vec::from_iter(layout.settable(op));
            set.extend(layout.columns.first().filter(|_| set.is_empty()).map(|own| (0, own)));
            let set =
                join(set, ", ", |(at, column)| format!("{} = ?{}", quote(&column.name), at + 1));
            format!("UPDATE OR ABORT {name} SET {set} WHERE {}", found(layout.matched(op)))
        }
        Op::Delete => {
            format!("DELETE FROM {name} WHERE {}", found(columns.into_iter().enumerate().collect()))
        }
    }
}

/// What tells one state of a file from another.
fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let file = std::fs::metadata(path).ok()?;
    Some((file.ino(), file.modified().ok()?))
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

pub async fn connect(context: &JobContext, access: Access) -> Result<Box<dyn Sink>> {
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
        retry(format!("the sync's node has no folder {folder} ({cause}); create it"))
    })?;
    let (identity, problems) = (format!("sqlite:{}", path.display()), Vec::new());
    let info = TargetInfo { dialect: &DIALECT, identity, default_schema: None, problems };
    let own = path.clone();
    let connection = Arc::new(Mutex::new(blocking(move || open(&own, access)).await?));
    let (stamp, (lease, reported_bytes, row_ids)) = (stamp(&path), Default::default());
    Ok(TableSink::boxed(
        context,
        Sqlite {
            connection,
            info,
            path,
            uid,
            lease,
            reported_bytes,
            committed_at: Instant::now(),
            stamp,
            row_ids,
        },
    ))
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

    /// Begins a transaction, as soon as no other program has one.
    async fn lock(&self) -> Result<()> {
        loop {
            match self.run("BEGIN IMMEDIATE".into()).await {
                Err(error) if error.facts.contains_key(LOCKED) => {}
                begun => return begun,
            }
        }
    }

    /// Does `work` in the open transaction, or else in one of its own. If it fails, nothing has changed.
    async fn change(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<()> {
        let is_own = self.with(|db| Ok(db.is_autocommit())).await?;
        if is_own {
            self.lock().await?;
        }
        self.with(move |db| {
            let done = guarded(db, || work(db));
            if is_own && !db.is_autocommit() { db.execute_batch("COMMIT").and(done) } else { done }
        })
        .await
    }

    /// Opens the file again if another program has replaced it or written over it, as when a backup is put
    /// back. The old connection would go on with the pages that it has cached.
    async fn follow_file(&mut self) -> Result<()> {
        if self.lease.is_empty() || stamp(&self.path) == self.stamp {
            return Ok(());
        }
        let (path, connection) = (self.path.clone(), self.connection.clone());
        let is_replaced = stamp(&path).map(|now| now.0) != self.stamp.map(|old| old.0);
        blocking(move || {
            let mut db = connection.lock().unwrap_or_else(PoisonError::into_inner);
            if is_replaced {
                // The log belongs to the old file.
                db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
            }
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            *db = Connection::open_in_memory()?;
            open(&path, Access::Create).map(|new| *db = new)
        })
        .await?;
        self.stamp = stamp(&self.path);
        Ok(())
    }

    /// Moves the log into the file once it is long, or if `is_idle`. Otherwise a file that is put back
    /// would get the log of the one that it replaces.
    async fn trim_log(&mut self, is_idle: bool) -> Result<()> {
        let mut log = self.path.clone().into_os_string();
        log.push("-wal");
        let bytes = std::fs::metadata(log).map_or(0, |file| file.len());
        if bytes <= if is_idle { 0 } else { WAL_BYTES } || self.lease.is_empty() {
            return Ok(());
        }
        let is_held = self.with(|db| {
            db.busy_timeout(Duration::ZERO)?;
            let is_held = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            db.busy_timeout(BUSY).and(is_held)
        });
        if !is_held.await? {
            self.reported_bytes = 0;
        } else if bytes > WAL_BYTES.max(2 * self.reported_bytes) {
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
        self.follow_file().await?;
        self.trim_log(true).await?;
        self.stamp = stamp(&self.path);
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
        self.lease = lease.into();
        let own = [self.uid.clone(), self.lease.clone()];
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {STATE_TABLE} (job TEXT PRIMARY KEY, lease TEXT NOT NULL, \
             lsn TEXT NOT NULL, state TEXT NOT NULL)"
        );
        let sql = format!(
            "INSERT INTO {STATE_TABLE} VALUES (?1, ?2, '', '') \
             ON CONFLICT (job) DO UPDATE SET lease = max(lease, ?2)"
        );
        self.change(move |db| {
            db.execute_batch(&create).and_then(|()| db.execute(&sql, own).map(drop))
        })
        .await
    }

    async fn forget(&mut self) -> Result<()> {
        let (sql, uid) = (format!("DELETE FROM {STATE_TABLE} WHERE job = ?1"), self.uid.clone());
        self.change(move |db| db.execute(&sql, [uid]).map(drop)).await
    }

    async fn begin(&mut self) -> Result<()> {
        self.follow_file().await?;
        self.lock().await?;
        let own = [self.uid.clone(), self.lease.clone()];
        let is_held = self.with(move |db| {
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
        self.trim_log(self.committed_at.elapsed() >= RARE_COMMIT).await?;
        self.committed_at = Instant::now();
        self.stamp = stamp(&self.path);
        Ok(())
    }

    async fn describe(&mut self, name: &TableRef) -> Result<Option<TableDef>> {
        let table = name.table.clone();
        let Some(mut def) = self.with(move |db| catalog::table_def(db, &table)).await? else {
            return Ok(None);
        };
        match ROW_IDS.into_iter().find(|own| def.column(own).is_none()) {
            Some(row_id) => drop(self.row_ids.insert(name.table.clone(), row_id)),
            None if def.keys.iter().all(Vec::is_empty) => {
                let cause = format!("the columns of {name} hide every name of its rows' ids");
                def.problems.push(problem(cause, "use --rename-column for rowid"));
            }
            None => {}
        }
        Ok(Some(def))
    }

    async fn create(&mut self, name: &TableRef, columns: &[Column], key: &[String]) -> Result<()> {
        let sql = ddl::create(&name.table, columns, key);
        self.change(move |db| db.execute_batch(&sql)).await
    }

    async fn alter(&mut self, name: &TableRef, alter: Alter<'_>) -> Result<()> {
        let table = name.table.clone();
        let sql = match alter {
            Alter::Fill(column, value) => {
                let sql = format!("UPDATE {} SET {} = ?1", quote(&table), quote(&column.name));
                let value = value.clone();
                return self.with(move |db| db.execute(&sql, [Parameter(&value)]).map(drop)).await;
            }
            Alter::Retype { theirs, ours, .. } => {
                let (theirs, ours) = (theirs.clone(), ours.clone());
                let retyped =
                    self.with(move |db| guarded(db, || ddl::retype(db, &table, &theirs, &ours)));
                return retyped
                    .await?
                    .then_some(())
                    .ok_or_else(|| unsupported("SQLite cannot retype it"));
            }
            Alter::DropKey(key) => {
                let key = key.to_vec();
                let sql = self.with(move |db| ddl::drop_key(db, &table, &key)).await?;
                sql.ok_or_else(|| unsupported("SQLite cannot drop a primary key"))?
            }
            other => ddl::alter(&table, other),
        };
        self.change(move |db| db.execute_batch(&sql)).await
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

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<u64> {
        let row_id = self.row_ids.get(&layout.name.table).copied().unwrap_or(ROW_IDS[0]);
        let (sql, rows) = (statement(layout, op, row_id), rows.to_vec());
        self.with(move |db| {
            let mut statement = db.prepare_cached(&sql)?;
            let mut write =
                |row: &Row| statement.execute(params_from_iter(row.values.iter().map(Parameter)));
            guarded(db, || rows.iter().map(|row| write(row).map(|count| count as u64)).sum())
        })
        .await
    }
}

/// Does all of `work`, or none of it.
fn guarded<T>(db: &Connection, work: impl FnOnce() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    db.execute_batch("SAVEPOINT batch")?;
    match work() {
        Ok(done) => db.execute_batch("RELEASE batch").map(|()| done),
        // SQLite has rolled all back itself, as for a full disk.
        Err(error) if db.is_autocommit() => Err(error),
        Err(error) => db.execute_batch("ROLLBACK TO batch; RELEASE batch").and(Err(error)),
    }
}
