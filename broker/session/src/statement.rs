//! Dispatches one statement. `sillage_sql` interprets control flow and variables, and calls back
//! through [`Stage`] for every other kind of statement.

use sillage_core::{Command, Request};
use sillage_proto::{
    Error, Reason,
    name::{TableName, matches},
    v1::{Operation, Row, operation},
};
use sillage_sql::{
    Binder, Datum, Executor, Flow, Host, Stage, Variables,
    error::instead,
    interpret,
    syntax::{Kind, Query, Reading, Scope, Statement, check_database},
};
use sillage_storage::fault::{Fault, Result};

use crate::{
    client::Text,
    cluster::lsn_of,
    context::{Context, RowWriter},
    copy, path,
    procedures::Procedure,
    savepoint, transaction, write,
};

/// Runs a top-level statement under `statement_timeout`. `Break` means that it ran a RETURN.
pub fn run(cx: &mut Context<'_>, statement: &Statement) -> Result<Flow> {
    cx.outbox.set_timeout(cx.session.settings.statement_timeout());
    cx.outbox.check_canceled()?;
    cx.session.declare_zone()?;
    let source = (&*cx.text.sql, cx.reading);
    let Some((sql, qualified)) = path::apply(cx.session, cx.outbox, source, statement)? else {
        return interpret(cx, statement);
    };
    let text =
        &Text { sql, parameters: Vec::new(), id: cx.text.id.clone(), framing: cx.text.framing };
    let mut cx = Context { session: cx.session, outbox: cx.outbox, text, reading: cx.reading };
    interpret(&mut cx, &qualified).map_err(|fault| match fault {
        Fault::Refused(error) if let Some(line) = error.fact::<u64>("line") => {
            error.with("line", statement.line + line - 1).into()
        }
        other => other,
    })
}

impl Stage for Context<'_> {
    fn variables(&mut self) -> &mut Variables {
        &mut self.session.variables
    }

    fn read<T>(&mut self, read: impl FnOnce(&dyn Host) -> Result<T>) -> Result<T> {
        self.with_transaction(|txn, driver, variables| txn.read(driver, variables, read))
    }

    fn print(&mut self, text: String) -> Result<()> {
        self.notice(text)
    }

    fn perform(&mut self, statement: &Statement) -> Result<()> {
        perform(self, statement)
    }
}

fn perform(cx: &mut Context<'_>, statement: &Statement) -> Result<()> {
    if !matches!(statement.kind, Kind::Commit | Kind::Rollback | Kind::RollbackTo(_)) {
        cx.session.check_not_failed()?;
    }
    match &statement.kind {
        Kind::Query(query) => select(cx, query, None),
        Kind::CopyOut { query, options } => select(cx, query, Some(options)),
        Kind::Write(write) => {
            let sql = &cx.text.sql[statement.span.clone()];
            write::statement(cx, write, write.respelled.as_deref().unwrap_or(sql))
        }
        Kind::Copy { table, columns, options } => copy::run(cx, table, columns, options),
        Kind::Operations { command, operations, databases, quoted } => {
            check_case(cx, operations, quoted)?;
            databases.iter().try_for_each(|named| check_database(named, &cx.session.database))?;
            let lsn = write::operations(cx, operations.clone())?;
            cx.done(command, None, lsn)
        }
        Kind::CreateDatabase { name, if_not_exists } => {
            database_ddl(cx, "CREATE DATABASE", name, Command::CreateDatabase(*if_not_exists))
        }
        Kind::DropDatabase { name, if_exists } => {
            database_ddl(cx, "DROP DATABASE", name, Command::DropDatabase(*if_exists))
        }
        Kind::Use(name) => {
            if !matches(name, &cx.session.database) {
                cx.session.check_outside("USE")?;
            }
            cx.session.database = cx.session.cluster.latest()?.catalog.database(name)?.name.clone();
            cx.done("USE", None, None)
        }
        Kind::Begin { .. } | Kind::Commit | Kind::Rollback => {
            transaction::control(cx, &statement.kind)
        }
        Kind::Savepoint(name) => savepoint::set(cx, name),
        Kind::Release(name) => savepoint::release(cx, name),
        Kind::RollbackTo(name) => savepoint::roll_back(cx, name),
        Kind::Execute { name, arguments, status } => {
            name.check_database(&cx.session.database)?;
            let procedure = Procedure::find(name)?;
            let values = procedure.evaluate_arguments(cx, arguments)?;
            // A failure ends the text, so the return status is always that of success.
            status.as_ref().map(|name| cx.variables().assign(name, 0.into())).transpose()?;
            procedure.call(cx, values)
        }
        Kind::Set { name, value, scope } => {
            cx.session.set(name, value.as_deref(), *scope, cx.reading)?;
            cx.done("SET", None, None)
        }
        Kind::Reset(name) => {
            cx.session.set(name, None, Scope::Session, cx.reading)?;
            cx.done(if cx.reading == Reading::Postgres { "RESET" } else { "SET" }, None, None)
        }
        Kind::IdentityInsert(table) => {
            cx.session.identity_insert = table.as_ref().map(|name| name.table());
            Ok(())
        }
        Kind::Show(name) => {
            let (column, value) = cx.session.show(name)?;
            cx.send_rows(vec![column], [Row::from_iter([value.into()])])?;
            cx.done("SHOW", None, None)
        }
        Kind::Forget(command) => {
            if command == "DISCARD ALL" {
                cx.session.check_outside(command)?;
                cx.session.discard()?;
            }
            cx.done(command, None, None)
        }
        Kind::Control(_) => interpret(cx, statement).map(drop),
    }
}

fn select(
    cx: &mut Context<'_>,
    query: &Query,
    copy: Option<&[(String, Option<String>)]>,
) -> Result<()> {
    let outbox = cx.outbox;
    let count = cx.read(|host| {
        let plan = Binder::new(host).result(query)?;
        let mut writer = RowWriter::start(outbox, plan.columns.clone(), copy)?;
        Executor::new(host).rows(&plan, &mut |row| {
            writer.push(row.iter().map(Datum::to_value).collect()).map(Flow::Continue)
        })?;
        writer.flush()
    })?;
    cx.done(if copy.is_some() { "COPY" } else { "SELECT" }, Some(count), None)
}

/// Refuses IF EXISTS or IF NOT EXISTS on a quoted name that matches an object only if case is
/// ignored. Sillage would take that object, where PostgreSQL would not: there,
/// `DROP TABLE IF EXISTS "Users"` leaves a table `users` alone.
fn check_case(cx: &mut Context<'_>, operations: &[Operation], quoted: &[TableName]) -> Result<()> {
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
    cx.with_transaction(|_, driver, _| {
        let database = &driver.system.database;
        for name in quoted {
            let view = || database.find_view(name).map(|def| &def.view.name);
            let found = database.find_table(name).map(|table| &table.def.name).or_else(view);
            if found.is_some_and(|own| *own != name.table && own.to_ascii_lowercase() != name.table)
            {
                let what = format!("{name}, which differs from another name only in case,");
                return Err(instead(what, "choose another name, or leave the quotes out").into());
            }
        }
        Ok(())
    })
}

/// Runs CREATE DATABASE or DROP DATABASE.
fn database_ddl(cx: &mut Context<'_>, what: &str, name: &str, command: Command) -> Result<()> {
    cx.session.check_outside(what)?;
    cx.session.check_writable()?;
    if name.is_empty() {
        return Err(Error::invalid("the name of the database is empty; give one").into());
    }
    if matches!(command, Command::DropDatabase(_)) && matches(name, &cx.session.database) {
        let error =
            Error::new(Reason::InUse, "that is the session's own database; USE another first");
        return Err(error.with("sqlstate", "55006").into());
    }
    let request = Request { database: name.into(), ..cx.session.request(Some(command)) };
    let outcome = cx.session.cluster.submit(request)?;
    cx.done(what, None, lsn_of(&outcome))
}
