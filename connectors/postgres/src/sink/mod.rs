//! PostgreSQL as a [`Target`].
//!
//! A batch is one statement with an array parameter for each column, so the limit on parameters
//! never applies. If the user may set `session_replication_role`, that turns off foreign keys and
//! ordinary triggers for the sync.

mod arrays;
mod catalog;

use std::{borrow::Cow, pin::pin};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sillage_connector::{JobContext, join, problem};
use sillage_proto::{
    Error, Result,
    name::{TableName, quote},
    v1::{Column, Row, TypeKind as T, Value},
};
use sillage_sink::{
    Alter, ColumnDef, DataType, Dialect, Layout, Op, RowBatcher, STATE_TABLE, StateRow, TableDef,
    TableRef, Target, TargetInfo, fenced, receiver_gone, refused,
};
use tokio::sync::mpsc;
use tokio_postgres::types::Type;

use self::arrays::{Arrays, text};
use crate::{
    connection::{Connection, Server, error, get},
    copy_text,
};

/// The traits of PostgreSQL as a target.
pub const DIALECT: Dialect = Dialect {
    // PostgreSQL would silently truncate a longer name.
    is_name_too_long: |name| name.len() > 63,
    reads_text: true,
    nul_error: Some("PostgreSQL's text has no NUL character"),
    source_prefix: Some("postgres:"),
    foreign_key_grant: Some("GRANT SET ON PARAMETER session_replication_role"),
    ..Dialect::DEFAULT
};

struct Postgres {
    connection: Connection,
    info: TargetInfo,
    /// Whether the session has the replica role.
    is_replica: bool,
    uid: String,
    lease: String,
    /// The state table's name, quoted.
    state: String,
}

fn table(name: &TableRef) -> String {
    format!("{}.{}", quote(&name.schema), quote(&name.table))
}

/// SQL for the rows `s(c0, c1, …)` of the `count` arrays that follow the first `skipped`
/// parameters. With `unnest` under FROM, each array would first be copied into a table of its own.
fn unnested(skipped: usize, count: usize) -> String {
    let column = |at| format!("unnest(${}) AS c{at}", skipped + at + 1);
    format!("(SELECT {}) AS s", join(0..count, ", ", column))
}

/// SQL that inserts the rows of the first array parameters.
fn insert(table: &str, columns: &[&ColumnDef]) -> String {
    format!(
        "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
        join(columns, ", ", |column| quote(&column.name)),
        join(columns.iter().enumerate(), ", ", |(at, column)| format!("s.c{at}::{}", column.cast)),
        unnested(0, columns.len())
    )
}

fn is_about_a_row(error: &Error) -> bool {
    ["22", "23", "54", "P0"].iter().any(|class| error.sqlstate().starts_with(class))
}

/// Reads a line of COPY's text format.
fn copied(line: &[u8]) -> Row {
    let text = |field: Cow<[u8]>| String::from_utf8_lossy(&field)[..].into();
    let fields = copy_text::fields(line.strip_suffix(b"\n").unwrap_or(line));
    fields.map(|field| field.map_or(Value::NULL, text)).collect()
}

pub async fn connect(context: &JobContext) -> Result<Box<dyn Target>> {
    let (address, uid) = (&context.address, context.uid.clone());
    let server = Server::new(address)?;
    let connection = server.connect().await.map_err(|mut error| {
        if error.sqlstate() == "3D000" {
            let (database, user) = (quote(&server.database), quote(&server.user));
            error.message += &format!("; CREATE DATABASE {database} OWNER {user};");
        }
        error
    })?;
    let identity = connection.identity().await?;
    let is_replica = connection.batch_execute("SET session_replication_role = replica").await;
    let sql = "SELECT coalesce(current_schema(), 'public')::text, quote_ident(current_user), \
               pg_is_in_recovery(), coalesce(has_schema_privilege(current_schema(), 'CREATE'), \
               false) OR to_regclass($1) IS NOT NULL";
    let found = connection.query_one(sql, &[&STATE_TABLE]).await.map_err(error)?;
    let (schema, user): (String, String) = (get(&found, 0)?, get(&found, 1)?);
    let mut problems = Vec::new();
    if get(&found, 2)? {
        problems.push(problem("the target is a standby", "give the URL of its primary"));
    }
    if !get::<bool>(&found, 3)? {
        let fix = format!("GRANT USAGE, CREATE ON SCHEMA {} TO {user};", quote(&schema));
        problems.push(problem(format!("the user cannot create the table {STATE_TABLE}"), fix));
    }
    let state = table(&TableRef { schema: schema.clone(), table: STATE_TABLE.into() });
    let info = TargetInfo { dialect: &DIALECT, identity, default_schema: Some(schema), problems };
    let (is_replica, lease) = (is_replica.is_ok(), String::new());
    Ok(Box::new(Postgres { connection, info, is_replica, uid, lease, state }))
}

impl Postgres {
    async fn run(&self, sql: &str) -> Result<()> {
        self.connection.batch_execute(sql).await.map_err(error)
    }

    /// Runs a statement whose parameters are text, in one round trip.
    async fn query(&self, sql: &str, texts: &[Option<&str>]) -> Result<Vec<tokio_postgres::Row>> {
        let typed = Vec::from_iter(texts.iter().map(|text| (text as _, Type::TEXT)));
        self.connection.query_typed(sql, &typed).await.map_err(error)
    }

    async fn exists(&self, quoted: &str) -> Result<bool> {
        let sql = "SELECT 1 WHERE to_regclass($1) IS NOT NULL";
        Ok(!self.query(sql, &[Some(quoted)]).await?.is_empty())
    }

    async fn write_arrays(&self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        let (name, columns) = (table(&layout.name), layout.columns_of(op));
        let arrays = Arrays::default().with(&columns, rows);
        let arrays = arrays.parameters();
        let run =
            async |sql: String| self.connection.execute_typed(&sql, &arrays).await.map_err(error);

        let from = unnested(0, columns.len());
        let given = |at: usize| format!("s.c{at}::{}", columns[at].cast);
        let own = |at: usize| format!("t.{}", quote(&columns[at].name));
        let equal = |at: usize| format!("{} = {}", own(at), given(at));
        let all = || 0..columns.len();
        let insert = insert(&name, &columns);
        let sql = match op {
            Op::Insert => insert,
            Op::Update => {
                let found = join(layout.key.iter().copied(), " AND ", equal);
                let set = join(layout.settable(), ", ", |(at, column)| {
                    format!("{} = {}", quote(&column.name), given(at))
                });
                let update = format!("UPDATE {name} t SET {set} FROM {from} WHERE {found}");
                if !set.is_empty() && run(update).await? == rows.len() as u64 {
                    return Ok(());
                }
                format!("{insert} WHERE NOT EXISTS (SELECT FROM {name} t WHERE {found})")
            }
            // Not every type has equality, but all have text.
            Op::Delete if layout.key.is_empty() => format!(
                "WITH gone AS (SELECT ROW({})::text AS image, count(*) FROM {from} GROUP BY 1), \
                 found AS (SELECT t.tableoid AS part, t.ctid AS place, gone.count, row_number() \
                 OVER (PARTITION BY gone.image) AS n FROM {name} t JOIN gone ON gone.image = \
                 ROW({})::text) DELETE FROM {name} t USING found \
                 WHERE t.tableoid = found.part AND t.ctid = found.place AND found.n <= found.count",
                join(all(), ", ", |at| format!("s.c{at}::{}", columns[at].declared)),
                join(all(), ", ", own)
            ),
            Op::Delete => {
                format!("DELETE FROM {name} t USING {from} WHERE {}", join(all(), " AND ", equal))
            }
        };
        run(sql).await.map(drop)
    }
}

#[async_trait]
impl Target for Postgres {
    fn info(&self) -> &TargetInfo {
        &self.info
    }

    async fn stored(&mut self) -> Result<Option<StateRow>> {
        if !self.exists(&self.state).await? {
            return Ok(None);
        }
        let sql = format!("SELECT lease, lsn, state FROM {} WHERE job = $1", self.state);
        let read =
            |row| Ok(StateRow { lease: get(row, 0)?, position: get(row, 1)?, state: get(row, 2)? });
        self.query(&sql, &[Some(&self.uid)]).await?.first().map(read).transpose()
    }

    async fn claim(&mut self, lease: &str) -> Result<()> {
        let (state, own) = (&self.state, format!("sillage {} ", self.uid));
        if !self.exists(state).await? {
            // Two syncs can get here at once.
            self.run(&format!(
                "BEGIN; SELECT pg_advisory_xact_lock(hashtext('{STATE_TABLE}')); \
                 CREATE TABLE IF NOT EXISTS {state} (job text PRIMARY KEY, lease text NOT NULL, \
                 lsn text NOT NULL, state text NOT NULL); COMMIT"
            ))
            .await?;
        }
        let label = [Some(&*own), Some(lease)];
        self.query("SELECT set_config('application_name', $1 || $2, false)", &label).await?;
        // An earlier run that is frozen would hold its locks for as long as it stays so.
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = \
                   current_user AND datname = current_database() AND starts_with(application_name, \
                   $1) AND application_name < ($1 || $2) COLLATE \"C\"";
        self.query(end, &label).await?;
        let sql = format!(
            "INSERT INTO {state} AS t VALUES ($1, $2, '', '') ON CONFLICT (job) DO UPDATE \
             SET lease = $2 WHERE t.lease < $2 COLLATE \"C\""
        );
        self.query(&sql, &[Some(&self.uid), Some(lease)]).await?;
        self.lease = lease.into();
        Ok(())
    }

    async fn forget(&mut self) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE job = $1", self.state);
        self.query(&sql, &[Some(&self.uid)]).await.map(drop)
    }

    async fn begin(&mut self) -> Result<()> {
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL DEFERRED").await?;
        let sql = format!("SELECT 1 FROM {} WHERE job = $1 AND lease = $2 FOR UPDATE", self.state);
        let held = self.query(&sql, &[Some(&self.uid), Some(&self.lease)]).await?;
        if held.is_empty() { Err(fenced()) } else { Ok(()) }
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let table = &self.state;
        let sql =
            format!("UPDATE {table} SET lsn = $2, state = coalesce($3, state) WHERE job = $1");
        self.query(&sql, &[Some(&self.uid), Some(position), state]).await?;
        self.run("COMMIT").await
    }

    async fn describe(&mut self, name: &TableRef) -> Result<Option<TableDef>> {
        self.table_def(name).await
    }

    async fn relatives(&mut self, names: &[TableRef]) -> Result<Vec<String>> {
        let names = Vec::from_iter(names.iter().map(|own| TableName::new(&own.schema, &own.table)));
        self.connection.relatives(&names).await
    }

    async fn create(&mut self, name: &TableRef, columns: &[Column], key: &[String]) -> Result<()> {
        let mut parts = Vec::new();
        for column in columns {
            let rule = if column.not_null { " NOT NULL" } else { "" };
            parts.push(format!("{} {}{rule}", quote(&column.name), self.type_for(column).await?));
        }
        if !key.is_empty() {
            parts.push(format!("PRIMARY KEY ({})", join(key, ", ", |name| quote(name))));
        }
        let schema = "SELECT 1 FROM pg_namespace WHERE nspname = $1";
        if self.query(schema, &[Some(&name.schema)]).await?.is_empty() {
            self.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(&name.schema))).await?;
        }
        self.run(&format!("CREATE TABLE IF NOT EXISTS {} ({})", table(name), parts.join(", ")))
            .await
    }

    async fn alter(&mut self, name: &TableRef, alter: Alter<'_>) -> Result<()> {
        let name = table(name);
        let action = match alter {
            Alter::Add(column, _) => {
                format!("ADD {} {}", quote(&column.name), self.type_for(column).await?)
            }
            Alter::Fill(column, value) => {
                let sql =
                    format!("UPDATE {name} SET {} = $1::{}", quote(&column.name), column.cast);
                return self.query(&sql, &[text(value).as_deref()]).await.map(drop);
            }
            Alter::Rename(column, to) => format!("RENAME {} TO {}", quote(&column.name), quote(to)),
            Alter::Retype(column, ours, _) => {
                let (own, to) = (quote(&column.name), self.type_for(ours).await?);
                // Any type is read from text, but text would lose a rounding or the padding.
                let numbers = [T::Int16, T::Int32, T::Int64, T::Decimal, T::Float64];
                let is_number = numbers.contains(&ours.column_type().kind());
                let is_direct = match column.data_type {
                    DataType::Decimal { .. }
                    | DataType::Float32(_)
                    | DataType::Float64
                    | DataType::Bool => is_number,
                    DataType::Text { padded, .. } => padded && to == "bpchar",
                    _ => false,
                };
                let by = if is_direct { "" } else { "::text" };
                format!("ALTER {own} TYPE {to} USING {own}{by}::{to}")
            }
            Alter::AllowNull(column) => format!("ALTER {} DROP NOT NULL", quote(&column.name)),
            Alter::Drop(column) => format!("DROP {}", quote(&column.name)),
            Alter::DropTable => return self.run(&format!("DROP TABLE IF EXISTS {name}")).await,
        };
        // A table with checks still pending cannot be altered.
        self.run(&format!(
            "SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE {name} {action}; \
             SET CONSTRAINTS ALL DEFERRED"
        ))
        .await
    }

    async fn has_rows(&mut self, name: &TableRef) -> Result<bool> {
        Ok(!self.query(&format!("SELECT 1 FROM {} LIMIT 1", table(name)), &[]).await?.is_empty())
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let names = join(&layout.columns, ", ", |column| match column.data_type {
            // As text it would lose the spaces at its end.
            DataType::Text { chars: None, padded: true, .. } => quote(&column.name),
            DataType::Text { .. } => format!("{}::text", quote(&column.name)),
            DataType::Decimal { .. } => format!("{}::numeric", quote(&column.name)),
            _ => quote(&column.name),
        });
        let sql = format!("COPY (SELECT {names} FROM {}) TO STDOUT", table(&layout.name));
        let mut lines = pin!(self.connection.copy_out(&sql).await.map_err(error)?);
        let mut batcher = RowBatcher::default();
        while let Some(line) = lines.try_next().await.map_err(error)? {
            if let Some(batch) = batcher.push(copied(&line)) {
                rows.send(batch).await.map_err(receiver_gone)?;
            }
        }
        rows.send(batcher.finish()).await.map_err(receiver_gone)
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        let is_guarded = rows.len() > 1;
        let guard = async { if is_guarded { self.run("SAVEPOINT batch").await } else { Ok(()) } };
        // Pipelined: both are sent, in this order, before either is answered.
        let (guarded, written) = tokio::join!(biased; guard, self.write_arrays(layout, op, rows));
        guarded?;
        match written {
            Ok(()) if is_guarded => self.run("RELEASE batch").await,
            Err(error) if is_about_a_row(&error) => {
                if is_guarded {
                    self.run("ROLLBACK TO batch; RELEASE batch").await?;
                }
                Err(refused(error.message))
            }
            other => other,
        }
    }

    async fn exchange(&mut self, layout: &Layout, keys: &[Row], rows: &[Row]) -> Result<bool> {
        let (name, key) = (table(&layout.name), layout.columns_of(Op::Delete));
        let columns = layout.columns_of(Op::Insert);
        let found = join(key.iter().enumerate(), " AND ", |(at, column)| {
            format!("t.{} = s.c{at}::{}", quote(&column.name), column.cast)
        });
        // The count makes the delete finish before the first row is inserted.
        let sql = format!(
            "WITH gone AS (DELETE FROM {name} t USING {} WHERE {found} RETURNING 1) \
             {} WHERE (SELECT count(*) FROM gone) >= 0",
            unnested(columns.len(), key.len()),
            insert(&name, &columns)
        );
        let arrays = Arrays::default().with(&columns, rows).with(&key, keys);
        self.run("SAVEPOINT batch").await?;
        match self.connection.execute_typed(&sql, &arrays.parameters()).await.map_err(error) {
            Ok(_) => self.run("RELEASE batch").await.map(|()| true),
            Err(error) if is_about_a_row(&error) => {
                self.run("ROLLBACK TO batch; RELEASE batch").await.map(|()| false)
            }
            Err(error) => Err(error),
        }
    }
}
