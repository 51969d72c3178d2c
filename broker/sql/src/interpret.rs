//! The interpreter for a script's variables and control flow: DECLARE, SET, IF, blocks, PRINT,
//! RAISERROR and RETURN. Sessions and triggers share it. Each implements [`Stage`], which runs all
//! other statements.

use std::collections::BTreeMap;

use sillage_memory::{Lease, Memory};
use sillage_proto::{
    Error, Reason, excerpt, limits, name,
    v1::{ColumnType, TypeKind},
};
use sillage_storage::fault::Fault;

use crate::{
    Binder, Datum, Executor, Flow, Host, Result,
    error::misuse,
    syntax::{Control, Expr, Kind, Statement},
    value::{Casting, cast},
};

/// A RAISERROR up to this severity prints its message, and does not fail.
const MAX_INFO_SEVERITY: i64 = 10;

/// The values of `@name`, `@@name` and `$1`.
#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, (Datum, ColumnType)>,
    bytes: usize,
    lease: Option<Lease>,
}

impl Variables {
    /// An empty set, whose values are charged to `memory`.
    pub fn within(memory: &Memory) -> Variables {
        Variables { lease: Some(memory.lease("the variable")), ..Variables::default() }
    }

    /// A short-lived copy, which is charged to no budget.
    pub fn scratch_copy(&self) -> Variables {
        Variables { values: self.values.clone(), bytes: self.bytes, lease: None }
    }

    /// A variable's value and type. As in T-SQL, a text variable is coerced to whatever type its
    /// context needs, so its type is given as unspecified.
    pub fn get(&self, name: &str) -> Option<(Datum, ColumnType)> {
        let (value, of) = self.values.get(&name::fold(name))?.clone();
        let is_open = of.kind() == TypeKind::Text && name.starts_with('@');
        Some((value, if is_open { ColumnType::default() } else { of }))
    }

    /// The variables, in the order of their case-folded names.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &(Datum, ColumnType))> {
        self.values.iter()
    }

    /// Creates a variable, and replaces any of the same name.
    pub fn declare(&mut self, name: &str, value: Datum, of: ColumnType) -> Result<(), Error> {
        self.remove(name);
        let bytes = self.bytes + 2 * name.len() + value.size();
        if bytes > limits::QUERY_BYTES {
            let message = "the variables take over 256 MiB; keep less in them";
            return Err(Error::limit(limits::QUERY_BYTES, message));
        }
        self.lease.iter().try_for_each(|lease| lease.resize(bytes))?;
        self.bytes = bytes;
        self.values.insert(name::fold(name), (value, of));
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        let old = self.values.remove(&name::fold(name));
        self.bytes =
            self.bytes.saturating_sub(old.map_or(0, |(value, _)| 2 * name.len() + value.size()));
        // Shrinking never fails.
        let _ = self.lease.iter().try_for_each(|lease| lease.resize(self.bytes));
    }

    /// Casts a value to the type of a declared variable, and stores it.
    pub fn assign(&mut self, name: &str, value: Datum) -> Result<(), Error> {
        let unknown =
            || misuse("42P02", format!("there is no variable {}; DECLARE it", excerpt(name)));
        let found = self.values.get(&name::fold(name)).filter(|_| !name.starts_with("@@"));
        let of = found.ok_or_else(unknown)?.1;
        self.declare(name, cast(value, of, Casting::Assignment)?, of)
    }

    /// Sets `@@ROWCOUNT`.
    pub fn count_rows(&mut self, rows: u64) {
        self.values.insert("@@rowcount".into(), (Datum::Int(rows as i64), TypeKind::Int64.into()));
    }
}

/// The environment that a script runs in: a session, or a trigger.
pub trait Stage {
    fn variables(&mut self) -> &mut Variables;

    /// Runs `read` on the data as the script now sees it.
    fn read<T>(&mut self, read: impl FnOnce(&dyn Host) -> Result<T>) -> Result<T>;

    fn print(&mut self, text: String) -> Result<()>;

    /// Runs any statement but a [`Control`] statement.
    fn perform(&mut self, statement: &Statement) -> Result<()>;
}

/// The value of an expression that reads no row.
pub fn evaluate(stage: &mut impl Stage, expr: &Expr) -> Result<Datum> {
    stage.read(|host| {
        let value = Binder::new(host).value(expr, None)?;
        Executor::new(host).value(&value, &[])
    })
}

/// Runs a statement. Returns `Break` if a RETURN was reached.
#[recursive::recursive]
pub fn interpret<S: Stage>(stage: &mut S, statement: &Statement) -> Result<Flow> {
    let flow = match &statement.kind {
        Kind::Control(control) => run_control(stage, control),
        _ => stage.perform(statement).map(Flow::Continue),
    };
    flow.map_err(|fault| match fault {
        Fault::Refused(error) if !error.facts.contains_key("line") => {
            error.with("line", statement.line).into()
        }
        other => other,
    })
}

fn run_control(stage: &mut impl Stage, control: &Control) -> Result<Flow> {
    match control {
        Control::Declare(variables) => {
            for (name, of, value) in variables {
                let value = value.as_ref().map(|value| evaluate(stage, value)).transpose()?;
                stage.variables().declare(name, Datum::Null, *of)?;
                stage.variables().assign(name, value.into())?;
            }
        }
        Control::Assign(name, value) => {
            let value = evaluate(stage, value)?;
            stage.variables().assign(name, value)?;
        }
        Control::Fetch(names, query) => {
            let (mut last, mut rows) = (Vec::new(), 0);
            stage.read(|host| {
                let plan = Binder::new(host).query(query)?;
                Executor::new(host).rows(&plan, &mut |row| {
                    (last, rows) = (row, rows + 1);
                    Ok(Flow::Continue(()))
                })
            })?;
            let variables = stage.variables();
            variables.count_rows(rows);
            names.iter().zip(last).try_for_each(|(name, value)| variables.assign(name, value))?;
        }
        Control::If { condition, then, otherwise } => {
            let holds = stage.read(|host| {
                let condition = Binder::new(host).condition(condition, "", &[])?;
                Executor::new(host).value(&condition, &[])
            })?;
            let branch = if holds.is_true() { Some(then) } else { otherwise.as_ref() };
            return branch.map_or(Ok(Flow::Continue(())), |branch| interpret(stage, branch));
        }
        Control::Block(statements) => {
            for statement in statements {
                if interpret(stage, statement)?.is_break() {
                    return Ok(Flow::Break(()));
                }
            }
        }
        Control::Print(text) => {
            let text = Some(evaluate(stage, text)?).filter(|text| !text.is_null());
            stage.print(text.map(|text| text.to_string()).unwrap_or_default())?;
        }
        Control::Raise { message, severity, values } => {
            let mut text = evaluate(stage, message)?.to_string();
            let Some(severity) = severity else {
                return Err(Error::new(Reason::Raised, text).into());
            };
            let values = values.iter().take(20).map(|value| evaluate(stage, value));
            text = fill(&text, &values.collect::<Result<Vec<_>>>()?);
            match evaluate(stage, severity)? {
                Datum::Int(..=MAX_INFO_SEVERITY) => stage.print(text)?,
                _ => return Err(Error::new(Reason::Raised, text).into()),
            }
        }
        Control::Return => return Ok(Flow::Break(())),
    }
    Ok(Flow::Continue(()))
}

/// Puts values in place of `%s`, `%d` and `%i`.
fn fill(template: &str, values: &[Datum]) -> String {
    let (mut text, mut values, mut rest) = (String::new(), values.iter(), template);
    while let Some((before, after)) = rest.split_once('%') {
        text += before;
        let value = after.starts_with(['s', 'd', 'i']).then(|| values.next()).flatten();
        text += &value.map_or("%".into(), Datum::to_string);
        rest = if value.is_some() || after.starts_with('%') { &after[1..] } else { after };
    }
    text + rest
}
