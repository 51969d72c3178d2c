//! A session, and the way of one text through it. Statements are read and run one by one, and the
//! first that fails ends the text and any open transaction's work.

use std::sync::Arc;

use sillage_capture::Result;
use sillage_core::{Command, Request, state::Login};
use sillage_proto::{
    Error, limits,
    name::TableName,
    v1::{Parameter, Ready, RequestId, TransactionState, TypeKind},
};
use sillage_sql::{Datum, Variables, interpret, syntax::Script};

use crate::{Client, Cluster, settings::Settings, transactions::State};

/// One caller's state between texts.
pub struct Session {
    pub(crate) cluster: Arc<dyn Cluster>,
    user: String,
    pub(crate) login: Login,
    pub(crate) database: String,
    pub(crate) variables: Variables,
    pub(crate) state: State,
    pub(crate) settings: Settings,
    /// The table whose identity an INSERT may give values to.
    pub(crate) identity_insert: Option<TableName>,
}

/// SQL to run.
#[derive(Default)]
pub struct Text {
    /// One statement, or many.
    pub sql: String,
    /// The values of its placeholders.
    pub parameters: Vec<Parameter>,
    /// Makes all of it one transaction, which takes effect once.
    pub id: Option<RequestId>,
}

/// A session while it runs a text.
pub(crate) struct Runner<'a> {
    pub session: &'a mut Session,
    pub client: &'a dyn Client,
    pub text: &'a Text,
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
        let mut variables = Variables::default();
        variables.count_rows(0);
        variables.declare("@@identity", Datum::Null, TypeKind::Int64.into())?;
        variables.declare("@@version", crate::settings::version().into(), TypeKind::Text.into())?;
        let mut session = Session {
            cluster,
            user,
            login: Login { secret: None, ..login },
            database: catalog.database(database)?.name.clone(),
            variables,
            state: State::Idle,
            settings: Settings::new(context),
            identity_insert: None,
        };
        session.enter(State::Idle);
        Ok(session)
    }

    /// Runs a text.
    pub fn run(&mut self, text: &Text, client: &dyn Client) -> Ready {
        let mut names = Vec::new();
        let ran = self
            .declare(&text.parameters, &mut names)
            .and_then(|()| Runner { session: self, client, text }.run());
        names.iter().for_each(|name| self.variables.remove(name));
        let failure = ran.err().map(|fault| self.fail(fault).into());
        let transaction = match self.state {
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
    pub(crate) fn fail(&mut self, fault: sillage_capture::Fault) -> Error {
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

pub(crate) fn check_size(sql: &str) -> Result<(), Error> {
    match sql.len() {
        ..=limits::SQL_BYTES => Ok(()),
        _ => Err(Error::limit(limits::SQL_BYTES, "the text is over 64 MiB; send it in parts")),
    }
}

impl Runner<'_> {
    fn run(&mut self) -> Result<()> {
        check_size(&self.text.sql)?;
        if self.text.id.is_some() { self.run_once(Runner::statements) } else { self.statements() }
    }

    fn statements(&mut self) -> Result<()> {
        let mut script = Script::new(&self.text.sql);
        while let Some(statement) = script.next_statement()? {
            self.client.check()?;
            if interpret(self, &statement)?.is_break() {
                script.leave_batch();
            }
        }
        Ok(())
    }
}
