//! PostgreSQL. A batch is one statement with an array for each column, so no limit on
//! parameters applies. The replica role, where the user may take it, turns off foreign keys and
//! ordinary triggers.

mod arrays;
mod catalog;

use std::pin::pin;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sillage_connector::{
    Address,
    postgres::{Connection, Server, error, quote},
};
use sillage_proto::v1::TypeKind as T;
use tokio_postgres::types::Type;

use self::arrays::{Arrays, text};
use super::*;

pub struct Postgres {
    connection: Connection,
    about: About,
    is_replica: bool,
    mark: String,
    lease: String,
    /// The state table, quoted.
    state: String,
}

fn table(name: &Name) -> String {
    format!("{}.{}", quote(&name.schema), quote(&name.table))
}

/// The rows `s(c0, c1, …)` of the `count` arrays that follow the first `skipped` parameters. Under
/// FROM, each array would first be copied into a table of its own.
fn unnested(skipped: usize, count: usize) -> String {
    let column = |at| format!("unnest(${}) AS c{at}", skipped + at + 1);
    format!("(SELECT {}) AS s", list(0..count, ", ", column))
}

/// Inserts the rows of the first arrays.
fn insert(table: &str, slots: &[&Slot]) -> String {
    format!(
        "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
        list(slots, ", ", |slot| quote(&slot.name)),
        list(slots.iter().enumerate(), ", ", |(at, slot)| format!("s.c{at}::{}", slot.cast)),
        unnested(0, slots.len())
    )
}

fn is_about_a_row(error: &Error) -> bool {
    ["22", "23", "54", "P0"].iter().any(|class| error.sqlstate().starts_with(class))
}

/// Reads a line of COPY's text format.
fn copied(line: &[u8]) -> Row {
    let line = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
    let field = |field: &str| {
        let (mut text, mut chars) = (String::with_capacity(field.len()), field.chars());
        while let Some(next) = chars.next() {
            text.push(match (next == '\\').then(|| chars.next()).flatten() {
                Some('N') => return Value::NULL,
                Some('b') => '\x08',
                Some('f') => '\x0c',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some('v') => '\x0b',
                other => other.unwrap_or(next),
            });
        }
        text.into()
    };
    line.split('\t').map(field).collect()
}

impl Postgres {
    pub async fn connect(address: &Address, mark: String) -> Result<Postgres> {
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
            problems.push(problem(
                format!("the user cannot create the table {STATE_TABLE}"),
                format!("GRANT USAGE, CREATE ON SCHEMA {} TO {user};", quote(&schema)),
            ));
        }
        let state = table(&Name { schema: schema.clone(), table: STATE_TABLE.into() });
        let (dialect, default_schema) = (Dialect::Postgres, Some(schema));
        let about = About { dialect, identity, default_schema, atomic_ddl: true, problems };
        let (is_replica, lease) = (is_replica.is_ok(), String::new());
        Ok(Postgres { connection, about, is_replica, mark, lease, state })
    }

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
        let (name, slots) = (table(&layout.name), layout.slots_of(op));
        let arrays = Arrays::default().with(&slots, rows);
        let arrays = arrays.parameters();
        let run =
            async |sql: String| self.connection.execute_typed(&sql, &arrays).await.map_err(error);

        let from = unnested(0, slots.len());
        let given = |at: usize| format!("s.c{at}::{}", slots[at].cast);
        let own = |at: usize| format!("t.{}", quote(&slots[at].name));
        let equal = |at: usize| format!("{} = {}", own(at), given(at));
        let all = || 0..slots.len();
        let insert = insert(&name, &slots);
        let sql = match op {
            Op::Insert => insert,
            Op::Update => {
                let found = list(layout.key.iter().copied(), " AND ", equal);
                let set = list(layout.settable(), ", ", |(at, slot)| {
                    format!("{} = {}", quote(&slot.name), given(at))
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
                list(all(), ", ", |at| format!("s.c{at}::{}", slots[at].declared)),
                list(all(), ", ", own)
            ),
            Op::Delete => {
                format!("DELETE FROM {name} t USING {from} WHERE {}", list(all(), " AND ", equal))
            }
        };
        run(sql).await.map(drop)
    }
}

fn get<'a, T: tokio_postgres::types::FromSql<'a>>(
    row: &'a tokio_postgres::Row,
    at: usize,
) -> Result<T> {
    row.try_get(at).map_err(error)
}

#[async_trait]
impl Target for Postgres {
    fn about(&self) -> &About {
        &self.about
    }

    async fn stored(&mut self) -> Result<Option<Stored>> {
        if !self.exists(&self.state).await? {
            return Ok(None);
        }
        let sql = format!("SELECT lease, lsn, state FROM {} WHERE job = $1", self.state);
        let read =
            |row| Ok(Stored { lease: get(row, 0)?, position: get(row, 1)?, state: get(row, 2)? });
        self.query(&sql, &[Some(&self.mark)]).await?.first().map(read).transpose()
    }

    async fn claim(&mut self, lease: &str) -> Result<()> {
        let (state, own) = (&self.state, format!("sillage {} ", self.mark));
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
        self.query(&sql, &[Some(&self.mark), Some(lease)]).await?;
        self.lease = lease.into();
        Ok(())
    }

    async fn forget(&mut self) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE job = $1", self.state);
        self.query(&sql, &[Some(&self.mark)]).await.map(drop)
    }

    async fn begin(&mut self) -> Result<()> {
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL DEFERRED").await?;
        let sql = format!("SELECT 1 FROM {} WHERE job = $1 AND lease = $2 FOR UPDATE", self.state);
        let held = self.query(&sql, &[Some(&self.mark), Some(&self.lease)]).await?;
        if held.is_empty() { Err(fenced()) } else { Ok(()) }
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let sql = format!(
            "UPDATE {} SET lsn = $2, state = coalesce($3, state) WHERE job = $1",
            self.state
        );
        self.query(&sql, &[Some(&self.mark), Some(position), state]).await?;
        self.run("COMMIT").await
    }

    async fn describe(&mut self, name: &Name) -> Result<Option<Shape>> {
        self.shape(name).await
    }

    async fn relatives(&mut self, names: &[Name]) -> Result<Vec<String>> {
        let names = Vec::from_iter(names.iter().map(|own| TableName::new(&own.schema, &own.table)));
        self.connection.relatives(&names).await
    }

    async fn create(&mut self, name: &Name, columns: &[Column], key: &[String]) -> Result<()> {
        let mut parts = Vec::new();
        for column in columns {
            let rule = if column.not_null { " NOT NULL" } else { "" };
            parts.push(format!("{} {}{rule}", quote(&column.name), self.type_for(column).await?));
        }
        if !key.is_empty() {
            parts.push(format!("PRIMARY KEY ({})", list(key, ", ", |name| quote(name))));
        }
        let schema = "SELECT 1 FROM pg_namespace WHERE nspname = $1";
        if self.query(schema, &[Some(&name.schema)]).await?.is_empty() {
            self.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(&name.schema))).await?;
        }
        self.run(&format!("CREATE TABLE IF NOT EXISTS {} ({})", table(name), parts.join(", ")))
            .await
    }

    async fn alter(&mut self, name: &Name, alter: Alter<'_>) -> Result<()> {
        let name = table(name);
        let action = match alter {
            Alter::Add(column, _) => {
                format!("ADD {} {}", quote(&column.name), self.type_for(column).await?)
            }
            Alter::Fill(slot, value) => {
                let sql = format!("UPDATE {name} SET {} = $1::{}", quote(&slot.name), slot.cast);
                return self.query(&sql, &[text(value).as_deref()]).await.map(drop);
            }
            Alter::Rename(slot, to) => format!("RENAME {} TO {}", quote(&slot.name), quote(to)),
            Alter::Retype(slot, column, _) => {
                let (own, to) = (quote(&slot.name), self.type_for(column).await?);
                // Any type is read from text, but text would lose a rounding or the padding.
                let is_direct = match slot.holds {
                    Holds::Decimal { .. } | Holds::Float { .. } | Holds::Bool => matches!(
                        column.column_type().kind(),
                        T::Int16 | T::Int32 | T::Int64 | T::Decimal | T::Float64
                    ),
                    Holds::Text { padded, .. } => padded && to == "bpchar",
                    _ => false,
                };
                let by = if is_direct { "" } else { "::text" };
                format!("ALTER {own} TYPE {to} USING {own}{by}::{to}")
            }
            Alter::AllowNull(slot) => format!("ALTER {} DROP NOT NULL", quote(&slot.name)),
            Alter::Drop(slot) => format!("DROP {}", quote(&slot.name)),
            Alter::DropTable => return self.run(&format!("DROP TABLE IF EXISTS {name}")).await,
        };
        // A table with checks still pending cannot be altered.
        self.run(&format!(
            "SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE {name} {action}; \
             SET CONSTRAINTS ALL DEFERRED"
        ))
        .await
    }

    async fn has_rows(&mut self, name: &Name) -> Result<bool> {
        Ok(!self.query(&format!("SELECT 1 FROM {} LIMIT 1", table(name)), &[]).await?.is_empty())
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let columns = list(&layout.slots, ", ", |slot| match slot.holds {
            // As text it would lose the spaces at its end.
            Holds::Text { chars: None, padded: true, .. } => quote(&slot.name),
            Holds::Text { .. } => format!("{}::text", quote(&slot.name)),
            Holds::Decimal { .. } => format!("{}::numeric", quote(&slot.name)),
            _ => quote(&slot.name),
        });
        let sql = format!("COPY (SELECT {columns} FROM {}) TO STDOUT", table(&layout.name));
        let mut lines = pin!(self.connection.copy_out(&sql).await.map_err(error)?);
        let mut gather = Gather::default();
        while let Some(line) = lines.try_next().await.map_err(error)? {
            if let Some(batch) = gather.push(copied(&line)) {
                rows.send(batch).await.map_err(unread)?;
            }
        }
        rows.send(gather.rows).await.map_err(unread)
    }

    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<()> {
        let is_guarded = rows.len() > 1;
        let guard = async { if is_guarded { self.run("SAVEPOINT batch").await } else { Ok(()) } };
        // Both are sent, in this order, before either is answered.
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
        let (name, key) = (table(&layout.name), layout.slots_of(Op::Delete));
        let slots = layout.slots_of(Op::Insert);
        let found = list(key.iter().enumerate(), " AND ", |(at, slot)| {
            format!("t.{} = s.c{at}::{}", quote(&slot.name), slot.cast)
        });
        // The count makes the delete finish before the first row is inserted.
        let sql = format!(
            "WITH gone AS (DELETE FROM {name} t USING {} WHERE {found} RETURNING 1) \
             {} WHERE (SELECT count(*) FROM gone) >= 0",
            unnested(slots.len(), key.len()),
            insert(&name, &slots)
        );
        let arrays = Arrays::default().with(&slots, rows).with(&key, keys);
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
