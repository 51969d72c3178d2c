//! A minimal SQL session, which calls the core and the parser as `broker/session` does.

use std::{
    cell::{Cell, RefCell},
    ops::ControlFlow,
    sync::Arc,
};

use sillage_core::{Command, Driver, Prepared, Reserve, System, Transaction, Written, state::View};
use sillage_log::time::Micros;
use sillage_proto::{Error, Reason};
use sillage_sql::{
    Binder, Datum, Executor, Variables,
    syntax::{Kind, Script},
};
use sillage_storage::fault::{Fault, Result};

use crate::{
    model::{
        Caller, Row, login_of, row_of,
        sql::{Statement, count},
    },
    workload::write,
};

/// The command by which the leader runs a single write, or any number of definitions. `None` for
/// other statements, which need a snapshot.
pub fn on_leader(statements: &[Statement]) -> Option<Command> {
    let definition = |statement: &Statement| match statement {
        Statement::Define(operation) => Some((**operation).clone()),
        _ => None,
    };
    match statements {
        [one @ (Statement::Insert(..) | Statement::Update(..) | Statement::Delete(_))] => {
            let sql = one.to_string();
            Some(Command::Statement(sillage_core::Statement { sql, ..Default::default() }))
        }
        _ => statements.iter().map(definition).collect::<Option<_>>().map(write),
    }
}

pub fn rows_of(written: &Written) -> Vec<Row> {
    if written.columns.is_empty() {
        return count(written.count as usize);
    }
    let mut rows = Vec::from_iter(written.rows.iter().map(row_of));
    rows.sort();
    rows
}

/// A transaction on a snapshot.
pub struct Session {
    work: Transaction,
    numbers: Numbers,
}

/// Supplies the numbers that the leader has reserved. A task cannot wait inside a call, so a
/// statement that needs another number fails. Its client then reserves the number, and runs the
/// transaction again on the same snapshot.
struct Numbers {
    reserved: RefCell<std::vec::IntoIter<i64>>,
    wanted: Cell<Option<Reserve>>,
}

impl Driver for Numbers {
    fn tick(&self) -> Result<()> {
        Ok(())
    }

    fn random(&self) -> u128 {
        unreachable!("no statement has a random value")
    }

    fn reserve(&self, reserve: Reserve) -> Result<Option<i64>> {
        let next = self.reserved.borrow_mut().next();
        self.wanted.set(next.is_none().then_some(reserve));
        next.map(Some).ok_or_else(|| Error::new(Reason::Canceled, "it needs a number").into())
    }

    fn system(&self) -> Option<&dyn System> {
        None
    }
}

impl Session {
    pub fn begin(
        view: Arc<View>,
        caller: Option<&Caller>,
        time: Micros,
        reserved: Vec<i64>,
    ) -> Result<Session> {
        let now = sillage_core::Now { wall: time, steady: 0 };
        let work = Transaction::begin(view, "", login_of(caller), now, true, &Default::default())?;
        let numbers = Numbers { reserved: reserved.into_iter().into(), wanted: Cell::default() };
        Ok(Session { work, numbers })
    }

    /// The reservation that the last statement failed for lack of, if any.
    pub fn wants(&self) -> Option<Command> {
        self.numbers.wanted.take().map(Command::Reserve)
    }

    /// Runs a statement, and returns its rows sorted.
    pub fn run(&mut self, statement: &Statement) -> Result<Vec<Row>> {
        let (Session { work, numbers }, variables) = (self, &Variables::default());
        if let Statement::Define(operation) = statement {
            return work.operations(numbers, vec![(**operation).clone()]).map(|()| Vec::new());
        }
        match Script::parse_all(&statement.to_string())?.remove(0).kind {
            Kind::Write(write) => Ok(rows_of(&work.write(numbers, variables, &write, false)?)),
            Kind::Query(query) => work.read(numbers, variables, |host| {
                let (plan, mut rows) = (Binder::new(host).query(&query)?, Vec::new());
                Executor::new(host).rows(&plan, &mut |row| {
                    rows.push(row_of(&row.iter().map(Datum::to_value).collect()));
                    Ok::<_, Fault>(ControlFlow::Continue(()))
                })?;
                rows.sort();
                Ok(rows)
            }),
            _ => unreachable!("it is a write or a query"),
        }
    }

    /// What to send to the leader, if the transaction has written anything. It is always one part.
    pub fn prepare(self) -> Result<Option<Box<Prepared>>> {
        let (mut parts, _) = self.work.prepare(&self.numbers, false)?;
        assert!(parts.len() <= 1, "no transaction writes a megabyte");
        Ok(parts.pop().map(Box::new))
    }
}
