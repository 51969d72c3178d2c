//! The `Check` operation, a transaction's precondition: it fails the transaction unless a row
//! exists, is absent, or has a given LSN or value.

use std::cmp::Ordering;

use sillage_proto::{
    Error, Lsn, Reason, excerpt,
    v1::{Check, CompareOperator, Comparison, Row, check::Condition},
};
use sillage_sql::{Datum, value::comparable};
use sillage_storage::fault::Result;

use crate::{
    evaluate::txn::Txn,
    state::{Table, keys},
};

pub fn run(txn: &mut Txn, table: &Table, check: Check) -> Result<()> {
    txn.read_table(table.def.id)?;
    let condition =
        check.condition.ok_or_else(|| Error::invalid("a check has no condition; set one"))?;
    let found = table.find(txn, table.access(&check.index)?, &mut check.key.unwrap_or_default())?;
    let missing = || Some("the row does not exist".to_owned());
    let problem = match (condition, found.map(|found| found.stored)) {
        (Condition::Exists(true), Some(_)) | (Condition::Exists(false), None) => None,
        (Condition::Exists(false), Some(_)) => Some("the row exists".to_owned()),
        (Condition::Exists(true), None) => missing(),
        (Condition::Lsn(lsn), row) => match (lsn.parse::<Lsn>()?, row.map(|row| row.lsn)) {
            (_, None) => missing(),
            (_, Some(Lsn::MAX)) => Some("this transaction has changed the row".to_owned()),
            (wanted, Some(lsn)) => {
                (lsn != wanted).then(|| format!("the row was last changed at {lsn}"))
            }
        },
        (Condition::Compare(comparison), row) => {
            let row = row.map(|row| keys::decode::<Row>(&row.body)).transpose()?;
            compare(table, comparison, row.as_ref())?.map_or_else(missing, Result::err)
        }
    };
    let Some(problem) = problem else { return Ok(()) };
    let message = format!(
        "a check on {} failed, as {problem}; read the row again, and decide anew",
        table.quoted()
    );
    Err(Error::new(Reason::CheckFailed, message).with("table", table.name()).into())
}

/// Whether the comparison holds or, if not, why. `None` if there is no row.
fn compare(
    table: &Table,
    comparison: Comparison,
    row: Option<&Row>,
) -> Result<Option<Result<(), String>>, Error> {
    use CompareOperator::*;
    let (place, operator) = (table.place(&comparison.column)?, comparison.operator());
    let (column, mut wanted) = (&table.def.columns[place], comparison.value.unwrap_or_default());
    if operator == Unspecified {
        return Err(Error::invalid("a comparison has no operator; set one"));
    }
    match operator {
        Equal | NotEqual => comparable::check_equality(column.column_type())?,
        _ => comparable::check_order(column.column_type())?,
    }
    table.admit(place, &mut wanted)?;
    let Some(actual) = row.and_then(|row| row.values.get(place)) else { return Ok(None) };
    let ordering = (actual.is_null() == wanted.is_null()).then(|| {
        let of = column.column_type();
        Datum::from_stored(actual.clone(), of).cmp(&Datum::from_stored(wanted, of))
    });
    let holds = match ordering {
        None => operator == NotEqual,
        Some(Ordering::Less) => matches!(operator, Less | LessOrEqual | NotEqual),
        Some(Ordering::Equal) => matches!(operator, Equal | LessOrEqual | GreaterOrEqual),
        Some(Ordering::Greater) => matches!(operator, Greater | GreaterOrEqual | NotEqual),
    };
    let problem =
        || format!("column {} is {}", excerpt(&column.name), excerpt(&actual.to_string()));
    Ok(Some(if holds { Ok(()) } else { Err(problem()) }))
}
