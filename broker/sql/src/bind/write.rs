//! Binds INSERT, UPDATE and DELETE, each as a query for the rows that the host is to write.

use std::sync::Arc;

use sillage_proto::{
    excerpt,
    name::matches,
    v1::{Column, TypeKind},
};
use sillage_storage::fault::Fault;
use sqlparser::ast::{Expr, Query, SetExpr, TableFactor};

use super::{
    Binder,
    coerce::assign,
    columns::retype,
    joins::{Tables, join},
    scope::{Item, Scope, place, unknown_label},
    types::{constant, settle},
};
use crate::{
    Datum, Relation, Result,
    error::{instead, misuse, syntax},
    plan::{Body, ConflictPlan, Expression, Input, Plan, Scalar, Select, WritePlan},
    syntax::{Conflict, Insert, Name, Selection, Write, WriteKind, factors},
    value::Casting,
};

fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

fn is_generated(column: &Column) -> bool {
    column.identity.is_some_and(|identity| identity.always)
}

fn check_writable(column: &Column) -> Result<()> {
    if !is_generated(column) {
        return Ok(());
    }
    let message = format!(
        "column {} is an identity; leave it out, or insert with OVERRIDING SYSTEM VALUE or after \
         SET IDENTITY_INSERT",
        excerpt(&column.name)
    );
    Err(misuse("428C9", message).into())
}

/// The positions of the named columns. `twice` is the SQLSTATE for a column that is named twice.
fn places<'n>(
    columns: &[Column],
    names: impl Iterator<Item = &'n String>,
    twice: &str,
) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for name in names {
        let found = place(columns, name)?;
        if places.contains(&found) {
            let message = format!("column {} is named twice; name it once", excerpt(name));
            return Err(misuse(twice, message).into());
        }
        places.push(found);
    }
    Ok(places)
}

/// The rows of a query that is VALUES and nothing else.
fn bare_values(query: &Query) -> Option<&sqlparser::ast::Values> {
    let is_bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    match &*query.body {
        SetExpr::Values(values) if is_bare && query.fetch.is_none() && query.locks.is_empty() => {
            Some(values)
        }
        _ => None,
    }
}

/// Implements [`Binder::write`].
pub fn bind(
    binder: &mut Binder,
    write: &Write,
    table: &Arc<Relation>,
    overriding: bool,
) -> Result<(WritePlan, bool)> {
    let label = write.alias.as_deref().unwrap_or(&write.table.name);
    let (mut plan, mut reads) = match &write.kind {
        WriteKind::Insert(insert) => {
            let mut plan =
                bind_insert(binder, insert, &table.columns, overriding || insert.overriding)?;
            let conflict = insert.conflict.as_ref();
            let bind = |conflict| bind_conflict(binder, conflict, label, &table.columns);
            plan.conflict = conflict.map(bind).transpose()?;
            (plan, conflict.is_some_and(|conflict| !conflict.assignments.is_empty()))
        }
        WriteKind::Update(assignments, selection) => {
            bind_change(binder, write, label, table, assignments, selection)?
        }
        WriteKind::Delete(selection) => bind_change(binder, write, label, table, &[], selection)?,
    };
    if !write.returning.is_empty() {
        let mut scope = Scope::default();
        scope.add(Item::new(label, table.columns.clone()))?;
        let (mut columns, values) =
            binder.within(scope, |binder| binder.projection(&write.returning))?;
        columns.iter_mut().for_each(settle);
        (plan.returning, reads) = (Some((columns, values)), true);
    }
    Ok((plan, reads))
}

/// Binds a value to be stored in `column`. DEFAULT is bound as NULL, which the host replaces.
fn stored(binder: &mut Binder, expr: &Expr, column: &Column) -> Result<Expression> {
    if is_default(expr) {
        binder.cx.zone.check_default(column)?;
        return Ok(constant(Datum::Null, TypeKind::Unspecified));
    }
    let value = binder.scalar(expr)?;
    binder.cx.zone.check_conversion(&value, column.column_type().kind())?;
    let what = format!("column {}", excerpt(&column.name));
    assign(&mut binder.cx, value, column.column_type(), &what).map_err(|fault| match fault {
        Fault::Refused(error) => error.with("column", &column.name).into(),
        other => other,
    })
}

fn bind_insert(
    binder: &mut Binder,
    insert: &Insert,
    columns: &[Column],
    overriding: bool,
) -> Result<WritePlan> {
    let values = insert.rows.as_deref().and_then(bare_values);
    let query = insert.rows.as_ref().filter(|_| values.is_none());
    let query = query.map(|query| binder.open_query(query)).transpose()?;
    let widths = || values.iter().flat_map(|values| &values.rows).map(|row| row.content.len());
    let width = query.as_ref().map(|plan| plan.columns.len()).or(widths().next()).unwrap_or(0);
    let mut places = places(columns, insert.columns.iter(), "42701")?;
    if places.is_empty() {
        // T-SQL leaves an identity out of a short row, and PostgreSQL the last columns.
        // A row with DEFAULT in the identity's place is read as PostgreSQL's.
        let identity = columns.iter().position(is_generated);
        let has_default = values.zip(identity).is_some_and(|(values, place)| {
            values.rows.iter().all(|row| row.content.get(place).is_some_and(is_default))
        });
        let skips = width + 1 == columns.len() && !overriding && !has_default;
        let filled = (0..columns.len()).filter(|&n| !(skips && is_generated(&columns[n])));
        places = filled.take(width).collect();
    }
    if let Some(width) = widths().chain([width]).find(|width| *width != places.len()) {
        let message =
            format!("a row has {width} values for {} columns; give one for each", places.len());
        return Err(syntax(message).into());
    }
    if binder.cx.zone.is_set() {
        let mut left_out = (0..columns.len()).filter(|place| !places.contains(place));
        left_out.try_for_each(|place| binder.cx.zone.check_default(&columns[place]))?;
    }
    let targets: Vec<_> = places.iter().map(|&place| columns[place].clone()).collect();
    let (mut rows, mut defaults) = (Vec::new(), Vec::new());
    for row in values.iter().flat_map(|values| &values.rows) {
        let cells = row.content.iter().zip(&targets);
        let mut given = cells.clone().filter(|(cell, _)| !overriding && !is_default(cell));
        given.try_for_each(|(_, column)| check_writable(column))?;
        rows.push(binder.within(Scope::default(), |binder| {
            cells.map(|(cell, column)| Ok(stored(binder, cell, column)?.scalar)).collect()
        })?);
        defaults.push(row.content.iter().map(is_default).collect());
    }
    let rows = match query {
        None if values.is_none() => Plan::new(targets, Body::Values(vec![Vec::new()])),
        None => Plan::new(targets, Body::Values(rows)),
        Some(plan) => {
            for (given, column) in plan.columns.iter().zip(&targets) {
                let null = constant(Datum::Null, given.column_type().kind());
                let what = format!("column {}", excerpt(&column.name));
                assign(&mut binder.cx, null, column.column_type(), &what)?;
                if !overriding {
                    check_writable(column)?;
                }
            }
            let types: Vec<_> = targets.iter().map(Column::column_type).collect();
            retype(&mut binder.cx, plan, &types, Casting::Assignment)?
        }
    };
    Ok(WritePlan { places, rows, defaults, conflict: None, returning: None })
}

fn bind_assignments(
    binder: &mut Binder,
    given: &[(String, Expr)],
    columns: &[Column],
) -> Result<Vec<(usize, Expression)>> {
    let places = places(columns, given.iter().map(|(name, _)| name), "42601")?;
    let bind = |(place, (_, value)): (usize, &(String, Expr))| {
        if !is_default(value) {
            check_writable(&columns[place])?;
        }
        Ok((place, stored(binder, value, &columns[place])?))
    };
    places.into_iter().zip(given).map(bind).collect()
}

fn bind_conflict(
    binder: &mut Binder,
    conflict: &Conflict,
    label: &str,
    columns: &[Column],
) -> Result<ConflictPlan> {
    if conflict.assignments.iter().any(|(_, value)| is_default(value)) {
        return Err(instead("DEFAULT after DO UPDATE", "write its value").into());
    }
    let mut scope = Scope::default();
    scope.add(Item::new(label, columns.to_vec()))?;
    scope.add(Item { needs_label: true, ..Item::new("excluded", columns.to_vec()) })?;
    binder.within(scope, |binder| {
        let assignments = bind_assignments(binder, &conflict.assignments, columns)?;
        let condition = conflict.condition.as_ref().map(|test| binder.truth(test)).transpose()?;
        Ok(ConflictPlan { assignments, condition })
    })
}

/// Binds an UPDATE, or a DELETE if there are no `assignments`. Also returns whether the statement
/// reads the target's values.
fn bind_change(
    binder: &mut Binder,
    write: &Write,
    label: &str,
    table: &Arc<Relation>,
    assignments: &[(String, Expr)],
    selection: &Selection,
) -> Result<(WritePlan, bool)> {
    binder.within(Scope::default(), |binder| {
        let mut tables = Tables::default();
        match selection.lists_table {
            true => tables.target = Some((label.into(), table.clone())),
            false => binder.target(&mut tables, label, table.clone())?,
        }
        binder.tables(&mut tables, &selection.from, selection.condition.as_ref())?;
        let is_target = |input: &Input| matches!(input, Input::Relation { locate: true, .. });
        let item = tables.items.iter().position(|table| is_target(&table.input));
        let item = item.ok_or_else(|| unknown_label(label))?;
        if !selection.lists_table && !binder.scopes.current().items[item].is_read() {
            check_unambiguous(write, selection)?;
        }
        let (places, values): (Vec<_>, Vec<_>) =
            bind_assignments(binder, assignments, &table.columns)?.into_iter().unzip();
        let locator = Scalar::column(tables.items[item].slots.end - 1);
        let outputs: Vec<_> =
            values.into_iter().map(|value| value.scalar).chain([locator]).collect();
        let columns = vec![Column::default(); outputs.len()];
        let loops = join(&mut binder.cx, binder.scopes.current(), tables)?;
        let rows = Plan::new(columns, Body::Select(Box::new(Select { outputs, ..loops })));
        let defaults = vec![assignments.iter().map(|(_, value)| is_default(value)).collect()];
        let plan = WritePlan { places, rows, defaults, conflict: None, returning: None };
        Ok((plan, binder.scopes.current().items[item].is_read()))
    })
}

/// Refuses `UPDATE t … FROM t AS a` with no condition on `t`. T-SQL would change the rows of `a`,
/// and PostgreSQL all rows.
fn check_unambiguous(write: &Write, selection: &Selection) -> Result<()> {
    for factor in factors(&selection.from) {
        if let TableFactor::Table { name, alias: Some(alias), .. } = factor
            && matches(&Name::of(name)?.table().to_string(), &write.table.table().to_string())
        {
            let (command, alias) = (write.command(), &alias.name);
            let message = format!(
                "FROM has the table again, as {alias}; write {command} {alias} to change those rows"
            );
            return Err(misuse("42712", message).into());
        }
    }
    Ok(())
}
