//! The message loop of a logged-in client, which turns each message into calls on its session.
//!
//! The session runs one text at a time. It is idle between messages, unless a portal is suspended;
//! a message that needs the session first buffers the rest of that portal's rows. The connection
//! tracks the transaction status that the session last reported, and tells the session of any error
//! that arose outside it, so the two always agree.
//!
//! The texts up to a Sync form a batch, which the session runs as one implicit transaction. The
//! Sync ends the batch with an empty text, unless the batch had a single text that was seen to be
//! the last, and so could commit by itself.

mod copy;
mod execute;
mod portal;
mod prepare;
mod registry;
mod statement;

use std::sync::Arc;

use pgwire::messages::{
    PgWireFrontendMessage as Request,
    response::{ReadyForQuery, TransactionStatus},
};
use sillage_frontend::Event;
use sillage_memory::Lease;
use sillage_proto::{
    Error,
    v1::{Parameter, TransactionState, sql_result::Kind},
};

use self::{portal::Portal, registry::Registry, statement::Statement};
use crate::{
    Session,
    error::{coded, violation},
    limits::{PORTALS, STATEMENTS},
    reply,
    value::not_utf8,
    wire::{Disconnect, Incoming, Wire},
};

/// Why a message was not carried out.
enum Abort {
    /// The session ended its text with this error.
    Failed(Error),
    /// The error arose outside the session, which may still be running a text.
    Refused(Error),
    Disconnect(Disconnect),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Abort {
        Abort::Refused(error)
    }
}

impl From<Disconnect> for Abort {
    fn from(disconnect: Disconnect) -> Abort {
        Abort::Disconnect(disconnect)
    }
}

pub struct Connection<'a> {
    wire: &'a mut Wire,
    session: Box<dyn Session>,
    transaction: TransactionState,
    /// Whether the session has started a text and not yet returned its `Ready`.
    busy: bool,
    /// Whether the session has been given a text that did not end its batch.
    in_batch: bool,
    /// Whether the latest statement has committed a write.
    has_written: bool,
    statements: Registry<Arc<Statement>>,
    portals: Registry<Portal>,
    /// Covers the rows that portals have buffered.
    unread: Lease,
    /// The portal whose text is running, between two of its `Execute` messages.
    suspended: Option<String>,
}

impl<'a> Connection<'a> {
    pub fn new(wire: &'a mut Wire, session: Box<dyn Session>) -> Connection<'a> {
        let memory = wire.lease.memory().clone();
        let (statements, portals) = (memory.lease("the statement"), memory.lease("the portal"));
        Connection {
            wire,
            session,
            transaction: TransactionState::Unspecified,
            busy: false,
            in_batch: false,
            has_written: false,
            statements: Registry::new(
                "prepared statement",
                STATEMENTS,
                "26000",
                "42P05",
                statements,
            ),
            portals: Registry::new("portal", PORTALS, "34000", "42P03", portals),
            unread: memory.lease("the unread rows of a portal"),
            suspended: None,
        }
    }

    pub async fn run(mut self) -> Result<(), Disconnect> {
        self.ready()?;
        // After an error in an extended query, messages are dropped until a Sync.
        let mut skipping = false;
        loop {
            let Incoming { request, bad_utf8 } = self.wire.receive().await?;
            let is_last = matches!(request, Request::Query(_) | Request::Sync(_));
            let outcome = match request {
                Request::Terminate(_) => return Ok(()),
                Request::Sync(_) => self.sync(skipping).await,
                _ if skipping => continue,
                _ if bad_utf8 => Err(not_utf8().into()),
                request => self.handle(request).await,
            };
            skipping = outcome.is_err() && !is_last;
            if let Err(abort) = outcome {
                self.report(abort).await?;
                if is_last {
                    self.end_batch().await?;
                }
            }
            if is_last {
                self.ready()?;
            }
            self.wire.flush_if_full().await?;
        }
    }

    async fn handle(&mut self, request: Request) -> Result<(), Abort> {
        match request {
            Request::Query(query) => self.query(query.query).await,
            Request::Parse(parse) => self.parse(parse).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(describe) => self.describe(describe),
            Request::Execute(execute) => self.execute(execute).await,
            Request::Close(close) => self.close(close).await,
            Request::Flush(_) => Ok(self.wire.flush().await?),
            // The rest of a copy that has failed.
            Request::CopyData(_) | Request::CopyDone(_) | Request::CopyFail(_) => Ok(()),
            _ => Err(Disconnect::Fatal(violation("the login is over; send a query")).into()),
        }
    }

    /// Handles a Sync, which ends the batch and, outside a transaction, a suspended portal.
    async fn sync(&mut self, has_failed: bool) -> Result<(), Abort> {
        if self.transaction == TransactionState::Unspecified {
            self.discard_suspended().await?;
        }
        let failure = self.end_batch().await?.filter(|_| !has_failed);
        failure.map_or(Ok(()), |error| Err(Abort::Failed(error)))
    }

    /// Commits the batch's implicit transaction, if there is one. Returns the error if that fails.
    async fn end_batch(&mut self) -> Result<Option<Error>, Disconnect> {
        if !std::mem::take(&mut self.in_batch) || self.transaction != TransactionState::Unspecified
        {
            return Ok(None);
        }
        self.start(String::new(), Vec::new(), true).await;
        self.drain().await
    }

    async fn start(&mut self, sql: String, parameters: Vec<Parameter>, ends_batch: bool) {
        self.session.start(sql, parameters, ends_batch).await;
        (self.busy, self.in_batch, self.has_written) = (true, !ends_batch, false);
    }

    fn ready(&mut self) -> Result<(), Disconnect> {
        self.wire.send(ReadyForQuery::new(match self.transaction {
            TransactionState::Open => TransactionStatus::Transaction,
            TransactionState::Failed => TransactionStatus::Error,
            TransactionState::Unspecified => {
                self.portals.clear();
                self.unread.resize(0)?;
                TransactionStatus::Idle
            }
        }))
    }

    /// Sends the error of a message. If the session has not seen the error, first cancels its text
    /// and fails its transaction.
    async fn report(&mut self, abort: Abort) -> Result<(), Disconnect> {
        let error = match abort {
            Abort::Disconnect(disconnect) => return Err(disconnect),
            Abort::Failed(error) => error,
            Abort::Refused(mut error) => {
                if let Some(name) = self.suspended.take() {
                    self.portals.remove(&name);
                }
                if self.busy {
                    self.session.canceler()();
                    self.drain().await?;
                    // The original SQLSTATE could make a driver retry the write.
                    if self.has_written {
                        let what = "the write has committed, but its result cannot be sent";
                        error = coded("40003", format!("{what}: {}", error.message));
                    }
                }
                if self.in_batch || self.transaction == TransactionState::Open {
                    self.session.fail_transaction().await;
                }
                if self.transaction == TransactionState::Open {
                    self.transaction = TransactionState::Failed;
                }
                error
            }
        };
        self.wire.send(reply::error(&error))
    }

    /// Returns the running text's next event, after applying its effects on the connection:
    /// notices, DEALLOCATE, DISCARD ALL and the transaction status.
    async fn next(&mut self) -> Result<Event, Disconnect> {
        let event = self.wire.wait_for(self.session.next()).await?;
        if let Event::Result(Kind::Done(done)) = &event {
            self.has_written = done.lsn.is_some();
        }
        match &event {
            Event::Result(Kind::Columns(_)) => self.has_written = false,
            Event::Result(Kind::Notice(text)) => self.wire.send(reply::notice(text))?,
            Event::Result(Kind::Done(done)) => match done.command.as_str() {
                "DEALLOCATE ALL" => self.statements.clear_named(),
                "DISCARD ALL" => {
                    self.statements.clear_named();
                    self.portals.clear();
                }
                command => {
                    if let Some(name) = command.strip_prefix("DEALLOCATE ") {
                        self.statements.remove(name);
                    }
                }
            },
            Event::Ready(ready) => {
                let before = std::mem::replace(&mut self.transaction, ready.transaction());
                if before != self.transaction && self.transaction == TransactionState::Unspecified {
                    self.portals.clear();
                }
                self.busy = false;
            }
            Event::Result(_) | Event::CopyIn(_) | Event::CopyOut(_) => {}
        }
        Ok(event)
    }

    /// Runs the current text to its end, discarding its results, and returns its failure.
    async fn drain(&mut self) -> Result<Option<Error>, Disconnect> {
        loop {
            match self.next().await? {
                Event::Ready(ready) => return Ok(ready.failure.map(Error::from)),
                Event::CopyIn(_) => self.refuse_copy().await?,
                Event::Result(_) | Event::CopyOut(_) => {}
            }
        }
    }
}
