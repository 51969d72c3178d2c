//! A session, and the way of one text through it. A text is read whole before any of it runs. Then
//! the first statement that fails ends the text and any open transaction's work.

use std::sync::Arc;

use sillage_core::{Command, Request, state::Login};
use sillage_memory::Lease;
use sillage_proto::{
    Error, limits,
    name::TableName,
    v1::{Parameter, Ready, RequestId, TransactionState, TypeKind},
};
use sillage_sql::{
    Datum, Flow, POSTGRES, Variables, interpret,
    syntax::{Checked, Kind, Reading, Script, Statement},
};
use sillage_storage::fault::Result;

use crate::{
    Client, Cluster,
    implicit::Implicit,
    outbox::Outbox,
    procedures::Procedure,
    settings::{self, Settings},
    transactions::State,
};

/// One caller's state between texts.
pub struct Session {
    pub(crate) cluster: Arc<dyn Cluster>,
    user: String,
    pub(crate) login: Login,
    pub(crate) database: String,
    pub(crate) variables: Variables,
    pub(crate) state: State,
    /// Set while the transaction is one that no BEGIN has asked for.
    pub(crate) implicit: Option<Implicit>,
    pub(crate) settings: Settings,
    /// The table whose identity an INSERT may give values to.
    pub(crate) identity_insert: Option<TableName>,
}

/// SQL to run.
#[derive(Clone, Default)]
pub struct Text {
    /// One statement, or many.
    pub sql: String,
    /// The values of its placeholders.
    pub parameters: Vec<Parameter>,
    /// Makes all of it one transaction, which takes effect once.
    pub id: Option<RequestId>,
    /// How it came.
    pub framing: Framing,
}

/// How a text came, which decides how it is read, and what commits together.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Framing {
    /// As a script, in which each statement commits by itself.
    #[default]
    Script,
    /// Over PostgreSQL's protocol, in a batch that goes on.
    Batched,
    /// Likewise, but it ends its batch, as a query string or a Sync does.
    Last,
}

/// A session while it runs a text.
pub(crate) struct Runner<'a> {
    pub session: &'a mut Session,
    pub client: &'a dyn Client,
    /// The same as `client`.
    pub outbox: &'a Outbox<'a>,
    pub text: &'a Text,
    pub reading: Reading,
}

impl Session {
    /// Opens a session for a caller whose login still holds. It then lasts as long as the user does.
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
        variables.declare("@@version", settings::version().into(), TypeKind::Text.into())?;
        let mut session = Session {
            cluster,
            user,
            login: Login { secret: None, ..login },
            database: catalog.database(database)?.name.clone(),
            variables,
            state: State::Idle,
            implicit: None,
            settings: Settings::new(context),
            identity_insert: None,
        };
        session.enter(State::Idle);
        Ok(session)
    }

    /// Runs a text.
    pub fn run(&mut self, text: &Text, client: &dyn Client) -> Ready {
        let outbox = Outbox::new(client);
        let ran = Runner::new(self, &outbox, text).run();
        let released = outbox.release().map(drop).map_err(Into::into);
        let failure = ran.and(released).err().map(|fault| self.fail(fault).into());
        if text.framing == Framing::Last && self.implicit.is_some() {
            self.enter(State::Idle);
        }
        let transaction = match self.state {
            _ if self.implicit.is_some() => TransactionState::Unspecified,
            State::Idle => TransactionState::Unspecified,
            State::Open(_) => TransactionState::Open,
            State::Failed(_) => TransactionState::Failed,
        };
        Ready { failure, database: self.database.clone(), transaction: transaction.into() }
    }

    fn declare(&mut self, parameters: &[Parameter], names: &mut Vec<String>) -> Result<()> {
        let mut number = 0;
        for parameter in parameters {
            let name = match parameter.name.trim_start_matches('@') {
                "" => {
                    number += 1;
                    format!("${number}")
                }
                name => format!("@{name}"),
            };
            let kind = TypeKind::try_from(parameter.r#type).map_err(|_| {
                Error::invalid(format!("the type of {name} is not known here; send it as text"))
            })?;
            let (value, kind) =
                Datum::from_parameter(parameter.value.clone().unwrap_or_default(), kind)?;
            self.variables.declare(&name, value, kind.into())?;
            names.push(name);
        }
        Ok(())
    }

    /// Fails an open transaction, and gives the error as a caller of SQL gets it.
    pub(crate) fn fail(&mut self, fault: sillage_storage::fault::Fault) -> Error {
        self.fail_transaction("an earlier statement failed");
        let mut error = self.cluster.report(fault);
        if let Some(number) = error.facts.get("number") {
            error.message += &format!(" (SQL Server error {number})");
        }
        error.facts.retain(|fact, _| !["operation", "deferred"].contains(&fact.as_str()));
        let sqlstate = error.sqlstate().to_owned();
        error.with("sqlstate", sqlstate)
    }

    /// A request of this session, with no command if it is the header of a stream.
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
}

/// Reads all of a text, and finds the names in it that no data can make right.
pub(crate) fn check(
    sql: &str,
    wanted: Reading,
    lease: &Lease,
    client: &dyn Client,
) -> Result<Checked, Error> {
    if sql.len() > limits::SQL_BYTES {
        return Err(Error::limit(limits::SQL_BYTES, "the text is over 64 MiB; send it in parts"));
    }
    Script::check(sql, wanted, lease, |statement| {
        client.check()?;
        match &statement.kind {
            Kind::Set { name, .. } | Kind::Reset(name) | Kind::Show(name) => {
                settings::check_name(name)
            }
            Kind::Execute { name, .. } => Procedure::find(name).map(drop),
            _ => Ok(()),
        }
    })
}

impl<'a> Runner<'a> {
    pub fn new(session: &'a mut Session, outbox: &'a Outbox<'a>, text: &'a Text) -> Runner<'a> {
        let reading =
            if text.framing == Framing::Script { Reading::Script } else { Reading::Postgres };
        Runner { session, client: outbox, outbox, text, reading }
    }

    fn run(&mut self) -> Result<()> {
        let lease = self.session.cluster.memory().lease("the statement");
        let checked = check(&self.text.sql, self.reading, &lease, self.client)?;
        self.reading = checked.reading;
        self.with_parameters(|this| match checked.reading {
            Reading::Postgres => this.run_postgres(checked),
            Reading::Script if this.text.id.is_some() => {
                this.run_once(|this| this.run_script(checked))
            }
            Reading::Script => this.stop_recording().and_then(|()| this.run_script(checked)),
        })?;
        match self.text.framing {
            Framing::Script => Ok(()),
            Framing::Batched => self.keep_text(),
            Framing::Last => self.commit_implicit(),
        }
    }

    pub fn with_parameters(&mut self, run: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut names = Vec::new();
        if self.reading == Reading::Postgres {
            self.session.variables.declare(POSTGRES, true.into(), TypeKind::Bool.into())?;
            names.push(POSTGRES.into());
        }
        let ran = self.session.declare(&self.text.parameters, &mut names).and_then(|()| run(self));
        names.iter().for_each(|name| self.session.variables.remove(name));
        ran
    }

    fn run_script(&mut self, checked: Checked) -> Result<()> {
        if let Some(only) = &checked.only {
            return self.statement(only).map(drop);
        }
        let mut script = Script::new(&self.text.sql);
        while let Some(statement) = script.next_statement()? {
            if self.statement(&statement)?.is_break() {
                script.leave_batch();
            }
        }
        Ok(())
    }

    pub fn statement(&mut self, statement: &Statement) -> Result<Flow> {
        self.outbox.allow(self.session.settings.statement_timeout());
        self.client.check()?;
        self.session.note_zone()?;
        interpret(self, statement)
    }
}
