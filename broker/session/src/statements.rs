//! What each statement does in a session, and what its caller is told.

use std::ops::ControlFlow;

use prost::Message;
use sillage_core::{Command, Request, Written, is_deferred};
use sillage_proto::{
    Error, Lsn, Reason, limits,
    name::{TableName, matches},
    v1::{Column, Operation, Parameter, Row, TypeKind, operation, sql_result as results},
};
use sillage_sql::{
    Binder, Datum, Executor, Host, POSTGRES, Stage, Variables, ZONE,
    error::instead,
    syntax::{Kind, Query, Reading, Scope, Statement, Write, check_database},
};
use sillage_storage::fault::{Fault, Result};

use crate::{
    Client,
    session::Runner,
    transactions::{State, is_conflict, lsn_of},
};

/// A write that commits by itself goes to the leader first if it is this short, with its values.
const SHORT_BYTES: usize = 16 << 10;
/// What one message of rows holds.
const BATCH_BYTES: usize = 128 << 10;
/// How often such a write is tried on a snapshot before the leader is asked to give it more
/// time; and how often after, if that is not enough.
const TRIES: (usize, usize) = (2, 3);

/// Sends the rows of one result.
struct Batches<'a> {
    client: &'a dyn Client,
    rows: Vec<Row>,
    bytes: usize,
    count: u64,
}

impl<'a> Batches<'a> {
    fn start(client: &'a dyn Client, columns: Vec<Column>) -> Result<Batches<'a>> {
        client.send(results::Kind::Columns(results::Columns { columns }))?;
        Ok(Batches { client, rows: Vec::new(), bytes: 0, count: 0 })
    }

    fn push(&mut self, row: Row) -> Result<()> {
        let bytes = 8 + row.encoded_len();
        if bytes > 2 * limits::ROW_BYTES {
            return Err(Error::limit(
                2 * limits::ROW_BYTES,
                "a row of the result is over 128 MiB; select less",
            )
            .into());
        }
        (self.bytes, self.count) = (self.bytes + bytes, self.count + 1);
        self.rows.push(row);
        if self.bytes >= BATCH_BYTES { self.flush().map(drop) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<u64> {
        if std::mem::take(&mut self.bytes) > 0 {
            self.client.send(results::Kind::Rows(results::Rows {
                rows: std::mem::take(&mut self.rows),
            }))?;
        }
        Ok(self.count)
    }
}

impl Stage for Runner<'_> {
    fn variables(&mut self) -> &mut Variables {
        &mut self.session.variables
    }

    fn read<T>(&mut self, read: impl FnOnce(&dyn Host) -> Result<T>) -> Result<T> {
        self.session
            .with_work(self.client, |work, driver, variables| work.read(driver, variables, read))
    }

    fn print(&mut self, text: String) -> Result<()> {
        Ok(self.client.send(results::Kind::Notice(text))?)
    }

    fn perform(&mut self, statement: &Statement) -> Result<()> {
        if !matches!(statement.kind, Kind::Commit | Kind::Rollback) {
            self.session.check_not_failed()?;
        }
        match &statement.kind {
            Kind::Query(query) => self.query(query),
            Kind::Write(write) => {
                let sql = &self.text.sql[statement.span.clone()];
                self.write(write, write.respelled.as_deref().unwrap_or(sql))
            }
            Kind::Copy { table, columns, options } => self.copy(table, columns, options),
            Kind::Operations { command, operations, databases, quoted } => {
                self.check_case(operations, quoted)?;
                databases
                    .iter()
                    .try_for_each(|named| check_database(named, &self.session.database))?;
                let lsn = self.operations(operations.clone())?;
                self.done(command, None, lsn)
            }
            Kind::CreateDatabase { name, if_not_exists } => {
                self.database("CREATE DATABASE", name, Command::CreateDatabase(*if_not_exists))
            }
            Kind::DropDatabase { name, if_exists } => {
                self.database("DROP DATABASE", name, Command::DropDatabase(*if_exists))
            }
            Kind::Use(name) => {
                if !matches(name, &self.session.database) {
                    self.session.check_outside("USE")?;
                }
                self.session.database =
                    self.session.cluster.latest()?.catalog.database(name)?.name.clone();
                self.done("USE", None, None)
            }
            Kind::Begin { .. } | Kind::Commit | Kind::Rollback => self.transact(&statement.kind),
            Kind::Execute { name, arguments, status } => {
                self.execute(name, arguments, status.as_deref())
            }
            Kind::Set { name, value, scope } => {
                self.set(name, value.as_deref(), *scope)?;
                self.done("SET", None, None)
            }
            Kind::Reset(name) => {
                self.set(name, None, Scope::Session)?;
                self.done(
                    if self.reading == Reading::Postgres { "RESET" } else { "SET" },
                    None,
                    None,
                )
            }
            Kind::IdentityInsert(table) => {
                self.session.identity_insert = table.as_ref().map(|name| name.table());
                Ok(())
            }
            Kind::Show(name) => {
                let (column, value) = self.session.show(name)?;
                self.give("SHOW", vec![column], [Row::from_iter([value.into()])]).map(drop)
            }
            Kind::Forget(command) => {
                if command == "DISCARD ALL" {
                    self.session.check_outside(command)?;
                    let settings = self.session.settings.discarded();
                    *self.session = crate::Session::open(
                        self.session.cluster.clone(),
                        self.session.login,
                        &self.session.database,
                        String::new(),
                    )?;
                    self.session.settings = settings;
                }
                self.done(command, None, None)
            }
            Kind::Control(_) => sillage_sql::interpret(self, statement).map(drop),
        }
    }
}

impl Runner<'_> {
    pub fn done(&mut self, command: &str, rows: Option<u64>, lsn: Option<Lsn>) -> Result<()> {
        rows.inspect(|&rows| self.session.variables.count_rows(rows));
        let done =
            results::Done { command: command.into(), rows, lsn: lsn.map(|lsn| lsn.to_string()) };
        Ok(self.client.send(results::Kind::Done(done))?)
    }

    fn send_rows(&self, columns: Vec<Column>, rows: impl IntoIterator<Item = Row>) -> Result<u64> {
        let mut batches = Batches::start(self.client, columns)?;
        rows.into_iter().try_for_each(|row| batches.push(row))?;
        batches.flush()
    }

    /// Gives a whole result.
    pub fn give(
        &mut self,
        command: &str,
        columns: Vec<Column>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Result<()> {
        let count = self.send_rows(columns, rows)?;
        self.done(command, Some(count).filter(|_| command == "SELECT"), None)
    }

    fn query(&mut self, query: &Query) -> Result<()> {
        let client = self.client;
        let count = self.read(|host| {
            let plan = Binder::new(host).query(query)?;
            let mut batches = Batches::start(client, plan.columns.clone())?;
            Executor::new(host).rows(&plan, &mut |row| {
                batches.push(row.iter().map(Datum::to_value).collect()).map(ControlFlow::Continue)
            })?;
            batches.flush()
        })?;
        self.done("SELECT", Some(count), None)
    }

    fn write(&mut self, write: &Write, sql: &str) -> Result<()> {
        self.session.check_writable()?;
        let overriding = self
            .session
            .identity_insert
            .as_ref()
            .is_some_and(|table| matches(&table.to_string(), &write.table.table().to_string()));
        let (written, lsn) = match self.session.state {
            State::Idle => self.write_alone(write, sql, overriding)?,
            _ => (
                self.session.with_work(self.client, |work, driver, variables| {
                    work.write(driver, variables, write, overriding)
                })?,
                None,
            ),
        };
        written.notices.into_iter().try_for_each(|notice| self.print(notice))?;
        if written.identity.is_some() {
            self.session.variables.declare(
                "@@identity",
                written.identity.into(),
                TypeKind::Int64.into(),
            )?;
        }
        if !written.columns.is_empty() {
            self.send_rows(written.columns, written.rows)?;
        }
        self.done(write.command(), Some(written.count), lsn)
    }

    fn write_alone(
        &mut self,
        write: &Write,
        sql: &str,
        overriding: bool,
    ) -> Result<(Written, Option<Lsn>)> {
        let on_snapshot = |this: &mut Self, tries| {
            this.alone(tries, |work, driver, variables| {
                work.write(driver, variables, write, overriding)
            })
        };
        if let Some(done) = self.on_leader(sql, overriding, false)? {
            return Ok(done);
        }
        let result = on_snapshot(self, TRIES.0);
        if !is_conflict(&result) {
            return result;
        }
        self.on_leader(sql, overriding, true)?.map_or_else(|| on_snapshot(self, TRIES.1), Ok)
    }

    /// `None` if the statement is not one for the leader.
    fn on_leader(
        &mut self,
        sql: &str,
        overriding: bool,
        insists: bool,
    ) -> Result<Option<(Written, Option<Lsn>)>> {
        let most = if insists { 64 * SHORT_BYTES } else { SHORT_BYTES };
        if sql.len() > most {
            return Ok(None);
        }
        let folded = sillage_proto::name::fold(sql);
        let named = || {
            self.session.variables.iter().filter(|(name, _)| {
                ["@@identity", POSTGRES, ZONE].contains(&name.as_str()) || folded.contains(*name)
            })
        };
        if sql.len() + named().map(|(_, (value, _))| value.size()).sum::<usize>() > most {
            return Ok(None);
        }
        let variables = named().map(|(name, (value, of))| Parameter {
            name: name.clone(),
            value: Some(value.to_value()),
            r#type: of.kind,
        });
        let statement = sillage_core::Statement {
            sql: sql.into(),
            variables: variables.collect(),
            overriding,
            insists,
        };
        match self.session.cluster.submit(self.session.request(Some(Command::Statement(statement))))
        {
            Err(error) if is_deferred(&error) => Ok(None),
            Err(mut error) => {
                error.facts.remove("line");
                Err(Fault::Refused(error))
            }
            Ok(outcome) => Ok(Some((
                outcome.written.clone().map(|written| *written).unwrap_or_default(),
                lsn_of(&outcome),
            ))),
        }
    }

    /// Runs operations, and gives the LSN if they commit by themselves.
    pub fn operations(&mut self, mut operations: Vec<Operation>) -> Result<Option<Lsn>> {
        self.session.check_writable()?;
        self.session.cluster.hash_secrets(&mut operations)?;
        // Only a session can check a view of change tables.
        let has_view = operations
            .iter()
            .any(|operation| matches!(operation.kind, Some(operation::Kind::CreateView(_))));
        match self.session.state {
            State::Idle if has_view => Ok(self
                .alone(TRIES.1, |work, driver, _| work.operations(driver, operations.clone()))?
                .1),
            State::Idle => {
                let command = Command::Write(sillage_core::Write::new(operations));
                Ok(lsn_of(&self.session.cluster.submit(self.session.request(Some(command)))?))
            }
            _ => self
                .session
                .with_work(self.client, |work, driver, _| work.operations(driver, operations))
                .map(|()| None),
        }
    }

    /// To PostgreSQL, `DROP TABLE IF EXISTS "Users"` leaves a table `users` alone.
    fn check_case(&mut self, operations: &[Operation], quoted: &[TableName]) -> Result<()> {
        let is_conditional = |operation: &Operation| match &operation.kind {
            Some(operation::Kind::CreateTable(create)) => create.if_not_exists,
            Some(operation::Kind::AlterTable(alter)) => alter.if_exists,
            Some(operation::Kind::DropTable(drop)) => drop.if_exists,
            Some(operation::Kind::DropView(drop)) => drop.if_exists,
            _ => false,
        };
        if quoted.is_empty() || !operations.iter().any(is_conditional) {
            return Ok(());
        }
        self.session.with_work(self.client, |_, driver, _| {
            let database = &driver.system.database;
            for name in quoted {
                let view = || database.find_view(name).map(|def| &def.view.name);
                let found = database.find_table(name).map(|table| &table.def.name).or_else(view);
                if found
                    .is_some_and(|own| *own != name.table && own.to_ascii_lowercase() != name.table)
                {
                    let what = format!("{name}, which differs from another name only in case,");
                    return Err(
                        instead(what, "choose another name, or leave the quotes out").into()
                    );
                }
            }
            Ok(())
        })
    }

    fn database(&mut self, what: &str, name: &str, command: Command) -> Result<()> {
        self.session.check_outside(what)?;
        self.session.check_writable()?;
        if name.is_empty() {
            return Err(Error::invalid("the name of the database is empty; give one").into());
        }
        if matches!(command, Command::DropDatabase(_)) && matches(name, &self.session.database) {
            let error =
                Error::new(Reason::InUse, "that is the session's own database; USE another first");
            return Err(error.with("sqlstate", "55006").into());
        }
        let outcome = self
            .session
            .cluster
            .submit(Request { database: name.into(), ..self.session.request(Some(command)) })?;
        self.done(what, None, lsn_of(&outcome))
    }
}
