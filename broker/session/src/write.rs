//! Decides where a write is evaluated.
//!
//! In an open transaction, a write is evaluated on the transaction's snapshot. An autocommit
//! INSERT, UPDATE or DELETE tries these in turn:
//!
//! 1. The leader, if the statement is short. It cannot conflict there, but other writers wait for
//!    it, so the leader defers a statement that takes too long.
//! 2. A snapshot on this node, retried after a conflict.
//! 3. The leader again, with a larger budget, so that other writers cannot starve the statement.
//! 4. A snapshot again, if the leader still defers it.

use sillage_core::{Command, Statement, Written, is_deferred};
use sillage_proto::{
    Lsn,
    name::{fold, matches},
    v1::{Operation, Parameter, TypeKind, operation::Kind},
};
use sillage_sql::{POSTGRES, ZONE, syntax::Write};
use sillage_storage::fault::{Fault, Result};

use crate::{
    cluster::lsn_of,
    context::Context,
    session::{Session, Status},
    transaction::{autocommit, is_conflict},
};

/// The largest statement, with its variables, that goes to the leader first.
const SHORT_BYTES: usize = 16 << 10;
/// The tries on a snapshot before the leader is asked for a larger budget.
const FIRST_TRIES: usize = 2;
/// The tries on a snapshot for a write that the leader cannot evaluate.
const LAST_TRIES: usize = 3;

/// Runs an INSERT, UPDATE or DELETE, whose source is `sql`, and sends its results.
pub fn statement(cx: &mut Context<'_>, write: &Write, sql: &str) -> Result<()> {
    cx.session.check_writable()?;
    let overriding = (cx.session.identity_insert.as_ref())
        .is_some_and(|table| matches(&table.to_string(), &write.table.table().to_string()));
    let on_snapshot = |cx: &mut Context<'_>| {
        cx.with_transaction(|txn, driver, variables| {
            txn.write(driver, variables, write, overriding)
        })
    };
    let (written, lsn) = match cx.session.status {
        Status::Idle => commit_alone(cx, sql, overriding, on_snapshot)?,
        _ => (on_snapshot(cx)?, None),
    };
    written.notices.into_iter().try_for_each(|notice| cx.notice(notice))?;
    if written.identity.is_some() {
        let identity = written.identity.into();
        cx.session.variables.declare("@@identity", identity, TypeKind::Int64.into())?;
    }
    if !written.columns.is_empty() {
        cx.send_rows(written.columns, written.rows)?;
    }
    cx.done(write.command(), Some(written.count), lsn)
}

/// Takes an autocommit statement through the steps that the module's header lists.
fn commit_alone(
    cx: &mut Context<'_>,
    sql: &str,
    overriding: bool,
    on_snapshot: impl Fn(&mut Context<'_>) -> Result<Written>,
) -> Result<(Written, Option<Lsn>)> {
    if let Some(done) = on_leader(cx.session, sql, overriding, false)? {
        return Ok(done);
    }
    let result = autocommit(cx, FIRST_TRIES, &on_snapshot);
    if !is_conflict(&result) {
        return result;
    }
    on_leader(cx.session, sql, overriding, true)?
        .map_or_else(|| autocommit(cx, LAST_TRIES, on_snapshot), Ok)
}

/// Has the leader evaluate and commit a statement, with the larger budget if it `insists`. Returns
/// `None` if the statement is too large to send, or the leader defers it.
fn on_leader(
    session: &Session,
    sql: &str,
    overriding: bool,
    insists: bool,
) -> Result<Option<(Written, Option<Lsn>)>> {
    let most = if insists { 64 * SHORT_BYTES } else { SHORT_BYTES };
    if sql.len() > most {
        return Ok(None);
    }
    let folded = fold(sql);
    let named = || {
        session.variables.iter().filter(|(name, _)| {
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
    let statement =
        Statement { sql: sql.into(), variables: variables.collect(), overriding, insists };
    match session.cluster.submit(session.request(Some(Command::Statement(statement)))) {
        Err(error) if is_deferred(&error) => Ok(None),
        Err(mut error) => {
            // The leader counts lines from the start of the statement, not of the text.
            error.facts.remove("line");
            Err(Fault::Refused(error))
        }
        Ok(outcome) => {
            let written = outcome.written.as_deref().cloned().unwrap_or_default();
            Ok(Some((written, lsn_of(&outcome))))
        }
    }
}

/// Runs the operations that a gRPC client would send, which is what DDL, COPY and procedures
/// become. Outside a transaction they commit at once, and the LSN is returned.
pub fn operations(cx: &mut Context<'_>, mut operations: Vec<Operation>) -> Result<Option<Lsn>> {
    cx.session.check_writable()?;
    cx.session.cluster.hash_secrets(&mut operations)?;
    // A view may name change tables, which only a session can read to check it.
    let has_view = operations.iter().any(|each| matches!(each.kind, Some(Kind::CreateView(_))));
    let on_snapshot = |cx: &mut Context<'_>, operations| {
        cx.with_transaction(|txn, driver, _| txn.operations(driver, operations))
    };
    match cx.session.status {
        Status::Idle if has_view => {
            Ok(autocommit(cx, LAST_TRIES, |cx| on_snapshot(cx, operations.clone()))?.1)
        }
        Status::Idle => {
            let command = Command::Write(sillage_core::Write::new(operations));
            Ok(lsn_of(&cx.session.cluster.submit(cx.session.request(Some(command)))?))
        }
        _ => on_snapshot(cx, operations).map(|()| None),
    }
}
