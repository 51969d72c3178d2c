//! Operations on the result columns of a bound query: renaming, sorting by them, converting them,
//! and matching them up for a set operation.

use sillage_proto::{
    Error, Reason, excerpt, limits,
    name::matches,
    v1::{Column, ColumnType, TypeKind as T},
};
use sqlparser::ast::{self, Expr, OrderByExpr, OrderBySort, SetOperator, Value};

use super::{
    coerce::convert,
    context::Context,
    scope::Item,
    types::{check_column, common, mismatch},
};
use crate::{
    Result,
    error::{misuse, refuse_any, syntax},
    plan::{Body, Expression, Plan, Scalar, Sort},
    syntax::{Name, bare},
    value::{
        Casting,
        comparable::{check_equality, check_order},
    },
};

/// Renames the leading columns, as `AS t (a, b)` does.
pub fn rename<'n>(
    columns: &mut [Column],
    names: impl ExactSizeIterator<Item = &'n str>,
) -> Result<()> {
    if names.len() > columns.len() {
        let message =
            format!("{} names are given for {} columns; give fewer", names.len(), columns.len());
        return Err(misuse("42P10", message).into());
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.into());
    Ok(())
}

pub fn check_width(columns: usize) -> Result<()> {
    if columns > 2 * limits::COLUMNS {
        let message = "a query has over 2,048 columns; leave some out";
        return Err(Error::limit(2 * limits::COLUMNS, message).into());
    }
    Ok(())
}

/// The column, counted from 0, that `expr` refers to if it is a number, as in `ORDER BY 2`.
pub fn ordinal(expr: &Expr, columns: usize) -> Result<Option<usize>> {
    let Expr::Value(ast::ValueWithSpan { value: Value::Number(number, _), .. }) = expr else {
        return Ok(None);
    };
    let place = number.parse().ok().filter(|place| (1..=columns).contains(place));
    let missing =
        || misuse("42P10", format!("there is no column number {}; count from 1", excerpt(number)));
    Ok(Some(place.ok_or_else(missing)? - 1))
}

pub fn sort(term: &OrderByExpr, place: usize) -> Result<Sort> {
    refuse_any(&[
        (term.with_fill.is_some(), "WITH FILL"),
        (matches!(term.options.sort, Some(OrderBySort::Using(_))), "ORDER BY with USING"),
    ])?;
    let descending = term.options.sort == Some(OrderBySort::Desc);
    Ok(Sort { place, descending, nulls_first: term.options.nulls_first.unwrap_or(descending) })
}

/// Checks that the column at `place` has an order, and returns `place`.
pub fn sortable(columns: &[Column], place: usize) -> Result<usize> {
    Ok(check_order(columns[place].column_type()).map(|()| place)?)
}

/// If `distinct`, checks that every column supports equality.
pub fn check_distinct(columns: &[Column], distinct: bool) -> Result<()> {
    let mut compared = columns.iter().filter(|_| distinct);
    Ok(compared.try_for_each(|column| check_equality(column.column_type()))?)
}

/// Adds an ORDER BY to a set operation, VALUES or a query in parentheses. It can name only columns
/// of the result.
pub fn reorder(mut plan: Plan, order: &[OrderByExpr]) -> Result<Plan> {
    if !plan.order.is_empty()
        || !plan.distinct_on.is_empty()
        || plan.limit.is_some()
        || plan.offset.is_some()
    {
        let outputs = (0..plan.columns.len()).map(Scalar::column).collect();
        plan = Plan::new(plan.columns.clone(), Body::Project(Box::new(plan), outputs));
    }
    for term in order {
        let named = match bare(&term.expr) {
            Expr::Identifier(name) => {
                plan.columns.iter().position(|c| matches(&c.name, &name.value))
            }
            other => ordinal(other, plan.columns.len())?,
        };
        let unnamed = || misuse("42P10", "this ORDER BY names no column of the result; name one");
        plan.order.push(sort(term, sortable(&plan.columns, named.ok_or_else(unnamed)?)?)?);
    }
    Ok(plan)
}

/// Builds a UNION, INTERSECT or EXCEPT of two bound queries.
pub fn combine(
    cx: &mut Context,
    [left, right]: [Plan; 2],
    operator: &SetOperator,
    all: bool,
) -> Result<Plan> {
    if left.columns.len() != right.columns.len() {
        let message = format!("the sides of {operator} differ in their columns; make them alike");
        return Err(syntax(message).into());
    }
    let mut types = Vec::new();
    for (a, b) in left.columns.iter().zip(&right.columns) {
        let compares = !all || *operator != SetOperator::Union;
        types.push(set_column_type([a, b], &operator.to_string(), compares)?);
    }
    cx.spend(types.len())?;
    let left = retype(cx, left, &types, Casting::Explicit)?;
    let columns = left.columns.clone();
    let sides = Box::new([left, retype(cx, right, &types, Casting::Explicit)?]);
    let body = match operator {
        SetOperator::Union => Body::Union(sides),
        _ => Body::IntersectOrExcept { sides, shared: *operator == SetOperator::Intersect, all },
    };
    Ok(Plan { distinct: !all, ..Plan::new(columns, body) })
}

/// The type of one column of a set operation. If the operation `compares` rows, that type must
/// support equality.
fn set_column_type(sides: [&Column; 2], operator: &str, compares: bool) -> Result<ColumnType> {
    let [a, b] = sides.map(Column::column_type);
    let to = common(a, b).ok_or_else(|| mismatch("42804", operator, a.kind(), b.kind()))?;
    check_column(a, to).and(check_column(b, to))?;
    Ok(if compares { check_equality(to).map(|()| to)? } else { to })
}

/// Casts a query's columns to `types`. The caller has checked that the kinds allow it.
pub fn retype(
    cx: &mut Context,
    mut plan: Plan,
    types: &[ColumnType],
    how: Casting,
) -> Result<Plan> {
    let (mut outputs, mut columns, mut changes) = (Vec::new(), plan.columns.clone(), false);
    let item = Item::new("", plan.columns.clone());
    for (place, (&to, column)) in types.iter().zip(&mut columns).enumerate() {
        let mut value = item.column(place, 0);
        cx.zone.check_conversion(&value, to.kind())?;
        // A parameter infers its type only if it is converted inside the SELECT.
        if let (Body::Select(select), T::Unspecified) = (&mut plan.body, value.kind()) {
            let open = Expression { scalar: select.outputs[place].clone(), of: value.of };
            (select.outputs[place], value.of) = (convert(cx, open, to, how)?.scalar, to);
        }
        let Expression { scalar: converted, of } = convert(cx, value, to, how)?;
        changes |= !matches!(converted, Scalar::Column(_));
        outputs.push(converted);
        column.set_type(of);
    }
    Ok(match changes {
        true => Plan::new(columns, Body::Project(Box::new(plan), outputs)),
        false => Plan { columns, ..plan },
    })
}

/// Projects a view's query onto the columns that it had when it was stored, so that its `*` does
/// not come to show a column that was added later.
pub fn as_stored(plan: Plan, given: &[String], view: &Name) -> Result<Plan> {
    if given.is_empty() || plan.columns.iter().map(|column| &column.name).eq(given) {
        return Ok(plan);
    }
    let (mut columns, mut outputs) = (Vec::new(), Vec::new());
    for name in given {
        let mut places =
            (0..plan.columns.len()).filter(|&at| matches(&plan.columns[at].name, name));
        let (Some(at), None) = (places.next(), places.next()) else {
            let message =
                format!("view {view} no longer has one column {}; replace the view", excerpt(name));
            return Err(Error::new(Reason::UnknownColumn, message).into());
        };
        columns.push(plan.columns[at].clone());
        outputs.push(Scalar::column(at));
    }
    Ok(Plan::new(columns, Body::Project(Box::new(plan), outputs)))
}
