//! Binds and evaluates the SQL conditions by which a read of changes, or of a table snapshot,
//! filters rows. A condition may depend on its row alone, with no subquery, time or randomness, so
//! a range reads the same on every node and at any time.

use std::cell::Cell;

use sillage_capture::{Condition, Filters};
use sillage_log::image;
use sillage_proto::{
    Error, excerpt,
    name::quote,
    types::Variant,
    v1::{ChangeFilter, ChangeSchema, Column, ColumnType, Row, Value},
};
use sillage_sql::{
    Binder, Datum, Executor, Flow, FromItem, Function, Handle, Host, Owner, Scan, Sink, When,
    error::instead,
    plan::Expression,
    syntax::{Name, Script},
    value::{Casting, cast, comparable},
};
use sillage_storage::fault::Result;

use super::keys;

/// The most steps that a condition may take for one row, or to be bound.
const STEPS: u32 = 2_000_000;

/// The filters of a read, if it has any.
pub fn read_filters(list: Vec<ChangeFilter>) -> Option<Filters> {
    (!list.is_empty()).then_some(Filters { list, bind: bind_filter })
}

fn bind_filter(filter: &ChangeFilter, schema: &ChangeSchema) -> Result<Box<dyn Condition>> {
    let text = Some(&filter.condition).filter(|text| !text.trim().is_empty());
    let rest = text.map(|text| bind(text, schema)).transpose()?;
    if !filter.key.is_empty() && filter.key.len() != schema.key.len() {
        let instance = excerpt(&schema.instance);
        let message = match schema.key.is_empty() {
            true => format!("instance {instance} has no key; filter it by a condition"),
            false => format!(
                "the key of instance {instance} is {}; give one value for each column",
                excerpt(&schema.key.join(", "))
            ),
        };
        return Err(Error::invalid(message).into());
    }
    let mut key = Vec::new();
    for (name, value) in schema.key.iter().zip(&filter.key) {
        let columns = schema.columns.iter().enumerate();
        for (place, column) in columns.filter(|(_, column)| column.name == *name) {
            key.push((place, column.column_type(), key_value(column, value.clone())?));
        }
    }
    Ok(Box::new(Keyed { key, rest }))
}

/// Converts a caller's value for a key column. Fails if values of that type cannot be compared for
/// equality as their source would compare them.
fn key_value(column: &Column, mut value: Value) -> Result<Datum, Error> {
    let of = column.column_type();
    let printed = match (of.variant, value.as_text()) {
        (Variant::Foreign(foreign), Some(text)) => comparable::check_printed(foreign, text),
        _ => Ok(()),
    };
    comparable::check_equality(of).and(printed).map_err(|_| {
        let name = quote(&column.name);
        let advice = format!(
            "filter by its text, as `sillage changes --where` does, with ({name}::text) COLLATE \"C\" = '...'"
        );
        instead("finding this key as its source would", &advice)
    })?;
    // An open column admits any text, so the text is parsed as SQL would parse it.
    if !column.is_open() {
        column.admit(&mut value)?;
    }
    let variant = match of.variant {
        Variant::Digits(_) if column.is_open() => Variant::Digits(6),
        Variant::Digits(_) => Variant::Plain,
        other => other,
    };
    let given =
        Datum::from_stored(value, if column.is_open() { ColumnType::default() } else { of });
    cast(given, ColumnType::from(of.kind()).with(variant), Casting::Explicit)
}

/// A filter by key, and by a further condition if there is one.
struct Keyed {
    /// The place, the type and the wanted value of each key column.
    key: Vec<(usize, ColumnType, Datum)>,
    rest: Option<Box<dyn Condition>>,
}

impl Condition for Keyed {
    fn holds(&self, row: &[u8]) -> Result<bool> {
        for (place, of, wanted) in &self.key {
            let found = image::values(row).nth(*place).unwrap_or(image::NULL);
            let found = keys::decode::<Row>(found)?.values.pop().unwrap_or_default();
            if Datum::from_any(found, *of) != *wanted {
                return Ok(false);
            }
        }
        self.rest.as_ref().map_or(Ok(true), |rest| rest.holds(row))
    }
}

pub(super) fn bind(text: &str, schema: &ChangeSchema) -> Result<Box<dyn Condition>> {
    let expr = Script::parse_expression(text)?;
    let test =
        Binder::new(&Nothing::default()).condition(&expr, &schema.table_name, &schema.columns)?;
    if !test.is_repeatable() {
        return Err(impure());
    }
    let read = test.columns().into_iter().map(|place| (place, schema.columns[place].column_type()));
    Ok(Box::new(Bound { read: read.collect(), test }))
}

fn impure() -> sillage_storage::fault::Fault {
    let what = "a subquery, the time or chance in a read's filter";
    instead(what, "compare with constants, or give the instance a capture filter").into()
}

struct Bound {
    test: Expression,
    /// The place and the type of each column that the condition reads.
    read: Vec<(usize, ColumnType)>,
}

impl Condition for Bound {
    fn holds(&self, image: &[u8]) -> Result<bool> {
        let mut values = keys::decode::<Row>(image)?.values;
        let mut row = vec![Datum::Null; values.len()];
        for &(place, of) in &self.read {
            if let Some(value) = values.get_mut(place) {
                row[place] = Datum::from_any(std::mem::take(value), of);
            }
        }
        Ok(Executor::new(&Nothing::default()).value(&self.test, &row)?.is_true())
    }
}

/// A SQL host with no tables, functions or variables. It counts the steps that are taken.
#[derive(Default)]
struct Nothing(Cell<u32>);

impl Host for Nothing {
    fn resolve(&self, _: &Name, _: Option<Owner>, _: Option<When>) -> Result<FromItem> {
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
