//! Commits, and the statements that begin and end a transaction.
//!
//! Transactions use optimistic concurrency. A commit sends what the transaction read and wrote to
//! the leader, which refuses it with a conflict if any of those reads is out of date. An autocommit
//! statement is retried after a conflict, so its client seldom sees one.

use sillage_core::{Command, Part, Prepared, Request, Transaction};
use sillage_proto::{Lsn, Reason, v1::RequestId};
use sillage_sql::{
    error::{instead, misuse},
    syntax::{Kind, Reading},
};
use sillage_storage::fault::{Fault, Result};

use crate::{cluster::lsn_of, context::Context, session::Status};

pub fn is_conflict<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Fault::Refused(error)) if error.reason == Reason::Conflict)
}

/// Commits the open transaction, and returns its LSN if it changed anything. The session is idle
/// afterwards, whether or not the commit succeeds.
pub fn commit(cx: &mut Context<'_>, id: Option<RequestId>) -> Result<Option<Lsn>> {
    // The transaction's settings apply to its commit, and persist only if that succeeds.
    let header = Request { id, ..cx.session.request(None) };
    let settings = cx.session.settings.roll_back();
    let lsn = match cx.session.enter(Status::Idle) {
        Status::Open { transaction: Some(transaction), .. } => submit(cx, *transaction, header)?,
        _ => None,
    };
    settings.into_iter().for_each(|settings| cx.session.settings.commit(settings));
    Ok(lsn)
}

/// Sends a transaction to the leader: in one request if it has one part, and else as a stream.
fn submit(cx: &Context<'_>, transaction: Transaction, header: Request) -> Result<Option<Lsn>> {
    let (cluster, driver) = (&cx.session.cluster, cx.session.driver(cx.outbox, &transaction)?);
    let (mut parts, _lease) = transaction.prepare(&driver, header.id.is_some())?;
    let Some(last) = parts.pop().map(Box::new) else { return Ok(None) };
    if parts.is_empty() {
        let request = Request { command: Some(Command::Prepared(last)), ..header };
        return Ok(lsn_of(&cluster.submit(request)?));
    }
    let mut stream = cluster.stream();
    for part in parts {
        let part = Part { prepared: Some(Box::new(part)), ..Part::default() };
        if let Some(lsn) = lsn_of(&stream.send(header.clone(), part)?) {
            return Ok(Some(lsn));
        }
    }
    let last = Part { prepared: Some(last), commit: true, ..Part::default() };
    Ok(lsn_of(&stream.send(header, last)?))
}

/// Runs `body` in a transaction of its own and commits it, leaving the session idle.
fn atomically<'a, T>(
    cx: &mut Context<'a>,
    id: Option<RequestId>,
    body: impl FnOnce(&mut Context<'a>) -> Result<T>,
) -> Result<(T, Option<Lsn>)> {
    cx.session.begin(None);
    let result = body(cx).and_then(|value| Ok((value, commit(cx, id)?)));
    cx.session.enter(Status::Idle);
    result
}

/// Runs `body` in a transaction of its own, up to `tries` times while it conflicts.
pub fn autocommit<T>(
    cx: &mut Context<'_>,
    tries: usize,
    body: impl Fn(&mut Context<'_>) -> Result<T>,
) -> Result<(T, Option<Lsn>)> {
    let result = atomically(cx, None, &body);
    if tries > 1 && is_conflict(&result) { autocommit(cx, tries - 1, body) } else { result }
}

/// Runs a text that has a request id as one transaction, unless that id has already committed.
pub fn run_once(
    cx: &mut Context<'_>,
    body: impl FnOnce(&mut Context<'_>) -> Result<()>,
) -> Result<()> {
    // The probe returns the stored outcome of a known id, and conflicts for a new one.
    let probe = cx.session.request(Some(Command::Prepared(Prepared::probe().into())));
    let id = cx.text.id.clone();
    let lsn = match cx.session.cluster.submit(Request { id: id.clone(), ..probe }) {
        Err(error) if error.reason == Reason::Conflict => atomically(cx, id, body)?.1,
        stored => lsn_of(&stored?),
    };
    cx.done("COMMIT", None, lsn)
}

/// Runs BEGIN, COMMIT or ROLLBACK.
pub fn control(cx: &mut Context<'_>, kind: &Kind) -> Result<()> {
    if cx.text.id.is_some() {
        let advice = "leave them out: all of the text is one transaction";
        return Err(instead("BEGIN, COMMIT or ROLLBACK with a request id", advice).into());
    }
    let is_idle = matches!(cx.session.status, Status::Idle);
    if let Kind::Begin { command, read_only } = kind {
        if cx.session.implicit.is_some() {
            read_only.map_or(Ok(()), |mode| cx.session.set_read_only(mode))?;
            cx.session.implicit = None;
        } else if is_idle {
            cx.session.begin(*read_only);
        } else {
            // T-SQL would nest it, and PostgreSQL would commit at the inner COMMIT.
            let message =
                "a transaction is open already; they do not nest, so leave this BEGIN out";
            return Err(misuse("25001", message).into());
        }
        let command = if cx.reading == Reading::Postgres { command } else { "BEGIN" };
        return cx.done(command, None, None);
    }
    if is_idle {
        cx.notice("no transaction is open")?;
    }
    if matches!(kind, Kind::Commit) && cx.session.check_not_failed().is_ok() {
        let lsn = commit(cx, None)?;
        return cx.done("COMMIT", None, lsn);
    }
    cx.session.enter(Status::Idle);
    cx.done("ROLLBACK", None, None)
}
