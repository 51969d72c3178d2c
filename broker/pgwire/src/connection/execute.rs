//! Runs simple queries, and portals either whole or a few rows at a time.
//!
//! A suspended portal leaves its text running, so a result of any size streams. If the session is
//! needed meanwhile, the text runs to its end and the portal buffers the rows, up to a limit. A
//! portal that is closed early also runs to its end, because a cancel would undo its writes and
//! fail the transaction.

use pgwire::messages::{
    extendedquery::{Execute, PortalSuspended},
    response::EmptyQueryResponse,
};
use sillage_frontend::Event;
use sillage_proto::{
    Error,
    v1::{
        TransactionState,
        sql_result::{Done, Kind},
    },
};

use super::{
    Abort, Connection, copy,
    portal::{Portal, Stage},
};
use crate::{error::coded, limits::UNREAD_BYTES, reply, types::Formats, wire::Disconnect};

impl Connection<'_> {
    /// Runs a simple query: any number of statements, each with its own result in the text format.
    pub(super) async fn query(&mut self, sql: String) -> Result<(), Abort> {
        self.statements.remove("");
        self.close_portal("").await?;
        self.buffer_suspended().await?;
        self.start(sql, Vec::new(), true).await;
        let (formats, mut columns, mut answered) = (Formats::default(), Vec::new(), false);
        loop {
            match self.next_after_copy().await? {
                Event::Result(Kind::Columns(given)) => {
                    columns = given.columns;
                    self.wire.send(reply::columns(&columns, &formats)?)?;
                }
                Event::Result(Kind::Rows(rows)) => {
                    for row in rows.rows {
                        self.wire.send(reply::row(row, &columns, &formats)?)?;
                    }
                }
                Event::Result(Kind::Done(done)) => {
                    answered = true;
                    self.wire.send(reply::complete(&done))?;
                }
                Event::Result(Kind::Notice(_)) | Event::CopyIn(_) | Event::CopyOut(_) => {}
                Event::Ready(ready) => {
                    return match ready.failure {
                        Some(failure) => Err(Abort::Failed(failure.into())),
                        None if answered => Ok(()),
                        None => Ok(self.wire.send(EmptyQueryResponse::new())?),
                    };
                }
            }
        }
    }

    pub(super) async fn execute(&mut self, execute: Execute) -> Result<(), Abort> {
        let name = execute.name.unwrap_or_default();
        let most_rows = u64::try_from(execute.max_rows).ok().filter(|&rows| rows > 0);
        let (mut portal, bytes) = self.portals.take(&name)?;
        match std::mem::replace(&mut portal.stage, Stage::Running) {
            Stage::Bound(parameters) => {
                portal.statement.stale.get().cloned().map_or(Ok(()), Err)?;
                self.buffer_suspended().await?;
                let is_alone = !self.in_batch && self.wire.syncs_next().await?;
                self.start(portal.statement.sql.clone(), parameters, is_alone).await;
            }
            Stage::Running => self.suspended = None,
            Stage::Ended(Some(error)) if portal.unread_bytes() == 0 => return Err(error.into()),
            _ if self.transaction == TransactionState::Failed => {
                return Err(coded("25P02", "the transaction has failed; roll it back").into());
            }
            Stage::Completed if portal.statement.columns.is_none() => {
                return Err(coded("55000", "the portal has run; bind another").into());
            }
            stage => portal.stage = stage,
        }
        self.fetch(&mut portal, most_rows.unwrap_or(u64::MAX)).await?;
        if matches!(portal.stage, Stage::Running) {
            self.suspended = Some(name.clone());
        }
        self.portals.put_back(name, (portal, bytes));
        Ok(())
    }

    /// Sends up to `most_rows` rows, and then suspends or completes the portal.
    async fn fetch(&mut self, portal: &mut Portal, most_rows: u64) -> Result<(), Abort> {
        let (mut sent, was_running) = (0, matches!(portal.stage, Stage::Running));
        loop {
            if sent == most_rows && portal.unread_bytes() > 0 {
                return Ok(self.wire.send(PortalSuspended::new())?);
            } else if let Some(row) = portal.next_row() {
                sent += 1;
                self.wire.send(row)?;
                self.wire.flush_if_full().await?;
            } else if matches!(portal.stage, Stage::Running) {
                match self.next_after_copy().await? {
                    Event::Result(result) => portal.push(result)?,
                    Event::CopyIn(_) | Event::CopyOut(_) => {}
                    Event::Ready(ready) => {
                        portal.stage = Stage::Ended(ready.failure.map(Error::from));
                    }
                }
            } else {
                return match std::mem::replace(&mut portal.stage, Stage::Completed) {
                    Stage::Ended(Some(error)) if was_running => Err(Abort::Failed(error)),
                    Stage::Ended(Some(error)) => Err(Abort::Refused(error)),
                    _ => Ok(self.complete(portal)?),
                };
            }
        }
    }

    fn complete(&mut self, portal: &mut Portal) -> Result<(), Disconnect> {
        if std::mem::take(&mut portal.results) > 1 {
            let text = "only the first result was sent; a simple query gives them all";
            self.wire.send(reply::warning(text))?;
        }
        let no_rows = || Done { command: "SELECT".to_owned(), rows: Some(0), lsn: None };
        match portal.done.take().or_else(|| portal.statement.columns.is_some().then(no_rows)) {
            Some(done) => self.wire.send(reply::complete(&done)),
            None => self.wire.send(EmptyQueryResponse::new()),
        }
    }

    /// Frees the session by buffering the rest of the suspended portal's rows. A failure belongs to
    /// that portal and does not refuse the next message, which may be a ROLLBACK.
    pub(super) async fn buffer_suspended(&mut self) -> Result<(), Abort> {
        let Some(name) = self.suspended.take() else { return Ok(()) };
        let (mut portal, bytes) = self.portals.take(&name)?;
        let others: usize = self.portals.iter().map(Portal::unread_bytes).sum();
        let failure = loop {
            let kept = match self.next().await? {
                Event::Result(result) => portal.push(result),
                Event::CopyIn(_) => Ok(self.refuse_copy().await?),
                Event::CopyOut(_) => Err(copy::misplaced()),
                Event::Ready(ready) => {
                    let failure = ready.failure.map(Error::from);
                    portal.stage = Stage::Ended(failure.clone());
                    break failure;
                }
            };
            let room = match others + portal.unread_bytes() {
                unread @ ..=UNREAD_BYTES => self.unread.resize(unread),
                _ => Err(too_much_unread()),
            };
            if let Err(error) = kept.and(room) {
                portal.fail(error);
                break self.drain().await?;
            }
        };
        if let Some(error) = failure {
            self.wire.send(reply::warning(&format!("a suspended portal has failed: {error}")))?;
        }
        self.portals.put_back(name, (portal, bytes));
        Ok(())
    }

    pub(super) async fn close_portal(&mut self, name: &str) -> Result<(), Abort> {
        if self.suspended.as_deref() == Some(name) {
            self.discard_suspended().await?;
        }
        self.portals.remove(name);
        Ok(())
    }

    /// Closes the suspended portal, if any, and runs its text to the end.
    pub(super) async fn discard_suspended(&mut self) -> Result<(), Abort> {
        let Some(name) = self.suspended.take() else { return Ok(()) };
        self.portals.remove(&name);
        self.drain().await?.map_or(Ok(()), |error| Err(Abort::Failed(error)))
    }
}

fn too_much_unread() -> Error {
    let message = "the portal's unread rows were too many to keep while another statement ran; \
                   read them first, or use a second connection";
    Error::limit(UNREAD_BYTES, message)
}
