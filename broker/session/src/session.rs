//! The state that a session keeps between texts: its user, variables, settings and transaction.
//!
//! A session is idle, in an open transaction, or in a failed one, which accepts only its end. A
//! transaction takes its snapshot lazily, at its first statement that reads or writes.

use std::sync::Arc;

use sillage_core::{Command, Request, Transaction, state::Login};
use sillage_frontend::Configured;
use sillage_proto::{
    Error, Reason,
    name::TableName,
    v1::{Column, TypeKind, sql_result::Kind},
};
use sillage_sql::{
    Datum, Variables, ZONE,
    error::{instead, misuse},
    syntax::{Reading, Scope},
};
use sillage_storage::fault::{Fault, Result};

use crate::{
    cluster::Cluster,
    driver::SessionDriver,
    outbox::Outbox,
    replay::ReplayLog,
    settings::{READ_ONLY, SKIP_TRIGGERS, Settings, parse_switch, spell},
    system::{Builtins, VERSION},
};

/// One client's state between texts.
pub struct Session {
    pub(crate) cluster: Arc<dyn Cluster>,
    user: String,
    login: Login,
    pub(crate) database: String,
    pub(crate) variables: Variables,
    pub(crate) status: Status,
    /// Set while the transaction is implicit, that is, not started by BEGIN.
    pub(crate) implicit: Option<Implicit>,
    pub(crate) settings: Settings,
    /// The savepoints of the open transaction, the oldest first.
    pub(crate) savepoints: Vec<Savepoint>,
    /// The table of SET IDENTITY_INSERT, whose identity column an INSERT may give values to.
    pub(crate) identity_insert: Option<TableName>,
}

/// A session's transaction status.
pub enum Status {
    Idle,
    Open {
        read_only: bool,
        /// The snapshot and the writes. `None` until a statement needs them.
        transaction: Option<Box<Transaction>>,
    },
    /// The transaction has failed, for this reason. Its work is kept only if it has a savepoint.
    Failed(&'static str, Option<Box<Transaction>>),
}

/// A state that the open transaction can go back to.
pub struct Savepoint {
    pub name: String,
    pub work: sillage_core::Savepoint,
    pub settings: Settings,
    pub read_only: bool,
}

/// An implicit transaction.
pub struct Implicit {
    /// `None` once the transaction can no longer be retried.
    pub replay: Option<ReplayLog>,
}

impl Session {
    /// Opens a session, if the login's secret is still valid. The session then survives a change of
    /// that secret, and lasts as long as the user exists.
    pub fn open(
        cluster: Arc<dyn Cluster>,
        login: Login,
        database: &str,
        context: String,
    ) -> Result<Session, Error> {
        let catalog = cluster.latest()?.catalog.clone();
        let user = catalog.principals.rights(login)?.user().name.clone();
        let mut variables = Variables::within(cluster.memory());
        variables.count_rows(0);
        variables.declare("@@identity", Datum::Null, TypeKind::Int64.into())?;
        variables.declare("@@version", VERSION.into(), TypeKind::Text.into())?;
        let mut session = Session {
            cluster,
            user,
            login: Login { secret: None, ..login },
            database: catalog.database(database)?.name.clone(),
            variables,
            status: Status::Idle,
            implicit: None,
            settings: Settings::new(context),
            savepoints: Vec::new(),
            identity_insert: None,
        };
        session.enter(Status::Idle);
        Ok(session)
    }

    /// Implements DISCARD ALL: starts afresh, with the settings that the client connected with.
    pub(crate) fn discard(&mut self) -> Result<(), Error> {
        let fresh = Session::open(self.cluster.clone(), self.login, &self.database, String::new())?;
        *self = Session { settings: self.settings.discarded(), ..fresh };
        Ok(())
    }

    /// Applies the settings that a driver sends as it connects.
    pub fn configure(&mut self, given: &[(String, String)]) -> Result<Configured, Error> {
        let warnings = self.settings.configure(given)?;
        self.declare_zone()?;
        Ok(Configured { warnings, is_read_only: self.is_read_only() })
    }

    /// Keeps a time zone other than UTC in a variable, where the binder finds it both on this node
    /// and on the leader.
    pub(crate) fn declare_zone(&mut self) -> Result<(), Error> {
        match self.settings.zone() {
            None => {}
            Some("UTC") => self.variables.remove(ZONE),
            Some(zone) => self.variables.declare(ZONE, zone.into(), TypeKind::Text.into())?,
        }
        Ok(())
    }

    /// Implements SHOW: the result's column and its value.
    pub(crate) fn show(&self, name: &str) -> Result<(Column, String), Error> {
        if name == READ_ONLY {
            return Ok((Column::new(name, TypeKind::Text), spell(self.is_read_only())));
        }
        let (name, value) = self.settings.get(name)?;
        Ok((Column::new(name, TypeKind::Text), value.into()))
    }

    /// Implements SET and RESET. An absent value is DEFAULT.
    pub(crate) fn set(
        &mut self,
        name: &str,
        value: Option<&str>,
        scope: Scope,
        reading: Reading,
    ) -> Result<(), Error> {
        let (is_inside, was_read_only) = (self.is_in_transaction(), self.settings.is_read_only());
        if name == READ_ONLY {
            let wanted = value.map(|value| parse_switch(name, value)).transpose()?;
            return self.set_read_only(wanted.unwrap_or(was_read_only));
        }
        let lasts = match scope {
            Scope::Local if is_inside => [false; 2],
            Scope::Local => {
                return Err(misuse("25P01", "SET LOCAL needs a transaction; BEGIN first"));
            }
            Scope::Session if name == SKIP_TRIGGERS && value.is_some() => {
                return Err(instead(
                    "SET skip_triggers for a whole session",
                    "BEGIN, and SET LOCAL it",
                ));
            }
            // T-SQL's SET is not transactional.
            Scope::Session => [!is_inside || reading == Reading::Script, true],
        };
        self.settings.set(name, value, lasts)?;
        // The user wants no write from here on, though a driver may already have sent BEGIN.
        if is_inside && !was_read_only && self.settings.is_read_only() {
            self.set_read_only(true)?;
        }
        Ok(())
    }

    /// Fails the open transaction, if any, and converts the fault to the error that a SQL client
    /// gets.
    pub(crate) fn fail(&mut self, fault: Fault) -> Error {
        self.fail_transaction("an earlier statement failed");
        let mut error = self.cluster.report(fault);
        if let Some(number) = error.facts.get("number") {
            error.message += &format!(" (SQL Server error {number})");
        }
        error.facts.retain(|fact, _| !["operation", "deferred"].contains(&fact.as_str()));
        let sqlstate = error.sqlstate().to_owned();
        error.with("sqlstate", sqlstate)
    }

    /// Builds a request in this session's name. The header of a stream has no command.
    pub(crate) fn request(&self, command: Option<Command>) -> Request {
        Request {
            user: self.user.clone(),
            id: None,
            database: self.database.clone(),
            context: self.settings.context().to_owned(),
            login: Some(self.login),
            command,
        }
    }

    /// Opens a transaction. With no access mode given, it has the session's default.
    pub(crate) fn begin(&mut self, read_only: Option<bool>) {
        let read_only = read_only.unwrap_or(self.settings.is_read_only());
        self.enter(Status::Open { read_only, transaction: None });
    }

    /// Changes the status, and returns the old one. Becoming idle undoes the settings that the
    /// transaction changed.
    pub(crate) fn enter(&mut self, status: Status) -> Status {
        let count = i32::from(!matches!(status, Status::Idle));
        if count == 0 {
            self.implicit = None;
            self.savepoints.clear();
            self.settings.roll_back();
        }
        // This cannot run out of memory: the variable keeps its size.
        let _ = self.variables.declare("@@trancount", count.into(), TypeKind::Int32.into());
        std::mem::replace(&mut self.status, status)
    }

    /// Fails the open transaction, if any, which then accepts only its end or a rollback to a savepoint. `why`
    /// goes into the error for later statements.
    pub fn fail_transaction(&mut self, why: &'static str) {
        if let Status::Open { transaction, .. } = &mut self.status {
            self.status =
                Status::Failed(why, transaction.take().filter(|_| !self.savepoints.is_empty()));
        }
    }

    /// Fails the open transaction for good, and frees its snapshot.
    pub fn abandon_transaction(&mut self, why: &'static str) {
        if self.holds_work() {
            self.status = Status::Failed(why, None);
        }
    }

    /// Whether a transaction is open, or can be revived.
    pub fn holds_work(&self) -> bool {
        matches!(self.status, Status::Open { .. } | Status::Failed(_, Some(_)))
    }

    /// Whether a transaction is open, and has not failed.
    pub(crate) fn is_in_transaction(&self) -> bool {
        matches!(self.status, Status::Open { .. })
    }

    pub(crate) fn check_not_failed(&self) -> Result<(), Error> {
        let Status::Failed(why, _) = self.status else { return Ok(()) };
        let step = if self.implicit.is_some() { "" } else { "ROLLBACK, and " };
        let message = format!("the transaction has ended, as {why}; {step}run it again");
        Err(Error::new(Reason::TransactionAborted, message).with("sqlstate", "25P02"))
    }

    /// Refuses `what`, a statement that cannot run inside a transaction, unless the session is
    /// idle.
    pub(crate) fn check_outside(&self, what: &str) -> Result<(), Error> {
        if matches!(self.status, Status::Idle) {
            return Ok(());
        }
        Err(misuse("25001", format!("{what} cannot be part of a transaction; run it by itself")))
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

    /// Sets the access mode of the open transaction.
    pub(crate) fn set_read_only(&mut self, wanted: bool) -> Result<(), Error> {
        match &mut self.status {
            Status::Open { read_only: true, transaction: Some(_) } if !wanted => {
                return Err(misuse("25001", "READ WRITE comes too late; say it before any query"));
            }
            Status::Open { read_only, .. } => *read_only = wanted,
            _ if wanted == self.settings.is_read_only() => {}
            _ => {
                let advice = "BEGIN first, or SET default_transaction_read_only";
                return Err(instead("READ ONLY or READ WRITE outside a transaction", advice));
            }
        }
        Ok(())
    }

    /// Whether a write would be refused now.
    pub(crate) fn is_read_only(&self) -> bool {
        match self.status {
            Status::Open { read_only, .. } => read_only,
            _ => self.settings.is_read_only(),
        }
    }

    /// The evaluator's callbacks for one statement of `transaction`.
    pub(crate) fn driver<'a>(
        &'a self,
        outbox: &'a Outbox<'_>,
        transaction: &Transaction,
    ) -> Result<SessionDriver<'a>> {
        let is_implicit = self.implicit.is_some();
        let system = Builtins::new(
            &*self.cluster,
            transaction,
            &self.database,
            &self.settings,
            is_implicit,
        )?;
        Ok(SessionDriver { outbox, header: self.request(None), system })
    }

    /// Runs `step` in the open transaction or, if there is none, on a fresh read-only snapshot.
    pub(crate) fn with_transaction<T>(
        &mut self,
        outbox: &Outbox<'_>,
        step: impl FnOnce(&mut Transaction, &SessionDriver<'_>, &Variables) -> Result<T>,
    ) -> Result<T> {
        let started = match &mut self.status {
            Status::Open { transaction, .. } => transaction.take(),
            _ => None,
        };
        let mut current = started.map_or_else(|| self.take_snapshot().map(Box::new), Ok)?;
        let driver = self.driver(outbox, &current);
        let result = driver.and_then(|driver| {
            let done = step(&mut current, &driver, &self.variables)?;
            let notices = driver.system.notices.take();
            notices.into_iter().try_for_each(|text| outbox.send(Kind::Notice(text)))?;
            Ok(done)
        });
        if let Status::Open { transaction, .. } = &mut self.status {
            *transaction = Some(current);
        }
        result
    }

    fn take_snapshot(&self) -> Result<Transaction> {
        let (cluster, may_write) = (&self.cluster, self.is_in_transaction());
        let view = cluster.latest()?;
        let (now, memory) = (cluster.now(), cluster.memory());
        Transaction::begin(view, &self.database, self.login, now, may_write, memory)
    }
}
