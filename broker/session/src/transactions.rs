//! Where a statement runs: in the open transaction, or in one of its own.
//!
//! A transaction takes its snapshot at its first statement. A statement that commits by itself is
//! run again after a conflict, so its caller seldom sees one.

use sillage_core::{Command, Outcome, Part, Prepared, Request, Transaction};
use sillage_proto::{
    Error, Lsn, Reason,
    v1::{RequestId, TypeKind},
};
use sillage_sql::{
    Stage, Variables,
    error::{instead, misuse},
    syntax::{Kind, Reading},
};
use sillage_storage::fault::{Fault, Result};

use crate::{Session, driver::SessionDriver, session::Runner, system::Builtins};

pub enum State {
    Idle,
    Open(Open),
    /// With why.
    Failed(&'static str),
}

#[derive(Default)]
pub struct Open {
    pub read_only: bool,
    work: Option<Box<Transaction>>,
}

pub fn is_conflict<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Fault::Refused(error)) if error.reason == Reason::Conflict)
}

impl Session {
    pub(crate) fn enter(&mut self, state: State) -> State {
        let count = i32::from(!matches!(state, State::Idle));
        if count == 0 {
            self.implicit = None;
            self.settings.roll_back();
        }
        // It takes no more room than it did.
        let _ = self.variables.declare("@@trancount", count.into(), TypeKind::Int32.into());
        std::mem::replace(&mut self.state, state)
    }

    /// Drops the work of an open transaction, which then takes only ROLLBACK.
    pub fn fail_transaction(&mut self, why: &'static str) {
        if self.is_in_transaction() {
            self.state = State::Failed(why);
        }
    }

    /// Whether a transaction is open, and has not failed.
    pub fn is_in_transaction(&self) -> bool {
        matches!(self.state, State::Open(_))
    }

    pub(crate) fn check_not_failed(&self) -> Result<(), Error> {
        let State::Failed(why) = self.state else { return Ok(()) };
        let step = if self.implicit.is_some() { "" } else { "ROLLBACK, and " };
        let message = format!("the transaction has ended, as {why}; {step}run it again");
        Err(Error::new(Reason::TransactionAborted, message).with("sqlstate", "25P02"))
    }

    pub(crate) fn check_outside(&self, what: &str) -> Result<(), Error> {
        match self.state {
            State::Idle => Ok(()),
            _ => Err(misuse(
                "25001",
                format!("{what} cannot be part of a transaction; run it by itself"),
            )),
        }
    }

    pub(crate) fn check_writable(&self) -> Result<(), Error> {
        if !self.is_read_only() {
            return Ok(());
        }
        let message = match self.settings.is_read_only() {
            true => "the session is READ ONLY; SET default_transaction_read_only = off first",
            false => "the transaction is READ ONLY; begin one that is not",
        };
        Err(misuse("25006", message))
    }

    /// Sets the mode of the open transaction.
    pub(crate) fn set_read_only(&mut self, wanted: bool) -> Result<(), Error> {
        match &mut self.state {
            State::Open(open) if open.read_only && !wanted && open.work.is_some() => {
                return Err(misuse("25001", "READ WRITE comes too late; say it before any query"));
            }
            State::Open(open) => open.read_only = wanted,
            _ if wanted == self.settings.is_read_only() => {}
            _ => {
                let advice = "BEGIN first, or SET default_transaction_read_only";
                return Err(instead("READ ONLY or READ WRITE outside a transaction", advice));
            }
        }
        Ok(())
    }

    fn begin(&self, may_write: bool) -> Result<Transaction> {
        Transaction::begin(
            self.cluster.latest()?,
            &self.database,
            self.login,
            self.cluster.now(),
            may_write,
            self.cluster.memory(),
        )
    }

    fn driver<'a>(
        &self,
        cluster: &'a dyn crate::Cluster,
        client: &'a dyn crate::Client,
        work: &Transaction,
    ) -> Result<SessionDriver<'a>> {
        Ok(SessionDriver {
            client,
            header: self.request(None),
            system: Builtins::new(cluster, work, &self.database)?,
            withholds_changes: self.implicit.is_some() && work.has_changes(),
        })
    }

    /// Runs `step` in the open transaction or, with none, on the latest state.
    pub(crate) fn with_work<T>(
        &mut self,
        client: &dyn crate::Client,
        step: impl FnOnce(&mut Transaction, &SessionDriver<'_>, &Variables) -> Result<T>,
    ) -> Result<T> {
        let known = if let State::Open(open) = &mut self.state { open.work.take() } else { None };
        let mut work =
            known.map_or_else(|| self.begin(self.is_in_transaction()).map(Box::new), Ok)?;
        let result = self
            .driver(&*self.cluster, client, &work)
            .and_then(|driver| step(&mut work, &driver, &self.variables));
        if let State::Open(open) = &mut self.state {
            open.work = Some(work);
        }
        result
    }
}

impl Runner<'_> {
    pub fn begin(&mut self, read_only: Option<bool>) {
        self.session.enter(State::Open(Open {
            read_only: read_only.unwrap_or(self.session.settings.is_read_only()),
            work: None,
        }));
    }

    /// Ends the transaction, and gives its LSN if it changed anything.
    pub fn commit(&mut self, id: Option<RequestId>) -> Result<Option<Lsn>> {
        // What the transaction has set counts for its commit, and lasts only if that succeeds.
        let header = Request { id, ..self.session.request(None) };
        let settings = self.session.settings.roll_back();
        let lsn = match self.session.enter(State::Idle) {
            State::Open(Open { work: Some(work), .. }) => self.submit(*work, header)?,
            _ => None,
        };
        settings.into_iter().for_each(|settings| self.session.settings.commit(settings));
        Ok(lsn)
    }

    fn submit(&self, work: Transaction, header: Request) -> Result<Option<Lsn>> {
        let (session, cluster) = (&*self.session, &*self.session.cluster);
        let driver = session.driver(cluster, self.client, &work)?;
        let (mut parts, _lease) = work.prepare(&driver, header.id.is_some())?;
        let Some(last) = parts.pop().map(Box::new) else { return Ok(None) };
        if parts.is_empty() {
            return Ok(lsn_of(
                &cluster.submit(Request { command: Some(Command::Prepared(last)), ..header })?,
            ));
        }
        let mut stream = cluster.stream();
        for part in parts {
            let outcome = stream
                .send(header.clone(), Part { prepared: Some(Box::new(part)), ..Part::default() })?;
            if outcome.commit.is_some() {
                return Ok(lsn_of(&outcome));
            }
        }
        Ok(lsn_of(
            &stream.send(header, Part { prepared: Some(last), commit: true, ..Part::default() })?,
        ))
    }

    /// Runs `step` as a transaction of its own, up to `tries` times.
    pub fn alone<T>(
        &mut self,
        tries: usize,
        step: impl Fn(&mut Transaction, &SessionDriver<'_>, &Variables) -> Result<T>,
    ) -> Result<(T, Option<Lsn>)> {
        for left in (0..tries).rev() {
            self.begin(None);
            let result = self
                .session
                .with_work(self.client, &step)
                .and_then(|value| Ok((value, self.commit(None)?)));
            self.session.enter(State::Idle);
            if left == 0 || !is_conflict(&result) {
                return result;
            }
        }
        Err(Error::new(Reason::Internal, "a statement was given no try").into())
    }

    /// Runs a text that has a request id, unless that has committed before.
    pub fn run_once(&mut self, statements: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let probe = Request {
            id: self.text.id.clone(),
            ..self.session.request(Some(Command::Prepared(Prepared::probe().into())))
        };
        let lsn = match self.session.cluster.submit(probe) {
            Err(error) if error.reason == Reason::Conflict => {
                self.begin(None);
                let committed = statements(self).and_then(|()| self.commit(self.text.id.clone()));
                self.session.enter(State::Idle);
                committed?
            }
            known => lsn_of(&known?),
        };
        self.done("COMMIT", None, lsn)
    }

    /// BEGIN, COMMIT or ROLLBACK.
    pub fn transact(&mut self, kind: &Kind) -> Result<()> {
        if self.text.id.is_some() {
            return Err(instead(
                "BEGIN, COMMIT or ROLLBACK with a request id",
                "leave them out: all of the text is one transaction",
            )
            .into());
        }
        match (kind, &self.session.state) {
            (Kind::Begin { command, read_only }, state)
                if matches!(state, State::Idle) || self.session.implicit.is_some() =>
            {
                match self.session.implicit {
                    None => self.begin(*read_only),
                    Some(_) => read_only.map_or(Ok(()), |mode| self.session.set_read_only(mode))?,
                }
                self.session.implicit = None;
                let command = if self.reading == Reading::Postgres { command } else { "BEGIN" };
                return self.done(command, None, None);
            }
            // T-SQL would nest it, and PostgreSQL would commit at the inner COMMIT.
            (Kind::Begin { .. }, _) => {
                return Err(misuse(
                    "25001",
                    "a transaction is open already; they do not nest, so leave this BEGIN out",
                )
                .into());
            }
            (_, State::Idle) => self.print("no transaction is open".into())?,
            _ => {}
        }
        if matches!(kind, Kind::Commit) && self.session.check_not_failed().is_ok() {
            let lsn = self.commit(None)?;
            return self.done("COMMIT", None, lsn);
        }
        self.session.enter(State::Idle);
        self.done("ROLLBACK", None, None)
    }
}

pub fn lsn_of(outcome: &Outcome) -> Option<Lsn> {
    outcome.commit.map(|commit| commit.lsn())
}
