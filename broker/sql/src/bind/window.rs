//! Binds window functions: the window that OVER describes or names, its frame, and the function's arguments.

use sillage_proto::{
    excerpt,
    name::matches,
    v1::{ColumnType, TypeKind as T},
};
use sqlparser::ast::{
    self, Expr, Ident, NamedWindowExpr, WindowFrameBound as Bound, WindowFrameUnits as Units,
    WindowSpec, WindowType,
};

use super::{
    Binder,
    aggregates::{AGGREGATES, Arguments},
    coerce::{host_arguments, no_signature, unify},
    columns::sort,
    scope::Allows,
    types::{constant, settle_type},
};
use crate::{
    Datum, Result,
    error::{instead, misuse, refuse_any},
    plan::{Computed, Expression, Scalar, Sort, Window, WindowFrame, WindowFunction as F},
    value::comparable::{check_equality, check_order},
};

/// The functions that need OVER.
pub const WINDOW_FUNCTIONS: &[&str] = &[
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
    "first_value",
    "last_value",
    "nth_value",
];

/// Adds a window function to the current query, and returns a reference to the slot of its result.
pub fn window(
    this: &mut Binder<'_>,
    name: &str,
    arguments: &Arguments<'_>,
    over: &WindowType,
) -> Result<Expression> {
    let known = this.scopes.current().windows.len();
    let spec = match over {
        WindowType::WindowSpec(spec) => completed(this, spec, known)?,
        WindowType::NamedWindow(name) => named_window(this, name, known)?,
    };
    let (window, of) = this.computing(name, Allows::Windows, |this| {
        let (function, of) = window_function(this, name, arguments)?;
        let (mark, mut keys, mut order) = (this.cx.zone.mark(), Vec::new(), Vec::new());
        for key in &spec.partition_by {
            let key = this.scalar(key)?;
            check_equality(key.of)?;
            order.push(Sort { place: keys.len(), descending: false, nulls_first: false });
            keys.push(key.scalar);
        }
        for term in &spec.order_by {
            let key = this.scalar(&term.expr)?;
            check_order(key.of)?;
            order.push(sort(term, keys.len())?);
            keys.push(key.scalar);
        }
        let (partition, frame) = (spec.partition_by.len(), frame(this, &spec)?);
        this.cx.zone.forget(mark);
        Ok((Window { function, keys, partition, order, frame }, of))
    })?;
    this.scopes.current().compute(&mut this.cx, Computed::Window(window), of)
}

/// The window with a name, among the first `known` of the WINDOW clause.
fn named_window(this: &mut Binder<'_>, name: &Ident, known: usize) -> Result<WindowSpec> {
    let windows = &this.scopes.current().windows[..known];
    let Some(place) = windows.iter().position(|own| matches(&own.0.value, &name.value)) else {
        let message = format!("there is no window {}; define it with WINDOW", excerpt(&name.value));
        return Err(misuse("42704", message).into());
    };
    let definition = windows[place].1.clone();
    this.deeper(1, |this| match &definition {
        NamedWindowExpr::WindowSpec(spec) => completed(this, spec, place),
        NamedWindowExpr::NamedWindow(name) => named_window(this, name, place),
    })
}

/// A window with what it takes from the one that it names.
fn completed(this: &mut Binder<'_>, spec: &WindowSpec, known: usize) -> Result<WindowSpec> {
    let Some(name) = &spec.window_name else { return Ok(spec.clone()) };
    let mut base = named_window(this, name, known)?;
    let orders = !base.order_by.is_empty() && !spec.order_by.is_empty();
    if !spec.partition_by.is_empty() || orders || base.window_frame.is_some() {
        let message =
            "a window can only add ORDER BY and a frame to one that has neither; write it in full";
        return Err(misuse("42P20", message).into());
    }
    base.order_by.extend(spec.order_by.iter().cloned());
    Ok(WindowSpec { window_frame: spec.window_frame.clone(), ..base })
}

fn frame(this: &mut Binder<'_>, spec: &WindowSpec) -> Result<WindowFrame> {
    let Some(ast::WindowFrame { units, start_bound, end_bound }) = &spec.window_frame else {
        return Ok(WindowFrame { by_peers: true, start: None, end: Some(0) });
    };
    let bounds = [start_bound, end_bound.as_ref().unwrap_or(&Bound::CurrentRow)];
    let side = |bound: &Bound| match bound {
        Bound::Preceding(count) => i32::from(count.is_some()),
        Bound::CurrentRow => 2,
        Bound::Following(count) => 4 - i32::from(count.is_some()),
    };
    let [start, end] = bounds.map(side);
    if start > end
        || start == 4
        || end == 0
        || (*units == Units::Groups && spec.order_by.is_empty())
    {
        let message = "a frame starts after its end, or counts GROUPS with no ORDER BY; correct it";
        return Err(misuse("42P20", message).into());
    }
    let [start, end] = bounds.map(|bound| match bound {
        Bound::Preceding(None) | Bound::Following(None) => Ok(None),
        Bound::CurrentRow => Ok(Some(0)),
        _ if *units == Units::Range => {
            Err(instead("RANGE with a distance", "count ROWS or GROUPS").into())
        }
        Bound::Preceding(Some(count)) => distance(this, count).map(|count| Some(-count)),
        Bound::Following(Some(count)) => distance(this, count).map(Some),
    });
    Ok(WindowFrame { by_peers: *units != Units::Rows, start: start?, end: end? })
}

fn distance(this: &mut Binder<'_>, count: &Expr) -> Result<i64> {
    match this.value(count, Some(T::Int64.into()))?.scalar {
        Scalar::Constant(Datum::Int(count @ 0..)) => Ok(count),
        Scalar::Parameter(_) => Ok(0),
        _ => Err(misuse("22013", "the end of a frame is no number from 0; write one").into()),
    }
}

fn window_function(
    this: &mut Binder<'_>,
    name: &str,
    arguments: &Arguments<'_>,
) -> Result<(F, ColumnType)> {
    let is_aggregate = AGGREGATES.contains(&name);
    refuse_any(&[
        (
            arguments.distinct || !arguments.order.is_empty(),
            "DISTINCT or ORDER BY in a window function",
        ),
        (arguments.filter.is_some() && !is_aggregate, "FILTER with no aggregate"),
    ])?;
    if is_aggregate {
        return this.folded(name, arguments).map(|(aggregate, of)| (F::Aggregate(aggregate), of));
    }
    let (values, cx) = (this.scalars(&arguments.values)?, &mut this.cx);
    let mut count = |value: &Expression| {
        host_arguments(cx, name, vec![value.clone()], &[T::Int64])
            .map(|mut one| one.remove(0).scalar)
    };
    let one = constant(1, T::Int64);
    Ok(match (name, &values[..]) {
        ("row_number", []) => (F::RowNumber, T::Int64.into()),
        ("rank", []) => (F::Rank, T::Int64.into()),
        ("dense_rank", []) => (F::DenseRank, T::Int64.into()),
        ("percent_rank", []) => (F::PercentRank, T::Float64.into()),
        ("cume_dist", []) => (F::CumeDist, T::Float64.into()),
        ("ntile", [buckets]) => (F::Ntile(count(buckets)?), T::Int32.into()),
        ("first_value", [value]) => {
            (F::Nth(value.scalar.clone(), Some(one.scalar)), settle_type(value.of))
        }
        ("last_value", [value]) => (F::Nth(value.scalar.clone(), None), settle_type(value.of)),
        ("nth_value", [value, number]) => {
            (F::Nth(value.scalar.clone(), Some(count(number)?)), settle_type(value.of))
        }
        ("lag" | "lead", [value, rest @ ..]) if rest.len() < 3 => {
            let distance = count(rest.first().unwrap_or(&one))?;
            let default = rest.get(1).cloned().unwrap_or(constant(Datum::Null, T::Unspecified));
            let (mut pair, of) = unify(cx, vec![value.clone(), default], "42883", name)?;
            let operands = [pair.remove(0).scalar, distance, pair.remove(0).scalar];
            (F::Shifted(if name == "lag" { -1 } else { 1 }, operands), of)
        }
        _ if WINDOW_FUNCTIONS.contains(&name) => return Err(no_signature(name, &values)),
        _ => {
            return Err(misuse(
                "42809",
                format!("{} is no window function; leave OVER out", excerpt(name)),
            )
            .into());
        }
    })
}
