//! Triggers. Each runs once for a statement, after its cascades, inside its transaction and with
//! the rights of the user who made it. Its names are looked up each time that it runs.

use std::sync::Arc;

use bytes::Bytes;
use sillage_log::TriggerDef;
use sillage_proto::{
    Error, Reason, excerpt, limits,
    name::{TableName, matches},
    v1::{CreateTrigger, DropTrigger, TypeKind},
};
use sillage_sql::{
    Binder, Datum, Host, Stage, Variables,
    error::instead,
    interpret,
    syntax::{Control, Kind, Statement},
};
use sillage_storage::fault::{Fault, Result};

use super::{
    Evaluation, Surroundings, check_name, check_stored, host::Transition, schema::taken,
    store_row::Pen,
};
use crate::state::Table;

/// How many of a statement's prints are kept, and how much of each.
const NOTICES: (usize, usize) = (100, 500);

/// A trigger that is running.
pub struct Firing {
    table: sillage_log::Id,
    name: String,
    /// The name of the user whose statement fired it.
    caller: String,
}

struct Body<'a, 'e> {
    evaluation: &'a mut Evaluation<'e>,
    variables: Variables,
    transition: [Arc<Transition>; 2],
}

impl<'a, 'e> Body<'a, 'e> {
    /// `sets` says of each place whether the statement gave that column a value.
    fn new(
        evaluation: &'a mut Evaluation<'e>,
        table: &Arc<Table>,
        rows: [Vec<Bytes>; 2],
        sets: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut variables = Variables::default();
        variables.count_rows(rows[0].len().max(rows[1].len()) as u64);
        variables.declare("@@identity", Datum::Null, TypeKind::Int64.into())?;
        for (place, column) in table.def.columns.iter().enumerate() {
            variables.declare(
                &format!("UPDATE({})", column.name),
                sets(place).into(),
                TypeKind::Bool.into(),
            )?;
        }
        Ok(Body {
            evaluation,
            variables,
            transition: rows.map(|rows| Arc::new(Transition(table.clone(), rows))),
        })
    }

    /// Finds now what would fail every time. A table that it names can still be made later.
    fn check(&mut self, statement: &Statement) -> Result<()> {
        let around = Surroundings {
            transition: Some(&self.transition),
            ..Surroundings::of(&self.variables)
        };
        let host = self.evaluation.host(around);
        let mut binder = Binder::new(&host);
        let checked = match &statement.kind {
            Kind::Write(write) => self.evaluation.bind_write(&mut binder, write, false).map(drop),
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
        read(&self.evaluation.host(Surroundings {
            transition: Some(&self.transition),
            ..Surroundings::of(&self.variables)
        }))
    }

    fn print(&mut self, text: String) -> Result<()> {
        let notices = &mut self.evaluation.draft.notices;
        notices.extend(
            (notices.len() < NOTICES.0)
                .then(|| text[..text.floor_char_boundary(NOTICES.1)].to_owned()),
        );
        Ok(())
    }

    fn perform(&mut self, statement: &Statement) -> Result<()> {
        match &statement.kind {
            Kind::Write(write) => {
                let around = Surroundings {
                    transition: Some(&self.transition),
                    ..Surroundings::of(&self.variables)
                };
                let written = self.evaluation.write(write, around, false)?;
                self.variables.count_rows(written.count);
                if written.identity.is_some() {
                    self.variables.declare(
                        "@@identity",
                        written.identity.into(),
                        TypeKind::Int64.into(),
                    )?;
                }
                Ok(())
            }
            Kind::Rollback => Err(Error::new(
                Reason::Raised,
                "the trigger rolled the transaction back; see its conditions",
            )
            .into()),
            _ => Ok(()),
        }
    }
}

impl Evaluation<'_> {
    /// In a trigger, the name of the user whose statement began it all.
    pub(super) fn firing_for(&self) -> Option<&String> {
        self.firing.first().map(|firing| &firing.caller)
    }

    pub(super) fn fire(&mut self, pen: &Pen) -> Result<()> {
        let table = &pen.table;
        for event in (0..3).filter(|&event| pen.events[event]) {
            for (def, statements) in table.def.triggers.iter().zip(&table.parsed()?.triggers) {
                let trigger = &def.trigger;
                let is_running =
                    |firing: &Firing| firing.table == table.def.id && firing.name == trigger.name;
                if ![trigger.after_insert, trigger.after_update, trigger.after_delete][event]
                    || self.firing.last().is_some_and(is_running)
                {
                    continue;
                }
                let rows = match event {
                    0 => [pen.inserted.clone(), Vec::new()],
                    1 => pen
                        .updated
                        .iter()
                        .map(|(before, after)| (after.clone(), before.clone()))
                        .unzip::<_, _, _, _>()
                        .into(),
                    _ => [Vec::new(), pen.deleted.clone()],
                };
                let sets = |place| event == 0 || (event == 1 && pen.set.contains(&place));
                self.run_trigger(table, def, |this| {
                    let mut body = Body::new(this, table, rows, sets)?;
                    let mut flows =
                        statements.iter().map(|statement| interpret(&mut body, statement));
                    flows
                        .find(|flow| !matches!(flow, Ok(flow) if flow.is_continue()))
                        .transpose()
                        .map(drop)
                })?;
            }
        }
        Ok(())
    }

    fn run_trigger(
        &mut self,
        table: &Table,
        def: &TriggerDef,
        run: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let name = &def.trigger.name;
        if self.firing.len() == limits::TRIGGER_NESTING {
            let message = format!(
                "triggers nest over 32 deep at {}; have one of them write only when it has rows to",
                excerpt(name)
            );
            return Err(Error::limit(limits::TRIGGER_NESTING, message)
                .with("sqlstate", "54001")
                .into());
        }
        self.firing.push(Firing {
            table: table.def.id,
            name: name.clone(),
            caller: self.rights.user().name.clone(),
        });
        let caller =
            std::mem::replace(&mut self.rights, self.draft.catalog.principals.rights_of(def.owner));
        let ran = run(self);
        self.rights = caller;
        self.firing.pop();
        ran.map_err(|fault| match fault {
            Fault::Refused(mut error) => {
                // Those are of the trigger's own text and rows.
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

    /// The table of the schema that has this trigger.
    pub(super) fn create_trigger(&mut self, table: &Table, create: CreateTrigger) -> Result<()> {
        let (database, trigger) = (self.database()?, create.trigger.unwrap_or_default());
        check_name("trigger", &trigger.name)?;
        check_stored("trigger", &trigger.body)?;
        if !(trigger.after_insert || trigger.after_update || trigger.after_delete)
            || trigger.body.trim().is_empty()
        {
            return Err(Error::invalid(
                "the trigger never runs, or has no body; name a write, and its statements",
            )
            .into());
        }
        let mut def = table.next_version();
        let place = match database.find_trigger(&TableName::new(&def.schema, &trigger.name)) {
            Some((known, place)) if create.or_replace && known.def.id == def.id => place,
            Some(_) => return Err(taken("trigger", &trigger.name).into()),
            None if def.triggers.len() >= limits::INDEXES => {
                return Err(Error::limit(
                    limits::INDEXES,
                    "a table has up to 64 triggers; join some",
                )
                .into());
            }
            None => {
                def.triggers.push(TriggerDef::default());
                def.triggers.len() - 1
            }
        };
        def.triggers[place] = TriggerDef { trigger, owner: self.rights.user().id };
        let table = self.define(def)?;
        let mut body = Body::new(self, &table, Default::default(), |_| false)?;
        table.parsed()?.triggers[place]
            .iter()
            .flat_map(Statement::flatten)
            .try_for_each(|statement| body.check(statement))
    }

    pub(super) fn drop_trigger(&mut self, table: &Table, drop: &DropTrigger) -> Result<()> {
        let (name, mut def) = (drop.trigger.parse::<TableName>()?, table.next_version());
        def.triggers.retain(|def| !matches(&def.trigger.name, &name.table));
        self.define(def).map(|_| ())
    }
}
