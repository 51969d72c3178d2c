//! The typing of aggregate functions, and the rule that a grouped query outputs only values that
//! are constant within a group.

use sillage_proto::{
    excerpt,
    types::Variant,
    v1::{ColumnType, TypeKind as T},
};

use sqlparser::ast::{Expr, OrderByExpr};

use super::{
    arrays::array_of,
    coerce::{convert, no_signature},
    context::Context,
    operators::arithmetic,
    scope::Scope,
    types::{constant, is_number, settle_type, unsized_type},
};
use crate::{
    Result,
    error::misuse,
    plan::{Action, Aggregate, Expression, Fold, Scalar, Slot},
    value::{Casting, arithmetic::Operator, comparable},
};

/// The names that are bound by [`aggregate`], and not as scalar functions.
pub const AGGREGATES: &[&str] = &[
    "count",
    "count_big",
    "sum",
    "avg",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "every",
    "string_agg",
    "array_agg",
];

/// Picks the aggregate for a name and its bound arguments. Also returns the type of its result.
pub fn aggregate(
    cx: &mut Context,
    name: &str,
    mut values: Vec<Expression>,
    distinct: bool,
    filter: Option<Scalar>,
) -> Result<(Aggregate, ColumnType)> {
    let kinds: Vec<_> = values.iter().map(Expression::kind).collect();
    let own = values.first().map(|value| unsized_type(value.of)).unwrap_or_default();
    let text = ColumnType { collation: own.collation, ..T::Text.into() };
    let (fold, to, result): (_, ColumnType, ColumnType) = match (name, &kinds[..]) {
        ("count" | "count_big", [_]) => (Fold::Count, own, T::Int64.into()),
        ("sum", [T::Int16 | T::Int32]) => (Fold::Sum(T::Int64), T::Int64.into(), T::Int64.into()),
        ("sum", &[kind @ (T::Decimal | T::Float64)]) => (Fold::Sum(kind), own, own),
        ("sum" | "avg", &[kind]) if is_number(kind) => {
            let to = if kind == T::Float64 { kind } else { T::Decimal };
            let fold = if name == "sum" { Fold::Sum(to) } else { Fold::Average(to) };
            (fold, to.into(), to.into())
        }
        ("min" | "max", [_]) | ("bool_and" | "every" | "bool_or", [T::Bool]) => {
            comparable::check_order(own)?;
            let is_text = own.variant == Variant::Varchar || own.kind() == T::Unspecified;
            let to = if is_text { text } else { own };
            (if matches!(name, "max" | "bool_or") { Fold::Max } else { Fold::Min }, to, to)
        }
        ("array_agg", [_]) => {
            let (element, array) = array_of(own)?;
            (Fold::ArrayAgg(element), settle_type(own), array)
        }
        ("string_agg", &[kind, _]) if kind != T::Bytes => (Fold::StringAgg, text, text),
        _ => return Err(no_signature(name, &values)),
    };
    if distinct {
        comparable::check_equality(own)?;
    }
    if fold == Fold::Average(T::Float64) {
        // PostgreSQL's sum starts from 0, so that no average is -0.
        let value = values.remove(0);
        values.push(arithmetic(cx, value, Operator::Add, constant(0.0, T::Float64))?);
    }
    let operands = values.into_iter().map(|value| convert(cx, value, to, Casting::Explicit));
    let operands = operands.map(|value| Ok(value?.scalar)).collect::<Result<_>>()?;
    Ok((Aggregate { fold, operands, order: Vec::new(), distinct, filter }, result))
}

/// Checks that `scalar` has the same value for all rows of a group with these `keys`.
#[recursive::recursive]
pub fn check_grouped(
    cx: &mut Context,
    scope: &Scope,
    scalar: &Scalar,
    keys: &[Scalar],
) -> Result<()> {
    cx.spend(keys.len() / 16)?;
    match scalar {
        _ if keys.contains(scalar) => Ok(()),
        Scalar::Apply(action, operands) => {
            if let Action::Subquery(subquery, _) = action {
                let mut reads = subquery.value.reads.iter();
                reads
                    .try_for_each(|slot| check_grouped(cx, scope, &Scalar::Column(*slot), keys))?;
            }
            operands.iter().try_for_each(|operand| check_grouped(cx, scope, operand, keys))
        }
        &Scalar::Column(Slot { up: 0, at }) if at < scope.width => {
            let Some(item) = scope.items.iter().rfind(|item| item.at <= at) else {
                return Ok(());
            };
            let is_grouped = |place: &usize| keys.contains(&item.column(*place, 0).scalar);
            if item.key.as_ref().is_some_and(|key| key.iter().all(is_grouped)) {
                return Ok(());
            }
            let name = excerpt(&item.columns[at - item.at].name);
            let message =
                format!("column {name} varies in a group; GROUP BY it, or use an aggregate");
            Err(misuse("42803", message).into())
        }
        _ => Ok(()),
    }
}

/// What a call has between its parentheses, and its FILTER.
pub struct Arguments<'a> {
    pub values: Vec<&'a Expr>,
    pub distinct: bool,
    pub order: &'a [OrderByExpr],
    pub filter: Option<&'a Expr>,
}
