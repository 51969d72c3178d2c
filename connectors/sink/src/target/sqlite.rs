//! SQLite: a file on the node that leads. It is in WAL mode, so readers never hold a sync up, and
//! foreign keys and triggers are off for the sync's connection. All calls run on blocking threads.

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
use sillage_connector::{Address, postgres::quote};
use sillage_proto::v1::{TypeKind as T, value::Kind};

use super::*;
use crate::stop;

/// How long another writer is waited for, before the run fails and is tried again.
const BUSY: Duration = Duration::from_secs(5);
/// A longer log is cut back as soon as no reader needs it.
const WAL_BYTES: u64 = 8 << 20;

pub struct Sqlite {
    connection: Arc<Mutex<Connection>>,
    about: About,
    path: PathBuf,
    mark: String,
    lease: String,
    /// The size of the log when it was last reported as held by a reader.
    reported_bytes: u64,
}

fn error(error: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let message = format!("SQLite says: {error}");
    match error.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked) => {
            again(format!("{message}; the sync waits for the program that is writing the file"))
        }
        Some(DiskFull | SystemIoFailure | CannotOpen) => {
            again(format!("{message}; check the file, its folder and its disk"))
        }
        Some(ConstraintViolation | TypeMismatch | TooBig) => refused(message),
        _ => stop(message),
    }
}

struct Bound<'a>(&'a Value);

impl ToSql for Bound<'_> {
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

/// SQLite's rules of affinity, in their order.
fn holds(declared: &str) -> Holds {
    let declared = declared.to_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["INT"]) => Holds::Affinity { real: false },
        () if has(&["CHAR", "CLOB", "TEXT"]) => Holds::TEXT,
        () if has(&["BLOB"]) || declared.is_empty() => Holds::Anything,
        () => Holds::Affinity { real: has(&["REAL", "FLOA", "DOUB"]) },
    }
}

fn all<T>(
    db: &Connection,
    sql: &str,
    name: &str,
    read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    db.prepare(sql)?.query_map([name], read)?.collect()
}

fn shape(db: &Connection, table: &str) -> rusqlite::Result<Option<Shape>> {
    let sql = "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, hidden > 1 \
               FROM pragma_table_xinfo(?1)";
    let slots = all(db, sql, table, |row| {
        let declared: String = row.get(1)?;
        let plain = Slot::new(row.get(0)?, holds(&declared), declared, row.get(2)?);
        Ok(Slot { has_default: row.get(3)?, is_generated: row.get(4)?, ..plain })
    })?;
    if slots.is_empty() {
        return Ok(None);
    }
    let sql = "SELECT name FROM pragma_table_xinfo(?1) WHERE pk";
    let keys = vec![all(db, sql, table, |row| row.get(0))?];
    let mut shape = Shape { slots, unique: keys.concat(), keys, ..Shape::default() };
    let sql = "SELECT name, partial FROM pragma_index_list(?1) WHERE \"unique\"";
    for (index, is_partial) in all(db, sql, table, |row| <(String, bool)>::try_from(row))? {
        let sql = "SELECT name, coll FROM pragma_index_xinfo(?1) WHERE key";
        let parts = all(db, sql, &index, |row| <(Option<String>, String)>::try_from(row))?;
        for (column, _) in parts.iter().filter(|part| !part.1.eq_ignore_ascii_case("BINARY")) {
            for slot in shape.slots.iter_mut().filter(|slot| Some(&slot.name) == column.as_ref()) {
                slot.merges = Some("create the table anew, with no COLLATE on that column".into());
            }
        }
        // An expression or a condition can depend on any column.
        match Option::<Vec<_>>::from_iter(parts.into_iter().map(|part| part.0)) {
            Some(columns) if !is_partial => {
                shape.unique.extend(columns.clone());
                shape.keys.push(columns);
            }
            _ => shape.unique.extend(shape.slots.iter().map(|slot| slot.name.clone())),
        }
    }
    let sql = "SELECT t.name FROM sqlite_schema t, pragma_foreign_key_list(t.name) k \
               WHERE t.type = 'table' AND k.\"table\" = ?1 COLLATE NOCASE";
    shape.unguarded_children =
        all(db, sql, table, |row| Ok(Name { schema: String::new(), table: row.get(0)? }))?;
    Ok(Some(shape))
}

/// `OR ABORT` overrides a table's own rule to replace or to ignore a row in conflict.
fn statement(layout: &Layout, op: Op) -> String {
    let (name, slots) = (quote(&layout.name.table), layout.slots_of(op));
    let insert = format!(
        "INSERT OR ABORT INTO {name} ({}) VALUES ({})",
        list(&slots, ", ", |slot| quote(&slot.name)),
        list(&slots, ", ", |_| "?".into())
    );
    let equal = list(&slots, " AND ", |slot| format!("{} IS ? COLLATE BINARY", quote(&slot.name)));
    match op {
        Op::Insert => insert,
        Op::Update => {
            let key = list(layout.slots_of(Op::Delete), ", ", |slot| quote(&slot.name));
            let set = |(_, slot): (_, &Slot)| format!("{0} = excluded.{0}", quote(&slot.name));
            match &*list(layout.settable(), ", ", set) {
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
    let lost = |cause| again(format!("SQLite's thread has ended ({cause}); the sync starts anew"));
    tokio::task::spawn_blocking(work).await.map_err(lost)?.map_err(error)
}

impl Sqlite {
    pub async fn open(address: &Address, mark: String, access: Access) -> Result<Sqlite> {
        let (url, given) = (address.url(), PathBuf::from(address.path()));
        let is_plain = url.host_str().is_none_or(str::is_empty) && url.query().is_none();
        let (Some(folder), Some(file), true) =
            (given.parent(), given.file_name(), is_plain && given.is_absolute())
        else {
            let message =
                "the URL is not the absolute path of a file; write sqlite:///data/shop.db";
            return Err(Error::invalid(message));
        };
        let path = given.canonicalize().or_else(|_| Ok(folder.canonicalize()?.join(file)));
        let path = path.map_err(|cause: std::io::Error| {
            let folder = folder.display();
            again(format!("the node that leads has no folder {folder} ({cause}); create it"))
        })?;
        let about = About {
            dialect: Dialect::Sqlite,
            identity: format!("sqlite:{}", path.display()),
            default_schema: None,
            atomic_ddl: true,
            problems: Vec::new(),
        };
        let own = path.clone();
        let connection = Arc::new(Mutex::new(blocking(move || open(&own, access)).await?));
        Ok(Sqlite { connection, about, path, mark, lease: String::new(), reported_bytes: 0 })
    }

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
    fn about(&self) -> &About {
        &self.about
    }

    async fn stored(&mut self) -> Result<Option<Stored>> {
        self.trim_log().await?;
        let mark = self.mark.clone();
        self.with(move |db| {
            let sql = "SELECT 1 FROM sqlite_schema WHERE name = ?1";
            if !db.prepare(sql)?.exists([STATE_TABLE])? {
                return Ok(None);
            }
            let sql = format!("SELECT lease, lsn, state FROM {STATE_TABLE} WHERE job = ?1");
            let found = db.query_row(&sql, [mark], |row| row.try_into()).optional()?;
            Ok(found.map(|(lease, position, state)| Stored { lease, position, state }))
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
        let own = [self.mark.clone(), self.lease.clone()];
        let sql = format!(
            "INSERT INTO {STATE_TABLE} VALUES (?1, ?2, '', '') \
             ON CONFLICT (job) DO UPDATE SET lease = max(lease, ?2)"
        );
        self.with(move |db| db.execute(&sql, own).map(drop)).await
    }

    async fn forget(&mut self) -> Result<()> {
        let (sql, mark) = (format!("DELETE FROM {STATE_TABLE} WHERE job = ?1"), self.mark.clone());
        self.with(move |db| db.execute(&sql, [mark]).map(drop)).await
    }

    async fn begin(&mut self) -> Result<()> {
        let own = [self.mark.clone(), self.lease.clone()];
        let is_held = self.with(move |db| {
            db.execute_batch("BEGIN IMMEDIATE")?;
            let sql = format!("SELECT 1 FROM {STATE_TABLE} WHERE job = ?1 AND lease = ?2");
            db.prepare_cached(&sql)?.exists(own)
        });
        if is_held.await? { Ok(()) } else { Err(fenced()) }
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let (mark, position) = (self.mark.clone(), position.to_owned());
        let state = state.map(str::to_owned);
        self.with(move |db| {
            let sql = format!(
                "UPDATE {STATE_TABLE} SET lsn = ?2, state = ifnull(?3, state) WHERE job = ?1"
            );
            db.prepare_cached(&sql)?.execute(params![mark, position, state])?;
            db.execute_batch("COMMIT")
        })
        .await?;
        self.trim_log().await
    }

    async fn describe(&mut self, name: &Name) -> Result<Option<Shape>> {
        let table = name.table.clone();
        self.with(move |db| shape(db, &table)).await
    }

    /// Only the key refuses NULL, as SQLite cannot lift that rule later.
    async fn create(&mut self, name: &Name, columns: &[Column], key: &[String]) -> Result<()> {
        let mut parts = list(columns, ", ", |column| {
            let rule = if key.contains(&column.name) { " NOT NULL" } else { "" };
            format!("{} {}{rule}", quote(&column.name), type_for(column))
        });
        if !key.is_empty() {
            parts += &format!(", PRIMARY KEY ({})", list(key, ", ", |name| quote(name)));
        }
        self.run(format!("CREATE TABLE IF NOT EXISTS {} ({parts})", quote(&name.table))).await
    }

    async fn alter(&mut self, name: &Name, alter: Alter<'_>) -> Result<()> {
        let name = quote(&name.table);
        let head = format!("ALTER TABLE {name}");
        self.run(match alter {
            Alter::Add(column, _) => {
                format!("{head} ADD {} {}", quote(&column.name), type_for(column))
            }
            Alter::Fill(slot, value) => {
                let sql = format!("UPDATE {name} SET {} = ?1", quote(&slot.name));
                let value = value.clone();
                return self.with(move |db| db.execute(&sql, [Bound(&value)]).map(drop)).await;
            }
            Alter::Rename(slot, to) => {
                format!("{head} RENAME {} TO {}", quote(&slot.name), quote(to))
            }
            Alter::Retype(slot, column, _) if holds(type_for(column)) == slot.holds => {
                return Ok(());
            }
            Alter::Retype(slot, column, _) => {
                let (own, to) = (quote(&slot.name), type_for(column));
                format!(
                    "{head} ADD \"__$new\" {to}; UPDATE {name} SET \"__$new\" = {own}; \
                     {head} DROP {own}; {head} RENAME \"__$new\" TO {own}"
                )
            }
            Alter::AllowNull(slot) => format!("{head} ALTER {} DROP NOT NULL", quote(&slot.name)),
            Alter::Drop(slot) => format!("{head} DROP {}", quote(&slot.name)),
            Alter::DropTable => format!("DROP TABLE IF EXISTS {name}"),
        })
        .await
    }

    async fn has_rows(&mut self, name: &Name) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {}", quote(&name.table));
        self.with(move |db| db.prepare(&sql)?.exists([])).await
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let columns = list(&layout.slots, ", ", |slot| format!("t.{}", quote(&slot.name)));
        let sql = format!("SELECT {columns} FROM {} t", quote(&layout.name.table));
        let width = layout.slots.len();
        let is_read = self.with(move |db| {
            let mut statement = db.prepare(&sql)?;
            let (mut found, mut gather) = (statement.query([])?, Gather::default());
            while let Some(row) = found.next()? {
                let row = (0..width).map(|at| row.get_ref(at).map(value)).collect::<Result<_, _>>();
                if gather.push(row?).is_some_and(|batch| rows.blocking_send(batch).is_err()) {
                    return Ok(false);
                }
            }
            Ok(rows.blocking_send(gather.rows).is_ok())
        });
        if is_read.await? { Ok(()) } else { Err(unread(())) }
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        let (sql, rows) = (statement(layout, op), rows.to_vec());
        self.with(move |db| {
            let mut statement = db.prepare_cached(&sql)?;
            db.execute_batch("SAVEPOINT batch")?;
            let written = rows.iter().try_for_each(|row| {
                statement.execute(params_from_iter(row.values.iter().map(Bound))).map(drop)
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
