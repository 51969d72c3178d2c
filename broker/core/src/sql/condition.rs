//! The conditions of a read's filters. Each depends on its row alone, so a range reads the same on
//! every node and at any time.

use std::cell::Cell;

use sillage_capture::{Condition, Filters, Result};
use sillage_proto::{
    Error,
    v1::{ChangeFilter, ChangeSchema, ColumnType, Row},
};
use sillage_sql::{
    Binder, Datum, Flow, Function, Handle, Host, Owner, Run, Scan, Sink, Source,
    error::instead,
    plan::Expression,
    syntax::{Name, Script},
};

use crate::state::keys;

/// For one row, or to bind.
const STEPS: u32 = 2_000_000;

/// The filters of a read, if it has any.
pub fn read_filters(list: Vec<ChangeFilter>) -> Option<Filters> {
    (!list.is_empty()).then_some(Filters { list, bind })
}

pub(crate) fn bind(text: &str, schema: &ChangeSchema) -> Result<Box<dyn Condition>> {
    let expr = Script::parse_expression(text)?;
    let test =
        Binder::new(&Nothing::default()).condition(&expr, &schema.table_name, &schema.columns)?;
    if !test.is_repeatable() {
        return Err(impure());
    }
    let read = test.columns().into_iter().map(|place| (place, schema.columns[place].column_type()));
    Ok(Box::new(Bound { read: read.collect(), test }))
}

fn impure() -> sillage_capture::Fault {
    let what = "a subquery, the time or chance in a read's filter";
    instead(what, "compare with constants, or give the instance a capture filter").into()
}

struct Bound {
    test: Expression,
    read: Vec<(usize, ColumnType)>,
}

impl Condition for Bound {
    fn holds(&self, image: &[u8]) -> Result<bool> {
        let mut values = keys::decode::<Row>(image)?.values;
        let mut row = vec![Datum::Null; values.len()];
        for &(place, of) in &self.read {
            if let Some(value) = values.get_mut(place) {
                row[place] = Datum::from_any(std::mem::take(value), of.kind());
            }
        }
        Ok(Run::new(&Nothing::default()).value(&self.test, &row)?.is_true())
    }
}

/// A host with no data.
#[derive(Default)]
struct Nothing(Cell<u32>);

impl Host for Nothing {
    fn source(&self, _: &Name, _: Option<Owner>) -> Result<Source> {
        Err(impure())
    }

    fn function(&self, _: &Name, _: Option<Owner>) -> Result<Option<Function>> {
        Ok(None)
    }

    fn variable(&self, _: &str) -> Option<(Datum, ColumnType)> {
        None
    }

    fn scan(&self, _: &Scan<'_>, _: &mut Sink<'_>) -> Result<Flow> {
        Err(impure())
    }

    fn call(&self, _: &Handle, _: &[Datum]) -> Result<Datum> {
        Err(impure())
    }

    fn now(&self) -> i64 {
        0
    }

    fn random(&self) -> u128 {
        0
    }

    fn tick(&self) -> Result<()> {
        match self.0.replace(self.0.get() + 1) {
            ..STEPS => Ok(()),
            _ => {
                Err(Error::limit(STEPS, "a filter takes too long for one row; simplify it").into())
            }
        }
    }
}
