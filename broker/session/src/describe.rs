//! Finds the parameter types and result columns of a text without running it. PostgreSQL's drivers
//! ask for these before they bind values.

use sillage_frontend::Description;
use sillage_proto::{
    Error,
    v1::{Column, TypeKind},
};
use sillage_sql::{
    Binder, Datum, Variables,
    syntax::{Control, Kind, Reading, Script, Statement},
};
use sillage_storage::fault::Result;

use crate::{
    client::Client, outbox::Outbox, path, procedures::Procedure, run::check, session::Session,
};

/// Describes a text that arrived over PostgreSQL's protocol. `declared` holds the parameter
/// types that the client has fixed; the rest are inferred, or else are text. An error fails an
/// open transaction.
pub fn describe(
    session: &mut Session,
    sql: &str,
    declared: Vec<TypeKind>,
    client: &dyn Client,
) -> Result<Description, Error> {
    session.declare_zone()?;
    let outbox = &Outbox::new(client);
    let (mut parameters, mut columns, mut variables) =
        (declared, None, session.variables.scratch_copy());
    let lease = session.cluster.memory().lease("the statement");
    let mut describe = || {
        let mut checked = check(sql, Reading::Postgres, &lease, outbox)?;
        let (mut script, mut is_first) = (Script::reading(sql, checked.reading), true);
        for _ in 0..checked.statements {
            let next = checked.only.take().map(Ok).or_else(|| script.next_statement().transpose());
            let Some(statement) = next.transpose()? else { break };
            let qualified = match path::apply(session, outbox, (sql, checked.reading), &statement) {
                Err(fault) if is_first => return Err(fault),
                applied => applied.ok().flatten().map(|(_, qualified)| qualified),
            };
            for statement in qualified.as_ref().unwrap_or(&statement).flatten() {
                match describe_one(session, statement, &mut variables, &mut parameters, outbox) {
                    Ok(found) => columns = columns.take().or(found),
                    Err(fault) if is_first => return Err(fault),
                    // A later statement may need an object that an earlier one creates.
                    Err(_) => outbox.check_canceled()?,
                }
                is_first = false;
            }
        }
        Ok(())
    };
    describe().map_err(|fault| session.fail(fault))?;
    let settle = |kind| if kind == TypeKind::Unspecified { TypeKind::Text } else { kind };
    Ok(Description { parameters: parameters.into_iter().map(settle).collect(), columns })
}

/// Infers what one statement tells of `parameters`, and returns its result columns, if any.
fn describe_one(
    session: &mut Session,
    statement: &Statement,
    variables: &mut Variables,
    parameters: &mut Vec<TypeKind>,
    outbox: &Outbox<'_>,
) -> Result<Option<Vec<Column>>> {
    let (mut values, mut query, mut columns) = (Vec::new(), None, None);
    match &statement.kind {
        Kind::Commit | Kind::Rollback | Kind::RollbackTo(_) => {}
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
        _ if session.check_not_failed().is_err() => session.check_not_failed()?,
        Kind::Query(given)
        | Kind::CopyOut { query: given, .. }
        | Kind::Control(Control::Fetch(_, given)) => query = Some(given),
        Kind::Write(write) => {
            let plan = session.with_transaction(outbox, |txn, driver, _| {
                txn.describe(driver, variables, write, parameters)
            })?;
            return Ok(plan.returning.map(|(columns, _)| columns));
        }
        Kind::Execute { name, arguments, .. } => {
            let procedure = Procedure::find(name)?;
            let given = procedure.match_arguments(arguments)?.into_iter();
            values.extend(given.filter_map(|(_, kind, value)| Some((value?, Some(kind.into())))));
            columns = procedure.columns();
        }
        Kind::Show(name) => columns = Some(vec![session.show(name)?.0]),
        _ => {}
    }
    if values.is_empty() && query.is_none() {
        return Ok(columns);
    }
    session.with_transaction(outbox, |txn, driver, _| {
        txn.read(driver, variables, |host| {
            let mut binder = Binder::describing(host, parameters.clone());
            // A procedure's arguments allow more conversions than an assignment does.
            for (value, of) in values {
                binder.value(value, of).or_else(|_| binder.value(value, None))?;
            }
            let plan = query.map(|query| binder.result(query)).transpose()?;
            *parameters = binder.into_parameters();
            let plan = plan.filter(|_| matches!(statement.kind, Kind::Query(_)));
            Ok(columns.or(plan.map(|plan| plan.columns)))
        })
    })
}
