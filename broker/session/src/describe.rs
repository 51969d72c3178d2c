//! What a text takes and gives, found without running it. Drivers ask this before they bind values.

use sillage_proto::{
    Error,
    v1::{Column, TypeKind},
};
use sillage_sql::{
    Binder, Datum, Variables,
    syntax::{Control, Kind, Reading, Script, Statement},
};
use sillage_storage::fault::Result;

use crate::{Client, Session, procedures::Procedure};

impl Session {
    /// The types of `$1` and on, and the columns of the first statement that gives rows. `declared`
    /// are the types that the caller has fixed. The text is one of PostgreSQL's protocol. An error
    /// fails an open transaction.
    pub fn describe(
        &mut self,
        sql: &str,
        declared: Vec<TypeKind>,
        client: &dyn Client,
    ) -> Result<(Vec<TypeKind>, Option<Vec<Column>>), Error> {
        self.note_zone()?;
        let (mut parameters, mut columns, mut variables) =
            (declared, None, self.variables.scratch_copy());
        let lease = self.cluster.memory().lease("the statement");
        let mut describe = || {
            let mut checked = crate::session::check(sql, Reading::Postgres, &lease, client)?;
            let (mut script, mut is_first) = (Script::reading(sql, checked.reading), true);
            for _ in 0..checked.statements {
                let next =
                    checked.only.take().map(Ok).or_else(|| script.next_statement().transpose());
                let Some(statement) = next.transpose()? else { break };
                for statement in statement.flatten() {
                    match self.describe_one(statement, &mut variables, &mut parameters, client) {
                        Ok(found) => columns = columns.take().or(found),
                        Err(fault) if is_first => return Err(fault),
                        // A later one can need what an earlier one makes.
                        Err(_) => client.check()?,
                    }
                    is_first = false;
                }
            }
            Ok(())
        };
        describe().map_err(|fault| self.fail(fault))?;
        let settle = |kind| if kind == TypeKind::Unspecified { TypeKind::Text } else { kind };
        Ok((parameters.into_iter().map(settle).collect(), columns))
    }

    fn describe_one(
        &mut self,
        statement: &Statement,
        variables: &mut Variables,
        parameters: &mut Vec<TypeKind>,
        client: &dyn Client,
    ) -> Result<Option<Vec<Column>>> {
        let (mut values, mut query, mut columns) = (Vec::new(), None, None);
        match &statement.kind {
            Kind::Commit | Kind::Rollback => {}
            Kind::Control(Control::Declare(list)) => {
                for (name, of, value) in list {
                    variables.declare(name, Datum::Null, *of)?;
                    values.extend(value.iter().map(|value| (value, Some(*of))));
                }
            }
            Kind::Control(
                Control::Assign(_, value)
                | Control::Print(value)
                | Control::If { condition: value, .. },
            ) => values.push((value, None)),
            _ if self.check_not_failed().is_err() => self.check_not_failed()?,
            Kind::Query(given) | Kind::Control(Control::Fetch(_, given)) => query = Some(given),
            Kind::Write(write) => {
                let plan = self.with_work(client, |work, driver, _| {
                    work.describe(driver, variables, write, parameters)
                })?;
                return Ok(plan.returning.map(|(columns, _)| columns));
            }
            Kind::Execute { name, arguments, .. } => {
                let procedure = Procedure::find(name)?;
                let given = procedure.arrange(arguments)?.into_iter();
                values
                    .extend(given.filter_map(|(_, kind, value)| Some((value?, Some(kind.into())))));
                columns = procedure.columns();
            }
            Kind::Show(name) => columns = Some(vec![self.show(name)?.0]),
            _ => {}
        }
        if values.is_empty() && query.is_none() {
            return Ok(columns);
        }
        self.with_work(client, |work, driver, _| {
            work.read(driver, variables, |host| {
                let mut binder = Binder::describing(host, parameters.clone());
                // A procedure converts more than an assignment does.
                for (value, of) in values {
                    binder.value(value, of).or_else(|_| binder.value(value, None))?;
                }
                let plan = query.map(|query| binder.query(query)).transpose()?;
                *parameters = binder.into_parameters();
                Ok(columns.or(plan
                    .filter(|_| matches!(statement.kind, Kind::Query(_)))
                    .map(|plan| plan.columns)))
            })
        })
    }
}
