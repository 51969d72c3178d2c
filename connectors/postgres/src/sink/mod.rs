//! PostgreSQL as a [`Target`].
//!
//! A batch is one statement with an array parameter for each column, so the limit on parameters
//! never applies. If the user may set `session_replication_role`, that turns off foreign keys and
//! ordinary triggers for the sync.

mod arrays;
mod catalog;
mod ddl;
mod types;

use std::{borrow::Cow, collections::HashSet, pin::pin};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sillage_connector::{JobContext, join, problem, retry};
use sillage_proto::{
    Error, Result,
    name::{TableName, quote},
    v1::{Column, Row, Value, job_report::Problem},
};
use sillage_sink::{
    Alter, ColumnDef, DataType, Dialect, Layout, Op, RowBatcher, STATE_TABLE, Sink, StateRow,
    TableDef, TableRef, TableSink, Target, TargetInfo, collided, dangling, fenced, receiver_gone,
    refused,
};
use tokio::sync::{OnceCell, mpsc};
use tokio_postgres::{Statement, types::Type};

use self::arrays::Arrays;
use crate::{
    connection::{Connection, Server, error, get},
    copy_text,
};

/// The traits of PostgreSQL as a target.
pub const DIALECT: Dialect = Dialect {
    // PostgreSQL would silently truncate a longer name.
    refuses_name: |name| name.len() > 63,
    reads_text: true,
    nul_error: Some("PostgreSQL's text has no NUL character"),
    source_prefix: Some("postgres:"),
    foreign_key_grant: Some("GRANT SET ON PARAMETER session_replication_role"),
    ..Dialect::DEFAULT
};

/// Who keeps a run of the sync waiting.
const BLOCKER: &str = "
SELECT CASE holder WHEN 0 THEN 'a prepared transaction' ELSE concat('process ', holder,
    ' (' || nullif(concat_ws(', ', 'user ' || b.usename, nullif(b.application_name, ''), b.state), '') || ')') END
FROM pg_stat_activity own, unnest(pg_blocking_pids(own.pid)) holder LEFT JOIN pg_stat_activity b ON b.pid = holder
WHERE own.datname = current_database() AND starts_with(own.application_name, $1) LIMIT 1";

/// The condition that the row `t` is one that [`Postgres::find`] has found.
const FOUND: &str = "t.tableoid = found.part AND t.ctid = found.place AND found.n <= found.count";

struct Postgres {
    connection: Connection,
    info: TargetInfo,
    /// Whether the session has the replica role.
    is_replica: bool,
    uid: String,
    lease: String,
    /// The state table's name, quoted.
    state: String,
    /// The statements that describe a table.
    catalog: OnceCell<Vec<Statement>>,
    /// Whether a transaction is open.
    is_open: bool,
    /// The described tables that are partitioned. The rows of any other's heirs are not ours.
    partitioned: HashSet<TableRef>,
    /// Those that have the index of their rows' hashes.
    indexed: HashSet<TableRef>,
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

pub async fn connect(context: &JobContext) -> Result<Box<dyn Sink>> {
    let (address, uid) = (&context.address, context.uid.clone());
    let server = Server::new(address)?;
    let connection = server.connect().await.map_err(|mut error| {
        if error.sqlstate() == "3D000" {
            let (database, user) = (quote(&server.database), quote(&server.user));
            // It is missing for a moment while it is restored.
            error = retry(format!("{error}; CREATE DATABASE {database} OWNER {user};"));
        }
        error
    })?;
    let identity = connection.identity().await?;
    // Row security then fails a statement, where it would hide rows. A backend that waits for a lock
    // notices when the sync has gone, on the systems that can tell.
    connection.batch_execute("SET row_security = off; SET jit = off").await.map_err(error)?;
    let _ = connection.batch_execute("SET client_connection_check_interval = '1s'").await;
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
    let (catalog, partitioned, indexed) = Default::default();
    Ok(TableSink::boxed(
        context,
        Postgres {
            connection,
            info,
            is_replica,
            uid,
            lease,
            state,
            catalog,
            is_open: false,
            partitioned,
            indexed,
        },
    ))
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

    /// A table that has been described, without the tables that merely inherit from it.
    fn only(&self, name: &TableRef) -> String {
        format!("{}{}", if self.partitioned.contains(name) { "" } else { "ONLY " }, table(name))
    }

    /// Ends the connections of this sync's runs whose leases are before `lease`. One that is frozen would
    /// hold its locks for as long as it stays so.
    async fn end_runs(&self, lease: &str) -> Result<()> {
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = \
                   current_user AND datname = current_database() AND starts_with(application_name, \
                   $1) AND application_name < ($1 || $2) COLLATE \"C\"";
        self.query(end, &[Some(&self.label()), Some(lease)]).await.map(drop)
    }

    /// How the `application_name` of this sync's runs starts. Their lease follows.
    fn label(&self) -> String {
        format!("sillage {} ", self.uid)
    }

    async fn exists(&self, quoted: &str) -> Result<bool> {
        let sql = "SELECT 1 WHERE to_regclass($1) IS NOT NULL";
        Ok(!self.query(sql, &[Some(quoted)]).await?.is_empty())
    }

    /// SQL for the table `found`, with as many rows of a table with no key as the given rows of `op` stand
    /// for. Not every type has equality, but all have text.
    fn find(&self, layout: &Layout, op: Op) -> String {
        let (columns, count) = (&layout.columns, layout.columns_of(op).len());
        let given =
            |at: usize| format!("s.c{}::{}", count - columns.len() + at, columns[at].declared);
        let own = |at: usize| format!("t.{}", quote(&columns[at].name));
        let [given_hash, own_hash] = match self.indexed.contains(&layout.name) {
            true => [ddl::row_hash(layout, given), ddl::row_hash(layout, own)],
            false => ["0", "0"].map(String::from),
        };
        format!(
            "WITH gone AS (SELECT ROW({})::text AS image, {given_hash} AS hash, count(*) FROM {} GROUP BY 1, 2), \
             found AS (SELECT t.tableoid AS part, t.ctid AS place, gone.count, row_number() \
             OVER (PARTITION BY gone.image) AS n FROM {} t JOIN gone ON gone.hash = {own_hash} \
             AND gone.image = ROW({})::text)",
            join(0..columns.len(), ", ", given),
            unnested(0, count),
            self.only(&layout.name),
            join(0..columns.len(), ", ", own)
        )
    }

    async fn write_arrays(&self, layout: &Layout, op: Op, rows: &[Row]) -> Result<u64> {
        let (name, columns) = (self.only(&layout.name), layout.columns_of(op));
        let from = unnested(0, columns.len());
        let given = |at: usize| format!("s.c{at}::{}", columns[at].cast);
        let own = |at: usize| format!("t.{}", quote(&columns[at].name));
        let equal = |at: usize| format!("{} = {}", own(at), given(at));
        let all = || 0..columns.len();
        let set = || {
            join(layout.settable(op), ", ", |(at, own)| {
                format!("{} = {}", quote(&own.name), given(at))
            })
        };
        let sql = match op {
            Op::Insert => insert(&table(&layout.name), &columns),
            Op::Delete if layout.key.is_empty() => {
                format!("{} DELETE FROM {name} t USING found WHERE {FOUND}", self.find(layout, op))
            }
            Op::Delete => {
                format!("DELETE FROM {name} t USING {from} WHERE {}", join(all(), " AND ", equal))
            }
            _ if layout.key.is_empty() => {
                let fixed = all().take(layout.columns.len()).filter(|&at| columns[at].is_fixed);
                let found = join(fixed.map(equal).chain([FOUND.into()]), " AND ", String::from);
                let (find, set) = (self.find(layout, op), set());
                format!("{find} UPDATE {name} t SET {set} FROM found, {from} WHERE {found}")
            }
            Op::Update | Op::Move => {
                let found = join(layout.matched(op), " AND ", |(at, _)| equal(at));
                match &*set() {
                    "" => format!("SELECT FROM {name} t, {from} WHERE {found}"),
                    set => format!("UPDATE {name} t SET {set} FROM {from} WHERE {found}"),
                }
            }
        };
        let arrays = Arrays::default().with(&columns, rows);
        self.connection.execute_typed(&sql, &arrays.parameters()).await.map_err(error)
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
        let (state, own) = (&self.state, self.label());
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
        self.end_runs(lease).await?;
        let sql = format!(
            "INSERT INTO {state} AS t VALUES ($1, $2, '', '') ON CONFLICT (job) DO UPDATE \
             SET lease = $2 WHERE t.lease < $2 COLLATE \"C\""
        );
        self.query(&sql, &[Some(&self.uid), Some(lease)]).await?;
        self.lease = lease.into();
        Ok(())
    }

    async fn blocker(&mut self) -> Result<Option<String>> {
        let found = self.query(BLOCKER, &[Some(&self.label())]).await?;
        found.first().map(|row| get(row, 0)).transpose()
    }

    async fn forget(&mut self) -> Result<()> {
        self.end_runs("~").await?;
        let sql = format!("DELETE FROM {} WHERE job = $1", self.state);
        self.query(&sql, &[Some(&self.uid)]).await.map(drop)
    }

    async fn begin(&mut self) -> Result<()> {
        self.is_open = true;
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
        self.is_open = false;
        self.connection.batch_execute("COMMIT").await.map_err(|cause| {
            let said = cause.as_db_error().filter(|said| said.code().code() == "23503");
            match said.and_then(|said| said.schema().zip(said.table())) {
                Some((schema, table)) => {
                    let table = TableRef { schema: schema.into(), table: table.into() };
                    dangling(&table, &error(cause).message)
                }
                None => error(cause),
            }
        })
    }

    async fn describe(&mut self, name: &TableRef) -> Result<Option<TableDef>> {
        let Some((def, is_partitioned)) = catalog::table_def(self, name).await? else {
            return Ok(None);
        };
        for (set, is_in) in
            [(&mut self.partitioned, is_partitioned), (&mut self.indexed, def.finds_rows)]
        {
            _ = if is_in { set.insert(name.clone()) } else { set.remove(name) };
        }
        Ok(Some(def))
    }

    async fn relatives(&mut self, names: &[TableRef]) -> Result<Vec<String>> {
        let names = Vec::from_iter(names.iter().map(|own| TableName::new(&own.schema, &own.table)));
        self.connection.relatives(&names).await
    }

    async fn review_rights(&mut self, name: &TableRef) -> Result<(Vec<Problem>, Vec<Problem>)> {
        let sql = "SELECT quote_ident(current_user) FROM pg_class \
                   WHERE oid = to_regclass($1) AND NOT pg_has_role(relowner, 'USAGE')";
        let warn = |row: &_| {
            let cause = format!(
                "the user does not own {name}, so a change of its schema will stop the sync"
            );
            Ok(problem(
                cause,
                format!("ALTER TABLE {} OWNER TO {};", table(name), get::<&str>(row, 0)?),
            ))
        };
        let found = self.query(sql, &[Some(&table(name))]).await?;
        Ok((Vec::new(), found.iter().map(warn).collect::<Result<_>>()?))
    }

    async fn rehearse(
        &mut self,
        name: &TableRef,
        columns: &[Column],
    ) -> Result<(Vec<Problem>, Vec<Problem>)> {
        ddl::rehearse(self, name, columns).await
    }

    async fn create(&mut self, name: &TableRef, columns: &[Column], key: &[String]) -> Result<()> {
        ddl::create(self, name, columns, key).await
    }

    async fn alter(&mut self, name: &TableRef, alter: Alter<'_>) -> Result<()> {
        ddl::alter(self, name, alter).await
    }

    async fn has_rows(&mut self, name: &TableRef) -> Result<bool> {
        Ok(!self
            .query(&format!("SELECT 1 FROM {} LIMIT 1", self.only(name)), &[])
            .await?
            .is_empty())
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let names = join(&layout.columns, ", ", |column| match column.data_type {
            DataType::Decimal { .. } => format!("{}::numeric", quote(&column.name)),
            _ => quote(&column.name),
        });
        let sql = format!("COPY (SELECT {names} FROM {}) TO STDOUT", self.only(&layout.name));
        let mut lines = pin!(self.connection.copy_out(&sql).await.map_err(error)?);
        let mut batcher = RowBatcher::default();
        while let Some(line) = lines.try_next().await.map_err(error)? {
            if let Some(batch) = batcher.push(copied(&line)) {
                rows.send(batch).await.map_err(receiver_gone)?;
            }
        }
        rows.send(batcher.finish()).await.map_err(receiver_gone)
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<u64> {
        let is_guarded = rows.len() > 1 || layout.is_tentative;
        let guard = async |sql| if is_guarded { self.run(sql).await } else { Ok(()) };
        // Pipelined: all are sent, in this order, before any is answered. If the write fails, so
        // does the release.
        let (guarded, written, released) = tokio::join!(
            biased;
            guard("SAVEPOINT batch"),
            self.write_arrays(layout, op, rows),
            guard("RELEASE batch")
        );
        guarded?;
        match written {
            Ok(count) => released.map(|()| count),
            Err(error) if is_about_a_row(&error) => {
                if is_guarded {
                    self.run("ROLLBACK TO batch; RELEASE batch").await?;
                }
                let is_collision = ["23503", "23505", "23P01"].contains(&error.sqlstate());
                Err(if is_collision { collided(error.message) } else { refused(error.message) })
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
            "WITH gone AS (DELETE FROM {} t USING {} WHERE {found} RETURNING 1) \
             {} WHERE (SELECT count(*) FROM gone) = {}",
            self.only(&layout.name),
            unnested(columns.len(), key.len()),
            insert(&name, &columns),
            keys.len()
        );
        let arrays = Arrays::default().with(&columns, rows).with(&key, keys);
        self.run("SAVEPOINT batch").await?;
        match self.connection.execute_typed(&sql, &arrays.parameters()).await.map_err(error) {
            Ok(count) if count == rows.len() as u64 => {
                self.run("RELEASE batch").await.map(|()| true)
            }
            Err(error) if !is_about_a_row(&error) => Err(error),
            _ => self.run("ROLLBACK TO batch; RELEASE batch").await.map(|()| false),
        }
    }
}
