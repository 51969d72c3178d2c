//! Coercion: adds the casts that make bound expressions fit a column, each other, or a function's
//! signature. A cast of a constant is evaluated at once, and a cast of a parameter infers its type.
//!
//! [`convert`] and [`builtin`] call each other: arguments are converted, and two conversions to
//! text are calls of built-in functions. Neither descends into its operands.

use std::sync::Arc;

use sillage_proto::{
    Error, Reason, excerpt,
    types::{Collation, Foreign, Variant},
    v1::{ColumnType, TypeKind as T},
};
use sillage_storage::fault::Fault;

use super::{
    context::Context,
    types::{
        apply, check_comparable, check_implicit, common, constant, is_dated, is_integer, is_number,
        needs_no_cast, operator_type, resolve_type, unsized_type, wider,
    },
};
use crate::{
    Result,
    error::{instead, misuse},
    functions::{Builtin, Shape},
    plan::{Action, Comparison, Expression, Named, Scalar},
    syntax::Name,
    value::{Casting, can_cast, cast, comparable},
};

/// Casts a value to `to`. The caller has checked that the kinds allow it. Text keeps its collation.
pub fn convert(
    cx: &mut Context,
    mut value: Expression,
    mut to: ColumnType,
    how: Casting,
) -> Result<Expression> {
    if to.kind() == T::Text {
        to.collation = to.collation.max(value.of.collation);
    } else {
        to.collation = Collation::CodePoint;
    }
    match (value.of.variant, to.kind()) {
        (own, _) if own == to.variant => {}
        (Variant::Reg(reg), T::Text) => {
            value.of = value.of.plain();
            value = host_call(cx, &Name::bare(format!("{} out", reg.name())), vec![value])?;
        }
        _ if let (Variant::Reg(reg), T::Text | T::Unspecified) = (to.variant, value.kind()) => {
            value = host_call(cx, &Name::bare(format!("{} in", reg.name())), vec![value])?;
        }
        (Variant::Foreign(Foreign::Inet), T::Text) => {
            value.of = value.of.plain();
            value = builtin(cx, "inet text", vec![value])?;
        }
        (Variant::Zoned, T::Text) => {
            value.of = value.of.plain();
            value = builtin(cx, "text ||", vec![value, constant("+00", T::Text)])?;
        }
        (Variant::Foreign(_), T::Text) | (Variant::Money, T::Decimal) => {}
        (Variant::Foreign(foreign), _) => {
            return Err(comparable::refusal("converting", foreign).into());
        }
        (Variant::Money, _) => {
            return Err(instead("converting a source's money", "cast it to numeric").into());
        }
        _ => {}
    }
    let scalar = match value.scalar {
        Scalar::Parameter(n) => {
            let open = cx.parameters.iter_mut().filter_map(|kinds| kinds.get_mut(n));
            open.filter(|kind| **kind == T::Unspecified).for_each(|kind| *kind = to.kind());
            Scalar::Parameter(n)
        }
        scalar if needs_no_cast(value.of, to) => scalar,
        Scalar::Constant(datum) => Scalar::Constant(cast(datum, to, how)?),
        scalar => Scalar::Apply(Action::Cast(to, how), vec![scalar]),
    };
    Ok(Expression { scalar, of: to })
}

/// Adds an assignment cast, to store a value in `what`: a column, as errors name it.
pub fn assign(
    cx: &mut Context,
    value: Expression,
    to: ColumnType,
    what: &str,
) -> Result<Expression> {
    if !can_cast(value.kind(), to.kind(), Casting::Assignment) {
        let message = format!("{what} is {to}, but is given {}; CAST that", value.of);
        return Err(misuse("42804", message).into());
    }
    convert(cx, value, to, Casting::Assignment)
}

/// Converts the branches of CASE, COALESCE or the like to their common type, and returns that too.
pub fn unify(
    cx: &mut Context,
    values: Vec<Expression>,
    sqlstate: &str,
    what: &str,
) -> Result<(Vec<Expression>, ColumnType)> {
    let mut to = resolve_type(&values, common, sqlstate, what)?;
    if let [first, rest @ ..] = &values[..]
        && first.kind() == to.kind()
        && rest.iter().all(|other| other.of == first.of)
    {
        to = first.of;
    }
    Ok((convert_all(cx, values, to)?, to))
}

/// Converts the sides of a comparison to one type, and checks that it supports the comparison.
pub fn align(cx: &mut Context, pair: [Expression; 2], how: Comparison) -> Result<Vec<Expression>> {
    let to = resolve_type(&pair, operator_type, "42883", "a comparison")?;
    check_comparable(to, how)?;
    convert_all(cx, pair.into(), to)
}

/// Coerces each value implicitly to `to`.
pub fn convert_all(
    cx: &mut Context,
    values: Vec<Expression>,
    to: ColumnType,
) -> Result<Vec<Expression>> {
    let convert_one = |value: Expression| {
        // A parameter is described by its kind alone, and so would come as a float64.
        let is_open = matches!(value.scalar, Scalar::Parameter(_));
        if is_open && value.kind() == T::Unspecified && to.variant == Variant::Real {
            let what = "a parameter of no type beside a real";
            return Err(instead(what, "give it one, as in $1::real").into());
        }
        check_implicit(&value, to)?;
        convert(cx, value, to, Casting::Explicit)
    };
    values.into_iter().map(convert_one).collect()
}

/// Builds a call of a built-in function: casts the arguments to its signature, and derives the type
/// of its result.
pub fn builtin(cx: &mut Context, name: &str, mut values: Vec<Expression>) -> Result<Expression> {
    let function = Builtin::find(name).ok_or_else(|| no_signature(name, &values))?;
    if !(function.count.0..=function.count.1).contains(&values.len()) {
        return Err(no_signature(name, &values));
    }
    if function.result == Shape::Common {
        values = unify(cx, values, "42804", name)?.0;
        comparable::check_order(values[0].of)?;
    }
    let shape = |n: usize| function.parameters[n.min(function.parameters.len() - 1)];
    let given = Vec::from_iter(values.iter().enumerate().map(|(n, value)| (shape(n), value.of)));
    let shapes = function.parameters.iter().map(|&shape| type_of(shape, name, &given));
    let (shapes, mut result) = (Vec::from_iter(shapes), type_of(function.result, name, &given));
    let collation = given.iter().map(|(_, of)| of.collation).max().unwrap_or_default();
    if result.kind() == T::Text {
        result.collation = collation;
    }
    if function.compares_text {
        comparable::check_equality(ColumnType { collation, ..T::Text.into() })?;
    }
    let mut targets = Vec::new();
    for (n, &(shape, of)) in given.iter().enumerate() {
        let (kind, shared) = (of.kind(), shapes[n.min(shapes.len() - 1)]);
        let to = match (shape, of.variant) {
            (Shape::Array, Variant::Array(_)) => Some(of),
            (Shape::Array, Variant::Foreign(foreign)) => {
                return Err(comparable::refusal("working with", foreign).into());
            }
            (Shape::Array, _) | (_, Variant::Array(_)) => None,
            (Shape::Output, _) if matches!(kind, T::Text | T::Bool) => Some(of),
            (_, Variant::Foreign(foreign)) => {
                return Err(comparable::refusal("working with", foreign).into());
            }
            (Shape::Printed | Shape::Output | Shape::Part | Shape::Common, _) => Some(shared),
            _ if kind == T::Unspecified => Some(shared),
            (Shape::Is(to), _) => Some(shared).filter(|_| wider(kind, to) == Some(to)),
            (Shape::Number, _) => Some(of).filter(|_| is_number(kind)),
            (Shape::Fractional, _) => Some(shared).filter(|_| is_number(kind)),
            (Shape::Dated, _) if name == "date_trunc" => Some(shared).filter(|_| is_dated(kind)),
            (Shape::Dated, _) => Some(of).filter(|_| is_dated(kind)),
            (Shape::Sequence, _) => matches!(kind, T::Text | T::Bytes).then(|| kind.into()),
            (Shape::Padded { or_bytes }, _) => {
                Some(of).filter(|_| kind == T::Text || (or_bytes && kind == T::Bytes))
            }
        };
        targets.push(to.ok_or_else(|| no_signature(name, &values))?);
    }
    let pairs = values.into_iter().zip(targets);
    let values = pairs.map(|(value, to)| convert(cx, value, to, Casting::Explicit));
    let mut values = values.collect::<Result<Vec<_>>>()?;
    if function.parameters.first() == Some(&Shape::Part) {
        values[0] = builtin(cx, "lower", vec![values[0].clone()])?;
    }
    let function = Named { name: name.into(), value: Arc::new(function) };
    Ok(apply(Action::Builtin(function, result.kind()), values, result))
}

/// Builds a call of a built-in function whose arguments have been given their types already.
pub fn typed_builtin(
    name: &str,
    values: Vec<Expression>,
    result: ColumnType,
) -> Result<Expression> {
    let function = Builtin::find(name).ok_or_else(|| no_signature(name, &values))?;
    let function = Named { name: name.into(), value: Arc::new(function) };
    Ok(apply(Action::Builtin(function, result.kind()), values, result))
}

/// Builds a call of one of the host's functions.
pub fn host_call(cx: &mut Context, name: &Name, values: Vec<Expression>) -> Result<Expression> {
    let text = name.to_string();
    let function = cx.host.function(name, cx.definer)?.ok_or_else(|| {
        let message =
            format!("there is no function {} here; see the SQL reference", excerpt(&text));
        Error::new(Reason::UnknownObject, message).with("sqlstate", "42883")
    })?;
    let all = function.parameters.len();
    let kinds = &function.parameters[..values.len().clamp(all - function.optional, all)];
    let values = host_arguments(cx, &text, values, kinds)?;
    Ok(apply(Action::Host(Named { name: text, value: function.handle }), values, function.result))
}

/// The concrete type of the shape `wanted` in one call. An untyped literal follows the other
/// arguments of its shape.
fn type_of(wanted: Shape, name: &str, arguments: &[(Shape, ColumnType)]) -> ColumnType {
    let mut known = arguments.iter().filter(|(shape, _)| *shape == wanted).map(|(_, of)| *of);
    let has = |kind| known.clone().any(|of| of.kind() == kind);
    // Only a decimal is rounded to a place.
    let has_place = arguments.last().is_some_and(|(shape, _)| *shape != wanted);
    let is_exact = !has(T::Float64) && (has(T::Decimal) || has_place);
    let first = known.find(|of| of.kind() != T::Unspecified);
    match (wanted, first.map(|of| of.kind())) {
        (Shape::Is(T::Time), _) if name == "current_time" => {
            ColumnType::from(T::Time).with(Variant::Zoned)
        }
        (Shape::Is(kind), _) => kind.into(),
        (Shape::Fractional, _) if is_exact => T::Decimal.into(),
        (Shape::Fractional, _) | (Shape::Number, None) => T::Float64.into(),
        (Shape::Dated, None) => T::Timestamp.into(),
        (Shape::Dated, Some(T::Date)) if name == "date_trunc" => T::TimestampTz.into(),
        (Shape::Number | Shape::Dated, _) => unsized_type(first.unwrap_or_default()),
        (Shape::Common, _) => first.unwrap_or_default(),
        (Shape::Sequence, Some(T::Bytes)) => T::Bytes.into(),
        _ => T::Text.into(),
    }
}

/// The error for arguments that the function `name` does not accept.
pub fn no_signature(name: &str, values: &[Expression]) -> Fault {
    let types: Vec<_> = values.iter().take(8).map(|value| value.of.to_string()).collect();
    let (name, types) = (name.rsplit(' ').next().unwrap_or(name), types.join(", "));
    let types = types.replace("unspecified", "text");
    let message = format!("{name} does not take ({types}); see the SQL reference, or CAST a value");
    misuse("42883", message).into()
}

/// Checks and casts the arguments of a function or table function of the host, which takes `kinds`.
pub fn host_arguments(
    cx: &mut Context,
    name: &str,
    values: Vec<Expression>,
    kinds: &[T],
) -> Result<Vec<Expression>> {
    let fits = |(value, &to): (&Expression, &T)| {
        wider(value.kind(), to)
            .is_some_and(|kind| kind == to || (is_integer(kind) && is_integer(to)))
    };
    if values.len() != kinds.len() || !values.iter().zip(kinds).all(fits) {
        let wanted: Vec<_> = kinds.iter().map(|&kind| ColumnType::from(kind).to_string()).collect();
        let message = format!("{name} takes ({}); give it those", wanted.join(", "));
        return Err(misuse("42883", message).into());
    }
    let pairs = values.into_iter().zip(kinds);
    pairs.map(|(value, &to)| convert(cx, value, to.into(), Casting::Explicit)).collect()
}
