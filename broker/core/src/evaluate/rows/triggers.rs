//! Ends a statement, and runs the triggers that it fires.
//!
//! A trigger runs once for each statement, after the cascades, inside the same transaction, and
//! with the rights of the user who created it. Its names are resolved each time it runs. Its own
//! writes are statements that fire triggers in turn, up to [`limits::TRIGGER_NESTING`] deep.

use std::sync::Arc;

use bytes::Bytes;
use sillage_log::TriggerDef;
use sillage_proto::{
    Error, Reason, excerpt, limits,
    v1::{Privilege, TypeKind},
};
use sillage_sql::{
    Binder, Datum, Host, Stage, Variables,
    error::instead,
    interpret,
    syntax::{Control, Kind, Statement, Write},
};
use sillage_storage::fault::{Fault, Result};

use super::{references, sql, writes::TableWrites};
use crate::{
    Written,
    evaluate::{
        host::{SqlHost, Surroundings, Transition},
        txn::{Firing, Txn},
    },
    state::Table,
};

/// How many of a statement's prints are kept, and how much of each.
const NOTICES: (usize, usize) = (100, 500);

/// One run of a trigger, as the stage of the SQL interpreter.
struct Body<'a, 'e> {
    txn: &'a mut Txn<'e>,
    variables: Variables,
    transition: [Arc<Transition>; 2],
}

impl<'a, 'e> Body<'a, 'e> {
    /// `sets` says of each place whether the statement gave that column a value.
    fn new(
        txn: &'a mut Txn<'e>,
        table: &Arc<Table>,
        rows: [Vec<Bytes>; 2],
        sets: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut variables = Variables::default();
        variables.count_rows(rows[0].len().max(rows[1].len()) as u64);
        variables.declare("@@identity", Datum::Null, TypeKind::Int64.into())?;
        for (place, column) in table.def.columns.iter().enumerate() {
            let name = format!("UPDATE({})", column.name);
            variables.declare(&name, sets(place).into(), TypeKind::Bool.into())?;
        }
        let transition = rows.map(|rows| Arc::new(Transition { table: table.clone(), rows }));
        Ok(Body { txn, variables, transition })
    }

    /// An unknown table is no error here, as it can still be created before the trigger runs.
    fn check(&mut self, statement: &Statement) -> Result<()> {
        let host =
            SqlHost::new(self.txn, Surroundings::in_trigger(&self.variables, &self.transition));
        let mut binder = Binder::new(&host);
        let checked = match &statement.kind {
            Kind::Write(write) => sql::bind_write(self.txn, &mut binder, write, false).map(drop),
            Kind::Control(Control::If { condition, .. }) => {
                binder.condition(condition, "", &[]).map(drop)
            }
            Kind::Control(Control::Fetch(_, query)) => binder.query(query).map(drop),
            Kind::Control(Control::Declare(list)) => {
                return Ok(list.iter().try_for_each(|(name, of, _)| {
                    self.variables.declare(name, Datum::Null, *of)
                })?);
            }
            Kind::Control(_) | Kind::Rollback => Ok(()),
            Kind::Set { name, .. } if name == "nocount" => Ok(()),
            _ => Err(instead(
                "in a trigger, a statement that gives rows or changes no rows",
                "use INSERT, UPDATE, DELETE, IF and variables",
            )
            .into()),
        };
        match checked {
            Err(Fault::Refused(error)) if error.reason == Reason::UnknownTable => Ok(()),
            other => other,
        }
    }
}

impl Stage for Body<'_, '_> {
    fn variables(&mut self) -> &mut Variables {
        &mut self.variables
    }

    fn read<T>(&mut self, read: impl FnOnce(&dyn Host) -> Result<T>) -> Result<T> {
        read(&SqlHost::new(self.txn, Surroundings::in_trigger(&self.variables, &self.transition)))
    }

    fn print(&mut self, text: String) -> Result<()> {
        let notices = &mut self.txn.draft.notices;
        if notices.len() < NOTICES.0 {
            notices.push(text[..text.floor_char_boundary(NOTICES.1)].to_owned());
        }
        Ok(())
    }

    fn perform(&mut self, statement: &Statement) -> Result<()> {
        match &statement.kind {
            Kind::Write(statement) => {
                let around = Surroundings::in_trigger(&self.variables, &self.transition);
                let written = write(self.txn, statement, around, false)?;
                self.variables.count_rows(written.count);
                if written.identity.is_some() {
                    let identity = written.identity.into();
                    self.variables.declare("@@identity", identity, TypeKind::Int64.into())?;
                }
                Ok(())
            }
            Kind::Rollback => {
                let message = "the trigger rolled the transaction back; see its conditions";
                Err(Error::new(Reason::Raised, message).into())
            }
            _ => Ok(()),
        }
    }
}

/// Runs an `INSERT`, `UPDATE` or `DELETE` to its end. `overriding` lets it give identity values.
pub fn write(
    txn: &mut Txn,
    write: &Write,
    around: Surroundings<'_>,
    overriding: bool,
) -> Result<Written> {
    let (written, batch) = sql::execute(txn, write, around, overriding)?;
    end_statement(txn, batch).map(|()| written)
}

/// Does all that follows from a statement's writes: cascades, foreign keys, and then triggers.
pub fn end_statement(txn: &mut Txn, batch: TableWrites) -> Result<()> {
    references::enforce(txn, batch)?.iter().try_for_each(|batch| fire(txn, batch))
}

/// Finds, as a trigger is created, the errors that its body would meet on every run.
pub fn check_body(txn: &mut Txn, table: &Arc<Table>, statements: &[Statement]) -> Result<()> {
    let mut body = Body::new(txn, table, Default::default(), |_| false)?;
    statements.iter().flat_map(Statement::flatten).try_for_each(|statement| body.check(statement))
}

fn fire(txn: &mut Txn, batch: &TableWrites) -> Result<()> {
    let table = &batch.table;
    // Only a user who could drop the triggers may go around them.
    if !table.def.triggers.is_empty() && txn.driver.skips_triggers() {
        return Ok(txn.rights.on_table(Privilege::Control, table)?);
    }
    for event in (0..3).filter(|&event| batch.events[event]) {
        for (def, statements) in table.def.triggers.iter().zip(&table.parsed()?.triggers) {
            let trigger = &def.trigger;
            let is_running =
                |firing: &Firing| firing.table == table.def.id && firing.name == trigger.name;
            if ![trigger.after_insert, trigger.after_update, trigger.after_delete][event]
                || txn.firing.last().is_some_and(is_running)
            {
                continue;
            }
            let rows = match event {
                0 => [batch.inserted.clone(), Vec::new()],
                1 => {
                    let (before, after) = batch.updated.iter().cloned().unzip();
                    [after, before]
                }
                _ => [Vec::new(), batch.deleted.clone()],
            };
            let sets = |place| event == 0 || (event == 1 && batch.set.contains(&place));
            run_trigger(txn, table, def, |txn| {
                let mut body = Body::new(txn, table, rows, sets)?;
                for statement in statements {
                    if interpret(&mut body, statement)?.is_break() {
                        break;
                    }
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn run_trigger(
    txn: &mut Txn,
    table: &Table,
    def: &TriggerDef,
    run: impl FnOnce(&mut Txn) -> Result<()>,
) -> Result<()> {
    let name = &def.trigger.name;
    if txn.firing.len() == limits::TRIGGER_NESTING {
        let message = format!(
            "triggers nest over 32 deep at {}; have one of them write only when it has rows to",
            excerpt(name)
        );
        let error = Error::limit(limits::TRIGGER_NESTING, message);
        return Err(error.with("sqlstate", "54001").into());
    }
    let caller = txn.rights.user().name.clone();
    txn.firing.push(Firing { table: table.def.id, name: name.clone(), caller });
    let caller =
        std::mem::replace(&mut txn.rights, txn.draft.catalog.principals.rights_of(def.owner));
    let ran = run(txn);
    txn.rights = caller;
    txn.firing.pop();
    ran.map_err(|fault| match fault {
        Fault::Refused(mut error) => {
            // These facts are about the trigger's own text and rows.
            error.facts.retain(|fact, _| !["line", "row"].contains(&fact.as_str()));
            if error.reason != Reason::Raised && !error.facts.contains_key("trigger") {
                error.message = format!("trigger {}: {}", excerpt(name), error.message);
            }
            error.facts.entry("trigger".into()).or_insert(name.clone());
            error.into()
        }
        other => other,
    })
}
