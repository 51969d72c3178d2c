//! Column defaults, identity values, `NOT NULL` and check constraints: the rules that concern one
//! row alone.

use sillage_proto::{
    Error, Reason, excerpt,
    v1::{CheckConstraint, Column, Row, Value},
};
use sillage_sql::{Binder, Datum, Executor, error::instead, plan::Expression};
use sillage_storage::fault::Result;

use crate::{
    evaluate::{
        checks::{about, with_fact},
        counters::{self, farther},
        host::{SqlHost, Surroundings},
        txn::Txn,
    },
    state::Table,
};

fn plain(what: &str, bound: Result<Expression>) -> Result<Expression> {
    let value = bound.map_err(|fault| about(what, fault))?;
    if value.has_subquery() {
        return Err(instead(format!("a subquery in {what}"), "use a trigger").into());
    }
    Ok(value)
}

pub fn default_of(txn: &Txn, table: &Table, place: usize) -> Result<Option<Expression>> {
    let (column, host) = (&table.def.columns[place], SqlHost::new(txn, Surroundings::STORED));
    let Some(expr) = &table.parsed()?.defaults[place] else { return Ok(None) };
    let bound = Binder::new(&host).value(expr, Some(column.column_type()));
    plain(&format!("the default of column {}", excerpt(&column.name)), bound).map(Some)
}

pub fn checks_of(txn: &Txn, table: &Table) -> Result<Vec<Expression>> {
    let (def, host) = (&table.def, SqlHost::new(txn, Surroundings::STORED));
    let bind = |(expr, check): (_, &CheckConstraint)| {
        let bound = Binder::new(&host).condition(expr, &def.name, &def.columns);
        plain(&format!("check constraint {}", excerpt(&check.name)), bound)
    };
    table.parsed()?.checks.iter().zip(&def.checks).map(bind).collect()
}

/// Gives rows their default, or their identity, where `is_missing` says so of a row and a place.
pub fn fill(
    txn: &mut Txn,
    table: &Table,
    rows: &mut [Row],
    is_missing: impl Fn(usize, usize) -> bool,
) -> Result<()> {
    let mut bytes = 0;
    for (place, column) in table.def.columns.iter().enumerate() {
        if column.identity.is_none() && column.default_expression.is_empty() {
            continue;
        }
        let missing: Vec<_> = (0..rows.len()).filter(|&n| is_missing(n, place)).collect();
        if missing.is_empty() {
            continue;
        }
        if let Some(identity) = column.identity {
            let given = (0..rows.len())
                .filter(|&n| !is_missing(n, place))
                .map(|n| rows[n].values[place].as_integer());
            let past = given.fold(None, |a, b| farther(identity, a, b));
            let mut next = counters::take_identities(txn, table, missing.len(), past)?;
            for n in missing {
                rows[n].values[place] = next.into();
                let admitted = table.admit(place, &mut rows[n].values[place]);
                admitted
                    .map_err(|error| with_fact(error.with("sqlstate", "2200H").into(), "row", n))?;
                next = next.wrapping_add(identity.step.unwrap_or(1));
            }
        } else if let Some(default) = default_of(txn, table, place)? {
            let host = SqlHost::new(txn, Surroundings::STORED);
            let run = Executor::new(&host);
            for n in missing {
                let value = run.value(&default, &[])?;
                bytes += value.size();
                txn.check_size(bytes)?;
                rows[n].values[place] = value.to_stored(column)?;
            }
        }
    }
    Ok(())
}

/// Checks that a row has no NULL where none can be, and meets `checks`.
pub fn verify(txn: &Txn, table: &Table, checks: &[Expression], row: &Row) -> Result<()> {
    let def = &table.def;
    let is_missing = |(column, value): &(&Column, &Value)| column.not_null && value.is_null();
    if let Some((column, _)) = def.columns.iter().zip(&row.values).find(is_missing) {
        let (name, table) = (excerpt(&column.name), table.quoted());
        let message = format!("column {name} of {table} takes no NULL; give it a value");
        let error = Error::new(Reason::InvalidValue, message).with("column", &column.name);
        return Err(error.with("sqlstate", "23502").into());
    }
    if checks.is_empty() {
        return Ok(());
    }
    let (values, host) =
        (Datum::from_row(row.clone(), &def.columns), SqlHost::new(txn, Surroundings::STORED));
    for (test, check) in checks.iter().zip(&def.checks) {
        if Executor::new(&host).value(test, &values)? == Datum::Bool(false) {
            let (name, condition) = (excerpt(&check.name), excerpt(&check.condition));
            let message = format!(
                "a row of {} breaks check constraint {name}, which is {condition}; change the row",
                table.quoted()
            );
            let error = Error::new(Reason::ConstraintViolated, message);
            return Err(error.with("constraint", &check.name).into());
        }
    }
    Ok(())
}
